"""An instruction around a dot-product unit that belongs to no GPU."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from emu import Error, Format, Instruction, Layout, Operand
from emu.arithmetic import Family
from emu.errors import whole_number
from emu.integers import ceil_div, round_up
from golden.bringup.stimulus.unit_profile import products_per_scale

BARE_TARGET = "custom"
MAX_SIDE = 256
MX_BLOCK = 32  # elements under one scale in the MX formats


def _operand(name: str, format: Format, rows: int, columns: int) -> Operand:
    """A lane for each row, or for B each column, padded to whole registers."""
    by_column = name.startswith("b")
    lanes, length = (columns, rows) if by_column else (rows, columns)

    def formula(lane: np.ndarray, slot: np.ndarray) -> tuple[Any, ...]:
        along = np.where(slot < length, slot, -1)
        return (along, lane) if by_column else (lane, along)

    slots = round_up(length, 32 // math.gcd(32, format.bits))
    return Operand(name=name, format=format, shape=(rows, columns), layout=Layout.from_formula(lanes, slots, formula))


def _nest(x: int, y: int) -> bool:
    return x % y == 0 or y % x == 0


def bare_instruction(name: str, unit: Family, shape: Sequence[int] | None, scale_block: int | None) -> Instruction:
    """By default, one dot product."""
    shape = (1, 1, unit.depth) if shape is None else shape
    if not isinstance(shape, list | tuple) or len(shape) != 3:
        raise Error(f"shape is {shape!r}, but must be [m, n, k], as in [16, 8, 16].")
    m, n, k = (whole_number(f"The shape's {axis}", size, 1, MAX_SIDE) for axis, size in zip("mnk", shape, strict=True))
    scaling: dict[str, Any] = {}
    if format := unit.scale_format:
        if scale_block is None:
            scale_block = unit.datapath.scale_span or MX_BLOCK
        block = whole_number("scale_block", scale_block, 1)
        if not (_nest(block, k) and _nest(block, unit.depth)):
            raise Error(f"scale_block is {block}, but must divide or be a multiple of both k and the depth.")
        count = ceil_div(k, block)
        scaling = {"a_scale": _operand("a_scale", format, m, count), "b_scale": _operand("b_scale", format, count, n)}
        scaling["scale_block"] = block
    elif scale_block is not None:
        raise Error("scale_block is given, but the unit has no scales. Give scales too, or leave it out.")
    return Instruction(
        name=name,
        target=BARE_TARGET,
        a=_operand("a", unit.a, m, k),
        b=_operand("b", unit.b, k, n),
        c=_operand("c", unit.accumulator, m, n),
        d=_operand("d", unit.accumulator, m, n),
        arithmetic=unit,
        **scaling,
    )


def without_lane_maps(op: Instruction) -> Instruction:
    """One step of the instruction's unit: a dense dot product, with no operand in registers."""
    depth = op.arithmetic.depth
    shapes = {"a": (1, depth), "b": (depth, 1), "c": (1, 1), "d": (1, 1)}
    block = products_per_scale(op) if op.scale_block else None
    if block:
        shapes |= {"a_scale": (1, ceil_div(depth, block)), "b_scale": (ceil_div(depth, block), 1)}
    operands: dict[str, Any] = {x: Operand(name=x, format=op.operands[x].format, shape=shapes[x]) for x in shapes}
    return Instruction(name=op.name, target=op.target, arithmetic=op.arithmetic, scale_block=block, **operands)
