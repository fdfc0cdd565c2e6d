"""The compiled path on a processor: cut a product into cache-sized tiles, decode them, and run each on its route.

For each slice of k, all of A's rows are decoded into planes (values, exponents and so on). Then, for each panel of B's
columns, the panel is decoded and meets every band of A's rows. `routines` has the code for one decoding and one tile.

A vector's lanes are columns, so a product with very few is turned into its transpose, B' x A', which has many.
"""

from functools import lru_cache
from typing import NamedTuple

import numba
import numpy as np

from emu.arithmetic.factors import LARGE, Factors
from emu.arithmetic.family import Family
from emu.arithmetic.loops import routines
from emu.arithmetic.reading import Reading
from emu.compiled.compiler import addressed, call, inlined, kernel
from emu.compiled.float_mode import IEEE, exchange_mode
from emu.compiled.pointers import Record, accessor, address_of, fill_bytes, int64s, new, record
from emu.formats import U8
from emu.integers import ceil_div, round_up

BAND = 16  # rows of A that choose their route together
PANEL = 4096  # decoded elements of B that stay in the first-level cache
LONGEST_SLICE = 256  # of k; the ordinary route's bounds hold for this many products
FEW_COLUMNS = 2  # up to which a tile has only one
WIDEST = 128  # no tile has more columns
CACHE_LINE = 64
BYTES = numba.types.Array(numba.uint8, 1, "C", readonly=True)
NOTHING = np.zeros(0, np.uint8)


@record
class SweepPlan:
    """One product [m, k] x [k, n]: the routines that compute it, and where its planes lie in scratch memory."""

    decode_a: int
    decode_b: int
    decode_byte: int  # for scales and indices
    transpose_b: int  # 0 unless B is stored column by column
    ordinary: int  # 0 if the general route is to do everything
    general: int
    m: int
    n: int
    k: int
    padded_n: int  # the accumulators' row length: whole panels
    columns: int  # in a panel
    slice_k: int
    spread: int  # rows of B for each stored element of A: more than 1 if A is sparse
    b_stride: int  # elements from one of B's stored rows or columns to the next
    a_size: int  # bytes in an element
    b_size: int
    value_size: int  # bytes in a decoded value, and in an accumulator
    b_values: int
    b_exponents: int
    b_scales: int
    b_panel: int  # its bits, transposed
    a_values: int
    a_exponents: int
    a_scales: int
    a_indices: int
    unusual_bands: int  # a word for each band: whether it holds a value that is not ordinary


plan_at = accessor(SweepPlan)


class Sweep(NamedTuple):
    plan: np.ndarray  # one SweepPlan
    scratch_bytes: int
    padded_n: int
    word: np.dtype  # of an accumulator


class Storage(NamedTuple):
    """How a matrix lies in memory."""

    by_column: bool
    stride: int  # in elements


@lru_cache(maxsize=4096)
def prepare(
    unit: Family,
    m: int,
    n: int,
    k: int,
    sparsity: tuple[int, int] | None,
    large: bool,
    *,
    b_storage: Storage | None = None,
    swapped: bool = False,
) -> Sweep:
    """A large job has both routes on wide tiles. A small one has the general route alone, which compiles sooner.

    B is contiguous unless `b_storage` is given. If `swapped`, A holds the unit's b, and B its a.
    """
    a_reading, b_reading = unit.readings[::-1] if swapped else unit.readings
    by_column, b_stride = b_storage or (False, n)
    columns = _columns(unit, n, large)
    kept, group = sparsity or (1, 1)
    spread = group // kept
    least_k = unit.depth * kept  # whole steps and whole sparse groups
    slice_k = min(k, max(1, min(LONGEST_SLICE, PANEL // (columns * spread)) // least_k) * least_k)
    value_size = max(4, unit.accumulator.dtype.itemsize)
    a_count, b_count = m * slice_k, spread * slice_k * columns
    sizes = {
        "b_values": value_size * b_count,
        "b_exponents": 2 * b_count,
        "b_scales": 2 * b_count,
        "b_panel": b_reading.format.dtype.itemsize * b_count if by_column else 0,
        "a_values": value_size * a_count,
        "a_exponents": 2 * a_count,
        "a_scales": 2 * a_count,
        "a_indices": 2 * a_count,
        "unusual_bands": 8 * ceil_div(m, BAND),
    }
    *offsets, total = np.cumsum([0, *(round_up(size, CACHE_LINE) for size in sizes.values())]).tolist()
    plan = new(
        SweepPlan,
        decode_a=routines.decoder(a_reading),
        decode_b=routines.decoder(b_reading),
        decode_byte=routines.decoder(Reading(format=U8)) if sparsity or unit.scale_format else 0,
        transpose_b=routines.transposer(b_reading.format) if by_column else 0,
        ordinary=routines.tile(unit, columns, True, sparsity, swapped) if large and unit.has_ordinary_route else 0,
        general=routines.tile(unit, columns, False, sparsity, swapped),
        m=m,
        n=n,
        k=k,
        padded_n=round_up(n, columns),
        columns=columns,
        slice_k=slice_k,
        spread=spread,
        b_stride=b_stride,
        a_size=a_reading.format.dtype.itemsize,
        b_size=b_reading.format.dtype.itemsize,
        value_size=value_size,
        **dict(zip(sizes, offsets, strict=True)),
    )
    return Sweep(plan, total + CACHE_LINE, round_up(n, columns), np.dtype(f"u{value_size}"))


def _columns(unit: Family, n: int, large: bool) -> int:
    if n <= FEW_COLUMNS:
        return 1
    columns = routines.NARROW
    while large and columns < min(n, WIDEST, routines.widest_tile(unit)):
        columns *= 2
    return columns


@inlined
def _decode_rows(plan: Record, scratch: int, a: int, a_scale: int, index: int, first_k: int, count: int) -> None:
    for row in range(0, plan.m, BAND):
        rows, source, at = min(BAND, plan.m - row), row * plan.k + first_k, row * count
        values = scratch + plan.a_values + plan.value_size * at
        # A byte's number lands where an exponent would. Its value is of no use, and the elements overwrite it.
        if a_scale:
            scales = scratch + plan.a_scales + 2 * at
            call(plan.decode_byte, (a_scale + source, rows, count, plan.k, values, scales, count))
        if index:
            indices = scratch + plan.a_indices + 2 * at
            call(plan.decode_byte, (index + source, rows, count, plan.k, values, indices, count))
        exponents = scratch + plan.a_exponents + 2 * at
        is_unusual = call(plan.decode_a, (a + plan.a_size * source, rows, count, plan.k, values, exponents, count))
        int64s(scratch + plan.unusual_bands)[row // BAND] = is_unusual


@inlined
def _decode_panel(plan: Record, scratch: int, b: int, b_scale: int, first_k: int, count: int, column: int) -> int:
    """Return whether any of its values is not ordinary."""
    rows, width = plan.spread * count, min(plan.columns, plan.n - column)
    row, values = plan.spread * first_k, scratch + plan.b_values
    if b_scale:
        scales = b_scale + row * plan.n + column
        call(plan.decode_byte, (scales, rows, width, plan.n, values, scratch + plan.b_scales, plan.columns))
    if plan.transpose_b:
        source, stride = scratch + plan.b_panel, plan.columns
        stored = b + plan.b_size * (column * plan.b_stride + row)
        call(plan.transpose_b, (stored, width, rows, plan.b_stride, source, stride))
    else:
        source, stride = b + plan.b_size * (row * plan.b_stride + column), plan.b_stride
    return call(plan.decode_b, (source, rows, width, stride, values, scratch + plan.b_exponents, plan.columns))


@inlined
def _multiply_panel(plan: Record, scratch: int, d: int, count: int, column: int, panel_is_unusual: int) -> None:
    for row in range(0, plan.m, BAND):
        at = row * count
        arguments = (
            scratch + plan.a_values + plan.value_size * at,
            scratch + plan.a_exponents + 2 * at,
            scratch + plan.a_scales + 2 * at,
            scratch + plan.a_indices + 2 * at,
            scratch + plan.b_values,
            scratch + plan.b_exponents,
            scratch + plan.b_scales,
            d + plan.value_size * (row * plan.padded_n + column),
            min(BAND, plan.m - row),
            count,
            plan.padded_n,
        )
        is_unusual = panel_is_unusual or int64s(scratch + plan.unusual_bands)[row // BAND]
        if is_unusual or not plan.ordinary or not call(plan.ordinary, arguments):
            call(plan.general, arguments)


@addressed
def sweep(
    plan_address: int, scratch: int, batch: int, a: int, b: int, a_scale: int, b_scale: int, index: int, d: int
) -> int:
    """Chain each of `batch` products into d [batch, m, padded_n]. Arrays are as in `Factors`, or 0 if absent."""
    plan = plan_at(plan_address, 0)
    theirs = exchange_mode(IEEE)
    scratch += -scratch % CACHE_LINE
    if plan.n != plan.padded_n:  # columns past N are computed too, and then dropped
        fill_bytes(scratch + plan.b_values, 0, plan.a_values - plan.b_values)
    a_count, b_count = plan.m * plan.k, plan.spread * plan.k * plan.n
    for _ in range(batch):
        for first_k in range(0, plan.k, plan.slice_k):
            count = min(plan.slice_k, plan.k - first_k)
            _decode_rows(plan, scratch, a, a_scale, index, first_k, count)
            for column in range(0, plan.n, plan.columns):
                is_unusual = _decode_panel(plan, scratch, b, b_scale, first_k, count, column)
                _multiply_panel(plan, scratch, d, count, column, is_unusual)
        a += plan.a_size * a_count
        b += plan.b_size * b_count
        d += plan.value_size * plan.m * plan.padded_n
        if a_scale:
            a_scale += a_count
            b_scale += b_count
        if index:
            index += a_count
    exchange_mode(theirs)
    return 0


@inlined
def address_or_zero(array: np.ndarray) -> int:
    return address_of(array) if len(array) else 0


@kernel
def _sweep_arrays(routine, plan, scratch, batch, a, b, a_scale, b_scale, index, d):  # type: ignore[no-untyped-def]
    operands = (
        address_of(a),
        address_of(b),
        address_or_zero(a_scale),
        address_or_zero(b_scale),
        address_or_zero(index),
    )
    call(routine, (address_of(plan), address_of(scratch), batch, *operands, address_of(d)))


_sweep_arrays.compile((numba.int64, BYTES, BYTES, numba.int64, *[BYTES] * 6))
_sweep_arrays.disable_compile()


def as_bytes(array: np.ndarray | None) -> np.ndarray:
    return NOTHING if array is None else array.ravel().view(NOTHING.dtype)


def _storage(matrices: np.ndarray) -> Storage | None:
    """Of a single matrix whose rows or columns are contiguous, so that it can be read where it lies."""
    _, down, across = matrices.strides
    if len(matrices) > 1 or matrices.itemsize not in (down, across) or not matrices.flags.aligned:
        return None
    by_column = across != matrices.itemsize
    return Storage(by_column, (across if by_column else down) // matrices.itemsize)


def run(unit: Family, factors: Factors, c: np.ndarray, large: bool | None = None) -> np.ndarray:
    """`large` overrides the choice that the size of the job would make."""
    (batch, m, k), n = factors.a.shape, factors.b.shape[2]
    large = batch * m * n * k >= LARGE if large is None else large
    if large and batch == 1 and n <= FEW_COLUMNS < m and not (factors.sparsity or unit.scale_format):
        return _run(unit, Factors(factors.b.mT, factors.a.mT), c.mT, large, swapped=True).mT.copy()
    return _run(unit, factors, c, large, swapped=False)


def _run(unit: Family, factors: Factors, c: np.ndarray, large: bool, swapped: bool) -> np.ndarray:
    (batch, m, k), n = factors.a.shape, factors.b.shape[2]
    storage = _storage(factors.b) if large else None
    plan, scratch_bytes, padded_n, word = prepare(
        unit, m, n, k, factors.sparsity, large, b_storage=storage, swapped=swapped
    )
    d = np.zeros((batch, m, padded_n), word)
    d[..., :n] = c
    b = factors.b[:, :1, :1] if storage else factors.b  # its address is all that is needed
    arrays = (factors.a, b, factors.a_scale, factors.b_scale, factors.index, d)
    _sweep_arrays(sweep(), as_bytes(plan), np.empty(scratch_bytes, np.uint8), batch, *map(as_bytes, arrays))
    return d if d.shape == c.shape and d.dtype == c.dtype else d[..., :n].astype(c.dtype)
