"""Comparing, and choosing by the outcome."""

from typing import Any

from emu.machine.bytecode.codes import ZERO
from emu.machine.ptx.context import PtxContext
from emu.machine.ptx.form import BITS, FLOATS, INTEGERS, ONES, Opcode, lowers
from emu.machine.ptx.instructions.floats import flushed
from emu.machine.ptx.instructions.integers import sign_of
from emu.machine.ptx.syntax import TYPE_BITS
from emu.machine.scalar.floats import EQUAL, GREATER, LESS, UNORDERED

TYPES = (*BITS, *INTEGERS, *FLOATS)
_ORDERED = {"eq": EQUAL, "ne": LESS | GREATER, "lt": LESS, "le": LESS | EQUAL, "gt": GREATER, "ge": GREATER | EQUAL}
OUTCOMES = _ORDERED | {f"{name}u": outcomes | UNORDERED for name, outcomes in _ORDERED.items()}
OUTCOMES |= {"num": LESS | EQUAL | GREATER, "nan": UNORDERED}
# (operation, whether its operands change places)
ORDERINGS = {"lt": ("less", False), "le": ("at_most", False), "gt": ("less", True), "ge": ("at_most", True)}
UNSIGNED_ORDERINGS = {"lo": "lt", "ls": "le", "hi": "gt", "hs": "ge"}


def _compared(c: PtxContext, form: Opcode, type: str, a: int, b: int) -> list[int]:
    """1 or 0, for each half of a pair."""
    if type in FLOATS:
        outcomes, flushes = c.constant(OUTCOMES[form.required(OUTCOMES)]), form.has("ftz")
        scalar = type.removesuffix("x2")
        bits = TYPE_BITS[scalar]
        pairs = [(a, b)] if scalar == type else [(c.field(a, at, bits), c.field(b, at, bits)) for at in (0, bits)]
        return [c.compute(f"compare.{scalar}", *(flushed(c, scalar, x, flushes) for x in xs), outcomes) for xs in pairs]
    relation, bits = form.required((*_ORDERED, *UNSIGNED_ORDERINGS)), TYPE_BITS[type]
    if relation in ("eq", "ne"):
        return [c.compute("equal" if relation == "eq" else "unequal", a, b, bits=bits)]
    name, is_reversed = ORDERINGS[UNSIGNED_ORDERINGS.get(relation, relation)]
    sign = "unsigned" if relation in UNSIGNED_ORDERINGS else sign_of(type)
    return [c.compute(f"{name}.{sign}", *((b, a) if is_reversed else (a, b)), bits=bits)]


def _combined(c: PtxContext, form: Opcode, flags: list[int], other: Any) -> list[int]:
    if other is None:
        return flags
    operation, predicate = form.required(("and", "or", "xor")), c.read(other, "pred")
    return [c.compute(operation, flag, predicate) for flag in flags]


@lowers("setp")
def set_predicate(c: PtxContext, form: Opcode) -> None:
    """The second result is that of the upper half, or else the opposite of the first."""
    type, (results, a, b, other) = form.required(TYPES), form.operands(3, 4)
    first, second = c.both(results)
    flags = _compared(c, form, type, c.read(a, type), c.read(b, type))
    if second is None:
        c.write(first, _combined(c, form, flags[:1], other)[0])
        return
    if len(flags) == 1:
        flags.append(c.compute("equal", flags[0], ZERO))
    c.write_all((first, second), _combined(c, form, flags, other))


@lowers("set")
def set_value(c: PtxContext, form: Opcode) -> None:
    """True is 1 in a float, and all ones in an integer."""
    result_type, type, (d, a, b, other) = form.required(TYPES), form.required(TYPES), form.operands(3, 4)
    flags = _combined(c, form, _compared(c, form, type, c.read(a, type), c.read(b, type)), other)
    form.skip(("ftz",))
    bits = TYPE_BITS[result_type] // len(flags)
    true = c.constant(ONES.get(result_type.removesuffix("x2"), (1 << bits) - 1))
    c.write(d, c.joined([c.compute("select", flag, true, ZERO) for flag in flags], bits))


@lowers("selp")
def select(c: PtxContext, form: Opcode) -> None:
    type, (d, a, b, condition) = form.required(TYPES), form.operands(4)
    c.write(d, c.compute("select", c.read(condition, "pred"), c.read(a, type), c.read(b, type)))


@lowers("slct")
def select_by_sign(c: PtxContext, form: Opcode) -> None:
    type, chooser_type, (d, a, b, chooser) = form.required(TYPES), form.required(("s32", "f32")), form.operands(4)
    form.left.append("ge")
    (is_positive,) = _compared(c, form, chooser_type, c.read(chooser, chooser_type), ZERO)
    c.write(d, c.compute("select", is_positive, c.read(a, type), c.read(b, type)))
