"""What hypotheses are given: the user's result beside the expected one, and what follows from the two.

`ours` is what the kernel should give and `theirs` what it gave, as real numbers. An output is `wrong` if its bits
differ, and `gross` if it is also further off than `tolerance`, which is how far another order of summation is likely
to move it. A skipped block of k makes gross errors; a split K makes outputs that are only wrong.
"""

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
from golden.checking.engine.focus import PROBE, Focus
from golden.checking.engine.proposals import ChangedKernel, Proposal
from golden.checking.schedules.search import Way, Witnesses, search

SPARE_BITS = 10  # beyond those that single out one place, so that chance does it once in a thousand times
ENTROPY_SAMPLE = 4096  # outputs
MOST_REFUSALS = 32  # of schedules that gave every witness, but not the patch
NO_FAULT = ChangedKernel(kind="", message="")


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
        tolerance += self.outcome.width + (0 if self.outcome.format.is_float else 1)  # an integer is rounded too
        return np.asarray(tolerance)

    @cached_property
    def gross(self) -> np.ndarray:
        """Wrong by more than that."""
        return np.asarray(self.wrong & ~(np.abs(self.residual) <= self.tolerance))

    @cached_property
    def entropy(self) -> float:
        """About how many bits one output's value holds: little for small integers, and none for all ones."""
        flat = self.expected.view(self.outcome.bits.dtype).ravel()
        stride = max(1, flat.size // ENTROPY_SAMPLE) | 1  # odd, so as not to stay in a few columns
        counts = np.unique(flat[::stride], return_counts=True)[1]
        pairs, equal_pairs = counts.sum() * (counts.sum() - 1), (counts * (counts - 1)).sum()
        return float(np.log2((pairs + 1) / (equal_pairs + 1)))

    @property
    def outputs_vary(self) -> bool:
        """False for constant inputs, under which many faults look alike."""
        return self.entropy > 1

    def identifies(self, witnesses: int, choices: int) -> bool:
        """Whether so many values single out one of so many places. Common values are found anywhere."""
        return bool(witnesses * self.entropy >= np.log2(choices) + SPARE_BITS)

    @property
    def cell(self) -> tuple[int, int]:
        """A tile so small that any kernel's tiles are made of whole ones."""
        return min(self.kernel.op.m, 8), min(self.kernel.op.n, 8)

    def anywhere(self, count: int) -> Points:
        """A sample of all the outputs, right or wrong: the same one each time."""
        size = self.expected.size
        return np.unravel_index(np.random.default_rng(0).choice(size, min(count, size), False), self.expected.shape)

    def values_under(self, fault: Proposal, points: Points) -> np.ndarray:
        return fault.values_at(points, self.kernel, self.expected)

    def ways(
        self, points: Points, among: np.ndarray, fault: ChangedKernel | None = None, **options: Any
    ) -> Iterator[Way]:
        """The schedule search from `points`, keeping the ways that also give a patch of the outputs `among`."""
        fault = fault or NO_FAULT
        witnesses = Witnesses(self.outcome, points, lambda some: fault.inject(self.kernel.at(some, fault.reads)))
        keeps_op = witnesses.kernel.op is self.kernel.op
        patch, refusals = None, 0
        for way in search(witnesses, any_sibling=keeps_op, **options):
            if not keeps_op:  # the instruction is part of the fault, and not of the way
                way = way._replace(op=self.kernel.op)
            if patch is None:
                span = Focus(among).patch(points)
                patch = self.kernel.reading(fault.reads).cut(*span)
            try:
                values = fault.inject(way.apply(patch)).compute()
            except Error:  # it suits the faulty kernel's instruction, but not the right one
                continue
            failed = among[np.ix_(*span)] & ~self.outcome[np.ix_(*span)].agrees(values)
            if not failed.any():
                yield way
                continue
            refusals += 1
            if refusals > MOST_REFUSALS:
                return
            witnesses.add(tuple(index[at] for index, at in zip(span, Focus(failed).sample(2), strict=True)))

    def place(self, points: Any) -> str:
        """'rows 0 to 15, column 3', for some items, rows and columns."""
        items, rows, columns = points
        axes = zip(("row", "column"), (rows, columns), self.expected.shape[1:], strict=True)
        words = [wording.numbered(noun, index) for noun, index, size in axes if len(np.unique(index)) < size]
        if len(self.expected) > 1:
            words.insert(0, f"{self.unit} {wording.item_name(int(items[0]), self.batch)}")
        return ", ".join(words)

    def region(self, mask: np.ndarray) -> str:
        return wording.region(mask, self.batch, self.unit)
