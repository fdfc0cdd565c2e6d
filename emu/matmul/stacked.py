"""The order of work for a few outputs and many schedules, as the schedule search needs it.

There the cost is in the number of calls, not their size. So the parts are computed once, as one array
[parts, items, 1, 1], and then added up under each `Ending` with as few NumPy calls as `additions` allows.
"""

from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise

import numpy as np

from emu.formats import get_format
from emu.matmul.block import Block
from emu.matmul.order import ArrayOrder, Ending, additions, first_part
from emu.matmul.schedule import SPLIT_ORDERS


class StackedOrder(ArrayOrder):
    """For a batch of 1 x 1 products whose scales, if any, apply only in the epilogue."""

    def __init__(self, block: Block) -> None:
        super().__init__(block)
        run_sums = block.chained_together([ks for part in block.runs for ks in part])
        run_sums = self.convert(None, run_sums, block.sum_format)
        self._first_runs = run_sums[: len(block.runs[0])]
        self._from_zero = run_sums
        if block.schedule.promote_every:
            edges = np.cumsum([0, *map(len, block.runs)]).tolist()
            self._from_zero = np.stack([_in_turn(run_sums[start:end]) for start, end in pairwise(edges)])
        self._from_c = self._from_zero
        if self.c is not None:
            self._from_c = self._from_zero.copy()
            self._from_c[0] = self._first_part_from(self.c)

    @staticmethod
    def endings(block: Block, formats: Sequence[tuple[str | None, str | None]]) -> list[Ending]:
        """Those that could give different bits, with each of these (partial_format, total_format)."""
        places_of_c = (False, True) if "c" in block.arrays else (False,)
        orders = SPLIT_ORDERS if len(block.runs) > 2 else SPLIT_ORDERS[:1]
        return [Ending(c_last, *pair, order) for c_last in places_of_c for pair in formats for order in orders]

    def totals(self, endings: Sequence[Ending]) -> np.ndarray:
        """[endings, items, 1, 1], before the epilogue."""
        found = []
        for ending in endings:
            self.ending = ending
            found.append(self.total())
        return np.stack(found)

    def sum_of_parts(self) -> np.ndarray:
        parts = self.round_part(0, self._from_c if self.starts_from_c(0) else self._from_zero)
        count, order = len(parts), self.ending.split_order
        if order == "tree":
            parts = parts.copy()
            for into, other in _tree_levels(count):
                parts[into] = self.round_total(parts.take(into, 0) + parts.take(other, 0))
            return np.asarray(parts[first_part(count, order)])
        parts = parts.take(_turns(count, order), 0)
        if not self.ending.total_format:
            return _in_turn(parts)
        format = get_format(self.ending.total_format)  # once, since there may be hundreds of parts
        total = self.round_through("round the total", parts[0], format)
        for part in parts[1:]:
            total = self.round_through("round the total", total + part, format)
        return total

    def _first_part_from(self, c: np.ndarray) -> np.ndarray:
        if not self.block.schedule.promote_every:
            return self.chain(self.block.runs[0][0], c)
        start = self.convert(None, c, self.block.sum_format)
        return _in_turn(np.concatenate([start[None], self._first_runs]))


def _in_turn(terms: np.ndarray) -> np.ndarray:
    """Unlike `sum`, which adds in pairs, `accumulate` goes strictly from first to last."""
    return np.asarray(np.add.accumulate(terms, dtype=terms.dtype)[-1])


@lru_cache(maxsize=1024)
def _turns(count: int, split_order: str) -> np.ndarray:
    """The parts in the order in which a running total takes them."""
    return np.array([first_part(count, split_order), *(other for _, other in additions(count, split_order))])


@lru_cache(maxsize=512)
def _tree_levels(count: int) -> list[tuple[np.ndarray, np.ndarray]]:
    """A tree's additions, in groups that do not depend on each other."""
    depths = [0] * count
    levels = defaultdict(list)
    for into, other in additions(count, "tree"):
        depths[into] = max(depths[into], depths[other]) + 1
        levels[depths[into]].append((into, other))
    tables = [np.array(levels[depth]) for depth in sorted(levels)]
    return [(table[:, 0].copy(), table[:, 1].copy()) for table in tables]
