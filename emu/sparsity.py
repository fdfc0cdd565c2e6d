"""Structured sparsity and block scales, as matrices."""

from typing import NamedTuple

import numpy as np

from emu.errors import Error
from emu.formats import Format
from emu.integers import ceil_div


class Sparsity(NamedTuple):
    """Of each `group` consecutive k, A stores `kept` elements, each with its place in the group."""

    kept: int
    group: int

    def compress(self, bits: np.ndarray, format: Format) -> tuple[np.ndarray, np.ndarray]:
        """(stored, index) for a full matrix. A group with elements to spare also stores its first zeros."""
        groups = bits.reshape(*bits.shape[:-1], bits.shape[-1] // self.group, self.group)
        ignored = format.sign_bit if format.is_float and format.specials != "zero_nan" else 0
        is_zero = groups & ((1 << format.bits) - 1 - ignored) == 0
        crowded = np.argwhere(self.group - is_zero.sum(axis=-1) > self.kept)
        if len(crowded):
            *row, group = crowded[0].tolist()
            raise Error(
                f"a is not {self.kept}:{self.group} sparse: row {row[-1]} has too many non-zero elements among "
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
        if illegal.any():
            *_, row, group = place = tuple(np.argwhere(illegal)[0].tolist())
            raise Error(
                f"index: row {row}, k {group * self.group} to {(group + 1) * self.group - 1} has the indices "
                f"{groups[place].tolist()}, which have no defined result. They must rise and be below {self.group}."
            )


def scale_span(name: str, count: int, k: int, block: int, least: int) -> int:
    """How many k each of `count` scales covers: the format's block, or an even share that is a multiple of `least`."""
    needed = ceil_div(k, block)
    if count == needed:
        return block
    if count and k and k % count == 0 and k // count % least == 0:
        return k // count
    raise Error(f"{name} has {count} scales along k, but K = {k} needs {needed}: one for every {block}.")
