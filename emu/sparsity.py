"""Structured sparsity and block scales, as matrices."""

from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from emu.errors import Error, whole_number
from emu.formats import Format
from emu.integers import ceil_div
from emu.values import as_array


class Sparsity(NamedTuple):
    """Of each `group` consecutive k, A stores `kept` elements, each with its place in the group."""

    kept: int
    group: int

    @property
    def together(self) -> int:
        """Neighbours along k that are kept or dropped as one."""
        return 1

    @property
    def choices(self) -> np.ndarray:
        """[choices, kept]: every legal set of one group's indices."""
        runs = np.arange(self.group, dtype=np.uint8).reshape(-1, self.together)
        return np.array(list(combinations(runs, self.kept // self.together))).reshape(-1, self.kept)

    @property
    def pattern(self) -> str:
        return f"{self.kept}:{self.group} sparse"

    def compress(self, bits: np.ndarray, format: Format) -> tuple[np.ndarray, np.ndarray]:
        """(stored, index) for a full matrix. A group with elements to spare also stores its first zeros."""
        groups = bits.reshape(*bits.shape[:-1], bits.shape[-1] // self.group, self.group)
        ignored = format.sign_bit if format.is_float and format.specials != "zero_nan" else 0
        is_zero = groups & ((1 << format.bits) - 1 - ignored) == 0
        if self.together > 1:
            runs = is_zero.reshape(*groups.shape[:-1], self.group // self.together, self.together)
            is_zero = np.repeat(runs.all(axis=-1), self.together, axis=-1)
        crowded = np.argwhere(self.group - is_zero.sum(axis=-1) > self.kept)
        if len(crowded):
            *row, group = crowded[0].tolist()
            raise Error(
                f"a is not {self.pattern}: row {row[-1]} has too many non-zero elements among "
                f"k {group * self.group} to {(group + 1) * self.group - 1}. Prune it, or use a dense instruction."
            )
        index = np.sort(np.argsort(is_zero, axis=-1, kind="stable")[..., : self.kept], axis=-1)
        shape = (*bits.shape[:-1], groups.shape[-2] * self.kept)
        return np.take_along_axis(groups, index, axis=-1).reshape(shape), index.astype(np.uint8).reshape(shape)

    def columns(self, index: np.ndarray) -> np.ndarray:
        """The true k of each stored element."""
        return np.asarray(np.arange(index.shape[-1]) // self.kept * self.group + index)

    def expand(self, stored: np.ndarray, index: np.ndarray) -> np.ndarray:
        """The full matrix, with zeros where nothing is stored."""
        full = np.zeros((*stored.shape[:-1], stored.shape[-1] // self.kept * self.group), stored.dtype)
        np.put_along_axis(full, self.columns(index), stored, axis=-1)
        return full

    def require_legal(self, index: np.ndarray) -> None:
        groups = index.reshape(*index.shape[:-1], index.shape[-1] // self.kept, self.kept)
        illegal = (groups[..., :-1] >= groups[..., 1:]).any(axis=-1) | (groups[..., -1] >= self.group)
        for place_in_run in range(1, self.together):
            firsts = groups[..., :: self.together]
            is_parted = groups[..., place_in_run :: self.together] != firsts + place_in_run
            illegal |= (is_parted | (firsts % self.together != 0)).any(axis=-1)
        if illegal.any():
            *_, row, group = place = tuple(np.argwhere(illegal)[0].tolist())
            raise Error(
                f"index: row {row}, k {group * self.group} to {(group + 1) * self.group - 1} has the indices "
                f"{groups[place].tolist()}, which have no defined result in wavemu. "
                f"They must rise and be below {self.group}, since a is {self.pattern}."
            )


class PairedSparsity(Sparsity):
    """The elements at k and k + 1, for an even k, are both stored or both zero. Each still has its own index."""

    @property
    def together(self) -> int:
        return 2

    @property
    def pattern(self) -> str:
        return f"{self.kept}:{self.group} sparse in aligned pairs"


def scale_span(name: str, count: int, k: int, block: int, least: int) -> int:
    """How many k each of `count` scales covers: the format's block, or an even share that is a multiple of `least`."""
    needed = ceil_div(k, block)
    if count == needed:
        return block
    if count and k and k % count == 0 and k // count % least == 0:
        return k // count
    raise Error(f"{name} has {count} scales along k, but K = {k} needs {needed}: one for every {block}.")


def untile_scales(x: Any, rows: int, blocks: int) -> np.ndarray:
    """Block scales [rows, blocks] from the order in which cuBLAS, CUTLASS and `torch._scaled_mm` take them.

    That order is tiles of 128 rows by 4 blocks, padded to whole tiles, with a row of tiles at a time. Scale j of a
    tile's row r is its element 16 * (r % 32) + 4 * (r // 32) + j. For `b_scale`, `rows` is N: transpose the result.
    """
    rows, blocks = whole_number("rows", rows, 0), whole_number("blocks", blocks, 0)
    tiled, down, across = as_array(x, "x"), ceil_div(rows, 128), ceil_div(blocks, 4)
    if tiled.size != (size := down * 128 * across * 4):
        raise Error(
            f"There are {tiled.size} scales, but {rows} rows of {blocks} take {size} in tiles of 128 by 4. "
            "A row has K / 32 scales in the MX formats, and K / 16 in NVFP4."
        )
    tiles = tiled.reshape(down, across, 32, 4, 4)  # the last three axes are r % 32, r // 32 and j
    return tiles.transpose(0, 3, 2, 1, 4).reshape(down * 128, across * 4)[:rows, :blocks].copy()
