"""What a set of vectors made a unit do, and what it left out."""

import math
from collections import Counter
from dataclasses import asdict, dataclass
from itertools import groupby
from typing import Any

import numpy as np

from emu import Instruction
from golden.bringup.coverage.bins import catalogue
from golden.bringup.coverage.observation import bins_of
from golden.bringup.stimulus.outputs import DotBatch
from golden.bringup.stimulus.unit_profile import UnitProfile

SAMPLE_STEPS = 10_000  # the plain definition is slow, so no more of its steps than this are watched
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
        return {"sampled": self.sampled, "outputs": self.outputs, "bins": [asdict(each) for each in self.bins]}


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


def sample_size(outputs_each: int) -> int:
    """How many of the first vectors the sample is drawn from."""
    return min(SAMPLE_STEPS, max(1, SAMPLE_OUTPUTS // outputs_each))


def _sampled_outputs(shape: tuple[int, ...], count: int) -> np.ndarray:
    """Places in a flattened [items, m, n]. Items take turns, since each has its own recipe."""
    items, m, n = shape
    visit, item = np.divmod(np.arange(count), items)
    # A stride of more than a row, with no factor in common with m * n, visits all rows and columns alike.
    stride = n + 1
    while math.gcd(stride, m * n) != 1:
        stride += 1
    return np.asarray(item * m * n + (visit + item) * stride % (m * n))


def measure(op: Instruction, outputs: DotBatch, total: int) -> Coverage:
    """`outputs` are the first of `total`."""
    profile = UnitProfile.of_one_step(op)
    wanted = max(1, SAMPLE_STEPS * profile.depth // outputs.factors.a.shape[2])
    numbers = _sampled_outputs(outputs.c.shape, min(wanted, outputs.c.size))
    hits = Counter(name for number in numbers.tolist() for name in bins_of(profile, outputs.dot(number)))
    bins = [Bin(name, hits[name], None if hits[name] else reason) for name, reason in catalogue(profile).items()]
    groups = list(dict.fromkeys(each.group for each in bins))
    return Coverage(tuple(sorted(bins, key=lambda each: groups.index(each.group))), len(numbers), total)
