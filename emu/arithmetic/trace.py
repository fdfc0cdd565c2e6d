"""What a plain definition did, step by step."""

from fractions import Fraction
from typing import Literal, NamedTuple

from emu.arithmetic.exact import POINT

Kind = Literal["term", "flush", "special", "align", "sum", "scale", "round", "wrap", "saturate"]


class Event(NamedTuple):
    """One thing that happened to `subject`: a product such as "p3", "c", or a named partial result.

    term: it entered with the value `before`, and `exponent` as the unit sees it. align: it was cut from `before` to
    `after`, on the grid 2**exponent. round: likewise, for a result. sum: `after` is the exact sum. flush, scale, wrap
    and saturate: it went from `before` to `after`. special: `subject` says which Inf or NaN decided the result.
    """

    kind: Kind
    subject: str
    before: Fraction | None
    after: Fraction | None
    exponent: int | None


class Trace:
    """Pass one to a built-in arithmetic's `step` to collect its events."""

    def __init__(self) -> None:
        self.events: list[Event] = []

    def add(
        self, kind: Kind, subject: str, before: int | None = None, after: int | None = None, exponent: int | None = None
    ) -> None:
        self.events.append(Event(kind, subject, _fraction(before), _fraction(after), exponent))


class _Silent(Trace):
    def add(
        self, kind: Kind, subject: str, before: int | None = None, after: int | None = None, exponent: int | None = None
    ) -> None:
        """Keep nothing."""


def _fraction(value: int | None) -> Fraction | None:
    if value is None:
        return None
    spare = min((value & -value).bit_length() - 1, POINT) if value else POINT  # saves Fraction a long division
    return Fraction(value >> spare, 1 << (POINT - spare))


SILENT = _Silent()
