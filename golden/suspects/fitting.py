"""Fitting a unit to a device's results, one parameter at a time.

Most vectors test one or two parameters, so a unit that has one more of them right misses fewer results. Every
parameter in turn takes whichever value misses fewest, until none is missed or none helps. Units run on arrays and are
never compiled.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import MISSING, fields, replace
from itertools import combinations, cycle, permutations, product
from typing import Any

import numpy as np

from emu import Error, Instruction
from emu.arithmetic import Family
from emu.integers import divisors
from emu.internal import ArrayRunner, Factors, FloatFamily
from golden.comparison import is_nan
from golden.suspects import orders
from golden.suspects.neighbours import declared_parameters, effective_value, with_changes

Changes = dict[str, Any]
Differ = Callable[[np.ndarray, np.ndarray], np.ndarray]  # from a model's bits and the device's, which are wrong

LONGEST_STRIDE = 32  # by which a number is moved at once
SWEEP_POINTS = 90  # the most values of one number that are tried when no stride helps
NANS_TRIED = 2  # the commonest of the device's
# These mean the same in every family, so what one family's fit has found is a good start for the next.
CONVENTIONS = ("rounding", "overflow", "zero_sign", "flush_inputs", "flush_result", "nan")


class Fitter:
    """Dot products [count, 1, 1] and a device's bits for them. It gives up after running `trials` units.

    A unit that `op` could not have, as when it would add across two block scales, counts as missing everything.
    """

    def __init__(
        self, factors: Factors, c: np.ndarray, actual: np.ndarray, differ: Differ, trials: int, op: Instruction
    ) -> None:
        self.k, self.actual, self.differ, self.trials = factors.a.shape[2], actual, differ, trials
        self._op = op
        self._runner = ArrayRunner(factors, c)
        self._misses: dict[Family, int] = {}

    def wrong(self, unit: Family) -> np.ndarray:
        return self.differ(self._runner.through(unit).ravel(), self.actual)

    def misses(self, unit: Family) -> int:
        if unit not in self._misses:
            self._misses[unit] = int(self.wrong(unit).sum()) if can_have(self._op, unit) else len(self.actual) + 1
        return self._misses[unit]

    def goes_on(self, best: Family) -> bool:
        return self.misses(best) > 0 and len(self._misses) < self.trials

    def best_of(self, first: Family, others: Iterable[Family | None]) -> Family:
        """The earliest of those that miss fewest."""
        best = first
        for unit in others:
            if not self.goes_on(best):
                break
            if unit and self.misses(unit) < self.misses(best):
                best = unit
        return best

    def best_change(self, unit: Family, changes: Iterable[Changes]) -> Family:
        return self.best_of(unit, (with_changes(unit, each) for each in changes))

    def _first_gain(self, unit: Family, changes: Iterable[Changes]) -> Family:
        better = (found for each in changes if (found := self.best_change(unit, [each])) is not unit)
        return next(better, unit)

    def descend(self, unit: Family, names: Iterable[str] = ()) -> Family:
        """Change these parameters, or all, until no change of one helps."""
        declared = declared_parameters(unit)
        names, unchanged = list(names or declared), 0
        for name in cycle(names):
            before = unit
            if declared[name].kind == "number":
                unit = self._best_number(unit, name)
            else:
                unit = self.best_change(unit, self.quick_changes(unit, name))
            unchanged = unchanged + 1 if unit is before else 1
            if unchanged >= len(names) or not self.misses(unit):
                break
        return unit

    def _best_number(self, unit: Family, name: str) -> Family:
        """Go each way in strides that double, until the fit gets worse."""
        parameter = declared_parameters(unit)[name]
        if parameter.turns_on_near:
            near = getattr(unit, parameter.turns_on_near)
            unit = self.best_change(unit, [{name: value} for value in (None, near, near + 4)])
        for direction in (-1, 1):
            stride = 1
            while (old := effective_value(unit, name)) is not None and stride <= LONGEST_STRIDE and self.goes_on(unit):
                moved = with_changes(unit, {name: old + direction * stride})
                if moved is None or self.misses(moved) > self.misses(unit):
                    break
                if self.misses(moved) < self.misses(unit):
                    unit = moved
                    stride *= 2
                else:  # a plateau, which is crossed faster
                    stride *= 4
        return unit

    def descend_thoroughly(self, unit: Family) -> Family:
        """Where no quick change helps: several parameters at once, and then every value of each."""
        while True:
            before = unit = self.descend(unit)
            unit = self._first_gain(unit, _exchanged_widths(unit))
            if unit is before:
                unit = self.best_of(unit, self._refitted(unit))
            if unit is before:
                unit = self._first_gain(unit, self._paired_changes(unit))
            if unit is before:
                unit = self.swept(unit)
            if unit is before:
                return unit

    def swept(self, unit: Family, points: int = SWEEP_POINTS) -> Family:
        for name in declared_parameters(unit):
            unit = self.best_change(unit, _slow_changes(unit, name, points))
        return unit

    def _refitted(self, unit: Family) -> Iterator[Family]:
        """Widths that suit the wrong groups or rounding make the right ones look worse, so they are fitted again."""
        for changes in with_depth(unit, unit.depth):
            if regrouped := with_changes(unit, changes):
                yield self.descend(regrouped)
        if isinstance(unit, FloatFamily) and numbers_of(unit):
            for changes in self.quick_changes(unit, "rounding"):
                if rounded := with_changes(unit, changes):
                    yield self.descend(rounded, numbers_of(unit))

    def simplified(self, unit: Family, usual: Family, slack: int = 0) -> Family:
        """With each parameter as in `usual`, or else its default, if that misses at most `slack` more results."""
        for declared in fields(unit):
            plain = getattr(usual, declared.name) if type(usual) is type(unit) else declared.default
            if declared.init and plain is not MISSING:
                simpler = with_changes(unit, {declared.name: plain})
                if simpler and self.misses(simpler) <= self.misses(unit) + slack:
                    unit = simpler
        return unit

    def quick_changes(self, unit: Family, name: str) -> list[Changes]:
        parameter, old = declared_parameters(unit)[name], effective_value(unit, name)
        values: Iterable[Any] = ()
        match parameter.kind:
            case "number" if old is not None:
                values = [old - 1, old + 1]
            case "depth":
                return [changes for depth in divisors(self.k) for changes in with_depth(unit, depth)]
            case "divisor":
                return with_depth(unit, unit.depth)
            case "nan":
                return self._nan_changes(unit, name)
            case "choice":
                values = parameter.choices
            case "switch":
                values = [not old]
            case "order":
                values = orders.with_zeros(old)
        return [{name: value} for value in values]

    def _nan_changes(self, unit: Family, name: str) -> list[Changes]:
        """One of the device's NaNs for all, or if it has several, the family's own under each of its switches."""
        nans, counts = np.unique(self.actual[is_nan(unit.accumulator.ieee_like(), self.actual)], return_counts=True)
        changes = [{name: nan} for nan in (None, *nans[np.argsort(-counts, kind="stable")][:NANS_TRIED].tolist())]
        if len(nans) > 1:
            switches = [x for x, parameter in declared_parameters(unit).items() if parameter.kind == "switch"]
            changes += [{name: None, x: not getattr(unit, x)} for x in switches if x not in CONVENTIONS]
        return changes

    def _paired_changes(self, unit: Family) -> Iterator[Changes]:
        """One width can hide another, and one convention can make up for another."""
        least: list[list[Changes]] = []
        for name, parameter in declared_parameters(unit).items():
            if parameter.kind not in ("depth", "nan"):
                least.append([each for each in self.quick_changes(unit, name) if with_changes(unit, each)])
        for firsts, seconds in combinations(least, 2):
            yield from (first | second for first, second in product(firsts, seconds))


def can_have(op: Instruction, unit: Family) -> bool:
    if not op.scale_block:
        return True
    try:
        replace(op, arithmetic=unit)
    except Error:
        return False
    return True


def numbers_of(unit: Family) -> list[str]:
    return [name for name, parameter in declared_parameters(unit).items() if parameter.kind == "number"]


def with_depth(unit: Family, depth: int) -> list[Changes]:
    """This depth, cut up in each way that the family has."""
    names = [name for name, parameter in declared_parameters(unit).items() if parameter.kind == "divisor"]
    choices = [dict.fromkeys([getattr(unit, name), *divisors(depth)]) for name in names]
    return [{"depth": depth} | dict(zip(names, values, strict=True)) for values in product(*choices)]


def _exchanged_widths(unit: Family) -> Iterator[Changes]:
    """Of two cuts in a row, only the narrower shows. A fit may have put it in the place of the other."""
    widths = {name: value for name in numbers_of(unit) if (value := effective_value(unit, name)) is not None}
    for narrow, wide in permutations(widths, 2):
        if widths[narrow] < widths[wide]:
            yield from ({wide: widths[narrow], narrow: widths[narrow] + more} for more in (1, 3))


def _slow_changes(unit: Family, name: str, points: int) -> list[Changes]:
    parameter = declared_parameters(unit)[name]
    values: Iterable[Any] = ()
    if parameter.kind == "number":
        low, high = parameter.limits
        values = range(low, high + 1, 1 + (high - low) // points)
    elif parameter.kind == "order":
        values = [*orders.nearby_orders(getattr(unit, name)), *orders.respelt_orders(getattr(unit, name))]
    return [{name: value} for value in values]
