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
    """For a batch of 1 x 1 products whose scales, if any, apply only in the epilogue.

    With `parts`, [parts, items, 1, 1], those sums are taken as they are, and the matrix unit is not run.
    """

    def __init__(self, block: Block, parts: np.ndarray | None = None) -> None:
        super().__init__(block)
        self._first_runs: np.ndarray | None = None  # the first part's, or None if it is one chain
        if parts is not None:
            self._first_runs = parts[:1]
        self._from_zero = self._run_parts() if parts is None else parts
        self._by_place_of_c: dict[bool, np.ndarray] = {}

    @staticmethod
    def endings(block: Block, formats: Sequence[tuple[str | None, str | None]], count: int = 0) -> list[Ending]:
        """Those that could give different bits, with each of these (partial_format, total_format).

        `count` is the number of parts, if not the block's own.
        """
        places_of_c = (False, True) if block.sums_c else (False,)
        orders = SPLIT_ORDERS if (count or len(block.runs)) > 2 else SPLIT_ORDERS[:1]
        return [Ending(c_last, *pair, order) for c_last in places_of_c for pair in formats for order in orders]

    def totals(self, endings: Sequence[Ending]) -> np.ndarray:
        """[endings, items, 1, 1], before the epilogue."""
        found = []
        for ending in endings:
            self.ending = ending
            found.append(self.total())
        return np.stack(found)

    def parts(self, ending: Ending) -> np.ndarray:
        """[parts, items, 1, 1], as they are added up under this ending."""
        self.ending = ending
        if ending.c_last not in self._by_place_of_c:
            parts, start = self._from_zero, self.start(0)
            if start is not None:
                parts = parts.copy()
                parts[0] = self._first_part_from(start)
            self._by_place_of_c[ending.c_last] = parts
        return self.round_part(0, self._by_place_of_c[ending.c_last])

    def sum_of_parts(self) -> np.ndarray:
        assert isinstance(self.ending, Ending)
        parts = self.parts(self.ending)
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

    def _run_parts(self) -> np.ndarray:
        block = self.block
        run_sums = self.convert(
            None, block.chained_together([ks for part in block.runs for ks in part]), block.sum_format
        )
        if not block.schedule.promote_every:
            return run_sums
        self._first_runs = run_sums[: len(block.runs[0])]
        edges = np.cumsum([0, *map(len, block.runs)]).tolist()
        return np.stack([_in_turn(run_sums[start:end]) for start, end in pairwise(edges)])

    def _first_part_from(self, start: np.ndarray) -> np.ndarray:
        if self._first_runs is None:
            return self.chain(self.block.runs[0][0], start)
        return _in_turn(np.concatenate([self.convert(None, start, self.block.sum_format)[None], self._first_runs]))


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
