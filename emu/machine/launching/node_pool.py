"""Room for the checker's nodes. Those that no cell leads to any more are used again."""

from collections.abc import Iterable

import numpy as np

from emu.compiled.pointers import new
from emu.machine.interpreter import state

FIRST_SIZE, LEAST_LATER_SIZE = 1 << 12, 1 << 14  # most launches are small, and never collect
NO_NODE, BEFORE_LAUNCH = 0, 1  # the second stands for whatever wrote an array's first contents
CELLS_PER_NODE = 16  # keeps the time spent on collecting in proportion to the time between collections
CELLS_AT_ONCE = 1 << 20


class NodePool:
    def __init__(self, wave_agents: int) -> None:
        self.nodes = np.zeros(FIRST_SIZE, state.AccessNode)
        self.nodes[BEFORE_LAUNCH]["kind"], self.nodes[BEFORE_LAUNCH]["cluster"] = state.WRITE, -1
        self.nodes[BEFORE_LAUNCH]["writer"] = BEFORE_LAUNCH
        self._released = np.zeros((state.RELEASES, 2, wave_agents), np.int64)
        self._checker = new(state.CheckerState, released=self._released.ctypes.data)
        self.address: int = self._checker.ctypes.data
        self.collect([])

    def collect(self, cell_arrays: Iterable[np.ndarray]) -> None:
        in_use = np.zeros(len(self.nodes), bool)
        in_use[[NO_NODE, BEFORE_LAUNCH]] = True
        cell_count = 0
        for cells in cell_arrays:
            cell_count += len(cells)
            for first in range(0, len(cells), CELLS_AT_ONCE):
                part = cells[first : first + CELLS_AT_ONCE]
                in_use[part[0]] = in_use[part[1:][part[1:] != part[:-1]]] = True
        reached = np.flatnonzero(in_use)
        while len(reached):
            parents = self.nodes["parent"][reached]
            reached = parents[~in_use[parents]]
            in_use[reached] = True
        # What a node remembers of the present access may name a node that is now free.
        self.nodes["memo_key"] = 0
        size = max(len(self.nodes), 2 * int(in_use.sum()), cell_count // CELLS_PER_NODE)
        size = max(size, LEAST_LATER_SIZE) if cell_count else size
        added = np.arange(len(self.nodes), size)
        if len(added):
            self.nodes = np.concatenate([self.nodes, np.zeros(len(added), state.AccessNode)])
        self._free = np.concatenate([np.flatnonzero(~in_use), added])[::-1].astype(np.int32)
        self._checker["nodes"], self._checker["free"] = self.nodes.ctypes.data, self._free.ctypes.data
        self._checker["free_count"] = len(self._free)
