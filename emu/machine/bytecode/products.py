"""Matrix instructions: joining neighbours into one large product, and writing each product out as steps.

A compiler tiles a wave's product with many small instructions. Run one by one, each would unpack and decode operands
that its neighbours share, and pack an accumulator only for the next to unpack it. So within a block they are held back
while the steps between do not depend on them, and then run as one instruction with all their lane maps side by side:

    d0 += a0 b0;  d1 += a0 b1;  d0 += a1 b2;  d1 += a1 b3       [d0 d1] += [a0 a1] [b0 b1]
                                                                                   [b2 b3]

Every output still meets the same steps of the arithmetic in the same order, so no bit changes.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np

from emu.isa import Instruction
from emu.layout import Layout
from emu.machine.bytecode import codes
from emu.machine.bytecode.builder import BasicBlock, Builder, Draft, Factor, MatrixStep, SharedTile
from emu.machine.bytecode.kernel import Remark
from emu.operand import Operand

LONGEST_CHAIN = 8  # of instructions on one accumulator. So many of the largest tile fill a slot
SLOTS = {
    "a": codes.A,
    "b": codes.B,
    "c": codes.C,
    "index": codes.INDEX,
    "a_scale": codes.A_SCALE,
    "b_scale": codes.B_SCALE,
}
Chain = list[Draft]  # each takes the result of the one before


def write_out_products(builder: Builder, blocks: list[BasicBlock], readers: Counter[int]) -> None:
    """Replace each PRODUCT. `readers` counts the reads of each register."""
    for block in blocks:
        if any(step.op == codes.PRODUCT for step in block.steps):
            block.steps[:] = _written_out(builder, block.steps, readers)


def _written_out(builder: Builder, steps: list[Draft], readers: Counter[int]) -> list[Draft]:
    result: list[Draft] = []
    held = _HeldProducts(readers)
    for step in steps:
        is_product = step.op == codes.PRODUCT
        if held.chains and not (held.can_take(step) if is_product else held.can_wait_for(step)):
            result += held.steps(builder)
            held = _HeldProducts(readers)
        if is_product:
            held.take(step)
        else:
            result.append(step)
    return [*result, *held.steps(builder)]


def _can_be_joined(step: Draft) -> bool:
    op = step.table.op
    is_plain = op.blocks == 1 and not (op.sparse or op.scale_block or op.keeps_unused)
    return is_plain and not step.guard and all(each.route is None for each in op.operands.values())


class _HeldProducts:
    def __init__(self, readers: Counter[int]) -> None:
        self.chains: dict[tuple[int, ...], Chain] = {}  # by the registers that they end in
        self._readers = readers
        self._read: set[int] = set()
        self._written: set[int] = set()

    @property
    def _first(self) -> Draft:
        return next(iter(self.chains.values()))[0]

    def can_wait_for(self, step: Draft) -> bool:
        """Whether another kind of step may run before them. Those in the background may read memory."""
        if self._first.flags & codes.IN_BACKGROUND and step.op != codes.LANEWISE:
            return False
        writes = [*step.writes, *(register for inner in step.body for register in inner.writes)]
        is_apart = self._read.isdisjoint(writes) and self._written.isdisjoint([*writes, *step.inputs])
        return is_apart and step.op not in (codes.JUMP, codes.JUMP_TO, codes.EXIT)

    def can_take(self, step: Draft) -> bool:
        first, product = self._first, step.table
        is_alike = product.op == first.table.op and step.flags == first.flags
        if not is_alike or not _can_be_joined(first) or not _can_be_joined(step):
            return False
        addend = product.operands["c"]
        if not self._written.isdisjoint(product.registers_besides_c()):
            return False
        has_own_result = self._read.isdisjoint(step.writes) and self._written.isdisjoint(step.writes)
        if addend not in self.chains:
            return has_own_result and self._written.isdisjoint(addend)
        if product.accumulates is not None or len(self.chains[addend]) == LONGEST_CHAIN:
            return False
        # The sum so far is never stored, so nothing else may want it.
        return step.writes == addend or (has_own_result and all(self._readers[each] == 1 for each in addend))

    def take(self, step: Draft) -> None:
        self.chains[tuple(step.writes)] = [*self.chains.pop(step.table.operands["c"], []), step]
        self._read.update(step.inputs)
        self._written.update(step.writes)

    def steps(self, builder: Builder) -> Iterator[Draft]:
        """Chains with the same A's form a row, and rows that meet the same B's form one product."""
        rows: dict[Any, list[Chain]] = {}
        for chain in self.chains.values():
            rows.setdefault((chain[0].table.accumulates, *_factors(chain, "a")), []).append(chain)
        grids: dict[Any, list[list[Chain]]] = {}
        for row in rows.values():
            key = row[0][0].table.accumulates, *(_factors(chain, "b") for chain in row)
            grids.setdefault(key, []).append(row)
        for grid in grids.values():
            yield from _product_steps(builder, grid)


def _factors(chain: Chain, name: str) -> tuple[Factor, ...]:
    return tuple(step.table.operands[name] for step in chain)


def _side_by_side(operand: Operand, down: int, across: int) -> Operand:
    """Copies of an operand, which follow each other along the rows of the larger matrix."""
    storage, (rows, columns) = operand.storage, operand.shape[-2:]
    origins = [(0, row * rows, column * columns) for row in range(down) for column in range(across)]
    parts = [np.where(storage.used[..., None], storage.table + origin, -1) for origin in origins]
    layout = Layout(np.concatenate(parts, axis=1 if operand.layout else 0), storage.evidence)
    stored: dict[str, Any] = {"layout" if operand.layout else "memory": layout}
    return replace(operand, shape=(down * rows, across * columns), **stored)


@lru_cache(maxsize=256)
def _joined(op: Instruction, down: int, across: int, deep: int) -> Instruction:
    counts = {"a": (down, deep), "b": (deep, across), "c": (down, across), "d": (down, across)}
    operands: dict[str, Any] = {name: _side_by_side(op.operands[name], *each) for name, each in counts.items()}
    return replace(op, **operands)


def _bytes_in(operand: Operand) -> int:
    return int(np.prod(operand.packed_shape)) * operand.word.itemsize


def _product_steps(builder: Builder, grid: list[list[Chain]]) -> Iterator[Draft]:
    first = grid[0][0][0]
    product: MatrixStep = first.table
    op, down, across, deep = product.op, len(grid), len(grid[0]), len(grid[0][0])
    a_bytes, b_bytes = down * deep * _bytes_in(op.a), deep * across * _bytes_in(op.b)
    if max(a_bytes, b_bytes, down * across * _bytes_in(op.d)) > codes.SLOT_BYTES and down * across > 1:
        by_rows = [grid[: down // 2], grid[down // 2 :]]
        by_columns = [[row[: across // 2] for row in grid], [row[across // 2 :] for row in grid]]
        for half in by_rows if down >= across else by_columns:
            yield from _product_steps(builder, half)
        return
    parts = {name: [factor] for name, factor in product.operands.items()}
    parts["a"] = [factor for row in grid for factor in _factors(row[0], "a")]
    parts["b"] = [chain[at].table.operands["b"] for at in range(deep) for chain in grid[0]]
    parts["c"] = [chain[0].table.operands["c"] for row in grid for chain in row]
    results = [register for row in grid for chain in row for register in chain[-1].writes]
    whole = _joined(op, down, across, deep) if down * across * deep > 1 else op
    yield from _ProductWriter(builder, first, whole).steps(parts, results)


class _ProductWriter:
    def __init__(self, builder: Builder, first: Draft, op: Instruction) -> None:
        self._builder, self._first, self._op = builder, first, op
        self._in_background = first.flags & codes.IN_BACKGROUND
        # A field that straddles two words must have them next to each other.
        self._by_register = frozenset(
            name for name, each in op.operands.items() if each.layout and each.word_bits % each.width == 0
        )

    def _step(self, op: int, writes: Sequence[int] = (), reads: Sequence[int] = (), **fields: Any) -> Draft:
        return Draft(op, writes, reads, fields.pop("guard", self._first.guard), self._first.site, **fields)

    def steps(self, parts: dict[str, list[Factor]], results: list[int]) -> Iterator[Draft]:
        builder, op = self._builder, self._op
        if self._first.flags & codes.WHOLE_WAVE:
            yield self._step(codes.CONVERGE, (), (builder.constant(-1),), flags=codes.WHOLE_WAVE)
        for name, factors in parts.items():
            yield from self._staged(name, factors)
        product = self._step(codes.MULTIPLY, **multiplication(builder, op, self._by_register))
        product.remarks += self._first.remarks
        yield product
        yield self._step(codes.UNSTAGE, results, immediate=codes.D, size=op.d.word.itemsize, flags=self._in_background)

    def _staged(self, name: str, factors: list[Factor]) -> Iterator[Draft]:
        tiles = [each for each in factors if isinstance(each, SharedTile)]
        for at, tile in enumerate(tiles):
            pieces = tile.table.shape[-1]
            start, flags = SLOTS[name] + at * pieces * codes.PIECE, self._in_background | tile.flags
            fields = {"immediate": start, "size": pieces, "align": codes.PIECE, "table": tile.table, "flags": flags}
            yield self._step(codes.GATHER, (), tile.reads, **fields)
        if tiles:
            return
        registers = [register for each in factors if isinstance(each, tuple) for register in each]
        flags = self._in_background | (0 if name in self._by_register else codes.BY_LANE)
        fields = {"immediate": SLOTS[name], "size": self._op.operands[name].word.itemsize}
        accumulates = self._first.table.accumulates
        if name == "c" and accumulates is not None:
            yield self._step(codes.STAGE, (), [codes.ZERO] * len(registers), **fields)
            yield self._step(codes.STAGE, (), registers, guard=accumulates, flags=flags, **fields)
        else:
            yield self._step(codes.STAGE, (), registers, flags=flags, **fields)


def multiplication(builder: Builder, op: Instruction, by_register: frozenset[str] = frozenset()) -> dict[str, Any]:
    """The fields of a MULTIPLY that runs this instruction on the slots."""
    entry = op.entry(large=True, by_register=by_register)
    builder.tables.append(entry)
    builder.scratch_bytes = max(builder.scratch_bytes, entry.scratch_bytes)
    return {"immediate": entry.routine, "table": entry.plan, "remarks": tuple(_evidence(op))}


def _evidence(op: Instruction) -> Iterator[Remark]:
    for part, evidence in zip(("lane map", "arithmetic"), op.evidence, strict=True):
        doubt = f"The {part} of {op.name} on {op.target} is only assumed: {evidence.source}."
        yield Remark(doubt if evidence == "assumed" else "", evidence)
