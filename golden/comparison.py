"""The one rule for whether a device's bits are the model's.

Only defined bits count: where no recording has shown a NaN's payload or a zero's sign, any will do. A bit that a
simulator gave as x or z equals nothing.
"""

import numpy as np

from emu import Format
from emu.internal import defined_bits


def wrong_bits(
    expected: np.ndarray, actual: np.ndarray, defined: np.ndarray | None = None, unknown: np.ndarray | None = None
) -> np.ndarray:
    """A mask of the bits that disagree. `defined` and `unknown` are masks too; by default, all bits and none."""
    wrong = expected ^ actual
    if unknown is not None:
        wrong = wrong | unknown
    return np.asarray(wrong if defined is None else wrong & defined)


def is_wrong(expected: np.ndarray, actual: np.ndarray, format: Format, open_bits: frozenset[str]) -> np.ndarray:
    """For each output, given as bits. `open_bits` is what the unit's evidence leaves unknown."""
    needs_mask = open_bits or format.bits < 8 * expected.itemsize
    defined = defined_bits(expected, format, open_bits) if needs_mask else None
    return np.asarray(wrong_bits(expected, actual, defined) != 0)
