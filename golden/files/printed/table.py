"""Finding the rows of numbers in CSV and printed matrices."""

import csv
import math
import re
from array import array
from collections.abc import Iterable, Iterator

from emu import Error
from golden.files.opening import MAX_AXES, FilePath, Shape, opened

MAX_CELL = 1100  # characters; the longest exact decimal of an f64 is shorter
BATCH = 1 << 14  # cells that are handed on at once
_DECIMAL = r"(?:\d++\.?+\d*+|\.\d++)(?:e[-+]?+\d{1,4}+)?+"
_HEX = r"0x[0-9a-f]++(?:(?:\.[0-9a-f]*+)?+p[-+]?+\d{1,4}+)?+"
_NUMBER = rf"[-+]?+(?:{_HEX}|{_DECIMAL}|inf(?:inity)?+|nan)"
NUMBER = re.compile(_NUMBER, re.ASCII)
NUMBERS = re.compile(rf"{_NUMBER}(?:\n{_NUMBER})*+", re.ASCII)
NUMERIC_START = re.compile(r"[-+]?\.?\d|[-+]?(inf|nan)$")
COUNTING_TITLE = re.compile(r"\s*+\d++(?:\s*+x\s*+\d|[-/]\d++[-/]| (?!nan|inf)[^\W\d]{2})")  # 2 x 3, a date, 16 rows
COMMENT = re.compile(r"(?:^|\s)(?://|%|#(?![a-z/0]+[!?]|n/a))")  # but a spreadsheet's #NUM! is a cell
OPENING = re.compile(r"\s*+(?:[\w.]++\s*+=\s*+)?+(?:[\w.]++\(\s*+)?+(?=[\[{][\s\[{]*+(?:$|[-+.\d]|nan|inf))")
CLOSING = re.compile(r"[\s,;)]*+(?:\w++\s*+=.*)?")  # such as ", dtype=float16)"
SEPARATORS = (",", ";", None, "|")  # None is white space


class Table:
    """Iterate for the cells, in lower case and with decimal points. Afterwards it knows their shape and places."""

    def __init__(self, path: FilePath) -> None:
        self.path = path
        self.lines = array("I")  # of each row
        self.columns = 0
        self.bracketed = self.decimal_commas = False
        self.ends_abruptly = False  # the last cell is the last thing in the file
        self._separator: str | None = None
        self._margin = 0  # empty columns before the numbers
        self._labelled = False  # each row starts with a data frame's index
        self._nesting: dict[int, int] = {}  # the length of the lists at each depth of brackets

    @property
    def shape(self) -> Shape:
        outer = tuple(self._nesting[depth] for depth in sorted(self._nesting))
        if outer and math.prod(outer) == len(self.lines):
            return *outer, self.columns
        if self.columns == 1:
            return (len(self.lines),)
        return len(self.lines), self.columns

    def place(self, cell: int) -> str:
        row, column = divmod(cell, self.columns)
        return f"{self.path}, line {self.lines[row]}" + f", column {column + 1}" * (self.columns > 1)

    def __iter__(self) -> Iterator[list[str]]:
        batch: list[str] = []
        with opened(self.path, text=True) as file:
            for line, cells in self._rows(self._unbracketed(self._lines(file))):
                self.lines.append(line)
                batch += cells
                if len(batch) >= BATCH:
                    yield from (batch[start : start + BATCH] for start in range(0, len(batch), BATCH))
                    batch = []
        if batch:
            yield batch

    def _refusal(self, line: int, problem: str) -> Error:
        return Error(f"{self.path}, line {line}: {problem}")

    def _lines(self, file: Iterable[str]) -> Iterator[tuple[int, str]]:
        for line, text in enumerate(file, 1):
            if "\0" in text:
                raise self._refusal(
                    line, "this is not UTF-8 text. Save it as UTF-8, or if it is raw binary, name it .bin."
                )
            self.ends_abruptly = text[-1].isdigit()
            text = text.lower().replace("\N{MINUS SIGN}", "-").replace("nan(ind)", "nan")
            if ("#" in text or "/" in text or "%" in text) and (comment := COMMENT.search(text)):
                text = text[: comment.start()]
            if text.strip().strip(',;|"\t '):
                yield line, text.rstrip()

    def _unbracketed(self, lines: Iterator[tuple[int, str]]) -> Iterator[tuple[int, str]]:
        """The innermost brackets are the rows, however they are spread over lines."""
        counts: list[int] = []  # for each open bracket, the lists that have closed inside it
        row: list[str] = []
        line = first = 0
        for line, text in lines:
            if not counts:
                if not (("[" in text or "{" in text) and (opening := OPENING.match(text))):
                    yield line, text
                    continue
                if not self.bracketed and text.rpartition("]")[2].lstrip()[:1].isalpha() and "]" in text:
                    yield line, text  # a title such as "[0] result"
                    continue
                self.bracketed, text = True, text[opening.end() :]
            for part in re.split(r"([\[\]{}])", text):
                if not counts and part not in ("[", "{"):
                    if not CLOSING.fullmatch(part):
                        raise self._refusal(line, f"{part.strip()[:40]!r} stands outside the brackets.")
                elif part not in ("[", "]", "{", "}"):
                    row.append(part)
                else:
                    inside, row = " ".join(row), []
                    if part in "]}" and not counts[-1]:
                        yield first, inside.strip()
                    elif inside.replace(",", "").replace(";", "").strip():
                        raise self._refusal(line, _not_a_number(inside.strip(" ,"), "stands between the rows"))
                    self._nest(counts, part in "[{", line)
                    first = line
        if counts:
            raise self._refusal(line, "the file ends inside brackets, so it looks cut short.")

    def _nest(self, counts: list[int], opens: bool, line: int) -> None:
        if opens:
            counts.append(0)
            if len(counts) > MAX_AXES:
                raise self._refusal(line, f"the brackets are nested past the limit of {MAX_AXES} axes.")
            return
        if (count := counts.pop()) and self._nesting.setdefault(len(counts), count) != count:
            raise self._refusal(line, f"this matrix has {count} rows, but the first has {self._nesting[len(counts)]}.")
        if counts:
            counts[-1] += 1

    def _rows(self, lines: Iterator[tuple[int, str]]) -> Iterator[tuple[int, list[str]]]:
        above: tuple[int, str] | None = None  # the last line of the title
        below: tuple[int, str] | None = None  # the first line after the numbers
        for line, text in lines:
            if not self.columns and not self._starts(text, above):
                above = line, text
                if self._is_data(text):
                    raise self._damaged(line, text)
                continue
            cells = self._cells(text)
            if not self.columns:
                self.columns = len(cells)
                if above and self._is_damaged_row(above[1]):
                    raise self._damaged(*above)
            if not NUMBERS.fullmatch("\n".join(cells)):
                if self.columns == 1 or self._is_data(text) or self._is_damaged_row(text):
                    raise self._damaged(line, text)
                below = below or (line, text)
            elif below:
                raise self._refusal(
                    below[0], f"{below[1].strip()[:40]!r} stands between rows of numbers. Keep one matrix in a file."
                )
            elif self._margin and len(cells) == self.columns + self._margin:
                raise self._refusal(self.lines[0], f"the first cell is empty, but on line {line} it is not.")
            elif len(cells) != self.columns:
                raise self._refusal(
                    line,
                    f"the row has {len(cells)} numbers, but the first, on line {self.lines[0]}, has {self.columns}. "
                    "The file is ragged or cut short.",
                )
            elif len(text) > MAX_CELL and max(map(len, cells)) > MAX_CELL:
                raise self._refusal(line, f"a number is past the limit of {MAX_CELL} characters.")
            else:
                yield line, cells
        if not self.columns:
            seen = f" Line {above[0]} reads {above[1].strip()[:60]!r}." if above else ""
            raise Error(f"{self.path} has no row made only of numbers.{seen} If it holds hex words, name it .hex.")

    def _starts(self, text: str, above: tuple[int, str] | None) -> bool:
        """Whether this is the first row of numbers. If so, it settles the separator and the margin."""
        for self._separator in SEPARATORS:
            cells = self._split(text)
            self._margin = next((at for at, cell in enumerate(cells) if cell), 0)
            header = self._split(above[1]) if above else []
            self._labelled = not self._margin and len(header) == len(cells) > 1 and not header[0]
            if self._separator and _is_frame_header(cells):
                break
            if NUMBERS.fullmatch("\n".join(self._cells(text))):
                return True
        self._margin, self._labelled = 0, False
        return False

    def _split(self, text: str) -> list[str]:
        if '"' in text and self._separator and len(text) <= csv.field_size_limit():
            cells = next(csv.reader([text], delimiter=self._separator, skipinitialspace=True))
        else:
            cells = text.replace('"', "").split(self._separator)
        cells = [cell.strip() for cell in cells] if self._separator else cells
        while cells and not cells[-1]:
            cells.pop()
        return cells

    def _cells(self, text: str) -> list[str]:
        cells = self._split(text)
        if self._labelled or (self._margin and not any(cells[: self._margin])):
            cells = cells[self._margin or 1 :]
        if "," in text and (self._separator != "," or '"' in text) and "." not in text:
            pointed = [cell if cell.endswith(",") else cell.replace(",", ".") for cell in cells]
            self.decimal_commas |= pointed != cells
            return pointed
        return cells

    def _is_data(self, text: str) -> bool:
        """Whether a line that is not all numbers is more likely a damaged row than a title."""
        bare = text.replace('"', "")
        is_header = any(_is_frame_header(bare.split(mark)) for mark in ",;")
        first = re.split(r"[\s,;|]", bare.strip(",;| \t"), maxsplit=1)[0]
        return bool(NUMERIC_START.match(first)) and not (is_header or COUNTING_TITLE.match(bare))

    def _is_damaged_row(self, text: str) -> bool:
        cells = self._cells(text)
        numbers = sum(bool(NUMBER.fullmatch(cell)) for cell in cells)
        return len(cells) == self.columns > numbers and 2 * numbers >= self.columns

    def _damaged(self, line: int, text: str) -> Error:
        if not self.columns:
            self._separator = next((mark for mark in ";|," if mark in text), None)
        cells = self._cells(text)
        column, cell = next(((at, cell) for at, cell in enumerate(cells) if not NUMBER.fullmatch(cell)), (0, text))
        problem = _not_a_number(cell, "is not a number") if cell else "the cell is empty. Every element needs a number."
        return Error(f"{self.path}, line {line}, column {column + 1}: {problem}")


def _is_frame_header(cells: list[str]) -> bool:
    """A data frame numbers its columns, after an empty cell above its index."""
    return len(cells) > 1 and not cells[0] and all(cell == str(at) for at, cell in enumerate(cells[1:]))


def _not_a_number(text: str, problem: str) -> str:
    if "..." in text:
        return "'...' stands for elements that were not printed. Print them all, or save the array as .npy."
    advice = " If the file holds hex words, name it .hex." if re.fullmatch(r"[0-9a-fxz_@]+", text) else ""
    return f"{text[:40]!r} {problem}.{advice}"
