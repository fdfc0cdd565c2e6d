"""cvt, between every pair of types."""

from typing import Any

from emu.formats import FORMATS
from emu.machine.bytecode.codes import ZERO
from emu.machine.ptx.context import PtxContext
from emu.machine.ptx.form import HALVES, INTEGERS, ROUNDINGS, Opcode, lowers
from emu.machine.ptx.instructions.floats import NANS, arithmetic, doubt_folded_nan, flushed, is_nan, rectified
from emu.machine.ptx.instructions.integers import clamped, sign_of, widened
from emu.machine.ptx.syntax import TYPE_BITS

WHOLE = ("s8", "u8", *INTEGERS)
SCALARS = ("f16", "bf16", "f32", "f64")
FIELD_BITS = {"e4m3": 8, "e5m2": 8, "e2m3": 8, "e3m2": 8, "e2m1": 4, "ue8m0": 8, "f16": 16, "bf16": 16}
TYPES = (*WHOLE, *SCALARS, "tf32", *(f"{name}x2" for name in FIELD_BITS))
TO_INTEGER = {f"{name}i": rounding for name, rounding in ROUNDINGS.items()}
NARROW_NANS = NANS | {"tf32": 0x7FFFE000, "e4m3": 0x7F, "e5m2": 0x7F, "e2m3": 0x1F, "e3m2": 0x1F, "e2m1": 0x7}
CARRY_NAN = ZERO  # in the place of a NaN's bits: keep its sign and payload
INFINITY = float("inf")


def _narrowed(c: PtxContext, source: str, target: str, x: int, rounding: str, saturates: bool) -> int:
    """From f32 or f64 to a format below f32. A rounding toward the finite values cannot overflow."""
    largest = FORMATS[target].largest
    low = -largest if saturates or rounding in ("toward_zero", "up") else -INFINITY
    high = largest if saturates or rounding in ("toward_zero", "down") else INFINITY
    if (low, high) != (-INFINITY, INFINITY):
        name = "clamp" if saturates else "clamp_finite"
        x = c.compute(f"{name}.{source}", x, c.real(low, source), c.real(high, source))
    nan = CARRY_NAN if source == "f64" else c.constant(NARROW_NANS[target])
    return c.compute(f"from_{source}.{target}", x, nan, rounding=rounding)


def float_to_float(
    c: PtxContext, source: str, target: str, x: int, rounding: str = "nearest_even", saturates: bool = False
) -> int:
    if source == "bf16":
        x = c.compute("shift_left", x, c.constant(16), bits=32)
    elif source not in ("f32", "f64"):
        x = c.compute(f"to_f32.{source}", x, CARRY_NAN if target == "f64" else c.constant(NANS["f32"]))
    wide = "f64" if source == "f64" else "f32"
    if target == wide:
        return x
    if target in ("f32", "f64"):
        return c.compute("to_f32.f64" if target == "f32" else "from_f32.f64", x, CARRY_NAN, rounding=rounding)
    return _narrowed(c, wide, target, x, rounding, saturates)


def _between_integers(c: PtxContext, form: Opcode, source: str, target: str, x: int) -> int:
    bits = TYPE_BITS[target]
    if not form.has("sat"):
        if bits <= TYPE_BITS[source]:
            return c.field(x, 0, bits)
        return widened(c, x, source) if source[0] == "u" or bits == 64 else c.field(widened(c, x, source), 0, bits)
    high = (1 << bits - (target[0] == "s")) - 1
    if source[0] == "u":
        return c.compute("minimum.unsigned", widened(c, x, source), c.constant(high))
    return clamped(c, widened(c, x, source), ~high if target[0] == "s" else 0, min(high, (1 << 63) - 1), bits)


def _from_integer(c: PtxContext, form: Opcode, source: str, target: str, x: int) -> int:
    rounding, bits = ROUNDINGS[form.required(ROUNDINGS)], TYPE_BITS[source]
    form.skip(("ftz",))
    if target == "f64":
        result = c.compute(f"integer_to_f64.{sign_of(source)}", x, bits=bits, rounding=rounding)
    else:
        result = float_to_float(
            c, "f64", target, c.compute(f"integer_to_odd_f64.{sign_of(source)}", x, bits=bits), rounding
        )
    return c.compute(f"saturate.{target}", result) if form.has("sat") else result


def _to_integer(c: PtxContext, form: Opcode, source: str, target: str, x: int) -> int:
    rounding, bits = TO_INTEGER[form.required(TO_INTEGER)], TYPE_BITS[target]
    form.skip(("sat",))
    wide = float_to_float(c, source, "f64", flushed(c, source, x, form.has("ftz") and source == "f32"))
    if rounding != "toward_zero":
        wide = c.compute("round_to_integer.f64", wide, rounding=rounding)
    nan = c.constant(1 << bits - 1) if source == "f64" or bits == 64 else ZERO
    return c.compute(f"integer_from_f64.{sign_of(target)}", wide, nan, bits=bits)


def _nearest_away_tf32(c: PtxContext, x: int, saturates: bool) -> int:
    is_finite = c.compute("less.unsigned", x, c.constant(0x7F800000), bits=31)
    result = c.compute("and", c.compute("select", is_finite, c.sum(x, 0x1000), x), c.constant(0xFFFFE000))
    if not saturates:
        return result
    is_finite = c.compute("less.unsigned", result, c.constant(0x7F800000), bits=31)
    return c.compute("select", is_finite, result, c.sum(result, -0x2000))  # a NaN is stepped down too


def _between_floats(c: PtxContext, form: Opcode, source: str, target: str, values: list[int]) -> list[int]:
    if "ue8m0" in (source, target):
        return [_power_of_two(c, form, source, target, x) for x in values]
    saturates = form.has("satfinite")
    if (source, target) == ("f32", "tf32") and form.has("rna"):
        return [_nearest_away_tf32(c, x, saturates) for x in values]
    to_integer = form.one_of(TO_INTEGER) if source == target else None
    rounding, flushes, clamp = form.rounding(), form.has("ftz"), form.one_of(("sat", "relu"))
    if clamp == "sat" and target not in SCALARS:
        raise form.unsupported()
    results = []
    for x in values:
        if flushes and source == "f32" and target != "f16":
            x = arithmetic(c, "canonical", source, flushed(c, source, x))
        if to_integer:
            x = arithmetic(c, "round_to_integer", source, x, rounding=TO_INTEGER[to_integer])
        elif source == target:
            x = arithmetic(c, "canonical", source, x) if source in HALVES else c.field(x, 0, TYPE_BITS[source])
        elif clamp == "relu" and source in SCALARS:
            x = float_to_float(c, source, target, rectified(c, source, x), rounding, saturates)
        else:
            x = float_to_float(c, source, target, x, rounding, saturates)
            x = rectified(c, target, x) if clamp == "relu" else x
        if flushes and target == "f32":
            x = flushed(c, target, arithmetic(c, "canonical", target, x) if source == "bf16" else x)
        if target in SCALARS:
            doubt_folded_nan(c, target, x)
        results.append(c.compute(f"saturate.{target}", x) if clamp == "sat" else x)
    return results


def _power_of_two(c: PtxContext, form: Opcode, source: str, target: str, x: int) -> int:
    """To or from a scale, which is an exponent field alone: 0 is 2**-127, and 255 is NaN."""
    if (source, target) == ("ue8m0", "bf16"):
        form.skip(("rn",))
        bits = c.compute("select", x, c.compute("shift_left", x, c.constant(7)), c.constant(0x40))
        return c.compute("select", c.compute("equal", x, c.constant(0xFF)), c.constant(NANS["bf16"]), bits)
    if source not in ("f32", "bf16"):
        raise form.unsupported()
    modifiers = form.statement.opcode.split(".")
    form.skip(("rz", "rp", "satfinite"))
    wide = float_to_float(c, source, "f32", x)
    size = c.field(wide, 0, 31)
    exponent = c.field(size, 23, 8)
    if "rp" in modifiers:
        is_above_least = c.compute("less.unsigned", c.constant(0x400000), size)
        exponent = c.compute("select", is_above_least, c.field(c.sum(size, 0x7FFFFF), 23, 9), ZERO)
    exponent = c.compute("minimum.unsigned", exponent, c.constant(0xFE if "satfinite" in modifiers else 0xFF))
    return c.compute("select", is_nan(c, "f32", wide), c.constant(0xFF), exponent)


@lowers("cvt")
def convert(c: PtxContext, form: Opcode) -> None:
    target, source = form.required(TYPES), form.required(TYPES)
    if target.endswith("x2"):
        _convert_pair(c, form, source, target)
        return
    if source not in (*WHOLE, *SCALARS) or (target == "tf32" and source != "f32"):
        raise form.unsupported()
    d, a = form.operands(2)
    x = c.read(a, source)
    if source in WHOLE:
        result = (_between_integers if target in WHOLE else _from_integer)(c, form, source, target, x)
    elif target in WHOLE:
        result = _to_integer(c, form, source, target, x)
    else:
        (result,) = _between_floats(c, form, source, target, [x])
    c.write(d, c.extended(result, target, d))


def _convert_pair(c: PtxContext, form: Opcode, source: str, target: str) -> None:
    """Of two sources, the first goes to the upper half."""
    scalar, result_scalar = source.removesuffix("x2"), target.removesuffix("x2")
    if source == "f32":
        d, upper, lower = form.operands(3)
        values = c.read_all([lower, upper], source)
    elif scalar != source and (scalar in SCALARS) != (result_scalar in SCALARS):
        d, a = form.operands(2)
        stored = FIELD_BITS[scalar]
        bits = FORMATS[scalar].bits if scalar in FORMATS else stored
        values = [c.field(c.read(a, "b32"), start, bits) for start in (0, stored)]
    else:
        raise form.unsupported()
    c.write(d, c.joined(_between_floats(c, form, scalar, result_scalar, values), FIELD_BITS[result_scalar]))


@lowers("cvt.pack")
def pack_integers(c: PtxContext, form: Opcode) -> None:
    target = form.required([f"{sign}{bits}" for sign in "su" for bits in (2, 4, 8, 16)])
    bits = int(target[1:])
    form.skip(("sat", "s32", "b32"))
    d, upper, lower, *rest = form.operands(3 if bits == 16 else 4)
    high = (1 << bits - (target[0] == "s")) - 1

    def narrow(operand: Any) -> int:
        return clamped(c, widened(c, c.read(operand, "s32"), "s32"), ~high if target[0] == "s" else 0, high, bits)

    result = c.joined([narrow(lower), narrow(upper)], bits)
    for above in rest:
        result = c.compute("or", result, c.compute("shift_left", c.read(above, "b32"), c.constant(2 * bits), bits=32))
    c.write(d, result)
