"""Giving registers their rows. Those that live only within one block take turns, which keeps the file in cache."""

from emu.machine.bytecode import codes
from emu.machine.bytecode.builder import BasicBlock, Builder


def assign_rows(builder: Builder, blocks: list[BasicBlock], pinned: set[int]) -> dict[int, int]:
    """The machine's own registers come first, then constants, then the rest."""
    rows = {register: register for register in range(codes.FIRST_FREE)}
    for register in builder.constants.values():
        rows.setdefault(register, len(rows))
    for register in sorted(_long_lived(builder, blocks) | pinned):
        rows.setdefault(register, len(rows))
    count = len(rows)
    free: list[int] = []
    for block in blocks:
        last_use = {
            register: step
            for step in block.steps
            for register in (step.guard, *step.reads, *step.writes)
            if register not in rows
        }
        for step in block.steps:
            # Rows are freed only afterwards, so that no step writes over what it has yet to read.
            for register in step.writes:
                if register not in rows:
                    if not free:
                        free.append(count)
                        count += 1
                    rows[register] = free.pop()
            for register in (step.guard, *step.reads, *step.writes):
                if last_use.get(register) is step:
                    del last_use[register]
                    free.append(rows[register])
    return rows


def _long_lived(builder: Builder, blocks: list[BasicBlock]) -> set[int]:
    """Registers that may hold a value from before the block that uses them, and those of bodies, which repeat."""
    found: set[int] = set()
    home: dict[int, BasicBlock] = {}
    for block in blocks:
        for step in block.steps:
            found.update(register for register in (step.guard, *step.reads) if home.get(register) is not block)
            for register in step.writes:
                if register not in home and (not step.guard or register in builder.temporaries):
                    home[register] = block
                elif home.get(register) is not block:
                    found.add(register)
            if step.body:
                found.update(step.writes)
                found.update(register for inner in step.body for register in (*inner.reads, *inner.writes))
    return found
