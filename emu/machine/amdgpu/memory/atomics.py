"""Atomics. The lanes of a wave take their turns in rising order."""

from emu.machine.amdgpu.context import IrContext
from emu.machine.amdgpu.instructions import floats, integers
from emu.machine.amdgpu.memory.accesses import MemoryPlace, place_of, where_in_range
from emu.machine.amdgpu.memory.synchronisation import await_tracked_copies, release
from emu.machine.amdgpu.registry import lowers
from emu.machine.amdgpu.text.syntax import IrInstruction, Typed
from emu.machine.amdgpu.text.types import IrType
from emu.machine.amdgpu.values import Value
from emu.machine.bytecode import codes
from emu.machine.bytecode.codes import ZERO
from emu.machine.bytecode.kernel import FLOAT_ORDER, VALUE_ORDER
from emu.machine.scalar.floats import SUBNORMAL

INTEGER_UPDATES = {
    **{name: integers.OPERATIONS[name] for name in ("add", "sub", "and", "or", "xor")},
    **{"min": "minimum.signed", "max": "maximum.signed", "umin": "minimum.unsigned", "umax": "maximum.unsigned"},
}
FLOAT_UPDATES = {
    **{"fadd": "add", "fsub": "subtract", "fmin": "minimum", "fmax": "maximum"},
    **{"fminimum": "minimum_or_nan", "fmaximum": "maximum_or_nan"},
}
ATOMIC_SUBNORMAL = "An atomic adds a subnormal, which some of AMD's GPUs flush."


def _updated(c: IrContext, operation: str, type: IrType, old: int, given: int, expected: int) -> int:
    """What an atomic leaves in memory."""
    bits = type.bits
    if operation in INTEGER_UPDATES:
        return c.compute(INTEGER_UPDATES[operation], old, given, bits=bits)
    if operation in FLOAT_UPDATES and type.format:
        return floats.arithmetic(c, FLOAT_UPDATES[operation], type.format, old, given)
    if operation == "xchg":
        return c.compute("move", given)
    if operation == "cmpxchg":
        return c.compute("select", c.compute("equal", old, expected), given, old)
    if operation == "nand":
        return c.compute("xor", c.compute("and", old, given), c.constant((1 << bits) - 1))
    if operation == "uinc_wrap":
        return c.compute("select", c.compute("less.unsigned", old, given), c.plus(old, 1), ZERO)
    if operation == "udec_wrap":
        return c.compute("minimum.unsigned", c.plus(old, -1), given)
    if operation in ("usub_cond", "usub_sat"):
        short = old if operation == "usub_cond" else ZERO
        return c.compute("select", c.compute("less.unsigned", old, given), short, c.compute("subtract", old, given))
    raise c.op.unsupported(f" {operation} on {type}.")


def atomic(c: IrContext, operation: str, place: MemoryPlace, given: Typed, expected: int = ZERO) -> Value:
    """Return the old value. Each element of a vector is an atomic of its own."""
    type, olds = given.type.scalar, []
    if type.bits not in (8, 16, 32, 64):
        raise c.op.unsupported(f" on {given.type}.")
    if place.space in (codes.SHARED, codes.GENERIC):
        await_tracked_copies(c)
    for at, (element,) in enumerate(c.rows(given.type, [given])):
        old = c.code.temporary() if place.start is None else c.compute("move", ZERO)
        with c.code.body() as body:
            new = _updated(c, operation, type, old, element, expected)
        fields = {"space": place.space, "immediate": place.offset + at * type.size, "size": type.size}
        with where_in_range(c, place, given.type.size):
            c.code.emit(codes.ATOMIC, (old,), (place.register, new), body=body, align=type.size, **fields)
            if operation in ("fadd", "fsub"):
                c.code.remark(FLOAT_ORDER, if_contended=True)
            elif c.function.uses[c.op.result] or operation not in (*INTEGER_UPDATES, *FLOAT_UPDATES):
                c.code.remark(VALUE_ORDER, if_contended=True)
        if (operation, type.format) == ("fadd", "f32") and place.space != codes.SHARED:
            for each in (old, element):
                c.doubt(floats.is_in(c, "f32", each, SUBNORMAL), ATOMIC_SUBNORMAL)
        olds.append(c.scalar(old, type.bits))
    return olds


@lowers("atomicrmw")
def update(c: IrContext, op: IrInstruction, pointer: Typed, given: Typed) -> Value:
    release(c, op)
    operation = next((word for word in op.words if word not in ("volatile", "elementwise")), "")
    return atomic(c, operation, place_of(c, pointer), given)


@lowers("cmpxchg")
def compare_and_swap(c: IrContext, op: IrInstruction, pointer: Typed, expected: Typed, given: Typed) -> Value:
    if expected.type is not given.type:
        raise op.malformed("needs two values of one type")
    release(c, op)
    (old,) = atomic(c, "cmpxchg", place_of(c, pointer), given, c.read(expected))
    return [old, c.scalar(c.compute("equal", c.register(old), c.read(expected)), 1)]


@lowers("llvm.amdgcn.global.atomic.fadd", "llvm.amdgcn.flat.atomic.fadd", "llvm.amdgcn.ds.fadd")
def add_float(c: IrContext, op: IrInstruction, pointer: Typed, given: Typed, *ordering: Typed) -> Value:
    return atomic(c, "fadd", place_of(c, pointer), given)
