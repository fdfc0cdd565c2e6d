"""Sums land in the wrong places, and then get the scales and bias of those places."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from golden.checking.emulation.kernel import EmulatedKernel, Move, Points, inside
from golden.checking.emulation.tilewise import Window, by_tiles, indices
from golden.checking.engine.focus import Focus
from golden.checking.engine.investigation import Investigation
from golden.checking.engine.proposals import FaultyResult

SMALL_RECTANGLE = 4096  # outputs that are computed together, however few of them are wanted
MOST_FOR_EACH = 4  # or in a larger one, how many for each that is wanted
SumsOf = Callable[[Points], EmulatedKernel]  # the kernel that gives the sums of some items, rows and columns


def moved_sums(case: Investigation, focus: Focus, sums_of: SumsOf, move: Move, **fields: Any) -> Iterator[FaultyResult]:
    """The fault, if it gives most of the probe."""
    kernel = case.kernel

    def refuted(there: EmulatedKernel, where: Any, points: Points) -> np.ndarray:
        sums = _scattered_sums(kernel, sums_of, move(*points))
        outcome = case.outcome[where]
        return ~outcome.agrees(there.finish(sums.reshape(there.shape)).reshape(outcome.bits.shape))

    def in_tile(window: Window) -> np.ndarray:
        return refuted(kernel.cut(*window), window, indices(window))

    if refuted(kernel.at(focus.probe), focus.probe, focus.probe).mean() <= 0.5:
        yield FaultyResult(refuted=partial(by_tiles, kernel.shape, in_tile), **fields)


def _scattered_sums(kernel: EmulatedKernel, sums_of: SumsOf, points: Points) -> np.ndarray:
    """Flat, with zeros outside the result. The points are halved until each group nearly fills a rectangle."""
    items, rows, columns = points = tuple(index.ravel() for index in np.broadcast_arrays(*points))
    sums = np.zeros(len(rows), kernel.plain_sum_format.dtype)
    in_order = np.lexsort((columns, rows, items))
    groups = [in_order[inside(points, kernel.shape)[in_order]]]
    for group in groups:
        lines, places = zip(*(np.unique(index[group], return_inverse=True) for index in points), strict=True)
        if math.prod(map(len, lines)) > max(SMALL_RECTANGLE, MOST_FOR_EACH * len(group)):
            groups += np.array_split(group, 2)
        elif len(group):
            sums[group] = sums_of(lines).compute_all()[places]
    return sums
