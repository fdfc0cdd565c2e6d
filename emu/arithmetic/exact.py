"""Exact numbers for the plain definitions.

A *value* is a Python integer that counts units of 2**-POINT, so that sums are exact and rounding is a shift.
So 1.5 is `power(0) + power(-1)`, `lg` of it is 0, and `to_grid(it, 0, "down")` is `power(0)`.
"""

from functools import lru_cache
from typing import Literal, NamedTuple

from emu.compiled.vector import Rounding
from emu.formats import Format

POINT = 2200  # the least product of two f64 is 2**-2148
TO_NEAREST = ("nearest_even", "nearest_away")


class Term(NamedTuple):
    """An input, a product or an accumulator, worth sign * significand * 2**(exponent - point). Never normalised."""

    sign: int
    significand: int
    exponent: int
    point: int
    kind: Literal["finite", "inf", "nan"] = "finite"

    @property
    def value(self) -> int:
        return self.sign * (self.significand << (POINT + self.exponent - self.point))

    @property
    def is_zero(self) -> bool:
        return self.kind == "finite" and not self.significand

    @property
    def is_subnormal(self) -> bool:
        return 0 < self.significand < 1 << self.point

    def times(self, other: "Term") -> "Term":
        sign = self.sign * other.sign
        if self.kind == other.kind == "finite":
            significand = self.significand * other.significand
            return Term(sign, significand, self.exponent + other.exponent, self.point + other.point)
        invalid = "nan" in (self.kind, other.kind) or self.is_zero or other.is_zero
        return Term(sign, 0, 0, 0, "nan" if invalid else "inf")


ZERO = Term(1, 0, 0, 0)


@lru_cache(maxsize=1 << 16)
def decode(format: Format, bits: int) -> Term:
    sign = -1 if bits & format.sign_bit else 1
    magnitude = bits & format.magnitude_mask
    if not format.is_float:
        number = magnitude - (bits & format.sign_bit)  # two's complement
        return Term(sign, abs(number), 0, 0)
    if format.specials == "zero_nan" and sign < 0 and not magnitude:
        return Term(sign, 0, 0, 0, "nan")
    if magnitude > format.largest_bits:
        infinite = format.specials == "ieee" and magnitude == format.exponent_mask
        return Term(sign, 0, 0, 0, "inf" if infinite else "nan")
    field, fraction = divmod(magnitude >> format.ignored_bits, 1 << format.fraction_bits)
    if not format.fraction_bits:  # a bare power of two has no zero and no subnormals
        return Term(sign, 1, field - format.bias, 0)
    hidden_bit = 1 << format.fraction_bits if field else 0
    return Term(sign, hidden_bit | fraction, max(field, 1) - format.bias, format.fraction_bits)


def is_nan(format: Format, bits: int) -> bool:
    return bits >> format.bits == 0 and decode(format, bits).kind == "nan"


def power(exponent: int) -> int:
    return 1 << (POINT + exponent)


def lg(value: int) -> int:
    """floor(log2(|value|))"""
    return abs(value).bit_length() - 1 - POINT


def scaled(value: int, exponent: int) -> int:
    return value << exponent if exponent >= 0 else value >> -exponent


def to_grid(value: int, grid: int, rounding: Rounding) -> int:
    """Round to a multiple of 2**grid."""
    unit = power(grid)
    below = value & -unit
    rest = value - below
    is_tie = 2 * rest == unit
    if rounding in TO_NEAREST and not is_tie:
        step_up = 2 * rest > unit
    elif rounding == "nearest_even":
        step_up = bool(below & unit)
    else:  # a directed rounding, or a tie of nearest_away
        step_up = {"down": False, "up": True, "toward_zero": value < 0, "nearest_away": value > 0}[rounding]
    return below + unit if rest and step_up else below


def to_precision(value: int, fraction_bits: int, rounding: Rounding, min_exponent: int = -2000) -> int:
    """Round to so many bits below the leading one, or below 2**min_exponent if that is greater."""
    return to_grid(value, max(lg(value), min_exponent) - fraction_bits, rounding)


def encode(format: Format, value: int, zero_sign: int = 1) -> int:
    """Round to nearest even into an IEEE-like format. Underflow keeps the sign; an exact zero takes `zero_sign`."""
    magnitude = to_precision(abs(value), format.fraction_bits, "nearest_even", format.min_exponent)
    exponent = max(lg(magnitude), format.min_exponent)
    significand = magnitude >> (POINT + exponent - format.fraction_bits)
    # The hidden bit carries into the exponent field, which is why that is counted from min_exponent.
    code = ((exponent - format.min_exponent) << format.fraction_bits) + significand
    sign_bit = format.sign_bit if (value or zero_sign) < 0 else 0
    return sign_bit | min(code << format.ignored_bits, format.exponent_mask)


def infinity(format: Format, sign: int) -> int:
    return format.exponent_mask | (format.sign_bit if sign < 0 else 0)


def unsigned_zero(format: Format, bits: int) -> int:
    return 0 if bits == format.sign_bit else bits
