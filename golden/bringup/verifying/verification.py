"""A device's results against golden vectors."""

import os
from dataclasses import replace
from typing import Any

import numpy as np

from emu import Error, Instruction
from golden.bringup.cases.archive import PathLike
from golden.bringup.cases.vectors import Vectors, load
from golden.bringup.reporting.findings import DeviceBehaviour, Failure, Verification
from golden.bringup.traces import pairing
from golden.bringup.traces.format_changes import format_changes
from golden.bringup.traces.vortex_log import VortexLog
from golden.bringup.units.identity import NotRebuilt
from golden.bringup.verifying import slots
from golden.bringup.verifying.device import Device
from golden.bringup.verifying.diagnosis import SHOWN, diagnose
from golden.bringup.verifying.follow_up import next_vectors
from golden.bringup.verifying.results_file import DeviceResults, read_results
from golden.comparison import classes_to_ignore


def verify(case: Vectors | PathLike, results: Any = None, *, explain: bool = True, ignore: Any = ()) -> Verification:
    """Compare every defined bit and, with `explain`, give an account of the failures.

    `results` is an array of bits or the path of a $writememh, raw or .npy file. A recording needs none.
    `ignore` may name "nan_payload" and "zero_sign".
    """
    return compare(*with_results(case, results), explain, classes_to_ignore(ignore))


def follow_up(case: Vectors | PathLike, results: Any = None, *, ignore: Any = ()) -> Any:
    """Vectors to run next: the smallest failures, each with some of its terms left out. The arguments are `verify`'s.

    None if nothing fails, or if the case is itself a follow-up and leaves nothing smaller to try.
    """
    return smaller_vectors(*with_results(case, results), classes_to_ignore(ignore))


def verify_trace(
    op: Instruction, path: PathLike, *, explain: bool = True, ignore: Any = (), lines: Any = None
) -> Verification:
    """Check each dot product in a trace of Vortex, or those that begin within `lines`, which is (first, last)."""
    log = VortexLog(path)
    return compare_log(op, log, pairing.paired(op, log, lines), explain, classes_to_ignore(ignore))


def with_results(case: Vectors | PathLike, results: Any) -> tuple[Vectors, DeviceResults]:
    if not isinstance(case, Vectors | str | os.PathLike):
        raise Error(f"case is {case!r:.100}, but must be generated vectors or the path of saved ones.")
    vectors: Vectors = case if isinstance(case, Vectors) else load(case)
    if not len(vectors):
        raise Error("This case holds no vectors, so there is nothing to verify.")
    if results is None and vectors.results is None:
        raise Error("This case is not a recording: it holds no device's results. Give the results too.")
    if isinstance(results, str | os.PathLike):
        return vectors, read_results(results, vectors)
    return vectors, DeviceResults(vectors.result_bits(vectors.results if results is None else results))


def logged_results(op: Instruction, pairs: pairing.PairedLog) -> tuple[Vectors, DeviceResults]:
    bits = np.array([result.bits for result in pairs.results], np.uint32)
    unknown = np.array([result.unknown for result in pairs.results], np.uint32)
    return pairing.as_dots(op, pairs.entries), DeviceResults(bits, unknown)


def smaller_vectors(case: Vectors, results: DeviceResults, ignore: frozenset[str]) -> Vectors | None:
    results = slots.without_ignored(case, results, ignore)
    failing = np.flatnonzero(slots.wrong_slots(case, *results).any(axis=1))
    return next_vectors(Device(case, results, failing, ignore))


def compare_log(
    op: Instruction, log: VortexLog, pairs: pairing.PairedLog, explain: bool, ignore: frozenset[str]
) -> Verification:
    dots, results = logged_results(op, pairs)
    changes = format_changes(op, pairs) if slots.wrong_slots(dots, *results).any() else None
    report = compare(dots, results, explain, ignore, search=not changes)
    notes, explanations = [*log.notes, *_gap_notes(pairs)], report.explanations
    if changes and changes.left:
        notes.append(f"It seems that {changes.message}. Even so, {changes.left:,} results differ.")
    elif changes:
        explanations = [DeviceBehaviour(message=changes.message)]
    counts = {name: len(getattr(pairs, name)) for name in ("unanswered", "unexpected", "skipped")}
    return replace(report, explanations=explanations, notes=notes + report.notes, **counts)  # type: ignore[arg-type]


def _gap_notes(pairs: pairing.PairedLog) -> list[str]:
    gaps = [
        (pairs.unanswered, "Operations with no answer", "The run was stopped or the log cut, or the unit lost them."),
        (pairs.unexpected, "Results that nothing asked for", "The unit answered twice, or lines were lost."),
        (pairs.skipped, "Results that were not checked", "The log starts after their inputs."),
    ]
    return [f"{what}: {len(lines):,}, from line {lines[0]}. {why}" for lines, what, why in gaps if lines]


def compare(
    case: Vectors, given: DeviceResults, explain: bool, ignore: frozenset[str], search: bool = True
) -> Verification:
    described, results = case.header["instruction"], slots.without_ignored(case, given, ignore)
    wrong = slots.wrong_slots(case, *results)
    failing = np.flatnonzero(wrong.any(axis=1))
    account: dict[str, Any] = {}
    if explain and len(failing):
        try:
            account = diagnose(Device(case, results, failing, ignore), search=search)
        except NotRebuilt as problem:
            account = {"failures": _wrong_slots(case, results, wrong, failing), "notes": [str(problem)]}
    unknown = 0 if results.unknown is None else np.count_nonzero(slots.as_slots(case, results.unknown & case.defined))
    return Verification(
        subject=f"{described['target']} {described['name']}",
        evidence=described["evidence"]["arithmetic"],
        outputs=int(np.count_nonzero(slots.as_slots(case, case.defined))),
        mismatches=int(wrong.sum()),
        unknown=int(unknown),
        failing=failing,
        ignore=sorted(ignore),
        ignored=int(slots.wrong_slots(case, *given).sum() - wrong.sum()) if ignore else 0,
        **account,
    )


def _wrong_slots(case: Vectors, results: DeviceResults, wrong: np.ndarray, failing: np.ndarray) -> list[Failure]:
    """All that can be said without the instruction."""
    expected, actual = slots.as_slots(case, case.arrays["d"]), slots.as_slots(case, results.bits)
    failures = []
    for vector in failing[:SHOWN].tolist():
        slot = int(wrong[vector].argmax())
        place = slots.place_of(case, vector)
        if wrong.shape[1] > 1:
            place += f", slot {slot}"
        failure = Failure(place=place, expected=f"{expected[vector, slot]:#x}", actual=f"{actual[vector, slot]:#x}")
        failures.append(failure)
    return failures
