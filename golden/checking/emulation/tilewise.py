"""Working through a result a tile at a time, so that a check's memory stays near that of the result itself."""

from collections.abc import Callable, Iterator
from itertools import product
from typing import Any

import numpy as np

TILE = 1 << 16  # outputs
Window = tuple[slice, ...]  # items, rows and columns


def tiles(shape: tuple[int, ...], side: int = 0) -> Iterator[Window]:
    """Bands of whole rows, or with `side`, squares, which suit a matrix product."""
    outputs = max(TILE, side * side)
    width = max(1, min(shape[2], side or outputs))
    height = max(1, min(shape[1], side or outputs // width))
    steps = (max(1, outputs // (height * width)), height, width)
    cuts = (
        [slice(start, min(start + step, size)) for start in range(0, size, step)]
        for size, step in zip(shape, steps, strict=True)
    )
    return product(*cuts)


def by_tiles(shape: tuple[int, ...], compute: Callable[[Window], Any], dtype: Any = bool) -> np.ndarray:
    found = np.empty(shape, dtype)
    for window in tiles(shape):
        found[window] = compute(window)
    return found


def indices(window: Window) -> tuple[np.ndarray, ...]:
    """Its items, rows and columns, shaped to broadcast together."""
    return np.ix_(*(np.arange(cut.start, cut.stop) for cut in window))


class Derived:
    """Stands for an array, but works out only the elements that are asked for."""

    def __init__(self, shape: tuple[int, ...], compute: Callable[[Any], Any]) -> None:
        self.shape, self._compute = shape, compute

    def __getitem__(self, where: Any) -> np.ndarray:
        return np.asarray(self._compute(where))


class Recomputable:
    """A whole result that can be let go of, and is computed again when it is next asked for."""

    def __init__(self, compute: Callable[[], np.ndarray], values: np.ndarray | None = None) -> None:
        self._compute, self._values = compute, values

    @property
    def values(self) -> np.ndarray:
        if self._values is None:
            self._values = self._compute()
        return self._values

    def release(self) -> None:
        self._values = None


Values = np.ndarray | Derived
