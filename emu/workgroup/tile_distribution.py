"""Composable Kernel's `tile_distribution_encoding`. See docs/libraries.md."""

import math
import re
from collections import Counter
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
            object.__setattr__(self, name, _nested(name, getattr(self, name), depth, int(name in ("rs", "hs"))))
        majors, minors = (*self.ps_major, self.ys_major), (*self.ps_minor, self.ys_minor)
        if list(map(len, majors)) != list(map(len, minors)):
            raise Error(
                f"The majors of P and Y are {majors} and the minors {minors}, but they must pair off one to one."
            )
        uses = Counter(digit for digits in (*self._ps, self._ys) for digit in digits)
        for digit in uses.keys() - self._lengths.keys():
            raise Error(f"P or Y names the digit {digit}, but Rs and Hs have only {sorted(self._lengths)}.")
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
        rest, values = np.arange(math.prod(self.p_lengths) * slots), {}
        for digit in reversed([digit for digits in (*self._ps, self._ys) for digit in digits]):
            if self._lengths[digit] > 1:
                rest, values[digit] = np.divmod(rest, self._lengths[digit])
        table = np.zeros((len(rest), len(self.hs)), np.int64)
        for major, minor in sorted(values):
            if major:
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
            parts = map(str, value) if depth == 1 else (spelt(each, 1) for each in value)
            return f"{'sequence' if depth == 1 else 'tuple'}<{', '.join(parts)}>"

        arguments = (spelt(getattr(self, name), depth) for name, depth in _FIELDS.items())
        return f"tile_distribution_encoding<{', '.join(arguments)}>"


def parse_encoding(text: str, **constants: int) -> Encoding:
    """Read an encoding as C++ spells it. Nothing is evaluated: a name like MWarp must be in `constants`."""
    if not isinstance(text, str) or len(text) > MAX_TEXT:
        raise Error(f"An encoding is given as text of at most {MAX_TEXT} characters, not as {text!r:.60}.")
    bare = re.sub(r"//[^\n]*|/\*.*?\*/|\b\w+\s*::|::", " ", text, flags=re.DOTALL)
    declared = re.split(r"\btile_distribution_encoding\b", bare)
    if len(declared) > 2:
        raise Error(f"The text has {len(declared) - 1} encodings, but must have one. Join them with Encoding.embed.")
    tokens = re.findall(r"\w+|\S", declared[1] if len(declared) == 2 else f"<{bare}>")[::-1]

    def take(*allowed: str, meaning: str = "") -> str:
        token = tokens.pop() if tokens else ""
        if token not in allowed:
            found = repr(token) if token else "nothing more"
            raise Error(
                f"The encoding has {found} where {meaning or repr(allowed[0])} belongs. Use plain numbers, as in "
                "tile_distribution_encoding<sequence<>, tuple<sequence<4, 2, 4>, sequence<32>>, tuple<sequence<1, 2>>, "
                "tuple<sequence<1, 0>>, sequence<1, 1>, sequence<0, 2>>."
            )
        return token

    def item(depth: int) -> Any:
        if not depth:
            word = tokens[-1] if tokens else ""
            literal = re.fullmatch(r"([0-9]{1,9})[uUlL]*", word)
            take(*[word] * bool(literal or word in constants), meaning="a number")
            return int(literal[1]) if literal else constants[word]
        take(*(("sequence", "Sequence") if depth == 1 else ("tuple", "Tuple")))
        take("<")
        if tokens[-1:] == [">"]:
            take(">")
            return ()
        items = [item(depth - 1)]
        while take(",", ">", meaning="',' or '>'") == ",":
            items.append(item(depth - 1))
        return tuple(items)

    arguments: list[Any] = []
    for depth in _FIELDS.values():
        take("," if arguments else "<", meaning="the next of six arguments" if arguments else "")
        arguments.append(item(depth))
    take(">")
    return Encoding(*arguments)
