"""Several tiles add to one accumulator, and each then stores the total. Their outputs are therefore all alike."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial, reduce
from itertools import product
from typing import NamedTuple

import numpy as np

from emu.errors import listing
from emu.integers import round_up
from golden.checking.emulation.kernel import EmulatedKernel
from golden.checking.engine.focus import Focus, cell_sums
from golden.checking.engine.investigation import Investigation
from golden.checking.engine.proposals import FaultyResult
from golden.checking.hypotheses.tiles.matching import mark_count, marks

FEWEST_TILES, MOST_TILES = 3, 16
MOST_GROUPS = 1024  # of cells, each of which is emulated on its own
K_AXES = {"a": 2, "index": 2, "a_scale": 2, "b": 1, "b_scale": 1}


class Sharing(NamedTuple):
    step: int  # the tiles take turns of this many k
    backward: bool
    each_c: bool  # every tile's C went in, not only the first's

    def total(self, tiles: list[EmulatedKernel]) -> np.ndarray:
        """The finished sum, as one product over the k of all the tiles."""
        tiles = tiles[::-1] if self.backward else tiles
        first, accumulator = tiles[0], tiles[0].op.d.format
        # The tiles' operands are laid end to end along K, and the loop takes `step` k from each in turn.
        k = np.arange(round_up(first.k, self.step)).reshape(-1, 1, self.step)
        ks = np.where(k < first.k, k + first.k * np.arange(len(tiles))[:, None], len(tiles) * first.k).ravel()
        joined = {
            name: np.concatenate([tile.arrays[name] for tile in tiles], axis)
            for name, axis in K_AXES.items()
            if name in first.arrays
        }
        if self.each_c:
            every_c = (tile.arrays["c"].view(accumulator.dtype) for tile in tiles)
            joined["c"] = reduce(np.add, every_c).view(accumulator.bits_dtype)
        whole = replace(first.holding(**joined), k=len(tiles) * first.k).visiting(ks)
        return whole.bare().compute_all().astype(whole.plain_sum_format.dtype)


def sharings(kernel: EmulatedKernel) -> list[Sharing]:
    op = kernel.op
    if kernel.scales_each_run or kernel.k % kernel.inseparable_k:
        return []
    steps = [round_up(kernel.k, op.k), *(op.k << shift for shift in range(5) if op.k << shift < kernel.k)]
    return [Sharing(*each) for each in product(steps, (False, True), {False, "c" in kernel.arrays})]


def propose(case: Investigation, focus: Focus) -> Iterator[FaultyResult]:
    """Three tiles or more. A pair is found as a carry in both directions, which works through any epilogue."""
    groups = _groups_of_equal_cells(case, focus)
    if not groups:
        return
    first = _cell_at(case, groups[0][0])
    for sharing, by_columns in product(sharings(case.kernel), (False, True)):
        refuted = partial(_refuted, case, sharing, by_columns)
        if not refuted(groups[:1])[first].any():
            places = listing((f"({case.place(corner[:, None])})" for corner in groups[0]), "and")
            message = f"{len(groups[0])} tiles shared one accumulator, so each holds the sum of all: those at {places}"
            yield FaultyResult(kind="accumulator", message=message, refuted=partial(refuted, groups))


def _groups_of_equal_cells(case: Investigation, focus: Focus) -> list[np.ndarray]:
    """Each group is [cells, (item, row, column)], of their top left corners."""
    cells = cell_sums(focus.mask, case.cell) > 0
    seen = marks(case.theirs, case.cell)[:, cells]
    if not case.identifies(mark_count(case), cells.size):
        return []
    if len(np.unique(seen[0])) > min(MOST_GROUPS, len(seen[0]) // FEWEST_TILES):
        return []  # one mark already shows that too few are alike
    _, labels, counts = np.unique(np.nan_to_num(seen), axis=1, return_inverse=True, return_counts=True)
    corners = np.argwhere(cells) * (1, *case.cell)
    shared = np.flatnonzero((counts >= FEWEST_TILES) & (counts <= MOST_TILES))[:MOST_GROUPS]
    groups = [corners[labels.ravel() == label] for label in shared]
    whole = [group for group in groups if (group[:, 1:] + case.cell <= case.shape[1:]).all()]
    return sorted(whole, key=lambda group: group[0].tolist())


def _cell_at(case: Investigation, corner: np.ndarray) -> tuple[slice, ...]:
    return tuple(slice(at, at + size) for at, size in zip(corner, (1, *case.cell), strict=True))


def _refuted(case: Investigation, sharing: Sharing, by_columns: bool, groups: list[np.ndarray]) -> np.ndarray:
    refuted = case.wrong.copy()
    for group in groups:
        items, rows, columns = group.T
        corners = group[np.lexsort((rows, columns, items))] if by_columns else group
        cuts = [_cell_at(case, corner) for corner in corners]
        tiles = [case.kernel.cut(*cut) for cut in cuts]
        total = sharing.total(tiles)
        for cut, tile in zip(cuts, tiles, strict=True):
            refuted[cut] = ~case.outcome[cut].agrees(tile.finish(total))
    return refuted
