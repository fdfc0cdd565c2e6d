"""Results as slots of one output each. This needs only what a saved case holds, and no instruction."""

import numpy as np

from golden.bringup.cases.vectors import Vectors
from golden.comparison import wrong_bits


def as_slots(case: Vectors, words: np.ndarray) -> np.ndarray:
    """An array laid out like the results, as [vectors, slots], with one output in a slot."""
    little = np.ascontiguousarray(words, words.dtype.newbyteorder("<")).reshape(len(case), -1)
    return little.view(f"<u{case.header['result_bits'] // 8}")


def wrong_slots(case: Vectors, results: np.ndarray, unknown: np.ndarray | None = None) -> np.ndarray:
    """`unknown` marks the bits that a simulator gave as x or z, which equal nothing."""
    return np.asarray(as_slots(case, wrong_bits(case.arrays["d"], results, case.defined, unknown)) != 0)


def place_of(case: Vectors, position: int) -> str:
    """A vector is named by its position in the files, unless it came from a line of a trace."""
    if "numbered" in case.header:
        return f"{case.header['numbered']} {case.header['numbers'][position]}"
    return f"{'tile' if case.kind == 'tiles' else 'vector'} {position}"
