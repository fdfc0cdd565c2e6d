"""The engine: it emulates what the search and the hypotheses propose, and keeps what gives the user's bits."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import islice, product

import numpy as np

from emu import Error
from golden.checking.emulation.kernel import EmulatedKernel, Points, gathered, inside, moved
from golden.checking.engine.investigation import PROBE, Focus, Investigation, cell_sums, closure, spread
from golden.checking.engine.proposals import ChangedKernel
from golden.checking.engine.significance import Fit, fit_of
from golden.checking.hypotheses import HYPOTHESES, LAST_RESORTS
from golden.checking.report import Cause
from golden.checking.schedules.search import FIRST, TRIES, Way, Witnesses, search

MOST_ROUNDS = 6  # each names the causes of one region
MOST_EMULATIONS = 8  # of the whole product, or of the rows and columns that are wrong
FREE_WORK = 1 << 22  # multiply-adds of an emulation that does not count as one
Hypothesis = Callable[[Investigation, Focus], Iterator[ChangedKernel]]


@dataclass
class Diagnosis:
    """After `run`, `way` is how the kernel orders its work, if not as asked, and `left` what nothing accounts for."""

    case: Investigation
    recompute: Callable[[Way], np.ndarray] | None = None  # the whole product, on the user's device
    way: Way | None = None
    causes: list[Cause] = field(default_factory=list)
    near_misses: list[str] = field(default_factory=list)
    emulations: float = 0
    tries: int = 0  # of schedules under a fault

    def run(self) -> None:
        self.left = self.case.wrong
        if self.case.may_reorder and self.left.any():
            self._reorder()
        for _ in range(MOST_ROUNDS):
            if not self.left.any() or not self.case.kernel.k or not self._round():
                break

    def _reorder(self) -> None:
        """Find the kernel's schedule from the outputs that look free of any fault."""
        case = self.case
        sound = ~closure(case.gross)
        if not (sound & case.wrong).any():
            sound = ~spread(cell_sums(case.gross, case.cell) > 0, case.cell, case.wrong.shape)
        if not (sound & case.wrong).any():
            few_gross = np.count_nonzero(case.gross) < 0.6 * np.count_nonzero(case.wrong)
            sound = ~case.gross if few_gross else np.ones_like(sound)
        for way in case.ways(Focus(sound & case.wrong).probe, sound):
            trial = self._under(way)
            if trial is None:
                return
            failed = trial.wrong & sound  # a fault may still reach a few outputs that looked sound
            if not failed.any() or np.count_nonzero(failed & ~trial.gross) <= np.count_nonzero(trial.gross) // 16:
                self.case, self.way, self.left = trial, way, trial.wrong
                return

    def _under(self, way: Way) -> Investigation | None:
        if not self._afford(self.case.expected.size):
            return None
        kernel = way.apply(self.case.kernel)
        try:
            expected = self.recompute(way) if self.recompute else kernel.compute_all()
        except Error:
            return None
        return replace(self.case, kernel=kernel, expected=expected.reshape(kernel.shape))

    def _afford(self, outputs: int) -> bool:
        work = outputs * self.case.kernel.k
        self.emulations += outputs / self.case.expected.size if work > FREE_WORK else 1 / 8
        return self.emulations <= MOST_EMULATIONS

    def _round(self) -> bool:
        """Whether it got anywhere."""
        case, op = self.case, self.case.kernel.op
        gross = self.left & case.gross
        for focus in Focus(gross if gross.any() else self.left).and_narrower((min(op.m, 16), min(op.n, 16))):
            fits, close = self._try(focus, HYPOTHESES)
            is_complete = any((fit.explained == self.left).all() for fit in fits)
            if not is_complete and close and self._with_another_schedule(close):
                return True
            fits += [] if is_complete else self._try(focus, LAST_RESORTS)[0]
            if fits:
                return self._name(fits)
        return False

    def _try(
        self, focus: Focus, hypotheses: Iterable[Hypothesis]
    ) -> tuple[list[Fit], list[tuple[ChangedKernel, Points]]]:
        """The faults that fit, and those that miss only by rounding, with outputs where they do."""
        fits: list[Fit] = []
        close: list[tuple[ChangedKernel, Points]] = []
        settled: list[ChangedKernel] = []  # those that account for all that is left
        few = self.case.kernel.at(tuple(index[: 2 * FIRST] for index in focus.probe))
        for hypothesis in hypotheses:
            for fault in hypothesis(self.case, focus):
                if fault.is_fallback and settled:
                    break
                if all(fault.message != other.message for other in settled):
                    with suppress(Error):  # no such kernel can be built from these operands
                        fit, misses = self._test(fault, focus.probe, few)
                        fits += [fit] if fit else []
                        close += [(fault, misses)] if misses else []
                        settled += [fault] if fit and (fit.explained == self.left).all() else []
        return fits, close

    def _test(self, fault: ChangedKernel, probe: Points, few: EmulatedKernel) -> tuple[Fit | None, Points | None]:
        """On a few outputs, then on the probe, then on all."""
        case, is_cheap = self.case, bool(fault.source or fault.result)
        first = tuple(index[: few.shape[0]] for index in probe)
        if not is_cheap and not self._is_closer(self._sampled(fault, first, few), first):
            return None, None
        values = self._sampled(fault, probe)
        if fault.source and not inside(fault.source(*probe), case.wrong.shape).mean() >= 0.5:
            return None, None  # it would only be putting padding where the outputs are zero
        if case.outcome[probe].agrees(values).mean() >= (0.5 if is_cheap else 1):
            return self._confirm(fault)
        is_close = not fault.result and case.gross[probe].all() and self._is_closer(values, probe)
        return None, fault.anchors or probe if is_close else None

    def _sampled(self, fault: ChangedKernel, points: Points, kernel: EmulatedKernel | None = None) -> np.ndarray:
        if fault.result:
            return np.asarray(fault.result()[points])
        if fault.source:
            return gathered(self.case.expected, fault.source(*points))
        kernel = self.case.kernel.at(points, fault.reads) if kernel is None or fault.reads else kernel
        return fault.inject(kernel).compute().ravel()

    def _is_closer(self, values: np.ndarray, points: Points) -> bool:
        """Whether nearly all of the error is gone."""
        case = self.case
        remaining = np.abs(case.as_real(values) - case.theirs[points])
        small = (remaining <= np.abs(case.residual[points]) / 16) | (remaining <= case.tolerance[points])
        return bool(np.mean(small & case.gross[points] | case.outcome[points].agrees(values)) >= 0.85)

    def _confirm(self, fault: ChangedKernel) -> tuple[Fit | None, Points | None]:
        """Its fit, and if it misses a few outputs by rounding alone, some of those."""
        case = self.case
        emulated = self._emulated(fault)
        if emulated is None:
            return None, None
        values, covered = emulated
        agree = case.outcome.agrees(values) & covered
        fit = fit_of(case, fault, agree, self.left)
        if fault.result or not (self.left & ~agree).any():
            return fit, None
        missed = Focus(self.left & ~agree & case.gross)
        return fit, missed.probe if len(missed.places) and self._is_closer(values[missed.probe], missed.probe) else None

    def _emulated(self, fault: ChangedKernel) -> tuple[np.ndarray, np.ndarray | bool] | None:
        """Its values, and where: everywhere, or if a sample rules that out, the rows and columns that are wrong."""
        case = self.case
        if fault.result or fault.source:
            return fault.result() if fault.result else moved(case.expected, fault.source), True  # type: ignore[arg-type]
        others = case.anywhere(2 * PROBE)
        sampled = self._sampled(fault, others)
        spoilt = ~case.wrong[others] & ~case.outcome[others].agrees(sampled)
        span = Focus(self.left).span if spoilt.any() else None
        if not self._afford(int(np.prod([len(index) for index in span])) if span else case.expected.size):
            return None
        kernel = case.kernel.reading(fault.reads)
        if span is None:
            return fault.inject(kernel).compute_all().view(case.expected.dtype), True
        values, covered = np.zeros_like(case.expected), np.zeros(case.expected.shape, bool)
        covered[np.ix_(*span)] = True
        values[np.ix_(*span)] = fault.inject(kernel.cut(*span)).compute_all().view(values.dtype)
        return values, covered

    def _with_another_schedule(self, close: list[tuple[ChangedKernel, Points]]) -> bool:
        """A fault on top of a legal reordering."""
        case = self.case
        # The commonest schedules under each fault, before the rest under any.
        plans = [*product(close[:8], [TRIES // 12]), *product(close[:2], [TRIES // 2])]
        for (fault, points), tries in plans if case.may_reorder and self.way is None and not self.causes else ():
            for way in islice(self._ways(fault, points, tries), 2):
                if not fault.source:
                    kernel = way.apply(case.kernel)
                    faults = [each for each, _ in close if not each.source and self._passes(each, kernel, points)]
                    if self._name_if_everywhere(faults, kernel):
                        self.way = way
                        return True
                trial = self._under(way)
                if trial is not None:
                    rest = Diagnosis(trial, way=way, emulations=self.emulations)
                    rest.left = trial.wrong
                    if rest.left.any() and rest._round() and 2 * rest.left.sum() < self.left.sum():
                        self.case, self.way, self.left, self.causes = trial, way, rest.left, rest.causes
                        return True
        self.near_misses = self.near_misses or [close[0][0].words]
        return False

    def _ways(self, fault: ChangedKernel, points: Points, tries: int) -> Iterator[Way]:
        case, source = self.case, fault.source
        self.tries += tries
        if self.tries > 2 * TRIES:
            return iter(())
        if source is None:
            return case.ways(points, self._sphere(fault), fault, tries=tries)
        usable = inside(source(*points), case.wrong.shape)
        if not usable.any():
            return iter(())
        witnesses = Witnesses(
            case.outcome, tuple(x[usable] for x in points), lambda some: case.kernel.at(source(*some))
        )
        return search(witnesses, tries=tries)

    def _sphere(self, fault: ChangedKernel) -> np.ndarray:
        """Where a fault must hold: everywhere, if a sample shows it close to the outputs that look right too."""
        case, others = self.case, self.case.anywhere(PROBE)
        errors = np.abs(case.as_real(self._sampled(fault, others)) - case.theirs[others])
        spoilt = ~case.gross[others] & (errors > 4 * case.tolerance[others])
        return case.gross if spoilt.any() else np.ones(case.wrong.shape, bool)

    def _passes(self, fault: ChangedKernel, kernel: EmulatedKernel, points: Points) -> bool:
        return all(
            _gives(fault.inject(kernel.at(each, fault.reads)), self.case, each).all()
            for each in (points, self.case.anywhere(PROBE))
        )

    def _name_if_everywhere(self, faults: list[ChangedKernel], kernel: EmulatedKernel) -> bool:
        fits: dict[str, Fit] = {}
        for fault in faults:
            if fault.words not in fits and self._afford(self.left.size):
                values = fault.inject(kernel.reading(fault.reads)).compute_all()
                fits |= {fault.words: Fit(fault, self.left, None)} if self.case.outcome.agrees(values).all() else {}
        return bool(fits) and self._name(list(fits.values()))

    def _name(self, fits: list[Fit]) -> bool:
        """Those that account for the most, and of those, any that needs no region."""
        counts = [int(np.count_nonzero(fit.explained)) for fit in fits]
        best = [fit for fit, count in zip(fits, counts, strict=True) if count == max(counts)]
        best = (
            [fit for fit in best if fit.extent is None]
            or [
                fit
                for fit in best
                if fit.fault.kind == "unwritten"  # any fault that wipes out a region would fit it too
            ]
            or best
        )
        best = [fit for fit in best if not fit.fault.is_fallback] or best[:1]
        for fault, explained, extent in best:
            region = None if extent is None or extent.all() else self.case.region(extent)
            message = f"{fault.words}{f' (in {region})' * bool(region and not fault.result)}."
            if all(message != cause.message for cause in self.causes):
                self.causes.append(Cause(kind=fault.kind, message=message, outputs=max(counts), region=region))
            if fault.is_schedule and extent is None:
                kernel = fault.inject(self.case.kernel)
                self.way = Way(
                    kernel.op,
                    kernel.schedule,
                    {"scale_order": kernel.epilogue.scale_order, "fused": kernel.epilogue.fused},
                )
            self.left = self.left & ~explained
        self.near_misses = []
        return True


def _gives(kernel: EmulatedKernel, case: Investigation, points: Points) -> np.ndarray:
    return case.outcome[points].agrees(kernel.compute().ravel())
