"""Floats on Vectors: the compiled twins of the operations in `exact`."""

import operator
from collections.abc import Sequence
from functools import reduce
from typing import Literal

from emu.compiled.vector import Kind, Rounding, Vector, maximum, minimum, unless_any, where
from emu.formats import F32, F64, Format

INF = float("inf")
NO_MIN_EXPONENT = -900  # below every product, and yet far from where f64 underflows
_FORMATS = {"f32": F32, "f64": F64}


def normal_power(exponent: Vector) -> Vector:
    """2**exponent in f32, for an exponent that is known to be in range."""
    return ((exponent + F32.bias) << F32.point).view("f32")


def power(exponent: Vector, kind: Kind) -> Vector:
    """2**exponent, clamped to the range. In f32 the least power is zero; in f64 never, so that Inf survives scaling."""
    if kind == "f32":
        return normal_power(minimum(maximum(exponent, -127), 127))
    return ((minimum(maximum(exponent, -1022), 1023) + 1023).to("i64", unsigned=True) << 52).view("f64")


def decode(format: Format, bits: Vector) -> Vector:
    """The exact value, as f32 (f64 for f64), of bits held in i32 (i64)."""
    if format == F64:
        return bits.view("f64")
    if not format.is_float:
        spare = 32 - format.bits
        return ((bits << spare) >> spare if format.signed else bits & ((1 << format.bits) - 1)).to("f32")
    if format.exponent_bits == F32.exponent_bits and format.signed:  # a float32 with fewer fraction bits
        return ((bits << (32 - format.bits)) & -(1 << format.ignored_bits)).view("f32")
    magnitude = bits & (format.sign_bit - 1)
    normal = ((magnitude << (23 - format.point)) + ((127 - format.bias) << 23)).view("f32")
    subnormal = magnitude.to("f32") * 2.0 ** (format.min_exponent - format.fraction_bits)
    value = where(magnitude < 1 << format.point, subnormal, normal)
    if format.specials == "zero_nan":
        value = where((bits & (2 * format.sign_bit - 1)) == format.sign_bit, float("nan"), value)
    elif format.specials != "none":  # the fraction then tells NaN from Inf, as it does in f32
        value = (value.bits | (magnitude > format.largest_bits).to("i32") & F32.exponent_mask).view("f32")
    return (value.bits | (bits & format.sign_bit) << (32 - format.bits)).view("f32")


def _with_rounding_carry(bits: Vector, dropped: int) -> Vector:
    """Cutting this many low bits off the result rounds to nearest even."""
    just_below_half, is_odd = (1 << (dropped - 1)) - 1, (bits >> dropped) & 1
    return bits + just_below_half + is_odd  # a tie carries only from an odd value


def encode(format: Format, x: Vector) -> Vector:
    """Round to nearest even into an IEEE-like format, giving bits in i32. The caller deals with NaN."""
    if format == F32:
        return x.to("f32").bits
    wide = _FORMATS[x.kind]
    dropped = wide.fraction_bits - format.fraction_bits
    code = _with_rounding_carry(abs(x).bits, dropped) >> dropped
    if format.bias != wide.bias:
        # Adding this leaves the last bit of the sum worth one subnormal of the format.
        anchor = x.like(2.0 ** (format.min_exponent + dropped))
        normal = code - ((wide.bias - format.bias) << format.fraction_bits)
        code = where(abs(x) < 2.0**format.min_exponent, (abs(x) + anchor).bits - anchor.bits, normal)
    code = minimum(code, format.exponent_mask >> format.ignored_bits).to("i32") << format.ignored_bits
    return code | (x.bits >> (wide.bits - format.bits)).to("i32") & format.sign_bit


def unsigned_zero(format: Format, bits: Vector) -> Vector:
    return where(bits == format.sign_bit, 0, bits)


def flush(x: Vector, smallest: float) -> Vector:
    """Magnitudes below `smallest` become zeros of the same sign."""
    return where(abs(x) < smallest, x.like(0).with_sign_of(x), x)


def binade(x: Vector, min_exponent: int) -> Vector:
    """2**floor(log2|x|), but at least 2**min_exponent, and finite even for Inf and NaN."""
    format = _FORMATS[x.kind]
    return minimum(maximum((x.bits & format.exponent_mask).view(x.kind), 2.0**min_exponent), 2.0 ** (format.bias - 1))


def reciprocal(power_of_two: Vector) -> Vector:
    format = _FORMATS[power_of_two.kind]
    return ((2 * format.bias << format.point) - power_of_two.bits).view(power_of_two.kind)


def to_precision(x: Vector, fraction_bits: int, rounding: Rounding, min_exponent: int = NO_MIN_EXPONENT) -> Vector:
    """Round an f64 to so many bits below the leading one, or below 2**min_exponent if that is greater."""
    unit = binade(x, min_exponent) * 2.0**-fraction_bits
    return (x * reciprocal(unit)).rounded(rounding) * unit


def cut(x: Vector, fraction_bits: int, rounding: Literal["toward_zero", "down"]) -> Vector:
    """`to_precision` by a mask, for zeros and normal numbers."""
    dropped = (1 << (_FORMATS[x.kind].fraction_bits - fraction_bits)) - 1
    bits = x.bits + where(x < 0, x.bits.like(dropped), 0) if rounding == "down" else x.bits
    return (bits & ~dropped).view(x.kind)


def to_nearest_even(x: Vector, format: Format) -> Vector:
    """`to_precision` for an f32 that is on its way into this format, by a mask. The caller deals with NaN."""
    dropped = F32.fraction_bits - format.fraction_bits

    def masked(bits: Vector) -> Vector:
        return (_with_rounding_carry(bits, dropped) & -(1 << dropped)).view("f32")

    if format.exponent_bits < F32.exponent_bits:  # then f32's subnormals end as zeros, however they are rounded here
        return masked(x.bits)
    is_subnormal = abs(x) < 2.0**F32.min_exponent
    normal = where(is_subnormal, x * 2.0**F32.point, x)  # which moves the leading one to its usual place
    return masked(normal.bits) * where(is_subnormal, x.like(2.0**-F32.point), 1)


def odd_f32(count: Vector) -> Vector:
    """An i32 as an f32, exact or rounded to odd, so that one more rounding, to 16 bits or fewer, is correct."""
    return where(abs(count) < 1 << 24, count, (count | (count & 0x7F) + 0x7F) & ~0x7F).to("f32")


def whole(x: Vector, rounding: Rounding) -> Vector:
    """Round to a whole number, which the ordinary route (f32) holds in i32 and the general route in f64."""
    if x.kind == "f64":
        return x.rounded(rounding)
    return (x if rounding == "toward_zero" else x.rounded(rounding)).to("i32")


def shift_down(number: Vector, places: Vector) -> Vector:
    """floor(number / 2**places) for a whole number and places >= 0."""
    return (number * power(-places, "f64")).rounded("down") if number.is_float else number >> minimum(places, 31)


def total(terms: Sequence[Vector]) -> Vector:
    return reduce(operator.add, terms)


def wide_total(numbers: Sequence[Vector], bits: int) -> Vector:
    """The sum, in f64, of whole numbers below 2**bits: exact, or past 53 bits rounded to odd."""
    if not numbers[0].is_float:
        at_once = 1 << (31 - bits)
        return total([total(numbers[at : at + at_once]).to("f64") for at in range(0, len(numbers), at_once)])
    return total(numbers) if len(numbers) << bits <= 1 << 53 else odd_total(numbers)


def _two_sum(x: Vector, y: Vector) -> tuple[Vector, Vector]:
    """x + y, and the error of that addition (Knuth)."""
    rounded = x + y
    from_y = rounded - x
    return rounded, (x - (rounded - from_y)) + (y - from_y)


def odd_total(terms: Sequence[Vector]) -> Vector:
    """The exact sum of f64 terms rounded to odd, so that one more rounding, to 51 bits or fewer, is correct."""
    plain, lost = terms[0], terms[0].like(0)
    for term in terms[1:]:
        plain, error = _two_sum(plain, term)
        lost = lost + abs(error)

    def careful() -> Vector:
        parts: list[Vector] = []  # the exact sum so far, in parts that do not overlap, least first (Shewchuk)
        for carried in terms:
            for place, part in enumerate(parts):
                carried, parts[place] = _two_sum(carried, part)
            parts.append(carried)
        high, low = parts[-1], plain.like(0)
        for part in reversed(parts[:-1]):  # stop at the first inexact addition: its error has the remainder's sign
            merged, error = _two_sum(high, part)
            high, low = where(low == 0, merged, high), where(low == 0, error, low)
        # Truncate, by stepping back if the remainder has the other sign, and then set the last bit.
        odd = (high.bits + ((high.bits ^ low.bits) >> 63)) | 1
        return where(plain.is_finite, where(low == 0, high, odd.view("f64")), plain)

    return unless_any(lost > 0, plain, careful)
