"""From a log of accesses to the races and the reads of nothing in it.

Only barriers order two waves, so the log is first sorted by workgroup, barrier and wave. What is found then cannot
depend on the order in which the waves happened to run.
"""

from collections.abc import Callable, Iterator

import numpy as np

from emu.faults.events import WaveEvent
from emu.faults.fault import Fault
from emu.faults.findings import Findings
from emu.workgroup.checker.access import Access
from emu.workgroup.checker.source import lines_of

ADVICE = {
    "workgroups": "Nothing orders two workgroups: give each its own elements.",
    "waves": "Put a barrier between the two, or give each wave its own addresses.",
}


class Touches:
    """A row for each time that a suspect cell was touched, sorted by cell and then as described above."""

    def __init__(self, log: list[Access], suspects: np.ndarray) -> None:
        self.accesses, cells, lanes = [], [], []
        for access in sorted(log, key=lambda access: (access.who.group, access.phase, access.who.wave)):
            touched = access.cells()
            if (kept := suspects[touched]).any():
                self.accesses.append(access)
                cells.append(touched[kept])
                lanes.append(access.lanes()[kept])
        order = np.argsort(np.concatenate(cells), kind="stable")
        self.cell, self.lane = np.concatenate(cells)[order], np.concatenate(lanes)[order]
        self.access = np.repeat(np.arange(len(cells)), [len(each) for each in cells])[order]
        places: dict[object, int] = {}
        facts = [
            (each.who.group, each.phase, each.who.wave, each.writing, places.setdefault(each.site, len(places)))
            for each in self.accesses
        ]
        self.group, self.phase, self.wave, self.writing, self.place = np.array(facts, np.int32)[self.access].T

    def first_write(self, *keys: np.ndarray) -> np.ndarray:
        """For each row, the first row that writes among those with its cell and keys, or -1."""
        run = np.cumsum(np.any([np.diff(key, prepend=-1) != 0 for key in (self.cell, *keys)], axis=0))
        writes = np.flatnonzero(self.writing)
        runs, first = np.unique(run[writes], return_index=True)
        found = np.full(run[-1] + 1, -1)
        found[runs] = writes[first]
        return found[run]

    def by_lines(self, rows: np.ndarray, *others: np.ndarray) -> Iterator[np.ndarray]:
        """The rows, parted by the source lines that they and their counterparts come from."""
        key = np.zeros(len(rows), np.int64)
        for each in (rows, *(other[rows] for other in others)):
            key = (key * len(self.accesses) + self.place[each]) * 2 + self.writing[each]
        return (rows[key == value] for value in np.unique(key))

    def event(self, row: int) -> WaveEvent:
        access = self.accesses[self.access[row]]
        same = slice(*np.searchsorted(self.cell, [self.cell[row], self.cell[row] + 1]))
        lanes = self.lane[same][self.access[same] == self.access[row]]
        return access.who.event("store" if access.writing else "load", lines_of(access.site), lanes)


def examine(
    log: list[Access],
    suspects: np.ndarray,
    known: np.ndarray,
    *,
    name: str,
    describe: Callable[[np.ndarray], str],
    double_write: str,
    findings: Findings,
) -> None:
    """Report the faults on suspect cells. `known` cells had a value before the log began."""
    rows = Touches(log, suspects)

    def report(kind: str, problem: str, found: np.ndarray, *culprits: int) -> None:
        events = tuple(rows.event(row) for row in sorted(culprits))
        message = f"{describe(np.unique(rows.cell[found]))} {problem}"
        fault = Fault(kind=kind, message=message, events=events, memory=name, address=int(rows.cell[found[0]]))
        first = rows.accesses[rows.access[min(culprits)]]
        findings.add(fault, first.who, first.phase)

    raced = np.zeros(len(suspects), bool)
    earliest = rows.first_write()
    for rivals, owner, writer in (
        ("workgroups", rows.group, earliest),
        ("waves", rows.wave, rows.first_write(rows.group, rows.phase)),
    ):
        for found in rows.by_lines(np.flatnonzero((writer >= 0) & (owner != owner[writer])), writer):
            raced[rows.cell[found]] = True
            twice = rows.writing[found[0]]
            problem = f"is written by two {rivals}" if twice else f"is written by one {rivals[:-1]} and read by another"
            problem += f", in no set order. {ADVICE[rivals]}"
            report(double_write if twice else "race", problem, found, writer[found[0]], found[0])
    too_early = (earliest < 0) | (np.arange(len(earliest)) < earliest)
    for found in rows.by_lines(np.flatnonzero(too_early & ~known[rows.cell] & ~raced[rows.cell])):
        report("uninitialized", "is read, but nothing has written it.", found, found[0])
