"""A saved case with a device's results, seen as single outputs against which other units can be tried."""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from emu.arithmetic import Arithmetic
from golden.bringup.cases.vectors import Vectors
from golden.bringup.stimulus.outputs import Dot, DotBatch
from golden.bringup.verifying.results_file import DeviceResults
from golden.comparison import is_nan, is_wrong, wrong_bits
from golden.suspects.neighbours import Neighbour, giving_nan
from golden.suspects.rule_changes import results_of, with_nan

CHUNK_OUTPUTS = 1 << 16  # emulated at once
SAMPLED_OUTPUTS = 1 << 20  # the most that are unpacked to draw a sample from


class SeenOutput(NamedTuple):
    """One output: its inputs and the device's bits. One from `Device.sample` also has the rest."""

    dot: Dot
    actual: int
    expected: int = 0
    unknown: int = 0  # the bits that a simulator gave as x or z
    vector: int = 0
    place: tuple[int, ...] = ()  # (block, row, column)


class SeenOutputs(NamedTuple):
    """All outputs of some vectors, as bits [items, m, n]."""

    vectors: np.ndarray
    expected: np.ndarray
    actual: np.ndarray
    defined: np.ndarray
    unknown: np.ndarray

    @property
    def is_wrong(self) -> np.ndarray:
        return np.asarray(wrong_bits(self.expected, self.actual, self.defined, self.unknown) != 0)

    def at(self, numbers: np.ndarray, inputs: DotBatch) -> Iterator[SeenOutput]:
        """By their places in the flattened arrays."""
        items, *tile = self.expected.shape
        shape = (len(self.vectors), items // len(self.vectors), *tile)  # vectors, blocks, rows, columns
        for number in numbers.tolist():
            position, *place = map(int, np.unravel_index(number, shape))
            yield SeenOutput(
                dot=inputs.dot(number),
                actual=int(self.actual.flat[number]),
                expected=int(self.expected.flat[number]),
                unknown=int(self.unknown.flat[number]),
                vector=int(self.vectors[position]),
                place=tuple(place),
            )


class Device:
    """`failing` numbers the vectors that have a wrong output. `ignore` names the classes that are no failures."""

    def __init__(self, case: Vectors, results: DeviceResults, failing: np.ndarray, ignore: frozenset[str]) -> None:
        self.case, self.results, self.op = case, results, case.instruction
        self.failing, self.ignore, self.format = failing, ignore, self.op.d.format
        self.counterexamples: list[SeenOutput] = []  # each refuted one suspect, so it is likely to refute the next

    def chunks(self, vectors: np.ndarray | None = None) -> Iterator[np.ndarray]:
        """These vectors' numbers, or all, a few at a time."""
        step, count = max(1, CHUNK_OUTPUTS // self.case.outputs_each), len(self.case if vectors is None else vectors)
        for start in range(0, count, step):
            yield np.arange(start, min(start + step, count)) if vectors is None else vectors[start : start + step]

    def _actual(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Some vectors, and the device's bits for them."""
        return ((vectors, self.case.as_outputs(self.results.bits[vectors])) for vectors in self.chunks())

    def outputs(self, vectors: np.ndarray) -> SeenOutputs:
        case, results = self.case, self.results
        expected, actual, defined = (
            case.as_outputs(x[vectors]) for x in (case.arrays["d"], results.bits, case.defined)
        )
        unknown = np.zeros_like(defined) if results.unknown is None else case.as_outputs(results.unknown[vectors])
        return SeenOutputs(vectors, expected, actual, defined, unknown)

    @cached_property
    def nan(self) -> int | None:
        """The device's NaN, if it has only one. Suspects are then tried with it, whatever their own is."""
        found: set[int] = set()
        for _, actual in self._actual():
            found.update(np.unique(actual[is_nan(self.format, actual)]).tolist())
            if len(found) > 1:
                return None
        return found.pop() if found else None

    def differ(self, model: np.ndarray, actual: np.ndarray) -> np.ndarray:
        return is_wrong(model, actual, self.format, self.op.evidence.arithmetic.unknown, self.ignore)

    def differ_once(self, model: int, actual: int) -> bool:
        if model == actual:
            return False
        model_bits, actual_bits = np.array([[model], [actual]], self.format.bits_dtype)
        return bool(self.differ(model_bits, actual_bits)[0])

    def sample(self, vectors: np.ndarray, count: int, wrong: bool) -> list[SeenOutput]:
        """Up to `count` wrong outputs, or right ones, spread over these vectors."""
        vectors = _spread(vectors, max(1, min(count, SAMPLED_OUTPUTS // self.case.outputs_each)))
        if not len(vectors):
            return []
        seen = self.outputs(vectors)
        return list(seen.at(_spread(np.flatnonzero(seen.is_wrong == wrong), count), self.case.outputs(vectors)))

    def agrees(self, unit: Arithmetic, seen: SeenOutput) -> bool:
        bits = seen.dot.through(unit)
        if bits == seen.actual:
            return True
        with_devices_nan = with_nan(self.format, np.array(bits, self.format.bits_dtype), self.nan)
        return not self.differ_once(int(with_devices_nan), seen.actual)

    def confirmed(self, suspect: Neighbour, sample: list[SeenOutput]) -> Neighbour | None:
        """The suspect, with the device's NaN if it needs that, provided that it gives every result.

        The sample goes first, plainly, since most suspects fail at once and compiling one takes far longer.
        """
        if not all(self.agrees(suspect.unit, seen) for seen in self.counterexamples + sample):
            return None
        needs_nan = False
        for which, actual in self._actual():
            outputs = self.case.outputs(which)
            model = results_of(suspect.unit, outputs)
            wrong = np.flatnonzero(self.differ(with_nan(self.format, model, self.nan), actual))
            if len(wrong):
                self.counterexamples.append(SeenOutput(outputs.dot(wrong[0]), int(actual.flat[wrong[0]])))
                return None
            needs_nan |= bool(self.differ(model, actual).any())
        return giving_nan(suspect, self.nan) if needs_nan and self.nan else suspect


def _spread(numbers: np.ndarray, count: int) -> np.ndarray:
    """At most `count` of them, evenly spaced."""
    return numbers if len(numbers) <= count else numbers[np.arange(count) * len(numbers) // count]
