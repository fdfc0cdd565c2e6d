"""One instruction and the device code that runs it."""

import math
import re
from typing import NamedTuple

from emu import Instruction, Operand


class ProbeKernel(NamedTuple):
    """`body` sets `d`. It finds each operand under its own name: `Words<n>` if in registers, or else a pointer."""

    op: Instruction
    body: str

    @property
    def name(self) -> str:
        """Unique within a target and wave size, and fit for a file or a C function."""
        op = self.op
        formats = [op.a.format.name, op.b.format.name]
        words = re.findall(r"[a-z0-9]+", op.name)
        if not {*formats} <= {*words}:
            words += formats
        return "_".join(words + [f"{key}{value}" for key, value in op.modifiers.items()])

    @property
    def inputs(self) -> list[Operand]:
        """In the order in which the program reads them."""
        return [operand for operand in self.op.operands.values() if operand.name != "d"]


def tile_words(operand: Operand) -> int:
    return math.prod(operand.packed_shape)
