"""The compiled path on a processor: cut a product into cache-sized tiles, decode them, and run each on its route."""

from functools import lru_cache
from typing import Any

import numba
import numpy as np

from emu.arithmetic import routines
from emu.arithmetic.chain import Factors
from emu.arithmetic.family import Family
from emu.arithmetic.reading import Reading
from emu.compiled.compiler import call, kernel
from emu.compiled.float_mode import IEEE, exchange_mode
from emu.formats import U8

ROWS = 16  # rows of A that choose their route together
PANEL = 4096  # decoded elements of B that stay in the first-level cache
LARGE = 1 << 19  # multiply-adds from which wide tiles and the ordinary route repay their compilation
_BYTES = numba.types.Array(numba.uint8, 1, "C", readonly=True)
_BYTE = np.dtype(np.uint8)
_NOTHING = np.zeros(0, _BYTE)
_last: tuple[Any, Any, tuple[int, ...]] = (None, None, ())


@kernel
def _sweep(plan, batch, m, n, k, a, b, a_scale, b_scale, index, d):  # type: ignore[no-untyped-def]
    decode_a, decode_b, decode_byte, ordinary, general, columns, slice_k, spread, a_size, b_size, size = plan
    theirs = exchange_mode(IEEE)
    slice_k = min(slice_k, k)
    padded_n = -(-n // columns) * columns
    a_count, b_count = m * slice_k, spread * slice_k * columns
    scratch = np.empty((a_count + b_count) * (size + 6) + 64, np.uint8)
    b_values = (np.int64(scratch.ctypes.data) + 63) & -64
    b_exponents = b_values + size * b_count
    b_scales = b_exponents + 2 * b_count
    a_values = b_scales + 2 * b_count
    a_exponents = a_values + size * a_count
    a_scales, indices = a_exponents + 2 * a_count, a_exponents + 4 * a_count
    scratch[: b_count * (size + 4) + 64] = 0  # columns past N are computed too, and then dropped
    unusual_rows = np.empty(-(-m // ROWS), np.int64)
    for item in range(batch):
        for k0 in range(0, k, slice_k):
            count = min(slice_k, k - k0)
            for row in range(0, m, ROWS):
                rows, source, at = min(ROWS, m - row), (item * m + row) * k + k0, row * count
                values = a_values + size * at
                # Bytes leave their number in the exponent plane. The elements then overwrite their values.
                for bytes_, plane in ((a_scale, a_scales), (index, indices)):
                    if len(bytes_):
                        call(decode_byte, (_address(bytes_, source), rows, count, k, values, plane + 2 * at, count))
                unusual_rows[row // ROWS] = call(
                    decode_a, (_address(a, a_size * source), rows, count, k, values, a_exponents + 2 * at, count)
                )
            for column in range(0, n, columns):
                runs, width, source = spread * count, min(columns, n - column), spread * (item * k + k0) * n + column
                if len(b_scale):
                    call(decode_byte, (_address(b_scale, source), runs, width, n, b_values, b_scales, columns))
                unusual = call(decode_b, (_address(b, b_size * source), runs, width, n, b_values, b_exponents, columns))
                for row in range(0, m, ROWS):
                    at, rows = row * count, min(ROWS, m - row)
                    a_planes = (a_values + size * at, a_exponents + 2 * at, a_scales + 2 * at, indices + 2 * at)
                    outputs = _address(d, size * ((item * m + row) * padded_n + column))
                    arguments = a_planes + (b_values, b_exponents, b_scales, outputs, rows, count, padded_n)  # noqa: RUF005
                    if not ordinary or unusual or unusual_rows[row // ROWS] or not call(ordinary, arguments):
                        call(general, arguments)
    exchange_mode(theirs)
    return len(scratch)  # a use, without which Numba would free it while only its address is held


@numba.extending.register_jitable
def _address(array: np.ndarray, offset: int) -> np.int64:
    return np.int64(array.ctypes.data) + offset


_sweep.compile((numba.types.UniTuple(numba.int64, 11), *[numba.int64] * 4, *[_BYTES] * 6))
_sweep.disable_compile()


@lru_cache(maxsize=4096)
def _plan(unit: Family, n: int, large: bool, sparsity: tuple[int, int] | None) -> tuple[int, ...]:
    columns = 1 if n < 3 else 8
    while large and 1 < columns < min(n, routines.widest_tile(unit)):
        columns *= 2
    spread = sparsity[1] // sparsity[0] if sparsity else 1
    whole = unit.depth * (sparsity[0] if sparsity else 1)
    return (
        *map(routines.decoder, unit.readings),
        routines.decoder(Reading(format=U8)) if sparsity or unit.scale_format else 0,
        routines.tile(unit, columns, True, sparsity) if large and unit.has_ordinary_route else 0,
        routines.tile(unit, columns, False, sparsity),
        columns,
        max(1, min(256, PANEL // (columns * spread)) // whole) * whole,
        spread,
        unit.a.dtype.itemsize,
        unit.b.dtype.itemsize,
        max(4, unit.accumulator.dtype.itemsize),
    )


def run(unit: Family, factors: Factors, c: np.ndarray, large: bool | None = None) -> np.ndarray:
    """`large` overrides the choice between the general route alone and both routes on wide tiles."""
    (batch, m, k), n = factors.a.shape, factors.b.shape[2]
    global _last
    key = (min(n, 128), batch * m * n * k >= LARGE if large is None else large, factors.sparsity)
    last_unit, last_key, plan = _last
    if unit is not last_unit or key != last_key:  # hashing a unit takes as long as multiplying a small tile
        plan = _plan(unit, *key)
        _last = unit, key, plan
    columns, word = plan[5], np.uint32 if plan[10] == 4 else np.uint64
    if n % columns:
        d = np.zeros((batch, m, n + -n % columns), word)
        d[..., :n] = c
    else:
        d = c.astype(word, order="C")
    flat = [_NOTHING if x is None else x.ravel().view(_BYTE) for x in (*factors[:5], d)]
    _sweep(plan, batch, m, n, k, *flat)
    return d if d.shape == c.shape and d.dtype == c.dtype else d[..., :n].astype(c.dtype)
