"""A trace on the command line, after the target that it is of."""

from collections.abc import Sequence
from pathlib import Path

import emu
from emu.internal import get_target
from golden.bringup.cases.destination import CASE_FILE
from golden.bringup.traces.pairing import words_taken
from golden.bringup.traces.vortex_log import VortexLog
from golden.cli import options


def names_a_unit(word: str) -> bool:
    """Whether a command's first word is a target or a unit's file, and not a saved case."""
    if options.is_unit_file(word):
        return True
    path = Path(word)
    exists = path.is_file() or (path / CASE_FILE).is_file()
    looks_like_a_path = bool(path.suffix) or len(path.parts) > 1
    return not (exists or looks_like_a_path)


def open_trace(
    target: str, path: Path, instruction: str | None, format: str | None, lanes: int | None
) -> tuple[emu.Instruction, VortexLog]:
    """Without `lanes`, the wave size is the first whose unit takes as many words as the trace shows."""
    ops = [options.select_instruction(target, instruction, format, lanes=size) for size in _wave_sizes(target, lanes)]
    log = VortexLog(path)
    return next((op for op in ops if words_taken(op) == log.words), ops[0]), log


def _wave_sizes(unit: str, lanes: int | None) -> Sequence[int | None]:
    if options.is_unit_file(unit):
        return [lanes]
    try:
        sizes = get_target(unit).wave_sizes
    except emu.Error as problem:
        raise emu.Error(f"There is no saved case at {unit}, and it is no target for a trace. {problem}") from None
    return sizes if lanes is None else [lanes]
