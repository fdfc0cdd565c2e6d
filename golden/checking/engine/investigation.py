"""What hypotheses are given, and what they give back."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from emu import Error
from golden.checking import wording
from golden.checking.emulation.float_estimate import FloatEstimate, estimate, real_type, relative_noise, values_of
from golden.checking.emulation.kernel import EmulatedKernel, Points
from golden.checking.emulation.outcome import Outcome, spacing
from golden.checking.engine.proposals import ChangedKernel
from golden.checking.schedules.search import Way, Witnesses, search

PROBE = 48  # outputs that a candidate must give before it is emulated in full
PATCH = 1 << 14  # and those that a schedule must
SURE = 10  # bits to spare
MOST_REFUSALS = 32  # of schedules that gave every witness, but not the patch


@dataclass(frozen=True, kw_only=True, eq=False)
class Investigation:
    """A result beside the one that `kernel` gives. Arrays are [items, rows, columns]."""

    kernel: EmulatedKernel
    outcome: Outcome
    expected: np.ndarray
    batch: tuple[int, ...]
    unit: str = "batch item"  # what the user calls an item
    may_reorder: bool = True  # false for a single instruction, which has no schedule

    @cached_property
    def wrong(self) -> np.ndarray:
        return ~self.outcome.agrees(self.expected)

    @cached_property
    def estimate(self) -> FloatEstimate:
        return estimate(self.kernel)

    def as_real(self, values: np.ndarray) -> np.ndarray:
        return values_of(values, self.outcome.format, real_type(self.kernel))

    @cached_property
    def ours(self) -> np.ndarray:
        return self.as_real(self.expected)

    @cached_property
    def theirs(self) -> np.ndarray:
        return self.as_real(self.outcome.bits)

    @cached_property
    def residual(self) -> np.ndarray:
        return np.asarray(self.theirs - self.ours)

    @cached_property
    def tolerance(self) -> np.ndarray:
        """How far another order of summation is likely to move each output."""
        kernel, real = self.kernel, self.ours.dtype
        if not kernel.working.is_float:
            return np.broadcast_to(spacing(self.ours, self.outcome.format) + self.outcome.width, kernel.shape)
        noise = relative_noise(kernel.at(self.anywhere(PROBE)))
        rows, columns = self.estimate.norms()
        tolerance = (noise * rows).astype(real) * columns.astype(real)
        if kernel.arrays.keys() & {"c", "bias"}:
            tolerance += noise * np.abs(self.estimate.addend)
        narrower = min(self.outcome.format, kernel.working, key=lambda format: format.fraction_bits)
        tolerance += spacing(self.ours, narrower) * (4 if narrower == kernel.working else 1)
        tolerance += self.outcome.width + (not self.outcome.format.is_float)
        return np.asarray(tolerance)

    @cached_property
    def gross(self) -> np.ndarray:
        """Wrong by more than that."""
        return np.asarray(self.wrong & ~(np.abs(self.residual) <= self.tolerance))

    @cached_property
    def entropy(self) -> float:
        """About how many bits one output's value holds: little for small integers, and none for all ones."""
        flat = self.expected.view(self.outcome.bits.dtype).ravel()
        counts = np.unique(flat[:: max(1, flat.size // 4096) | 1], return_counts=True)[1]
        pairs = counts.sum() * (counts.sum() - 1)
        return float(np.log2((pairs + 1) / ((counts * (counts - 1)).sum() + 1)))

    def identifies(self, witnesses: int, choices: int) -> bool:
        """Whether so many values single out one of so many places. Common values are found anywhere."""
        return bool(witnesses * self.entropy >= np.log2(choices) + SURE)

    @property
    def cell(self) -> tuple[int, int]:
        """A tile so small that any kernel's tiles are made of whole ones."""
        return min(self.kernel.op.m, 8), min(self.kernel.op.n, 8)

    def anywhere(self, count: int) -> Points:
        size = self.expected.size
        return np.unravel_index(np.random.default_rng(0).choice(size, min(count, size), False), self.expected.shape)

    def ways(
        self, points: Points, among: np.ndarray, fault: ChangedKernel | None = None, **options: Any
    ) -> Iterator[Way]:
        """The schedule search from `points`, keeping the ways that also give a patch of the outputs `among`."""
        inject, reads = (fault.inject, fault.reads) if fault else (lambda kernel: kernel, {})
        witnesses = Witnesses(self.outcome, points, lambda some: inject(self.kernel.at(some, reads)))
        same_op, patch, refusals = witnesses.kernel.op is self.kernel.op, None, 0
        for way in search(witnesses, any_sibling=same_op, **options):
            way = way if same_op else way._replace(op=self.kernel.op)
            if patch is None:
                span = Focus(among).patch(points)
                patch = self.kernel.reading(reads).cut(*span)
            try:
                values = inject(way.apply(patch)).compute()
            except Error:  # it suits the faulty kernel's instruction, but not the right one
                continue
            failed = among[np.ix_(*span)] & ~self.outcome[np.ix_(*span)].agrees(values)
            if not failed.any():
                yield way
            elif (refusals := refusals + 1) > MOST_REFUSALS:
                return
            else:
                witnesses.add(tuple(index[at] for index, at in zip(span, Focus(failed).sample(2), strict=True)))

    def place(self, points: Any) -> str:
        """'rows 0 to 15, column 3', for some items, rows and columns."""
        items, rows, columns = points
        axes = zip(("row", "column"), (rows, columns), self.expected.shape[1:], strict=True)
        words = [wording.numbered(noun, index) for noun, index, size in axes if len(np.unique(index)) < size]
        item = f"{self.unit} {wording.item_name(int(items[0]), self.batch)}"
        return ", ".join([item] * (len(self.expected) > 1) + words)

    def region(self, mask: np.ndarray) -> str:
        return wording.region(mask, self.batch, self.unit)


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
        width = min(len(columns), max(128, PATCH // len(rows)))
        height = min(len(rows), PATCH // width + 1)
        counts = (PATCH // (width * height) + 1 if width * height < PATCH // 2 else 1, height, width)
        return tuple(
            np.union1d(np.random.default_rng(0).permutation(index)[:count], own[: min(count, 4)])
            for index, count, own in zip((items, rows, columns), counts, points, strict=True)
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
    """[items, rows of cells, columns of cells]"""
    padded = np.pad(values, [(0, 0), (0, -values.shape[1] % cell[0]), (0, -values.shape[2] % cell[1])])
    bands = padded.reshape(len(values), -1, cell[0], padded.shape[2]).sum(axis=2, dtype=np.int16)
    return np.asarray(bands.reshape(*bands.shape[:2], -1, cell[1]).sum(axis=3))


def spread(cells: np.ndarray, cell: tuple[int, int], shape: tuple[int, ...]) -> np.ndarray:
    """Each cell's value at each of its outputs."""
    return cells.repeat(cell[1], axis=2).repeat(cell[0], axis=1)[:, : shape[1], : shape[2]]
