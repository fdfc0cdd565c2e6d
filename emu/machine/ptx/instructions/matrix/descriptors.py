"""The 64-bit descriptors by which wgmma and tcgen05 find a matrix in shared memory."""

from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from emu.evidence import Evidence
from emu.layout import Layout
from emu.machine.bytecode import codes
from emu.machine.ptx.context import PtxContext
from emu.operand import Operand


class SwizzleAtom(NamedTuple):
    """So many lines of one width lie together. The descriptor gives the steps between such atoms."""

    width: int  # in bytes
    lines: int
    mask: int


# By the descriptor's top two bits. The last is tcgen05's, for 32-bit elements that are transposed.
ATOMS = tuple(SwizzleAtom(*each) for each in ((16, 8, 0), (128, 8, 7), (64, 8, 3), (32, 8, 1), (128, 4, 6)))


def in_memory(operand: Operand, along_k: int, is_transposed: bool, evidence: Evidence) -> Operand:
    """The operand as `piece_table` gathers it: in rows along k, or if it is transposed, in one row for each k."""
    major = along_k if is_transposed else 1 - along_k

    def formula(row: np.ndarray, within: np.ndarray) -> tuple[Any, ...]:
        return (row, within) if major == 0 else (within, row)

    memory = Layout.from_formula(operand.shape[major], operand.shape[1 - major], formula, evidence)
    return replace(operand, layout=None, memory=memory)


@cache
def piece_table(rows: int, k: int, size: int, is_transposed: bool, shares: int) -> np.ndarray:
    """For a GATHER of `rows` along M or N: [swizzle and share, (bytes, leading offsets, stride offsets), piece]."""
    tables = []
    for width, lines, _ in ATOMS:
        for first in range(0, shares * rows, rows):
            if is_transposed:
                line, along = np.mgrid[:k, first * size : (first + rows) * size : codes.PIECE]
            else:
                line, along = np.mgrid[first : first + rows, : k * size : codes.PIECE]
            within, atoms_along, atoms_down = line % lines * width + along % width, along // width, line // lines
            is_crossed = is_transposed and width == codes.PIECE
            steps = (atoms_down, atoms_along) if is_crossed else (atoms_along, atoms_down)
            tables.append(np.reshape([within, *steps], (3, -1)))
    return np.array(tables, np.int32)


class MatrixDescriptor(NamedTuple):
    """Registers, in the order that a GATHER reads them."""

    start: int
    leading: int
    stride: int
    which: int  # of a piece table
    mask: int
    base: int

    def share(self, c: PtxContext, shares: int, share: int) -> "MatrixDescriptor":
        """`share` is a register."""
        return self._replace(which=c.compute("multiply_add", self.which, c.constant(shares), share))


def decoded(c: PtxContext, descriptor: int, atom: int | None = None) -> MatrixDescriptor:
    """`atom` is a register that chooses among ATOMS, in the place of the top two bits."""
    start, leading, stride = (c.compute("shift_left", c.field(descriptor, at, 14), c.constant(4)) for at in (0, 16, 32))
    atom = c.field(descriptor, 62, 2) if atom is None else atom
    masks = c.constant(sum(each.mask << 4 * at for at, each in enumerate(ATOMS)))
    mask = c.compute("unpack", masks, c.compute("shift_left", atom, c.constant(2)), bits=4)
    return MatrixDescriptor(start, leading, stride, atom, mask, c.field(descriptor, 49, 3))
