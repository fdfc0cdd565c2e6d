"""The lines of a printed matrix, without comments and brackets.

The innermost brackets are the rows, however they are spread over lines. So this gives "1., 2., 3." and "4., 5., 6.":

    x = array([[1., 2.,
                3.], [4., 5., 6.]], dtype=float16)  # a comment
"""

import re
from collections.abc import Iterator

from emu import Error
from golden.files.opening import MAX_AXES, FilePath, opened

COMMENT = re.compile(r"(?:^|\s)(?://|%|#(?![a-z/0]+[!?]|n/a))")  # but a spreadsheet's #NUM! is a cell
_NUMBERS_FOLLOW = r"(?=[\[{][\s\[{]*+(?:$|[-+.\d]|nan|inf))"
# What may stand before the first bracket, such as "x = array(" or "const float x[2][2] = ", if numbers follow it.
_ASSIGNED = r"(?:[\w. ]++(?:\[\w*+\])++|[\w.]++)\s*+=\s*+"
OPENING = re.compile(rf"\s*+(?:{_ASSIGNED})?+(?:[\w.]++\(\s*+)?+{_NUMBERS_FOLLOW}")
LABEL = re.compile(rf"([^\[\]{{}}:]*+):\s*+(?:[\w.]++\(\s*+)?+{_NUMBERS_FOLLOW}")  # as in "C : [1, 2]"
# A type after a number, as in C's 0.5f and 0x3c00u, or around it, as in np.float32(0.5). An f may be a hex digit.
SUFFIXED = re.compile(
    r"(?<![\w.])(?:((?:\d++\.\d*+|\.\d++|\d++(?=e))(?:e[-+]?\d++)?|0x[\da-f.]++p[-+]?\d++)f|(0x[\da-f]++|\d++)ul{0,2})\b"
)
WRAPPED = re.compile(r"np\.(?:float|u?int)\d++\(([^()]*+)\)")
RULE = re.compile(r"\|[-:| ]*+")  # under the header of a Markdown table
CLOSING = re.compile(r"[\s,;)]*+(?:\w++\s*+=.*)?")  # such as ", dtype=float16)"
OPENERS, CLOSERS = ("[", "{"), ("]", "}")
NumberedLine = tuple[int, str]


class PrintedText:
    """Iterate for each row's text, in lower case, with the number of its line. Afterwards it knows the brackets."""

    def __init__(self, path: FilePath, *, labelled_lists: bool = False) -> None:
        """A line such as "shape: [2, 3]" is a title, unless `labelled_lists` says that such lines are the data."""
        self.path, self._labelled_lists = path, labelled_lists
        self.skipped_a_list = False
        self._label: str | None = None
        self.has_capital_exponents = False  # as spreadsheets write them
        self.bracketed = False
        self.ends_abruptly = False  # a digit is the last thing in the file
        self._list_lengths: dict[int, int] = {}  # by depth of brackets, for lists of lists
        self._open: list[int] = []  # for each open bracket, the lists that have closed inside it

    @property
    def outer_shape(self) -> tuple[int, ...]:
        """How the brackets group the rows."""
        return tuple(length for _, length in sorted(self._list_lengths.items()))

    def refusal(self, line: int, problem: str) -> Error:
        return Error(f"{self.path}, line {line}: {problem}")

    def __iter__(self) -> Iterator[NumberedLine]:
        since_bracket: list[str] = []
        line = bracket_line = 0
        for line, text in self._without_comments():
            if not self._open:
                opening = self._opening(line, text)
                if not opening:
                    yield line, text
                    continue
                self.bracketed = True
                text = text[opening.end() :]
            for part in re.split(r"([\[\]{}])", text):
                if not self._open and part not in OPENERS:
                    if not CLOSING.fullmatch(part):
                        raise self.refusal(line, f"{part.strip()[:40]!r} stands outside the brackets.")
                elif part in OPENERS or part in CLOSERS:
                    inside = " ".join(since_bracket)
                    if part in CLOSERS and self._open[-1] == 0:
                        yield bracket_line, inside.strip()
                    elif inside.replace(",", "").replace(";", "").strip():
                        raise self.refusal(line, not_a_number(inside.strip(" ,"), "stands between the rows"))
                    self._follow(part, line)
                    since_bracket, bracket_line = [], line
                else:
                    since_bracket.append(part)
        if self._open:
            raise self.refusal(line, "the file ends inside brackets, so it looks cut short.")

    def _without_comments(self) -> Iterator[NumberedLine]:
        """Lines with nothing in them but separators are left out."""
        with opened(self.path, text=True) as file:
            for line, text in enumerate(file, 1):
                if "\0" in text:
                    raise self.refusal(
                        line, "this is not UTF-8 text. Save it as UTF-8, or if it is raw binary, name it .bin."
                    )
                self.ends_abruptly = text[-1].isdigit()
                self.has_capital_exponents |= "E-" in text or "E+" in text
                text = text.lower().replace("\N{MINUS SIGN}", "-").replace("nan(ind)", "nan")
                if ("#" in text or "/" in text or "%" in text) and (comment := COMMENT.search(text)):
                    text = text[: comment.start()]
                if "np." in text:
                    text = WRAPPED.sub(r"\1", text)
                if "f" in text or "u" in text:
                    text = SUFFIXED.sub(r"\1\2", text)
                if text.strip().strip(',;|"\t ') and not RULE.fullmatch(text.strip()):
                    yield line, text.rstrip()

    def _opening(self, line: int, text: str) -> re.Match[str] | None:
        """What stands before the brackets, if this line opens a list of numbers."""
        if ("[" not in text and "{" not in text) or self._is_title(text):
            return None
        if opening := OPENING.match(text):
            return opening
        labelled = LABEL.match(text)
        if not labelled:
            return None
        is_one_flat_list = sum(map(text.count, OPENERS)) == sum(map(text.count, CLOSERS)) == 1
        if is_one_flat_list and not self._labelled_lists:
            self.skipped_a_list = True
            return None
        label = re.sub(r"[\d\s]", "", labelled[1])  # "row 0" and "row 1" belong together
        if self._label not in (None, label):
            raise self.refusal(line, f"{labelled[1].strip()[:40]!r} starts a second list. Keep one matrix in a file.")
        self._label = label
        return labelled

    def _is_title(self, text: str) -> bool:
        """Such as "[0] result", above the numbers."""
        if self.bracketed or "]" not in text:
            return False
        return text.rpartition("]")[2].lstrip()[:1].isalpha()

    def _follow(self, bracket: str, line: int) -> None:
        if bracket in OPENERS:
            self._open.append(0)
            if len(self._open) > MAX_AXES:
                raise self.refusal(line, f"the brackets are nested past the limit of {MAX_AXES} axes.")
            return
        length = self._open.pop()
        if length:
            first = self._list_lengths.setdefault(len(self._open), length)
            if length != first:
                raise self.refusal(line, f"this matrix has {length} rows, but the first has {first}.")
        if self._open:
            self._open[-1] += 1


def not_a_number(text: str, problem: str) -> str:
    if "..." in text:
        return "'...' stands for elements that were not printed. Print them all, or save the array as .npy."
    advice = " If the file holds hex words, name it .hex." if re.fullmatch(r"[0-9a-fxz_@]+", text) else ""
    return f"{text[:40]!r} {problem}.{advice}"
