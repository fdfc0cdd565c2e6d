"""wgmma. Each of a warpgroup's four warps computes its own 16 rows, and reads its operands through descriptors."""

from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from emu.catalog import instruction
from emu.isa import Instruction
from emu.layout import Layout
from emu.machine.bytecode import codes
from emu.machine.bytecode.builder import SharedTile
from emu.machine.ptx.context import LANES, PtxContext
from emu.machine.ptx.form import Opcode, lowers
from emu.machine.ptx.instructions.copies import GROUPS
from emu.machine.ptx.instructions.matrix.descriptors import ATOMS, decoded, in_memory, piece_table
from emu.machine.ptx.instructions.matrix.warps import from_catalogue, registers_of
from emu.operand import Operand

WARPS, ROWS = 4, 16


def _tile(c: PtxContext, descriptor: Any, table: np.ndarray) -> SharedTile:
    """Neighbours that name one descriptor get the same tile, so that it is read only once."""
    key = c.read(descriptor), len(table) // len(ATOMS)
    if key not in c.recent:
        matrix, shares = decoded(c, key[0]), key[1]
        c.recent[key] = matrix if shares == 1 else matrix.share(c, shares, c.field(codes.WAVE, 0, 2))
    return SharedTile(c.recent[key], table, codes.BY_PROXY)


@cache
def _whole(target: str, opcode: str, selector: int) -> Instruction:
    return instruction(target, opcode, selector=selector)


@cache
def _share(whole: Instruction, a_order: bool | None, b_order: bool, signs: tuple[int, int]) -> Instruction:
    """The first warp's rows. An order says whether that operand is transposed, or is None if it is in registers."""

    def first_warp(operand: Operand) -> Operand:
        layout = Layout(operand.storage.table[:LANES], operand.storage.evidence)
        return replace(operand, shape=(ROWS, operand.shape[1]), layout=layout)

    operands: dict[str, Any] = {name: first_warp(each) for name, each in whole.operands.items() if name != "b"}
    operands["b"] = in_memory(whole.b, 0, b_order, whole.evidence.layout)
    if a_order is not None:
        operands["a"] = in_memory(operands["a"], 1, a_order, whole.evidence.layout)
    for name, sign in zip("ab", signs, strict=True):
        operands[name] = replace(operands[name], negated=(sign < 0, sign < 0))
    return replace(whole, **operands)


@lowers("wgmma.mma_async", since=90)
def multiply(c: PtxContext, form: Opcode) -> None:
    form.left.clear()
    whole = from_catalogue(form, _whole, c.target.name, form.statement.opcode, 0)
    d, a, b, *rest = (each for each in form.operands(4, 10) if each is not None)
    a_is_in_registers, index = isinstance(a, list), None
    sign_count = 2 if whole.a.format.is_float else 0
    order_count = 2 - a_is_in_registers if whole.a.format.bits == 16 else 0
    form.operands(4 + 2 * whole.sparse + sign_count + order_count)
    if whole.sparse:
        index, selector, *rest = rest
        whole = from_catalogue(form, _whole, c.target.name, form.statement.opcode, c.number(selector, range(4)))
    accumulates, *rest = rest
    a_sign, b_sign = [c.number(each, (-1, 1)) for each in rest[:sign_count]] or (1, 1)
    a_order, b_order = [False, False, *(bool(c.number(each, (0, 1))) for each in rest[sign_count:])][-2:]
    op = _share(whole, None if a_is_in_registers else a_order, b_order, (a_sign, b_sign))
    size = op.a.format.bits // 8

    results = [c.destination(each) for each in c.vector(d, op.d.registers)]
    operands: dict[str, Any] = {"b": _tile(c, b, piece_table(op.n, op.k, size, b_order, 1)), "c": results}
    if a_is_in_registers:
        operands["a"] = registers_of(c, op.a, a)
    else:
        operands["a"] = _tile(c, a, piece_table(ROWS, op.stored_k, size, a_order, WARPS))
    if op.index:
        operands["index"] = registers_of(c, op.index, index)
    adds = None if c.flow.is_true(accumulates) else c.read(accumulates, "pred")
    flags = codes.WHOLE_WAVE if form.statement in c.flow.serialized else codes.WHOLE_WAVE | codes.IN_BACKGROUND
    c.code.multiply(op, operands, results, accumulates=adds, flags=flags)


@lowers("wgmma.fence", "wgmma.commit_group", "wgmma.wait_group", since=90)
def order_products(c: PtxContext, form: Opcode) -> None:
    form.skip(("sync", "aligned"))
    if form.name == "wgmma.commit_group":
        c.code.emit(codes.COMMIT, immediate=codes.PRODUCTS)
    elif form.name == "wgmma.wait_group":
        c.code.emit(codes.AWAIT, immediate=codes.PRODUCTS, size=c.number(form.operands(1)[0], GROUPS))
