"""From a log of accesses to the races and the reads of nothing in it.

Only barriers order two waves, so the log is first sorted by workgroup, barrier and wave. What is found then cannot
depend on the order in which the waves happened to run. For one cell of shared memory, the rows might be:

    row   barriers passed   wave
    0     0                 0      load    uninitialized: it comes before any store
    1     1                 0      store
    2     1                 1      load    a race with row 1: another wave stores between the same two barriers
    3     2                 1      load    fine

A cell that has a race is reported for that alone, since the race may be why it was read too early.
"""

from collections.abc import Callable, Iterator

import numpy as np

from emu.faults.events import WaveEvent
from emu.faults.fault import Fault
from emu.faults.findings import Findings
from emu.workgroup.checker.access import Access
from emu.workgroup.checker.source import Site, lines_of

NO_ROW = -1
ADVICE = {  # by what the two rivals are
    "workgroup": "Nothing orders two workgroups: give each its own elements.",
    "wave": "Put a barrier between the two, or give each wave its own addresses.",
}


class Touches:
    """A row for each time that a suspect cell was touched, sorted by cell and then as described above.

    The columns are arrays: cell, lane, access (an index into `accesses`), group, phase, wave, writing and site.
    """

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
        sites: dict[Site, int] = {}  # numbered as they come
        facts = [
            (each.who.group, each.phase, each.who.wave, each.writing, sites.setdefault(each.site, len(sites)))
            for each in self.accesses
        ]
        self.group, self.phase, self.wave, self.writing, self.site = np.array(facts, np.int32)[self.access].T

    def first_write(self, *columns: np.ndarray) -> np.ndarray:
        """For each row, the first row that writes among those that agree with it in cell and `columns`, or NO_ROW."""
        # The rows are sorted, so those that agree are adjacent, and form a run.
        starts_run = np.any([np.diff(column, prepend=-1) != 0 for column in (self.cell, *columns)], axis=0)
        run = np.cumsum(starts_run)
        writes = np.flatnonzero(self.writing)
        written_runs, first = np.unique(run[writes], return_index=True)
        by_run = np.full(run[-1] + 1, NO_ROW)
        by_run[written_runs] = writes[first]
        return by_run[run]

    def by_lines(self, chosen: np.ndarray, counterpart: np.ndarray | None = None) -> Iterator[np.ndarray]:
        """The rows of the mask `chosen`, parted by the loads or stores in the source that they come from.

        If each row has a `counterpart` row, they are parted by that one's too.
        """
        rows = np.flatnonzero(chosen)
        key = self._statement(rows)
        if counterpart is not None:
            statement_count = 2 * len(self.accesses)  # so that each pair of statements has a key of its own
            key = key * statement_count + self._statement(counterpart[rows])
        return (rows[key == value] for value in np.unique(key))

    def _statement(self, rows: np.ndarray) -> np.ndarray:
        """A number for each pair of a site and a direction, below twice the number of accesses."""
        return np.asarray(2 * self.site[rows].astype(np.int64) + self.writing[rows])

    def event(self, row: int) -> WaveEvent:
        access = self.accesses[self.access[row]]
        start, stop = np.searchsorted(self.cell, [self.cell[row], self.cell[row] + 1])
        lanes = self.lane[start:stop][self.access[start:stop] == self.access[row]]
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
    """Report the faults on suspect cells. `known` cells had a value before the log began.

    `name` and `describe` name the memory and some of its cells. `double_write` is the kind for two unordered stores.
    """
    rows = Touches(log, suspects)

    def report(kind: str, problem: str, found: np.ndarray, *culprits: int) -> None:
        events = tuple(rows.event(row) for row in sorted(culprits))
        message = f"{describe(np.unique(rows.cell[found]))} {problem}"
        fault = Fault(kind=kind, message=message, events=events, memory=name, address=int(rows.cell[found[0]]))
        first = rows.accesses[rows.access[min(culprits)]]
        findings.add(fault, first.who, first.phase)

    raced = np.zeros(len(suspects), bool)

    def report_races(rival: str, owner: np.ndarray, writer: np.ndarray) -> None:
        """A row races with its `writer` row if the two have different owners."""
        for found in rows.by_lines((writer != NO_ROW) & (owner != owner[writer]), writer):
            raced[rows.cell[found]] = True
            if rows.writing[found[0]]:
                kind, problem = double_write, f"is written by two {rival}s"
            else:
                kind, problem = "race", f"is written by one {rival} and read by another"
            report(kind, f"{problem}, in no set order. {ADVICE[rival]}", found, writer[found[0]], found[0])

    earliest = rows.first_write()
    report_races("workgroup", rows.group, earliest)
    report_races("wave", rows.wave, rows.first_write(rows.group, rows.phase))
    before_any_store = (earliest == NO_ROW) | (np.arange(len(earliest)) < earliest)
    for found in rows.by_lines(before_any_store & ~known[rows.cell] & ~raced[rows.cell]):
        report("uninitialized", "is read, but nothing has written it.", found, found[0])
