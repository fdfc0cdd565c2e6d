"""Composable Kernel's `tile_distribution_encoding`. See docs/running/libraries.md.

An encoding writes each coordinate of a tile as a number of mixed radix, and says who sets each digit. This is the
accumulator of a 32x32 MFMA:

    hs = ((4, 2, 4), (32,))    a row has the digits (1, 0), (1, 1) and (1, 2), and a column is the one digit (2, 0)
    P  = (1, 1), (2, 0)        lane = 32 * digit (1, 1) + digit (2, 0)
    Y  = (1, 0), (1, 2)        slot = 4 * digit (1, 0) + digit (1, 2)

So slot 6 of lane 37 holds row 8 * 1 + 4 * 1 + 2 = 14, column 5. CK lists the digits' majors and minors apart, which
makes that P ps_major=((1, 2),) and ps_minor=((1, 0),).
"""

import math
import re
from collections import Counter, deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from emu.errors import Error, whole_number
from emu.layout import Layout

Digit = tuple[int, int]  # (major, minor)
MAX_SLOTS = 1 << 22  # over all threads
MAX_TEXT = 1 << 14
_FIELDS = {"rs": 1, "hs": 2, "ps_major": 2, "ps_minor": 2, "ys_major": 1, "ys_minor": 1}  # and how deep each nests


def _nested(name: str, given: Any, depth: int, low: int) -> Any:
    """As tuples, `depth` deep, of whole numbers from `low` up."""
    if not depth:
        return whole_number(f"An entry of {name}", given, low, MAX_SLOTS)
    if isinstance(given, str) or not np.iterable(given):
        raise Error(f"{name} has {given!r} where a sequence belongs. The order is {', '.join(_FIELDS)}.")
    return tuple(_nested(name, each, depth - 1, low) for each in given)


@dataclass(frozen=True)
class Encoding:
    """The six template arguments, in CK's order. In every list the first digit is the most significant.

    A digit (0, i) has the length rs[i] and is in no coordinate, so it makes copies. A digit (x + 1, i) has the length
    hs[x][i] and is part of axis x. Each is set by one P (the lane, or the wave and then the lane), or by Y (the slot).
    """

    rs: tuple[int, ...]
    hs: tuple[tuple[int, ...], ...]
    ps_major: tuple[tuple[int, ...], ...]
    ps_minor: tuple[tuple[int, ...], ...]
    ys_major: tuple[int, ...]
    ys_minor: tuple[int, ...]

    def __post_init__(self) -> None:
        for name, depth in _FIELDS.items():
            least = 1 if name in ("rs", "hs") else 0  # those are lengths, and the rest indices
            object.__setattr__(self, name, _nested(name, getattr(self, name), depth, least))
        majors, minors = (*self.ps_major, self.ys_major), (*self.ps_minor, self.ys_minor)
        if list(map(len, majors)) != list(map(len, minors)):
            raise Error(
                f"The majors of P and Y are {majors} and the minors {minors}, but they must pair off one to one."
            )
        uses = Counter(self._digits)
        if unknown := uses.keys() - self._lengths.keys():
            raise Error(f"P or Y names the digit {unknown.pop()}, but Rs and Hs have only {sorted(self._lengths)}.")
        for digit in self._lengths:
            if uses[digit] != 1:
                raise Error(f"The digit {digit} is in P and Y {uses[digit]} times, but must be there exactly once.")
        if (total := math.prod(self._lengths.values())) > MAX_SLOTS:
            raise Error(f"The encoding has {total} slots over all its threads, past the limit of {MAX_SLOTS}.")

    @cached_property
    def _lengths(self) -> dict[Digit, int]:
        lists = enumerate((self.rs, *self.hs))
        return {(major, minor): length for major, lengths in lists for minor, length in enumerate(lengths)}

    @cached_property
    def _ps(self) -> list[list[Digit]]:
        return [list(zip(*pair, strict=True)) for pair in zip(self.ps_major, self.ps_minor, strict=True)]

    @cached_property
    def _ys(self) -> list[Digit]:
        return list(zip(self.ys_major, self.ys_minor, strict=True))

    @property
    def _digits(self) -> list[Digit]:
        """Those of the flat index (wave, lane, slot), the most significant first."""
        return [digit for digits in (*self._ps, self._ys) for digit in digits]

    @property
    def shape(self) -> tuple[int, ...]:
        """Of the tile."""
        return tuple(map(math.prod, self.hs))

    @property
    def p_lengths(self) -> tuple[int, ...]:
        """(lanes,) or (waves, lanes)"""
        return tuple(math.prod(self._lengths[digit] for digit in digits) for digits in self._ps)

    @property
    def y_lengths(self) -> tuple[int, ...]:
        """The shape of a thread's buffer."""
        return tuple(self._lengths[digit] for digit in self._ys)

    @cached_property
    def coordinates(self) -> np.ndarray:
        """int [*p_lengths, slots, axes]: the element in each slot of each thread."""
        slots = math.prod(self.y_lengths)
        # Take every flat index apart into its digits, and then put each axis together from its own.
        rest, values = np.arange(math.prod(self.p_lengths) * slots), {}
        for digit in reversed(self._digits):
            if self._lengths[digit] > 1:
                rest, values[digit] = np.divmod(rest, self._lengths[digit])
        table = np.zeros((len(rest), len(self.hs)), np.int64)
        for major, minor in sorted(values):
            if major:  # a digit (0, i) only makes copies
                table[:, major - 1] = table[:, major - 1] * self._lengths[major, minor] + values[major, minor]
        table.flags.writeable = False
        return table.reshape(*self.p_lengths, slots, len(self.hs))

    def layout(self, *, wave: int | None = None, transposed: bool = False) -> Layout:
        """As a lane map: of one wave, or else with a row for each thread. CK indexes B as (n, k), so transpose that."""
        if not 1 <= len(self.hs) <= 3:
            raise Error(f"The encoding has {len(self.hs)} axes, but a lane map has at most three: block, row, column.")
        lanes = self.p_lengths[-1] if self._ps else 1
        table = self.coordinates.reshape(-1, lanes, *self.coordinates.shape[-2:])
        table = np.concatenate(table) if wave is None else table[whole_number("wave", wave, 0, len(table) - 1)]
        table = np.pad(table, [(0, 0), (0, 0), (3 - len(self.hs), 0)])
        return Layout(table[..., [0, 2, 1]] if transposed else table)

    def offsets(self, stride: int, *, wave: int = 0) -> np.ndarray:
        """Where a wave's [lanes, slots] lie in a row-major matrix: what a tile window loads and stores."""
        if len(self.hs) != 2 or not self._ps:
            raise Error(f"Offsets need two axes and a P, but the encoding has {len(self.hs)} and {len(self._ps)}.")
        table = self.coordinates.reshape(-1, *self.coordinates.shape[-3:])
        return table[whole_number("wave", wave, 0, len(table) - 1)] @ [whole_number("stride", stride, 0), 1]

    def embed(self, inner: "Encoding") -> "Encoding":
        """This encoding with `inner` in the place of each element: `make_embed_tile_distribution_encoding`."""
        if len(inner.hs) != len(self.hs):
            raise Error(
                f"The outer encoding has {len(self.hs)} axes and the inner {len(inner.hs)}, but they must agree."
            )
        # The inner digits come after the outer ones in each list, so their minors move up.
        shifts = [len(lengths) for lengths in (self.rs, *self.hs)]

        def shifted(digits: list[Digit]) -> tuple[int, ...]:
            return tuple(minor + shifts[major] for major, minor in digits)

        return Encoding(
            self.rs + inner.rs,
            tuple(ours + theirs for ours, theirs in zip(self.hs, inner.hs, strict=True)),
            self.ps_major + inner.ps_major,
            self.ps_minor + tuple(map(shifted, inner._ps)),
            self.ys_major + inner.ys_major,
            self.ys_minor + shifted(inner._ys),
        )

    def __str__(self) -> str:
        def spelt(value: Any, depth: int) -> str:
            if depth == 1:
                return f"sequence<{', '.join(map(str, value))}>"
            return f"tuple<{', '.join(spelt(each, 1) for each in value)}>"

        arguments = (spelt(getattr(self, name), depth) for name, depth in _FIELDS.items())
        return f"tile_distribution_encoding<{', '.join(arguments)}>"


def from_digits(
    *, rs: tuple[int, ...] = (), hs: tuple[tuple[int, ...], ...], ps: Sequence[Sequence[Digit]], ys: Sequence[Digit]
) -> Encoding:
    """An encoding whose digits are written as (major, minor) pairs."""
    return Encoding(
        rs=rs,
        hs=hs,
        ps_major=tuple(tuple(major for major, _ in digits) for digits in ps),
        ps_minor=tuple(tuple(minor for _, minor in digits) for digits in ps),
        ys_major=tuple(major for major, _ in ys),
        ys_minor=tuple(minor for _, minor in ys),
    )


def parse_encoding(text: str, **constants: int) -> Encoding:
    """Read an encoding as C++ spells it. Nothing is evaluated: a name like MWarp must be in `constants`."""
    if not isinstance(text, str) or len(text) > MAX_TEXT:
        raise Error(f"An encoding is given as text of at most {MAX_TEXT} characters, not as {text!r:.60}.")
    bare = re.sub(r"//[^\n]*|/\*.*?\*/|\b\w+\s*::|::", " ", text, flags=re.DOTALL)  # no comments or namespaces
    declared = re.split(r"\btile_distribution_encoding\b", bare)
    if len(declared) > 2:
        raise Error(f"The text has {len(declared) - 1} encodings, but must have one. Join them with Encoding.embed.")
    parser = _TemplateParser(declared[1] if len(declared) == 2 else f"<{bare}>", constants)
    parser.take("<")
    arguments: list[Any] = []
    for depth in _FIELDS.values():
        if arguments:
            parser.take(",", meaning="the next of six arguments")
        arguments.append(parser.item(depth))
    parser.take(">")
    return Encoding(*arguments)


class _TemplateParser:
    def __init__(self, text: str, constants: Mapping[str, int]) -> None:
        self._tokens = deque(re.findall(r"\w+|\S", text))
        self._constants = constants

    def item(self, depth: int) -> Any:
        """A number at depth 0, a sequence<...> of numbers at 1, and a tuple<...> of sequences at 2."""
        if depth == 0:
            return self._number()
        keyword = "sequence" if depth == 1 else "tuple"
        self.take(keyword, keyword.capitalize())
        self.take("<")
        if self._tokens and self._tokens[0] == ">":
            self.take(">")
            return ()
        items = [self.item(depth - 1)]
        while self.take(",", ">", meaning="',' or '>'") == ",":
            items.append(self.item(depth - 1))
        return tuple(items)

    def take(self, *allowed: str, meaning: str = "") -> str:
        token = self._next()
        if token not in allowed:
            raise _misplaced(token, meaning or repr(allowed[0]))
        return token

    def _number(self) -> int:
        token = self._next()
        if literal := re.fullmatch(r"([0-9]{1,9})[uUlL]*", token):
            return int(literal[1])
        if token not in self._constants:
            raise _misplaced(token, "a number")
        return self._constants[token]

    def _next(self) -> str:
        return self._tokens.popleft() if self._tokens else ""


def _misplaced(token: str, expected: str) -> Error:
    found = repr(token) if token else "nothing more"
    return Error(
        f"The encoding has {found} where {expected} belongs. Use plain numbers, as in "
        "tile_distribution_encoding<sequence<>, tuple<sequence<4, 2, 4>, sequence<32>>, tuple<sequence<1, 2>>, "
        "tuple<sequence<1, 0>>, sequence<1, 1>, sequence<0, 2>>."
    )
