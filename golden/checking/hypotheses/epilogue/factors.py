"""Reading a factor off rounded outputs.

If the sums 10 and 100 gave the bf16 outputs 30 and 300, the factor lies within 3 +- 0.006 and within 3 +- 0.01. The
outputs' ranges are intersected, and the plainest number in what remains is the guess.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from golden.checking.emulation.kernel import EmulatedKernel
from golden.checking.emulation.outcome import Outcome, step_at

MOST_DIGITS = 6
CHANCE = 1 / 256  # that a narrow range holds a number so plain by accident
NARROW = 2.0**-18  # as a share of its middle: a range that leaves only a few f32 to choose from


class Range(NamedTuple):
    """It is empty if `slack` is negative: then no one factor gives the outputs."""

    middle: np.ndarray
    slack: np.ndarray


def scaled_sums(kernel: EmulatedKernel) -> tuple[np.ndarray, np.ndarray]:
    """float64: what scale_a and scale_b multiply, once they have, and what the epilogue then adds."""
    whole = kernel.unrounded()
    left_out: dict[str, None] = {} if kernel.sums_c else {"c": None}
    if not kernel.epilogue.bias_first:
        left_out["bias"] = None
    sums = whole.holding(**left_out).finishing(beta=None).compute().astype(np.float64)
    added = np.zeros(sums.shape)
    if "bias" in left_out and "bias" in kernel.arrays:
        added += kernel.arrays["bias"]
    if kernel.epilogue.beta:
        added += kernel.arrays["c"].view(kernel.c_format.dtype).astype(np.float64) * kernel.epilogue.beta
    return sums, added


def factor_range(sums: np.ndarray, added: Any, outcome: Outcome, usable: np.ndarray, axis: Any = None) -> Range:
    """The factors for which `factor * sums + added` rounds to the usable outputs, along an axis or over all."""
    theirs = outcome.values
    blur = step_at(theirs, outcome.format) / 2 + outcome.width
    blur = blur + 2.0**-22 * (np.abs(theirs) + np.abs(added)) * (outcome.format.bits < 64)  # the epilogue's roundings
    usable = usable & (sums != 0) & np.isfinite(sums)
    ratios, slacks = (theirs - added) / sums, blur / np.abs(sums)
    low = np.max(ratios - slacks, axis, where=usable, initial=-np.inf)
    high = np.min(ratios + slacks, axis, where=usable, initial=np.inf)
    return Range((low + high) / 2, (high - low) / 2)


def plainest(middle: float, slack: float) -> float:
    """The number in this range with the fewest digits, if need be as 1 / x or 1 / sqrt(x)."""
    for digits in range(1, MOST_DIGITS + 1):
        if slack < NARROW * abs(middle) and slack * 10**digits > CHANCE * abs(middle):
            break
        guesses = [_to_digits(middle, digits)]
        if middle and digits <= 3:
            inverse_root = math.copysign(_to_digits(middle**-2, digits) ** -0.5, middle)
            guesses += [1 / _to_digits(1 / middle, digits), inverse_root]
        for guess in guesses:
            if abs(guess - middle) <= slack:
                return guess
    return middle


def _to_digits(value: float, digits: int) -> float:
    return float(f"{value:.{digits}g}")
