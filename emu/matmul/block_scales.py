"""The epilogue's scales, from the shapes in which they are stored to one for each row or column and block of k.

DeepSeek's scale_b for K = 512 and N = 256 is [4, 2]: each entry covers 128 k and 128 columns. It becomes [4, 256].
"""

import numpy as np

from emu.errors import Error
from emu.integers import ceil_div

ScaleBlock = tuple[int, int]  # the k, and the rows or columns, under one scale
K_AXIS = {"scale_a": -1, "scale_b": -2}
LINE_AXIS = {"scale_a": -2, "scale_b": -1}  # of rows for scale_a, and columns for scale_b
ADVICE = "If the last block is short, give the length of the others, as in Epilogue(scale_block=128)"


def for_each_line(name: str, given: np.ndarray, lines: int, block: ScaleBlock | None) -> np.ndarray:
    """scale_a as [..., M, blocks of k], or scale_b as [..., blocks of k, N]."""
    axis, noun = LINE_AXIS[name], "rows" if name == "scale_a" else "columns"
    scale = given if given.ndim > 1 else given.reshape((-1, 1) if name == "scale_a" else (1, -1))
    count = scale.shape[axis]
    if count in (1, lines):
        shape = list(scale.shape)
        shape[axis] = lines
        return np.broadcast_to(scale, shape)
    if given.ndim < 2 and not block:  # more likely the other axis's scales than groups
        wanted = (lines, 1) if name == "scale_a" else (1, lines)
        raise Error(f"{name} has shape {given.shape}, but must broadcast to {wanted}: one for each of the {noun}.")
    length = _length(f"{name} has shape {given.shape}", count, lines, noun, block and block[1])
    return scale.take(np.arange(lines) // length, axis)


def k_under_one_scale(
    arrays: dict[str, np.ndarray], k: int, block: ScaleBlock | None, promote_every: int | None
) -> int | None:
    """None if neither scale varies along k."""
    counts = {name: arrays[name].shape[axis] for name, axis in K_AXIS.items() if name in arrays}
    counts = {name: count for name, count in counts.items() if count != 1}
    if not counts:
        return None
    if len(set(counts.values())) > 1:
        raise Error(
            f"scale_a has {counts['scale_a']} blocks of k and scale_b {counts['scale_b']}, but they must agree."
        )
    name, count = counts.popitem()
    if not block and promote_every and ceil_div(k, promote_every) == count > 0:
        return promote_every
    return _length(f"{name} has {count} blocks of k", count, k, "k", block and block[0])


def _length(given: str, count: int, size: int, noun: str, stated: int | None) -> int:
    if stated and 0 < count == ceil_div(size, stated):
        return stated
    if stated:
        raise Error(f"{given}, but with a scale_block of {stated}, {size} {noun} need {ceil_div(size, stated)} scales.")
    if not 0 < count <= size or size % count:
        advice = f"{ADVICE}, or set Schedule(promote_every=...) to it" if noun == "k" else ADVICE
        raise Error(f"{given}, but {size} {noun} do not make {count} equal blocks. {advice}.")
    return size // count
