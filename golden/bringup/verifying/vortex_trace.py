"""Traces of Vortex's RTL, in which each dot-product unit logs its inputs (FEDP-enq) and later its result (FEDP-deq).

An enq line has the fields a_row, b_col and c_val, and a deq line has d_val. Units overlap their work, so a result
belongs to the oldest unanswered enq line with the same unit, tag, wid, i and j.
"""

import re
from collections import defaultdict, deque
from typing import NamedTuple

import numpy as np

from emu import Error, Instruction, Operand
from golden.bringup.cases.archive import PathLike
from golden.bringup.cases.generation import Run
from golden.bringup.cases.vectors import Dots
from golden.bringup.verifying.results_file import DeviceResults
from golden.files.opening import opened
from golden.files.raw import split_bytes

EVENT = re.compile(r"FEDP-(enq|deq)\b(.*)", re.IGNORECASE)
FIELD = re.compile(r"\b(\w+)\s*=\s*(\{[^{}]*\}|[^\s,(){}]+)")
TAG = re.compile(r"\(#\s*(\w+)\)")
WORD = re.compile(r"(?:0x|\d*'h)?([0-9a-fxz]{1,8})")
PAIRED_BY = ("wid", "i", "j")
MAX_EVENT = 4000  # characters of a line that are read, from "FEDP-" on


class LoggedInputs(NamedTuple):
    line: int
    a: list[int]  # words, the lowest k first
    b: list[int]
    c: int


class RtlTrace(NamedTuple):
    path: PathLike
    entries: list[LoggedInputs]
    results: list[tuple[int, int]]  # for each entry, the bits of d and the mask of its x and z digits

    @property
    def words(self) -> int:
        return len(self.entries[0].a)


def _words(fields: dict[str, str], name: str) -> list[tuple[int, int]]:
    """Each word's bits and unknown bits. The trace prints the highest index first."""
    if name not in fields:
        raise Error(f"it has no {name}, so it may be cut short")
    found = []
    for text in reversed(fields[name].strip("{}").split(",")):
        if not (word := WORD.fullmatch(text.strip().replace("_", ""))):
            raise Error(f"{name} holds {text.strip()[:40]!r}, which is no 32-bit hex word")
        # As in Verilog, a leading x stands for all the digits above it too.
        digits = word[1].rjust(8, "x" if word[1][0] in "xz" else "0")
        unknown = "".join("f" if digit in "xz" else "0" for digit in digits)
        found.append((int(re.sub("[xz]", "0", digits), 16), int(unknown, 16)))
    return found


def _entry(line: int, fields: dict[str, str]) -> LoggedInputs:
    a, b, c = (_words(fields, name) for name in ("a_row", "b_col", "c_val"))
    if any(unknown for _, unknown in a + b + c):
        raise Error("an input has x or z digits, so no result can be expected of it")
    return LoggedInputs(line, [bits for bits, _ in a], [bits for bits, _ in b], c[0][0])


class LoggedEvent(NamedTuple):
    is_enq: bool
    key: tuple[str | None, ...]  # the same for an enq line and its deq line
    fields: dict[str, str]


def _event(text: str) -> LoggedEvent | None:
    start = text.lower().find("fedp-")
    if start < 0 or not (event := EVENT.match(text[start : start + MAX_EVENT])):
        return None
    rest = event[2].lower()
    fields, tag = dict(FIELD.findall(rest)), TAG.search(rest)
    unit = text[:start].rpartition(":")[2].strip()  # each core's unit has its own name
    key = (unit, tag[1] if tag else None, *map(fields.get, PAIRED_BY))
    return LoggedEvent(event[1].lower() == "enq", key, fields)


def read_trace(path: PathLike) -> RtlTrace:
    """Other lines, and fields that only some versions print, are passed over."""
    trace = RtlTrace(path, [], [])
    waiting: dict[tuple[str | None, ...], deque[LoggedInputs]] = defaultdict(deque)
    with opened(path, text=True) as file:
        for line, text in enumerate(file, 1):
            if not (event := _event(text)):
                continue
            fields, queue = event.fields, waiting[event.key]
            try:
                if event.is_enq:
                    entry = _entry(line, fields)
                    queue.append(entry)
                    words = trace.words if trace.entries else len(entry.a)
                    if not len(entry.a) == len(entry.b) == words:
                        raise Error(f"a_row and b_col have {len(entry.a)} and {len(entry.b)} words, not {words} each")
                elif not queue:
                    raise Error("this result has no FEDP-enq line before it, so its inputs are unknown")
                else:
                    trace.results.append(_words(fields, "d_val")[0])
                    trace.entries.append(queue.popleft())
            except Error as problem:
                raise Error(f"{path}, line {line}: {problem}. Give a whole trace.") from None
    if left := sorted(entry.line for queue in waiting.values() for entry in queue):
        raise Error(
            f"{path}: {len(left):,} FEDP-enq lines, from line {left[0]}, have no FEDP-deq line. "
            "The trace is cut short, or the unit lost them."
        )
    if not trace.entries:
        raise Error(f"{path} has no FEDP-enq and FEDP-deq lines. Run the RTL with its tensor unit's trace turned on.")
    return trace


def fitting(trace: RtlTrace, ops: list[Instruction]) -> Instruction:
    """The first of these whose unit takes as many words as the trace shows."""
    return next((op for op in ops if _words_taken(op) == trace.words), ops[0])


def _words_taken(op: Instruction) -> float:
    return float(op.arithmetic.depth * op.a.format.bits / 32)


def _elements(operand: Operand, words: list[list[int]]) -> np.ndarray:
    format = operand.format
    bits = split_bytes(np.array(words, "<u4").view(np.uint8), format.bits).astype(format.bits_dtype)
    return bits << format.ignored_bits if operand.right_aligned else bits


def as_dots(op: Instruction, trace: RtlTrace) -> tuple[Dots, DeviceResults]:
    """The trace's inputs with the results that `op` gives, and the results in the trace."""
    if op.a_scale:
        raise Error(f"{op.name} needs block scales, which a trace does not hold. Use generated vectors for it.")
    if op.d.format.bits != 32 or op.d.right_aligned:
        raise Error(f"A trace's d_val is f32 or s32, but {op.name} gives {op.d.format}. Leave out the accumulator.")
    if _words_taken(op) != trace.words:
        raise Error(
            f"{trace.path} has {trace.words} words in a_row, but the unit of {op.target} {op.name} at {op.lanes} lanes "
            f"takes {_words_taken(op):g}. Check the target and the lanes."
        )
    lines, a, b, c = map(list, zip(*trace.entries, strict=True))
    run = Run(op, 0, 0, len(lines), op.arithmetic.depth)
    arrays = run.with_results({"a": _elements(op.a, a), "b": _elements(op.b, b), "c": np.array(c, np.uint32)})
    header = run.header() | {"generator": None, "seed": None, "numbers": lines, "numbered": "line"}
    bits, unknown = np.array(trace.results, np.uint32).T
    return Dots(header, arrays, op), DeviceResults(bits, unknown)
