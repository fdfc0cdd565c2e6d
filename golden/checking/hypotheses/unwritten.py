"""Part of D still holds what the buffer held before."""

from collections.abc import Iterator

import numpy as np

from golden.checking import wording
from golden.checking.emulation.kernel import converted
from golden.checking.engine.investigation import Focus, Investigation, closure
from golden.checking.engine.proposals import ChangedKernel
from golden.checking.tally import decimal, hexadecimal


def propose(case: Investigation, focus: Focus) -> Iterator[ChangedKernel]:
    outcome, probe, format = case.outcome, focus.probe, case.outcome.format
    if outcome.unknown is not None and outcome.unknown[probe].any():
        return
    fills, counts = np.unique(outcome.bits[probe], return_counts=True)
    fill = fills[counts.argmax()]
    value = float(case.as_real(np.array([fill]))[0])
    is_usual = value == 0 or (format.is_float and np.isnan(value) and not np.isinf(case.theirs).any())
    # Overflow, saturation and constant inputs also give one value everywhere.
    is_limit = format.is_float and abs(value) >= format.largest
    is_pattern = len(set(fill.tobytes())) == 1 and format.bits > 8
    is_strange = not np.isin(fill, case.expected.view(fill.dtype)[case.anywhere(256)]) and case.entropy > 1
    is_apart = is_pattern or is_strange or abs(value - case.ours[probe][0]) >= abs(case.ours[probe][0]) / 2
    is_last_bits = (
        np.median(case.expected.view(fill.dtype)[probe][outcome.bits[probe] == fill] ^ fill) < 4 and value != 0
    )
    if not is_last_bits and (is_usual or (is_apart and (not is_limit or focus.mask[closure(focus.mask)].all()))):
        is_likely = is_usual or is_pattern or case.entropy > 1  # constant inputs make any fault look like a fill
        held = "zero" if value == 0 else f"{decimal(fill, format)} ({hexadecimal(fill, format)})"
        yield _keeping(case, np.broadcast_to(fill, outcome.bits.shape), held, 8 if is_usual else 40, is_likely)
    if "c" in case.kernel.arrays and (format.is_float or not case.kernel.op.c.format.is_float):
        c, c_format = case.kernel.arrays["c"], case.kernel.op.c.format
        if outcome[probe].agrees(converted(c[probe], c_format, format)).mean() >= 0.5 and c[probe].any():
            yield _keeping(case, converted(c, c_format, format), "C", 12, True)


def _keeping(case: Investigation, before: np.ndarray, held: str, least_evidence: int, is_likely: bool) -> ChangedKernel:
    kept = case.outcome.agrees(before) & case.wrong
    rectangle = closure(kept)
    kept = rectangle if case.outcome.agrees(before)[rectangle].all() else kept
    result = np.where(kept, before, case.expected.view(before.dtype)).view(case.expected.dtype)

    def message() -> str:
        if kept.all():
            return f"D was never written: every output still holds {held}"
        count = int(kept.sum())
        were = "was never written, and still holds" if count == 1 else "were never written, and still hold"
        return f"{wording.count(count, 'output')} {were} {held}: {case.region(kept)}"

    return ChangedKernel(
        kind="unwritten",
        message=message,
        result=lambda: result,
        least_evidence=least_evidence,
        is_fallback=not is_likely,
    )
