"""Tiles and dot products seen alike: as outputs, each with its own products and accumulator."""

from typing import NamedTuple

import numpy as np

from emu import Instruction
from emu.arithmetic import Arithmetic
from emu.internal import Factors, plain_steps
from golden.bringup.stimulus.term_plan import Operands


class Dot(NamedTuple):
    """One output's inputs, as bits. Scales are one beside each element."""

    a: list[int]
    b: list[int]
    c: int
    a_scale: list[int] | None = None
    b_scale: list[int] | None = None

    @property
    def factors(self) -> dict[str, list[int]]:
        """All but c, as `plain_steps` takes them."""
        return {name: bits for name, bits in self._asdict().items() if isinstance(bits, list)}

    def through(self, unit: Arithmetic) -> int:
        """The result by the unit's plain definition."""
        *_, last = plain_steps(unit, self.factors, self.c)
        return last.d


class DotBatch(NamedTuple):
    """c is [items, m, n], where an item is a dot product or one block of a tile."""

    factors: Factors
    c: np.ndarray

    def dot(self, number: int) -> Dot:
        """By its place in the flattened c."""
        item, row, column = map(int, np.unravel_index(number, self.c.shape))
        return Dot(c=int(self.c[item, row, column]), **self.factors.of_output(item, row, column))


def of_dots(bits: dict[str, np.ndarray]) -> DotBatch:
    given = {name: bits[name][:, None] for name in Operands._fields if name in bits}
    given["c"] = given["c"][..., None]
    return DotBatch(Operands(**given).factors(), given["c"])


def bits_of_dots(op: Instruction, dots: list[Dot]) -> dict[str, np.ndarray]:
    """As `of_dots` takes them, with a scale beside each element."""
    names = [*dots[0].factors, "c"]
    return {x: np.array([getattr(dot, x) for dot in dots], op.operands[x].format.bits_dtype) for x in names}


def of_tiles(op: Instruction, matrices: dict[str, np.ndarray]) -> DotBatch:
    flat = {name: bits.reshape(len(bits), -1) for name, bits in matrices.items()}
    return DotBatch(op.factors(flat), op.c.as_read(flat["c"]).reshape(-1, op.m, op.n))
