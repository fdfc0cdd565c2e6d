"""A bias is added that was not asked for. Mostly the kernel is right, and whoever checks it has not passed the bias."""

from collections.abc import Iterator

import numpy as np

from golden.checking.emulation.kernel import Load
from golden.checking.emulation.outcome import step_at
from golden.checking.emulation.tilewise import tiles
from golden.checking.engine.focus import Focus
from golden.checking.engine.investigation import Investigation
from golden.checking.engine.proposals import ChangedKernel

FEWEST_OUTPUTS = 4  # that share each value
BITS_A_VALUE = 16
ADVICE = "If the kernel is meant to add one, pass it as the epilogue's bias (--bias)."


def propose(case: Investigation, focus: Focus) -> Iterator[ChangedKernel]:
    kernel = case.kernel
    if "bias" in kernel.arrays or not kernel.working.is_float or not focus.is_all or not case.outputs_vary:
        return
    if not case.gross[focus.probe].any():
        return
    for noun, along in (("column", 1), ("row", 2)):
        if case.shape[along] >= FEWEST_OUTPUTS and (bias := _bias(case, along)) is not None:
            yield ChangedKernel(
                kind="accumulator",
                message=f"A value was added to each {noun}, as by a bias that was not asked for",
                reads={"bias": Load.of(np.broadcast_to(bias, case.shape))},
                freedom=BITS_A_VALUE * bias.size,
                is_everywhere=True,
                note=ADVICE,
            )


def _bias(case: Investigation, along: int) -> np.ndarray | None:
    """Each output allows a range of values, and those of a line are intersected. None if they are far apart."""
    working, shape = case.kernel.working, (1, 1, case.shape[2]) if along == 1 else (1, case.shape[1], 1)
    low, high = np.full(shape, -np.inf), np.full(shape, np.inf)
    for window in tiles(case.shape):
        outcome, lines = case.outcome[window], (0, 0, window[2]) if along == 1 else (0, window[1], 0)
        gained = outcome.values - case.kernel.cut(*window).unrounded().compute_all()
        # At a power of two, the step toward zero is half the other.
        below, above = (
            step_at(np.nextafter(outcome.values, toward), outcome.format) / 2 + outcome.width
            for toward in (-np.inf, np.inf)
        )
        usable = case.is_linear(window)
        low[lines] = np.fmax(low[lines], np.max(gained - below, (0, along), where=usable, initial=-np.inf))
        high[lines] = np.fmin(high[lines], np.min(gained + above, (0, along), where=usable, initial=np.inf))
        if (low[lines] - high[lines] > 2 * case.tolerance[window].max((0, along))).any():
            return None
    return np.nan_to_num((low + high) / 2, posinf=0, neginf=0).astype(working.dtype)
