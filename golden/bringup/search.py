"""Looking for an arithmetic that gives every one of a device's results."""

from collections.abc import Iterable, Iterator
from itertools import chain, combinations, islice
from typing import NamedTuple

import numpy as np

from emu.arithmetic import Arithmetic, Family, exact
from emu.isa import defined_bits
from golden.bringup import neighbours
from golden.bringup.neighbours import Neighbour
from golden.bringup.outputs import Dot
from golden.bringup.results_file import Results
from golden.bringup.rule_changes import results_of
from golden.bringup.vectors import Vectors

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
        return not self.differ_once(seen.dot.through(unit), seen.actual)

    def is_explained_by(self, unit: Arithmetic, sample: list[Seen]) -> bool:
        """The sample goes first, plainly, since most candidates fail at once and compiling one takes far longer."""
        if not all(self.agrees(unit, seen) for seen in chain(self.counterexamples, sample)):
            return False
        step = max(1, CHUNK_OUTPUTS // self.case.outputs_each)
        for start in range(0, len(self.case), step):
            which = slice(start, start + step)
            outputs, actual = self.case.outputs(which), self.case.as_outputs(self.results.bits[which])
            if len(wrong := np.flatnonzero(self.differ(results_of(unit, outputs), actual))):
                self.counterexamples.append(Seen(start, (), outputs.dot(wrong[0]), 0, int(actual.flat[wrong[0]]), 0))
                return False
        return True


def _spread(numbers: np.ndarray, count: int) -> np.ndarray:
    return numbers if len(numbers) <= count else numbers[np.arange(count) * len(numbers) // count]


def explanations(device: Device, failures: list[Seen], passes: list[Seen]) -> list[Neighbour]:
    """Every single change that explains all results or, if there is none, the pairs of changes that were found to."""
    unit, sample = device.op.arithmetic, failures + passes
    near = [*neighbours.parameter_steps(unit, REACH), *neighbours.rule_changes(unit)]
    far = [*neighbours.other_designs(unit), *neighbours.other_targets(unit, len(sample[0].dot.a))]
    found = _nearest(device, near + far, sample)
    return found or _nearest(device, _second_changes(device, unit, near, failures, passes), sample)


def _nearest(device: Device, candidates: Iterable[Neighbour], sample: list[Seen]) -> list[Neighbour]:
    """Candidates come nearest first, so once a width explains everything, further values of it add nothing."""
    found: dict[object, Neighbour] = {}
    for candidate in candidates:
        is_width = bool(candidate.changes) and all(type(value) is int for value in candidate.changes.values())
        key = frozenset(candidate.changes if is_width else candidate.changes.items()) or candidate.behaviour
        if key not in found and device.is_explained_by(candidate.unit, sample):
            found[key] = candidate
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
