"""Waits that look at the time only to choose how long to sleep, as cuda::barrier's and cuda::pipeline's do.

    start = now();  while (!try_wait()) { if (now() - start > 40000) nanosleep((now() - start) / 4); }

The time cannot change what such a loop computes, so it is read as zero. The run then has no caveat about it, and a wait
that never ends comes back to the same state, which is how a deadlock is told.
"""

from collections import defaultdict
from graphlib import CycleError, TopologicalSorter

from emu.machine.ptx.data_flow import written_and_read
from emu.machine.ptx.idioms.control_flow import successors, verb
from emu.machine.ptx.syntax import PtxFunction, PtxLabel, PtxRegister, Statement

_TOUCH_ONLY_REGISTERS = ("", "mov", "add", "sub", "mul", "div", "shr", "min", "max", "cvt", "setp", "selp", "bra")
LONGEST_BACK_OFF = 100  # instructions and labels


def stop_needless_clocks(function: PtxFunction) -> None:
    body = function.body or []
    clocks = {at: each for at, each in enumerate(body) if isinstance(each, Statement) and _reads_the_time(each)}
    if not clocks:
        return
    flow = _SleepingLoops(body)
    idle = {place for at in clocks for place in flow.back_off_from(at)}
    for at, statement in clocks.items():
        if idle and flow.readers_of(at) <= idle:
            statement.operands[1] = 0


def _reads_the_time(statement: Statement) -> bool:
    return verb(statement) == "mov" and statement.operands[1:] == ["%globaltimer"]


class _SleepingLoops:
    def __init__(self, body: list[Statement | PtxLabel]) -> None:
        self._body, self._successors = body, successors(body)
        self._written: dict[int, list[PtxRegister]] = {}
        self._readers: dict[PtxRegister, set[int]] = defaultdict(set)
        for at, item in enumerate(body):
            self._written[at], read = written_and_read(item) if isinstance(item, Statement) else ([], [])
            for register in read:
                self._readers[register].add(at)

    def readers_of(self, at: int) -> set[int]:
        return {reader for register in self._written[at] for reader in self._readers[register]}

    def back_off_from(self, start: int) -> set[int]:
        """The places after this one, if they only sleep and then all lead to the same instruction."""
        left_out: set[int] = set()
        while True:
            inside, exits = self._reached(start, left_out)
            matter_elsewhere = {at for at in inside if not self.readers_of(at) <= inside}
            if not matter_elsewhere:
                sleeps = any(verb(self._body[at]) == "nanosleep" for at in inside)
                return inside if sleeps and len(exits) == 1 and not self._has_loop(inside) else set()
            left_out |= matter_elsewhere

    def _has_loop(self, places: set[int]) -> bool:
        """A loop that waits for the time itself would never end."""
        try:
            TopologicalSorter({at: self._successors[at] for at in places}).prepare()
        except CycleError:
            return True
        return False

    def _reached(self, start: int, left_out: set[int]) -> tuple[set[int], set[int]]:
        inside: set[int] = set()
        exits, waiting = set(), [start]
        while waiting and len(inside) < LONGEST_BACK_OFF:
            at = waiting.pop()
            if at in left_out or not self._is_idle(at):
                exits.add(at)
            elif at not in inside:
                inside.add(at)
                waiting += self._successors[at]
        return (set(), set()) if waiting else (inside, exits)

    def _is_idle(self, at: int) -> bool:
        return at < len(self._body) and verb(self._body[at]) in (*_TOUCH_ONLY_REGISTERS, "nanosleep")
