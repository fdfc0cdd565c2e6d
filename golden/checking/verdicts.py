"""From a comparison and its diagnosis to the fields of a report."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from emu.internal import float_mode
from golden.checking import wording
from golden.checking.blind_spots import blind_spots
from golden.checking.emulation.float_estimate import summation_bound
from golden.checking.engine.diagnosis import Diagnosis
from golden.checking.engine.investigation import Investigation
from golden.checking.schedules.search import Way

PRINTED = "The result came as decimal text too short to fix its bits, which proves less than bits do."
AS_ZERO = "Most outputs print as zero, so an output that was never written would agree too. Print more digits."
ROUNDED = "Rounding the output hides most of the order of work, so other orders may give the same bits."
ASSUMED = "This arithmetic is only assumed, so a difference may be the model's: "


def judge(
    case: Investigation, wrong: np.ndarray, *, strict: bool, recompute: Callable[[Way], np.ndarray] | None = None
) -> tuple[dict[str, Any], Way | None]:
    """`wrong` has what differs under the schedule asked for. With `strict`, no other schedule is ok."""
    with float_mode.ieee_mode():
        outcome, evidence = case.outcome, case.kernel.op.evidence.arithmetic
        count, is_text = int(np.count_nonzero(wrong)), outcome.low is not None
        notes = [PRINTED] * is_text + blind_spots(case.kernel, case.expected)
        agreement = f"{wrong.size:,} of {wording.count(wrong.size, 'output')} agree{'s' * (wrong.size == 1)}"
        agreement += " in every printed digit" if is_text else " in every bit"
        if is_text and (outcome.agrees(np.zeros_like(outcome.bits)) & (case.ours != 0)).mean() >= 0.5:
            notes.append(AS_ZERO)
        if not count:
            return _fields(True, "consistent" if is_text else "exact", f"{agreement}.", notes), None

        # A schedule or a fault is never told by a NaN's payload.
        case = replace(case, outcome=outcome.with_any_nan())
        diagnosis = Diagnosis(case, recompute)
        diagnosis.run()
        differ = f"{count:,} of {wording.count(wrong.size, 'output')} differ{'s' * (count == 1)}"
        if diagnosis.way and not diagnosis.causes and not diagnosis.left.any():
            asked = "the one that was given" if strict else "the default"
            summary = f"{agreement}, under another order of work than {asked} (under that, {differ})."
            notes += [ROUNDED] * (case.kernel.output.bits < 32 or is_text)
            verdict = "reordered" if not is_text else "mismatch" if strict else "consistent"
            return _fields(not strict, verdict, summary, notes), diagnosis.way

        beyond = _beyond_bound(case)
        verdict = "inconclusive" if evidence == "assumed" and not beyond else "mismatch"
        extent = "all" if beyond == count > 1 else f"{beyond:,}" if beyond else "none"
        summary = f"{differ}, {extent} by more than any order of summation could cause."
        notes = _findings(case, diagnosis, beyond) + [f"{ASSUMED}{evidence.source}."] * (evidence == "assumed") + notes
        return _fields(False, verdict, summary, notes) | {
            "beyond_bound": beyond,
            "causes": diagnosis.causes,
        }, diagnosis.way


def _fields(ok: bool, verdict: str, summary: str, notes: list[str]) -> dict[str, Any]:
    return {"ok": ok, "verdict": verdict, "summary": summary, "notes": notes}


def _beyond_bound(case: Investigation) -> int:
    kernel = case.kernel
    bound = summation_bound(kernel, case.estimate, case.ours) + case.outcome.width
    within = np.abs(case.residual) <= bound + (kernel.working.is_float and not kernel.output.is_float)
    if not np.isfinite(case.residual).all():  # where a sum can overflow, the order decides whether it does
        largest = min(kernel.output.largest, kernel.op.d.format.largest)
        finite = np.where(np.isfinite(case.ours), case.ours, case.theirs)
        within = np.where(np.isfinite(case.residual), within, np.isfinite(bound) & (np.abs(finite) + bound > largest))
    if case.outcome.unknown is not None:
        within &= ~case.outcome.unknown
    return int(np.count_nonzero(case.wrong & ~within))


def _findings(case: Investigation, diagnosis: Diagnosis, beyond: int) -> list[str]:
    notes, left, unknown = [], diagnosis.left, case.outcome.unknown
    if unknown is not None and unknown.any():
        notes.append(f"x or z digits stand in {wording.count(int(unknown.sum()), 'output')}: {case.region(unknown)}.")
        left = left & ~unknown
    if not case.wrong.any():
        notes.append("Only the signs or payloads of NaNs differ.")
    elif len({(cause.region, cause.outputs) for cause in diagnosis.causes}) < len(diagnosis.causes):
        notes.append("More than one cause gives the same bits, and these inputs cannot tell them apart.")
    if not left.any():
        return notes
    if diagnosis.causes or diagnosis.way:
        notes.append(
            f"Nothing that was tried accounts for {wording.count(int(left.sum()), 'output')}: {case.region(left)}."
        )
    else:
        tried = "schedule or fault" if case.may_reorder else "fault"
        notes.append(f"No {tried} that was tried gives these bits, so no cause is named.")
    notes += [
        f"One fault comes close but does not give the bits, so it is only a lead: {words}."
        for words in diagnosis.near_misses
    ]
    if not beyond and not diagnosis.causes and case.may_reorder and not case.gross.any():
        notes.append(
            "The errors are as small as a reordering's. Atomic additions, or tiles that each split K in their own way, "
            "follow no single schedule."
        )
    return notes
