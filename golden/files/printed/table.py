"""Finding the rows of numbers in CSV and printed matrices.

    results of run 3       a title: any lines above the first row of numbers
    ;0;1;2                 a data frame's header, whose empty first cell says that the rows start with an index
    0;1,5;2;3              the first row of numbers, which settles the separator and the number of columns
    1;4;5,25;6
    done                   words below the numbers

Words are passed over only where they cannot be a damaged row: dropping a row in silence would give a wrong matrix.
"""

import csv
import math
import re
from array import array
from collections.abc import Iterator
from itertools import chain, islice

from emu import Error
from golden.files.opening import FilePath, Shape
from golden.files.printed.lines import NumberedLine, PrintedText, not_a_number

MAX_CELL = 1100  # characters; the longest exact decimal of an f64 is shorter
BATCH = 1 << 14  # cells that are handed on at once
_DECIMAL = r"(?:\d++\.?+\d*+|\.\d++)(?:e[-+]?+\d{1,4}+)?+"
_HEX = r"0x[0-9a-f]++(?:(?:\.[0-9a-f]*+)?+p[-+]?+\d{1,4}+)?+"
_NUMBER = rf"[-+]?+(?:{_HEX}|{_DECIMAL}|inf(?:inity)?+|nan)"
NUMBER = re.compile(_NUMBER, re.ASCII)
NUMBERS = re.compile(rf"{_NUMBER}(?:\n{_NUMBER})*+", re.ASCII)
NUMERIC_START = re.compile(r"[-+]?\.?\d|[-+]?(inf|nan)$")
COUNTING_TITLE = re.compile(r"\s*+\d++(?:\s*+x\s*+\d|[-/]\d++[-/]| (?!nan|inf)[^\W\d]{2})")  # 2 x 3, a date, 16 rows
SEPARATORS = (",", ";", None, "|")  # None is white space


class Table:
    """Iterate for the cells, in lower case and with decimal points. Afterwards it knows their shape and places."""

    def __init__(self, path: FilePath) -> None:
        self.path = path
        self.text = PrintedText(path)
        self.row_lines = array("I")  # the line of each row
        self.columns = 0  # until the first row of numbers
        self.decimal_commas = False
        self._separator: str | None = None
        self._margin = 0  # empty columns before the numbers
        self.has_index = False  # each row starts with a data frame's index

    @property
    def shape(self) -> Shape:
        outer = self.text.outer_shape
        if outer and math.prod(outer) == len(self.row_lines):
            return *outer, self.columns
        if self.columns == 1:
            return (len(self.row_lines),)
        return len(self.row_lines), self.columns

    def place(self, cell: int) -> str:
        row, column = divmod(cell, self.columns)
        line = f"{self.path}, line {self.row_lines[row]}"
        return f"{line}, column {column + 1}" if self.columns > 1 else line

    def __iter__(self) -> Iterator[list[str]]:
        batch: list[str] = []
        for line, cells in self._rows():
            self.row_lines.append(line)
            batch += cells
            if len(batch) >= BATCH:
                yield from (batch[start : start + BATCH] for start in range(0, len(batch), BATCH))
                batch = []
        if batch:
            yield batch

    def _rows(self) -> Iterator[tuple[int, list[str]]]:
        lines = self._from_first_row()
        below: NumberedLine | None = None  # the first line of words after the numbers
        for line, text in lines:
            cells = self._cells(text)
            if not NUMBERS.fullmatch("\n".join(cells)):
                if self.columns == 1 or _starts_like_data(text) or self._is_damaged_row(text):
                    raise self._damaged(line, text)
                below = below or (line, text)
                continue
            if below:
                line, text = below
                raise self.text.refusal(
                    line, f"{text.strip()[:40]!r} stands between rows of numbers. Keep one matrix in a file."
                )
            if len(cells) != self.columns:
                raise self._ragged(line, len(cells))
            if len(text) > MAX_CELL and max(map(len, cells)) > MAX_CELL:
                raise self.text.refusal(line, f"a number is past the limit of {MAX_CELL} characters.")
            yield line, cells

    def _from_first_row(self) -> Iterator[NumberedLine]:
        """Read past the title and any header."""
        lines = iter(self.text)
        above_line, above = 0, ""
        ahead = list(islice(lines, 1))  # a header of numbers is known by the line below it
        while ahead:
            (line, text), ahead = ahead[0], list(islice(lines, 1))
            is_header = bool(ahead) and _counts_up(text) and _heads_all_but_the_first(text, ahead[0][1])
            if not is_header and self._find_separator(text, above):
                self.columns = len(self._cells(text))
                if above_line and not self.has_index and self._is_damaged_row(above):
                    raise self._damaged(above_line, above)
                return chain([(line, text)], ahead, lines)
            if not is_header and _starts_like_data(text):
                raise self._damaged(line, text)
            above_line, above = line, text
        if self.text.skipped_a_list:
            self.text = PrintedText(self.path, labelled_lists=True)
            return self._from_first_row()
        seen = f" Line {above_line} reads {above.strip()[:60]!r}." if above_line else ""
        raise Error(f"{self.path} has no row made only of numbers.{seen} If it holds hex words, name it .hex.")

    def _find_separator(self, text: str, above: str) -> bool:
        """Whether some separator makes this a row of numbers. If so, that and the margin hold from here on."""
        for separator in SEPARATORS:
            self._separator = separator
            cells, header = self._split(text), self._split(above)
            self._margin = next((at for at, cell in enumerate(cells) if cell), 0)
            if separator:
                self.has_index = not self._margin and len(header) == len(cells) > 1 and not header[0]
            else:
                self.has_index = _heads_all_but_the_first(above, text)
            if separator and _is_frame_header(cells):
                break
            if NUMBERS.fullmatch("\n".join(self._cells(text))):
                return True
        self._margin, self.has_index = 0, False
        return False

    def _split(self, text: str) -> list[str]:
        if self._separator == "|":
            text = text.lstrip().removeprefix("|")  # the border of a Markdown table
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
        if self.has_index:
            cells = cells[1:]
        elif self._margin and not any(cells[: self._margin]):
            cells = cells[self._margin :]
        # With commas between cells, only a quoted cell can have one inside it.
        if "," in text and "." not in text and (self._separator != "," or '"' in text):
            pointed = [cell if cell.endswith(",") else cell.replace(",", ".") for cell in cells]
            self.decimal_commas |= pointed != cells
            return pointed
        return cells

    def _is_damaged_row(self, text: str) -> bool:
        """As long as a row, with numbers in at least half of its cells, but not in all."""
        cells = self._cells(text)
        numbers = sum(bool(NUMBER.fullmatch(cell)) for cell in cells)
        return len(cells) == self.columns > numbers and 2 * numbers >= self.columns

    def _ragged(self, line: int, count: int) -> Error:
        first_line = self.row_lines[0]
        if count == self.columns + self._margin:
            return self.text.refusal(first_line, f"the first cell is empty, but on line {line} it is not.")
        return self.text.refusal(
            line,
            f"the row has {count} numbers, but the first, on line {first_line}, has {self.columns}. "
            "The file is ragged or cut short.",
        )

    def _damaged(self, line: int, text: str) -> Error:
        if not self.columns:
            self._separator = next((mark for mark in ";|," if mark in text), None)
        cells = self._cells(text)
        column, cell = next(((at, cell) for at, cell in enumerate(cells) if not NUMBER.fullmatch(cell)), (0, text))
        problem = not_a_number(cell, "is not a number") if cell else "the cell is empty. Every element needs a number."
        return Error(f"{self.path}, line {line}, column {column + 1}: {problem}")


def _starts_like_data(text: str) -> bool:
    """Whether a line that is not all numbers is more likely a damaged row than a title."""
    bare = text.replace('"', "")
    splits = ([cell.strip() for cell in bare.strip("|").split(mark)] for mark in ",;|")
    is_header = any(map(_is_frame_header, splits))
    first = re.split(r"[\s,;|]", bare.strip(",;| \t"), maxsplit=1)[0]
    return bool(NUMERIC_START.match(first)) and not (is_header or COUNTING_TITLE.match(bare))


def _counts_up(text: str) -> bool:
    """Whether the line is consecutive whole numbers, as a data frame's columns are."""
    words = text.split()
    if not all(re.fullmatch(r"\d{1,9}", word) for word in words):
        return False
    return all(int(word) == int(words[0]) + at for at, word in enumerate(words))


def _heads_all_but_the_first(header: str, row: str) -> bool:
    """Whether, with white space between cells, `header` leaves a gap above a data frame's index."""
    if not header[:1].isspace() or len(header.split()) != len(row.split()) - 1:
        return False
    index = row.split()[0]
    if row[0].isspace() or "." in index:
        return False
    if _counts_up(header) or (header.startswith("\t") and "\t" in row):
        return True
    if NUMBER.fullmatch(index) and index != "0":  # words may be a title that lines up by chance
        return False
    header_ends, row_ends = ([word.end() for word in re.finditer(r"\S+", text)] for text in (header, row))
    return header_ends == row_ends[1:]  # pandas aligns them on the right


def _is_frame_header(cells: list[str]) -> bool:
    """A data frame numbers its columns, after an empty cell above its index."""
    return len(cells) > 1 and not cells[0] and all(cell == str(at) for at, cell in enumerate(cells[1:]))
