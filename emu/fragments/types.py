"""A fragment's type: what a vendor's header fixes at compile time."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from emu.errors import Error, require_choice
from emu.formats import Format
from emu.isa import Instruction
from emu.layout import Layout

ORDERS = ("row_major", "col_major")
ROLES = {"matrix_a": "a", "matrix_b": "b", "accumulator": "c", "matrix_c": "c", "matrix_d": "d"}


class Addresses(NamedTuple):
    """Slot (l, s) is element major[l, s] * ldm * unit + minor[l, s] of memory. Unused slots have major -1."""

    major: np.ndarray
    minor: np.ndarray
    last_major: int
    last_minor: int
    unit: int

    @classmethod
    def of(cls, major: np.ndarray, minor: np.ndarray, unit: int = 1) -> "Addresses":
        major, minor = (np.array(table, np.int64, order="C") for table in np.broadcast_arrays(major, minor))
        return cls(major, minor, int(major.max()), int(minor.max()), unit)


class Product(NamedTuple):
    """What `mma_sync` runs: the instruction, and the fragments' k in the order in which it is consumed."""

    instruction: Instruction
    k_order: tuple[int, ...] | None = None


@dataclass(frozen=True, kw_only=True, eq=False)
class FragmentType:
    """What a vendor's header fixes at compile time. Conventions build these; see docs/running/fragments.md."""

    target: str
    convention: str
    use: str
    m: int
    n: int
    k: int
    format: Format
    order: str | None  # the memory order in its declaration
    layout: Layout
    product: Callable[[Format, Format, Format], Product]  # from the formats of A, B and the accumulator
    multiplied_as: Layout | None = None  # how mma_sync reads it, if a defect makes that differ from how it is loaded
    addresses: Callable[[str], Addresses] | None = None  # by memory order, if they do not follow from the layout
    loads_from: tuple[str, ...] = ORDERS
    stores_to: tuple[str, ...] = ORDERS
    fills_with_bits: bool = False  # fill_fragment copies an integer's low 32 bits into every register
    share: tuple[int, int] = (0, 1)  # (turn, waves) if several waves hold the tile between them

    def __repr__(self) -> str:
        shared = f", shared by {self.share[1]} waves" if self.is_shared else ""
        return f"{self.use} {self.m}x{self.n}x{self.k} {self.format} on {self.target} ({self.convention}{shared})"

    @property
    def is_shared(self) -> bool:
        return self.share[1] > 1

    @property
    def role(self) -> str:
        return ROLES[self.use]

    @cached_property
    def shape(self) -> tuple[int, int]:
        return {"a": (self.m, self.k), "b": (self.k, self.n)}.get(self.role, (self.m, self.n))

    @cached_property
    def by_order(self) -> dict[str, Addresses]:
        if self.addresses:
            return {order: self.addresses(order) for order in ORDERS}
        row, column = self.layout.table[..., 1], self.layout.table[..., 2]
        return {"row_major": Addresses.of(row, column), "col_major": Addresses.of(column, row)}

    def memory_order(self, layout: str | None, storing: bool) -> str:
        allowed, verb = (self.stores_to, "stored") if storing else (self.loads_from, "loaded")
        order = layout or self.order
        if order in allowed:
            return order
        if not allowed:
            raise Error(f"A fragment of type {self} cannot be {verb}: the vendor's header has no such function.")
        if order is None:
            raise Error(f"A fragment of type {self} has no memory order. Pass layout='row_major' or 'col_major'.")
        require_choice("layout", order, ORDERS)
        raise Error(f"A fragment of type {self} can only be {verb} as {allowed[0]}, not {order}. Declare another.")
