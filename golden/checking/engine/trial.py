"""Trying proposals against the user's bits: on 8 wrong outputs, then on 48, and only then on all."""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from emu import Error
from golden.checking.emulation.kernel import EmulatedKernel, Points, inside, moved
from golden.checking.engine.focus import PROBE, Focus
from golden.checking.engine.investigation import Investigation
from golden.checking.engine.proposals import ChangedKernel, FaultyResult, Misplacement, Proposal
from golden.checking.engine.significance import Fit, fit_of

FEW = 8  # outputs that a changed kernel is run on first
MOST_EMULATIONS = 8  # of the whole product, or of the rows and columns that are wrong
SMALL_WORK = 1 << 22  # multiply-adds
SMALL_COST = 1 / 8  # what an emulation of no more than that counts as
# A proposal is close if on this share of the outputs it leaves no more than this share of the error.
CLOSE_OUTPUTS, CLOSE_ERROR = 0.85, 1 / 16
Hypothesis = Callable[[Investigation, Focus], Iterator[Proposal]]


@dataclass
class Budget:
    """What keeps a diagnosis within a few times the cost of the product."""

    outputs: int  # of the whole product
    k: int
    spent: float = 0

    def affords(self, outputs: int) -> bool:
        """Charge for emulating so many outputs, and say whether that is still allowed."""
        self.spent += outputs / self.outputs if outputs * self.k > SMALL_WORK else SMALL_COST
        return self.spent <= MOST_EMULATIONS


class NearMiss(NamedTuple):
    """A fault that misses these outputs only by rounding, so may be right under another schedule."""

    fault: ChangedKernel | Misplacement
    points: Points


@dataclass
class Trial:
    """The proposals for one focus, out of the wrong outputs that are `left` to account for."""

    case: Investigation
    focus: Focus
    left: np.ndarray
    budget: Budget
    fits: list[Fit] = field(default_factory=list)
    near_misses: list[NearMiss] = field(default_factory=list)
    complete: list[Proposal] = field(default_factory=list)  # those that account for all that is left

    def run(self, hypotheses: Iterable[Hypothesis]) -> None:
        few = tuple(index[:FEW] for index in self.focus.probe)
        at_few = self.case.kernel.at(few)
        for hypothesis in hypotheses:
            for fault in hypothesis(self.case, self.focus):
                if fault.is_fallback and self.complete:
                    break
                if any(fault.message == other.message for other in self.complete):
                    continue
                with suppress(Error):  # no such kernel can be built from these operands
                    if self._is_plausible(fault, few, at_few):
                        self._try_on_probe(fault)

    def _is_plausible(self, fault: Proposal, few: Points, at_few: EmulatedKernel) -> bool:
        """The quickest test, which most proposals fail."""
        if isinstance(fault, Misplacement):
            # With its sources outside D, it would only be putting padding where the outputs are zero.
            return bool(inside(fault.source(*self.focus.probe), self.left.shape).mean() >= 0.5)
        if isinstance(fault, ChangedKernel):
            kernel = self.case.kernel.at(few, fault.reads) if fault.reads else at_few
            return self._is_close(fault.inject(kernel).compute().ravel(), few)
        return True

    def _try_on_probe(self, fault: Proposal) -> None:
        case, probe = self.case, self.focus.probe
        values = case.values_under(fault, probe)
        needed = 1 if isinstance(fault, ChangedKernel) else 0.5  # the other sorts are cheap to try on all
        if case.outcome[probe].agrees(values).mean() >= needed:
            self._try_on_all(fault)
        elif case.gross[probe].all() and self._is_close(values, probe):
            anchors = fault.anchors if isinstance(fault, Misplacement) else None
            self._note_near_miss(fault, anchors or probe)

    def _try_on_all(self, fault: Proposal) -> None:
        emulated = self._emulated(fault)
        if emulated is None:
            return
        values, covered = emulated
        agree = self.case.outcome.agrees(values) & covered
        if fit := fit_of(self.case, fault, agree, self.left):
            self.fits.append(fit)
            if (fit.explained == self.left).all():
                self.complete.append(fault)
        missed = Focus(self.left & ~agree & self.case.gross)
        if len(missed.places) and self._is_close(values[missed.probe], missed.probe):
            self._note_near_miss(fault, missed.probe)

    def _note_near_miss(self, fault: Proposal, points: Points) -> None:
        if isinstance(fault, ChangedKernel | Misplacement):  # a finished result cannot be run under another schedule
            self.near_misses.append(NearMiss(fault, points))

    def _is_close(self, values: np.ndarray, points: Points) -> bool:
        """Whether nearly all of the error is gone."""
        case = self.case
        remaining = np.abs(case.as_real(values) - case.theirs[points])
        is_small = (remaining <= np.abs(case.residual[points]) * CLOSE_ERROR) | (remaining <= case.tolerance[points])
        is_mended = (is_small & case.gross[points]) | case.outcome[points].agrees(values)
        return bool(is_mended.mean() >= CLOSE_OUTPUTS)

    def _emulated(self, fault: Proposal) -> tuple[np.ndarray, np.ndarray | bool] | None:
        """The faulty result, and which of its outputs were computed. None if the budget is spent."""
        if isinstance(fault, FaultyResult):
            return fault.result(), True
        if isinstance(fault, Misplacement):
            return moved(self.case.expected, fault.source), True
        assert isinstance(fault, ChangedKernel)
        case = self.case
        if not self._spoils_right_outputs(fault):
            if not self.budget.affords(case.expected.size):
                return None
            return fault.inject(case.kernel.reading(fault.reads)).compute_all().view(case.expected.dtype), True
        # It cannot hold everywhere, so only the rows and columns that are wrong are worth computing.
        span = Focus(self.left).span
        if not self.budget.affords(math.prod(map(len, span))):
            return None
        kernel = fault.inject(case.kernel.reading(fault.reads).cut(*span))
        values, covered = np.zeros_like(case.expected), np.zeros(case.expected.shape, bool)
        values[np.ix_(*span)] = kernel.compute_all().view(values.dtype)
        covered[np.ix_(*span)] = True
        return values, covered

    def _spoils_right_outputs(self, fault: ChangedKernel) -> bool:
        case, sample = self.case, self.case.anywhere(2 * PROBE)
        agree = case.outcome[sample].agrees(case.values_under(fault, sample))
        return bool((~case.wrong[sample] & ~agree).any())
