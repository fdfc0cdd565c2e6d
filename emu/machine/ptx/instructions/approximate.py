"""The special function unit, and the steps that the assembler wraps round it for subnormals. See docs/ptx.md."""

import struct

from emu.evidence import Evidence
from emu.machine.ptx.context import PtxContext
from emu.machine.ptx.form import HALVES, Opcode, lowers
from emu.machine.ptx.instructions.conversions import float_to_float
from emu.machine.ptx.instructions.floats import NANS, arithmetic, flushed, magnitude, product
from emu.machine.scalar.floats import GREATER, LESS

FUNCTIONS = ("rcp", "rsqrt", "sqrt", "ex2", "lg2", "sin", "cos", "tanh")
ELSEWHERE = Evidence("assumed", "the special function unit is taken to be the H100's, the only one recorded")
UNRECORDED = Evidence("assumed", "the f64 approximations are taken to be correctly rounded; none is recorded")
LEAST_NORMAL, HUGE = 2.0**-126, 2.0**126
# What puts the result right after a subnormal input was multiplied by 2**24.
CORRECTIONS = {"rsqrt": ("multiply", 2.0**12), "sqrt": ("multiply", 2.0**-12), "lg2": ("subtract", 24.0)}
F16_OVERFLOWS_FROM = 16.0  # of ex2


def _f32(c: PtxContext, value: float) -> int:
    return c.constant(int.from_bytes(struct.pack("<f", value), "little"))


def _is(c: PtxContext, x: int, outcome: int, value: float) -> int:
    return c.compute("compare.f32", x, _f32(c, value), c.constant(outcome))


def _times(c: PtxContext, a: int, b: int) -> int:
    return arithmetic(c, "multiply", "f32", a, b)


def _unit(c: PtxContext, function: str, x: int) -> int:
    result = c.compute(f"table_{function}", x)
    if c.target.name != "sm_90":
        c.code.remark(f"{function}.approx is not recorded on {c.target.name}. It has the H100's bits.", ELSEWHERE)
    return result


def _divisor_scale(c: PtxContext, x: int, *, lifts_tiny: bool, lowers_huge: bool) -> int:
    """What brings a number's reciprocal into the unit's range."""
    size, scale = magnitude(c, "f32", x), _f32(c, 1)
    if lifts_tiny:
        scale = c.compute("select", _is(c, size, LESS, LEAST_NORMAL), _f32(c, 2.0**24), scale)
    if lowers_huge:
        scale = c.compute("select", _is(c, size, GREATER, HUGE), _f32(c, 0.25), scale)
    return scale


def _with_subnormals(c: PtxContext, function: str, x: int) -> int:
    if function == "rcp":
        scale = _divisor_scale(c, x, lifts_tiny=True, lowers_huge=True)
        return _times(c, _unit(c, function, _times(c, x, scale)), scale)
    if function == "ex2":
        is_tiny = _is(c, x, LESS, -126)
        result = _unit(c, function, c.compute("select", is_tiny, _times(c, x, _f32(c, 0.5)), x))
        return c.compute("select", is_tiny, _times(c, result, result), result)
    if function not in CORRECTIONS:
        return _unit(c, function, x)
    is_tiny, (operation, amount) = _is(c, magnitude(c, "f32", x), LESS, LEAST_NORMAL), CORRECTIONS[function]
    result = _unit(c, function, c.compute("select", is_tiny, _times(c, x, _f32(c, 2.0**24)), x))
    return c.compute("select", is_tiny, arithmetic(c, operation, "f32", result, _f32(c, amount)), result)


def _in_half(c: PtxContext, function: str, type: str, x: int) -> int:
    wide = float_to_float(c, type, "f32", x)
    result = float_to_float(c, "f32", type, _unit(c, function, wide), rounding="toward_zero")
    if (function, type) == ("ex2", "f16"):
        overflows = c.compute("compare.f32", wide, _f32(c, F16_OVERFLOWS_FROM), c.constant(GREATER | 1))
        return c.compute("select", overflows, c.constant(0x7C00), result)
    return result


def _in_f64(c: PtxContext, function: str, x: int, flushes: bool) -> int:
    """With .ftz, only the upper word of the input is read, and only that of the result is set."""
    upper_word = c.constant(-1 << 32)
    x = c.compute("and", flushed(c, "f64", x), upper_word) if flushes else x
    if function == "rsqrt":
        x = arithmetic(c, "square_root", "f64", x)
    result = c.compute("divide.f64", c.constant(0x3FF << 52), x, nan=NANS["f64"])
    c.code.remark(f"{function}.approx.f64 is not recorded, so its last bits are a guess.", UNRECORDED)
    return c.compute("and", flushed(c, "f64", result), upper_word) if flushes else result


@lowers(*FUNCTIONS)
def function(c: PtxContext, form: Opcode) -> None:
    others = {"ex2": HALVES, "tanh": HALVES, "rcp": ("f64",), "rsqrt": ("f64",)}.get(form.name, ())
    form.required(("approx",))
    flushes, type, (d, a) = form.has("ftz"), form.required(("f32", *others)), form.operands(2)
    x = c.read(a, type)
    if type in HALVES:
        result = c.on_each_half(type, lambda half, value: _in_half(c, form.name, half, value), x)
    elif type == "f64":
        result = _in_f64(c, form.name, x, flushes)
    else:
        result = _unit(c, form.name, x) if flushes else _with_subnormals(c, form.name, x)
    if c.flow.is_constant(a):
        c.code.remark(f"{form.name}.approx of a constant is worked out by the assembler, which may round it otherwise.")
    c.write(d, result)


@lowers("div.full", "div.approx")
def divide(c: PtxContext, form: Opcode) -> None:
    type, (d, dividend, divisor) = form.required(("f32",)), form.operands(3)
    a, b, flushes = c.read(dividend, type), c.read(divisor, type), "ftz" in form.left
    if form.name == "div.full" or not flushes:
        scale = _divisor_scale(c, b, lifts_tiny=not flushes, lowers_huge=form.name == "div.full")
        a, b = (_times(c, flushed(c, type, each, flushes), scale) for each in (a, b))
    if c.flow.is_constant(divisor):
        reciprocal = arithmetic(c, "divide", type, _f32(c, 1), flushed(c, type, b, flushes))
    else:
        reciprocal = _unit(c, "rcp", b)
    c.write(d, product(c, form, type, a, reciprocal))
