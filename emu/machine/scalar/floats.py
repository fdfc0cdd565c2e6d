"""Lanewise operations on floats. All are IEEE; a front end adds its hardware's flushing and chooses its NaN."""

from emu.compiled.vector import Vector, fma, where
from emu.formats import Format
from emu.machine.scalar.bits import instruction
from emu.machine.scalar.table import FLOATS, lanewise

INF = float("inf")
# The outcomes of `compare`, and the classes of `is_in_class`. Both are numbered as LLVM numbers them.
EQUAL, GREATER, LESS, UNORDERED = 1, 2, 4, 8
SIGNALLING, QUIET, INFINITE, NORMAL, SUBNORMAL, ZERO = 0x1, 0x2, 0x204, 0x108, 0x90, 0x60
NEGATIVE, POSITIVE = 0x3C, 0x3C0


@lanewise(*FLOATS)
def add(a: Vector, b: Vector) -> Vector:
    return a + b


@lanewise(*FLOATS)
def subtract(a: Vector, b: Vector) -> Vector:
    return a - b


@lanewise(*FLOATS)
def multiply(a: Vector, b: Vector) -> Vector:
    return a * b


@lanewise(*FLOATS)
def multiply_add(a: Vector, b: Vector, c: Vector, *, format: Format) -> Vector:
    if format.bits >= 32:
        return fma(a, b, c)
    # The product is exact in f64. The sum is rounded to odd, so that rounding it again is like rounding once.
    product = a * b
    total = product + c
    from_c = total - product
    error = (product - (total - from_c)) + (c - from_c)
    odd = (total.bits + ((total.bits ^ error.bits) >> 63)) | 1
    return where((error != 0) & total.is_finite, odd.view("f64"), total)


@lanewise(*FLOATS)
def divide(a: Vector, b: Vector) -> Vector:
    return instruction("fdiv", a, b)


@lanewise(*FLOATS)
def square_root(x: Vector) -> Vector:
    return x.emitter.intrinsic("sqrt", x)


@lanewise(*FLOATS)
def round_to_integer(x: Vector) -> Vector:
    """In the step's rounding mode."""
    return x.emitter.intrinsic("rint", x)


@lanewise(*FLOATS)
def canonical(x: Vector) -> Vector:
    """The same number. A NaN becomes the one that arithmetic would give."""
    return x


def _is_below(a: Vector, b: Vector) -> Vector:
    """With -0 below +0."""
    return (a < b) | ((a == b) & (a.bits < 0))


@lanewise(*FLOATS)
def minimum(a: Vector, b: Vector) -> Vector:
    """A single NaN is dropped."""
    return where(_is_below(a, b) | b.is_nan, a, b)


@lanewise(*FLOATS)
def maximum(a: Vector, b: Vector) -> Vector:
    return where(_is_below(b, a) | b.is_nan, a, b)


@lanewise(*FLOATS)
def minimum_or_nan(a: Vector, b: Vector) -> Vector:
    return where(_is_below(a, b) | a.is_nan, a, b)


@lanewise(*FLOATS)
def maximum_or_nan(a: Vector, b: Vector) -> Vector:
    return where(_is_below(b, a) | a.is_nan, a, b)


@lanewise("f32", "f64")
def clamp(x: Vector, low: Vector, high: Vector) -> Vector:
    """A NaN stays."""
    return where(x < low, low, where(x > high, high, x))


@lanewise("f32", "f64")
def clamp_finite(x: Vector, low: Vector, high: Vector) -> Vector:
    return where(x.is_finite, clamp(x, low, high), x)


@lanewise(*FLOATS)
def saturate(x: Vector) -> Vector:
    """Into [+0, 1], with +0 for a NaN."""
    return where(x > 1, 1, where(x > 0, x, 0))


@lanewise(*FLOATS, raw="x")
def flush(x: Vector, *, format: Format) -> Vector:
    """A subnormal becomes a zero of its sign."""
    return where((x & format.exponent_mask) == 0, x & format.sign_bit, x)


@lanewise(*FLOATS, raw="outcomes")
def compare(a: Vector, b: Vector, outcomes: Vector) -> Vector:
    """Whether the outcome is among those given."""
    outcome = where(a < b, LESS, where(a > b, GREATER, where(a == b, EQUAL, outcomes.like(UNORDERED))))
    return (outcome & outcomes) != 0


@lanewise(*FLOATS, raw="x classes")
def is_in_class(x: Vector, classes: Vector, *, format: Format) -> Vector:
    magnitude = x & (format.sign_bit - 1)
    kind = where(magnitude == 0, ZERO, where(magnitude < 1 << format.point, SUBNORMAL, x.like(NORMAL)))
    kind = where(magnitude == format.exponent_mask, INFINITE, kind)
    kind = kind & where((x & format.sign_bit) != 0, NEGATIVE, x.like(POSITIVE))
    nan = where((x & format.quiet_bit) != 0, QUIET, x.like(SIGNALLING))
    return (where(magnitude > format.exponent_mask, nan, kind) & classes) != 0
