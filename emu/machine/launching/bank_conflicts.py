"""Counting the passes that accesses to shared memory take, for each line of the source. A front end gives the rule."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from emu.faults.events import Line
from emu.machine.bytecode.kernel import LoweredKernel
from emu.machine.interpreter import state

OFFSETS_SHOWN = 8


@dataclass(frozen=True, kw_only=True)
class BankConflict:
    """The accesses to shared memory that one line makes with one opcode."""

    lines: tuple[Line, ...]  # the source's, innermost first, and then the text's
    opcode: str
    accesses: int  # by a wave
    passes: int
    least: int  # the passes that they would take with no conflict
    size: int  # bytes for each lane
    offsets: tuple[int, ...]  # of each lane in the worst access, or -1 for a lane that is idle
    ways: float  # how many times longer that access takes than it need

    @property
    def conflicts(self) -> int:
        return self.passes - self.least

    @property
    def pattern(self) -> str:
        active = [offset for offset in self.offsets if offset >= 0]
        strides = set(np.diff(active).tolist())
        if len(strides) == 1:
            return f"lanes reach {self.size} bytes each, {strides.pop()} bytes apart"
        shown = ", ".join(str(offset - min(active)) for offset in active[:OFFSETS_SHOWN])
        return f"lanes reach {self.size} bytes each, at offsets {shown}" + (", ..." if active[OFFSETS_SHOWN:] else "")

    def __str__(self) -> str:
        text = self.lines[-1]
        where = ", ".join([*map(str, self.lines[:-1][-1:]), f"{text.file} line {text.number}"])
        counts = f"{self.conflicts:,} conflicts in {self.accesses:,} accesses, up to {self.ways:g}-way"
        return f"{where}: {self.opcode} has {counts}: {self.pattern}"

    def joined(self, other: "BankConflict") -> "BankConflict":
        worse = max(self, other, key=lambda each: (each.ways, -each.lines[-1].number, each.offsets))
        sums = {name: getattr(self, name) + getattr(other, name) for name in ("accesses", "passes", "least")}
        return replace(worse, **sums)


class BankTally:
    def __init__(self, kernel: LoweredKernel) -> None:
        self._kernel = kernel
        self.log = np.zeros((state.BANK_LOG_ROWS, state.BANK_LOG_HEAD + kernel.lanes), np.int32)
        self.by_line: dict[object, BankConflict] = {}

    def take(self, count: int) -> None:
        """Count the first rows of the log."""
        assert self._kernel.bank_rule
        rows, repeats = np.unique(self.log[:count], axis=0, return_counts=True)
        for site, size in np.unique(rows[:, : state.BANK_LOG_HEAD], axis=0).tolist():
            chosen = (rows[:, 0] == site) & (rows[:, 1] == size)
            offsets, weights = rows[chosen, state.BANK_LOG_HEAD :], repeats[chosen]
            opcode = self._kernel.code.sites[site].name
            passes, least = self._kernel.bank_rule(offsets, size, opcode)
            ways = passes / least
            worst = np.flatnonzero(ways == ways.max())[-1]
            found = BankConflict(
                lines=self._kernel.lines_of(site),
                opcode=opcode,
                accesses=int(weights.sum()),
                passes=int(passes @ weights),
                least=int(least @ weights),
                size=size,
                offsets=tuple(offsets[worst].tolist()),
                ways=float(ways[worst]),
            )
            _add(self.by_line, found)


def _add(by_line: dict[object, BankConflict], found: BankConflict) -> None:
    key = found.lines[:-1] or found.lines, found.opcode
    by_line[key] = by_line[key].joined(found) if key in by_line else found


def worst_first(tallies: Iterable[BankTally]) -> tuple[BankConflict, ...]:
    """The lines that have conflicts."""
    by_line: dict[object, BankConflict] = {}
    for tally in tallies:
        for found in tally.by_line.values():
            _add(by_line, found)
    with_conflicts = (each for each in by_line.values() if each.conflicts)
    return tuple(sorted(with_conflicts, key=lambda each: (-each.conflicts, each.lines[-1].number)))


def passes_in_groups(offsets: np.ndarray, size: int, groups: np.ndarray, banks: int, bank_bytes: int = 4) -> np.ndarray:
    """[accesses, groups]: the most different words that a group wants of one bank. `groups` is [groups, lanes]."""
    starts = offsets[:, groups, None].astype(np.int64)
    words = np.where(starts < 0, -1, starts // bank_bytes + np.arange(max(1, size // bank_bytes)))
    words = np.sort(words.reshape(len(offsets) * len(groups), -1))
    is_new = (np.diff(words, prepend=-1) != 0) & (words >= 0)
    slots = np.arange(len(words))[:, None] * banks + words % banks
    wanted = np.bincount(slots[is_new], minlength=len(words) * banks)
    return np.asarray(wanted.reshape(len(offsets), len(groups), banks).max(axis=2))
