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
from golden.checking.hypotheses import HYPOTHESES, LAST_RESORTS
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
        count, is_text = int(np.count_nonzero(wrong)), case.outcome.low is not None
        notes = _caveats(case)
        outputs = wording.count(wrong.size, "output")
        agreement = f"{wrong.size:,} of {outputs} {'agrees' if wrong.size == 1 else 'agree'}"
        agreement += " in every printed digit" if is_text else " in every bit"
        if not count:
            return _fields(True, "consistent" if is_text else "exact", f"{agreement}.", notes), None

        # A schedule or a fault is never told by a NaN's payload.
        case = replace(case, outcome=case.outcome.with_any_nan())
        diagnosis = Diagnosis(case, HYPOTHESES, LAST_RESORTS, recompute)
        diagnosis.run()
        differ = f"{count:,} of {outputs} {'differs' if count == 1 else 'differ'}"
        if not diagnosis.way or diagnosis.causes or diagnosis.left.any():
            return _failure(case, diagnosis, count, differ, notes), diagnosis.way

        asked = "the one that was given" if strict else "the default"
        summary = f"{agreement}, under another order of work than {asked} (under that, {differ})."
        if case.kernel.output.bits < 32 or is_text:
            notes.append(ROUNDED)
        verdict = "reordered"
        if is_text:
            verdict = "mismatch" if strict else "consistent"
        return _fields(not strict, verdict, summary, notes), diagnosis.way


def _caveats(case: Investigation) -> list[str]:
    """What even full agreement would not have shown."""
    outcome, notes = case.outcome, blind_spots(case.kernel, case.expected)
    if outcome.low is None:
        return notes
    printed_as_zero = outcome.agrees(np.zeros_like(outcome.bits)) & (case.ours != 0)
    if printed_as_zero.mean() >= 0.5:
        notes.append(AS_ZERO)
    return [PRINTED, *notes]


def _failure(case: Investigation, diagnosis: Diagnosis, count: int, differ: str, caveats: list[str]) -> dict[str, Any]:
    evidence, beyond = case.kernel.op.evidence.arithmetic, _beyond_bound(case)
    if not beyond:
        extent = "none"
    elif beyond == count and count > 1:
        extent = "all"
    else:
        extent = f"{beyond:,}"
    summary = f"{differ}, {extent} by more than any order of summation could cause."
    notes = _findings(case, diagnosis, beyond)
    if evidence == "assumed":
        notes.append(f"{ASSUMED}{evidence.source}.")
    verdict = "inconclusive" if evidence == "assumed" and not beyond else "mismatch"
    return _fields(False, verdict, summary, notes + caveats) | {"beyond_bound": beyond, "causes": diagnosis.causes}


def _fields(ok: bool, verdict: str, summary: str, notes: list[str]) -> dict[str, Any]:
    return {"ok": ok, "verdict": verdict, "summary": summary, "notes": notes}


def _beyond_bound(case: Investigation) -> int:
    """How many outputs no order of summation could have moved so far."""
    kernel = case.kernel
    bound = summation_bound(kernel, case.estimate, case.ours) + case.outcome.width
    rounds_to_integer = kernel.working.is_float and not kernel.output.is_float
    within = np.abs(case.residual) <= (bound + 1 if rounds_to_integer else bound)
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
