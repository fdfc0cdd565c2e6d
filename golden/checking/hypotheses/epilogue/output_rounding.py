"""The output is rounded by another rule than to nearest even."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from emu import Format, cast
from emu.formats import BF16, F16
from golden.checking.emulation.kernel import Rounder
from golden.checking.emulation.outcome import spacing, step_at
from golden.checking.engine.focus import Focus
from golden.checking.engine.investigation import Investigation
from golden.checking.engine.proposals import ChangedKernel

# How each rule rounds a number of steps to a whole one.
RULES: dict[str, Rounder] = {
    "with ties away from zero": lambda x: np.trunc(x + np.copysign(0.5, x)),
    "toward zero (truncated)": np.trunc,
    "with ties upward": lambda x: np.floor(x + 0.5),
    "downward": np.floor,
    "upward": np.ceil,
}


def by_rule(rule: str, format: Format, values: np.ndarray) -> np.ndarray:
    """Rounded to the format's precision, in the dtype that they have."""
    wide = values.astype(np.float64)
    step = step_at(wide, format)
    rounded = np.copysign(RULES[rule](wide / step) * step, wide)
    return np.where(np.isfinite(wide), rounded, wide).astype(values.dtype)


def propose(case: Investigation, focus: Focus) -> Iterator[ChangedKernel]:
    kernel, output = case.kernel, case.kernel.output
    if not kernel.working.is_float or (output.is_float and output.bits >= kernel.working.bits):
        return
    one_step = spacing(case.ours[focus.probe], output) if output.is_float else 1
    if np.mean(np.abs(case.residual[focus.probe]) <= one_step + case.outcome[focus.probe].width) >= 0.5:
        for rule in RULES:
            yield _fault(
                f"The output was rounded to {output} {rule}, not to nearest even", partial(by_rule, rule, output)
            )
        for first in (F16, BF16):
            if first != output and (first.fraction_bits > output.fraction_bits or not output.is_float):
                yield _fault(
                    f"The output was rounded twice: to {first}, and then to {output}", partial(_through, first)
                )
    if output.bits <= 16:
        does, should = ("were not", "asks") if kernel.epilogue.saturate else ("were", "does not ask")
        message = f"Values past the range of {output} {does} clamped to it, which the epilogue {should} for"
        yield ChangedKernel(
            kind="precision", message=message, inject=lambda some: some.finishing(saturate=not some.epilogue.saturate)
        )


def _fault(message: str, rounder: Rounder) -> ChangedKernel:
    return ChangedKernel(kind="precision", message=message, inject=partial(replace, before_writing=rounder))


def _through(format: Format, values: np.ndarray) -> np.ndarray:
    return cast(values, format).astype(values.dtype)
