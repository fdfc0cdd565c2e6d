"""Division, roots and elementary functions. Nobody has recorded the approximate ones, so each is a caveat.

They give the rounded exact result here, which a GPU's is said to be within about one unit in the last place of.
"""

import math
import struct
from collections.abc import Callable
from functools import cache

from emu.formats import F64
from emu.machine.amdgpu.context import IrContext
from emu.machine.amdgpu.instructions.conversions import converted
from emu.machine.amdgpu.instructions.floats import arithmetic, float_constant, format_of, negated
from emu.machine.amdgpu.registry import elementwise, lowers, stem_of
from emu.machine.amdgpu.text.syntax import IrInstruction, Typed
from emu.machine.amdgpu.values import Value
from emu.machine.bytecode.kernel import WaveView

QUIET_NAN = F64.exponent_mask | F64.quiet_bit
REMAINDER = "An frem has a large quotient, for which older versions of the back end are not exact."
Function = Callable[[IrContext, int], int]


def _f64(c: IrContext, name: str, *operands: int | float) -> int:
    """A float among the operands is a number, and an int is a register."""
    registers = (float_constant(c, "f64", x) if isinstance(x, float) else x for x in operands)
    return c.compute(name, *registers, nan=QUIET_NAN)


def _exponential(base: float) -> Function:
    return lambda c, x: _f64(c, "power_of_two", x if base == 2 else _f64(c, "multiply.f64", x, math.log2(base)))


def _logarithm(base: float) -> Function:
    return lambda c, x: _f64(c, "divide.f64", _f64(c, "binary_logarithm", x), math.log2(base))


def _sine(phase: float, turn: float) -> Function:
    return lambda c, x: _f64(c, "sine_of_turns", _f64(c, "divide.f64", x, turn), phase)


# The bare instructions, which flush f32's subnormals.
UNITS: dict[str, Function] = {
    "llvm.amdgcn.exp2": _exponential(2),
    "llvm.amdgcn.log": _logarithm(2),
    "llvm.amdgcn.rcp": lambda c, x: _f64(c, "divide.f64", 1.0, x),
    "llvm.amdgcn.sqrt": lambda c, x: _f64(c, "square_root.f64", x),
    "llvm.amdgcn.rsq": lambda c, x: _f64(c, "divide.f64", 1.0, _f64(c, "square_root.f64", x)),
    "llvm.amdgcn.sin": _sine(0.0, turn=1.0),
    "llvm.amdgcn.cos": _sine(0.25, turn=1.0),
}
# What the back end builds from those.
EXPANSIONS: dict[str, Function] = {
    "llvm.exp": _exponential(math.e),
    "llvm.exp2": _exponential(2),
    "llvm.exp10": _exponential(10),
    "llvm.log": _logarithm(math.e),
    "llvm.log2": _logarithm(2),
    "llvm.log10": _logarithm(10),
    "llvm.sin": _sine(0.0, turn=math.tau),
    "llvm.cos": _sine(0.25, turn=math.tau),
}


def _note_approximation(c: IrContext, what: str) -> None:
    c.code.remark(f"{what} is approximate, and nobody has recorded its bits.")


@elementwise(*UNITS, *EXPANSIONS, kind="float")
def function(c: IrContext, op: IrInstruction, x: int) -> int:
    name, format = stem_of(op), format_of(op)
    flushes = name in UNITS and format == "f32"
    wide = (UNITS | EXPANSIONS)[name](c, converted(c, format, "f64", c.compute("flush.f32", x) if flushes else x))
    _note_approximation(c, name)
    result = converted(c, "f64", format, wide)
    return c.compute("flush.f32", result) if flushes else result


@elementwise("llvm.pow", kind="float")
def power(c: IrContext, op: IrInstruction, x: int, y: int) -> int:
    """The back end's is only 2 ** (y * log2(x)), in which a product with zero is zero."""
    base, exponent = (converted(c, format_of(op), "f64", each) for each in (x, y))
    logarithm = _f64(c, "binary_logarithm", base)
    product = _f64(c, "multiply.f64", logarithm, exponent)
    for factor in (logarithm, exponent):
        product = c.compute("select", c.field(factor, 0, F64.bits - 1), product, factor)
    _note_approximation(c, "llvm.pow")
    return converted(c, "f64", format_of(op), _f64(c, "power_of_two", product))


def _is_relaxed(op: IrInstruction) -> bool:
    return "!fpmath" in op.metadata or not {"afn", "arcp", "fast"}.isdisjoint(op.words)


@elementwise("fdiv", "llvm.amdgcn.fdiv.fast", kind="float")
def divide(c: IrContext, op: IrInstruction, a: int, b: int) -> int:
    result = arithmetic(c, "divide", format_of(op), a, b)
    if op.is_call or _is_relaxed(op):
        _note_approximation(c, "A fast division")
    return result


@elementwise("llvm.sqrt", kind="float")
def square_root(c: IrContext, op: IrInstruction, x: int) -> int:
    result = arithmetic(c, "square_root", format_of(op), x)
    if _is_relaxed(op) or format_of(op) == "f16":
        _note_approximation(c, "A fast square root")
    return result


@elementwise("frem", kind="float")
def remainder(c: IrContext, op: IrInstruction, a: int, b: int) -> int:
    format = format_of(op)
    wide = _f64(c, "truncated_remainder", *(converted(c, format, "f64", each) for each in (a, b)))
    exact = converted(c, "f64", format, wide)
    quotient = arithmetic(c, "round_to_integer", format, arithmetic(c, "divide", format, a, b), rounding="toward_zero")
    older = arithmetic(c, "multiply_add", format, negated(c, format, quotient), b, a)
    c.doubt(c.compute("xor", exact, older), REMAINDER)
    return exact


@lowers("llvm.amdgcn.fdot2", "llvm.amdgcn.fdot2.f32.bf16", "llvm.amdgcn.fdot2c.f32.bf16")
@lowers("llvm.amdgcn.fdot2.f16.f16", "llvm.amdgcn.fdot2.bf16.bf16")
def dot(c: IrContext, op: IrInstruction, a: Typed, b: Typed, addend: Typed, clamp: Typed | None = None) -> Value:
    source = "bf16" if "bf16" in op.name else "f16"  # older versions pass bf16 as i16
    target = addend.type.format or source
    if clamp and c.number(clamp):
        raise op.unsupported(" with a clamp.")
    total = converted(c, target, "f64", c.read(addend))
    for pair in c.rows(a.type, (a, b)):
        total = _f64(c, "multiply_add.f64", *(converted(c, source, "f64", each) for each in pair), total)
    c.code.remark(f"Nobody has recorded how {stem_of(op)} rounds, or whether it flushes subnormals.")
    return c.result(converted(c, "f64", target, total))


TWO_OVER_PI_BITS, SEGMENT_BITS = 1200, 53


@cache
def _two_over_pi() -> int:
    """Its first bits after the point, by Machin's formula."""
    one = 1 << 2 * TWO_OVER_PI_BITS

    def inverse_tangent_of_one_over(x: int) -> int:
        return sum((-1) ** n * (one // (x ** (2 * n + 1) * (2 * n + 1))) for n in range(TWO_OVER_PI_BITS // 2))

    pi = 16 * inverse_tangent_of_one_over(5) - 4 * inverse_tangent_of_one_over(239)
    return (2 * one << TWO_OVER_PI_BITS) // pi


def _look_up_segment(wave: WaveView) -> None:
    """V_TRIG_PREOP_F64. Bits that could only add whole turns to x * 2 / pi are skipped."""
    for lane in wave.lanes:
        exponent = (wave.argument(0, lane) & F64.exponent_mask) >> F64.point
        end = (wave.argument(1, lane) % 32 + 1) * SEGMENT_BITS + max(0, exponent - 1077)
        segment = (_two_over_pi() << end >> TWO_OVER_PI_BITS) % (1 << SEGMENT_BITS)
        value = math.ldexp(segment, (128 if exponent >= 1968 else 0) - end)
        wave.set_result(lane, int.from_bytes(struct.pack("<d", value), "little"))


@elementwise("llvm.amdgcn.trig.preop", kind="float")
def segment_of_two_over_pi(c: IrContext, op: IrInstruction, x: int, index: int) -> int:
    result = c.code.temporary()
    c.code.call_host(_look_up_segment, (x, index), (result,))
    return result
