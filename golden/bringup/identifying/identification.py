"""Which unit a black box is. See docs/bring-up/identify.md.

A survey of short sums gives a first fit. Then each round tries to refute the fit: with the vectors that tell it from
its rivals, which differ in one parameter and have given every answer too, and with fresh ones aimed at its corners.
Whatever it misses joins the vectors that the next fit is made on.
"""

import json
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import numpy as np

from emu import Error, Instruction
from emu.arithmetic import Family
from emu.errors import whole_number
from emu.integers import divisors
from emu.internal import ArrayRunner, as_built_in
from golden.bringup.cases.generation import require_instruction
from golden.bringup.identifying import adder_tree
from golden.bringup.identifying.black_box import Bits, Dut, Interview, joined, require_dut, selected
from golden.bringup.identifying.questions import Questions
from golden.bringup.stimulus.outputs import of_dots
from golden.bringup.stimulus.unit_profile import UnitProfile, products_per_scale
from golden.bringup.units.identity import parameters_of
from golden.comparison import classes_to_ignore, is_wrong
from golden.suspects import neighbours
from golden.suspects.family_search import search_families, usual_starts
from golden.suspects.fitting import Fitter, can_have
from golden.suspects.other_targets import units_for

LEAST_BUDGET = 2000
SURVEY = 2000  # vectors, and at most a quarter of the budget
LEAST_FRESH_SHARE = 16  # half of the budget that is left confirms a fit, if that is at least 1/16 of all of it
RIVAL_SEARCH = 1500  # vectors aimed at each, on which a rival and the fit are compared, without asking the device
LONG_SEARCH = 400_000  # products, in the vectors that are tried if those do not tell two widths apart
RIVAL_QUESTIONS = 12  # of those on which they differ, how many the device is asked
KEPT_MISSES = 300  # of one round, that join the vectors to fit
SHALLOW = 4  # half of the survey keeps its terms within so many products, and the rest spreads them over K
ROUNDS = 10
FAILED_SEARCHES = 1  # after which the device is taken to be of no family
SECOND_EFFORT = 3  # so many times the trials, once a search has failed
LEAST_TRIALS, TRIAL_WORK = 1500, 40_000  # units tried in one search; and those times K, since a short K allows more


@dataclass(frozen=True, kw_only=True, repr=False)
class Identification:
    """The fields are described in docs/bring-up/identify.md."""

    instruction: Instruction
    exact: bool
    asked: int
    mismatches: int
    difference: str

    def __bool__(self) -> bool:
        raise Error("An identification is neither true nor false. Test its .exact.")

    def __repr__(self) -> str:
        return f"<Identification {self.summary}>"

    @property
    def summary(self) -> str:
        if self.exact:
            return f"exact: all {self.asked:,} results are those of a unit that {self.difference}"
        if not self.mismatches:
            return f"not identified: the budget ran out before a unit that {self.difference} could be confirmed"
        missed = f"misses {self.mismatches:,} of {self.asked:,} results"
        return f"not identified: the best fit, a unit that {self.difference}, {missed}"

    def __str__(self) -> str:
        return f"{self.summary}\n\n{self.to_toml()}"

    def to_toml(self) -> str:
        """The unit, as `read_unit` takes it."""
        unit = self.instruction.arithmetic
        words = {"family": type(unit).__name__} | {x: format.name for x, format in _formats(self.instruction).items()}
        settings = {name: json.dumps(word) for name, word in words.items()} | neighbours.settings_of(unit)
        if self.instruction.scale_block:
            settings["scale_block"] = str(products_per_scale(self.instruction))
        return "".join(f"{name} = {value}\n" for name, value in settings.items())

    def to_json(self) -> dict[str, Any]:
        unit = self.instruction.arithmetic
        plain = {name: getattr(self, name) for name in ("exact", "asked", "mismatches", "difference")}
        return plain | {"family": type(unit).__name__, "parameters": parameters_of(unit)}


def identify(op: Instruction, dut: Dut, *, budget: int = 20_000, seed: int = 0, ignore: Any = ()) -> Identification:
    """The unit of a built-in family that best fits `dut(a, b, c) -> d`, which is asked for at most `budget` results.

    `op` gives the formats, and K: each dot product has as many products as one of its outputs.
    """
    require_instruction(op)
    require_dut(dut)
    interview = Interview(op, dut, whole_number("budget", budget, LEAST_BUDGET))
    search = _UnitSearch(interview, whole_number("seed", seed, 0, (1 << 64) - 1), classes_to_ignore(ignore))
    unit, is_confirmed = search.run()
    own = as_built_in(op.arithmetic)
    difference = "is the instruction's own" if unit == own else neighbours.as_neighbour(own, unit).behaviour
    return Identification(
        instruction=op if unit == own else replace(op, arithmetic=replace(unit)),  # a copy, whose evidence is custom
        exact=is_confirmed,
        asked=len(interview.answers),
        mismatches=len(search.missed(unit)),
        difference=difference,
    )


def _formats(op: Instruction) -> dict[str, Any]:
    formats = {"a": op.a.format, "b": op.b.format, "accumulator": op.c.format}
    return formats | {"scales": op.a_scale.format} if op.a_scale else formats


class _UnitSearch:
    def __init__(self, interview: Interview, seed: int, ignore: frozenset[str]) -> None:
        self.interview, self.op, self.ignore = interview, interview.op, ignore
        self.profile = UnitProfile(self.op, 1, 1, self.op.stored_k)
        self.questions = Questions(self.profile, seed)
        self.kept = np.arange(0)  # the answers that fits are made on

    def differ(self, model: np.ndarray, actual: np.ndarray) -> np.ndarray:
        return is_wrong(model, actual, self.op.d.format, frozenset(), self.ignore)

    def missed(self, unit: Family) -> np.ndarray:
        """The numbers of the answers that it does not give."""
        model = ArrayRunner(*of_dots(self.interview.inputs)).through(unit).ravel()
        return np.flatnonzero(self.differ(model, self.interview.answers))

    def fitter(self, effort: int) -> Fitter:
        batch = of_dots(selected(self.interview.inputs, self.kept))
        trials = effort * max(LEAST_TRIALS, TRIAL_WORK // self.profile.k)
        return Fitter(*batch, self.interview.answers[self.kept], self.differ, trials, self.op)

    def ask_and_keep(self, inputs: Bits) -> None:
        first = len(self.interview.answers)
        self.kept = np.concatenate([self.kept, first + np.arange(len(self.interview.ask(inputs)))])

    def run(self) -> tuple[Family, bool]:
        """The best fit, and whether it gave every answer, fresh ones included."""
        formats, k, own = _formats(self.op), self.profile.k, as_built_in(self.op.arithmetic)
        known = [*([own] if own else []), *units_for(formats, k)]
        possible = [unit for unit in (*known, *usual_starts(formats, divisors(k))) if can_have(self.op, unit)]
        if not possible:
            raise Error(f"No built-in family takes the formats of {self.op.name}, so there is no unit to look for.")
        known += adder_tree.networks(self.interview, self.profile, formats)
        half = min(SURVEY, self.interview.limit // 4) // 2
        shallow, deep = min(possible, key=lambda x: abs(x.depth - SHALLOW)), max(possible, key=lambda x: x.depth)
        self.ask_and_keep(joined([self.questions.survey(half, unit) for unit in (shallow, deep)]))
        unit, failed_searches = possible[0], 0
        for _ in range(ROUNDS):
            fitter = self.fitter(SECOND_EFFORT if failed_searches else 1)
            fit = search_families(fitter, unit, known, exhaustive=failed_searches > 0)
            unit = fitter.simplified(fit, possible[0])
            if fitter.misses(unit):
                failed_searches += 1
                if failed_searches > FAILED_SEARCHES:
                    break
                self.ask_and_keep(self.questions.survey(half, unit))
                continue
            telling, rivals = self.telling_vectors(unit, fitter)
            known += rivals
            if telling:
                self.ask_and_keep(joined(telling))
            if self.refuted(unit):
                continue
            fresh = self.interview.left // 2
            if fresh < self.interview.limit // LEAST_FRESH_SHARE:
                break
            third = fresh // 3
            self.interview.ask(
                joined([self.questions.aimed_at(unit, fresh - third), self.questions.survey(third, unit)])
            )
            if not self.refuted(unit):
                return unit, True
        return unit, False

    def refuted(self, unit: Family) -> bool:
        missed = self.missed(unit)
        self.kept = np.union1d(self.kept, missed[:KEPT_MISSES])
        return bool(len(missed))

    def telling_vectors(self, unit: Family, fitter: Fitter) -> tuple[list[Bits], list[Family]]:
        """Vectors on which the unit differs from its rivals, and those rivals."""
        telling, told = [], []
        aimed_at_unit = self.questions.aimed_at(unit, RIVAL_SEARCH)
        for rival in _rivals(unit, fitter):
            # Where one cut follows another, its width may show in one vector of tens of thousands.
            counts = (RIVAL_SEARCH, LONG_SEARCH // self.profile.k) if rival.datapath != unit.datapath else ()
            for inputs in chain([aimed_at_unit], (self.questions.aimed_at(rival, count) for count in counts)):
                runner = ArrayRunner(*of_dots(inputs))
                differing = np.flatnonzero(self.differ(runner.through(unit), runner.through(rival)))
                if len(differing):
                    telling.append(selected(inputs, differing[:RIVAL_QUESTIONS]))
                    told.append(rival)
                    break
        return telling, told


def _rivals(unit: Family, fitter: Fitter) -> Iterator[Family]:
    """Units that differ in one parameter and miss nothing either. Of a number, only the farthest on each side."""
    for name, parameter in neighbours.declared_parameters(unit).items():
        if parameter.kind == "number":
            yield from filter(None, (_farthest(unit, name, limit, fitter) for limit in parameter.limits))
            continue
        for changes in fitter.quick_changes(unit, name):
            if (rival := neighbours.with_changes(unit, changes)) and not fitter.misses(rival):
                yield rival


def _farthest(unit: Family, name: str, limit: int, fitter: Fitter) -> Family | None:
    """By bisection. A number that is turned off counts as past its upper limit."""
    parameter = neighbours.declared_parameters(unit)[name]
    fits = neighbours.effective_value(unit, name)
    fits = parameter.limits[1] if fits is None else fits
    direction = 1 if limit > fits else -1
    fails, found, value = limit + direction, None, fits + direction  # mostly the very next value already fails
    while abs(fails - fits) > 1:
        rival = neighbours.with_changes(unit, {name: value})
        if rival and not fitter.misses(rival):
            fits, found = value, rival
        else:
            fails = value
        value = (fits + fails) // 2
    return found
