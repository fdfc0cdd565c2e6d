"""A sparse A's metadata: a register in each lane that says which k the stored elements stand at.

Of each four k, two are stored, and each has a 2-bit index. The other widths borrow that hardware:

    tf32     is two 16-bit halves, so the indices (0, 1) = 0b0100 mean k = 0 of two, and (2, 3) = 0b1110 mean k = 1
    4 bits   go in pairs, as one byte, so the index 3 means k = 6 and 7 of eight
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from emu.errors import Error, listing
from emu.evidence import Evidence
from emu.formats import INDEX
from emu.layout import Layout
from emu.operand import Operand
from emu.sparsity import PairedSparsity, Sparsity

NO_MEANING = 0xFF
Codes = tuple[tuple[int, tuple[int, ...]], ...]  # each legal content of a slot, and the indices that it stands for
HALVES: Codes = ((0b0100, (0,)), (0b1110, (1,)))
PAIRS: Codes = tuple((code, (2 * code, 2 * code + 1)) for code in range(4))


def sparsity_of(element_bits: int) -> Sparsity:
    return {32: Sparsity(1, 2), 4: PairedSparsity(4, 8)}.get(element_bits, Sparsity(2, 4))


def suppliers(element_bits: int, stored_k: int) -> int:
    """How many lanes of each four are read. The selector says which."""
    indices = stored_k * element_bits // (16 if element_bits >= 16 else 8)  # in a row
    return indices // 8


def index_operand(element_bits: int, m: int, stored_k: int, selector: int, evidence: Evidence) -> Operand:
    """Four lanes serve rows g and g + 8 of their warp's 16."""
    slots = 8 if element_bits == 32 else 16
    run = 128 // max(element_bits, 8)  # consecutive slots of one row; the same k of the other row follow
    lanes_read = suppliers(element_bits, stored_k)

    def formula(lane: np.ndarray, slot: np.ndarray) -> tuple[Any, ...]:
        runs, within = np.divmod(slots * (lane % lanes_read) + slot, run)
        row = 16 * (lane // 32) + lane % 32 // 4 + 8 * (runs % 2)
        return np.where(lane % 4 // lanes_read == selector, row, -1), run * (runs // 2) + within

    layout = Layout.from_formula(2 * m, slots, formula, evidence)
    fields: dict[str, Any] = {"name": "index", "format": INDEX, "shape": (m, stored_k), "layout": layout}
    if element_bits == 32:
        return CodedIndex(**fields, slot_bits=4, codes=HALVES)
    return CodedIndex(**fields, codes=PAIRS) if element_bits == 4 else Operand(**fields)


@dataclass(frozen=True, kw_only=True)
class CodedIndex(Operand):
    """As a matrix it has an index for each stored element, like any other. Its slots hold codes for them."""

    codes: Codes

    @cached_property
    def meanings(self) -> np.ndarray:
        table = np.full((self.sharing, 1 << self.width), NO_MEANING, np.uint8)
        for code, indices in self.codes:
            table[:, code] = indices
        return table

    @property
    def sharing(self) -> int:
        """Elements that one slot serves."""
        return len(self.codes[0][1])

    @property
    def index_limit(self) -> int:
        return 1 + max(max(indices) for _, indices in self.codes)

    @property
    def mapped_shape(self) -> tuple[int, ...]:
        return self.shape[0], self.shape[1] // self.sharing

    @cached_property
    def sources(self) -> np.ndarray:
        return np.repeat(super().sources, self.sharing, axis=2)

    def pack_bits(self, bits: np.ndarray) -> np.ndarray:
        groups = bits.reshape(len(bits), self.size // self.sharing, self.sharing)
        slots = np.full(groups.shape[:2], NO_MEANING, np.uint8)
        for code, indices in self.codes:
            slots[(groups == indices).all(axis=-1)] = code
        if (illegal := groups[slots == NO_MEANING]).size:
            legal = listing(list(indices) for _, indices in self.codes)
            raise Error(f"index holds {illegal[0].tolist()}, but the metadata can only say {legal}.")
        return super().pack_bits(slots)

    def unpack_bits(self, words: np.ndarray) -> np.ndarray:
        slots = super().unpack_bits(words)
        if (illegal := slots[self.meanings[0][slots] == NO_MEANING]).size:
            legal = listing(f"{code:#06b}" for code, _ in self.codes)
            raise Error(
                f"index: the metadata holds {illegal[0]:#06b}, but only {legal} has a defined result. "
                "Build it with op.index.pack(matrix)."
            )
        return np.asarray(self.meanings.T[slots]).reshape(len(slots), self.size)
