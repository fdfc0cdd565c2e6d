"""A special function unit: f32 functions from tables of quadratics, with a truncated squarer. See docs/running/ptx.md.

The method is Oberman and Siu's (ARITH 2005). The coefficients were fitted to this project's own recordings. Subnormal
inputs and results count as zero, and results are truncated. Below, an input is 1.f * 2**e.
"""

import json
from functools import cache
from importlib.resources import files
from typing import Any, NamedTuple

import numpy as np

from emu.compiled.vector import Vector, maximum, minimum, where
from emu.formats import F32
from emu.machine.scalar.bits import count_leading_zeros, looked_up, shifted_left, shifted_right
from emu.machine.scalar.table import lanewise

NAN, INF, ONE, FRACTION = 0x7FFFFFFF, 0x7F800000, 0x3F800000, 0x7FFFFF
TURNS_IN_A_RADIAN = 0x3E22F983
TANH_ROW_BITS = (0, 0, 0, 1, 1, 2, 2, 2, 3, 4, 3)  # log2 of the rows in each binade, from e = -8 up


@cache
def coefficient_text() -> str:
    return files(__package__).joinpath("coefficients.json").read_text(encoding="utf-8")


@cache
def _tables() -> Any:
    return json.loads(coefficient_text())


class _Input(NamedTuple):
    sign: Vector  # in its place
    e: Vector
    f: Vector
    is_zero: Vector
    is_inf: Vector
    is_nan: Vector

    @classmethod
    def of(cls, x: Vector) -> "_Input":
        magnitude = x & NAN
        e, f = (magnitude >> 23) - F32.bias, x & FRACTION
        return cls(x & F32.sign_bit, e, f, magnitude <= FRACTION, magnitude == INF, magnitude > INF)

    @property
    def has_no_root(self) -> Vector:
        return self.is_nan | (self.sign != 0) & ~self.is_zero


def _square(x: Vector) -> Vector:
    total = x.like(0)
    for bit in range(17):
        total = total + (-(x >> bit & 1) & x >> (18 - bit))
    return total >> 1


def _quadratic(name: str, row: Vector, x: Vector, square: Vector) -> Vector:
    columns = zip(*_tables()[name]["rows"], strict=True)
    c0, c1, c2 = (looked_up(f"{name}_c{power}", column, row) for power, column in enumerate(columns))
    return c0 + c1 * x + c2 * square


def _at_fraction(name: str, f: Vector, first_row: Vector | int = 0) -> Vector:
    x = f & 0x1FFFF
    return _quadratic(name, (f >> 17) + first_row, x, _square(x))


def _truncated(q: Vector, exponent: Vector | int) -> Vector:
    """The f32 bits of q * 2**exponent, for q >= 0."""
    zeros = count_leading_zeros(q)
    field = 63 - zeros + exponent + F32.bias
    bits = field << 23 | shifted_left(q, zeros) >> 40 & FRACTION
    return where((q == 0) | (field <= 0), 0, minimum(bits, INF))


def _scale(name: str) -> int:
    return int(_tables()[name]["scale"])


@lanewise("b32")
def table_rcp(x: Vector) -> Vector:
    given, offset = _Input.of(x), x & 0xFFFF
    result = _truncated(_quadratic("rcp", given.f >> 16, offset, _square(2 * offset)), -given.e - _scale("rcp"))
    return where(given.is_nan, NAN, where(given.is_zero, INF, where(given.is_inf, 0, result)) | given.sign)


@lanewise("b32")
def table_rsqrt(x: Vector) -> Vector:
    given = _Input.of(x)
    q = _at_fraction("rsqrt", given.f, (given.e & 1) * 64)
    q = where((given.f == 0) & ((given.e & 1) == 0), 1 << _scale("rsqrt"), q)
    result = where(given.is_inf, 0, _truncated(q, -(given.e >> 1) - _scale("rsqrt")))
    return where(given.has_no_root, NAN, where(given.is_zero, given.sign | INF, result))


@lanewise("b32")
def table_sqrt(x: Vector) -> Vector:
    given = _Input.of(x)
    result = _truncated(_at_fraction("sqrt", given.f, (given.e & 1) * 64), (given.e >> 1) - _scale("sqrt"))
    return where(given.has_no_root, NAN, where(given.is_zero, given.sign, where(given.is_inf, INF, result)))


def _fixed_point(given: _Input, bits: int) -> Vector:
    """floor(|input| * 2**bits), modulo 2**64."""
    significand, shift = given.f | (1 << 23), given.e + (bits - 23)
    return where(shift >= 0, shifted_left(significand, shift), shifted_right(significand, -shift))


@lanewise("b32")
def table_ex2(x: Vector) -> Vector:
    given = _Input.of(x)
    t = _fixed_point(given, 23)
    t = where(given.sign == 0, t, where((t & FRACTION) == 0, -t, ~t))
    result = _truncated(_at_fraction("ex2", t & FRACTION), (t >> 23) - _scale("ex2"))
    return where(given.is_nan, NAN, where(given.e >= 7, where(given.sign == 0, x.like(INF), 0), result))


@lanewise("b32")
def table_lg2(x: Vector) -> Vector:
    given = _Input.of(x)
    t = (_at_fraction("lg2", given.f) >> 2) + (given.e << 36)
    result = where(t < 0, _truncated(~t, -36) | F32.sign_bit, _truncated(t, -36))
    result = where(x == ONE, 0, where(given.is_inf, INF, result))
    return where(given.has_no_root, NAN, where(given.is_zero, F32.sign_bit | INF, result))


def _sine(given: _Input, sign: Vector | int, quarters_ahead: int) -> Vector:
    constant = _Input.of(given.f.like(TURNS_IN_A_RADIAN))
    product = (given.f | (1 << 23)) * (constant.f | (1 << 23))
    turns = _Input.of(_truncated(product, given.e + constant.e - 46))
    t = _fixed_point(turns, 25) + (quarters_ahead << 23)
    q = _at_fraction("sin", where((t >> 23 & 1) != 0, ~t, t) & FRACTION)
    result = _truncated(maximum(q, 0), -_scale("sin")) | (t >> 24 & 1) << 31 ^ sign
    return where(given.is_nan | given.is_inf, NAN, result)


@lanewise("b32")
def table_sin(x: Vector) -> Vector:
    given = _Input.of(x)
    return _sine(given, given.sign, 0)


@lanewise("b32")
def table_cos(x: Vector) -> Vector:
    return _sine(_Input.of(x), 0, 1)


@lanewise("b32")
def table_tanh(x: Vector) -> Vector:
    given = _Input.of(x)
    first_rows = np.cumsum([0, *(1 << bits for bits in TANH_ROW_BITS)]).tolist()
    row_bits = looked_up("tanh_row_bits", TANH_ROW_BITS, given.e + 8)
    row = looked_up("tanh_first_rows", first_rows, given.e + 8) + (given.f >> 23 - row_bits)
    offset = given.f >> 6 - row_bits & 0x1FFFF
    result = _truncated(_quadratic("tanh", row, offset, _square(offset)), -_scale("tanh"))
    return where(given.is_nan, NAN, where(given.e < -8, x, where(given.e >= 3, ONE, result) | given.sign))
