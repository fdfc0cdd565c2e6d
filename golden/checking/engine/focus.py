"""Sets of outputs, as masks [items, rows, columns]: their samples, and the rows, columns and cells they touch."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from golden.checking.emulation.kernel import Points

PROBE = 48  # outputs that a candidate must give before it is emulated in full
PATCH = 1 << 14  # and those that a schedule must
PATCH_WIDTH = 128  # of a square one
OWN_POINTS = 4  # of the search's, that its patch includes


@dataclass(frozen=True, eq=False)
class Focus:
    """Wrong outputs that one fault may account for."""

    mask: np.ndarray
    is_all: bool = True  # or only a part of what is wrong

    @cached_property
    def places(self) -> np.ndarray:
        return np.flatnonzero(self.mask)

    def sample(self, count: int) -> Points:
        chosen = np.random.default_rng(0).choice(len(self.places), min(count, len(self.places)), replace=False)
        return np.unravel_index(self.places[chosen], self.mask.shape)

    @cached_property
    def probe(self) -> Points:
        return self.sample(PROBE)

    @cached_property
    def span(self) -> Points:
        """The items, the rows and the columns that hold any."""
        plane = np.asarray(self.mask.any(axis=0))
        return tuple(map(np.flatnonzero, (self.mask.any(axis=(1, 2)), plane.any(axis=1), plane.any(axis=0))))

    def patch(self, points: Points) -> Points:
        """Some of its items, rows and columns, including those of the first few of these points."""
        items, rows, columns = self.span
        width = min(len(columns), max(PATCH_WIDTH, PATCH // len(rows)))
        height = min(len(rows), PATCH // width + 1)
        depth = PATCH // (width * height) + 1 if width * height < PATCH // 2 else 1  # many items, if they are small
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
            if 0 < np.count_nonzero(self.mask[window]) < len(self.places):
                mask = np.zeros(self.mask.shape, bool)
                mask[window] = self.mask[window]
                yield Focus(mask, is_all=False)


def closure(mask: np.ndarray) -> np.ndarray:
    """In each item, every output whose row and column both hold one of the mask's."""
    return np.asarray(mask.any(axis=2, keepdims=True) & mask.any(axis=1, keepdims=True))


def cell_sums(values: np.ndarray, cell: tuple[int, int]) -> np.ndarray:
    """The sum over each tile of the size `cell`, as [items, rows of cells, columns of cells]."""
    padded = np.pad(values, [(0, 0), (0, -values.shape[1] % cell[0]), (0, -values.shape[2] % cell[1])])
    bands = padded.reshape(len(values), -1, cell[0], padded.shape[2]).sum(axis=2, dtype=np.int16)
    return np.asarray(bands.reshape(*bands.shape[:2], -1, cell[1]).sum(axis=3))


def spread(cells: np.ndarray, cell: tuple[int, int], shape: tuple[int, ...]) -> np.ndarray:
    """Each cell's value at each of its outputs."""
    return cells.repeat(cell[1], axis=2).repeat(cell[0], axis=1)[:, : shape[1], : shape[2]]
