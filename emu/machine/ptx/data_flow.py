"""What the assembler knows of a function before it writes code: what is dead, what is constant, and its blocks."""

import re
from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from emu.machine.ptx.syntax import (
    Bracketed,
    FloatLiteral,
    PtxFunction,
    PtxLabel,
    PtxRegister,
    Statement,
    leaves,
    literal_bits,
)

ENDS_A_BLOCK = ("bra", "brx", "ret", "exit", "trap", "call")
WRITES_NO_REGISTER: tuple[str, ...] = ("bar.sync", "bar.arrive", "barrier.sync", "barrier.arrive", "bar.warp")
WRITES_NO_REGISTER += (
    "brx",
    "nanosleep",
    "tcgen05.dealloc",
)
_CALCULATION = re.compile(
    r"(mov|cvt|add|sub|mul|mad|fma|div|rem|neg|abs|min|max|copysign|rcp|r?sqrt|ex2|lg2|sin|cos|tanh"
    r"|setp?|selp|slct|and|or|xor|not|shl|shr|bfe|bfi|prmt|lop3)\.(?!.*\bcc\b)"
)


@lru_cache(maxsize=4096)
def _only_calculates(opcode: str) -> bool:
    """Whether its results follow from its operands, and are its only effect."""
    return _CALCULATION.match(opcode) is not None


def written_and_read(statement: Statement) -> tuple[list[PtxRegister], list[PtxRegister]]:
    """A register that is only partly written, because of a guard, also counts as read."""
    operands = statement.operands
    writes = bool(operands) and not isinstance(operands[0], Bracketed)
    writes = writes and not statement.opcode.replace(".cta", "").startswith(WRITES_NO_REGISTER)
    written = [each for each in leaves(operands[0]) if isinstance(each, PtxRegister)] if writes else []
    accumulates = statement.guard is not None or statement.opcode.startswith(("wgmma", "call"))
    read = leaves([statement.guard, *(operands if accumulates or not writes else operands[1:])])
    return written, [each for each in read if isinstance(each, PtxRegister)]


class StraightCode:
    """A basic block. It has no dead statements."""

    def __init__(self, number: int) -> None:
        self.number = number  # in the order of the text
        self.statements: list[Statement] = []
        self.successors: list[StraightCode] = []
        self.predecessors: list[StraightCode] = []
        self.outliving: set[PtxRegister] = set()  # what later code reads
        self.condition: Any = None  # of the branch that ends it


class DataFlow:
    def __init__(self, function: PtxFunction) -> None:
        self.touched = {each: written_and_read(each) for each in function.statements}
        self.results = {each for each in function.results if isinstance(each, PtxRegister)}
        self.definitions: dict[PtxRegister, list[Statement]] = {}
        for statement, (written, _) in self.touched.items():
            for register in written:
                self.definitions.setdefault(register, []).append(statement)
        self.blocks = _blocks(function)
        self.serialized = {each for block in self.blocks for each in self._read_before_commit(block.statements)}
        self._drop_dead_statements()
        self.ever_read = self.results.union(*(self.touched[x][1] for block in self.blocks for x in block.statements))
        self.varying = self._varying({each for each in function.parameters if isinstance(each, PtxRegister)})
        self._may_unroll = any(map(self.is_settled, self.blocks))
        self._constants: dict[tuple[Statement, PtxRegister], int | FloatLiteral | None] = {}
        self._propagate_constants()

    def _read_before_commit(self, block: list[Statement]) -> Iterator[Statement]:
        """The wgmmas whose sums are used before they are even committed. The assembler waits for each of those.

        Triton relies on that to promote fp8 sums, with `max_num_imprecise_acc`.
        """
        uncommitted: list[Statement] = []
        sums: set[PtxRegister] = set()
        used: list[Statement] = []
        for statement in block:
            written, read = self.touched[statement]
            if statement.opcode.startswith("wgmma.mma_async"):
                uncommitted.append(statement)
                sums.update(written)
            elif statement.opcode.startswith("wgmma.commit_group"):
                yield from used
                uncommitted, sums, used = [], set(), []
            elif sums and not sums.isdisjoint(read) and not statement.opcode.startswith("mov"):
                used = list(uncommitted)

    def _drop_dead_statements(self) -> None:
        entering: dict[StraightCode, set[PtxRegister]] = {block: set() for block in self.blocks}
        pending, needed = dict.fromkeys(self.blocks), set()
        while pending:
            block, _ = pending.popitem()  # the last first, as liveness flows backward
            block.outliving = self.results.union(*(entering[each] for each in block.successors))
            live = set(block.outliving)
            for statement in reversed(block.statements):
                written, read = self.touched[statement]
                if not live.isdisjoint(written) or not _only_calculates(statement.opcode):
                    needed.add(statement)
                    live.difference_update(written)
                    live.update(read)
            if live != entering[block]:
                entering[block] = live
                pending.update(dict.fromkeys(block.predecessors))
        for block in self.blocks:
            block.statements = [each for each in block.statements if each in needed]

    def _is_closed(self, statement: Statement) -> bool:
        """Whether it calculates from nothing but registers and numbers."""
        sources = leaves(statement.operands[1:])
        return _only_calculates(statement.opcode) and all(
            isinstance(each, PtxRegister | int | FloatLiteral) for each in sources
        )

    def _varying(self, parameters: set[PtxRegister]) -> set[PtxRegister]:
        """Registers that depend on a launch. The rest, such as loop counters, are constant once loops are unrolled."""
        found = set(parameters)
        dependents: dict[PtxRegister, list[PtxRegister]] = defaultdict(list)
        for statement, (written, read) in self.touched.items():
            if not found.isdisjoint(read) or not self._is_closed(statement):
                found.update(written)
                continue
            for register in read:
                dependents[register] += written
        pending = list(found)
        while pending:
            reached = [each for each in dependents.pop(pending.pop(), ()) if each not in found]
            found.update(reached)
            pending += reached
        return found

    def _propagate_constants(self) -> None:
        known: dict[PtxRegister, int | FloatLiteral | None] = {}
        for block in self.blocks:
            for statement in block.statements:
                written, read = self.touched[statement]
                self._constants.update({(statement, each): known[each] for each in read if each in known})
                if all(each in known for each in read) and statement.guard is None and self._is_closed(statement):
                    is_copy = statement.opcode.startswith("mov.") and len(written) == 1
                    value = self.literal(statement, statement.operands[-1]) if is_copy else None
                    known.update(dict.fromkeys(written, value))
                else:
                    for register in written:
                        known.pop(register, None)
            for statement in block.statements:
                for register in self.touched[statement][0]:
                    if len(self.definitions[register]) > 1:
                        known.pop(register, None)

    def is_constant(self, statement: Statement, operand: Any) -> bool:
        return isinstance(operand, int | FloatLiteral) or (
            isinstance(operand, PtxRegister) and (statement, operand) in self._constants
        )

    def may_become_constant(self, operand: Any) -> bool:
        return self._may_unroll and isinstance(operand, PtxRegister) and operand not in self.varying

    def is_settled(self, block: StraightCode) -> bool:
        """Whether its branch may be decided by the assembler, as that of a loop with a fixed count is."""
        return block.condition is not None and self.varying.isdisjoint(leaves(block.condition))

    def literal(self, statement: Statement, operand: Any) -> int | FloatLiteral | None:
        """An operand's value, if that is written out somewhere."""
        if isinstance(operand, PtxRegister):
            return self._constants.get((statement, operand))
        return operand if isinstance(operand, int | FloatLiteral) else None

    def bits(self, statement: Statement, operand: Any, type: str) -> int | None:
        """The same, as a float type's bits. A whole number has come through a move of bits."""
        literal = self.literal(statement, operand)
        return literal_bits(literal, type) if isinstance(literal, FloatLiteral) else literal

    def only_definition(self, operand: Any) -> Statement | None:
        found = self.definitions.get(operand, []) if isinstance(operand, PtxRegister) else []
        return found[0] if len(found) == 1 and found[0].guard is None else None

    def is_true(self, operand: Any) -> bool:
        """Whether a predicate is sure to hold, in the two ways that compilers write that."""
        definition = self.only_definition(operand)
        if definition and definition.operands[0] is operand:
            is_test = definition.opcode.startswith("setp.ne.") and definition.operands[2:] == [0]
            if is_test or definition.opcode.startswith("mov."):
                operand = self.literal(definition, definition.operands[1 if is_test else -1])
        return isinstance(operand, int) and operand & 1 == 1


def _blocks(function: PtxFunction) -> list[StraightCode]:
    blocks, labelled = [StraightCode(0)], {}
    edges: list[tuple[StraightCode, Any]] = []
    for item in function.body or ():
        block = blocks[-1]
        if isinstance(item, PtxLabel):
            if item.is_used:
                if block.statements or len(blocks) == 1:
                    blocks.append(StraightCode(len(blocks)))
                    edges.append((block, blocks[-1]))
                labelled[item] = blocks[-1]
            continue
        block.statements.append(item)
        if (name := item.opcode.partition(".")[0]) in ENDS_A_BLOCK:
            blocks.append(StraightCode(len(blocks)))
            block.condition = item.guard
            for label in (each for each in item.operands if isinstance(each, PtxLabel)):
                edges += [(block, each) for each in label.targets or [label] if isinstance(each, PtxLabel)]
            if item.guard is not None or name == "call":
                edges.append((block, blocks[-1]))
    for block, target in edges:
        if isinstance(successor := labelled.get(target, target), StraightCode):
            block.successors.append(successor)
            successor.predecessors.append(block)
    return blocks
