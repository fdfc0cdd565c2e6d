"""Shuffles and votes whose lanes come from different branches.

    if (lane % 2) x = __shfl_sync(~0, a, 0); else x = __shfl_sync(~0, b, 0);

From sm_70 on these are one shuffle, in which each lane brings its own operands. The machine's lanes meet only at the
same step, so both become calls of one copy of the instruction.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from emu.machine.bytecode import codes
from emu.machine.bytecode.builder import BasicBlock
from emu.machine.ptx.context import PtxContext
from emu.machine.ptx.idioms.control_flow import successors, verb
from emu.machine.ptx.syntax import Pair, PtxFunction, PtxLabel, PtxRegister, Statement

RESULTS = {"shfl": 2, "match": 2, "vote": 1, "redux": 1}


class Meeting(NamedTuple):
    statement: Statement  # the one copy, on registers of its own
    entry: BasicBlock
    link: int

    def call(self, c: PtxContext, statement: Statement) -> None:
        (results, *sources), (own_results, *own_sources) = statement.operands, self.statement.operands
        # Lanes first wait at their own line, so that a deadlock is reported there.
        c.code.emit(codes.CONVERGE, reads=(c.read(sources[-1], "b32"),), flags=codes.ANYWHERE)
        for own, given in zip(own_sources, sources, strict=True):
            c.compute("move", c.read(given, f"b{own.bits}"), into=c.register(own))
        c.code.call(c.code.address_of(self.entry), self.link)
        c.write_all(c.both(results), [c.register(each) if each else codes.ZERO for each in c.both(own_results)])


def meetings_in(c: PtxContext, function: PtxFunction) -> dict[Statement, Meeting]:
    found: dict[Statement, Meeting] = {}
    for statements in _alternatives(function.body or []):
        first = statements[0]
        results = [PtxRegister("result", 32) for _ in range(RESULTS[verb(first)])]
        sources = [PtxRegister("source", 64 if first.opcode.endswith("b64") else 32) for _ in first.operands[1:]]
        operands = [Pair(*results) if results[1:] else results[0], *sources]
        copy = Statement(first.opcode, operands, None, first.line, first.location)
        found |= dict.fromkeys(statements, Meeting(copy, BasicBlock(), c.code.variable()))
    return found


def _alternatives(body: list[Statement | PtxLabel]) -> Iterator[list[Statement]]:
    """For each opcode, the instructions that lie beside another in the flow, neither before nor after it."""
    alike: dict[tuple[str, int], dict[int, Statement]] = defaultdict(dict)
    for at, item in enumerate(body):
        if isinstance(item, Statement) and item.guard is None and item.operands[1:] and verb(item) in RESULTS:
            alike[item.opcode, len(item.operands)][at] = item
    if all(len(each) < 2 for each in alike.values()):
        return
    bits = {at: 1 << number for number, at in enumerate(at for each in alike.values() for at in each)}
    ahead = [0] * (len(body) + 1)  # those that can be reached from each place without going back
    for at, following in reversed(list(enumerate(successors(body)))):
        ahead[at] = bits.get(at, 0)
        for place in following:
            ahead[at] |= ahead[place]
    for statements in alike.values():
        later = beside = 0
        for at in reversed(statements):
            if later & ~ahead[at]:
                beside |= later & ~ahead[at] | bits[at]
            later |= bits[at]
        if beside:
            yield [statement for at, statement in statements.items() if beside & bits[at]]
