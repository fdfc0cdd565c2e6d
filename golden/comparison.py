"""The one rule for whether a device's bits are the model's.

Only defined bits count: where no recording has shown a NaN's payload or a zero's sign, any will do. A bit that a
simulator gave as x or z equals nothing. A user may also choose to ignore NaN payloads, or signs of zero, everywhere.
"""

from collections.abc import Iterable

import numpy as np

from emu import Format
from emu.errors import require_choice
from emu.internal import defined_bits

NAN_PAYLOAD, ZERO_SIGN, LAST_BIT, GROSS = CLASSES = ("nan_payload", "zero_sign", "last_bit", "gross")
IGNORABLE = (NAN_PAYLOAD, ZERO_SIGN)
SPELLINGS = dict.fromkeys(["nan", "nans", "nan_payloads", "nan_bits"], NAN_PAYLOAD)
SPELLINGS |= dict.fromkeys(["zero", "zeros", "zero_signs", "sign_of_zero", "signed_zero"], ZERO_SIGN)


def wrong_bits(
    expected: np.ndarray, actual: np.ndarray, defined: np.ndarray | None = None, unknown: np.ndarray | None = None
) -> np.ndarray:
    """A mask of the bits that disagree. `defined` and `unknown` are masks too; by default, all bits and none."""
    wrong = expected ^ actual
    if unknown is not None:
        wrong = wrong | unknown
    return np.asarray(wrong if defined is None else wrong & defined)


def is_wrong(
    expected: np.ndarray,
    actual: np.ndarray,
    format: Format,
    open_bits: frozenset[str],
    ignore: frozenset[str] = frozenset(),
) -> np.ndarray:
    """For each output, given as bits. `open_bits` is what the unit's evidence leaves unknown."""
    needs_mask = open_bits or format.bits < 8 * expected.itemsize
    defined = defined_bits(expected, format, open_bits) if needs_mask else None
    wrong = np.asarray(wrong_bits(expected, actual, defined) != 0)
    return wrong & ~is_ignored(expected, actual, format, ignore) if ignore else wrong


def classes_to_ignore(given: str | Iterable[str]) -> frozenset[str]:
    words = ",".join(map(str, given) if isinstance(given, Iterable) and not isinstance(given, str) else [str(given)])
    plain = [word.strip().lower().replace("-", "_").replace(" ", "_") for word in words.split(",") if word.strip()]
    names = [SPELLINGS.get(word, word) for word in plain]
    for name in names:
        require_choice("What is to be ignored", name, IGNORABLE)
    return frozenset(names)


def is_nan(format: Format, bits: np.ndarray) -> np.ndarray:
    if format.specials == "zero_nan":
        return np.asarray(bits == format.sign_bit)
    magnitude = bits & (format.sign_bit - 1)
    return np.asarray(magnitude > (format.exponent_mask if format.specials == "ieee" else format.largest_bits))


def classes_of(expected: np.ndarray, actual: np.ndarray, format: Format) -> np.ndarray:
    """For each pair of outputs that differ, the place in CLASSES of how they do."""
    expected_nan, actual_nan = is_nan(format, expected), is_nan(format, actual)
    ours, theirs = _rank(format, expected), _rank(format, actual)
    is_last_bit = ~(expected_nan | actual_nan) & (ours <= theirs + 1) & (theirs <= ours + 1)
    both_zero = (ours == 0) & (theirs == 0) & (((expected ^ actual) & format.sign_bit) != 0)
    return np.select([expected_nan & actual_nan, both_zero, is_last_bit], range(3), CLASSES.index(GROSS))


def _rank(format: Format, bits: np.ndarray) -> np.ndarray:
    """Numbers that count a format's values in order, from 0 for a zero."""
    magnitude = ((bits & (format.sign_bit - 1)) >> format.ignored_bits).astype(np.int64)
    negative = -magnitude if format.is_float else magnitude - format.sign_bit
    return np.where(bits & format.sign_bit, negative, magnitude)


def is_ignored(expected: np.ndarray, actual: np.ndarray, format: Format, ignore: frozenset[str]) -> np.ndarray:
    return np.isin(classes_of(expected, actual, format), [CLASSES.index(name) for name in ignore])
