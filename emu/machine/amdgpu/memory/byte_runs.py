"""memcpy, memmove and memset."""

from collections.abc import Iterator

from emu.integers import ceil_div
from emu.machine.amdgpu.context import IrContext
from emu.machine.amdgpu.memory.accesses import DWORD, WIDEST_ACCESS, WINDOWS, MemoryPlace, loaded, place_of, store_value
from emu.machine.amdgpu.registry import lowers, stem_of
from emu.machine.amdgpu.text import types
from emu.machine.amdgpu.text.syntax import IrInstruction, Typed
from emu.machine.amdgpu.text.types import IrType
from emu.machine.amdgpu.values import Value, bits_of, joined, known
from emu.machine.bytecode import codes
from emu.machine.bytecode.builder import BasicBlock
from emu.machine.bytecode.codes import ZERO

LONGEST_UNROLLED = 128  # bytes


def _bytes(count: int) -> IrType:
    return types.vector(types.BYTE, count)


def _copied(c: IrContext, source: MemoryPlace, count: int) -> Value:
    """A structure's padding is never written, so a copy from private memory is not checked for that."""
    return loaded(c, _bytes(count), source, codes.UNCHECKED if source.space == codes.LOCAL else 0)


def _advanced(c: IrContext, place: MemoryPlace, distance: int) -> MemoryPlace:
    start = None if place.start is None else c.compute("add", place.start, distance)
    return place._replace(register=c.compute("add", place.register, distance), start=start)


def _runs_of_bytes(c: IrContext, length: Typed, backwards: int = ZERO) -> Iterator[tuple[int, int]]:
    """(the register of an offset, a count) for the body of a loop that covers so many bytes."""
    total = known(c.one(length))
    if total is not None and total <= LONGEST_UNROLLED:
        yield from [(ZERO, total)] if total else []
        return
    count = min(WIDEST_ACCESS, total & -total) if total else 1
    end, done, again, after = c.read(length), c.code.variable(), BasicBlock(), BasicBlock()
    c.compute("move", ZERO, into=done)
    c.code.place(again)
    with c.code.where(c.compute("at_most.unsigned", end, done)):
        c.code.jump(after)
    yield c.compute("select", backwards, c.compute("subtract", end, c.plus(done, count)), done), count
    c.compute("add", done, c.constant(count), into=done)
    c.code.jump(again)
    c.code.place(after)
    c.forget()


@lowers("llvm.memcpy", "llvm.memcpy.inline", "llvm.memmove")
def copy_bytes(c: IrContext, op: IrInstruction, to: Typed, origin: Typed, length: Typed, *volatile: Typed) -> None:
    destination, source, backwards = place_of(c, to), place_of(c, origin), ZERO
    if stem_of(op) == "llvm.memmove":
        places = (destination, source)
        first, second = (
            c.plus(x.register, WINDOWS.get(y.type.space, 0)) for x, y in zip(places, (to, origin), strict=True)
        )
        backwards = c.compute("less.unsigned", second, first)
    for offset, count in _runs_of_bytes(c, length, backwards):
        value = _copied(c, _advanced(c, source, offset), count)
        store_value(c, _bytes(count), _advanced(c, destination, offset), value)


@lowers("llvm.memset", "llvm.memset.inline")
def fill_bytes(c: IrContext, op: IrInstruction, to: Typed, byte: Typed, length: Typed, *volatile: Typed) -> None:
    destination, word = place_of(c, to), c.scalar(c.register(joined([bits_of(c.one(byte), 0, 8)] * DWORD)), 32)
    for offset, count in _runs_of_bytes(c, length):
        store_value(c, _bytes(count), _advanced(c, destination, offset), [word] * ceil_div(count, DWORD))


def copy_of(c: IrContext, pointer: Typed, pointee: IrType, align: int) -> Typed:
    """For an argument that is passed `byval`."""
    if pointer.type is not types.pointer(types.PRIVATE):
        raise c.op.malformed("has a byval argument that is not in private memory")
    copy = Typed(pointer.type, c.allocate(pointee.size, align))
    copy_bytes(c, c.op, copy, pointer, Typed(types.I32, pointee.size))
    return copy
