"""The tile, its lane maps and the storage of its metadata, all of which follow from the number of lanes.

With 8 lanes, C's 8 registers hold 64 elements, so the tile is 8 x 8. One register is a block of 4 rows by 2 columns,
which is what a micro-op computes, from 2 words of k. So there are 4 steps along n, and 4 along k.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from emu.errors import Error
from emu.evidence import Evidence
from emu.formats import INDEX, Format
from emu.integers import ceil_div, round_up
from emu.layout import Layout
from emu.operand import Operand
from emu.sparsity import Sparsity

RUN = Evidence(
    "recorded", "upstream's kernel header and simulator run on a host, for every tile size and element width"
)
REGISTERS = 8  # of C, and of a dense A


def _shorter_side(area: int) -> int:
    """Of the squarest rectangle whose sides are powers of two."""
    return 1 << ((area.bit_length() - 1) // 2)


@dataclass(frozen=True)
class Geometry:
    lanes: int

    @property
    def n(self) -> int:
        """Columns of the tile, and also its depth in 32-bit words."""
        return _shorter_side(REGISTERS * self.lanes)

    @property
    def m(self) -> int:
        return REGISTERS * self.lanes // self.n

    @property
    def words(self) -> int:
        """Words of k in one micro-op, and also its columns."""
        return _shorter_side(self.lanes)

    @property
    def rows(self) -> int:
        """Rows in one micro-op."""
        return self.lanes // self.words

    @property
    def steps(self) -> int:
        """Micro-ops along n, and as many along k."""
        return self.n // self.words

    def a_map(self, packed: int, sparse: bool) -> Layout:
        """`packed` elements share a word. With 1 and dense, it is also the accumulator's map."""
        steps = self.steps // 2 if sparse else self.steps

        def formula(lane: np.ndarray, slot: np.ndarray) -> tuple[Any, ...]:
            band, step = np.divmod(slot // packed, steps)
            word = step * self.words + lane % self.words
            return band * self.rows + lane // self.words, word * packed + slot % packed

        return Layout.from_formula(self.lanes, self.m // self.rows * steps * packed, formula, RUN)

    def b_map(self, packed: int, sparse: bool) -> Layout:
        run = 2 * self.words if sparse else self.words  # lanes that hold one column

        def formula(lane: np.ndarray, slot: np.ndarray) -> tuple[Any, ...]:
            columns = self.lanes // run
            step, band = np.divmod(slot // packed, self.n // columns)
            return (step * run + lane % run) * packed + slot % packed, band * columns + lane // run

        return Layout.from_formula(self.lanes, self.n * self.n // self.lanes * packed, formula, RUN)

    def mask_map(self, packed: int) -> Layout:
        """One row of bits, one for each element of the full A."""
        span = 2 * self.words * packed  # the k of one micro-op
        banks = 4  # one for each band of rows and step along k; their words are interleaved
        bits = 32 * round_up(banks * ceil_div(self.rows * span, 32), self.lanes)

        def formula(lane: np.ndarray, slot: np.ndarray) -> tuple[Any, ...]:
            row, k = np.indices((self.m, self.n * packed))
            word = k % span // packed
            place = row % self.rows * span + (word // 2 + self.words * (word % 2)) * packed + k % packed
            bank = row // self.rows * (self.steps // 2) + k // span
            at = 32 * (banks * (place // 32) + bank) + place % 32
            table = np.full((2, bits), -1)
            table[:, at] = row, k
            return tuple(table[:, slot])

        return Layout.from_formula(1, bits, formula, RUN)


def scale_operand(name: str, format: Format, lines: int, blocks: int) -> Operand:
    """A byte for each block of k, by row of A or column of B."""
    is_a = name == "a_scale"
    memory = Layout.from_formula(lines, blocks, lambda line, block: (line, block) if is_a else (block, line), RUN)
    return Operand(
        name=name, format=format, shape=(lines, blocks) if is_a else (blocks, lines), memory=memory, word_bits=8
    )


@dataclass(frozen=True, kw_only=True)
class Mask(Operand):
    """An index matrix, stored as a flat array of words with one bit for each element that is kept."""

    name: str = "index"
    format: Format = INDEX
    slot_bits: int | None = 1
    sparsity: Sparsity

    is_one_slot_each = False

    @property
    def mapped_shape(self) -> tuple[int, ...]:
        return self.shape[0], self.shape[1] // self.sparsity.kept * self.sparsity.group

    @cached_property
    def packed_shape(self) -> tuple[int, ...]:
        return (self.storage.slots // 32,)

    def pack_bits(self, bits: np.ndarray) -> np.ndarray:
        index = bits.reshape(-1, *self.shape)
        self.sparsity.require_legal(index)
        return super().pack_bits(
            self.sparsity.expand(np.ones_like(index), index).reshape(len(index), len(self.storage.places))
        )

    def unpack_bits(self, words: np.ndarray) -> np.ndarray:
        kept, group = self.sparsity
        groups = super().unpack_bits(words).reshape(-1, self.shape[0], self.shape[1] // kept, group)
        if len(wrong := np.argwhere(groups.sum(axis=-1) != kept)):
            tile, row, at = wrong[0].tolist()
            raise Error(
                f"index: the mask keeps {groups[tile, row, at].sum()} of k {at * group} to {(at + 1) * group - 1} "
                f"in row {row}, but must keep exactly {kept}; other masks have no defined result. "
                "Build it with op.index.pack(matrix)."
            )
        return np.nonzero(groups)[-1].astype(np.uint8).reshape(-1, self.size)
