"""What can always be said of wrong results: their classes, the smallest of each, and the unit that comes closest."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from emu import Instruction
from emu.arithmetic import Family
from emu.internal import ArrayRunner
from golden.bringup.stimulus.outputs import DotBatch, bits_of_dots, of_dots
from golden.bringup.verifying.device import Device, SeenOutput
from golden.comparison import CLASSES, classes_of
from golden.suspects.family_search import search_families
from golden.suspects.fitting import Fitter
from golden.suspects.other_targets import formats_of, units_for

UNKNOWN = "unknown"  # the class of a result with x or z digits
FIT_WORK = 3000  # units tried, times their products
LEAST_TRIALS = 150
FIT_ROUNDS = 3
NEW_MISSES = 40  # of each class, that join the sample after a round
LEAST_GAIN = 0.03  # of the sampled failures: a change that mends fewer is taken for luck


class FailureSurvey(NamedTuple):
    classes: dict[str, int]
    smallest: list[tuple[str, SeenOutput]]  # with their classes, fewest terms first
    raised: int  # a mask of the bits that some failure has as 1 in the place of 0
    lowered: int  # and the reverse

    @property
    def total(self) -> int:
        return sum(self.classes.values())


def survey(device: Device, unit: Family | None = None, each: int = 1) -> FailureSurvey:
    """Of all the outputs that are not those of this unit, or of the case. `each` of a class are kept."""
    names, case = (*CLASSES, UNKNOWN), device.case
    counts: Counter[int] = Counter()
    kept: dict[int, list[tuple[int, SeenOutput]]] = {}
    raised = lowered = 0
    for vectors in device.chunks(None if unit else device.failing):
        outputs, seen = case.outputs(vectors), device.outputs(vectors)
        if unit:
            seen = seen._replace(expected=ArrayRunner(*outputs).through(unit))
        wrong = np.flatnonzero(device.differ(seen.expected, seen.actual) if unit else seen.is_wrong)
        expected, actual, unknown = (x.ravel()[wrong] for x in (seen.expected, seen.actual, seen.unknown))
        classes = np.where(unknown, names.index(UNKNOWN), classes_of(expected, actual, device.format))
        raised |= int(np.bitwise_or.reduce(actual & ~expected))
        lowered |= int(np.bitwise_or.reduce(expected & ~actual))
        sizes = _sizes(device.op, outputs).ravel()[wrong]
        counts.update(classes.tolist())
        for number in np.unique(classes).tolist():
            own = np.flatnonzero(classes == number)
            least = own[np.argsort(sizes[own], kind="stable")[:each]]
            found = zip(sizes[least].tolist(), seen.at(wrong[least], outputs), strict=True)
            kept[number] = sorted([*kept.get(number, []), *found], key=lambda pair: pair[0])[:each]
    ranked = sorted(((size, names[x], seen) for x in kept for size, seen in kept[x]), key=lambda found: found[0])
    classes_found = {names[x]: counts[x] for x in sorted(counts)}
    return FailureSurvey(classes_found, [(name, seen) for _, name, seen in ranked], raised, lowered)


def _sizes(op: Instruction, outputs: DotBatch) -> np.ndarray:
    """For each output, a number that orders it by its non-zero terms, and then by the other bits that are set."""
    factors, c = outputs

    def is_live(name: str, bits: np.ndarray) -> np.ndarray:
        format = op.operands[name].format
        return np.asarray((bits & (format.sign_bit - 1) if format.is_float else bits) != 0)

    def meetings(a: np.ndarray, b: np.ndarray) -> np.ndarray:
        if op.sparsity and factors.index is not None:
            spread = np.zeros((*a.shape[:2], b.shape[1]), bool)
            np.put_along_axis(spread, op.sparsity.columns(factors.index), a, axis=2)
            a = spread
        return (a.astype(np.float32) @ b.astype(np.float32)).astype(np.int64)

    k = factors.a.shape[2]
    terms = meetings(is_live("a", factors.a), is_live("b", factors.b)) + is_live("c", c)
    set_anywhere = k - meetings(factors.a == 0, factors.b == 0) + (c != 0)
    return np.asarray(terms * (k + 2) + set_anywhere)


def closest_unit(
    device: Device, unit: Family, failures: list[SeenOutput], passes: list[SeenOutput]
) -> tuple[Family, FailureSurvey] | None:
    """The unit found that misses the fewest of all results, and what it misses. None if it is the case's own."""
    sample, k = [*failures, *passes, *device.counterexamples], len(failures[0].dot.a)
    starts = units_for(formats_of(unit), k)
    best, fit = None, unit
    for _ in range(FIT_ROUNDS):
        actual = np.array([seen.actual for seen in sample], device.format.bits_dtype)
        batch = of_dots(bits_of_dots(device.op, [seen.dot for seen in sample]))
        fitter = Fitter(*batch, actual, device.differ, max(LEAST_TRIALS, FIT_WORK // k), device.op)
        own = fitter.descend(fit)
        other = search_families(fitter, own, starts)
        fit = other if 2 * fitter.misses(other) < fitter.misses(own) else own  # another design must be far better
        fit = fitter.simplified(fit, unit, int(LEAST_GAIN * len(failures)) if fitter.misses(fit) else 0)
        if fit == unit:
            break
        left = survey(device, fit, NEW_MISSES)
        if best and left.total >= best[1].total:
            break
        best = fit, left
        if left.total <= fitter.misses(fit):  # the sample already holds all that it misses
            break
        sample += [seen for _, seen in left.smallest]
    return best
