"""A lane map as a list of facts, and the two questions that people ask of it."""

import csv
import io
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

import emu
from emu.errors import whole_number


class Entry(NamedTuple):
    """One copy of one element. Bits count from the register's bit 0, and run on into the next register past 31."""

    block: int
    row: int
    column: int
    lane: int
    slot: int
    register: int
    low_bit: int
    high_bit: int


@dataclass(frozen=True)
class LaneMap:
    title: str
    operand: emu.Operand

    def __post_init__(self) -> None:
        if self.operand.layout is None:
            raise emu.Error(f"{self.title} is not in registers, so it has no lane map.")

    @property
    def layout(self) -> emu.Layout:
        return self.operand.storage

    def entries(self, by: str = "matrix") -> list[Entry]:
        """Where the hardware reads each element, which a modifier may have moved."""
        if self.operand.route is None:
            places = np.argwhere(self.layout.used)
            elements = self.layout.table[self.layout.used]
        else:
            places = self.operand.sources.reshape(-1, 2)
            elements = np.argwhere(np.ones(self.layout.shape))
        found = []
        for (block, row, column), (lane, slot) in zip(elements.tolist(), places.tolist(), strict=True):
            register, low = divmod(slot * self.operand.width, 32)
            used = self.operand.format.bits - self.operand.right_aligned * self.operand.format.ignored_bits
            found.append(Entry(block, row, column, lane, slot, register, low, low + used - 1))
        return sorted(found, key=None if by == "matrix" else lambda entry: entry[3:5])

    def holding(self, row: int, column: int, block: int | None) -> list[Entry]:
        self.layout.locate(row, column, block or 0)  # refuses an element outside the matrix
        return [entry for entry in self.entries() if entry[1:3] == (row, column) and block in (None, entry.block)]

    def held_by(self, lane: int | None, register: int | None) -> list[Entry]:
        for what, given, count in (
            ("The lane", lane, self.layout.lanes),
            ("The register", register, self.operand.registers),
        ):
            whole_number(what, given or 0, 0, count - 1)
        return [
            entry
            for entry in self.entries("register")
            if lane in (None, entry.lane)
            and (register is None or 0 <= register - entry.register <= entry.high_bit // 32)
        ]

    def element(self, entry: Entry) -> str:
        block = f" of block {entry.block}" if self.layout.shape[0] > 1 else ""
        return f"{self.operand.name.upper()}[{entry.row}][{entry.column}]{block}"

    @staticmethod
    def place(entry: Entry) -> str:
        end = f"bit {entry.high_bit - 32} of register {entry.register + 1}" if entry.high_bit > 31 else entry.high_bit
        return f"lane {entry.lane}, register {entry.register}, bits {entry.low_bit} to {end} (slot {entry.slot})"

    def to_json(self, entries: list[Entry]) -> dict[str, Any]:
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


def to_csv(entries: list[Entry]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows([Entry._fields, *entries])
    return text.getvalue()
