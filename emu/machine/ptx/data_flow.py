"""What the assembler works out that changes bits: which products it fuses, and which registers are constant.

A multiply and an add with no rounding modifier may become one fused multiply-add. Within a basic block:

1. A product is a candidate if every use of it is such an add or subtract, directly or through `mov` and `neg`.
2. In order, each add takes a candidate that has only one use: its first operand, if both do.
3. In order, each add that is left takes its candidate with the fewest uses: its first operand, on a tie.
4. The operand that an add passes over stops being a candidate.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

from emu.machine.ptx.form import FLOATS, ROUNDINGS
from emu.machine.ptx.syntax import Bracketed, FloatLiteral, PtxFunction, PtxLabel, PtxRegister, Statement, leaves

ENDS_A_BLOCK = ("bra", "brx", "ret", "exit", "trap", "call")
WRITES_NO_REGISTER = (
    "bar.sync",
    "bar.arrive",
    "barrier.sync",
    "barrier.arrive",
    "bar.warp",
    "brx",
    "nanosleep",
    "tcgen05.dealloc",
)


class Fused(NamedTuple):
    """What an add takes in the place of one operand."""

    product: Statement
    operand: int  # 0 or 1
    is_negated: bool


@dataclass(eq=False)
class _Multiplication:
    statement: Statement
    arithmetic: tuple[str, bool]  # its type, and whether it flushes
    uses: set[Statement] = field(default_factory=set)
    is_candidate: bool = True


class _Held(NamedTuple):
    product: _Multiplication
    is_negated: bool


@lru_cache(maxsize=4096)
def _role(opcode: str) -> tuple[str, tuple[str, bool]]:
    name, *modifiers = opcode.split(".")
    arithmetic = next((each for each in modifiers if each in FLOATS), ""), "ftz" in modifiers
    if name == "mov" or (name == "neg" and arithmetic[0]):
        return name, arithmetic
    if not arithmetic[0] or any(each in ROUNDINGS for each in modifiers):
        return "", arithmetic
    if name == "div" or (name == "mul" and "sat" not in modifiers):  # a quick division ends in a product
        return "product", arithmetic
    return "sum" if name in ("add", "sub") else "", arithmetic


def written_and_read(statement: Statement) -> tuple[list[PtxRegister], list[PtxRegister]]:
    """A register that is only partly written, because of a guard, also counts as read."""
    operands = statement.operands
    writes = bool(operands) and not isinstance(operands[0], Bracketed)
    writes = writes and not statement.opcode.replace(".cta", "").startswith(WRITES_NO_REGISTER)
    written = [each for each in leaves(operands[0]) if isinstance(each, PtxRegister)] if writes else []
    accumulates = statement.guard is not None or statement.opcode.startswith(("wgmma", "call"))
    read = leaves([statement.guard, *(operands if accumulates or not writes else operands[1:])])
    return written, [each for each in read if isinstance(each, PtxRegister)]


class DataFlow:
    def __init__(self, function: PtxFunction, fuse: bool) -> None:
        self._touched = {each: written_and_read(each) for each in function.statements}
        self.ever_read = {register for _, read in self._touched.values() for register in read}
        self.constants = self._constants()
        self.fused: dict[Statement, Fused] = {}
        if fuse:
            blocks = list(_blocks(function))
            outlive = self._outliving(blocks) | {each for each in function.results if isinstance(each, PtxRegister)}
            for block in blocks:
                self._fuse(self._sums(block, outlive))
        self.fused_products = {each.product for each in self.fused.values()}
        self.serialized = {product for block in _blocks(function) for product in self._read_before_commit(block)}

    def _read_before_commit(self, block: list[Statement]) -> Iterator[Statement]:
        """The wgmmas whose sums are used before they are even committed. The assembler waits for each of those.

        Triton relies on that to promote fp8 sums, with `max_num_imprecise_acc`.
        """
        uncommitted: list[Statement] = []
        sums: set[PtxRegister] = set()
        used: list[Statement] = []
        for statement in block:
            written, read = self._touched[statement]
            if statement.opcode.startswith("wgmma.mma_async"):
                uncommitted.append(statement)
                sums.update(written)
            elif statement.opcode.startswith("wgmma.commit_group"):
                yield from used
                uncommitted, sums, used = [], set(), []
            elif sums and not sums.isdisjoint(read) and _role(statement.opcode)[0] != "mov":
                used = list(uncommitted)

    def _constants(self) -> set[PtxRegister]:
        """Registers that are only ever given one number."""
        writes = Counter(register for written, _ in self._touched.values() for register in written)
        found: set[PtxRegister] = set()
        for statement, (written, read) in self._touched.items():
            if _role(statement.opcode)[0] in ("mov", "neg") and all(writes[each] == 1 for each in written):
                sources = leaves(statement.operands[1:])
                if found.issuperset(read) and all(isinstance(x, int | FloatLiteral | PtxRegister) for x in sources):
                    found.update(written)
        return found

    def is_constant(self, operand: Any) -> bool:
        return isinstance(operand, int | FloatLiteral) or (
            isinstance(operand, PtxRegister) and operand in self.constants
        )

    def is_true(self, operand: Any) -> bool:
        """Whether a predicate is sure to hold, in the two ways that compilers write that."""
        value = self._literal(operand)
        definition = self._only_definition(operand)
        if definition and definition.opcode.startswith("setp.ne.") and definition.operands[2:] == [0]:
            value = self._literal(definition.operands[1])
        return value is not None and value & 1 == 1

    def _literal(self, operand: Any) -> int | None:
        definition = self._only_definition(operand)
        if definition and definition.opcode.startswith("mov."):
            operand = definition.operands[-1]
        return operand if isinstance(operand, int) else None

    def _only_definition(self, operand: Any) -> Statement | None:
        found = self.definitions.get(operand, []) if isinstance(operand, PtxRegister) else []
        return found[0] if len(found) == 1 and found[0].guard is None and found[0].operands[0] is operand else None

    @cached_property
    def definitions(self) -> dict[PtxRegister, list[Statement]]:
        found: dict[PtxRegister, list[Statement]] = {}
        for statement, (written, _) in self._touched.items():
            for register in written:
                found.setdefault(register, []).append(statement)
        return found

    def _outliving(self, blocks: list[list[Statement]]) -> set[PtxRegister]:
        """Registers that some block reads before it has written them."""
        found: set[PtxRegister] = set()
        for block in blocks:
            own: set[PtxRegister] = set()
            for written, read in map(self._touched.__getitem__, block):
                found.update(each for each in read if each not in own)
                own.update(written)
        return found

    def _sums(self, block: list[Statement], outlive: set[PtxRegister]) -> dict[Statement, dict[int, _Held]]:
        """The adds, each with the products among its operands. This is the first rule."""
        held: dict[PtxRegister, _Held] = {}
        sums = {}
        for statement in block:
            (role, arithmetic), (written, read) = _role(statement.opcode), self._touched[statement]
            inputs = {
                at: held[each]
                for at, each in enumerate(statement.operands[1:])
                if isinstance(each, PtxRegister) and each in held
            }
            is_whole = statement.guard is None and len(written) == 1
            result, passed_on = None, []
            if role == "sum" and len({each.product for each in inputs.values()}) == len(inputs):
                sums[statement] = inputs
                passed_on = [each.product for each in inputs.values() if each.product.arithmetic == arithmetic]
                for product in passed_on:
                    product.uses.add(statement)
            elif role in ("mov", "neg") and is_whole and 0 in inputs:
                result = _Held(inputs[0].product, inputs[0].is_negated != (role == "neg"))
                passed_on = [result.product]
            elif role == "product" and is_whole:
                result = _Held(_Multiplication(statement, arithmetic), False)
            for register in read:
                if register in held and held[register].product not in passed_on:
                    held[register].product.is_candidate = False
            for register in written:
                held.pop(register, None)
            if result:
                held[written[0]] = result
        for register in held.keys() & outlive:
            held[register].product.is_candidate = False
        return sums

    def _fuse(self, sums: dict[Statement, dict[int, _Held]]) -> None:
        for needs_single_use in (True, False):
            for statement, inputs in sums.items():
                uses = {at: len(each.product.uses) for at, each in inputs.items() if each.product.is_candidate}
                if statement in self.fused or not uses or (needs_single_use and min(uses.values()) > 1):
                    continue
                chosen = min(uses, key=uses.__getitem__)
                self.fused[statement] = Fused(inputs[chosen].product.statement, chosen, inputs[chosen].is_negated)
                if 1 - chosen in inputs:
                    inputs[1 - chosen].product.is_candidate = False


def _blocks(function: PtxFunction) -> Iterator[list[Statement]]:
    block: list[Statement] = []
    for item in function.body or ():
        if isinstance(item, Statement):
            block.append(item)
        if item.is_used if isinstance(item, PtxLabel) else item.opcode.partition(".")[0] in ENDS_A_BLOCK:
            yield block
            block = []
    yield block
