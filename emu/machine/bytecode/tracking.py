"""The uses of registers that the checker is told of: those of a product in the background, and their copies."""

from collections.abc import Iterator

from emu.machine.bytecode import codes
from emu.machine.bytecode.builder import BasicBlock, Draft

Use = tuple[int, int, int, int]  # one of codes.USE to codes.BEGIN_READ, the register, another register, the site


class Tracked:
    def __init__(self, blocks: list[BasicBlock]) -> None:
        steps = [step for block in blocks for step in block.steps]
        background = [step for step in steps if step.flags & codes.IN_BACKGROUND]
        self.sources = {register for step in background if step.op == codes.STAGE for register in step.reads}
        self.results = {register for step in background for register in step.writes}
        copies: dict[int, list[int]] = {}
        for step in steps:
            if step.renames and self.results:
                for register in step.reads:
                    copies.setdefault(register, []).extend(step.writes)
        waiting = list(self.results)
        while waiting:
            new = set(copies.get(waiting.pop(), ())) - self.results
            self.results |= new
            waiting += new
        self.registers = self.sources | self.results

    def uses(self, step: Draft) -> Iterator[Use]:
        in_background = step.flags & codes.IN_BACKGROUND
        if in_background and step.op == codes.STAGE and step.immediate == codes.C:
            return  # products on one accumulator follow each other without a wait
        read = [register for register in step.reads if register in self.results]
        written = [register for register in step.writes if register in self.registers]
        if step.renames:
            for register in written:
                first, *others = read or [codes.ZERO]
                yield codes.RENAME, register, first, step.site
                yield from ((codes.MERGE, register, other, step.site) for other in others)
            return
        yield from ((codes.USE, register, 0, step.site) for register in read)
        if in_background and step.op == codes.STAGE:
            yield from ((codes.BEGIN_READ, register, 0, step.site) for register in step.reads)
        use = codes.BEGIN_WRITE if in_background else codes.OVERWRITE
        yield from ((use, register, 0, step.site) for register in written)
