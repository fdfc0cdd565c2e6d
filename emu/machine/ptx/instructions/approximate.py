"""The special function unit, and the steps that the assembler wraps round it for subnormals.

See docs/running/ptx.md.
"""

import struct

from emu.evidence import Evidence
from emu.machine.bytecode.codes import ZERO
from emu.machine.ptx.context import PtxContext
from emu.machine.ptx.form import HALVES, ONES, Opcode, lowers
from emu.machine.ptx.instructions.conversions import float_to_float
from emu.machine.ptx.instructions.floats import NANS, arithmetic, flushed, is_nan, magnitude, negated, product
from emu.machine.scalar.floats import GREATER, LESS

FUNCTIONS = ("rcp", "rsqrt", "sqrt", "ex2", "lg2", "sin", "cos", "tanh")
ELSEWHERE = Evidence("assumed", "the special function unit is taken to be the H100's, the only one recorded")
FOLDED = "{}.approx of a constant is worked out by the assembler, which may round it otherwise."
UNROLLED = "A divisor is constant if the assembler unrolls a loop, and then its reciprocal is rounded otherwise."
LEAST_NORMAL, HUGE = 2.0**-126, 2.0**126
# What puts the result right after a subnormal input was multiplied by 2**24.
CORRECTIONS = {"rsqrt": ("multiply", 2.0**12), "sqrt": ("multiply", 2.0**-12), "lg2": ("subtract", 24.0)}
F16_OVERFLOWS_FROM = 16.0  # of ex2


def _is(c: PtxContext, x: int, outcome: int, value: float) -> int:
    return c.compute("compare.f32", x, c.real(value), c.constant(outcome))


def _times(c: PtxContext, a: int, b: int) -> int:
    return arithmetic(c, "multiply", "f32", a, b)


def _unit(c: PtxContext, function: str, x: int) -> int:
    result = c.compute(f"table_{function}", x)
    if c.target.name != "sm_90":
        c.code.remark(f"{function}.approx is not recorded on {c.target.name}. It has the H100's bits.", ELSEWHERE)
    return result


def _divisor_scale(c: PtxContext, x: int, *, lifts_tiny: bool, lowers_huge: bool) -> int:
    """What brings a number's reciprocal into the unit's range."""
    size, scale = magnitude(c, "f32", x), c.real(1)
    if lifts_tiny:
        scale = c.compute("select", _is(c, size, LESS, LEAST_NORMAL), c.real(2.0**24), scale)
    if lowers_huge:
        scale = c.compute("select", _is(c, size, GREATER, HUGE), c.real(0.25), scale)
    return scale


def _with_subnormals(c: PtxContext, function: str, x: int) -> int:
    if function == "rcp":
        scale = _divisor_scale(c, x, lifts_tiny=True, lowers_huge=True)
        return product(c, c.form, "f32", _unit(c, function, _times(c, x, scale)), scale)
    if function == "ex2":
        is_tiny = _is(c, x, LESS, -126)
        result = _unit(c, function, c.compute("select", is_tiny, _times(c, x, c.real(0.5)), x))
        return c.compute("select", is_tiny, _times(c, result, result), result)
    if function not in CORRECTIONS:
        return _unit(c, function, x)
    is_tiny, (operation, amount) = _is(c, magnitude(c, "f32", x), LESS, LEAST_NORMAL), CORRECTIONS[function]
    result = _unit(c, function, c.compute("select", is_tiny, _times(c, x, c.real(2.0**24)), x))
    return c.compute("select", is_tiny, arithmetic(c, operation, "f32", result, c.real(amount)), result)


def _in_half(c: PtxContext, function: str, type: str, x: int) -> int:
    wide = float_to_float(c, type, "f32", x)
    result = float_to_float(c, "f32", type, _unit(c, function, wide), rounding="toward_zero")
    if (function, type) == ("ex2", "f16"):
        overflows = c.compute("compare.f32", wide, c.real(F16_OVERFLOWS_FROM), c.constant(GREATER | 1))
        return c.compute("select", overflows, c.constant(0x7C00), result)
    return result


def _of_upper_word(c: PtxContext, function: str, x: int) -> int:
    """The unit reads and sets only the upper word of an f64. Here its exponent is set aside, and f32 does the rest."""
    exponent, is_root = c.field(x, 52, 11), function == "rsqrt"
    # Zero, Inf and NaN keep their kind in f32. Other inputs become 1.f, or 2 * 1.f for the root of an odd power.
    field = c.compute("subtract", c.constant(128), c.field(exponent, 0, 1)) if is_root else c.constant(127)
    field = c.compute("select", c.compute("equal", exponent, c.constant(0x7FF)), c.constant(0xFF), field)
    field = c.compute("select", exponent, field, ZERO)
    fraction = c.compute("shift_left", c.field(x, 32, 20), c.constant(3))
    narrow = _unit(c, function, c.compute("pack", c.joined([fraction, field], 23), c.field(x, 63, 1), bits=31))
    power = c.compute("shift_right.signed", c.sum(exponent, -1023), c.constant(is_root))
    scale = c.compute("shift_left", c.compute("subtract", c.constant(1024), power), c.constant(52))
    wide = float_to_float(c, "f32", "f64", c.compute("and", narrow, c.constant(-8)))
    is_special = c.compute("less.unsigned", c.sum(exponent, 1, 11), c.constant(2), bits=11)
    halved = c.compute("multiply.f64", wide, c.constant(ONES["f64"] - (1 << 52)))
    result = c.compute("select", is_special, wide, flushed(c, "f64", c.compute("multiply.f64", halved, scale)))
    return c.compute("select", is_nan(c, "f32", narrow), c.constant(NANS["f32"] << 32), result)


def _f64(c: PtxContext, value: float) -> int:
    return c.constant(int.from_bytes(struct.pack("<d", value), "little"))


def _refined_reciprocal_root(c: PtxContext, given: int) -> int:
    """One step of third order from the unit's estimate y: with e = 1 - x * y * y, y + y * e * (1/2 + 3/8 * e)."""

    def times(a: int, b: int) -> int:
        return c.compute("multiply.f64", a, b)

    def fused(a: int, b: int, addend: int) -> int:
        return c.compute("multiply_add.f64", a, b, addend)

    is_normal = c.field(given, 52, 11)
    x = times(given, c.compute("select", is_normal, _f64(c, 1), _f64(c, 2.0**54)))
    y = _of_upper_word(c, "rsqrt", x)
    error = fused(x, negated(c, "f64", times(y, y)), _f64(c, 1))
    result = fused(fused(error, _f64(c, 0.375), _f64(c, 0.5)), times(y, error), y)
    result = times(result, c.compute("select", is_normal, _f64(c, 1), _f64(c, 2.0**27)))
    special = c.compute("divide.f64", _f64(c, 1), arithmetic(c, "square_root", "f64", given))
    return c.compute("select", is_nan(c, "f64", result), special, result)


@lowers(*FUNCTIONS)
def function(c: PtxContext, form: Opcode) -> None:
    others = {"ex2": HALVES, "tanh": HALVES, "rcp": ("f64",), "rsqrt": ("f64",)}.get(form.name, ())
    form.required(("approx",))
    flushes, type, (d, a) = form.has("ftz"), form.required(("f32", *others)), form.operands(2)
    if (form.name, type, flushes) == ("rcp", "f64", False):
        raise form.unsupported()
    x = c.read(a, type)
    if type in HALVES:
        result = c.on_each_half(type, lambda half, value: _in_half(c, form.name, half, value), x)
    elif type == "f64":
        result = _of_upper_word(c, form.name, x) if flushes else _refined_reciprocal_root(c, x)
    else:
        result = _unit(c, form.name, x) if flushes else _with_subnormals(c, form.name, x)
    if c.flow.is_constant(form.statement, a) or c.flow.may_become_constant(a):
        c.code.caveat_where(c.constant(1), FOLDED.format(form.name))
    c.write(d, result)


def _rounded_reciprocal(c: PtxContext, x: int, flushes: bool) -> int:
    return flushed(c, "f32", arithmetic(c, "divide", "f32", c.real(1), flushed(c, "f32", x, flushes)))


@lowers("div.full", "div.approx")
def divide(c: PtxContext, form: Opcode) -> None:
    type, (d, dividend, divisor) = form.required(("f32",)), form.operands(3)
    a, b, flushes = c.read(dividend, type), c.read(divisor, type), "ftz" in form.left
    if form.name == "div.full" or not flushes:
        scale = _divisor_scale(c, b, lifts_tiny=not flushes, lowers_huge=form.name == "div.full")
        a, b = (_times(c, flushed(c, type, each, flushes), scale) for each in (a, b))
    if c.flow.is_constant(form.statement, divisor):
        reciprocal = _rounded_reciprocal(c, b, flushes)
    else:
        reciprocal = _unit(c, "rcp", b)
        if c.flow.may_become_constant(divisor):
            c.code.caveat_where(c.compute("unequal", reciprocal, _rounded_reciprocal(c, b, flushes)), UNROLLED)
    c.write(d, product(c, form, type, a, reciprocal))
