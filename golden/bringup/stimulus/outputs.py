"""Tiles and dot products seen alike: as outputs, each with its own products and accumulator."""

from typing import NamedTuple

import numpy as np

from emu import Instruction
from emu.arithmetic import Arithmetic
from emu.internal import Factors
from golden.bringup.stimulus.term_plan import Operands


class Dot(NamedTuple):
    """One output's inputs, as bits. Scales are one beside each element."""

    a: list[int]
    b: list[int]
    c: int
    a_scale: list[int] | None = None
    b_scale: list[int] | None = None

    def steps(self, depth: int) -> list[dict[str, list[int]]]:
        lists = {name: bits for name, bits in self._asdict().items() if isinstance(bits, list)}
        return [{name: x[at : at + depth] for name, x in lists.items()} for at in range(0, len(self.a), depth)]

    def through(self, unit: Arithmetic) -> int:
        """The result by the unit's plain definition."""
        bits = self.c
        for step in self.steps(unit.depth):
            bits = int(unit.step(step.pop("a"), step.pop("b"), bits, **step))
        return bits


class Outputs(NamedTuple):
    """c is [items, m, n], where an item is a dot product or one block of a tile."""

    factors: Factors
    c: np.ndarray

    def dot(self, number: int) -> Dot:
        """By its place in the flattened c."""
        item, row, column = map(int, np.unravel_index(number, self.c.shape))
        return Dot(c=int(self.c[item, row, column]), **self.factors.of_output(item, row, column))


def of_dots(bits: dict[str, np.ndarray]) -> Outputs:
    given = {name: bits[name].reshape(len(bits["c"]), 1, -1) for name in Operands._fields if name in bits}
    return Outputs(Operands(**given).factors(), given["c"])


def of_tiles(op: Instruction, matrices: dict[str, np.ndarray]) -> Outputs:
    flat = {name: bits.reshape(len(bits), -1) for name, bits in matrices.items()}
    return Outputs(op.factors(flat), op.c.as_read(flat["c"]).reshape(-1, op.m, op.n))
