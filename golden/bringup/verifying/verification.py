"""A device's results against golden vectors."""

import os
from typing import Any

import numpy as np

from emu import Error, Instruction
from golden.bringup.cases.archive import PathLike
from golden.bringup.cases.identity import NotRebuilt
from golden.bringup.cases.vectors import Vectors, load
from golden.bringup.verifying import slots, vortex_trace
from golden.bringup.verifying.diagnosis import SHOWN, diagnose
from golden.bringup.verifying.findings import Failure, Verification
from golden.bringup.verifying.results_file import DeviceResults, read_results


def verify(case: Vectors | PathLike, results: Any = None, *, explain: bool = True) -> Verification:
    """Compare every defined bit and, with `explain`, give an account of the failures.

    `results` is an array of bits or the path of a $writememh, raw or .npy file. A recording needs none.
    """
    if not isinstance(case, Vectors | str | os.PathLike):
        raise Error(f"case is {case!r:.100}, but must be generated vectors or the path of saved ones.")
    vectors: Vectors = case if isinstance(case, Vectors) else load(case)
    if results is None and vectors.results is None:
        raise Error("This case is not a recording: it holds no device's results. Give the results too.")
    if isinstance(results, str | os.PathLike):
        return compare(vectors, read_results(results, vectors), explain)
    given = vectors.results if results is None else results
    return compare(vectors, DeviceResults(vectors.result_bits(given)), explain)


def verify_trace(op: Instruction, path: PathLike, *, explain: bool = True) -> Verification:
    """Check each dot product in a trace of Vortex's RTL, which carries its own inputs."""
    return compare(*vortex_trace.as_dots(op, vortex_trace.read_trace(path)), explain)


def compare(case: Vectors, results: DeviceResults, explain: bool) -> Verification:
    described = case.header["instruction"]
    wrong = slots.wrong_slots(case, results.bits, results.unknown)
    failing = np.flatnonzero(wrong.any(axis=1))
    account: dict[str, Any] = {}
    if explain and len(failing):
        try:
            account = diagnose(case, results, failing)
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
