"""The lines in which Vortex's dot-product units log their inputs and results.

The RTL logs a_row, b_col and c_val in an FEDP-enq line, highest word first, and later d_val in an FEDP-deq line.
SimX logs all four in one FEDP line, lowest word first. Other lines and other fields are passed over.
"""

import gzip
import re
import zlib
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing
from typing import NamedTuple

from emu import Error
from golden.bringup.cases.archive import PathLike
from golden.files.opening import opened

EVENT = re.compile(r"FEDP(?:-(enq|deq)\b|:(?=.*(?:\bwid|a_row)))", re.IGNORECASE)
FIELD = re.compile(r"\b(\w+)\s*=\s*(\{[^{}]*\}|[^\s,(){}]+)")
TAG = re.compile(r"\(#\s*(\w+)\)")
WORD = re.compile(r"(?:0x|\d*'h)?([0-9a-fxz]{1,8})")
PAIRED_BY = ("wid", "i", "j")
GZIP_MAGIC = b"\x1f\x8b"
MAX_EVENT = 4000  # characters of a line that are read, from "FEDP" on
MAX_LINE = 1 << 20  # bytes; the rest of a longer line is read as another
MAX_OPERATIONS = 1 << 24


class PairingKey(NamedTuple):
    """What an enq line and its deq line have in common."""

    unit: str  # each core's has its own name
    tag: str | None
    place: tuple[str | None, ...]


class LoggedInputs(NamedTuple):
    line: int
    a: list[int]  # words, the lowest k first
    b: list[int]
    c: int


class LoggedResult(NamedTuple):
    line: int
    bits: int
    unknown: int  # a mask of its x and z digits
    may_be_cut: bool  # the file ends in its digits


class VortexLog:
    """`inputs` and `results` are in the order of their lines."""

    def __init__(self, path: PathLike) -> None:
        self.path = path
        self.inputs: dict[PairingKey, list[LoggedInputs]] = defaultdict(list)
        self.results: dict[PairingKey, list[LoggedResult]] = defaultdict(list)
        self.words = 0  # in a_row
        self.cut_inputs: list[int] = []  # the last line, if it ends before an operation's inputs do
        self.notes: list[str] = []
        self._has_tags, self._count = False, 0
        with closing(self._lines()) as lines:  # type: ignore[type-var]
            for line, text in enumerate(lines, 1):
                if event := EVENT.search(text):
                    self._read_event(line, text, event)
        self._drop_cut_first_line()
        if not self.inputs:
            self._refuse_empty()

    def _lines(self) -> Iterator[str]:
        with opened(self.path) as file:
            source = gzip.open(file) if file.peek(2)[:2] == GZIP_MAGIC else file  # type: ignore[attr-defined]  # noqa: SIM115
            try:
                while line := source.readline(MAX_LINE):
                    yield line.decode("utf-8-sig", "replace")
            except EOFError:
                self.notes.append("The compressed file ends early. What could be unpacked of it was checked.")
            except (zlib.error, gzip.BadGzipFile) as problem:
                raise Error(f"{self.path} is damaged: {problem}. Copy or compress it again.") from None

    def _read_event(self, line: int, text: str, event: re.Match[str]) -> None:
        kind = (event[1] or "both").lower()
        rest = text[event.end() : event.end() + MAX_EVENT].lower()
        fields, tag = dict(FIELD.findall(rest)), TAG.search(rest)
        unit = text[: event.start()].rpartition(":")[2].strip()
        key = PairingKey(unit, tag[1] if tag else None, tuple(map(fields.get, PAIRED_BY)))
        is_unfinished = not text.endswith("\n")
        try:
            if is_unfinished and self._has_tags and kind != "both" and not tag:
                raise Error("it has no tag")
            inputs = _inputs(line, fields, lowest_first=kind == "both") if kind != "deq" else None
            result = _words(fields, "d_val")[0] if kind != "enq" else None
        except Error as problem:
            if not is_unfinished:
                raise Error(f"{self.path}, line {line}: {problem}.") from None
            if kind != "deq":
                self.cut_inputs.append(line)
            return
        self._has_tags |= bool(tag)
        if inputs:
            self._add_inputs(key, inputs)
        if result:
            self.results[key].append(LoggedResult(line, *result, is_unfinished and rest.endswith(fields["d_val"])))

    def _add_inputs(self, key: PairingKey, inputs: LoggedInputs) -> None:
        self.words = self.words or len(inputs.a)
        if not len(inputs.a) == len(inputs.b) == self.words:
            raise Error(
                f"{self.path}, line {inputs.line}: a_row and b_col have {len(inputs.a)} and {len(inputs.b)} words, "
                f"not {self.words} each. Give the trace of one build."
            )
        self._count += 1
        if self._count > MAX_OPERATIONS:
            raise Error(f"{self.path} has more than {MAX_OPERATIONS:,} operations. Check a part of it.")
        self.inputs[key].append(inputs)

    def _drop_cut_first_line(self) -> None:
        """A cut within the unit's name leaves inputs that no result's key would match."""
        units = {key.unit for key in self.results}
        for key, entries in list(self.inputs.items()):
            is_cut = key.unit not in units and any(unit.endswith(key.unit) for unit in units)
            if is_cut and [entry.line for entry in entries] == [1]:
                del self.inputs[key]

    def _refuse_empty(self) -> None:
        if self.results:
            line = min(results[0].line for results in self.results.values())
            raise Error(
                f"{self.path}, line {line}: this result has no FEDP-enq line before it, and nor has any other. "
                "Give more of the trace."
            )
        raise Error(
            f"{self.path} has no FEDP-enq and FEDP-deq lines, and no whole FEDP line of SimX's. "
            "Run Vortex with its tensor unit's trace turned on."
        )


def _words(fields: dict[str, str], name: str) -> list[tuple[int, int]]:
    """Each word's bits and unknown bits, as they are printed."""
    if name not in fields:
        raise Error(f"it has no {name}. If other output broke into the line, mend or delete it")
    found = []
    for text in fields[name].strip("{}").split(","):
        if not (word := WORD.fullmatch(text.strip().replace("_", ""))) or word[0] == "0x":
            raise Error(f"{name} holds {text.strip()[:40]!r}, which is no 32-bit hex word")
        # As in Verilog, a leading x stands for all the digits above it too.
        digits = word[1].rjust(8, "x" if word[1][0] in "xz" else "0")
        unknown = "".join("f" if digit in "xz" else "0" for digit in digits)
        found.append((int(re.sub("[xz]", "0", digits), 16), int(unknown, 16)))
    return found


def _inputs(line: int, fields: dict[str, str], lowest_first: bool) -> LoggedInputs:
    printed = [_words(fields, name) for name in ("a_row", "b_col", "c_val")]
    if any(unknown for words in printed for _, unknown in words):
        raise Error("an input has x or z digits, so no result can be expected of it")
    a, b, c = ([bits for bits, _ in (words if lowest_first else reversed(words))] for words in printed)
    return LoggedInputs(line, a, b, c[0])
