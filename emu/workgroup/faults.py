"""What the checks find, and how it is worded."""

import linecache
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from emu.errors import Error
from emu.workgroup.source import Line, Site, lines_of

# Likely causes come before their likely effects.
KINDS = (
    "exception",
    "shared-limit",
    "early-exit",
    "out-of-bounds",
    "race",
    "two-writers",
    "uninitialized",
    "unwritten",
)
SHOWN = 12  # faults in the message; `KernelError.faults` has them all


class Dim3(NamedTuple):
    x: Any
    y: Any
    z: Any


class Who(NamedTuple):
    """One wave of a launch. These sort in the order of the grid."""

    group: int
    wave: int
    block_idx: Dim3

    def does(self, action: str, site: Site, lanes: Any = ()) -> "Event":
        return Event(self.block_idx, (self.wave,), tuple(np.unique(lanes).tolist()), action, lines_of(site))


def spans(noun: str, numbers: Iterable[int]) -> str:
    """'lanes 0-3, 8'"""
    runs: list[list[int]] = []
    for number in numbers:
        if runs and runs[-1][-1] == number - 1:
            runs[-1].append(number)
        else:
            runs.append([number])
    plural = "s" if sum(map(len, runs)) > 1 else ""
    return f"{noun}{plural} " + ", ".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)


class Event(NamedTuple):
    """What some waves did towards a fault."""

    workgroup: Dim3
    waves: tuple[int, ...]
    lanes: tuple[int, ...]  # empty if it is a matter of whole waves
    action: str
    lines: tuple[Line, ...]  # the line itself, then those that called it

    def __str__(self) -> str:
        lanes = f", {spans('lane', self.lanes)}" if self.lanes else ""
        text = f"workgroup {tuple(self.workgroup)}, {spans('wave', self.waves)}{lanes}: {self.action}"
        if not self.lines:
            return text
        source = linecache.getline(self.lines[0].file, self.lines[0].number).strip()
        return f"{text} at {', from '.join(map(str, self.lines))}" + (f"\n        {source}" if source else "")


def together(events: Iterable[Event]) -> tuple[Event, ...]:
    """One event for waves that did the same thing at the same place."""
    waves: dict[Event, list[int]] = {}
    for event in sorted(events):
        waves.setdefault(event._replace(waves=()), []).extend(event.waves)
    return tuple(event._replace(waves=tuple(numbers)) for event, numbers in waves.items())


@dataclass(frozen=True, kw_only=True)
class Fault:
    """The first occurrence of a fault, which is repeated `count` times in all by the same source lines."""

    kind: str
    message: str
    events: tuple[Event, ...]
    memory: str | None = None
    address: int | None = None  # a byte of shared memory, an element of a global array, or a slot of registers
    count: int = 1

    @property
    def workgroup(self) -> Dim3 | None:
        return self.events[0].workgroup if self.events else None

    @property
    def waves(self) -> tuple[int, ...]:
        return tuple(sorted({wave for event in self.events for wave in event.waves}))

    @property
    def lanes(self) -> tuple[int, ...]:
        return tuple(sorted({lane for event in self.events for lane in event.lanes}))

    @property
    def lines(self) -> tuple[Line, ...]:
        return tuple(dict.fromkeys(line for event in self.events for line in event.lines))

    def __str__(self) -> str:
        repeats = f" ({self.count} times)" if self.count > 1 else ""
        return "\n    ".join([f"{self.kind}{repeats}: {self.message}", *map(str, self.events)])


class KernelError(Error):
    """A launch found faults, which `faults` lists."""

    def __init__(self, faults: Iterable[Fault]) -> None:
        self.faults = tuple(faults)
        super().__init__(self.faults)

    @property
    def kinds(self) -> set[str]:
        return {fault.kind for fault in self.faults}

    def __str__(self) -> str:
        count = len(self.faults)
        rest = [f"... and {count - SHOWN} more, in this error's .faults."] * (count > SHOWN)
        return "\n".join([f"The kernel has {count} fault{'s' * (count > 1)}.", *map(str, self.faults[:SHOWN]), *rest])


class Findings:
    """Keeps one fault for each kind, memory and set of lines: the same one in whatever order they are found."""

    def __init__(self) -> None:
        self._found: dict[Any, tuple[Any, Fault]] = {}

    def add(self, fault: Fault, who: Who, phase: int) -> None:
        key = fault.kind, fault.memory, frozenset((event.action, event.lines) for event in fault.events)
        rank = who.group, phase, who.wave, fault.address or 0, fault.events
        if key in self._found:
            first_rank, first = self._found[key]
            rank, fault = min(rank, first_rank), replace(fault if rank < first_rank else first, count=first.count + 1)
        self._found[key] = rank, fault

    def in_order(self) -> list[Fault]:
        ranked = sorted(self._found.values(), key=lambda found: (KINDS.index(found[1].kind), found[0]))
        return [fault for _, fault in ranked]
