"""BitBLAS's index maps, from a tile in shared memory to the lanes of a 16x16 MFMA. See docs/running/libraries.md."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from emu.errors import Error, require_choice, whole_number
from emu.evidence import Evidence
from emu.isa import Instruction
from emu.layout import Layout
from emu.values import as_array
from emu.workgroup.grid import tile_count

__all__ = [
    "IndexMap",
    "index_map",
    "pretile",
    "shared_4x16_to_local_64x1_layout_B",
    "shared_16x4_to_local_64x1_layout_A",
    "shared_16x16_to_local_64x4_layout_A",
    "shared_16x16_to_local_64x4_layout_B",
    "shared_16x16_to_local_64x4_layout_C",
    "untile",
]

SIZE, LANES = 16, 64
LANE_GROUPS = LANES // SIZE
FROM_SOURCE = Evidence("documented", "read from BitBLAS's source, and equal to the instructions' own maps; not run")


@dataclass(frozen=True, kw_only=True)
class IndexMap:
    """From (i, j) in a tile to (lane, slot). One axis goes along 16 lanes; the other is cut in four.

    For a 16x16 A, j is the axis that is cut, so (3, 9) is in lane 3 + 16 * (9 // 4) = 35, in slot 9 % 4 = 1.
    """

    depth: int  # the length of the axis that is cut
    cut_axis: int

    def __post_init__(self) -> None:
        tile_count(self.depth, LANE_GROUPS, "depth", "the groups of lanes")
        whole_number("cut_axis", self.cut_axis, 0, 1)

    @property
    def shape(self) -> tuple[int, int]:
        return (SIZE, self.depth) if self.cut_axis else (self.depth, SIZE)

    @property
    def slots(self) -> int:
        return self.depth * SIZE // LANES

    def __call__(self, i: Any, j: Any) -> tuple[Any, Any]:
        line, along = (i, j) if self.cut_axis else (j, i)
        return line + SIZE * (along // self.slots), along % self.slots

    def transposed(self) -> "IndexMap":
        """The map for the same registers when the tile is stored transposed."""
        return IndexMap(depth=self.depth, cut_axis=1 - self.cut_axis)

    def warp_index(self, *index: Any, inter_transform: bool = False) -> tuple[Any, Any, Any, Any]:
        """From (i, j) in a buffer of many tiles to (tile row, tile column, lane, slot).

        With `inter_transform` the buffer is already stored as tiles, and the index is (tile row, tile column, i, j).
        """
        wanted = 4 if inter_transform else 2
        if len(index) != wanted:
            raise Error(f"With inter_transform={inter_transform} an index has {wanted} parts, but got {len(index)}.")
        if inter_transform:
            down, across, i, j = index
        else:
            height, width = self.shape
            down, i = divmod(index[0], height)
            across, j = divmod(index[1], width)
        return down, across, *self(i, j)

    @cached_property
    def layout(self) -> Layout:
        """The inverse: for each lane and slot, its (i, j)."""
        table = np.empty((LANES, self.slots, 2), int)
        i, j = np.indices(self.shape)
        table[self(i, j)] = np.stack([i, j], axis=-1)
        return Layout(table, FROM_SOURCE)

    def offsets(self, down: int, across: int, columns: int, *, inter_transform: bool = False) -> np.ndarray:
        """Where [lanes, slots] of one tile lie in a row-major buffer with `columns`, or in its pre-tiled form."""
        height, width = self.shape
        i, j = self.layout.table[..., 1], self.layout.table[..., 2]
        if inter_transform:
            return ((down * tile_count(columns, width, "columns") + across) * height + i) * width + j
        return (down * height + i) * columns + across * width + j


shared_16x16_to_local_64x4_layout_A = IndexMap(depth=16, cut_axis=1)
shared_16x16_to_local_64x4_layout_B = shared_16x16_to_local_64x4_layout_C = IndexMap(depth=16, cut_axis=0)
shared_16x4_to_local_64x1_layout_A = IndexMap(depth=4, cut_axis=1)
shared_4x16_to_local_64x1_layout_B = IndexMap(depth=4, cut_axis=0)


def index_map(op: Instruction, operand: str, *, transposed: bool = False) -> IndexMap:
    """The map for operand "a", "b" or "c" of a 16x16 instruction. A transposed B is indexed (n, k)."""
    require_choice("operand", operand, ("a", "b", "c"))
    found = IndexMap(depth=SIZE if operand == "c" else max(op.k, LANE_GROUPS), cut_axis=int(operand == "a"))
    if found.layout != op.operands[operand].layout:
        raise Error(
            f"No BitBLAS index map gives {operand} of {op.name} on {op.target}. They fit dense 16x16 MFMA instructions "
            f"whose lanes hold adjacent k and rows. Use op.{operand}.layout."
        )
    return found.transposed() if transposed else found


def pretile(matrix: Any, tile: tuple[int, int]) -> np.ndarray:
    """A matrix as `inter_transform` expects it: [tile row, tile column, i, j]."""
    array = _with_axes(matrix, "matrix", 2)
    height, width = tile
    down, across = tile_count(array.shape[0], height, "The height"), tile_count(array.shape[1], width, "The width")
    return array.reshape(down, height, across, width).swapaxes(1, 2).copy()


def untile(tiles: Any) -> np.ndarray:
    """The inverse of `pretile`."""
    array = _with_axes(tiles, "tiles", 4)
    return array.swapaxes(1, 2).copy().reshape(array.shape[0] * array.shape[2], -1)


def _with_axes(given: Any, name: str, count: int) -> np.ndarray:
    array = as_array(given, name)
    if array.ndim != count:
        raise Error(f"{name} has shape {array.shape}, but must have {count} axes.")
    return array
