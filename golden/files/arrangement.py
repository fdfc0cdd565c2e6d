"""How the elements that a file lists make up a matrix.

A 2x3 matrix in column-major order with a leading dimension (ld) of 4 is stored as three lines of four, and the last
line may lack its padding. So the file has 12 elements or 10:

    a00 a10 . .   a01 a11 . .   a02 a12 (. .)
"""

import math
import re
from dataclasses import dataclass
from typing import Any

import numpy as np

from emu import Error
from emu.errors import require_choice, whole_number
from emu.integers import ceil_div
from golden.files.opening import MAX_ELEMENTS, Shape, require_sane, spelt

ORDERS = ("row_major", "col_major")
NIBBLES = ("low_first", "high_first")
_SPELLINGS = {
    **dict.fromkeys(("row", "c"), "row_major"),
    **dict.fromkeys(("col", "column", "column_major", "f"), "col_major"),
    "low": "low_first",
    "high": "high_first",
}


def parse_shape(given: Any) -> Shape:
    """From sizes, or text such as 64x32 or 64,32. One size may be -1, for whatever is left."""
    if isinstance(given, str):
        words = re.split(r"\s*[x,*\N{MULTIPLICATION SIGN}]\s*|\s+", given.lower().strip(" ()[],"))
        given = [int(word) if re.fullmatch(r"-?\d{1,30}", word) else word for word in words]
    sizes = given if np.iterable(given) else [given]
    shape = tuple(whole_number("A size in the shape", size, -1) for size in sizes)
    if shape.count(-1) > 1:
        raise Error(f"The shape is {shape}, but only one size may be -1.")
    return shape


@dataclass(frozen=True, kw_only=True)
class Arrangement:
    """What the user said, or a product implies, about one file."""

    where: str  # the file, for messages
    shape: Shape | None = None
    order: str | None = None
    ld: int | None = None
    nibbles: str | None = None

    def __post_init__(self) -> None:
        for name, choices in (("order", ORDERS), ("nibbles", NIBBLES)):
            if getattr(self, name) is not None:
                word = str(getattr(self, name)).lower().replace("-", "_")
                object.__setattr__(self, name, _SPELLINGS.get(word, word))
                require_choice(name, getattr(self, name), choices)
        if self.shape is not None:
            require_sane(self.where, tuple(map(abs, self.shape)))
        if self.ld is not None:
            object.__setattr__(self, "ld", whole_number("ld", self.ld, 1, MAX_ELEMENTS))
        if self.is_strided and len(self.shape or ()) < 2:
            raise Error(f"{self.where}: a major order or a leading dimension needs the matrix's shape too.")
        if self.ld and not 0 <= self._stored[-1] <= self.ld:
            line = "column" if self.order == "col_major" else "row"
            raise Error(
                f"{self.where}: ld is {self.ld}, "
                f"but must be at least the length of a {line} of {spelt(self.shape or ())}."
            )

    def __str__(self) -> str:
        shape = spelt(self.shape or ())
        return f"{shape} with ld {self.ld}" if self.ld else shape

    @property
    def is_strided(self) -> bool:
        return self.order == "col_major" or self.ld is not None

    @property
    def _stored(self) -> Shape:
        """The shape with the axis that runs along memory last."""
        shape = self.shape or ()
        return (*shape[:-2], shape[-1], shape[-2]) if self.order == "col_major" else shape

    @property
    def counts(self) -> list[int]:
        """How many elements a file may hold, if that is settled. The last line may lack its padding."""
        if self.shape is None or -1 in self.shape:
            return []
        if not self.ld:
            return [math.prod(self.shape)]
        padded = math.prod(self._stored[:-1]) * self.ld
        return [padded, padded - self.ld + self._stored[-1]]

    def is_packed_in(self, size: int, bits: int) -> bool:
        """Whether a file of `size` bytes is right for elements of this width, packed."""
        return any(ceil_div(count * bits, 8) == size for count in self.counts)

    def apply(self, array: np.ndarray) -> np.ndarray:
        """A list of elements takes any shape. A matrix has its own, which may only be cut into a batch."""
        if self.shape is None:
            return array
        is_list = sum(size != 1 for size in array.shape) < 2
        if not is_list and self.is_strided:
            raise Error(
                f"{self.where} is a {spelt(array.shape)} matrix already, "
                "so it takes no major order or leading dimension."
            )
        stored = self._filled(array.size)
        if stored is None or not (is_list or _keeps_rows_or_matrices(array.shape, stored)):
            raise self._misfit(array, self.shape)
        if self.ld:
            starts = np.arange(math.prod(stored[:-1])) * self.ld
            array = array.ravel()[(starts[:, None] + np.arange(stored[-1])).ravel()]
        array = array.reshape(stored)
        return array.swapaxes(-1, -2).copy() if self.order == "col_major" else array

    def _misfit(self, array: np.ndarray, shape: Shape) -> Error:
        held = f"{array.size:,} elements" if array.ndim < 2 else spelt(array.shape)
        if array.ndim > 1 and (array.shape[-1], array.shape[-2]) == shape[-2:]:
            advice = "If it is stored the other way round, add or drop :transposed after its name (in Python, use .T)."
        elif self.counts and array.size < self.counts[0]:
            advice = "It may be cut short, or the files given in the wrong order."
        else:
            advice = "Check the shape."
        return Error(f"{self.where} holds {held}, but {self} is expected. {advice}")

    def _filled(self, size: int) -> Shape | None:
        """The stored shape, with any -1 worked out, if `size` elements fit it."""
        stored = self._stored
        if -1 not in stored:
            return stored if size in self.counts else None
        # With its padding, the array is a whole number of times the known sizes. The last line's may be missing.
        padding = self.ld - stored[-1] if self.ld else 0
        padded = (*stored[:-1], stored[-1] + padding)
        known = math.prod(each for each in padded if each != -1)
        for whole in (size, size + padding):
            if known and whole % known == 0:
                return tuple(whole // known if each == -1 else each for each in stored)
        return None


def _keeps_rows_or_matrices(own: Shape, wanted: Shape) -> bool:
    """Whether a matrix may be read in another shape: flat, with its rows grouped, or with each row a whole matrix."""
    return len(wanted) < 2 or own[-1] == wanted[-1] or own == (wanted[0], math.prod(wanted[1:]))
