"""From a comparison and its diagnosis to the fields of a report."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np

from emu.internal import float_mode
from golden.checking import wording
from golden.checking.blind_spots import blind_spots
from golden.checking.emulation.float_estimate import product_tiles, summation_bound
from golden.checking.emulation.kernel import EmulatedKernel
from golden.checking.emulation.rounding_bound import RoundingBound
from golden.checking.emulation.tilewise import Window, by_tiles
from golden.checking.engine.diagnosis import Diagnosis
from golden.checking.engine.focus import Focus
from golden.checking.engine.investigation import Investigation
from golden.checking.hypotheses import HYPOTHESES, LAST_RESORTS, UNDER_ROUNDING
from golden.checking.hypotheses.epilogue import output_rounding
from golden.checking.schedules.search import Way

PRINTED = "The result came as decimal text too short to fix its bits, which proves less than bits do."
AS_ZERO = "Most outputs print as zero, so an output that was never written would agree too. Print more digits."
ROUNDED = "Rounding the output hides most of the order of work, so other orders may give the same bits."
NOT_CLOSE = 'This is more than a reordering does, so accept="rounding" does not pass it either.'
ASSUMED = "This arithmetic is only assumed, so a difference may be the model's: "
NAN_ONLY = "Only the signs or payloads of NaNs differ."
FEW_OUTPUTS = 16  # that differ, below which a report says how few bear on what it found
MOST_LEADS = 2
ROUNDING_KINDS = ("precision", "other-target")  # of causes that a close result may have


def judge(
    case: Investigation, *, strict: bool, accept: str = "bits", rebuild: Callable[[Way], EmulatedKernel] | None = None
) -> tuple[dict[str, Any], Way | None]:
    """With `strict`, no other schedule than the one asked for is ok, unless rounding is accepted."""
    with float_mode.ieee_mode():
        count, is_text = int(np.count_nonzero(case.wrong)), case.outcome.low is not None
        notes = _caveats(case)
        outputs = wording.count(case.wrong.size, "output")
        agreement = f"{case.wrong.size:,} of {outputs} {'agrees' if case.wrong.size == 1 else 'agree'}"
        agreement += " in every printed digit" if is_text else " in every bit"
        if not count:
            return _fields(True, "consistent" if is_text else "exact", f"{agreement}.", notes), None

        case = case.with_any_nan()
        is_close = cache(partial(_is_close, case))
        if accept == "rounding" and is_close():
            diagnosis = Diagnosis(case, UNDER_ROUNDING, (), rebuild)
        else:
            diagnosis = Diagnosis(case, HYPOTHESES, LAST_RESORTS, rebuild)
        diagnosis.run()
        differ = f"{count:,} of {outputs} {'differs' if count == 1 else 'differ'}"
        if not diagnosis.way or diagnosis.causes or diagnosis.left.any():
            passes_as_rounding = None
            if case.may_reorder:
                passes_as_rounding = all(cause.kind in ROUNDING_KINDS for cause in diagnosis.causes) and is_close()
            if passes_as_rounding and accept == "rounding":
                return _close(case, diagnosis, differ, notes), None
            return _failure(case, diagnosis, count, differ, notes, passes_as_rounding), diagnosis.way

        asked = "the one that was given" if strict else "the default"
        summary = f"{agreement}, under another order of work than {asked} (under that, {differ})."
        if case.kernel.output.bits < 32 or is_text:
            notes.append(ROUNDED)
        notes += _doubts_of_order(case, diagnosis, count)
        within_rounding = is_close() if strict else None
        ok = not strict or (accept == "rounding" and is_close())
        verdict = "reordered"
        if is_text:
            verdict = "consistent" if ok else "mismatch"
        return _fields(ok, verdict, summary, notes) | {"within_rounding": within_rounding}, diagnosis.way


def _is_close(case: Investigation) -> bool:
    if not case.wrong.any():
        return True
    return RoundingBound(case.kernel).covers(case.outcome, case.expected, case.wrong, Focus(case.wrong).probe)


def _caveats(case: Investigation) -> list[str]:
    """What even full agreement would not have shown."""
    outcome, notes = case.outcome, blind_spots(case.kernel, case.expected)
    if outcome.low is None:
        return notes
    zero = np.zeros((), outcome.bits.dtype)
    printed_as_zero = by_tiles(case.shape, lambda tile: outcome[tile].agrees(zero) & (case.ours[tile] != 0))
    if printed_as_zero.mean() >= 0.5:
        notes.append(AS_ZERO)
    return [PRINTED, *notes]


def _doubts_of_order(case: Investigation, diagnosis: Diagnosis, count: int) -> list[str]:
    """One of hundreds of orders may well flip the same few last bits as a fault does."""
    if count >= FEW_OUTPUTS:
        return []
    notes = [f"{_only(count)} on this order, one of hundreds that are tried, so it may fit by chance."]
    rivals = diagnosis.rivals(case, [output_rounding.propose])[:MOST_LEADS]
    return notes + [
        f"A fault gives the same bits: {words}. A larger product would tell them apart." for words in rivals
    ]


def _only(count: int) -> str:
    return f"Only {wording.count(count, 'output')} {'bears' if count == 1 else 'bear'}"


def _close(case: Investigation, diagnosis: Diagnosis, differ: str, caveats: list[str]) -> dict[str, Any]:
    summary = f"{differ}, none by more than this unit's own reorderings cause. No order that was tried gives the bits."
    notes = [f"This gives the bits, and stays within that bound: {cause.message}" for cause in diagnosis.causes]
    notes += _weak_fits(case, diagnosis)
    if (evidence := case.kernel.op.evidence.arithmetic) == "assumed":
        notes.append(f"{ASSUMED}{evidence.source}.")
    return _fields(True, "close", summary, notes + caveats) | {"within_rounding": True}


def _failure(
    case: Investigation, diagnosis: Diagnosis, count: int, differ: str, caveats: list[str], is_close: bool | None
) -> dict[str, Any]:
    evidence, beyond = case.kernel.op.evidence.arithmetic, 0 if is_close else _beyond_bound(case)
    if not beyond:
        extent = "none"
    elif beyond == count and count > 1:
        extent = "all"
    else:
        extent = f"{beyond:,}"
    summary = f"{differ}, {extent} by more than any order of summation could cause."
    notes = _findings(case, diagnosis)
    if evidence == "assumed":
        notes.append(f"{ASSUMED}{evidence.source}.")
    notes += caveats
    if is_close is not None:
        notes.append(_would_be_close(case, diagnosis) if is_close else NOT_CLOSE)
    verdict = "inconclusive" if evidence == "assumed" and not beyond else "mismatch"
    found = {"beyond_bound": beyond, "causes": diagnosis.causes, "within_rounding": is_close}
    return _fields(False, verdict, summary, notes) | found


def _would_be_close(case: Investigation, diagnosis: Diagnosis) -> str:
    note = (
        'The errors are as small as a reordering\'s, so with accept="rounding" (--accept rounding) this would be close.'
    )
    if case.kernel.epilogue.activation not in (None, "relu"):
        return f"{note} An activation's last bits vary with the library."
    if diagnosis.causes:
        return note
    return f"{note} Atomic additions, or tiles that each split K in their own way, follow no single schedule."


def _fields(ok: bool, verdict: str, summary: str, notes: list[str]) -> dict[str, Any]:
    return {"ok": ok, "verdict": verdict, "summary": summary, "notes": notes}


def _beyond_bound(case: Investigation) -> int:
    """How many outputs no order of summation could have moved so far."""
    return sum(_beyond_in(case, window) for window in product_tiles(case.kernel) if case.wrong[window].any())


def _beyond_in(case: Investigation, window: Window) -> int:
    kernel, outcome = case.kernel.cut(*window), case.outcome[window]
    ours, theirs = case.ours[window], case.theirs[window]
    residual = theirs - ours
    bound = summation_bound(kernel, ours) + outcome.width
    rounds_to_integer = kernel.working.is_float and not kernel.output.is_float
    within = np.abs(residual) <= (bound + 1 if rounds_to_integer else bound)
    if not np.isfinite(residual).all():  # where a sum can overflow, the order decides whether it does
        largest = min(kernel.output.largest, kernel.op.d.format.largest)
        finite = np.where(np.isfinite(ours), ours, theirs)
        within = np.where(np.isfinite(residual), within, np.isfinite(bound) & (np.abs(finite) + bound > largest))
    if outcome.unknown is not None:
        within &= ~outcome.unknown
    return int(np.count_nonzero(case.wrong[window] & ~within))


def _weak_fits(case: Investigation, diagnosis: Diagnosis) -> list[str]:
    few = _only(int(np.count_nonzero(diagnosis.left)))
    return [
        f"{few} on it, which is too little to name a cause, but this gives every bit: {words}."
        for words in list(dict.fromkeys(diagnosis.weak_fits))[:MOST_LEADS]
    ]


def _findings(case: Investigation, diagnosis: Diagnosis) -> list[str]:
    notes, left, unknown = [], diagnosis.left, case.outcome.unknown
    if unknown is not None and unknown.any():
        notes.append(f"x or z digits stand in {wording.count(int(unknown.sum()), 'output')}: {case.region(unknown)}.")
        left = left & ~unknown
    if not case.wrong.any():
        notes.append(NAN_ONLY)
    elif len({(cause.region, cause.outputs) for cause in diagnosis.causes}) < len(diagnosis.causes):
        notes.append("More than one cause gives the same bits, and these inputs cannot tell them apart.")
    notes += diagnosis.other_readings
    if diagnosis.causes and (most := max(cause.outputs for cause in diagnosis.causes)) < FEW_OUTPUTS:
        notes.append(f"{_only(most)} on the cause. A larger product would make it surer.")
    if not left.any():
        return notes
    if diagnosis.causes or diagnosis.way:
        notes.append(
            f"Nothing that was tried accounts for {wording.count(int(left.sum()), 'output')}: {case.region(left)}."
        )
    elif diagnosis.weak_fits:
        notes += _weak_fits(case, diagnosis)
    else:
        tried = "schedule or fault" if case.may_reorder else "fault"
        notes.append(f"No {tried} that was tried gives these bits, so no cause is named.")
    notes += [
        f"One fault comes close but does not give the bits, so it is only a lead: {words}."
        for words in diagnosis.near_misses
    ]
    return notes
