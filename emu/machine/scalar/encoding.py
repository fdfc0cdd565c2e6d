"""Floats in registers: from bits to exact values, and back with one rounding."""

from emu.arithmetic import floats
from emu.compiled.vector import Vector, where
from emu.formats import F32, F64, Format


def decoded(format: Format, register: Vector) -> Vector:
    """An f32 for f32, and otherwise an f64, in which a narrow format's sums and products can be rounded just once."""
    if format == F64:
        return register.view("f64")
    value = floats.decode(format, register.to("i32"))
    return value if format == F32 else value.to("f64")


def encoded(format: Format, x: Vector) -> Vector:
    """Round in the processor's present mode. The caller deals with NaN.

    Past the largest value, a format narrower than f32 gives Inf, or NaN if it has no Inf, or the largest value if it
    has neither. That is so in every mode: to stop at the largest value, clamp first.
    """
    if format == F64:
        return x.to("f64").bits
    if format == F32:
        return x.to("f32").bits.to("i64", unsigned=True)
    # "nearest_even" is LLVM's rint, which follows the mode.
    x = floats.to_precision(x.to("f64"), format.fraction_bits, "nearest_even", format.min_exponent)
    normal = (abs(x).bits >> (F64.point - format.fraction_bits)) - ((F64.bias - format.bias) << format.fraction_bits)
    is_subnormal = abs(x) < 2.0**format.min_exponent
    subnormal = (where(is_subnormal, abs(x), 0) * 2.0 ** (format.fraction_bits - format.min_exponent)).to("i32")
    code = where(is_subnormal, subnormal.to("i64"), normal) << format.ignored_bits
    overflow = format.exponent_mask if format.specials == "ieee" else format.nan_bits or format.largest_bits
    code = where(abs(x) > format.largest, overflow, code)
    is_negative = x < 0 if format.specials == "zero_nan" else x.bits < 0  # there, -0 would be the NaN
    return where(is_negative, code | format.sign_bit, code)
