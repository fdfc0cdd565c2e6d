"""Part of D still holds what the buffer held before: one value all over (a fill), or C.

The commonest value among the wrong outputs is taken for the fill. Most of this file rules out the other ways in which
many outputs come to be equal: overflow, saturation, constant inputs, and rounding.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache

import numpy as np

from emu.errors import listing
from golden.checking import wording
from golden.checking.emulation.float_estimate import addend
from golden.checking.emulation.kernel import converted
from golden.checking.emulation.tilewise import Derived, Values, tiles
from golden.checking.engine.focus import Focus, closure
from golden.checking.engine.investigation import Investigation
from golden.checking.engine.proposals import USUAL_EVIDENCE, FaultyResult
from golden.checking.tally import decimal, hexadecimal

# Bits of evidence. Zero, NaN and C are what buffers do hold, so they need less than an arbitrary value.
USUAL_FILL_EVIDENCE, C_EVIDENCE = 8, 12
SAMPLE = 256  # of the expected outputs, in which a value is looked for
LAST_BITS = 2


def propose(case: Investigation, focus: Focus) -> Iterator[FaultyResult]:
    unknown = case.outcome.unknown
    if unknown is not None and unknown[focus.probe].any():
        return
    yield from _holding_a_fill(case, focus)
    yield from _holding_c(case, focus)


def _holding_a_fill(case: Investigation, focus: Focus) -> Iterator[FaultyResult]:
    format = case.outcome.format
    fills, counts = np.unique(case.outcome.bits[focus.probe], return_counts=True)
    fill = fills[counts.argmax()]
    value, before = float(case.as_real(np.array([fill]))[0]), np.broadcast_to(fill, case.shape)
    if case.outcome[focus.probe].agrees(before[focus.probe]).mean() < 0.5:
        return
    if value != 0 and _differs_in_last_bits(case, focus, fill):
        return
    is_usual = _is_zero_or_fresh_nan(case, value)
    if not is_usual and (not _stands_apart(case, focus, fill, value) or _is_overflow(case, focus, value)):
        return
    held = "zero" if value == 0 else f"{decimal(fill, format)} ({hexadecimal(fill, format)})"
    # Constant inputs make any fault look like a fill.
    is_likely = is_usual or _is_memset(case, fill) or case.outputs_vary
    fault = _keeping(case, before, held, USUAL_FILL_EVIDENCE if is_usual else USUAL_EVIDENCE, is_likely)
    yield replace(fault, note=_other_reading(case, focus, value))


def _other_reading(case: Investigation, focus: Focus, value: float) -> str | None:
    """How a kernel that does write these outputs could come to the same."""
    if np.isnan(value):
        return "A NaN in an operand gives the same, even one in the padding past K that is only multiplied by zero."
    if value != 0:
        return None
    readings = []
    if not np.any(addend(case.kernel, focus.probe)):
        readings.append("an operand that was read as zeros there")
    if (case.ours[focus.probe] < 0).all():
        readings.append("a ReLU")
    return f"The same zeros could come from {listing(readings)}." if readings else None


def _holding_c(case: Investigation, focus: Focus) -> Iterator[FaultyResult]:
    c, c_format, format = case.kernel.arrays.get("c"), case.kernel.c_format, case.outcome.format
    if c is None or (c_format.is_float and not format.is_float):
        return
    sample = c[focus.probe]
    if sample.any() and case.outcome[focus.probe].agrees(converted(sample, c_format, format)).mean() >= 0.5:
        yield _keeping(
            case, Derived(c.shape, lambda where: converted(c[where], c_format, format)), "C", C_EVIDENCE, True
        )


def _differs_in_last_bits(case: Investigation, focus: Focus, fill: np.generic) -> bool:
    """Whether the outputs that hold it were expected to be nearly that anyway."""
    holds_fill = case.outcome.bits[focus.probe] == fill
    expected = case.expected.view(fill.dtype)[focus.probe][holds_fill]
    return bool(np.median(expected ^ fill) < 1 << LAST_BITS)


def _is_zero_or_fresh_nan(case: Investigation, value: float) -> bool:
    """A NaN beside infinities is more likely to have come from them."""
    return value == 0 or bool(
        np.isnan(value) and not any(np.isinf(case.theirs[tile]).any() for tile in tiles(case.shape))
    )


def _is_memset(case: Investigation, fill: np.generic) -> bool:
    """One byte over and over, such as 0xcdcdcdcd."""
    return case.outcome.format.bits > 8 and len(set(fill.tobytes())) == 1


def _stands_apart(case: Investigation, focus: Focus, fill: np.generic, value: float) -> bool:
    """Whether it is unlike what this product gives."""
    if _is_memset(case, fill):
        return True
    if case.outputs_vary and fill not in case.expected.view(fill.dtype)[case.anywhere(SAMPLE)]:
        return True
    expected = case.ours[focus.probe][0]
    return bool(abs(value - expected) >= abs(expected) / 2)


def _is_overflow(case: Investigation, focus: Focus, value: float) -> bool:
    """Overflow and saturation leave the format's limit here and there, and not in whole rows and columns."""
    format = case.outcome.format
    return format.is_float and abs(value) >= format.largest and not focus.mask[closure(focus.mask)].all()


def _keeping(case: Investigation, before: Values, held: str, least_evidence: int, is_likely: bool) -> FaultyResult:
    """The expected result, but with `before` wherever that is what a wrong output holds."""

    def refuted() -> np.ndarray:
        differs = case.outcome.disagreeing(before)
        differs &= case.wrong
        return differs

    def message() -> str:
        differs = case.outcome.disagreeing(before)
        kept = case.wrong > differs
        rectangle = closure(kept)
        kept = kept if np.any(differs, where=rectangle) else rectangle  # some were expected to hold it anyway
        region, count = case.exact_region(kept), int(np.count_nonzero(kept))
        if region is None:
            return f"D was never written: every output still holds {held}"
        were = "was never written, and still holds" if count == 1 else "were never written, and still hold"
        return f"{wording.count(count, 'output')} {were} {held}: {region}"

    return FaultyResult(
        kind="unwritten",
        message=cache(message),
        refuted=refuted,
        least_evidence=least_evidence,
        is_fallback=not is_likely,
    )
