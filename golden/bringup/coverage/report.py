"""What a set of vectors made a unit do, and what it left out."""

import math
from collections import Counter
from dataclasses import asdict, dataclass, field, replace
from itertools import groupby
from typing import Any

import numpy as np

from emu import Error, Instruction
from emu.errors import listing, whole_number
from golden.bringup.coverage.bins import catalogue
from golden.bringup.coverage.observation import bins_of
from golden.bringup.stimulus.outputs import DotBatch
from golden.bringup.stimulus.unit_profile import UnitProfile
from golden.bringup.units.identity import describe_unit

SAMPLE_STEPS = 10_000  # the plain definition is slow, so no more of its steps than this are watched
OWN_STIMULUS_STEPS = 200_000  # a user's own vectors may reach a corner just once, so far more of them are watched
SAMPLE_OUTPUTS = 1 << 21
SHOWN = 8


@dataclass(frozen=True)
class Bin:
    name: str  # "group: what happened"
    hits: int
    unreachable: str | None  # the reason

    @property
    def group(self) -> str:
        return self.name.partition(":")[0]


@dataclass(frozen=True, repr=False)
class Coverage:
    """Measured on `sampled` of the vectors' `outputs`."""

    bins: tuple[Bin, ...]
    sampled: int
    outputs: int
    unit: dict[str, Any] = field(default_factory=dict, hash=False)  # its formats, family and parameters

    @property
    def hit(self) -> dict[str, int]:
        return {each.name: each.hits for each in self.bins if each.hits}

    @property
    def missed(self) -> list[str]:
        """Bins that other vectors could reach."""
        return [each.name for each in self.bins if not each.hits and not each.unreachable]

    @property
    def unreachable(self) -> dict[str, str]:
        return {each.name: each.unreachable for each in self.bins if each.unreachable}

    def _summary(self) -> str:
        sample = f"a sample of {self.sampled:,} of the" if self.sampled < self.outputs else "all"
        reachable = len(self.bins) - len(self.unreachable)
        return f"{len(self.hit)} of {reachable} reachable bins hit, in {sample} {self.outputs:,} outputs"

    def __repr__(self) -> str:
        return f"<Coverage: {self._summary()}>"

    def __str__(self) -> str:
        lines = [f"coverage: {self._summary()}"]
        for group, members in groupby(self.bins, lambda each: each.group):
            lines += _group_lines(group, list(members))
        return "\n".join(lines)

    def to_json(self) -> dict[str, Any]:
        bins = [asdict(each) for each in self.bins]
        return {"sampled": self.sampled, "outputs": self.outputs, "unit": self.unit, "bins": bins}

    @classmethod
    def from_json(cls, document: Any) -> "Coverage":
        """From what `to_json` gave, or from a command's JSON that has that as its `coverage`."""
        try:
            own = document.get("coverage") or document
            bins = [Bin(str(x["name"]), whole_number("hits", x["hits"], 0), x["unreachable"]) for x in own["bins"]]
            sampled, outputs = (whole_number(name, own[name], 0) for name in ("sampled", "outputs"))
            return cls(tuple(bins), sampled, outputs, dict(own.get("unit", {})))
        except (AttributeError, KeyError, TypeError, ValueError):
            raise Error("This is not saved coverage. Write that with `wavemu coverage -o` or `to_json`.") from None

    def merge(self, *others: "Coverage") -> "Coverage":
        """The coverage of all these runs of one unit together."""
        hits = Counter(self.hit)
        for other in others:
            self._require_same_unit(other)
            hits.update(other.hit)
        bins = [Bin(x.name, hits[x.name], None if hits[x.name] else x.unreachable) for x in self.bins]
        sampled, outputs = sum(run.sampled for run in (self, *others)), sum(run.outputs for run in (self, *others))
        return replace(self, bins=tuple(bins), sampled=sampled, outputs=outputs)

    def _require_same_unit(self, other: "Coverage") -> None:
        differing = [key for key, value in self.unit.items() if other.unit.get(key, value) != value]
        if differing or [x.name for x in self.bins] != [x.name for x in other.bins]:
            raise Error(
                f"These runs are of different units: they differ in {listing(differing or ['their bins'], 'and')}. "
                "Merge only runs of one unit."
            )


def _group_lines(group: str, bins: list[Bin]) -> list[str]:
    unreachable = [each for each in bins if each.unreachable]
    hit = sum(each.hits > 0 for each in bins)
    lines = [f"  {group:<10}{hit:>4} of {len(bins) - len(unreachable)}"]
    if missed := [each for each in bins if not each.hits and not each.unreachable]:
        lines.append(f"      missed: {_names(missed)}")
    for reason in dict.fromkeys(each.unreachable for each in unreachable):
        alike = [each for each in unreachable if each.unreachable == reason]
        lines.append(f"      unreachable: {_names(alike)} ({reason})")
    return lines


def _names(bins: list[Bin]) -> str:
    names = ", ".join(each.name.partition(": ")[2] for each in bins[:SHOWN])
    return f"{names} and {len(bins) - SHOWN} more" if len(bins) > SHOWN else names


def sample_size(outputs_each: int, steps: int = SAMPLE_STEPS) -> int:
    """How many vectors the sample is drawn from."""
    return min(steps, max(1, SAMPLE_OUTPUTS // outputs_each))


def _sampled_outputs(shape: tuple[int, ...], count: int) -> np.ndarray:
    """Places in a flattened [items, m, n]. Items take turns, since each has its own recipe."""
    items, m, n = shape
    visit, item = np.divmod(np.arange(count), max(items, 1))
    if count < items:
        item = item * items // count
    # A stride of more than a row, with no factor in common with m * n, visits all rows and columns alike.
    stride = n + 1
    while math.gcd(stride, m * n) != 1:
        stride += 1
    return np.asarray(item * m * n + (visit + item) * stride % (m * n))


def measure(op: Instruction, outputs: DotBatch, total: int, steps: int | None) -> Coverage:
    """`outputs` are some of `total`. No more than `steps` of their steps are watched."""
    profile = UnitProfile.of_one_step(op)
    wanted = outputs.c.size if steps is None else max(1, steps * profile.depth // outputs.factors.a.shape[2])
    numbers = _sampled_outputs(outputs.c.shape, min(wanted, outputs.c.size))
    hits = Counter(name for number in numbers.tolist() for name in bins_of(profile, outputs.dot(number)))
    bins = [Bin(name, hits[name], None if hits[name] else reason) for name, reason in catalogue(profile).items()]
    groups = list(dict.fromkeys(each.group for each in bins))
    by_group = sorted(bins, key=lambda each: groups.index(each.group))
    return Coverage(tuple(by_group), len(numbers), total, describe_unit(op))
