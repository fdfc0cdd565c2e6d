"""Which waves did what, and at which lines of the source."""

import linecache
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np


class Dim3(NamedTuple):
    """A size or an index in a grid or a block. Each part is a number, or an array with one for each lane."""

    x: Any
    y: Any
    z: Any


class Line(NamedTuple):
    file: str
    number: int
    function: str

    def __str__(self) -> str:
        return f"{Path(self.file).name}:{self.number}" + (f" in {self.function}" if self.function else "")


class WaveEvent(NamedTuple):
    """What some waves did towards a fault."""

    workgroup: Dim3
    waves: tuple[int, ...]
    lanes: tuple[int, ...]  # empty if it is a matter of whole waves
    action: str
    lines: tuple[Line, ...]  # the line itself, then those that called it

    def __str__(self) -> str:
        text = f"workgroup {tuple(self.workgroup)}, {spans('wave', self.waves)}"
        if self.lanes:
            text += f", {spans('lane', self.lanes)}"
        text += f": {self.action}"
        if not self.lines:
            return text
        text += " at " + ", from ".join(map(str, self.lines))
        source = linecache.getline(self.lines[0].file, self.lines[0].number).strip()
        return f"{text}\n        {source}" if source else text


class WaveId(NamedTuple):
    """One wave of a launch. These sort in the order of the grid."""

    group: int  # its workgroup's place in the flattened grid
    wave: int
    block_idx: Dim3

    def event(self, action: str, lines: tuple[Line, ...], lanes: Any = ()) -> WaveEvent:
        """That this wave did `action`. The lanes may come in any order, with repeats."""
        return WaveEvent(self.block_idx, (self.wave,), tuple(np.unique(lanes).tolist()), action, lines)


def merge_waves(events: Iterable[WaveEvent]) -> tuple[WaveEvent, ...]:
    """One event for all the waves that did the same thing at the same place."""
    waves: dict[WaveEvent, list[int]] = {}
    for event in sorted(events):
        waves.setdefault(event._replace(waves=()), []).extend(event.waves)
    return tuple(event._replace(waves=tuple(numbers)) for event, numbers in waves.items())


def spans(noun: str, numbers: Sequence[int]) -> str:
    """'lanes 0-3, 8', from "lane" and [0, 1, 2, 3, 8]."""
    runs: list[list[int]] = []
    for number in numbers:
        if runs and runs[-1][-1] == number - 1:
            runs[-1].append(number)
        else:
            runs.append([number])
    listed = ", ".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)
    return f"{noun}s {listed}" if len(numbers) > 1 else f"{noun} {listed}"
