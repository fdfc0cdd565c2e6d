"""Trying proposals against the user's bits: on 8 wrong outputs, then on 48, and only then on all."""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from emu import Error
from golden.checking.emulation.kernel import EmulatedKernel, Points, inside
from golden.checking.emulation.tilewise import Derived, indices
from golden.checking.engine.focus import PROBE, Focus
from golden.checking.engine.investigation import Investigation
from golden.checking.engine.proposals import ChangedKernel, FaultyResult, Misplacement, Proposal
from golden.checking.engine.significance import Fit, partial_fit, whole_fit

FEW = 8  # outputs that a changed kernel is run on first
MOST_EMULATIONS = 8  # of the whole product, or of the rows and columns that are wrong
SMALL_WORK = 1 << 22  # multiply-adds
SMALL_COST = 1 / 8  # what an emulation of no more than that counts as
# A proposal is close if on this share of the outputs it leaves no more than this share of the error.
CLOSE_OUTPUTS, CLOSE_ERROR = 0.85, 1 / 16
MOST_OF_PROBE = 0.8
READS_UNKNOWN_MEMORY = ("address", "scale")  # kinds that may miss some outputs, such as those read past an allocation
USUAL_PROPOSALS = 64  # that a trial comes to, so that being early in it is no advantage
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
    weak_fits: list[Fit] = field(default_factory=list)
    near_misses: list[NearMiss] = field(default_factory=list)
    complete: list[Proposal] = field(default_factory=list)  # those that account for all that is left
    tried: int = 0

    def run(self, hypotheses: Iterable[Hypothesis]) -> None:
        few = tuple(index[:FEW] for index in self.focus.probe)
        at_few = self.case.kernel.at(few)
        for hypothesis in hypotheses:
            for fault in hypothesis(self.case, self.focus):
                if fault.is_fallback and self.complete:
                    break
                if any(fault.message == other.message for other in self.complete):
                    continue
                self.tried += 1
                with suppress(Error):  # no such kernel can be built from these operands
                    self._try(fault, few, at_few)

    def _try(self, fault: Proposal, few: Points, at_few: EmulatedKernel) -> None:
        if isinstance(fault, FaultyResult):
            refuted = fault.refuted()
            if refuted[self.focus.probe].mean() <= 0.5:
                self._weigh(fault, refuted)
        elif isinstance(fault, ChangedKernel | Misplacement) and self._is_plausible(fault, few, at_few):
            self._try_on_probe(fault)

    def _is_plausible(self, fault: ChangedKernel | Misplacement, few: Points, at_few: EmulatedKernel) -> bool:
        """The quickest test, which most proposals fail."""
        if isinstance(fault, Misplacement):
            # With its sources outside D, it would only be putting padding where the outputs are zero.
            return bool(inside(fault.source(*self.focus.probe), self.left.shape).mean() >= 0.5)
        seen = {name: self.case.kernel.read_at(few, name, how) for name, how in fault.reads.items()}
        kernel = at_few.holding(**seen) if seen else at_few
        return self._is_close(fault.inject(kernel).compute().ravel(), few)

    def _try_on_probe(self, fault: ChangedKernel | Misplacement) -> None:
        case, probe = self.case, self.focus.probe
        values = case.values_under(fault, probe)
        needed = 0.5  # but for a changed kernel, it is cheap to try on all
        if isinstance(fault, ChangedKernel):
            needed = MOST_OF_PROBE if fault.kind in READS_UNKNOWN_MEMORY else 1
        if case.outcome[probe].agrees(values).mean() >= needed:
            self._try_on_all(fault)
        elif case.gross[probe].all() and self._is_close(values, probe):
            anchors = fault.anchors if isinstance(fault, Misplacement) else None
            self._note_near_miss(fault, anchors or probe)

    def _weigh(self, fault: Proposal, refuted: np.ndarray) -> None:
        fit: Fit | None
        if refuted.any():
            fit = partial_fit(self.case, fault, refuted, self.left)
        else:
            fit = whole_fit(self.case, fault, self.left, max(self.tried, USUAL_PROPOSALS))
        if fit:
            (self.weak_fits if fit.is_weak else self.fits).append(fit)
            if fit.given == np.count_nonzero(self.left) and not fit.is_weak:
                self.complete.append(fault)

    def _try_on_all(self, fault: ChangedKernel | Misplacement) -> None:
        case, refuted = self.case, self._refuted(fault)
        if refuted is None:
            return
        self._weigh(fault, refuted)
        if fault in self.complete:
            return
        refuted &= self.left
        refuted &= case.gross
        missed = Focus(refuted)
        if missed.count and self._is_close(case.values_under(fault, missed.probe), missed.probe):
            self._note_near_miss(fault, missed.probe)

    def _note_near_miss(self, fault: ChangedKernel | Misplacement, points: Points) -> None:
        if self.focus.count >= FEW:  # fewer come close by chance
            self.near_misses.append(NearMiss(fault, points))

    def _is_close(self, values: np.ndarray, points: Points) -> bool:
        """Whether nearly all of the error is gone."""
        case = self.case
        remaining = np.abs(case.as_real(values) - case.theirs[points])
        is_small = (remaining <= np.abs(case.residual[points]) * CLOSE_ERROR) | (remaining <= case.tolerance[points])
        is_mended = (is_small & case.gross[points]) | case.outcome[points].agrees(values)
        return bool(is_mended.mean() >= CLOSE_OUTPUTS)

    def _refuted(self, fault: ChangedKernel | Misplacement) -> np.ndarray | None:
        """The outputs that the fault does not give. None if the budget is spent."""
        case, shape = self.case, self.left.shape
        if isinstance(fault, Misplacement):
            return case.outcome.disagreeing(Derived(shape, lambda tile: case.values_under(fault, indices(tile))))
        span, spoilt = None, self._spoilt(fault)
        if len(spoilt[0]):
            if fault.is_everywhere:
                return None
            span = Focus(self.left).span  # so only the rows and columns that are wrong are worth computing
        if not self.budget.affords(math.prod(map(len, span) if span else shape)):
            return None
        refuted = case.kernel.reading(fault.reads).disagreeing(case.outcome, span, fault.inject)
        refuted[spoilt] = True
        return refuted

    def _spoilt(self, fault: ChangedKernel) -> Points:
        """Those of a sample that are right, and that this fault would make wrong."""
        case, sample = self.case, self.case.anywhere(2 * PROBE)
        agree = case.outcome[sample].agrees(case.values_under(fault, sample))
        return tuple(index[~case.wrong[sample] & ~agree] for index in sample)
