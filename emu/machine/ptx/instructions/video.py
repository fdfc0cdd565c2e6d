"""The video instructions: arithmetic on chosen bytes and halves of words."""

from typing import Any

from emu.machine.bytecode.codes import ZERO
from emu.machine.ptx.context import PtxContext
from emu.machine.ptx.form import Opcode, lowers
from emu.machine.ptx.instructions.comparisons import ORDERINGS
from emu.machine.ptx.instructions.integers import WORDS, sign_of
from emu.machine.ptx.syntax import Selected

OPERATIONS = {"vadd": "add", "vsub": "subtract", "vmin": "minimum.signed", "vmax": "maximum.signed"}
NAMES = (*OPERATIONS, "vabsdiff", "vset")
PART_BITS = {"b": 8, "h": 16}


def _selection(operand: Any, bits: int, places: list[int]) -> tuple[Any, int, list[int]]:
    """(the register, the bits in a part, the parts from the lowest up). The last two are given as defaults."""
    if not isinstance(operand, Selected):
        return operand, bits, places
    return operand.register, PART_BITS[operand.parts[0]], [int(digit) for digit in reversed(operand.parts[1:])]


def _part(c: PtxContext, word: int, type: str, place: int, bits: int) -> int:
    return c.compute(f"extend.{sign_of(type)}", c.field(word, place * bits, bits), bits=bits)


def _operate(c: PtxContext, name: str, relation: str | None, a: int, b: int) -> int:
    """On values of 64 bits, with no overflow."""
    if relation in ORDERINGS:
        ordering, is_reversed = ORDERINGS[relation]
        return c.compute(f"{ordering}.signed", *((b, a) if is_reversed else (a, b)))
    if relation:
        return c.compute("equal" if relation == "eq" else "unequal", a, b)
    if name == "vabsdiff":
        return c.compute("absolute", c.compute("subtract", a, b))
    if name == "vavrg":  # a half rounds away from zero
        total = c.compute("add", a, b)
        return c.compute(
            "shift_right.signed", c.compute("add", total, c.compute("at_most.signed", ZERO, total)), c.constant(1)
        )
    return c.compute(OPERATIONS[name], a, b)


def _saturated(c: PtxContext, value: int, type: str, bits: int) -> int:
    high = (1 << bits - (type[0] == "s")) - 1
    low = ~high if type[0] == "s" else 0
    return c.compute("minimum.signed", c.compute("maximum.signed", value, c.constant(low)), c.constant(high))


def _merged(c: PtxContext, value: int, word: int, place: int, bits: int) -> int:
    return c.compute("insert_field", value, word, c.constant(place * bits), c.constant(bits), bits=32)


def _types(form: Opcode) -> tuple[str | None, str, str, str]:
    """(the relation, if it compares; the types of d, a and b)."""
    if form.name.startswith("vset"):
        return form.required(("eq", "ne", *ORDERINGS)), "u32", form.required(WORDS), form.required(WORDS)
    return None, form.required(WORDS), form.required(WORDS), form.required(WORDS)


@lowers(*NAMES)
def on_one_part(c: PtxContext, form: Opcode) -> None:
    (relation, type, *source_types), (d, a, b, other) = _types(form), form.operands(3, 4)
    values = []
    for operand, source_type in zip((a, b), source_types, strict=True):
        register, bits, (place, *_) = _selection(operand, 32, [0])
        values.append(_part(c, c.read(register, "b32"), source_type, place, bits))
    result = _operate(c, form.name, relation, *values)
    d, bits, (place, *_) = _selection(d, 32, [0])
    if (bits < 32 and "sat" in form.left) or (bits, place) == (16, 1) or form.one_of(("min", "max")):
        raise form.unsupported("The assembler's code for it does not do what the PTX ISA says.")
    if form.has("sat"):
        result = _saturated(c, result, type, bits)
    if form.has("add"):
        result = c.compute("add", result, c.read(other, "b32"))
    c.write(d, _merged(c, result, ZERO if bits == 32 else c.read(other, "b32"), place, bits))


@lowers(*(f"{name}{count}" for name in (*NAMES, "vavrg") for count in (2, 4)))
def on_each_part(c: PtxContext, form: Opcode) -> None:
    """A source may pick its parts from both a and b. Parts that d does not name come from the last operand."""
    (relation, type, a_type, b_type), (d, a, b, other) = _types(form), form.operands(4)
    name, count = form.name[:-1], int(form.name[-1])
    bits, places = 32 // count, list(range(count))
    (a, _, from_a), (d, _, wanted) = (_selection(each, bits, places) for each in (a, d))
    b, _, from_b = _selection(b, bits, [count + at for at in places])
    if len(from_a) != count or len(from_b) != count or max(wanted) >= count:
        raise form.malformed(f"has a selector that does not fit {count} parts")
    both, result = c.joined(c.read_all((a, b), "b32"), 32), c.read(other, "b32")
    saturates, adds = form.has("sat"), form.has("add")
    for at in wanted:
        value = _operate(
            c, name, relation, _part(c, both, a_type, from_a[at], bits), _part(c, both, b_type, from_b[at], bits)
        )
        value = _saturated(c, value, type, bits) if saturates else value
        result = c.compute("add", result, value, bits=32) if adds else _merged(c, value, result, at, bits)
    c.write(d, result)
