"""What a verification found, as an object, as text and as JSON."""

import textwrap
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from emu import Error
from golden.bringup.reporting.junit import JunitCase, junit_document

JSON_VERSION = 1
WIDTH = 110
MOST_TERMS_SHOWN, MOST_ZERO_TERMS_SHOWN = 9, 4
CLASS_WORDS = {"nan_payload": "NaN payload", "zero_sign": "sign of zero", "last_bit": "last bit", "gross": "gross"}
CLASS_WORDS |= {"unknown": "x or z"}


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
    """A dot product on which the model differs from the device, or from an explanation. Bits are hex text."""

    terms: list[str]  # those that are not zero, in words
    zero_terms: list[str] = field(default_factory=list)  # those that are zero, but have some bit set
    inputs: dict[str, list[str]]
    expected: str
    actual: str
    kind: str | None = None  # if it is one of the device's failures, its class
    place: str | None = None  # likewise


@dataclass(frozen=True, kw_only=True)
class PartialFit(DeviceBehaviour):
    """The closest behaviour that was found, when none gives every result. The rest is about those that it misses."""

    leaves: int
    classes: dict[str, int]
    smallest_failures: list[Example]


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Verification:
    """The fields are described in docs/bring-up/verifying.md."""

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
    classes: dict[str, int] = field(default_factory=dict)
    smallest_failures: list[Example] = field(default_factory=list)
    partial_fit: PartialFit | None = None
    ignore: list[str] = field(default_factory=list)
    ignored: int = 0
    unanswered: int = 0
    unexpected: int = 0
    skipped: int = 0

    @property
    def ok(self) -> bool:
        return not (self.mismatches or self.unanswered or self.unexpected)

    @property
    def verdict(self) -> str:
        if self.mismatches:
            return "mismatch"
        return "exact" if self.ok else "incomplete"

    def __bool__(self) -> bool:
        raise Error("A verification is neither true nor false. Test its .ok.")

    def __repr__(self) -> str:
        return f"<Verification {self.verdict}: {self.mismatches:,} of {self.outputs:,} differ>"

    def __str__(self) -> str:
        paragraphs = [
            [f"{self.verdict}: {self._summary()}", f"  on {self.subject} (arithmetic: {self.evidence})"],
            [_wrapped(f"explains every result: {each.message}") for each in self.explanations],
            _example_lines(self.smallest),
            [_wrapped(f"The failures: {_counted(self.classes)}.")] if self.classes else [],
            [] if self.explanations else _smallest_lines("The smallest failing inputs:", self.smallest_failures),
            _partial_fit_lines(self.partial_fit, self.mismatches),
            _bin_lines(self.bins),
            _failure_lines(self.failures),
            [_wrapped(f"note: {note}") for note in self.notes],
        ]
        return "\n\n".join("\n".join(lines) for lines in paragraphs if lines)

    def _summary(self) -> str:
        if self.mismatches:
            parts = [f"{self.mismatches:,} of {self.outputs:,} outputs differ"]
        elif self.ok:
            parts = [f"all {self.outputs:,} outputs are equal in every defined bit"]
        else:
            parts = [f"the {self.outputs:,} outputs that could be checked are equal in every defined bit"]
        if self.unknown:
            parts.append(f"{self.unknown:,} of them with x or z digits")
        if self.ignore:
            ignored = " or ".join(CLASS_WORDS[name] for name in self.ignore)
            parts.append(f"ignoring {self.ignored:,} differences of {ignored}")
        if self.unanswered:
            parts.append(f"and {self.unanswered:,} of the operations have no answer")
        if self.unexpected:
            parts.append(f"and {self.unexpected:,} of the results have no operation")
        return ", ".join(parts)

    def to_junit(self) -> str:
        """JUnit XML with one test case, whose text is this report."""
        return junit_document(
            "wavemu verify", [JunitCase(self.subject, None if self.ok else self._summary(), str(self))]
        )

    def to_json(self) -> dict[str, Any]:
        """Plain values that `json.dumps` takes. Fields may be added, and are never removed or renamed."""
        plain: tuple[str, ...] = ("ok", "verdict", "subject", "evidence", "outputs", "mismatches", "unknown", "notes")
        plain += ("classes", "ignore", "ignored", "unanswered", "unexpected", "skipped")
        return {
            "version": JSON_VERSION,
            **{name: getattr(self, name) for name in plain},
            "failing_vectors": len(self.failing),
            "failures": [asdict(each) for each in self.failures],
            "bins": [asdict(each) for each in self.bins],
            "explanations": [{"message": each.message, "changes": each.changes} for each in self.explanations],
            "smallest": asdict(self.smallest) if self.smallest else None,
            "smallest_failures": [asdict(each) for each in self.smallest_failures],
            "partial_fit": _fit_json(self.partial_fit) if self.partial_fit else None,
        }


def _fit_json(fit: PartialFit) -> dict[str, Any]:
    plain = {name: getattr(fit, name) for name in ("message", "changes", "leaves", "classes")}
    return plain | {"smallest_failures": [asdict(each) for each in fit.smallest_failures]}


def _counted(classes: dict[str, int]) -> str:
    return ", ".join(f"{count:,} {CLASS_WORDS[name]}" for name, count in classes.items())


def _size(example: Example) -> str:
    return f"{len(example.terms)} non-zero {'term' if len(example.terms) == 1 else 'terms'}"


def _term_lines(example: Example, indent: str) -> list[str]:
    shown = [*example.terms[:MOST_TERMS_SHOWN], *example.zero_terms[:MOST_ZERO_TERMS_SHOWN]]
    if more := len(example.terms) + len(example.zero_terms) - len(shown):
        shown.append(f"and {more} more, which --json gives")
    return [indent + term for term in shown]


def _smallest_lines(heading: str, examples: list[Example], model: str = "expected") -> list[str]:
    lines = [heading] if examples else []
    for example in examples:
        lines.append(f"  {example.place}: {CLASS_WORDS[str(example.kind)]}, {_size(example)}")
        lines += [*_term_lines(example, "    "), f"    {model} {example.expected}, got {example.actual}"]
    return lines


def _partial_fit_lines(fit: PartialFit | None, mismatches: int) -> list[str]:
    if fit is None:
        return []
    return [
        _wrapped(f"The best partial fit: {fit.message}."),
        _wrapped(f"It leaves {fit.leaves:,} wrong outputs, in place of {mismatches:,}: {_counted(fit.classes)}."),
        *_smallest_lines("The smallest that it leaves:", fit.smallest_failures, model="the fit gives"),
    ]


def _example_lines(example: Example | None) -> list[str]:
    if example is None:
        return []
    return [
        f"The smallest case found that tells the two apart has {_size(example)}:",
        *_term_lines(example, "  "),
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
