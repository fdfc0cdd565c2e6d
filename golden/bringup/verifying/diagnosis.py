"""An account of a device's wrong results: where they are, what they have in common, and what would cause them."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np

from emu.arithmetic import Arithmetic
from emu.integers import ceil_div
from emu.internal import ArrayRunner, as_built_in
from golden.bringup.cases.vectors import Case, Vectors
from golden.bringup.coverage.observation import bins_of
from golden.bringup.reporting.findings import DeviceBehaviour, FailingBin, PartialFit
from golden.bringup.stimulus.outputs import Dot, bits_of_dots, of_dots
from golden.bringup.stimulus.unit_profile import UnitProfile
from golden.bringup.verifying import shrinking, triage, unit_search, wording
from golden.bringup.verifying.device import Device, SeenOutput
from golden.bringup.verifying.results_file import DeviceResults
from golden.checking import check_registers
from golden.comparison import wrong_bits
from golden.suspects.neighbours import Neighbour, as_neighbour

SAMPLE_STEPS = 400  # of wrong outputs, and of right ones, whose bins are counted
SCREEN = 24  # of each, that a suspect must get right before it is compiled
SHOWN = 6
SHRUNK = 8  # failures that are shrunk against an explanation, those with the fewest terms first
MOST_LEFT = 0.9  # a fit that leaves a greater share of the failures says nothing
FEWEST_ALIKE = 4  # failures, for what they share to be worth a note
MAX_LAG = 16  # vectors by which a pipeline's results may be out of step
CHECKED_OUTPUTS = 1 << 12  # given to `check_registers`

STALE = "The saved results are not those that this unit now gives. Generate the case again."
UNDRIVEN = "No arithmetic gives x or z. Look for a register that is not reset or not driven."
SHRINK = "To cut the failures down on the device, run the vectors that --follow-up writes, or call golden.shrink."
AMBIGUOUS = "These vectors cannot tell the explanations apart; they may be one behaviour, or more vectors may."


def diagnose(device: Device, *, search: bool = True) -> dict[str, Any]:
    """The fields of a Verification that say why. Without `search`, no cause is looked for."""
    case, results, failing, unit = device.case, device.results, device.failing, device.op.arithmetic
    failures, passes = _samples(device, failing)
    surveyed = triage.survey(device)
    found: dict[str, Any] = {
        "failures": [wording.as_failure(case, seen) for seen in failures[:SHOWN]],
        "classes": surveyed.classes,
        "smallest_failures": wording.as_examples(case, surveyed.smallest),
    }
    if not search:
        return found
    if any(device.differ_once(seen.expected, seen.dot.through(unit)) for seen in _thinned(failures)):
        return found | {"notes": [STALE]}
    if slips := list(_slips(case, results)):
        return found | {"explanations": slips}
    found["bins"] = _failing_bins(device, failures, passes)
    if results.unknown is not None and (results.unknown & case.defined).any():
        return found | {"notes": [UNDRIVEN]}

    built_in = as_built_in(unit)
    if built_in and (suspects := unit_search.explanations(device, built_in, _thinned(failures), _thinned(passes))):
        return found | _explained(device, suspects, failures)
    if built_in and (closest := triage.closest_unit(device, built_in, failures, passes)):
        suspect, left = as_neighbour(built_in, closest[0]), closest[1]
        if not left.total:
            return found | _explained(device, [suspect], failures)
        if left.total <= MOST_LEFT * surveyed.total:
            found["partial_fit"] = PartialFit(
                message=f"the device {suspect.behaviour}",
                changes=suspect.changes,
                arithmetic=suspect.unit,
                leaves=left.total,
                classes=left.classes,
                smallest_failures=wording.as_examples(case, left.smallest),
            )
    searched = "No neighbouring arithmetic gives every result." if built_in else "A Python unit has no neighbours."
    notes = [*_one_bit(surveyed), f"{searched} The bins show what the failures have in common."]
    if "followed_up" not in case.header:
        notes.append(SHRINK)
    if isinstance(case, Case) and device.op.lanes:
        notes += _register_faults(case, results, failing)
    return found | {"notes": notes}


def _one_bit(surveyed: triage.FailureSurvey) -> list[str]:
    """A fault after the arithmetic, such as a stuck bit of the result's bus."""
    mask = surveyed.raised | surveyed.lowered
    if mask.bit_count() != 1 or surveyed.total < FEWEST_ALIKE:
        return []
    stuck = "" if surveyed.raised and surveyed.lowered else f", which is always {int(bool(surveyed.raised))} in them"
    return [f"The failures differ only in bit {mask.bit_length() - 1} of the result{stuck}."]


def _samples(device: Device, failing: np.ndarray) -> tuple[list[SeenOutput], list[SeenOutput]]:
    """Some wrong outputs, and some right ones."""
    case = device.case
    k = case.outputs(slice(1)).factors.a.shape[2]
    count = max(SCREEN, SAMPLE_STEPS * device.op.arithmetic.depth // k)
    with_right_outputs = np.arange(len(case))
    if case.outputs_each == 1:
        with_right_outputs = np.setdiff1d(with_right_outputs, failing)
    return device.sample(failing, count, wrong=True), device.sample(with_right_outputs, count, wrong=False)


def _thinned(sample: list[SeenOutput]) -> list[SeenOutput]:
    return sample[:: max(1, ceil_div(len(sample), SCREEN))]


def _explained(device: Device, suspects: list[Neighbour], failures: list[SeenOutput]) -> dict[str, Any]:
    model = suspects[0].unit
    return {
        "explanations": [
            DeviceBehaviour(message=f"the device {each.behaviour}", changes=each.changes, arithmetic=each.unit)
            for each in suspects
        ],
        "smallest": wording.as_example(device.op, _shrunk(device, model, failures)),
        "notes": [AMBIGUOUS] if len(suspects) > 1 else [],
    }


def _shrunk(device: Device, model: Arithmetic, failures: list[SeenOutput]) -> SeenOutput:
    """Of these failures, with terms made zero, the one with the fewest terms that tells `model` from the unit."""
    op = device.op

    def tells(bits: dict[str, np.ndarray]) -> np.ndarray:
        runner = ArrayRunner(*of_dots(bits))
        return device.differ(runner.through(op.arithmetic), runner.through(model)).ravel()

    def size(dot: Dot) -> int:
        return len(wording.terms_in(op, dot))

    fewest = sorted((seen.dot for seen in failures), key=size)[:SHRUNK]
    smaller = of_dots(shrinking.with_fewest_terms(bits_of_dots(op, fewest), tells))
    dot = min(map(smaller.dot, range(len(fewest))), key=size)
    return SeenOutput(dot, actual=dot.through(model), expected=dot.through(op.arithmetic))


def _slips(case: Vectors, results: DeviceResults) -> Iterator[DeviceBehaviour]:
    """Faults of the testbench, in which the results are right but not as the case holds them."""
    expected, defined, bits = case.arrays["d"], case.defined, results.bits
    unknown = np.zeros_like(bits) if results.unknown is None else results.unknown

    def match(ours: slice, theirs: slice, actual: np.ndarray) -> bool:
        return not wrong_bits(expected[ours], actual[theirs], defined[ours], unknown[theirs]).any()

    if match(slice(None), slice(None), bits.byteswap()):
        yield DeviceBehaviour(message="each word of the results has its bytes in the other order")
    for lag in range(1, min(MAX_LAG, len(case) // 4) + 1):
        head, tail = slice(-lag), slice(lag, None)
        vectors = "1 vector" if lag == 1 else f"{lag} vectors"
        for ours, theirs, when in ((head, tail, "late"), (tail, head, "early")):
            if match(ours, theirs, bits):
                yield DeviceBehaviour(
                    message=f"the results are right but {vectors} {when}; check the pipeline's latency"
                )


def _register_faults(case: Case, results: DeviceResults, failing: np.ndarray) -> list[str]:
    """Misplaced lanes and misread formats, as `check_registers` finds them in the first failing tiles."""
    part = case.take(failing[: max(1, CHECKED_OUTPUTS // case.outputs_each)])
    registers = (part.a_regs, part.b_regs, part.c_regs, results.bits[failing[: len(part)]])
    report = check_registers(case.instruction, *registers, **part.extras)
    return [f"In the first {len(part):,} failing tiles ({cause.kind}): {cause.message}" for cause in report.causes]


def _failing_bins(device: Device, failures: list[SeenOutput], passes: list[SeenOutput]) -> list[FailingBin]:
    """The bins that hold the most of the failures and the least of the rest."""
    profile = UnitProfile.of_one_step(device.op)
    failing = Counter(name for seen in failures for name in bins_of(profile, seen.dot))
    passing = Counter(name for seen in passes for name in bins_of(profile, seen.dot))
    bins = [
        FailingBin(name=name, failing=hits / len(failures), passing=passing[name] / max(len(passes), 1))
        for name, hits in sorted(failing.items())
    ]
    ranked = sorted(bins, key=lambda each: each.passing - each.failing)
    return [each for each in ranked[:SHOWN] if each.failing > each.passing]
