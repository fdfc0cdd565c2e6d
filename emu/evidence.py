"""How much stands behind a lane map or an arithmetic. See docs/hardware/evidence.md."""

from collections.abc import Iterable
from typing import Any, NamedTuple, Self

from emu.errors import require_choice

GRADES = ("recorded", "modelled", "documented", "custom", "assumed")  # strongest first

NAN_BITS = "nan_bits"  # that the result is a NaN is established; its sign and payload are not
ZERO_SIGN = "zero_sign"  # the sign of any zero result
NEGATIVE_ZERO = "negative_zero"  # where the model gives -0, the hardware may give +0


class Evidence(str):
    """A grade, equal to its word, with one line on its source and the result bits that it leaves open."""

    source: str
    unknown: frozenset[str]

    def __new__(cls, grade: str, source: str, unknown: Iterable[str] = ()) -> Self:
        require_choice("the grade", grade, GRADES)
        evidence = super().__new__(cls, grade)
        evidence.source = source
        evidence.unknown = frozenset(unknown)
        return evidence

    def __reduce__(self) -> tuple[Any, ...]:
        return Evidence, (str(self), self.source, self.unknown)


class Grades(NamedTuple):
    layout: Evidence
    arithmetic: Evidence


CUSTOM = Evidence("custom", "the user's own")


def weakest(grades: Iterable[Evidence]) -> Evidence:
    return max(grades, key=GRADES.index)
