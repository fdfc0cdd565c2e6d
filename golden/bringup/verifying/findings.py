"""What a verification found, as an object, as text and as JSON."""

import textwrap
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from emu import Error

JSON_VERSION = 1
WIDTH = 110


@dataclass(frozen=True, kw_only=True)
class Failure:
    """One wrong output. Bits are hex text, with x for an unknown digit."""

    place: str
    expected: str
    actual: str


@dataclass(frozen=True, kw_only=True)
class DeviceBehaviour:
    """A behaviour that, when emulated, gives every one of the device's results."""

    message: str
    changes: dict[str, Any] = field(default_factory=dict)  # to the unit's parameters, if that is all it takes
    arithmetic: Any = None  # if it is an arithmetic


@dataclass(frozen=True, kw_only=True)
class FailingBin:
    name: str
    failing: float  # the share of the sampled wrong outputs that fall in it
    passing: float  # and of the right ones


@dataclass(frozen=True, kw_only=True)
class Example:
    """A dot product on which the model and the explanation differ. Bits are hex text."""

    terms: list[str]  # those that are not zero, in words
    inputs: dict[str, list[str]]
    expected: str
    actual: str


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Verification:
    """The fields are described in docs/bring-up.md."""

    subject: str
    evidence: str
    outputs: int
    mismatches: int
    unknown: int
    failing: np.ndarray
    failures: list[Failure] = field(default_factory=list)
    bins: list[FailingBin] = field(default_factory=list)
    explanations: list[DeviceBehaviour] = field(default_factory=list)
    smallest: Example | None = None
    notes: list[str] = field(default_factory=list)

    @property
    def ok(self) -> bool:
        return not self.mismatches

    @property
    def verdict(self) -> str:
        return "exact" if self.ok else "mismatch"

    def __bool__(self) -> bool:
        raise Error("A verification is neither true nor false. Test its .ok.")

    def __repr__(self) -> str:
        return f"<Verification {self.verdict}: {self.mismatches:,} of {self.outputs:,} differ>"

    def __str__(self) -> str:
        paragraphs = [
            [f"{self.verdict}: {self._summary()}", f"  on {self.subject} (arithmetic: {self.evidence})"],
            [_wrapped(f"explains every result: {each.message}") for each in self.explanations],
            _example_lines(self.smallest),
            _bin_lines(self.bins),
            _failure_lines(self.failures),
            [_wrapped(f"note: {note}") for note in self.notes],
        ]
        return "\n\n".join("\n".join(lines) for lines in paragraphs if lines)

    def _summary(self) -> str:
        if self.ok:
            return f"all {self.outputs:,} outputs are equal in every defined bit"
        summary = f"{self.mismatches:,} of {self.outputs:,} outputs differ"
        if self.unknown:
            summary += f", {self.unknown:,} of them with x or z digits"
        return summary

    def to_json(self) -> dict[str, Any]:
        """Plain values that `json.dumps` takes. Fields may be added, and are never removed or renamed."""
        plain = ("ok", "verdict", "subject", "evidence", "outputs", "mismatches", "unknown", "notes")
        return {
            "version": JSON_VERSION,
            **{name: getattr(self, name) for name in plain},
            "failing_vectors": len(self.failing),
            "failures": [asdict(each) for each in self.failures],
            "bins": [asdict(each) for each in self.bins],
            "explanations": [{"message": each.message, "changes": each.changes} for each in self.explanations],
            "smallest": asdict(self.smallest) if self.smallest else None,
        }


def _example_lines(example: Example | None) -> list[str]:
    if example is None:
        return []
    noun = "term" if len(example.terms) == 1 else "terms"
    return [
        f"The smallest case found that tells the two apart has {len(example.terms)} non-zero {noun}:",
        *(f"  {term}" for term in example.terms),
        f"  the model gives {example.expected}, and the device would give {example.actual}",
    ]


def _bin_lines(bins: list[FailingBin]) -> list[str]:
    if not bins:
        return []
    width = max(len(each.name) for each in bins)
    rows = (f"  {each.name:<{width}}  {each.failing:>7.0%}  {each.passing:>7.0%}" for each in bins)
    return [f"{'Coverage bins, in a sample':<{width + 2}}  failing  passing", *rows]


def _failure_lines(failures: list[Failure]) -> list[str]:
    if not failures:
        return []
    rows = (f"  {each.place}: expected {each.expected}, got {each.actual}" for each in failures)
    return ["Some of the failures:", *rows]


def _wrapped(text: str) -> str:
    return textwrap.fill(text, WIDTH, subsequent_indent="  ", break_long_words=False, break_on_hyphens=False)
