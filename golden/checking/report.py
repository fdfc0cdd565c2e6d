"""What a check found, as an object, as text and as JSON."""

import os
import textwrap
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from emu import Epilogue, Error, Instruction, Schedule
from emu.internal import activation_name
from golden.checking import wording
from golden.checking.picture import draw

JSON_VERSION = 1
WIDTH = 110
CAUSES_IN_PICTURE = 2


@dataclass(frozen=True, kw_only=True)
class Cause:
    """A fault that, when emulated, gives the user's bits: everywhere, or in every output of `region`."""

    kind: str
    message: str
    outputs: int = 0  # wrong outputs that it accounts for
    region: str | None = None


@dataclass(frozen=True, kw_only=True)
class Difference:
    """One wrong output. Bits and values are text, since JSON has no NaN and no 64-bit integer."""

    index: tuple[int, ...]
    place: str
    expected_bits: str
    actual_bits: str
    expected: str
    actual: str
    ulps: int | None  # None if either is a NaN or unknown


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Report:
    """The fields are described in docs/checking/checking.md."""

    ok: bool
    verdict: str
    summary: str
    instruction: Instruction
    schedule: Schedule | None = None
    epilogue: Epilogue | None = None
    outputs: int
    mismatches: int = 0
    beyond_bound: int = 0
    within_rounding: bool | None = None  # whether accept="rounding" passes it; None where that is not asked
    max_ulps: int | None = 0
    region: str | None = None
    differences: list[Difference] = field(default_factory=list)
    causes: list[Cause] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    reproduce: dict[str, str] | None = None  # "python" and "flags", if the kernel is not the one that was asked for
    expected: np.ndarray | None = None
    wrong: np.ndarray | None = None
    ulps: np.ndarray | None = None
    axes: tuple[str, str, str] = ("batch item", "row", "column")  # what the axes of those three arrays count

    def __bool__(self) -> bool:
        raise Error("A report is neither true nor false. Test report.ok, or use golden.assert_matches.")

    def __repr__(self) -> str:
        kinds = "".join(f", {kind}" for kind in dict.fromkeys(cause.kind for cause in self.causes))
        return f"<Report {self.verdict}: {self.mismatches:,} of {self.outputs:,} differ{kinds}>"

    def __str__(self) -> str:
        op, evidence = self.instruction, self.instruction.evidence
        part, grade = ("lane maps", evidence.layout) if self.expected is None else ("arithmetic", evidence.arithmetic)
        lines = [_wrapped(f"{self.verdict}: {self.summary}"), f"  on {op.target} {op.name} ({part}: {grade})"]
        if self.causes:
            lines += ["", *(_wrapped(f"cause ({cause.kind}): {cause.message}") for cause in self.causes)]
        if self.reproduce:
            apart = ", apart from any fault" if self.verdict in ("mismatch", "inconclusive") else ""
            lines += ["", f"An order of work that gives these bits{apart}:", f"  {self.reproduce['python']}"]
            if self.reproduce["flags"]:
                lines.append(f"  {self.reproduce['flags']}")
        if self.differences and not self.ok:
            lines += ["", _wrapped(f"Where: {self.region}"), *self._table()]
        if self.notes:
            lines += ["", *(_wrapped(f"note: {note}") for note in self.notes)]
        return "\n".join(lines)

    def _table(self) -> list[str]:
        rows = [("output", "expected", "", "actual", "", "ulps")] + [
            (d.place, d.expected_bits, d.expected, d.actual_bits, d.actual, "-" if d.ulps is None else f"{d.ulps:,}")
            for d in self.differences
        ]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = ["  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
        if more := self.mismatches - len(self.differences):
            lines.append(f"  and {more:,} more")
        return lines

    def to_json(self) -> dict[str, Any]:
        """Plain values that `json.dumps` takes. Fields may be added, and are never removed or renamed."""
        op, schedule = self.instruction, self.schedule
        return {
            "version": JSON_VERSION,
            "ok": self.ok,
            "verdict": self.verdict,
            "summary": self.summary,
            "target": op.target,
            "instruction": op.name,
            "formats": {name: op.operands[name].format.name for name in "abcd"},
            "evidence": {part: str(grade) for part, grade in op.evidence._asdict().items()},
            "schedule": schedule and asdict(schedule) | {"k_order": schedule.k_order and list(schedule.k_order)},
            "epilogue": self.epilogue and _epilogue_fields(self.epilogue),
            "reproduce": self.reproduce,
            "shape": None if self.expected is None else list(self.expected.shape),
            "outputs": self.outputs,
            "mismatches": self.mismatches,
            "beyond_bound": self.beyond_bound,
            "within_rounding": self.within_rounding,
            "max_ulps": self.max_ulps,
            "region": self.region,
            "differences": [asdict(each) | {"index": list(each.index)} for each in self.differences],
            "causes": [asdict(cause) for cause in self.causes],
            "notes": list(self.notes),
        }

    def plot(self, path: str | os.PathLike[str]) -> None:
        """Draw where the errors are, as PNG, SVG or PDF by the suffix. Needs the `plot` extra."""
        title = [f"{self.verdict}: {self.summary}"]
        title += [f"{cause.kind}: {cause.message}" for cause in self.causes[:CAUSES_IN_PICTURE]]
        draw(path, self.wrong, self.ulps, max_ulps=self.max_ulps, axes=self.axes, title=title)


def _epilogue_fields(epilogue: Epilogue) -> dict[str, Any]:
    fields = {name: getattr(epilogue, name) for name in wording.EPILOGUE_SETTINGS}
    return fields | {"activation": epilogue.activation and activation_name(epilogue.activation)}


def _wrapped(text: str) -> str:
    return textwrap.fill(text, WIDTH, subsequent_indent="  ", break_long_words=False, break_on_hyphens=False)
