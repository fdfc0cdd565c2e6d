"""A lane map as a list of facts, and the two questions that people ask of it."""

import csv
import io
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

import emu
from emu.errors import whole_number

REGISTER_BITS = 32


class Placement(NamedTuple):
    """One copy of one element. Bits count from the register's bit 0, and run on into the next register past 31."""

    block: int
    row: int
    column: int
    lane: int
    slot: int
    register: int
    low_bit: int
    high_bit: int

    @property
    def registers(self) -> range:
        return range(self.register, self.register + self.high_bit // REGISTER_BITS + 1)


@dataclass(frozen=True)
class LaneMap:
    title: str
    operand: emu.Operand
    sparsity: tuple[int, int] | None = None  # (kept, group), such as (2, 4), if its columns count stored elements

    def __post_init__(self) -> None:
        if self.operand.layout is None:
            raise emu.Error(f"{self.title} is not in registers, so it has no lane map.")

    @property
    def layout(self) -> emu.Layout:
        return self.operand.storage

    def entries(self, by: str = "matrix") -> list[Placement]:
        """Where the hardware reads each element, which a modifier may have moved."""
        if self.operand.route is None:
            places = np.argwhere(self.layout.used)
            elements = self.layout.table[self.layout.used]
        else:
            places = self.operand.sources.reshape(-1, 2)
            elements = np.argwhere(np.ones(self.layout.shape))
        used_bits = self.operand.format.bits if self.operand.meanings is None else self.operand.width
        if self.operand.right_aligned:
            used_bits -= self.operand.format.ignored_bits
        found = []
        for (block, row, column), (lane, slot) in zip(elements.tolist(), places.tolist(), strict=True):
            register, low = divmod(slot * self.operand.width, REGISTER_BITS)
            low += self.operand.padding_bits
            found.append(Placement(block, row, column, lane, slot, register, low, low + used_bits - 1))
        if by == "matrix":
            return sorted(found)
        return sorted(found, key=lambda entry: (entry.lane, entry.slot))

    def holding(self, row: int, column: int, block: int | None) -> list[Placement]:
        """In a sparse A, `column` is the true k, and the answer is every place that might store it."""
        kept, group = self.sparsity or (1, 1)
        wanted = whole_number("The column", column, 0, self.layout.shape[2] // kept * group - 1) // group
        self.layout.locate(row, 0, block or 0)  # refuses a row or block outside the matrix
        return [
            at for at in self.entries() if (at.row, at.column // kept) == (row, wanted) and block in (None, at.block)
        ]

    def held_by(self, lane: int | None, register: int | None) -> list[Placement]:
        whole_number("The lane", lane or 0, 0, self.layout.lanes - 1)
        whole_number("The register", register or 0, 0, self.operand.registers - 1)
        return [
            entry
            for entry in self.entries("register")
            if lane in (None, entry.lane) and (register is None or register in entry.registers)
        ]

    def element(self, entry: Placement) -> str:
        block = f" of block {entry.block}" if self.layout.shape[0] > 1 else ""
        name = f"{self.operand.name.upper()}[{entry.row}]"
        if self.sparsity is None:
            return f"{name}[{entry.column}]{block}"
        kept, group = self.sparsity
        first = entry.column // kept * group
        which = ("first", "second", "third", "fourth")[entry.column % kept]
        return f"the {which} stored element of {name}[{first}..{first + group - 1}]"

    @staticmethod
    def place(entry: Placement) -> str:
        noun = "registers" if len(entry.registers) > 1 else "register"
        registers = f"{noun} {' and '.join(map(str, entry.registers))}"
        return f"lane {entry.lane}, {registers}, bits {entry.low_bit} to {entry.high_bit} (slot {entry.slot})"

    def to_json(self, entries: list[Placement]) -> dict[str, Any]:
        return {
            "title": self.title,
            "operand": self.operand.name,
            "format": self.operand.format.name,
            "shape": list(self.layout.shape),
            "lanes": self.layout.lanes,
            "slots": self.layout.slots,
            "registers": self.operand.registers,
            "evidence": {"grade": self.layout.evidence, "source": self.layout.evidence.source},
            "entries": [entry._asdict() for entry in entries],
        }


def to_csv(entries: list[Placement]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows([Placement._fields, *entries])
    return text.getvalue()
