"""Lanewise conversions. Narrow floats go through f32 or f64, and integers through f64, with one rounding in all."""

from emu.compiled.vector import Vector, where
from emu.formats import F32, F64, Format
from emu.machine.scalar.bits import below, low_mask, shifted_right
from emu.machine.scalar.encoding import decoded, encoded
from emu.machine.scalar.table import INTEGERS, lanewise

NARROW = ("f16", "bf16", "tf32", "e4m3", "e5m2", "e4m3fnuz", "e5m2fnuz", "e2m3", "e3m2", "e2m1")


def _carried_nan(source: Format, bits: Vector, target: Format) -> Vector:
    """A NaN's sign and the top of its payload, made quiet."""
    sign = where((bits & source.sign_bit) != 0, bits.like(target.sign_bit), 0)
    if source.specials != "ieee" or target.specials != "ieee":
        return sign | (target.nan_bits or 0)
    payload, widening = bits & ((1 << source.point) - 1), target.point - source.point
    payload = payload << widening if widening >= 0 else payload >> -widening
    return sign | payload & -(1 << target.ignored_bits) | target.exponent_mask | target.quiet_bit


def _converted(source: Format, bits: Vector, target: Format, nan: Vector) -> Vector:
    """A NaN becomes `nan`, or is carried over if that is 0."""
    value = decoded(source, bits)
    return where(value.is_nan, where(nan == 0, _carried_nan(source, bits, target), nan), encoded(target, value))


@lanewise(*NARROW, "f64", raw="x nan")
def to_f32(x: Vector, nan: Vector, *, format: Format) -> Vector:
    return _converted(format, x, F32, nan)


@lanewise(*NARROW, "f64", raw="x nan")
def from_f32(x: Vector, nan: Vector, *, format: Format) -> Vector:
    return _converted(F32, x, format, nan)


@lanewise("f16", "bf16", raw="x nan")
def from_f64(x: Vector, nan: Vector, *, format: Format) -> Vector:
    return _converted(F64, x, format, nan)


@lanewise(*INTEGERS, wide=True)
def integer_to_f64(x: Vector, *, signed: bool) -> Vector:
    """Both halves convert exactly, so only the addition rounds, and it follows the mode on every processor."""
    return (shifted_right(x, 32, signed).to("f64") * 2.0**32 + (x & 0xFFFFFFFF).to("f64")).bits


@lanewise(*INTEGERS, wide=True)
def integer_to_odd_f64(x: Vector, *, signed: bool) -> Vector:
    """Bits that f64 would round are folded into a sticky one, so that a narrower format can be rounded to next."""
    folded = where((x & 0xFFF) != 0, x & -0x1000 | 0x800, x)
    return integer_to_f64(where(below(abs(x) if signed else x, 1 << 53), x, folded), signed=signed)


@lanewise(*INTEGERS, raw="x nan")
def integer_from_f64(x: Vector, nan: Vector, *, bits: Vector, signed: bool) -> Vector:
    """Toward zero, saturating. A NaN gives `nan`."""
    value = x.view("f64")
    width = bits - 1 if signed else bits
    limit = ((width + F64.bias) << F64.point).view("f64")
    is_low = value <= (-limit if signed else -1)
    inside = where(is_low | ~(value < limit), 0, value)
    is_huge = inside >= 2.0**63  # past what LLVM's signed conversion takes
    number = where(is_huge, inside - 2.0**63, inside).to("i64") | is_huge.to("i64") << 63
    number = where(value >= limit, low_mask(width), where(is_low, ~low_mask(width) if signed else 0, number))
    return where(value.is_nan, nan, number)
