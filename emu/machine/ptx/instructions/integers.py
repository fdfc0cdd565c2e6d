"""Integer arithmetic."""

from emu.machine.bytecode.codes import ZERO
from emu.machine.ptx.context import PtxContext
from emu.machine.ptx.form import INTEGERS, SIGNED, Opcode, lowers
from emu.machine.ptx.syntax import TYPE_BITS

PAIRS = ("s16x2", "u16x2")
WORDS = ("s32", "u32")
OPERATIONS = {"add": "add", "addc": "add", "sub": "subtract", "subc": "subtract"}
SIGNED_OPERATIONS = {"min": "minimum", "max": "maximum", "div": "divide", "rem": "remainder"}


def sign_of(type: str) -> str:
    return "signed" if type[0] == "s" else "unsigned"


def widened(c: PtxContext, value: int, type: str) -> int:
    return c.compute(f"extend.{sign_of(type)}", value, bits=TYPE_BITS[type])


def clamped(c: PtxContext, value: int, low: int, high: int, bits: int) -> int:
    """A signed value of 64 bits, brought into a range and cut to so many."""
    inside = c.compute("minimum.signed", c.compute("maximum.signed", value, c.constant(low)), c.constant(high))
    return c.field(inside, 0, bits)


def _saturated(c: PtxContext, operation: str, a: int, b: int) -> int:
    exact = c.compute(operation, widened(c, a, "s32"), widened(c, b, "s32"))
    return clamped(c, exact, -(1 << 31), (1 << 31) - 1, 32)


def _with_carry(c: PtxContext, form: Opcode, operation: str, a: int, b: int, bits: int) -> int:
    """For a subtraction, the flag holds the opposite of the borrow, since the hardware adds the complement."""
    if operation == "subtract":
        b = c.compute("xor", b, c.constant((1 << bits) - 1))
    carry = c.carry if form.name.endswith("c") else c.constant(operation == "subtract")
    partial = c.compute("add", a, b, bits=bits)
    total = c.compute("add", partial, carry, bits=bits)
    if form.has("cc"):
        first, second = c.compute("less.unsigned", partial, a, bits=bits), c.compute("less.unsigned", total, partial)
        c.compute("or", first, second, into=c.carry)
    return total


def _sum(c: PtxContext, form: Opcode, type: str, operation: str, a: int, b: int) -> int:
    if form.name.endswith("c") or "cc" in form.left:
        return _with_carry(c, form, operation, a, b, TYPE_BITS[type])
    if type == "s32" and form.has("sat"):
        return _saturated(c, operation, a, b)
    return c.on_each_half(type, lambda half, x, y: c.compute(operation, x, y, bits=TYPE_BITS[half]), a, b)


@lowers("add", "addc", "sub", "subc", types=(*INTEGERS, *PAIRS))
def add(c: PtxContext, form: Opcode) -> None:
    type, (d, a, b) = form.required((*INTEGERS, *PAIRS)), form.operands(3)
    c.write(d, _sum(c, form, type, OPERATIONS[form.name], c.read(a, type), c.read(b, type)))


@lowers("mul", "mad", "madc", types=INTEGERS)
def multiply(c: PtxContext, form: Opcode) -> None:
    type, part = form.required(INTEGERS), form.required(("lo", "hi", "wide"))
    d, *sources = form.operands(3 if form.name == "mul" else 4)
    (a, b), bits = c.read_all(sources[:2], type), TYPE_BITS[type]
    if part == "lo" and form.name == "mad" and not form.left:
        c.write(d, c.compute("multiply_add", a, b, c.read(sources[2], type), bits=bits))
        return
    name = {"lo": "multiply", "hi": f"multiply_high.{sign_of(type)}", "wide": f"multiply_wide.{sign_of(type)}"}[part]
    result = c.compute(name, a, b, bits=bits)
    if part == "wide":
        if bits == 64:
            raise form.unsupported()
        type = f"{type[0]}{2 * bits}"
        result = c.field(result, 0, 32) if type == "s32" else result
    c.write(d, result if form.name == "mul" else _sum(c, form, type, "add", result, c.read(sources[2], type)))


@lowers("mul24", "mad24")
def multiply_24(c: PtxContext, form: Opcode) -> None:
    type, part = form.required(WORDS), form.required(("lo", "hi"))
    d, *sources = form.operands(3 if form.name == "mul24" else 4)
    whole = c.compute(f"multiply_wide.{sign_of(type)}", *c.read_all(sources[:2], type), bits=24)
    result = c.field(whole, 16 if part == "hi" else 0, 32)
    c.write(d, result if form.name == "mul24" else _sum(c, form, type, "add", result, c.read(sources[2], type)))


@lowers("min", "max", "div", "rem", types=(*INTEGERS, *PAIRS))
def by_sign(c: PtxContext, form: Opcode) -> None:
    type, (d, a, b) = form.required((*INTEGERS, *PAIRS)), form.operands(3)
    is_rectified = form.name in ("min", "max") and type[0] == "s" and form.has("relu")

    def operate(scalar: str, x: int, y: int) -> int:
        result = c.compute(f"{SIGNED_OPERATIONS[form.name]}.{sign_of(scalar)}", x, y, bits=TYPE_BITS[scalar])
        return c.compute("maximum.signed", result, ZERO, bits=TYPE_BITS[scalar]) if is_rectified else result

    c.write(d, c.on_each_half(type, operate, c.read(a, type), c.read(b, type)))


@lowers("abs", "neg", types=SIGNED)
def change_sign(c: PtxContext, form: Opcode) -> None:
    type, (d, a) = form.required(SIGNED), form.operands(2)
    x, bits = c.read(a, type), TYPE_BITS[type]
    c.write(d, c.compute("absolute", x, bits=bits) if form.name == "abs" else c.compute("subtract", ZERO, x, bits=bits))


@lowers("sad")
def add_distance(c: PtxContext, form: Opcode) -> None:
    type, (d, *sources) = form.required(INTEGERS), form.operands(4)
    (a, b, addend), bits = c.read_all(sources, type), TYPE_BITS[type]
    low, high = (c.compute(f"{name}.{sign_of(type)}", a, b, bits=bits) for name in ("minimum", "maximum"))
    c.write(d, c.compute("add", c.compute("subtract", high, low), addend, bits=bits))


@lowers("dp4a", "dp2a")
def small_dot(c: PtxContext, form: Opcode) -> None:
    count = 4 if form.name == "dp4a" else 2
    first_byte = 2 if count == 2 and form.required(("lo", "hi")) == "hi" else 0
    a_type, b_type, (d, *sources) = form.required(WORDS), form.required(WORDS), form.operands(4)
    a, b, total = c.read_all(sources, "b32")

    def element(word: int, type: str, at: int, bits: int) -> int:
        return c.compute(f"extract_field.{sign_of(type)}", word, c.constant(at * bits), c.constant(bits), bits=32)

    for at in range(count):
        factors = element(a, a_type, at, 32 // count), element(b, b_type, first_byte + at, 8)
        total = c.compute("multiply_add", *factors, total, bits=32)
    c.write(d, total)
