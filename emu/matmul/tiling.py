"""Cutting a product's outputs into blocks, and sharing those among threads or workers."""

import math
from collections.abc import Callable
from concurrent.futures import Executor
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from emu.integers import ceil_div, round_up
from emu.threads import completed, get_threads


class BlockSize(NamedTuple):
    """Large enough that decoding is a small share, and on a processor small enough to stay in cache."""

    rows: int
    columns: int
    small_work: int  # multiply-adds that are not worth sharing out


BLOCK_SIZES = {"cpu": BlockSize(256, 512, 1 << 22), "cuda": BlockSize(4096, 4096, 1 << 40)}
SHORTEST_SIDE = 64  # that a block is cut down to for the sake of idle threads


def compute_in_blocks(
    d: np.ndarray,
    k: int,
    block_at: Callable[[slice, slice, slice], Any],
    compute: Callable[[Any], np.ndarray],
    *,
    device: str = "cpu",
    executor: Executor | None = None,
    progress: Callable[[int, int], None] | None = None,
) -> None:
    """Fill d [items, M, N] with `compute(block_at(items, rows, columns))`. Only `compute` runs on the workers."""
    cuts = block_cuts(d.shape, k, device) if d.size else []
    jobs = ((cut, block_at(*cut)) for cut in cuts)
    done = 0
    for cut, values in completed(compute, jobs, len(cuts), executor):
        d[cut] = values
        done += values.size
        if progress:
            progress(done, d.size)


def block_cuts(shape: tuple[int, ...], k: int, device: str) -> list[tuple[slice, ...]]:
    """The items, rows and columns of each block."""
    (count, m, n), largest = shape, BLOCK_SIZES[device]
    rows = min(m, largest.rows)
    columns = min(n, largest.rows // rows * largest.columns)  # with few rows the time goes to B, best read in long runs
    worth_sharing = largest.small_work // (rows * columns * max(k, 1))
    fitting = largest.rows * largest.columns // (rows * columns)
    items = max(1, min(count, worth_sharing, fitting))
    # Halve the longer side until every thread has a block.
    while items * rows * columns * k > largest.small_work and max(rows, columns) > SHORTEST_SIDE:
        if math.prod(map(ceil_div, shape, (items, rows, columns))) >= get_threads():
            break
        if rows >= columns:
            rows = _halved(rows)
        else:
            columns = _halved(columns)
    return list(product(_slices(count, items), _slices(m, rows), _slices(n, columns)))


def _halved(side: int) -> int:
    return int(round_up(ceil_div(side, 2), SHORTEST_SIDE))


def _slices(size: int, step: int) -> list[slice]:
    return [slice(start, start + step) for start in range(0, size, step)]
