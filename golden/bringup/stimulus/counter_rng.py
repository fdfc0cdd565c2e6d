"""Counter-based random integers. A draw depends only on the seed, the vector's number and which draw it is.

So any range of vectors can be made alone, on any machine. It holds as long as no draw is skipped because of data.
Adding, removing or reordering a draw changes what every seed gives: see `recipe_mix.GENERATOR_VERSION`.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from emu.integers import ceil_div

Shape = tuple[int, int]
ONE: Shape = (1, 1)
_GOLDEN_RATIO = 0x9E3779B97F4A7C15


def _mixed(x: np.ndarray) -> np.ndarray:
    """The output function of SplitMix64 (Steele, Lea and Flood, with Stafford's constants), in place."""
    x ^= x >> 30
    x *= 0xBF58476D1CE4E5B9
    x ^= x >> 27
    x *= 0x94D049BB133111EB
    x ^= x >> 31
    return x


class CounterRng:
    """Every draw is an array [vectors, *shape]. `turns` counts the vectors of one recipe, for what goes in turn."""

    def __init__(self, seed: int, numbers: np.ndarray, turns: np.ndarray) -> None:
        self.count, self.turns = len(numbers), turns
        key = _mixed(np.array([seed], np.uint64) + _GOLDEN_RATIO)
        self._keys = _mixed(key + numbers.astype(np.uint64) * _GOLDEN_RATIO)[:, None]
        self._draws = 0

    def _fields(self, width: int, shape: Shape) -> np.ndarray:
        """One draw: unsigned integers of `width` bits, cut from as many 64-bit words as they need."""
        self._draws += 1
        size = math.prod(shape)
        counters = np.arange(ceil_div(size * width, 64), dtype=np.uint64) + (self._draws << 32)
        words = _mixed(self._keys + counters * _GOLDEN_RATIO).astype("<u8", copy=False)
        return words.view(f"<u{width // 8}")[:, :size].reshape(self.count, *shape)

    def bits(self, count: int, shape: Shape = ONE) -> np.ndarray:
        """`count` random bits, up to 63, in a signed type with room to spare."""
        if count <= 16:
            return self._fields(16, shape).astype(np.int32) >> (16 - count)
        return (self._fields(64, shape) >> (64 - count)).astype(np.int64)

    def between(self, low: Any, high: Any, shape: Shape = ONE) -> np.ndarray:
        """From low to high inclusive, which are less than 2**15 apart; `high` if the range is empty."""
        return np.minimum(low + (self.bits(16, shape) * (high - low + 1) >> 16), high).astype(np.int32, copy=False)

    def chance(self, percent: Any, shape: Shape = ONE) -> np.ndarray:
        return np.asarray(self._fields(16, shape) < np.int32(65536) * percent // 100)  # a bare 65536 crashes NumPy 2.1

    def pick(self, options: Sequence[int], shape: Shape = ONE) -> np.ndarray:
        return np.array(options, np.int32)[self.between(0, len(options) - 1, shape)]

    def among(self, *options: Any, shape: Shape = ONE) -> np.ndarray:
        """Like `pick`, for options that are arrays."""
        return np.asarray(np.choose(self.between(0, len(options) - 1, shape), options))
