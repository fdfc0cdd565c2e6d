"""Which result of a log belongs to which inputs.

A unit overlaps its work but finishes it in order, so results take the inputs of their key in turn. A log that lost its
start begins with results whose inputs are gone: at least so many that no result comes before its own inputs. If it lost
its end too there may be more, which only the values can tell. That never makes a log pass, since each further result
that is passed over leaves one more operation with no answer.
"""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from emu import Error, Instruction, Operand
from emu.errors import whole_number
from golden.bringup.cases.archive import PathLike
from golden.bringup.cases.generation import require_instruction
from golden.bringup.cases.own_stimulus import dots_of_bits
from golden.bringup.cases.vectors import Dots
from golden.bringup.traces.vortex_log import LoggedInputs, LoggedResult, VortexLog
from golden.files.raw import split_bytes

MOST_IN_FLIGHT = 64  # operations of one key
PAIRS_COMPARED = 16  # to choose how many results to pass over


@dataclass
class PairedLog:
    """Lists hold line numbers."""

    entries: list[LoggedInputs] = field(default_factory=list)
    results: list[LoggedResult] = field(default_factory=list)  # for each entry
    unanswered: list[int] = field(default_factory=list)
    skipped: list[int] = field(default_factory=list)  # results whose inputs came before the log's start
    unexpected: list[int] = field(default_factory=list)  # results with no inputs that no cut accounts for


def words_taken(op: Instruction) -> float:
    return float(op.arithmetic.depth * op.a.format.bits / 32)


def can_be_traced(op: Instruction) -> bool:
    return not op.a_scale and op.d.format.bits == 32 and not op.d.right_aligned


def _require_fit(op: Instruction, log: VortexLog) -> None:
    require_instruction(op)
    if op.a_scale:
        raise Error(f"{op.name} needs block scales, which a trace does not hold. Use generated vectors for it.")
    if not can_be_traced(op):
        raise Error(f"A trace's d_val is f32 or s32, but {op.name} gives {op.d.format}. Leave out the accumulator.")
    if words_taken(op) != log.words:
        raise Error(
            f"{log.path} has {log.words} words in a_row, but the unit of {op.target} {op.name} at {op.lanes} lanes "
            f"takes {words_taken(op):g}. Check the target and the lanes."
        )


def input_bits(op: Instruction, entries: list[LoggedInputs]) -> dict[str, np.ndarray]:
    def elements(operand: Operand, words: list[list[int]]) -> np.ndarray:
        format = operand.format
        rows = np.array(words, "<u4").reshape(len(words), int(words_taken(op)))
        bits = split_bytes(rows.view(np.uint8), format.bits).astype(format.bits_dtype)
        return bits << format.ignored_bits if operand.right_aligned else bits

    return {
        "a": elements(op.a, [entry.a for entry in entries]),
        "b": elements(op.b, [entry.b for entry in entries]),
        "c": np.array([entry.c for entry in entries], np.uint32),
    }


def as_dots(op: Instruction, entries: list[LoggedInputs]) -> Dots:
    """With the results that `op` gives. Each vector is named by its line."""
    dots = dots_of_bits(op, input_bits(op, entries))
    return Dots(dots.header | {"numbers": [entry.line for entry in entries], "numbered": "line"}, dots.arrays, op)


def all_inputs(op: Instruction, log: VortexLog) -> Dots:
    _require_fit(op, log)
    return as_dots(op, sorted(entry for entries in log.inputs.values() for entry in entries))


def read_trace(op: Instruction, path: PathLike) -> Dots:
    """The inputs of every operation in a trace of Vortex, answered or not, with the results that `op` gives."""
    return all_inputs(op, VortexLog(path))


def paired(op: Instruction, log: VortexLog, lines: Any = None) -> PairedLog:
    """With `lines`, only the operations that begin within them."""
    dots = all_inputs(op, log)
    expected = dict(zip(dots.header["numbers"], dots.arrays["d"].tolist(), strict=True))
    found, pairs = PairedLog(unanswered=list(log.cut_inputs)), []
    first_answers: dict[str, int] = {}  # by unit
    without_inputs: list[tuple[str, int]] = []
    for key in log.inputs.keys() | log.results.keys():
        entries, results = log.inputs.get(key, []), log.results.get(key, [])
        least = _least_passed_over(entries, results)
        passed_over = _likeliest_passed_over(least, [expected[entry.line] for entry in entries], results)
        own = list(zip(entries, results[passed_over:], strict=False))
        if own and own[-1][1].may_be_cut and _begins(expected[own[-1][0].line], own[-1][1].bits):
            own.pop()
        if own:
            first_answers[key.unit] = min(own[0][1].line, first_answers.get(key.unit, own[0][1].line))
        pairs += own
        found.unanswered += [entry.line for entry in entries[len(own) :]]
        found.skipped += [result.line for result in results[least:passed_over]]
        without_inputs += [(key.unit, result.line) for result in results[:least]]
    for unit, line in without_inputs:
        is_before_any_answer = line < first_answers.get(unit, line + 1)
        (found.skipped if is_before_any_answer else found.unexpected).append(line)
    wanted = _line_range(lines)
    pairs = sorted(pair for pair in pairs if pair[0].line in wanted)
    kept = [sorted(x for x in each if x in wanted) for each in (found.unanswered, found.skipped, found.unexpected)]
    if not pairs and not kept[0]:
        raise Error(f"No operation of {log.path} begins within those lines.")
    return PairedLog([entry for entry, _ in pairs], [result for _, result in pairs], *kept)


def _least_passed_over(entries: list[LoggedInputs], results: list[LoggedResult]) -> int:
    """The most by which results are ever ahead of inputs."""
    inputs_before = np.searchsorted([entry.line for entry in entries], [x.line for x in results], side="right")
    return int(np.max(np.arange(1, len(results) + 1) - inputs_before, initial=0))


def _likeliest_passed_over(least: int, expected: list[int], results: list[LoggedResult]) -> int:
    """More than the least only if most of the pairs then agree, and more of them do."""
    best, most = least, -1
    for count in range(least, min(len(results), least + MOST_IN_FLIGHT)):
        agree = [x == y.bits for x, y in zip(expected, results[count : count + PAIRS_COMPARED], strict=False)]
        if count == least or (sum(agree) > most and 2 * sum(agree) > len(agree)):
            best, most = count, sum(agree)
        if all(agree):
            break
    return best


def _begins(expected: int, printed: int) -> bool:
    """Whether a result is only the first digits of the right one."""
    return expected != printed and any(text.startswith(f"{printed:x}") for text in (f"{expected:x}", f"{expected:08x}"))


def _line_range(lines: Any) -> range:
    if lines is not None and (not isinstance(lines, tuple | list) or len(lines) != 2):
        raise Error(f"lines is {lines!r}, but must be (first, last). Either may be None.")
    first, last = lines or (None, None)
    start = 1 if first is None else whole_number("The first line", first, 1)
    return range(start, 1 << 62 if last is None else whole_number("The last line", last, start) + 1)
