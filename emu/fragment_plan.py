"""What `mma_sync` works out once for four fragment types: whether they fit, the instruction, and the lane maps."""

from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from emu.errors import Error
from emu.evidence import Evidence
from emu.isa import Instruction
from emu.layout import Layout

if TYPE_CHECKING:
    from emu.fragments import FragmentType


class Map(NamedTuple):
    """A lane map, with its tables shaped so that one `take` applies it."""

    layout: Layout
    places: np.ndarray  # [blocks, rows, columns]
    elements: np.ndarray  # [lanes, slots]
    is_plain: bool  # no copies, and no unused slots

    @classmethod
    def of(cls, layout: Layout) -> "Map":
        places, elements = layout.places.astype(np.intp), layout.elements.astype(np.intp)
        return cls(
            layout, places.reshape(layout.shape), elements.reshape(layout.lanes, -1), places.size == elements.size
        )

    def matrix(self, bits: np.ndarray, name: str) -> np.ndarray:
        if self.is_plain:
            return bits.take(self.places)
        advice = "Write every copy of an element when you change x."
        return self.layout.collect(bits.reshape(1, -1), name, advice).reshape(self.places.shape)


class Plan(NamedTuple):
    instruction: Instruction
    maps: tuple[Map, ...]  # of A, B, C and D, with k renumbered in the order of consumption
    assumed: tuple[Evidence, ...]


@lru_cache(maxsize=1024)
def plan(d: "FragmentType", a: "FragmentType", b: "FragmentType", c: "FragmentType") -> Plan:
    for name, kind, roles in (("d", d, "cd"), ("a", a, "a"), ("b", b, "b"), ("c", c, "c")):
        if kind.role not in roles:
            wanted = {"a": "a matrix_a", "b": "a matrix_b"}.get(name, "an accumulator")
            raise Error(f"{name} is a {kind.use} fragment, but must be {wanted}. The order is mma_sync(d, a, b, c).")
        if kind.share[1] > 1:
            raise Error(f"{name} is {kind}, so it cannot be multiplied. Store it, and load whole fragments from there.")
        if (kind.target, kind.m, kind.n, kind.k, kind.layout.lanes) != (d.target, d.m, d.n, d.k, d.layout.lanes):
            raise Error(
                f"{name} is {kind} with {kind.layout.lanes} lanes, but d is {d} with {d.layout.lanes}. "
                "Declare all four with one target, shape and wave size."
            )
    if c.format != d.format:
        raise Error(f"c is {c.format} and d is {d.format}, but they must have one format.")
    if (
        a.convention != b.convention
        or c.convention != d.convention
        or (a.convention not in (c.convention, "instruction") and c.convention != "instruction")
    ):
        raise Error(f"The fragments mix conventions: a is {a}, b is {b}, c is {c}, d is {d}. Declare all with one.")
    op, k_order = a.product(a.format, b.format, c.format)
    a_map, b_map, c_map, d_map = (kind.multiplied_as or kind.layout for kind in (a, b, c, d))
    if k_order:
        a_map, b_map = (_renumbered(layout, axis, np.argsort(k_order)) for layout, axis in ((a_map, 2), (b_map, 1)))
    grades = (op.evidence.arithmetic, a_map.evidence, b_map.evidence, c_map.evidence)
    maps = tuple(map(Map.of, (a_map, b_map, c_map, d_map)))
    return Plan(op, maps, tuple(grade for grade in grades if grade == "assumed")[:1])


def _renumbered(layout: Layout, axis: int, numbers: np.ndarray) -> Layout:
    table = layout.table.copy()
    table[..., axis] = np.where(layout.used, numbers[table[..., axis]], -1)
    return Layout(table, layout.evidence)
