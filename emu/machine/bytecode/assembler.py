"""From a builder's drafts to the arrays that the interpreter reads."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from emu.compiled.pointers import new
from emu.errors import Error
from emu.machine.bytecode import codes
from emu.machine.bytecode.builder import BasicBlock, Builder, Draft
from emu.machine.bytecode.kernel import Code
from emu.machine.bytecode.ordering import ordered
from emu.machine.bytecode.products import write_out_products
from emu.machine.bytecode.registers import assign_rows
from emu.machine.bytecode.tracking import Tracked
from emu.machine.bytecode.unused import drop_unused, readers_of
from emu.machine.scalar.dispatch import MOST_OPERANDS

MOST_REGISTERS = 1 << 18  # rows in a wave's file


def assemble(builder: Builder) -> Code:
    # Called functions come first, so that lanes inside a call run before those that wait after it.
    blocks = [block for function in reversed(builder.functions) for block in ordered(function)]
    readers = readers_of(blocks)
    drop_unused(blocks, readers)
    write_out_products(builder, blocks, readers)
    tracked = Tracked(blocks)
    rows = assign_rows(builder, blocks, tracked.registers)
    count = max(rows.values()) + 1
    if count > MOST_REGISTERS:
        raise Error(f"The kernel has {count:,} registers in use at once, past wavemu's limit of {MOST_REGISTERS:,}.")
    steps: list[Draft] = []
    starts: dict[BasicBlock, int] = {}
    for block, following in zip(blocks, [*blocks[1:], None], strict=True):
        starts[block] = len(steps)
        steps += _with_tracking(_runs(block.steps), tracked, rows)
        if block.falls_to not in (None, following):
            steps.append(Draft(codes.JUMP, (), (), 0, steps[-1].site if steps else 0, target=block.falls_to))
    steps.append(Draft(codes.EXIT, (), (), 0, len(builder.sites) - 1))  # so that nothing can run off the end
    offsets = {register: row * builder.lanes * 8 for register, row in rows.items()}
    records, numbers = _encoded(steps, offsets, starts)
    return Code(
        steps=records,
        start=starts[builder.functions[0][0]],
        places=starts,
        constants=_constants(builder, starts),
        registers=count,
        sites=builder.sites,
        remarks={at: tuple(dict.fromkeys(step.remarks)) for at, step in enumerate(steps) if step.remarks},
        host_functions=builder.host_functions,
        scratch_bytes=builder.scratch_bytes,
        tables=[numbers, *builder.tables, *(step.table for step in steps)],
    )


def _runs(steps: list[Draft]) -> Iterator[Draft]:
    """Neighbouring lanewise operations become the body of one step."""
    run: Draft | None = None
    body: list[Draft] = []
    for step in steps:
        continues = run and (step.op, step.guard, step.immediate) == (run.op, run.guard, run.immediate)
        if run and not continues:
            yield run
            run = None
        if step.op != codes.LANEWISE:
            yield step
            continue
        if run is None:
            body = []
            run = Draft(codes.LANEWISE, (), (), step.guard, step.site, step.immediate, body=body)
        body.append(step)
        run.remarks += step.remarks
        if step.guard in step.writes:
            yield run
            run = None
    if run:
        yield run


def _with_tracking(steps: Iterator[Draft], tracked: Tracked, rows: dict[int, int]) -> Iterator[Draft]:
    for step in steps:
        if tracked.registers:
            uses = [
                (use, rows[register], rows[other], site)
                for part in (step, *step.body)
                for use, register, other, site in tracked.uses(part)
            ]
            if uses:
                yield Draft(codes.TRACK, (), (), step.guard, step.site, size=len(uses), table=np.array(uses, np.int32))
        yield step


def _encoded(steps: list[Draft], offsets: dict[int, int], starts: dict[BasicBlock, int]) -> tuple[np.ndarray, Any]:
    """The records, and the int32 that they point into."""
    numbers: list[int] = []
    fields = []
    for step in steps:
        writes = len(numbers)
        numbers += [offsets[register] for register in (*step.writes, *step.reads)]
        body = len(numbers)
        for inner in step.body:
            *operands, nan = (offsets[register] for register in inner.reads)
            padding = [0] * (MOST_OPERANDS - len(operands))
            numbers += [inner.operation, offsets[inner.writes[0]], *operands, *padding, inner.size, nan]
        table = step.table.ctypes.data if isinstance(step.table, np.ndarray) else step.table or 0
        immediate = starts[step.target] if step.target else step.immediate
        fields.append(
            (
                *(step.op, offsets[step.guard], writes, len(step.writes), writes + len(step.writes), len(step.reads)),
                *(step.space, step.size, step.align, step.flags, immediate, table, body, len(step.body), step.site),
            )
        )
    pool, records = np.array(numbers, np.int32), new(codes.BytecodeStep, len(steps))
    records[:] = fields
    for name in ("writes", "reads", "body"):
        records[name] = pool.ctypes.data + pool.itemsize * records[name]
    return records, pool


def _constants(builder: Builder, starts: dict[BasicBlock, int]) -> np.ndarray:
    values = [key for key, register in builder.constants.items() if register != codes.ZERO]
    constants = np.zeros((len(values), builder.lanes), np.uint64)
    for row, value in zip(constants, values, strict=True):
        row[:] = starts.get(value, 0) if isinstance(value, BasicBlock) else np.array(value, np.uint64)
    return constants
