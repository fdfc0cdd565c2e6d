"""Addresses, loads and stores, through pointers and through buffer resources alike.

No ordinary access is checked for alignment: the hardware takes any address, and working kernels rely on that.
"""

from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from typing import NamedTuple

from emu.integers import ceil_div
from emu.machine.amdgpu.context import IrContext
from emu.machine.amdgpu.instructions import integers
from emu.machine.amdgpu.memory.synchronisation import await_tracked_copies, release
from emu.machine.amdgpu.registry import lowers, stem_of
from emu.machine.amdgpu.text import types
from emu.machine.amdgpu.text.syntax import IrInstruction, Typed
from emu.machine.amdgpu.text.types import IrType
from emu.machine.amdgpu.values import Scalar, Value, bits_of, cut, joined, known, literal, signed, width_of
from emu.machine.bytecode import codes
from emu.machine.bytecode.codes import ZERO
from emu.machine.bytecode.kernel import VALUE_ORDER

SPACES = {
    types.FLAT: codes.GENERIC,
    types.GLOBAL: codes.GLOBAL,
    types.CONSTANT: codes.GLOBAL,  # the arguments are in it too, but by their generic addresses
    types.LDS: codes.SHARED,
    types.PRIVATE: codes.LOCAL,
}
WINDOWS = {types.LDS: codes.SHARED_WINDOW, types.PRIVATE: codes.LOCAL_WINDOW}
NULL_OFFSET = 0xFFFFFFFF  # since 0 is an address in LDS and in private memory
DWORD, WIDEST_ACCESS = 4, 16  # bytes
BASE_BITS, SIZE_START = 48, 64  # in a resource
UNLIMITED = (1 << 31) - 2  # the size that Triton gives every buffer


class MemoryPlace(NamedTuple):
    """An address. Through a buffer, what lies past `size` reads as zero, and is not written."""

    space: int
    register: int
    offset: int = 0
    start: int | None = None  # registers: the offset in the buffer, and the buffer's size
    size: int = ZERO

    def moved(self, distance: int) -> "MemoryPlace":
        return self._replace(offset=self.offset + distance)


def in_buffer(c: IrContext, resource: Scalar, start: int) -> MemoryPlace:
    base, size = c.register(bits_of(resource, 0, BASE_BITS)), c.register(bits_of(resource, SIZE_START, 32))
    return MemoryPlace(codes.GLOBAL, c.compute("add", base, start), 0, start, size)


def _place_at(c: IrContext, space: int, address: Scalar) -> MemoryPlace:
    if space == types.FAT_POINTER:
        offset, resource = cut([address], (32, 128))
        return in_buffer(c, resource, c.register(offset))
    if space not in SPACES:
        raise c.op.malformed("cannot reach memory through a bare buffer resource")
    return MemoryPlace(SPACES[space], c.register(address))


def _space_of(c: IrContext, pointer: Typed) -> int:
    if pointer.type.scalar.kind != "pointer":
        raise c.op.malformed(f"takes a pointer, not {pointer.type}")
    return pointer.type.scalar.space


def place_of(c: IrContext, pointer: Typed) -> MemoryPlace:
    return _place_at(c, _space_of(c, pointer), c.one(pointer))


def is_in_range(c: IrContext, place: MemoryPlace, count: int) -> int:
    assert place.start is not None
    end = place.offset + count
    if c.literals.get(place.size, 0) >= end:
        return c.compute("at_most.unsigned", place.start, c.plus(place.size, -end))
    return c.compute("at_most.unsigned", c.plus(place.start, end), place.size)


def where_in_range(c: IrContext, place: MemoryPlace, count: int) -> AbstractContextManager[None]:
    return nullcontext() if place.start is None else c.code.where(is_in_range(c, place, count))


def _access(c: IrContext, op: int, place: MemoryPlace, registers: list[int], size: int, flags: int) -> None:
    count = size * len(registers)
    if place.space in (codes.SHARED, codes.GENERIC):
        await_tracked_copies(c)
    writes, reads = (registers, [place.register]) if op == codes.LOAD else ([], [place.register, *registers])
    with where_in_range(c, place, count):
        c.code.emit(op, writes, reads, space=place.space, immediate=place.offset, size=size, flags=flags)
        if flags & codes.VOLATILE:
            c.code.remark(VALUE_ORDER, if_contended=True)
    if len(registers) > 1 and _may_straddle(c, place):  # then each dword is checked for itself
        is_cut = c.compute("xor", is_in_range(c, place, DWORD), is_in_range(c, place, count))
        with c.code.where(is_cut):
            for at, register in enumerate(registers[:-1]):
                _access(c, op, place.moved(at * size), [register], size, flags)


def _may_straddle(c: IrContext, place: MemoryPlace) -> bool:
    return place.start is not None and c.literals.get(place.size, 0) < UNLIMITED


def _pieces(c: IrContext, type: IrType, place: MemoryPlace) -> Iterator[tuple[MemoryPlace, int, int]]:
    """(where, bytes in a register, registers) for each step that moves a scalar or a vector."""
    left = ceil_div(type.bits, 8)
    word = 8 if type.scalar.bits % 64 == 0 and not _may_straddle(c, place) else DWORD
    while left:
        size = next(each for each in (word, DWORD, 2, 1) if each <= left)
        count = min(left, WIDEST_ACCESS) // size
        yield place, size, count
        place, left = place.moved(size * count), left - size * count


def loaded(c: IrContext, type: IrType, place: MemoryPlace, flags: int = 0) -> Value:
    if type.is_aggregate:
        members = [(type.member(at), place.moved(type.offset(at))) for at in range(type.count if type.length else 0)]
        return [scalar for member, where in members for scalar in loaded(c, member, where, flags)]
    parts = []
    for where, size, count in _pieces(c, type, place):
        may_skip = place.start is not None or c.code.guard
        registers = [c.compute("move", ZERO) if may_skip else c.code.temporary() for _ in range(count)]
        _access(c, codes.LOAD, where, registers, size, flags)
        parts += c.from_registers(registers, [8 * size] * count)
    return cut(parts, type.widths)


def store_value(c: IrContext, type: IrType, place: MemoryPlace, value: Value, flags: int = 0) -> None:
    if type.is_aggregate:
        start = 0
        for at in range(type.count if type.length else 0):
            member = type.member(at)
            store_value(c, member, place.moved(type.offset(at)), value[start : start + member.length], flags)
            start += member.length
        return
    pieces = list(_pieces(c, type, place))
    registers = iter(c.registers(value, [8 * size for _, size, count in pieces for _ in range(count)]))
    for where, size, count in pieces:
        _access(c, codes.STORE, where, [next(registers) for _ in range(count)], size, flags)


def _flags(op: IrInstruction) -> int:
    return codes.VOLATILE if "volatile" in op.words or "atomic" in op.words else 0


@lowers("load")
def load(c: IrContext, op: IrInstruction, pointer: Typed) -> Value:
    return loaded(c, op.type, place_of(c, pointer), _flags(op))


@lowers("store")
def store(c: IrContext, op: IrInstruction, value: Typed, pointer: Typed) -> None:
    release(c, op)
    store_value(c, value.type, place_of(c, pointer), c.value(value), _flags(op))


def _element_places(c: IrContext, type: IrType, pointers: Typed, mask: Typed) -> Iterator[tuple[int, MemoryPlace]]:
    """For a masked access, through one pointer or a vector of them. Each element's steps are guarded by its mask."""
    if type.kind != "vector" or type.scalar.bits % 8:
        raise c.op.unsupported(f" on {type}.")
    c.narrow(mask.type)
    for at, (address, is_on) in enumerate(c.columns(type, (pointers, mask))):
        place = _place_at(c, _space_of(c, pointers), address)
        yield c.register(is_on), place if pointers.type.kind == "vector" else place.moved(at * type.scalar.size)


@lowers("llvm.masked.load", "llvm.masked.gather")
def masked_load(c: IrContext, op: IrInstruction, pointers: Typed, second: Typed, third: Typed, *last: Typed) -> Value:
    """Older versions have an alignment after the pointers."""
    *_, mask, otherwise = second, third, *last
    results = []
    for (is_on, place), (kept,) in zip(
        _element_places(c, op.type, pointers, mask), c.rows(op.type, [otherwise]), strict=True
    ):
        result = c.compute("move", kept)
        with c.code.where(is_on):
            c.compute("move", c.register(loaded(c, op.type.scalar, place)[0]), into=result)
        results.append(result)
    return c.from_registers(results, op.type.widths)


@lowers("llvm.masked.store", "llvm.masked.scatter")
def masked_store(c: IrContext, op: IrInstruction, value: Typed, pointers: Typed, third: Typed, *last: Typed) -> None:
    *_, mask = third, *last
    for (is_on, place), element in zip(_element_places(c, value.type, pointers, mask), c.value(value), strict=True):
        with c.code.where(is_on):
            store_value(c, value.type.scalar, place, [element])


@lowers("alloca")
def allocate(c: IrContext, op: IrInstruction, count: Typed) -> Value:
    if known(c.one(count)) is None:
        raise op.unsupported(" of a size that is not constant.")
    return [literal(c.allocate(op.pointee.size * c.number(count), op.align or op.pointee.align), op.type.bits)]


@lowers("getelementptr")
def element_pointer(c: IrContext, op: IrInstruction, base: Typed, *indices: Typed) -> Value:
    """A fat pointer's low 32 bits are its offset, and the resource above them stays as it is."""
    bits = 32 if _space_of(c, base) == types.FAT_POINTER else c.narrow(base.type)
    return [_indexed(c, op.pointee, pointer, row, bits) for pointer, *row in c.columns(op.type, op.operands)]


def _indexed(c: IrContext, pointee: IrType, pointer: Scalar, indices: list[Scalar], bits: int) -> Scalar:
    low, resource = cut([pointer], (bits, width_of(pointer) - bits))
    address, offset, type = c.register(low), 0, types.array(pointee, 0)
    for index in indices:
        number = known(index)
        if not type.members or (type.kind == "struct" and (number is None or number >= type.count)):
            raise c.op.malformed(f"has an index that {type} lacks")
        if number is not None:
            offset += type.offset(number if type.kind == "struct" else signed(number, width_of(index)))
        else:
            steps = c.register(integers.resized(c, index, bits, is_signed=True))
            address = c.compute("multiply_add", steps, c.constant(type.offset(1)), address, bits=bits)
        type = type.member(number or 0)
    return joined([c.scalar(c.plus(address, offset, bits), bits), resource])


@lowers("llvm.ptrmask")
def mask_pointer(c: IrContext, op: IrInstruction, pointer: Typed, mask: Typed) -> Value:
    return c.result(c.compute("and", c.read(pointer), c.read(mask)))


def _recast(c: IrContext, source: int, target: int, pointer: Scalar) -> Scalar:
    if (source, target) == (types.RESOURCE, types.FAT_POINTER):
        return joined([literal(0, 32), pointer])
    if {source, target} <= SPACES.keys() - WINDOWS.keys():
        return pointer
    if source in WINDOWS and target == types.FLAT:
        address, null, new_null = c.register(pointer), NULL_OFFSET, 0
        moved = c.plus(address, WINDOWS[source])
    elif source == types.FLAT and target in WINDOWS:
        address, null, new_null = c.register(pointer), 0, NULL_OFFSET
        moved = c.register(bits_of(pointer, 0, 32))  # the low word of each window is zero
    else:
        raise c.op.unsupported(f" from address space {source} to {target}.")
    if address in c.literals:
        moved = c.constant(new_null) if c.literals[address] == null else moved
    else:
        moved = c.compute("select", c.compute("equal", address, c.constant(null)), c.constant(new_null), moved)
    return c.scalar(moved, types.POINTER_BITS[target])


@lowers("addrspacecast", "llvm.amdgcn.addrspacecast.nonnull")
def change_space(c: IrContext, op: IrInstruction, pointers: Typed) -> Value:
    source, target = _space_of(c, pointers), _space_of(c, Typed(op.type, None))
    return [_recast(c, source, target, each) for each in c.value(pointers)]


@lowers("llvm.amdgcn.is.shared", "llvm.amdgcn.is.private")
def is_in_space(c: IrContext, op: IrInstruction, pointer: Typed) -> Value:
    window = WINDOWS[types.LDS if stem_of(op).endswith("shared") else types.PRIVATE]
    return c.result(c.compute("equal", c.field(c.read(pointer), 32, 32), c.constant(window >> 32)))
