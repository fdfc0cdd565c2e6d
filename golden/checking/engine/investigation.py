"""What hypotheses are given: the user's result beside the expected one, and what follows from the two.

`ours` is what the kernel should give and `theirs` what it gave, as real numbers. An output is `wrong` if its bits
differ, and `gross` if it is also further off than `tolerance`, which is how far another order of summation is likely
to move it. A skipped block of k makes gross errors; a split K makes outputs that are only wrong. Only the masks are
held whole: the real numbers are worked out for whichever outputs are indexed.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from emu import Error
from golden.checking import wording
from golden.checking.emulation.float_estimate import (
    FloatEstimate,
    addend,
    estimate,
    norms,
    real_type,
    relative_noise,
    values_of,
)
from golden.checking.emulation.kernel import EmulatedKernel, Points, gathered
from golden.checking.emulation.memory import StoredArray
from golden.checking.emulation.outcome import Outcome, spacing
from golden.checking.emulation.tilewise import Derived, Recomputable, Window, by_tiles, tiles
from golden.checking.engine.focus import PROBE, Everywhere, Focus
from golden.checking.engine.proposals import ChangedKernel, Misplacement
from golden.checking.schedules.search import Way, Witnesses, search

SPARE_BITS = 10  # beyond those that single out one place, so that chance does it once in a thousand times
ENTROPY_SAMPLE = 4096  # outputs
LEAST_PRODUCT = 1 / 32  # as a share of the median one
MOST_REFUSALS = 32  # of schedules that gave every witness, but not the patch
MOST_HELD_TWICE = 1 << 20  # outputs; past this, memory matters more than the time of one more product
NO_FAULT = ChangedKernel(kind="", message="")


@dataclass(frozen=True, kw_only=True, eq=False)
class Investigation:
    """A result beside the one that `kernel` gives. Arrays are [items, rows, columns]."""

    kernel: EmulatedKernel
    outcome: Outcome
    reference: Recomputable  # the result that `kernel` gives
    batch: tuple[int, ...]
    unit: str = "batch item"  # what the user calls an item
    may_reorder: bool = True  # false for a single instruction, which has no schedule
    arguments: Mapping[str, Any] = field(default_factory=dict)  # as the user gave them, which may be views

    @property
    def shape(self) -> tuple[int, ...]:
        return self.outcome.bits.shape

    @property
    def expected(self) -> np.ndarray:
        return self.reference.values

    def make_room(self) -> None:
        """Before another whole result is computed. What is let go of here is computed again if it is asked for."""
        if self.wrong.size > MOST_HELD_TWICE:
            self.reference.release()
            vars(self).pop("gross", None)

    @cached_property
    def wrong(self) -> np.ndarray:
        return self.outcome.disagreeing(self.expected)

    def with_any_nan(self) -> "Investigation":
        """A schedule or a fault is never told by a NaN's payload."""
        lenient = replace(self, outcome=self.outcome.with_any_nan())
        if not any(np.isnan(self.ours[tile]).any() for tile in tiles(self.shape) if self.wrong[tile].any()):
            vars(lenient)["wrong"] = self.wrong  # shares the cached mask, which would come out the same
        return lenient

    def stored(self, name: str) -> StoredArray:
        return StoredArray.of(self.kernel.arrays[name], self.arguments.get(name), self.batch)

    def estimate(self, points: Points) -> FloatEstimate:
        return estimate(self.kernel.at(points))

    def as_real(self, values: np.ndarray) -> np.ndarray:
        return values_of(values, self.outcome.format, real_type(self.kernel))

    @property
    def ours(self) -> Derived:
        return Derived(self.shape, lambda where: self.as_real(self.expected[where]))

    @property
    def theirs(self) -> Derived:
        return Derived(self.shape, lambda where: self.as_real(self.outcome.bits[where]))

    @property
    def residual(self) -> Derived:
        return Derived(self.shape, lambda where: self.theirs[where] - self.ours[where])

    @property
    def tolerance(self) -> Derived:
        """How far another order of summation is likely to move each output."""
        return Derived(self.shape, self._tolerance_at)

    def _tolerance_at(self, where: Any) -> np.ndarray:
        kernel, format, ours = self.kernel, self.outcome.format, self.ours[where]
        printing = 0 if self.outcome.low is None else self.outcome[where].width
        if not kernel.working.is_float:
            return np.zeros_like(ours) + printing
        noise, rows, columns = self._noise
        tolerance = rows[where] * columns[where] + noise * np.abs(addend(kernel, where))
        narrower = min(format, kernel.working, key=lambda each: each.fraction_bits)
        tolerance += spacing(ours, narrower) * (4 if narrower == kernel.working else 1)
        return np.asarray(tolerance + printing + (0 if format.is_float else 1))  # an integer is rounded too

    @cached_property
    def _noise(self) -> tuple[float, np.ndarray, np.ndarray]:
        """The relative noise, and a factor for each row and each column whose product is an output's noise."""
        noise, real = relative_noise(self.kernel.at(self.anywhere(PROBE))), real_type(self.kernel)
        rows, columns = norms(self.kernel)
        rows, columns = (np.broadcast_to(x.astype(real), self.shape) for x in (noise * rows, columns))
        return noise, rows, columns

    @cached_property
    def gross(self) -> np.ndarray:
        """Wrong by more than that."""

        def in_tile(window: Window) -> Any:
            wrong = self.wrong[window]
            return wrong.any() and wrong & ~(np.abs(self.residual[window]) <= self.tolerance[window])

        return by_tiles(self.shape, in_tile)

    def could_be_products(self, points: Points) -> bool:
        """Whether these outputs' errors are large enough for a product or two to have gone astray."""
        least = np.median(np.abs(self.estimate(points).terms())) * LEAST_PRODUCT
        return bool(self.gross[points].any() and not np.median(np.abs(self.residual[points])) < least)

    def is_linear(self, points: Points | Window) -> np.ndarray:
        """Whether each of these outputs is its sum and nothing else: finite, and not changed by an activation."""
        is_finite, activation = np.isfinite(self.residual[points]), self.kernel.epilogue.activation
        if activation == "relu":
            return np.asarray(is_finite & (self.ours[points] > 0) & (self.theirs[points] > 0))
        return np.asarray(is_finite & (activation is None))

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
        size = self.wrong.size
        return np.unravel_index(np.random.default_rng(0).choice(size, min(count, size), False), self.shape)

    def values_under(self, fault: ChangedKernel | Misplacement, points: Points) -> np.ndarray:
        if isinstance(fault, Misplacement):
            return gathered(self.expected, fault.source(*points))
        return fault.inject(self.kernel.at(points, fault.reads)).compute().ravel()

    def ways(
        self, points: Points, among: Focus | None, fault: ChangedKernel | None = None, **options: Any
    ) -> Iterator[Way]:
        """The schedule search from `points`, keeping the ways that also give a patch of `among`, or of all outputs."""
        fault = fault or NO_FAULT
        among = among or Everywhere(np.broadcast_to(True, self.shape))
        witnesses = Witnesses(self.outcome, points, lambda some: fault.inject(self.kernel.at(some, fault.reads)))
        keeps_op = witnesses.kernel.op is self.kernel.op
        patches, refusals = None, 0
        for way in search(witnesses, any_sibling=keeps_op, **options):
            if not keeps_op:  # the instruction is part of the fault, and not of the way
                way = way._replace(op=self.kernel.op)
            if patches is None:
                kernel = self.kernel.reading(fault.reads)
                patches = [(span, kernel.cut(*span)) for span in among.patches(points)]
            try:
                failed = self._failures(patches, fault.under(way), among.mask)
            except Error:  # it suits the faulty kernel's instruction, but not the right one
                continue
            if failed is None:
                yield way
                continue
            refusals += 1
            if refusals > MOST_REFUSALS:
                return
            witnesses.add(failed)

    def _failures(
        self, patches: list[tuple[Points, EmulatedKernel]], fault: ChangedKernel, among: np.ndarray
    ) -> Points | None:
        """A few outputs that this kernel does not give, from the first patch that has any."""
        for span, patch in patches:
            failed = among[np.ix_(*span)] & ~self.outcome[np.ix_(*span)].agrees(fault.inject(patch).compute())
            if failed.any():
                return tuple(index[at] for index, at in zip(span, Focus(failed).sample(2), strict=True))
        return None

    def place(self, points: Any) -> str:
        """'rows 0 to 15, column 3', for some items, rows and columns."""
        items, rows, columns = points
        axes = zip(("row", "column"), (rows, columns), self.shape[1:], strict=True)
        words = [wording.numbered(noun, index) for noun, index, size in axes if len(np.unique(index)) < size]
        if self.shape[0] > 1:
            words.insert(0, f"{self.unit} {wording.item_name(int(items[0]), self.batch)}")
        return ", ".join(words)

    def region(self, mask: np.ndarray) -> str:
        """Words for where some outputs lie, which may take in others."""
        return wording.region(mask, self.batch, self.unit)

    def exact_region(self, mask: np.ndarray) -> str | None:
        """Words for these outputs and no others, or None if they are all."""
        return None if mask.all() else wording.exact_region(mask, self.batch, self.unit)
