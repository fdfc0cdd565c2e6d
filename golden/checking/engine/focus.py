"""Sets of outputs, as masks [items, rows, columns]: their samples, and the rows, columns and cells they touch."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from golden.checking.emulation.kernel import Points

PROBE = 48  # outputs that a candidate must give before it is emulated in full
PATCHES = (1 << 10, 1 << 14)  # and those that a schedule must, in two steps
CHUNK = 1 << 13
OWN_POINTS = 4  # of the search's, that its patch includes


@dataclass(frozen=True, eq=False)
class Focus:
    """Wrong outputs that one fault may account for."""

    mask: np.ndarray
    is_all: bool = True  # or only a part of what is wrong

    @cached_property
    def _before_chunk(self) -> np.ndarray:
        """How many come before each chunk of the flat mask. A list of them all would take 8 bytes each."""
        flat = self.mask.ravel()
        return np.cumsum([0, *(np.count_nonzero(flat[at : at + CHUNK]) for at in range(0, len(flat), CHUNK))])

    @property
    def count(self) -> int:
        return int(self._before_chunk[-1])

    def numbered(self, numbers: np.ndarray) -> Points:
        """The outputs with these numbers, counting row by row."""
        flat, places = self.mask.ravel(), np.empty(len(numbers), np.int64)
        chunks = np.searchsorted(self._before_chunk, numbers, side="right") - 1
        for chunk in np.unique(chunks).tolist():
            here, start = chunks == chunk, chunk * CHUNK
            places[here] = (
                start + np.flatnonzero(flat[start : start + CHUNK])[numbers[here] - self._before_chunk[chunk]]
            )
        return np.unravel_index(places, self.mask.shape)

    def first(self, count: int) -> Points:
        return self.numbered(np.arange(min(count, self.count)))

    def sample(self, count: int) -> Points:
        return self.numbered(np.random.default_rng(0).choice(self.count, min(count, self.count), replace=False))

    @cached_property
    def probe(self) -> Points:
        return self.sample(PROBE)

    @cached_property
    def span(self) -> Points:
        """The items, the rows and the columns that hold any."""
        rows, columns = (np.asarray(self.mask.any(axis=axis)) for axis in (2, 1))
        return tuple(map(np.flatnonzero, (rows.any(axis=1), rows.any(axis=0), columns.any(axis=0))))

    @property
    def is_one_row_of_many(self) -> bool:
        """A wrong address that shows in it has shown in a tile already."""
        return not self.is_all and len(self.span[1]) == 1

    def patches(self, points: Points) -> list[Points]:
        outputs = math.prod(map(len, self.span))
        return [self.patch(points, size) for size in PATCHES if size == PATCHES[-1] or 2 * size < outputs]

    def patch(self, points: Points, size: int = PATCHES[-1]) -> Points:
        """Some of its items, rows and columns, including those of the first few of these points."""
        items, rows, columns = self.span
        width = min(len(columns), max(math.isqrt(size), size // len(rows)))
        height = min(len(rows), size // width + 1)
        depth = size // (width * height) + 1 if width * height < size // 2 else 1  # many items, if they are small
        return tuple(
            np.union1d(np.random.default_rng(0).permutation(index)[:count], own[: min(count, OWN_POINTS)])
            for index, count, own in zip((items, rows, columns), (depth, height, width), points, strict=True)
        )

    def and_narrower(self, tile: tuple[int, int]) -> Iterator["Focus"]:
        """Itself, and then ever smaller parts, in case it holds the work of several faults."""
        yield self
        item, row, column = (int(index[0]) for index in self.probe)
        top, left = row - row % tile[0], column - column % tile[1]
        windows: list[Any] = [(item, slice(top, top + tile[0]), slice(left, left + tile[1])), (item, row)]
        for window in windows:
            if 0 < np.count_nonzero(self.mask[window]) < self.count:
                mask = np.zeros(self.mask.shape, bool)
                mask[window] = self.mask[window]
                yield Focus(mask, is_all=False)


class Everywhere(Focus):
    """For a mask that is broadcast from True, which would be slow to scan."""

    @cached_property
    def span(self) -> Points:
        return tuple(map(np.arange, self.mask.shape))


def closure(mask: np.ndarray) -> np.ndarray:
    """In each item, every output whose row and column both hold one of the mask's."""
    return np.asarray(mask.any(axis=2, keepdims=True) & mask.any(axis=1, keepdims=True))


def cell_sums(mask: np.ndarray, cell: tuple[int, int]) -> np.ndarray:
    """How many are set in each tile of the size `cell`, as [items, rows of cells, columns of cells]."""
    counts = mask.view(np.uint8)
    for axis, size in zip((1, 2), cell, strict=True):
        lines = counts.swapaxes(0, axis)
        total = lines[::size].copy("K")
        for offset in range(1, size):
            some = lines[offset::size]
            total[: len(some)] += some
        counts = total.swapaxes(0, axis)
    return counts


def spread(cells: np.ndarray, cell: tuple[int, int], shape: tuple[int, ...]) -> np.ndarray:
    """Each cell's value at each of its outputs."""
    return cells.repeat(cell[1], axis=2)[:, :, : shape[2]].take(np.arange(shape[1]) // cell[0], axis=1)
