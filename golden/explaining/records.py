"""What happened on the way to one output."""

import math
from dataclasses import dataclass
from fractions import Fraction
from typing import NamedTuple

from emu import Format
from emu.internal import Event, exact

Number = Fraction | float  # exact; a float only for Inf and NaN


class Place(NamedTuple):
    """Where the hardware reads or writes an element."""

    lane: int
    register: int
    bit: int  # the lowest


class Element(NamedTuple):
    format: Format
    bits: int
    place: Place | None = None  # None if it is not in registers

    @property
    def value(self) -> Number:
        term = exact.decode(self.format, self.bits)
        if term.kind != "finite":
            return term.sign * math.inf if term.kind == "inf" else math.nan
        return term.sign * term.significand * Fraction(2) ** (term.exponent - term.point)


class ExplainedProduct(NamedTuple):
    k: int | None  # None for the zeros that pad a ragged K
    a: Element
    b: Element
    scales: tuple[Element, ...] = ()

    @property
    def value(self) -> Number:
        return times(*(element.value for element in (self.a, self.b, *self.scales)))


@dataclass(frozen=True, kw_only=True)
class ExplainedStep:
    """One pass through the dot-product unit."""

    number: int  # from 1
    products: list[ExplainedProduct]
    c: Element
    events: list[Event]  # none for a user's own arithmetic
    exact: Number  # c and the products, summed with no rounding
    result: Element


@dataclass(frozen=True, kw_only=True)
class Operation:
    """One rounding outside the matrix unit: a promotion, a sum of parts, or a stage of the epilogue."""

    what: str
    formula: str  # with {} for each operand
    operands: tuple[Number, ...]
    exact: Number
    result: Element


def times(*factors: Number) -> Number:
    if any(isinstance(factor, float) for factor in factors):  # only the others' signs matter, and they may be huge
        return math.prod(factor if isinstance(factor, float) else _sign(factor) for factor in factors)
    return math.prod(factors)


def _sign(value: Fraction) -> int:
    return (value > 0) - (value < 0)


def plus(*terms: Number) -> Number:
    specials = [term for term in terms if isinstance(term, float)]
    return sum(specials) if specials else sum(terms, Fraction(0))


def is_nan(value: Number) -> bool:
    return isinstance(value, float) and math.isnan(value)


def floor_log2(value: Fraction) -> int:
    """floor(log2(|value|)), for a denominator that is a power of two."""
    return abs(value.numerator).bit_length() - value.denominator.bit_length()
