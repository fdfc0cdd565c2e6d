"""Lanewise operations on integers and bits. `table` says how operands arrive."""

from emu.compiled.vector import Vector, where
from emu.machine.scalar.bits import (
    below,
    count_leading_zeros,
    instruction,
    low_mask,
    shifted_left,
    shifted_right,
    sign_extended,
)
from emu.machine.scalar.table import INTEGERS, lanewise

LOW_WORD = 0xFFFFFFFF


@lanewise("raw")
def move(x: Vector) -> Vector:
    return x


@lanewise("raw")
def select(condition: Vector, chosen: Vector, otherwise: Vector) -> Vector:
    return where(condition != 0, chosen, otherwise)


@lanewise(*INTEGERS, wide=True)
def extend(x: Vector) -> Vector:
    return x


@lanewise("raw")
def and_(a: Vector, b: Vector) -> Vector:
    return a & b


@lanewise("raw")
def or_(a: Vector, b: Vector) -> Vector:
    return a | b


@lanewise("raw")
def xor(a: Vector, b: Vector) -> Vector:
    return a ^ b


@lanewise("b32")
def truth_table(a: Vector, b: Vector, c: Vector, table: Vector) -> Vector:
    """Each bit of the result is bit 4a + 2b + c of the table."""
    result = a.like(0)
    for row in range(8):
        matches = (a if row & 4 else ~a) & (b if row & 2 else ~b) & (c if row & 1 else ~c)
        result = result | matches & -(table >> row & 1)
    return result


@lanewise("unsigned", raw="a b")
def add(a: Vector, b: Vector) -> Vector:
    return a + b


@lanewise("unsigned", raw="a b")
def subtract(a: Vector, b: Vector) -> Vector:
    return a - b


@lanewise("unsigned", raw="a b")
def multiply(a: Vector, b: Vector) -> Vector:
    return a * b


@lanewise("unsigned", raw="a b c")
def multiply_add(a: Vector, b: Vector, c: Vector) -> Vector:
    return a * b + c


@lanewise(*INTEGERS, wide=True)
def multiply_wide(a: Vector, b: Vector) -> Vector:
    """The low 64 bits of the whole product."""
    return a * b


@lanewise(*INTEGERS)
def multiply_high(a: Vector, b: Vector, *, bits: Vector, signed: bool) -> Vector:
    a_low, a_high, b_low, b_high = a & LOW_WORD, shifted_right(a, 32), b & LOW_WORD, shifted_right(b, 32)
    middle = a_high * b_low + shifted_right(a_low * b_low, 32)
    high = a_high * b_high + shifted_right(middle, 32) + shifted_right(a_low * b_high + (middle & LOW_WORD), 32)
    if signed:
        high = high - (a >> 63 & b) - (b >> 63 & a)
    return shifted_left(high, 64 - bits) | shifted_right(a * b, bits)


def _quotient(a: Vector, b: Vector, signed: bool) -> Vector:
    """The processor would trap on a divisor of 0, and of -1 under the least integer."""
    if signed:
        return where(b == -1, -a, instruction("sdiv", a, where((b == 0) | (b == -1), 1, b)))
    return instruction("udiv", a, where(b == 0, 1, b))


@lanewise(*INTEGERS)
def divide(a: Vector, b: Vector, *, signed: bool) -> Vector:
    return where(b == 0, -1, _quotient(a, b, signed))


@lanewise(*INTEGERS)
def remainder(a: Vector, b: Vector, *, signed: bool) -> Vector:
    return where(b == 0, -1, a - _quotient(a, b, signed) * b)


@lanewise(*INTEGERS)
def minimum(a: Vector, b: Vector, *, signed: bool) -> Vector:
    return where(below(a, b, signed), a, b)


@lanewise(*INTEGERS)
def maximum(a: Vector, b: Vector, *, signed: bool) -> Vector:
    return where(below(a, b, signed), b, a)


@lanewise("signed")
def absolute(x: Vector) -> Vector:
    return abs(x)


@lanewise("unsigned")
def equal(a: Vector, b: Vector) -> Vector:
    return a == b


@lanewise("unsigned")
def unequal(a: Vector, b: Vector) -> Vector:
    return a != b


@lanewise(*INTEGERS)
def less(a: Vector, b: Vector, *, signed: bool) -> Vector:
    return below(a, b, signed)


@lanewise(*INTEGERS)
def at_most(a: Vector, b: Vector, *, signed: bool) -> Vector:
    return ~below(b, a, signed)


@lanewise("unsigned", raw="x count")
def shift_left(x: Vector, count: Vector) -> Vector:
    """Counts do not wrap."""
    return shifted_left(x, count)


@lanewise(*INTEGERS, raw="count")
def shift_right(x: Vector, count: Vector, *, signed: bool) -> Vector:
    return shifted_right(x, count, signed)


@lanewise("b32")
def funnel_shift_left(low: Vector, high: Vector, count: Vector) -> Vector:
    return shifted_left(high << 32 | low, count) >> 32


@lanewise("b32")
def funnel_shift_right(low: Vector, high: Vector, count: Vector) -> Vector:
    return shifted_right(high << 32 | low, count)


@lanewise("unsigned", wide=True)
def pack(low: Vector, high: Vector, *, bits: Vector) -> Vector:
    """Two fields of `bits` each."""
    return low | shifted_left(high, bits)


@lanewise("unsigned", raw="x start")
def unpack(x: Vector, start: Vector) -> Vector:
    """The field of `bits` that begins at `start`."""
    return shifted_right(x, start)


@lanewise(*INTEGERS, raw="start length")
def extract_field(x: Vector, start: Vector, length: Vector, *, signed: bool) -> Vector:
    """A signed field is extended from its top bit. Past the top of x lie copies of its sign."""
    field = shifted_right(x, start, signed)
    if signed:
        return where(length == 0, 0, where(below(length, 64), sign_extended(field, length), field))
    return field & low_mask(length)


@lanewise("unsigned", raw="start length")
def insert_field(field: Vector, x: Vector, start: Vector, length: Vector) -> Vector:
    mask = shifted_left(low_mask(length), start)
    return x & ~mask | shifted_left(field, start) & mask


@lanewise("b32")
def permute_bytes(low: Vector, high: Vector, selectors: Vector) -> Vector:
    """Each of four nibbles picks one of the eight bytes. With its top bit set, that byte's sign fills the place."""
    result = low.like(0)
    for place in range(4):
        selector = selectors >> 4 * place
        byte = (high << 32 | low) >> (selector & 7) * 8 & 0xFF
        result = result | where((selector & 8) != 0, (byte >> 7) * 0xFF, byte) << 8 * place
    return result


@lanewise("unsigned", wide=True)
def count_ones(x: Vector) -> Vector:
    return x.emitter.intrinsic("ctpop", x)


@lanewise("unsigned", wide=True)
def leading_zeros(x: Vector, *, bits: Vector) -> Vector:
    return count_leading_zeros(x) - (64 - bits)


@lanewise("unsigned")
def reverse_bits(x: Vector, *, bits: Vector) -> Vector:
    return shifted_right(x.emitter.intrinsic("bitreverse", x), 64 - bits)
