"""The faults of one launch, without repeats and in an order that does not depend on how its waves were scheduled."""

from dataclasses import replace
from typing import NamedTuple

from emu.faults.events import WaveEvent, WaveId
from emu.faults.fault import KINDS, Fault


class _Precedence(NamedTuple):
    """Of two occurrences of a fault, the one that sorts first is reported."""

    group: int
    phase: int
    wave: int
    address: int
    events: tuple[WaveEvent, ...]


class _RankedFault(NamedTuple):
    precedence: _Precedence
    fault: Fault


class Findings:
    """Keeps one fault for each kind, memory and set of lines: the same one in whatever order they are found."""

    def __init__(self) -> None:
        self._first: dict[object, _RankedFault] = {}

    def add(self, fault: Fault, who: WaveId, phase: int) -> None:
        """`who` is the first wave involved, and `phase` the number of barriers that it had passed."""
        key = fault.kind, fault.memory, frozenset((event.action, event.lines) for event in fault.events)
        precedence = _Precedence(who.group, phase, who.wave, fault.address or 0, fault.events)
        if key in self._first:
            known = self._first[key]
            if known.precedence <= precedence:
                precedence, fault = known
            fault = replace(fault, count=known.fault.count + 1)
        self._first[key] = _RankedFault(precedence, fault)

    def in_order(self) -> list[Fault]:
        ranked = sorted(self._first.values(), key=lambda each: (KINDS.index(each.fault.kind), each.precedence))
        return [each.fault for each in ranked]
