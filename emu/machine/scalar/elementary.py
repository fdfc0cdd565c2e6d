"""Elementary functions in f64, and taking an f64 apart. They stand in for units whose own bits nobody has recorded.

The series are our own and not the C library's, so that every machine gives the same bits. Each is within a few units
in the last place of f64, so a narrower result is nearly always the correctly rounded one.
"""

import math
from collections.abc import Sequence

from emu.compiled.vector import Vector, fma, maximum, minimum, where
from emu.formats import F64
from emu.machine.scalar.bits import instruction
from emu.machine.scalar.table import lanewise

PAST_ALL_EXPONENTS = 1100
LIFT = 64  # doublings that make any subnormal normal
LN_2, TURN = math.log(2), 2 * math.pi
# Taylor's coefficients, from the constant one up.
EXPONENTIAL = [1 / math.factorial(n) for n in range(14)]
SINE = [(-1) ** n / math.factorial(2 * n + 1) for n in range(11)]
INVERSE_TANH = [1 / (2 * n + 1) for n in range(11)]


def _polynomial(coefficients: Sequence[float], x: Vector) -> Vector:
    total = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = fma(total, x, x.like(coefficient))
    return total


def _is_special(x: Vector) -> Vector:
    return (x == 0) | ~x.is_finite


def _lifted(x: Vector) -> tuple[Vector, Vector]:
    """The bits of x made normal, and the doublings that this took."""
    is_tiny = abs(x) < 2.0**F64.min_exponent
    return where(is_tiny, x * 2.0**LIFT, x).bits, where(is_tiny, x.bits.like(LIFT), 0)


@lanewise("f64")
def binary_fraction(x: Vector) -> Vector:
    """As from C's frexp: in [0.5, 1), with the sign of x."""
    bits, _ = _lifted(x)
    return where(_is_special(x), x, (bits & ~F64.exponent_mask | (F64.bias - 1) << F64.point).view("f64"))


@lanewise("f64")
def binary_exponent(x: Vector) -> Vector:
    """The other part, as a signed integer of 64 bits."""
    bits, lift = _lifted(x)
    return where(_is_special(x), 0, ((bits & F64.exponent_mask) >> F64.point) - (F64.bias - 1) - lift)


@lanewise("f64", raw="exponent")
def times_power_of_two(x: Vector, exponent: Vector) -> Vector:
    """By two factors, since one could not reach. Only the second product can round."""
    total = minimum(maximum(binary_exponent(x) + exponent, -PAST_ALL_EXPONENTS), PAST_ALL_EXPONENTS)
    first, second = (((part + F64.bias) << F64.point).view("f64") for part in (total >> 1, total - (total >> 1)))
    return binary_fraction(x) * first * second


@lanewise("f64")
def power_of_two(x: Vector) -> Vector:
    bounded = where(abs(x) < PAST_ALL_EXPONENTS, x, x.like(PAST_ALL_EXPONENTS).with_sign_of(x))
    whole = bounded.rounded("nearest_even")
    result = times_power_of_two(_polynomial(EXPONENTIAL, (bounded - whole) * LN_2), whole.to("i32").to("i64"))
    return where(x.is_nan, x, result)


@lanewise("f64")
def binary_logarithm(x: Vector) -> Vector:
    """ln f = 2 artanh((f - 1) / (f + 1)), with f brought near 1."""
    is_low = binary_fraction(x) < math.sqrt(0.5)
    fraction = binary_fraction(x) * where(is_low, x.like(2), 1)
    ratio = instruction("fdiv", fraction - 1, fraction + 1)
    whole = binary_exponent(x).to("i32").to("f64") - where(is_low, x.like(1), 0)
    result = whole + ratio * _polynomial(INVERSE_TANH, ratio * ratio) * (2 / LN_2)
    return where(x == 0, -math.inf, where(x < 0, math.nan, where(x.is_finite, result, x)))


@lanewise("f64")
def sine_of_turns(x: Vector, phase: Vector) -> Vector:
    """sin(2 pi (x + phase)). The phase is added only once whole turns are gone, so that a large x does not lose it."""
    turns = (x - x.rounded("nearest_even")) + phase
    turns = where(abs(turns) > 0.25, turns.like(0.5).with_sign_of(turns) - turns, turns)
    angle = where((x == 0) & (phase == 0), x, turns) * TURN
    return angle * _polynomial(SINE, angle * angle)


@lanewise("f64")
def truncated_remainder(a: Vector, b: Vector) -> Vector:
    """C's fmod, which is exact."""
    return instruction("frem", a, b)
