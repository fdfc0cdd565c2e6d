"""Looking for an arithmetic that gives every one of a device's results."""

from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import chain, combinations, islice
from typing import NamedTuple

import numpy as np

from emu.arithmetic import Arithmetic, Family
from emu.internal import defined_bits, exact
from golden.bringup.cases.vectors import Vectors
from golden.bringup.stimulus.outputs import Dot
from golden.bringup.verifying.results_file import Results
from golden.suspects import neighbours
from golden.suspects.neighbours import Neighbour
from golden.suspects.rule_changes import is_nan, results_of, with_nan

REACH = 8  # steps of one parameter
STARTS = 4  # near misses from which a second change is tried
CHUNK_OUTPUTS = 1 << 16
SUBSETS = 3000  # tried when looking for the fewest terms


class Seen(NamedTuple):
    """One output: where it is, its inputs, and the model's and the device's bits."""

    vector: int
    place: tuple[int, ...]  # (block, row, column)
    dot: Dot
    expected: int
    actual: int
    unknown: int


class Device:
    """A case with a device's results, against which arithmetics are tried."""

    def __init__(self, case: Vectors, results: Results) -> None:
        self.case, self.results, self.op = case, results, case.instruction
        self.counterexamples: list[Seen] = []

    def _chunks(self) -> Iterator[tuple[slice, np.ndarray]]:
        step = max(1, CHUNK_OUTPUTS // self.case.outputs_each)
        for start in range(0, len(self.case), step):
            yield slice(start, start + step), self.case.as_outputs(self.results.bits[start : start + step])

    @cached_property
    def nan(self) -> int | None:
        """The device's NaN, if it has only one. Candidates are then tried with it, whatever their own is."""
        found = {
            int(x) for _, actual in self._chunks() for x in np.unique(actual[is_nan(self.op.d.format, actual)])[:2]
        }
        return found.pop() if len(found) == 1 else None

    def differ(self, model: np.ndarray, actual: np.ndarray) -> np.ndarray:
        mask = defined_bits(model, self.op.d.format, self.op.evidence.arithmetic.unknown)
        return np.asarray((model ^ actual) & mask != 0)

    def differ_once(self, model: int, actual: int) -> bool:
        return model != actual and bool(self.differ(*np.array([[model], [actual]], self.op.d.format.bits_dtype))[0])

    def sample(self, vectors: np.ndarray, count: int, wrong: bool) -> list[Seen]:
        """Up to `count` wrong outputs, or right ones, spread over these vectors."""
        case, most = self.case, max(1, min(count, 16 * CHUNK_OUTPUTS // self.case.outputs_each))
        vectors = _spread(vectors, most)
        if not len(vectors):
            return []
        unknown = (
            np.zeros_like(case.defined[vectors]) if self.results.unknown is None else self.results.unknown[vectors]
        )
        words = (case.arrays["d"][vectors], self.results.bits[vectors], unknown, case.defined[vectors])
        expected, actual, unknown, defined = map(case.as_outputs, words)
        outputs, found = case.outputs(vectors), []
        for number in _spread(
            np.flatnonzero((((expected ^ actual) | unknown) & defined != 0) == wrong), count
        ).tolist():
            at, *index = map(
                int, np.unravel_index(number, (len(vectors), len(expected) // len(vectors), *expected.shape[1:]))
            )
            bits = (int(x.flat[number]) for x in (expected, actual, unknown))
            found.append(Seen(int(vectors[at]), tuple(index), outputs.dot(number), *bits))
        return found

    def agrees(self, unit: Arithmetic, seen: Seen) -> bool:
        bits, format = seen.dot.through(unit), self.op.d.format
        return bits == seen.actual or not self.differ_once(
            int(with_nan(format, np.array(bits, format.bits_dtype), self.nan)), seen.actual
        )

    def confirmed(self, candidate: Neighbour, sample: list[Seen]) -> Neighbour | None:
        """The candidate, with the device's NaN if it needs that, provided that it gives every result.

        The sample goes first, plainly, since most candidates fail at once and compiling one takes far longer.
        """
        if not all(self.agrees(candidate.unit, seen) for seen in chain(self.counterexamples, sample)):
            return None
        needs_nan = False
        for which, actual in self._chunks():
            outputs = self.case.outputs(which)
            model = results_of(candidate.unit, outputs)
            if len(wrong := np.flatnonzero(self.differ(with_nan(self.op.d.format, model, self.nan), actual))):
                self.counterexamples.append(Seen(0, (), outputs.dot(wrong[0]), 0, int(actual.flat[wrong[0]]), 0))
                return None
            needs_nan |= bool(self.differ(model, actual).any())
        return neighbours.giving_nan(candidate, self.nan) if needs_nan and self.nan else candidate


def _spread(numbers: np.ndarray, count: int) -> np.ndarray:
    return numbers if len(numbers) <= count else numbers[np.arange(count) * len(numbers) // count]


def explanations(device: Device, failures: list[Seen], passes: list[Seen]) -> list[Neighbour]:
    """Every single change that explains all results or, if there is none, the pairs of changes that were found to."""
    unit = device.op.arithmetic
    if only_nan := device.confirmed(Neighbour("", unit, {}), failures + passes):
        return [only_nan]
    failures = [seen for seen in device.counterexamples + failures if not device.agrees(unit, seen)]
    near, sample = [*neighbours.parameter_steps(unit, REACH), *neighbours.rule_changes(unit)], failures + passes
    far = [*neighbours.other_designs(unit), *neighbours.other_targets(unit, len(sample[0].dot.a))]
    found = _nearest(device, near + far, sample)
    return found or _nearest(device, _second_changes(device, unit, near, failures, passes), sample)


def _nearest(device: Device, candidates: Iterable[Neighbour], sample: list[Seen]) -> list[Neighbour]:
    """Candidates come nearest first, so once a width explains everything, further values of it add nothing."""
    found: dict[object, Neighbour] = {}
    for candidate in candidates:
        key = (
            frozenset((name, type(new) is int or new) for name, new in candidate.changes.items()) or candidate.behaviour
        )
        if key not in found and (confirmed := device.confirmed(candidate, sample)):
            found[key] = confirmed
    return list(found.values())


def _second_changes(
    device: Device, unit: Family, near: list[Neighbour], failures: list[Seen], passes: list[Seen]
) -> Iterator[Neighbour]:
    def score(candidate: Neighbour) -> int:
        mended = sum(device.agrees(candidate.unit, seen) for seen in failures)
        return mended and mended - sum(not device.agrees(candidate.unit, seen) for seen in passes)

    scored = [(points, each) for each in near if isinstance(each.unit, Family) and (points := score(each)) > 0]
    for _, first in sorted(scored, key=lambda pair: -pair[0])[:STARTS]:
        assert isinstance(first.unit, Family)
        for second in (*neighbours.parameter_steps(first.unit, REACH // 2), *neighbours.rule_changes(first.unit)):
            if not first.changes.keys() & second.changes.keys():
                changes = second.changes and first.changes | second.changes
                yield Neighbour(f"{first.behaviour}, and {second.behaviour}", second.unit, changes)


def terms_in(device: Device, dot: Dot) -> list[int]:
    """The k of each product with no zero factor, and len(a) for a c that is not zero."""
    a, b, c = (device.op.operands[side].format for side in "abc")
    live = [
        not exact.decode(a, x).is_zero and not exact.decode(b, y).is_zero for x, y in zip(dot.a, dot.b, strict=True)
    ]
    return [k for k, is_live in enumerate([*live, not exact.decode(c, dot.c).is_zero]) if is_live]


def _only(dot: Dot, terms: Iterable[int]) -> Dot:
    kept = set(terms)
    a, b = ([bits * (k in kept) for k, bits in enumerate(side)] for side in (dot.a, dot.b))
    return dot._replace(a=a, b=b, c=dot.c * (len(dot.a) in kept))


def smallest(device: Device, model: Arithmetic, failures: list[Seen]) -> Dot:
    """Of these failures, with terms made zero, the one with the fewest terms that tells `model` from the unit."""

    def tells(dot: Dot) -> bool:
        return device.differ_once(dot.through(device.op.arithmetic), dot.through(model))

    def pruned(dot: Dot) -> Dot:
        # A factor that meets a zero may still matter, so positions are dropped here, and not only terms.
        kept = {k for k in range(len(dot.a)) if dot.a[k] or dot.b[k]} | {len(dot.a)}
        for k in 2 * sorted(kept):
            if k in kept and tells(_only(dot, kept - {k})):
                kept.remove(k)
        return _only(dot, kept)

    fewest = sorted((seen.dot for seen in failures), key=lambda dot: len(terms_in(device, dot)))
    best = min(map(pruned, fewest[:8]), key=lambda dot: len(terms_in(device, dot)))
    terms = terms_in(device, best)  # terms that cancel can go only together
    subsets = (_only(best, subset) for size in range(len(terms)) for subset in combinations(terms, size))
    return next(filter(tells, islice(subsets, SUBSETS)), best)
