"""Results as slots of one output each. This needs only what a saved case holds, and no instruction."""

import math

import numpy as np

from golden.bringup.cases.vectors import Vectors
from golden.bringup.verifying.results_file import DeviceResults
from golden.comparison import is_ignored, wrong_bits


def as_slots(case: Vectors, words: np.ndarray) -> np.ndarray:
    """An array laid out like the results, as [vectors, slots], with one output in a slot."""
    little = np.ascontiguousarray(words, words.dtype.newbyteorder("<")).reshape(len(case), math.prod(words.shape[1:]))
    return little.view(f"<u{case.header['result_bits'] // 8}")


def wrong_slots(case: Vectors, results: np.ndarray, unknown: np.ndarray | None = None) -> np.ndarray:
    """`unknown` marks the bits that a simulator gave as x or z, which equal nothing."""
    return np.asarray(as_slots(case, wrong_bits(case.arrays["d"], results, case.defined, unknown)) != 0)


def without_ignored(case: Vectors, results: DeviceResults, ignore: frozenset[str]) -> DeviceResults:
    """The results, with the expected bits wherever they differ only in a way that is to be ignored."""
    format = case.format_of("d")
    if not ignore or not format.is_float:
        return results
    expected, actual = as_slots(case, case.arrays["d"]), as_slots(case, results.bits)
    is_right_aligned = format.ignored_bits and case.kind == "tiles" and case.instruction.d.right_aligned
    shift, mask = format.ignored_bits if is_right_aligned else 0, (1 << format.bits) - 1
    ignored = is_ignored((expected << shift) & mask, (actual << shift) & mask, format, ignore)
    words = np.where(ignored, expected, actual).view(results.bits.dtype.newbyteorder("<"))
    return results._replace(bits=words.astype(results.bits.dtype).reshape(results.bits.shape))


def place_of(case: Vectors, position: int) -> str:
    """A vector is named by its position in the files, unless it came from a line of a trace."""
    if "numbered" in case.header:
        return f"{case.header['numbered']} {case.header['numbers'][position]}"
    return f"{'tile' if case.kind == 'tiles' else 'vector'} {position}"
