"""What a GPU returned, set against the model."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

import emu
from emu.integers import ceil_div
from golden.bringup.reporting.junit import JunitCase, junit_document
from golden.checking import check_registers
from golden.comparison import is_wrong
from golden.probe.kernel import ProbeKernel
from golden.probe.selection import describe

Words = dict[str, np.ndarray]  # [tiles, ...] for each operand, as `execute` takes them; "d" is the GPU's
KEPT_OUTPUTS = 4096  # of each instruction, rounded up to whole tiles


def tiles_for(op: emu.Instruction, outputs: int) -> int:
    return int(ceil_div(outputs, op.d.size))


@dataclass(frozen=True)
class Finding:
    kernel: ProbeKernel
    outputs: int
    mismatches: int
    kept: Words  # a few tiles, wrong ones before any other
    first: str | None  # the first wrong output, in words
    identified: str | None = None  # what the GPU's unit was found to be, if it was there to be asked
    unit: dict[str, Any] | None = None  # the same, for JSON

    @classmethod
    def of(cls, kernel: ProbeKernel, words: Words, expected: np.ndarray | None = None) -> "Finding":
        """Without `expected` registers, today's model computes them."""
        op = kernel.op
        if expected is None:
            inputs = {operand.name: words[operand.name] for operand in kernel.inputs}
            expected = op.execute(inputs.pop("a"), inputs.pop("b"), inputs.pop("c"), **inputs)
        model = op.d.unpack(expected)
        ours, theirs = emu.to_bits(model), emu.to_bits(op.d.unpack(words["d"]))
        wrong = is_wrong(ours, theirs, op.d.format, op.evidence.arithmetic.unknown)
        is_right = ~wrong.reshape(len(wrong), -1).any(axis=1)  # for each tile
        tiles = np.argsort(is_right, kind="stable")[: tiles_for(op, KEPT_OUTPUTS)]
        first = None
        if wrong.any():
            place = tuple(map(int, np.unravel_index(wrong.argmax(), wrong.shape)))
            tile, *block, row, column = place
            lane, slot = op.d.storage.locate(row, column, *block)[0]
            first = (
                f"tile {tile}, lane {lane}, slot {slot} (row {row}, column {column}): "
                f"the model gives {ours[place]:#x} and the GPU {theirs[place]:#x}"
            )
        return cls(kernel, wrong.size, int(wrong.sum()), {name: x[tiles] for name, x in words.items()}, first)

    @cached_property
    def causes(self) -> list[str]:
        """Other units and faults that give the GPU's bits in the kept tiles."""
        if not self.mismatches:
            return []
        words = dict(self.kept)
        registers = [words.pop(name) for name in "abcd"]
        return [cause.message for cause in check_registers(self.kernel.op, *registers, **words).causes]

    def to_json(self) -> dict[str, Any]:
        counts = {"outputs": self.outputs, "mismatches": self.mismatches, "first": self.first, "causes": self.causes}
        evidence = {part: str(grade) for part, grade in self.kernel.op.evidence._asdict().items()}
        return {
            "name": self.kernel.name,
            **describe(self.kernel),
            **counts,
            "evidence": evidence,
            "identified": self.unit,
        }


@dataclass(frozen=True)
class ProbeResults:
    target: str
    facts: dict[str, str]  # the device, and the versions of its driver, runtime and compiler
    seed: int
    findings: list[Finding]
    unbuilt: dict[str, str] = field(default_factory=dict)  # by name, the kernels that the compiler refused, and why

    @property
    def outputs(self) -> int:
        return sum(finding.outputs for finding in self.findings)

    @property
    def mismatches(self) -> int:
        return sum(finding.mismatches for finding in self.findings)

    def to_junit(self) -> str:
        """A test case for each instruction."""
        cases = []
        for each in self.findings:
            failure = f"{each.mismatches:,} of {each.outputs:,} outputs differ" if each.mismatches else None
            cases.append(JunitCase(each.kernel.name, failure, "\n".join(filter(None, [each.first, *each.causes]))))
        return junit_document(f"wavemu probe {self.target}", cases)

    def to_json(self) -> dict[str, Any]:
        return {
            "ok": not self.mismatches and not self.unbuilt,
            "target": self.target,
            "gpu": self.facts,
            "seed": self.seed,
            "outputs": self.outputs,
            "mismatches": self.mismatches,
            "instructions": [finding.to_json() for finding in self.findings],
            "unbuilt": self.unbuilt,
        }
