"""Buffer resources, and loads that go straight to LDS.

A resource is 128 bits: a base of 48, a stride of 16, a size of 32 and flags. Raw accesses use only the base and size.
"""

from emu.machine.amdgpu.context import IrContext
from emu.machine.amdgpu.memory.accesses import (
    BASE_BITS,
    DWORD,
    UNLIMITED,
    MemoryPlace,
    in_buffer,
    is_in_range,
    loaded,
    place_of,
    store_value,
)
from emu.machine.amdgpu.memory.atomics import atomic
from emu.machine.amdgpu.registry import lowers, stem_of
from emu.machine.amdgpu.text import types
from emu.machine.amdgpu.text.syntax import IrInstruction, Typed
from emu.machine.amdgpu.values import Value, bits_of, joined, literal, signed
from emu.machine.bytecode import codes
from emu.machine.bytecode.codes import ZERO
from emu.machine.bytecode.kernel import WaveView

MASKED = 1 << 31  # the offset that Triton gives a lane that is masked off
MASKED_LDS = MASKED - 1  # and the address that it gives a wave whose load to LDS is to be dropped
IS_VOLATILE = 1 << 31  # among the cache bits
UPDATES = {
    **{name: name for name in ("add", "sub", "and", "or", "xor", "umin", "umax", "fadd", "fmin", "fmax")},
    **{"swap": "xchg", "smin": "min", "smax": "max", "inc": "uinc_wrap", "dec": "udec_wrap"},
}
LDS_STEPS = {1: 4, 2: 4, 4: 4, 12: 16, 16: 16}  # from one lane's place to the next, by the bytes that each loads
SCALAR_OFFSET = "A buffer access is out of range only with its scalar offset, which is known to count only on gfx950."


def _both_kinds(*names: str) -> list[str]:
    """The resource is a pointer, or in the older intrinsics a <4 x i32>."""
    return [f"llvm.amdgcn.raw.{kind}buffer.{name}" for kind in ("ptr.", "") for name in names]


@lowers("llvm.amdgcn.make.buffer.rsrc")
def make_resource(c: IrContext, op: IrInstruction, base: Typed, stride: Typed, size: Typed, flags: Typed) -> Value:
    parts = [bits_of(c.one(each), 0, bits) for each, bits in zip(op.operands, (BASE_BITS, 16, 32, 32), strict=True)]
    return [joined([literal(0, 32), *parts] if op.type.space == types.FAT_POINTER else parts)]


def _warn_of_stray_offset(wave: WaveView) -> None:
    offset = wave.argument(0, wave.lanes[0]) - (1 << 32)
    wave.warn(
        "out-of-bounds",
        f"A buffer is reached at byte {offset} from its pointer. The GPU loads zeros there, and drops stores.",
    )


def _place(c: IrContext, resource: Typed, offset: Typed, scalar_offset: Typed, immediate: int = 0) -> MemoryPlace:
    own, shared = c.plus(c.read(offset), immediate), c.read(scalar_offset)
    place = in_buffer(c, joined(c.value(resource)), own if shared == ZERO else c.compute("add", own, shared))
    if shared != ZERO and c.target.name != "gfx950":
        c.doubt(c.compute("xor", is_in_range(c, place, 1), is_in_range(c, place._replace(start=own), 1)), SCALAR_OFFSET)
    if c.modes.is_triton and c.literals.get(place.size) == UNLIMITED:
        with c.code.where(c.compute("less.unsigned", c.constant(MASKED), c.read(offset))):
            c.code.call_host(_warn_of_stray_offset, (own,))
    return place


def _flags(c: IrContext, cache: Typed) -> int:
    return codes.VOLATILE if c.number(cache) & IS_VOLATILE else 0


@lowers(*_both_kinds("load"))
def load(c: IrContext, op: IrInstruction, resource: Typed, offset: Typed, scalar_offset: Typed, cache: Typed) -> Value:
    return loaded(c, op.type, _place(c, resource, offset, scalar_offset), _flags(c, cache))


@lowers(*_both_kinds("store"))
def store(
    c: IrContext, op: IrInstruction, value: Typed, resource: Typed, offset: Typed, scalar_offset: Typed, cache: Typed
) -> None:
    store_value(c, value.type, _place(c, resource, offset, scalar_offset), c.value(value), _flags(c, cache))


@lowers(*_both_kinds(*(f"atomic.{name}" for name in UPDATES)))
def update(
    c: IrContext, op: IrInstruction, given: Typed, resource: Typed, offset: Typed, scalar_offset: Typed, cache: Typed
) -> Value:
    return atomic(c, UPDATES[stem_of(op).rpartition(".")[2]], _place(c, resource, offset, scalar_offset), given)


@lowers(*_both_kinds("atomic.cmpswap"))
def compare_and_swap(
    c: IrContext,
    op: IrInstruction,
    given: Typed,
    expected: Typed,
    resource: Typed,
    offset: Typed,
    scalar_offset: Typed,
    cache: Typed,
) -> Value:
    return atomic(c, "cmpxchg", _place(c, resource, offset, scalar_offset), given, c.read(expected))


def is_tracked_copy(op: IrInstruction) -> bool:
    """Whether the back end waits for it before LDS is touched. Triton opts out, with `async` or with alias scopes."""
    is_copy = stem_of(op) in (*FROM_BUFFERS, *FROM_POINTERS)
    return is_copy and ".async." not in op.name and "!alias.scope" not in op.metadata


def _copy_to_lds(c: IrContext, source: MemoryPlace, lds: Typed, size: Typed, offset: int) -> None:
    """`lds` is the base for the whole wave. A lane that is out of range writes zeros."""
    count = c.number(size, list(LDS_STEPS))
    address = c.compute("multiply_add", codes.LANE, c.constant(LDS_STEPS[count]), c.plus(c.read(lds), offset))
    length = c.constant(count)
    if source.start is not None:
        length = c.compute("select", is_in_range(c, source, count), length, ZERO)
        if count > DWORD and c.literals.get(source.size, 0) < UNLIMITED:
            for end in range(DWORD, count, DWORD):
                length = c.compute(
                    "maximum.unsigned", length, c.compute("multiply", is_in_range(c, source, end), c.constant(end))
                )
    with c.code.where(c.compute("unequal", c.read(lds), c.constant(MASKED_LDS))):
        c.code.emit(codes.COPY, reads=(address, source.register, length), space=source.space, size=max(count, DWORD))
    if not c.modes.marks_copies:  # then each is a group of its own, for s_waitcnt to count
        c.code.emit(codes.COMMIT, immediate=codes.COPIES)


FROM_BUFFERS = _both_kinds("load.lds", "load.async.lds")
FROM_POINTERS = [
    f"llvm.amdgcn.{name}" for name in ("global.load.lds", "global.load.async.lds", "load.to.lds", "load.async.to.lds")
]


@lowers(*FROM_BUFFERS)
def buffer_to_lds(
    c: IrContext,
    op: IrInstruction,
    resource: Typed,
    lds: Typed,
    size: Typed,
    offset: Typed,
    scalar_offset: Typed,
    immediate: Typed,
    cache: Typed,
) -> None:
    _copy_to_lds(c, _place(c, resource, offset, scalar_offset, c.number(immediate)), lds, size, c.number(immediate))


@lowers(*FROM_POINTERS)
def global_to_lds(
    c: IrContext, op: IrInstruction, pointer: Typed, lds: Typed, size: Typed, immediate: Typed, cache: Typed
) -> None:
    source, offset = place_of(c, pointer), signed(c.number(immediate), immediate.type.bits)
    start = None if source.start is None else c.plus(source.start, offset)
    _copy_to_lds(c, source._replace(register=c.plus(source.register, offset), start=start), lds, size, offset)
