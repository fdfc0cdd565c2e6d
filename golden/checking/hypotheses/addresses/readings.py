"""Ways of reading an argument from memory, and their words."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from golden.checking import wording
from golden.checking.emulation.kernel import Load
from golden.checking.emulation.memory import Addressing, StoredArray
from golden.checking.engine.proposals import ChangedKernel

NAMES = {"a": "A", "b": "B", "c": "C", "bias": "The bias"}  # scales go by their own
Addresses = Addressing | Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]  # of each item, row and column


class Misreading(NamedTuple):
    words: str  # completes "A was read ..."
    addresses: Addresses

    def load(self, stored: StoredArray) -> Load:
        return Load(stored.shape, lambda *points: stored.load(self.addresses(*points)))


def misread(name: str, words: str, load: Load, freedom: float) -> ChangedKernel:
    kind = "address" if name in NAMES else "scale"
    return ChangedKernel(
        kind=kind, message=f"{NAMES.get(name, name)} was read {words}", reads={name: load}, freedom=freedom
    )


def strided(stored: StoredArray, shift: int = 0, rows: int | None = None, columns: int | None = None) -> Misreading:
    """From an origin that is so many elements on, with these strides in the place of its own."""
    own = stored.addressing
    rows, columns = own.row_stride if rows is None else rows, own.column_stride if columns is None else columns
    clauses = [
        f"a {noun} stride of {new:,} in the place of {old:,}"
        for noun, new, old in (("row", rows, own.row_stride), ("column", columns, own.column_stride))
        if new != old
    ]
    parts = [f"with {' and '.join(clauses)}"] if clauses else []
    if shift:
        parts.append(f"from {distance(stored, shift)}")
        if shift == -own.origins[0]:
            parts[-1] += ", which is the start of the array that it is a view of"
    return Misreading(", ".join(parts), Addressing(own.origins + shift, rows, columns))


def distance(stored: StoredArray, shift: int) -> str:
    """'504 elements too early (-8 in row and +8 in column)'"""
    words = f"{wording.count(abs(shift), 'element')} too {'late' if shift > 0 else 'early'}"
    own = stored.addressing
    (lead, major), (step, minor) = sorted([(own.row_stride, "row"), (own.column_stride, "column")], reverse=True)
    if step != 1 or 2 * abs(shift) < lead:
        return words
    lines = round(shift / lead)
    moves = [f"{count:+,} in {noun}" for count, noun in ((lines, major), (shift - lines * lead, minor)) if count]
    return f"{words} ({' and '.join(moves)})"
