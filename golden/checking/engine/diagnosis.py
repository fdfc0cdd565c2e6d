"""The engine: it emulates what the search and the hypotheses propose, and keeps what gives the user's bits.

Say that a kernel splits K in two, skips k 0 to 15 in its first rows, and never writes its last rows. The rows between
are off only by rounding, so they go to the schedule search, which finds split_k=2; from then on, that kernel's result
is the expected one. Each round then offers the outputs that are still wrong to every hypothesis, names the proposal
that accounts for the most, and takes its outputs away: here the unwritten rows in one round, and the skipped k in
another.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice

import numpy as np

from emu import Error
from golden.checking.emulation.kernel import EmulatedKernel, Points, inside
from golden.checking.emulation.tilewise import Recomputable, tiles
from golden.checking.engine.focus import PROBE, Focus, cell_sums, closure, spread
from golden.checking.engine.investigation import Investigation
from golden.checking.engine.proposals import ChangedKernel, FaultyResult, Misplacement
from golden.checking.engine.significance import Fit, whole_fit
from golden.checking.engine.trial import USUAL_PROPOSALS, Budget, Hypothesis, NearMiss, Trial
from golden.checking.report import Cause
from golden.checking.schedules.search import TRIES, Way, Witnesses, search
from golden.checking.wording import EPILOGUE_ORDER

MOST_ROUNDS = 6  # each names the causes of one region
FOCUS_TILE = 16  # the longest side of the tile that a focus narrows to
MOSTLY_GROSS = 0.6  # from this share of the wrong outputs up, the others do not pass for sound
STRAYS_PER_GROSS = 1 / 16  # a fault leaves a few outputs so nearly right that they look sound
# Searches under near misses, as (how many of them, tries for each): the commonest schedules under many, and only
# then the rarer ones under the first few.
SEARCH_PASSES = ((8, TRIES // 12), (2, TRIES // 2))
MOST_TRIES = 2 * TRIES  # in all of those searches
WAYS_EACH = 2  # that are followed up from one of them


class Diagnosis:
    """After `run`, `way` is how the kernel orders its work, if not as asked, and `left` what nothing accounts for."""

    def __init__(
        self,
        case: Investigation,
        hypotheses: Sequence[Hypothesis],
        last_resorts: Sequence[Hypothesis],
        rebuild: Callable[[Way], EmulatedKernel] | None = None,  # the kernel as the user would ask for it
    ) -> None:
        self.case, self.hypotheses, self.last_resorts, self.rebuild = case, hypotheses, last_resorts, rebuild
        self.left = case.wrong
        self.way: Way | None = None
        self.causes: list[Cause] = []
        self.near_misses: list[str] = []
        self.weak_fits: list[str] = []  # faults that give every bit, on too little evidence to be named
        self.other_readings: list[str] = []  # of the causes
        self._budget = Budget(case.wrong.size, case.kernel.k)
        self._tries = 0

    def run(self) -> None:
        given = self.case
        if given.may_reorder and self.left.any():
            self._find_schedule()
        for _ in range(MOST_ROUNDS):
            if not self.left.any() or not self.case.kernel.k or not self._round():
                break
        self.case = given  # so that the result under another way is no longer held

    def rivals(self, case: Investigation, hypotheses: Sequence[Hypothesis]) -> list[str]:
        """Faults that give every bit of a result for which a legal order has been found."""
        trial = Trial(case, Focus(case.wrong), case.wrong, self._budget)
        trial.run(hypotheses)
        return [fit.fault.words for fit in trial.fits + trial.weak_fits if fit.region is None]

    def _find_schedule(self) -> None:
        case = self.case
        sound = _sound_outputs(case) if case.gross.any() else None
        probe = Focus(case.wrong if sound is None else sound & case.wrong).probe
        for way in case.ways(probe, None if sound is None else Focus(sound)):
            if not self._budget.affords(case.wrong.size):
                return
            with suppress(Error):  # the user could not ask for it
                if self._adopt_if_exact(way) if sound is None else self._adopt_if_only_gross_remain(way, sound):
                    return

    def _adopt_if_exact(self, way: Way) -> bool:
        wrong = self._kernel_under(way).disagreeing(self.case.outcome)
        if not wrong.any():
            self.way, self.left = way, wrong
        return self.way is not None

    def _adopt_if_only_gross_remain(self, way: Way, sound: np.ndarray) -> bool:
        reordered = self._under(way)
        strays = sum(
            np.count_nonzero(reordered.wrong[tile] & sound[tile] & ~reordered.gross[tile])
            for tile in tiles(sound.shape)
        )
        if strays <= np.count_nonzero(reordered.gross) * STRAYS_PER_GROSS:
            self.case, self.way, self.left = reordered, way, reordered.wrong
        return self.way is not None

    def _kernel_under(self, way: Way) -> EmulatedKernel:
        return self.rebuild(way) if self.rebuild else way.apply(self.case.kernel)

    def _under(self, way: Way) -> Investigation:
        """The same result, beside what the kernel gives when it works in this way."""
        reference = Recomputable(self._kernel_under(way).compute_all)
        self.case.make_room()
        return replace(self.case, kernel=way.apply(self.case.kernel), reference=reference)

    def _round(self) -> bool:
        """Whether it named a cause."""
        op = self.case.kernel.op
        gross = self.case.gross if self.left is self.case.wrong else self.left & self.case.gross
        widest = Focus(gross if gross.any() else self.left)
        for focus in widest.and_narrower((min(op.m, FOCUS_TILE), min(op.n, FOCUS_TILE))):
            trial = Trial(self.case, focus, self.left, self._budget)
            trial.run(self.hypotheses)
            if not trial.complete and trial.near_misses and self._follow_up(trial.near_misses):
                return True
            followed = len(trial.near_misses)
            for last_resort in self.last_resorts:
                if not trial.complete:
                    trial.run([last_resort])
            if not trial.complete and trial.near_misses[followed:] and self._follow_up(trial.near_misses[followed:]):
                return True
            if trial.fits:
                self._name(trial.fits)
                return True
            self.weak_fits = self.weak_fits or [fit.fault.words for fit in trial.weak_fits]
            if not gross.any():
                break  # errors of the size of a rounding show too little in one tile or row
        return False

    def _follow_up(self, misses: list[NearMiss]) -> bool:
        """Whether one of these faults gives the bits on top of a legal reordering. If not, the first is a lead."""
        for miss, way in self._ways_under(misses):
            if isinstance(miss.fault, ChangedKernel) and self._name_if_everywhere(misses, way, miss.points):
                return True
            if self._name_by_new_round(way):
                return True
        self.near_misses = self.near_misses or [misses[0].fault.words]
        return False

    def _ways_under(self, misses: list[NearMiss]) -> Iterator[tuple[NearMiss, Way]]:
        """Ways of working under which a near miss gives the outputs that it missed."""
        if not self.case.may_reorder or self.way is not None or self.causes:
            return  # there is no schedule, or it is settled
        for count, tries in SEARCH_PASSES:
            for miss in misses[:count]:
                self._tries += tries
                if self._tries > MOST_TRIES:
                    return
                for way in islice(_search_under(self.case, miss, tries), WAYS_EACH):
                    yield miss, way

    def _name_if_everywhere(self, misses: list[NearMiss], way: Way, points: Points) -> bool:
        """Name those of the changed kernels that, working in this way, give the whole result."""
        case = self.case
        fits: dict[str, Fit] = {}
        for fault, _ in misses:
            if not isinstance(fault, ChangedKernel) or not _gives_samples(case, fault.under(way), points):
                continue
            if fault.words in fits or not self._budget.affords(self.left.size):
                continue
            if case.kernel.reading(fault.reads).disagreeing(case.outcome, inject=fault.under(way).inject).any():
                continue
            fit = whole_fit(case, fault, self.left, USUAL_PROPOSALS * self._tries)
            if not fit.is_weak:
                fits[fault.words] = fit
        if fits:
            self._name(list(fits.values()))
            self.way = way
        return bool(fits)

    def _name_by_new_round(self, way: Way) -> bool:
        """Start again under this way, and keep what that names if it more than halves what is left."""
        if not self._budget.affords(self.left.size):
            return False
        try:
            reordered = self._under(way)
        except Error:  # the user could not ask for it
            return False
        if not reordered.wrong.any():
            return False
        again = Diagnosis(reordered, self.hypotheses, self.last_resorts)
        again.way, again._budget = way, replace(self._budget)
        if not again._round() or 2 * again.left.sum() >= self.left.sum():
            return False
        self.case, self.way, self.left, self.causes = reordered, way, again.left, again.causes
        self.other_readings = again.other_readings
        return True

    def _name(self, fits: list[Fit]) -> None:
        for fit in _best(fits):
            fault, region = fit.fault, fit.region
            message = f"{fault.words}."
            if region and not isinstance(fault, FaultyResult):  # whose own words say where
                message = f"{fault.words} (in {region})."
            if all(message != cause.message for cause in self.causes):
                self.causes.append(Cause(kind=fault.kind, message=message, outputs=fit.given, region=region))
            if fault.note and fault.note not in self.other_readings:
                self.other_readings.append(fault.note)
            if isinstance(fault, ChangedKernel) and fault.is_schedule and region is None:
                self.way = _way_of(fault.inject(self.case.kernel))
            self.left = self.left & ~fit.explained(self.left.shape)
        self.near_misses, self.weak_fits = [], []


def _sound_outputs(case: Investigation) -> np.ndarray:
    """Outputs that look free of any fault, by the strictest test that leaves a wrong one to learn a schedule from."""
    clear_of_rows_or_columns = ~closure(case.gross)
    if (clear_of_rows_or_columns & case.wrong).any():
        return clear_of_rows_or_columns
    in_clear_cells = ~spread(cell_sums(case.gross, case.cell) > 0, case.cell, case.shape)
    if (in_clear_cells & case.wrong).any():
        return in_clear_cells
    if np.count_nonzero(case.gross) < MOSTLY_GROSS * np.count_nonzero(case.wrong):
        return ~case.gross
    return np.ones_like(case.wrong)


def _search_under(case: Investigation, miss: NearMiss, tries: int) -> Iterator[Way]:
    fault, points = miss
    if not isinstance(fault, Misplacement):
        return case.ways(points, _where_it_must_hold(case, fault), fault, tries=tries)
    usable = inside(fault.source(*points), case.shape)
    if not usable.any():
        return iter(())
    points = tuple(index[usable] for index in points)
    return search(Witnesses(case.outcome, points, lambda some: case.kernel.at(fault.source(*some))), tries=tries)


def _where_it_must_hold(case: Investigation, fault: ChangedKernel) -> Focus | None:
    """Everywhere, if a sample shows it close to the outputs that look right too. Otherwise on the gross errors."""
    sample = case.anywhere(PROBE)
    errors = np.abs(case.as_real(case.values_under(fault, sample)) - case.theirs[sample])
    spoilt = ~case.gross[sample] & (errors > 4 * case.tolerance[sample])
    return Focus(case.gross) if spoilt.any() else None


def _gives_samples(case: Investigation, fault: ChangedKernel, points: Points) -> bool:
    """Whether this fault gives `points`, and a sample of all the outputs."""
    return all(
        case.outcome[sample].agrees(case.values_under(fault, sample)).all() for sample in (points, case.anywhere(PROBE))
    )


def _best(fits: list[Fit]) -> list[Fit]:
    """Those that account for the most outputs, and among equals the plainest."""
    most = max(fit.given for fit in fits)
    largest = [fit for fit in fits if fit.given == most]
    everywhere = [fit for fit in largest if fit.region is None]
    # Any fault that wipes out a region fits where outputs were never written, and would only add noise.
    unwritten = [fit for fit in largest if fit.fault.kind == "unwritten"]
    best = everywhere or unwritten or largest
    return [fit for fit in best if not fit.fault.is_fallback] or best[:1]


def _way_of(kernel: EmulatedKernel) -> Way:
    return Way(kernel.op, kernel.schedule, {name: getattr(kernel.epilogue, name) for name in EPILOGUE_ORDER})
