"""Results that nothing reads. A front end need not avoid them: the operations that make them are dropped here."""

from collections import Counter

from emu.machine.bytecode import codes
from emu.machine.bytecode.builder import BasicBlock, Draft


def readers_of(blocks: list[BasicBlock]) -> Counter[int]:
    """How many times each register is read."""
    return Counter(register for block in blocks for step in block.steps for register in step.inputs)


def drop_unused(blocks: list[BasicBlock], readers: Counter[int]) -> None:
    """From the end, so that a whole chain goes. `readers` is kept up to date."""
    for block in reversed(blocks):
        kept = []
        for step in reversed(block.steps):
            if step.op == codes.LANEWISE and not readers[step.writes[0]] and not step.remarks:
                readers.subtract(step.inputs)
                continue
            if step.op == codes.ATOMIC and _only_updates(step, readers):
                step.flags |= codes.UNSEEN
            kept.append(step)
        block.steps[:] = reversed(kept)


def _only_updates(atomic: Draft, readers: Counter[int]) -> bool:
    old = atomic.writes[0]
    return readers[old] == atomic.inputs.count(old)
