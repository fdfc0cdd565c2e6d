"""Where a trace changes its input format. Its lines do not say, so the results must."""

from typing import NamedTuple

import numpy as np

import emu
from emu import Error, Instruction
from emu.errors import listing
from emu.internal import ArrayRunner
from golden.bringup.stimulus.outputs import of_dots
from golden.bringup.traces.pairing import PairedLog, can_be_traced, input_bits, words_taken

RUN = 8  # operations in a row that another format must give, unless the trace ends first
LEAST_TOLD = 2  # of those, that the present format does not give
MOST_CHANGES = 1000
SHOWN = 6


class FormatChanges(NamedTuple):
    message: str
    left: int  # results that are still wrong


def format_changes(op: Instruction, log: PairedLog) -> FormatChanges | None:
    actual = np.array([result.bits for result in log.results], np.uint32)
    is_wrong = {
        name: ArrayRunner(*of_dots(input_bits(other, log.entries))).through(other.arithmetic).ravel() != actual
        for name, other in _instructions_by_format(op).items()
    }
    starts = _starts(is_wrong, op.a.format.name)
    if len(starts) == 1:
        return None
    stops = [at for at, _ in starts[1:]] + [len(actual)]
    left = sum(int(is_wrong[name][at:stop].sum()) for (at, name), stop in zip(starts, stops, strict=True))
    (_, own), (first, other) = starts[:2]
    if len(starts) == 2 and not is_wrong[other][:first].any():
        return FormatChanges(f"the trace's inputs are {other}, not {own}", left)
    changes = [f"to {name} at line {log.entries[at].line}" for at, name in starts[1 : SHOWN + 1]]
    if len(starts) > SHOWN + 1:
        changes.append("more")
    message = f"the trace changes format midway: from {own} {listing(changes, 'and')}"
    return FormatChanges(
        f"{message}. Check each part with its own --format, as in --lines {log.entries[first].line}-", left
    )


def _instructions_by_format(op: Instruction) -> dict[str, Instruction]:
    found = {op.a.format.name: op}
    try:
        others = emu.instructions(op.target, lanes=op.lanes, all_formats=True)
    except Error:  # a user's own unit has one format
        return found
    for other in others:
        if can_be_traced(other) and not other.sparse and words_taken(other) == words_taken(op):
            found.setdefault(other.a.format.name, other)
    return found


def _starts(is_wrong: dict[str, np.ndarray], own: str) -> list[tuple[int, str]]:
    """The first operation and the format of each part."""
    wrong_in_run = {name: np.convolve(wrong, np.ones(RUN, int))[RUN - 1 :] for name, wrong in is_wrong.items()}
    any_fits = np.any([counts == 0 for counts in wrong_in_run.values()], axis=0)
    enough = np.minimum(LEAST_TOLD, np.arange(len(any_fits), 0, -1))
    ends = {name: np.flatnonzero(is_wrong[name] & any_fits & (wrong_in_run[name] >= enough)) for name in is_wrong}
    starts = [(0, own)]
    while len(starts) <= MOST_CHANGES:
        at, name = starts[-1]
        later = ends[name][np.searchsorted(ends[name], at) :]
        if not len(later):
            break
        end = int(later[0])
        fitting = [other for other, counts in wrong_in_run.items() if not counts[end]]
        starts.append((end, max(fitting, key=lambda other: np.append(is_wrong[other][end:], True).argmax())))
    return starts
