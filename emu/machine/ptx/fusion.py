"""Which multiplies ptxas fuses into the adds that use them. See docs/running/ptx.md.

    mul.f32 p, a, b;  mul.f32 q, c, d;  add.f32 r, p, q;  sub.f32 s, p, e;

1. A product is a candidate if every use of it is an add or subtract, directly or through `mov` and `neg`, and none has
   a rounding modifier. The uses must be in its own stretch of code, unless a factor is a constant or a parameter.
2. In order, each add takes a candidate that has only one use: its first operand, if both do. So r takes q.
3. In order, each add that is left takes its candidate with the fewest uses: its first operand, on a tie.
4. The operand that an add passes over stops being a candidate. So s does not take p.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, NamedTuple

from emu.machine.ptx.data_flow import DataFlow, StraightCode
from emu.machine.ptx.form import FLOATS, HALVES, ONES, ROUNDINGS
from emu.machine.ptx.syntax import TYPE_BITS, Bracketed, PtxRegister, PtxVariable, Statement, leaves

# The assembler expands these into code with branches, before it fuses.
SPLITS_A_BLOCK = re.compile(
    r"(div|rcp|sqrt)\.r[nzmp]\.|(div|rem)\.(?!u32)[su]|bfind.*64|rsqrt\.approx\.f64|(membar|fence)\.(?!proxy)|call\b"
)
# So it does with these if they have a guard, since they cannot be run and then thrown away.
SPLITS_IF_GUARDED = re.compile(
    r"(ld|ldu|ldmatrix|st|stmatrix|atom|red|cp|prefetch|mbarrier|bar|barrier|shfl|vote|match|redux|tensormap)\b"
)
MULTIPLIES_F32 = re.compile(r"(mul|div\.full|div\.approx)\b.*\.f32|rcp\.approx\.f32")
SCALES = {ONES["f32"] + (power << 23) for power in (-3, -2, -1, 1, 2, 3)}
HUGE = 0x7E800000  # past this divisor, div.full starts by taking a quarter of the dividend
PART_BITS = 16
SUM, PRODUCT, COPY, NEGATION, OTHER = range(5)


class Fused(NamedTuple):
    """What an add takes in the place of one operand."""

    product: Statement
    operand: int  # 0 or 1
    is_negated: bool


class _OpcodeRole(NamedTuple):
    role: int
    type: str
    flushes: bool


@dataclass(eq=False)
class _Multiplication:
    statement: Statement
    kind: _OpcodeRole
    stretch: object
    can_travel: bool
    uses: set[Statement] = field(default_factory=set)
    is_candidate: bool = True
    is_needed_here: bool = False  # rounded, in its own stretch


class _Part(NamedTuple):
    """Sixteen bits of a product."""

    product: _Multiplication
    place: int
    is_negated: bool


Contents = tuple[_Part | None, ...]
Held = dict[PtxRegister, Contents]


@lru_cache(maxsize=4096)
def _kind(opcode: str) -> _OpcodeRole:
    name, *modifiers = opcode.split(".")
    type = next((each for each in modifiers if each in FLOATS), "")
    if name == "mov" or opcode in ("cvt.f32.f32", "cvt.f64.f64"):
        role = COPY
    elif not type or any(each in ROUNDINGS for each in modifiers):
        role = OTHER
    elif name == "div" or opcode == "rcp.approx.f32" or (name == "mul" and "sat" not in modifiers):
        role = PRODUCT  # a quick division or reciprocal ends in one
    elif name == "neg":
        role = OTHER if type == "bf16x2" else NEGATION
    else:
        role = SUM if name in ("add", "sub") else OTHER
    return _OpcodeRole(role, type, "ftz" in modifiers)


def unit_factor(flow: DataFlow, statement: Statement) -> tuple[int, bool] | None:
    """If a product is by 1 or -1, which makes it a move: (the other operand's place, whether it is negated)."""
    kind = _kind(statement.opcode)
    if kind.role != PRODUCT or len(statement.operands) != 3 or kind.type not in ONES:
        return None
    units = {ONES[kind.type]: False, ONES[kind.type] | 1 << TYPE_BITS[kind.type] - 1: True}
    for at in (2, 1) if statement.opcode.startswith("mul") else (2,):
        if (bits := flow.bits(statement, statement.operands[at], kind.type)) in units:
            return 3 - at, units[bits]
    return None


def _scaled_product(flow: DataFlow, statement: Statement) -> tuple[Statement, int] | None:
    """If an f32 product is scaled by what a multiply can apply as it rounds: (that product, the scale's place)."""
    if not MULTIPLIES_F32.fullmatch(statement.opcode) or len(statement.operands) != 3:
        return None
    for at in (1, 0) if statement.opcode.startswith("mul") else (1,):
        bits, first = flow.bits(statement, statement.operands[1 + at], "f32"), statement.operands[2 - at]
        definition = flow.only_definition(first)
        size = (bits or 0) & 0x7FFFFFFF
        is_scale = size in SCALES or (size > HUGE and statement.opcode.startswith("div.full"))
        if is_scale and definition and MULTIPLIES_F32.fullmatch(definition.opcode):
            return definition, at
    return None


def _whole(contents: Contents) -> _Part | None:
    """The first part of a product, if the register holds just that product."""
    if not contents or (first := contents[0]) is None:
        return None
    places = range(TYPE_BITS[first.product.kind.type] // PART_BITS)
    return first if contents == tuple(first._replace(place=at) for at in places) else None


def _products_in(contents: Contents) -> Iterator[_Multiplication]:
    return (part.product for part in contents if part)


class Fusion:
    def __init__(self, flow: DataFlow, is_allowed: bool) -> None:
        self.fused: dict[Statement, Fused] = {}
        self.doubtful: set[Statement] = set()  # products that these rules cannot be sure of
        self._flow = flow
        self._sums: dict[Statement, dict[int, _Part]] = {}
        self._first_held: Held = {}  # by registers that are written in several places
        self._repacked: set[_Multiplication] = set()
        self.scaled = {x: found for x in flow.touched if (found := _scaled_product(flow, x))}
        if is_allowed and any(_kind(each.opcode).role == PRODUCT for each in flow.touched):
            leaving = self._find_candidates()
            self._choose()
            for block, held in leaving.items():
                self._doubt(block, held)
            self.doubtful.update(each.statement for each in self._repacked if each.uses)
            self._doubt_repeats()
        self.products = {each[0] for each in (*self.fused.values(), *self.scaled.values())}

    def _find_candidates(self) -> dict[StraightCode, Held]:
        """The first rule. Returns what each block leaves for others to read."""
        flow, leaving = self._flow, {}
        held: Held = {}
        stretches: dict[StraightCode, object] = {}
        read_early = self._read_early()
        for block in flow.blocks:
            before = block.predecessors[0] if len(block.predecessors) == 1 else None
            stretch = stretches.get(before, block) if before and before.condition is None else block
            for statement in block.statements:
                self._follow(statement, held, stretch)
                stretch = statement if self._splits(statement) else stretch
            stretches[block] = stretch
            written = {register for each in block.statements for register in flow.touched[each][0] if register in held}
            leaving[block] = {register: held[register] for register in written & block.outliving}
            for register in written:
                if register in read_early or not flow.only_definition(register):
                    self._first_held.setdefault(register, held[register])
                    for product in _products_in(held.pop(register)):
                        product.is_candidate &= register not in block.outliving
        return leaving

    def _splits(self, statement: Statement) -> bool:
        guards = [each for each in leaves(statement.guard) if each is not None]
        is_guarded = any(not (self._flow.is_constant(statement, x) or self._flow.is_true(x)) for x in guards)
        return bool(
            SPLITS_A_BLOCK.match(statement.opcode) or (is_guarded and SPLITS_IF_GUARDED.match(statement.opcode))
        )

    def _read_early(self) -> set[PtxRegister]:
        """Registers that are read, in the order of the text, before they are written."""
        found = set(self._flow.results)
        so_far: set[PtxRegister] = set()
        for block in self._flow.blocks:
            for written, read in map(self._flow.touched.__getitem__, block.statements):
                found.update(each for each in read if each not in so_far)
                so_far.update(written)
        return found

    def _follow(self, statement: Statement, held: Held, stretch: object) -> None:
        kind, (written, read) = _kind(statement.opcode), self._flow.touched[statement]
        if kind.role != PRODUCT and held.keys().isdisjoint((*read, *written)):
            return
        results = self._copies(statement, held)
        if results is None:
            results = {}
            addends = self._addends(statement, held) if kind.role == SUM else {}
            kept = written if statement.guard is not None else []  # by the lanes that skip it
            for register in read:
                for product in _products_in(held.get(register, ())):
                    is_added = addends.get(product) is register and register not in kept
                    product.is_needed_here |= not is_added and product.stretch is stretch
                    product.is_candidate &= is_added and (product.can_travel or product.stretch is stretch)
            if kind.role == PRODUCT and statement.guard is None and len(written) == 1:
                results = {written[0]: self._new_product(statement, kind, stretch)}
        for register in written:
            held.pop(register, None)
        held.update((register, contents) for register, contents in results.items() if any(contents))

    def _new_product(self, statement: Statement, kind: _OpcodeRole, stretch: object) -> Contents:
        flow, factors = self._flow, statement.operands[1:]
        if all(flow.is_constant(statement, each) for each in factors) and kind.type not in HALVES:
            return ()
        if statement.opcode.startswith("mul"):
            can_travel = any(flow.is_constant(statement, each) or self._is_parameter(each) for each in factors)
        else:
            can_travel = flow.is_constant(statement, factors[-1])
        product = _Multiplication(statement, kind, stretch, can_travel)
        return tuple(_Part(product, at, False) for at in range(TYPE_BITS[kind.type] // PART_BITS))

    def _is_parameter(self, operand: Any) -> bool:
        """Whether it is read from a fixed place in constant memory, which an instruction can name as it stands."""
        definition = self._flow.only_definition(operand)
        if not definition or not definition.opcode.startswith(("ld.param", "ld.const")):
            return False
        return any(isinstance(x, Bracketed) and isinstance(x.base, PtxVariable) for x in definition.operands)

    def _identity(self, statement: Statement, operand: Any) -> object:
        """Equal for operands that the assembler knows to be equal."""
        if self._is_parameter(operand):
            return self._flow.definitions[operand][0].operands[1]
        if not isinstance(operand, PtxRegister):
            return operand
        return self._flow.literal(statement, operand) or _whole(self._first_held.get(operand, ())) or operand

    def _is_square(self, operand: Any, held: Held) -> bool:
        part = _whole(held.get(operand, ())) if isinstance(operand, PtxRegister) else None
        if not part or part.is_negated or not (statement := part.product.statement).opcode.startswith("mul.f32"):
            return False
        return self._identity(statement, statement.operands[1]) == self._identity(statement, statement.operands[-1])

    def _copies(self, statement: Statement, held: Held) -> Held | None:
        """What it leaves in its results, if it only moves bits or changes a sign."""
        kind, unit = _kind(statement.opcode), unit_factor(self._flow, statement)
        if statement.opcode.startswith("abs.") and self._is_square(statement.operands[-1], held):
            unit = 1, False
        if statement.guard is not None or len(statement.operands) < 2 or not (unit or kind.role in (COPY, NEGATION)):
            return None
        at, negates = unit or (1, kind.role == NEGATION)
        results, sources = (list(leaves(statement.operands[each])) for each in (0, at))
        width = TYPE_BITS.get(statement.opcode.rpartition(".")[2], 0) // PART_BITS
        if not results or not sources or width % len(results) or width % len(sources):
            return None
        each_has, each_gets = width // len(sources), width // len(results)
        parts = tuple(part for x in sources for part in (*held.get(x, ()), *[None] * each_has)[:each_has])
        if len(sources) > 1:  # the assembler sees through some of these only in a later pass
            hidden = (x.product for x in parts if x and (x.is_negated or x.product.kind.type == "f64"))
            self._repacked.update(hidden)
        if negates:
            if any(product.kind.type != kind.type for product in _products_in(parts)):
                return None
            parts = tuple(part and part._replace(is_negated=not part.is_negated) for part in parts)
        return {x: parts[at * each_gets :][:each_gets] for at, x in enumerate(results) if isinstance(x, PtxRegister)}

    def _addends(self, statement: Statement, held: Held) -> dict[_Multiplication, PtxRegister]:
        """Note the products that an add could take, and return the register of each."""
        operands = [x if isinstance(x, PtxRegister) else None for x in statement.operands[1:3]]
        parts = {at: part for at, x in enumerate(operands) if x and (part := _whole(held.get(x, ())))}
        if len({part.product for part in parts.values()}) < len(parts):
            return {}
        parts = {at: part for at, part in parts.items() if part.product.kind[1:] == _kind(statement.opcode)[1:]}
        self._sums[statement] = parts
        for part in parts.values():
            part.product.uses.add(statement)
        return {part.product: statement.operands[1 + at] for at, part in parts.items()}

    def _choose(self) -> None:
        for needs_single_use in (True, False):
            for statement, parts in self._sums.items():
                uses = {at: len(each.product.uses) for at, each in parts.items() if each.product.is_candidate}
                if statement in self.fused or not uses:
                    continue
                # A pair counts as used once for each half.
                if needs_single_use and (min(uses.values()) > 1 or _kind(statement.opcode).type.endswith("x2")):
                    continue
                chosen = min(uses, key=uses.__getitem__)
                self.fused[statement] = Fused(parts[chosen].product.statement, chosen, parts[chosen].is_negated)
                if 1 - chosen in parts:
                    parts[1 - chosen].product.is_candidate = False

    def _may_join(self, block: StraightCode, held: Held) -> Iterator[tuple[StraightCode, Held]]:
        """The blocks where the assembler may find these products, each with those that it may find there."""
        for each in block.successors:
            is_sole = len(each.predecessors) == 1
            may_vanish = is_sole or any(map(self._flow.is_settled, (each, *each.predecessors)))
            if each.number <= block.number or (
                may_vanish and (block.condition is None or self._flow.is_settled(block))
            ):
                yield each, dict(held)
            elif is_sole:
                yield each, {x: parts for x, parts in held.items() if any(y.can_travel for y in _products_in(parts))}

    def _doubt(self, block: StraightCode, leaving: Held) -> None:
        """Follow products through the blocks that may join, to any add."""
        found: set[_Multiplication] = set()
        pending, seen, is_in_loop = list(self._may_join(block, leaving)), set(), False
        while pending and leaving:
            current, held = pending.pop()
            if current in seen or not held:
                continue
            seen.add(current)
            is_in_loop |= current is block
            for statement in current.statements:
                written, read = self._flow.touched[statement]
                if held.keys().isdisjoint((*read, *written)):
                    continue
                if _kind(statement.opcode).role == SUM:
                    products = (product for each in read for product in _products_in(held.get(each, ())))
                    found.update(x for x in products if not (x.is_candidate or self._was_fused(x)))
                results = self._copies(statement, held) or {}
                for register in written if statement.guard is None else ():
                    held.pop(register, None)
                held.update(results)
            pending += self._may_join(current, held)
        if is_in_loop:  # the last turn's product has other uses than those before it
            found.update(x for parts in leaving.values() for x in _products_in(parts) if x.uses and not x.is_candidate)
        self.doubtful.update(each.statement for each in found if not each.is_needed_here)

    def _doubt_repeats(self) -> None:
        """An add that repeats an earlier one may be dropped, and with it the use that held a product back."""
        seen = set()
        for statement, parts in self._sums.items():
            terms = (parts.get(at) or self._identity(statement, x) for at, x in enumerate(statement.operands[1:3]))
            key = statement.opcode, frozenset(terms)
            if key in seen:
                held_back = (
                    x.product for x in parts.values() if not (x.product.is_candidate or x.product.is_needed_here)
                )
                self.doubtful.update(each.statement for each in held_back if not self._was_fused(each))
            seen.add(key)

    def _was_fused(self, product: _Multiplication) -> bool:
        return any(each in self.fused and self.fused[each].product is product.statement for each in product.uses)
