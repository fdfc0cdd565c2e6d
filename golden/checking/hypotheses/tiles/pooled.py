"""Several tiles add to one accumulator, and each then stores the total. Their outputs are therefore all alike."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache, partial, reduce
from itertools import product
from typing import NamedTuple

import numpy as np

from emu.errors import listing
from golden.checking.emulation.kernel import EmulatedKernel
from golden.checking.engine.investigation import Focus, Investigation, cell_sums
from golden.checking.engine.proposals import ChangedKernel
from golden.checking.hypotheses.tiles.matching import mark_count, marks

MOST_TILES = 16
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
        k = np.arange(first.k + -first.k % self.step).reshape(-1, 1, self.step)
        ks = np.where(k < first.k, k + first.k * np.arange(len(tiles))[:, None], len(tiles) * first.k).ravel()
        joined = {
            name: np.concatenate([tile.arrays[name] for tile in tiles], axis)
            for name, axis in K_AXES.items()
            if name in first.arrays
        }
        if self.each_c:
            joined["c"] = reduce(np.add, (x.arrays["c"].view(accumulator.dtype) for x in tiles)).view(
                accumulator.bits_dtype
            )
        whole = replace(first.holding(**joined), k=len(tiles) * first.k).visiting(ks)
        return whole.bare().compute_all().astype(whole.plain_sum_format.dtype)


def sharings(kernel: EmulatedKernel) -> list[Sharing]:
    op = kernel.op
    if kernel.scales_each_run or kernel.k % (op.scale_block or (op.sparsity or (1, 1))[1]):
        return []
    steps = [kernel.k + -kernel.k % op.k, *(op.k << shift for shift in range(5) if op.k << shift < kernel.k)]
    return [Sharing(*each) for each in product(steps, (False, True), {False, "c" in kernel.arrays})]


def propose(case: Investigation, focus: Focus) -> Iterator[ChangedKernel]:
    """Three tiles or more. A pair is found as a carry in both directions, which works through any epilogue."""
    cells, (height, width) = cell_sums(focus.mask, case.cell) > 0, case.cell
    seen = marks(case.theirs, case.cell)[:, cells]
    if not case.identifies(mark_count(case), cells.size) or len(np.unique(seen[0])) > min(
        MOST_GROUPS, len(seen[0]) // 3
    ):
        return
    _, labels, counts = np.unique(np.nan_to_num(seen), axis=1, return_inverse=True, return_counts=True)
    corners = np.argwhere(cells) * (1, height, width)
    groups = [
        corners[labels.ravel() == at] for at in np.flatnonzero((counts > 2) & (counts <= MOST_TILES))[:MOST_GROUPS]
    ]
    groups = [group for group in groups if (group[:, 1:] + case.cell <= case.wrong.shape[1:]).all()]
    groups.sort(key=lambda group: group[0].tolist())

    def emulate(sharing: Sharing, by_columns: bool, some: list[np.ndarray]) -> np.ndarray:
        result = case.expected.copy()
        for group in some:
            ordered = group[np.lexsort(group.T[[1, 2, 0]])] if by_columns else group
            cuts = [
                (slice(i, i + 1), slice(row, row + height), slice(column, column + width)) for i, row, column in ordered
            ]
            tiles = [case.kernel.cut(*cut) for cut in cuts]
            total = sharing.total(tiles)
            for cut, tile in zip(cuts, tiles, strict=True):
                result[cut] = tile.finish(total)
        return result

    for sharing, by_columns in product(sharings(case.kernel), (False, True)) if groups else ():
        first = tuple(slice(at, at + size) for at, size in zip(groups[0][0], (1, height, width), strict=True))
        if case.outcome[first].agrees(emulate(sharing, by_columns, groups[:1])[first]).all():
            places = listing((f"({case.place(corner[:, None])})" for corner in groups[0]), "and")
            message = f"{len(groups[0])} tiles shared one accumulator, so each holds the sum of all: those at {places}"
            yield ChangedKernel(
                kind="accumulator", message=message, result=cache(partial(emulate, sharing, by_columns, groups))
            )
