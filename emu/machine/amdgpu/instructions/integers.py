"""Integer arithmetic. Where the IR gives poison, this gives what the bare instruction would."""

import operator
from collections.abc import Callable

from emu.machine.amdgpu.context import IrContext
from emu.machine.amdgpu.registry import elementwise, lowers, stem_of
from emu.machine.amdgpu.text.syntax import IrInstruction, Typed
from emu.machine.amdgpu.text.types import REGISTER, split_evenly
from emu.machine.amdgpu.values import Scalar, Value, bits_of, joined, known, literal, signed, width_of
from emu.machine.bytecode.codes import ZERO
from emu.machine.bytecode.kernel import WaveView

OPERATIONS = {
    "add": "add",
    "sub": "subtract",
    "mul": "multiply",
    "and": "and",
    "or": "or",
    "xor": "xor",
    "shl": "shift_left",
    "lshr": "shift_right.unsigned",
    "ashr": "shift_right.signed",
    "udiv": "divide.unsigned",
    "sdiv": "divide.signed",
    "urem": "remainder.unsigned",
    "srem": "remainder.signed",
    "llvm.umin": "minimum.unsigned",
    "llvm.umax": "maximum.unsigned",
    "llvm.smin": "minimum.signed",
    "llvm.smax": "maximum.signed",
}
PREDICATES = {  # the operation, and whether its operands change places
    "eq": ("equal", False),
    "ne": ("unequal", False),
    **{
        sign[0] + relation: (f"{name}.{sign}", relation[0] == "g")
        for sign in ("unsigned", "signed")
        for relation, name in {"lt": "less", "gt": "less", "le": "at_most", "ge": "at_most"}.items()
    },
}
SHORTEST_SHIFT = 16  # bits: a narrower one is done in so many


def _quotient(a: int, b: int) -> int:
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1) if b else -1


# The same operations on Python's integers, for the rare ones that are wider than a register.
WIDE: dict[str, Callable[[int, int], int]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "shift_left": lambda x, count: x << (count & 0xFFFF),
    "shift_right": lambda x, count: x >> (count & 0xFFFF),
    "divide": _quotient,
    "remainder": lambda a, b: a - _quotient(a, b) * b,
    "minimum": min,
    "maximum": max,
    "equal": operator.eq,
    "unequal": operator.ne,
    "less": operator.lt,
    "at_most": operator.le,
}


def _in_python(c: IrContext, name: str, a: Scalar, b: Scalar, result_bits: int) -> Scalar:
    bits, count, (stem, _, sign) = width_of(a), len(c.limbs(a)), name.partition(".")
    parts = []
    for start, width in zip(range(0, result_bits, REGISTER), split_evenly(result_bits, REGISTER), strict=True):

        def compute(wave: WaveView, start: int = start, width: int = width) -> None:
            for lane in wave.lanes:
                x, y = (
                    sum(wave.argument(first + at, lane) << REGISTER * at for at in range(count)) for first in (0, count)
                )
                result = WIDE[stem](signed(x, bits), signed(y, bits)) if sign == "signed" else WIDE[stem](x, y)
                wave.set_result(lane, (result >> start) % (1 << width))

        limb = c.code.temporary()
        c.code.call_host(compute, [*c.limbs(a), *c.limbs(b)], (limb,))
        parts.append(c.scalar(limb, width))
    return joined(parts)


def _wide(c: IrContext, name: str, a: Scalar, b: Scalar) -> Scalar:
    bits, count = width_of(a), known(b)
    if name in ("and", "or", "xor"):
        limbs = [c.compute(name, x, y) for x, y in zip(c.limbs(a), c.limbs(b), strict=True)]
        return joined(c.from_registers(limbs, split_evenly(bits, REGISTER)))
    if name.startswith("shift") and count is not None and 0 < count < bits:
        if name == "shift_left":
            return joined([literal(0, count), bits_of(a, 0, bits - count)])
        return resized(c, bits_of(a, count, bits - count), bits, is_signed=name.endswith(".signed"))
    if name == "multiply" and bits <= 2 * REGISTER:  # as in the high half of a product of two i64
        (a_low, a_high), (b_low, b_high) = c.limbs(a), c.limbs(b)
        high = c.compute("multiply_add", a_low, b_high, c.compute("multiply_high.unsigned", a_low, b_low))
        high = c.compute("multiply_add", a_high, b_low, high, bits=bits - REGISTER)
        return joined(c.from_registers([c.compute("multiply", a_low, b_low), high], split_evenly(bits, REGISTER)))
    return _in_python(c, name, a, b, bits)


def resized(c: IrContext, x: Scalar, bits: int, *, is_signed: bool = False) -> Scalar:
    own = width_of(x)
    if bits <= own or not is_signed:
        return bits_of(x, 0, bits)
    if (number := known(x)) is not None:
        return literal(signed(number, own), bits)
    if bits <= REGISTER:
        return c.scalar(c.compute("extract_field.signed", c.register(x), ZERO, c.constant(own), bits=bits), bits)
    signs = c.scalar(c.compute("subtract", ZERO, c.register(bits_of(x, own - 1, 1))), REGISTER)
    return bits_of(joined([x, *[signs] * len(split_evenly(bits, REGISTER))]), 0, bits)


def _arithmetic(c: IrContext, name: str, a: Scalar, b: Scalar, bits: int) -> Scalar:
    if bits > REGISTER:
        return _wide(c, name, a, b)
    x, y = c.register(a), c.register(b)
    if name in ("add", "subtract") and x in c.literals and y in c.literals:  # as in a variable's initial value
        return literal(WIDE[name](c.literals[x], c.literals[y]), bits)
    if name.startswith("shift") and c.literals.get(y, bits) >= bits:
        y = c.field(y, 0, (max(bits, SHORTEST_SHIFT) - 1).bit_length())  # the count wraps
    return c.scalar(c.compute(name, x, y, bits=bits), bits)


@lowers(*OPERATIONS)
def arithmetic(c: IrContext, op: IrInstruction, a: Typed, b: Typed) -> Value:
    if op.type.scalar.kind != "integer" or not op.type is a.type is b.type:
        raise op.malformed("takes two integers of its own type")
    name = OPERATIONS[stem_of(op)]
    return [_arithmetic(c, name, x, y, op.type.scalar.bits) for x, y in c.columns(op.type, (a, b))]


def compared(c: IrContext, predicate: str, a: Scalar, b: Scalar) -> Scalar:
    name, is_swapped = PREDICATES[predicate]
    a, b, bits = *((b, a) if is_swapped else (a, b)), width_of(a)
    if bits > REGISTER:
        return _in_python(c, name, a, b, 1)
    return c.scalar(c.compute(name, c.register(a), c.register(b), bits=bits), 1)


@lowers("icmp")
def compare(c: IrContext, op: IrInstruction, a: Typed, b: Typed) -> Value:
    if not op.words or op.words[-1] not in PREDICATES or not a.type.bits:
        raise op.malformed("needs a predicate, and integers or pointers")
    return [compared(c, op.words[-1], x, y) for x, y in c.columns(op.type, (a, b))]


def _bits(op: IrInstruction) -> int:
    return op.operands[0].type.scalar.bits


@elementwise("llvm.scmp", "llvm.ucmp", kind="integer")
def order(c: IrContext, op: IrInstruction, a: int, b: int) -> int:
    less = "less.signed" if stem_of(op) == "llvm.scmp" else "less.unsigned"
    above, below = c.compute(less, b, a, bits=_bits(op)), c.compute(less, a, b, bits=_bits(op))
    return c.compute("subtract", above, below, bits=op.type.scalar.bits)


@elementwise("llvm.abs", kind="integer")
def absolute(c: IrContext, op: IrInstruction, x: int, least_is_poison: int) -> int:
    return c.compute("absolute", x, bits=_bits(op))


@elementwise("llvm.ctpop", kind="integer")
def count_ones(c: IrContext, op: IrInstruction, x: int) -> int:
    return c.compute("count_ones", x)


@elementwise("llvm.ctlz", kind="integer")
def leading_zeros(c: IrContext, op: IrInstruction, x: int, zero_is_poison: int) -> int:
    return c.compute("leading_zeros", x, bits=_bits(op))


@elementwise("llvm.cttz", kind="integer")
def trailing_zeros(c: IrContext, op: IrInstruction, x: int, zero_is_poison: int) -> int:
    return c.compute("leading_zeros", reverse_bits(c, op, x), bits=_bits(op))


@elementwise("llvm.bitreverse", kind="integer")
def reverse_bits(c: IrContext, op: IrInstruction, x: int) -> int:
    return c.compute("reverse_bits", x, bits=_bits(op))


@elementwise("llvm.bswap", kind="integer")
def reverse_bytes(c: IrContext, op: IrInstruction, x: int) -> int:
    whole = c.scalar(x, _bits(op))
    return c.register(joined(bits_of(whole, start, 8) for start in reversed(range(0, _bits(op), 8))))


@elementwise("llvm.fshl", "llvm.fshr", kind="integer")
def funnel_shift(c: IrContext, op: IrInstruction, high: int, low: int, count: int) -> int:
    bits = _bits(op)
    count = c.compute("remainder.unsigned", count, c.constant(bits))
    rest = c.compute("subtract", c.constant(bits), count)
    up, down = (count, rest) if stem_of(op) == "llvm.fshl" else (rest, count)
    return c.compute("or", c.compute("shift_left", high, up, bits=bits), c.compute("shift_right.unsigned", low, down))


def _with_overflow(c: IrContext, stem: str, a: int, b: int, bits: int) -> tuple[int, int]:
    """`stem` is such as llvm.sadd. Return the wrapped result, and whether it wrapped."""
    is_signed, name = stem.startswith("llvm.s"), OPERATIONS[stem[6:9]]
    result = c.compute(name, a, b, bits=bits)
    if name == "multiply":
        high = c.compute("multiply_high.signed" if is_signed else "multiply_high.unsigned", a, b, bits=bits)
        signs = c.compute("shift_right.signed", result, c.constant(bits - 1), bits=bits) if is_signed else ZERO
        return result, c.compute("unequal", high, signs)
    if not is_signed:
        return result, c.compute("less.unsigned", *((result, a) if name == "add" else (a, b)))
    went_down = c.compute("less.signed", result, a, bits=bits)
    should_have = c.compute("less.signed", *((b, ZERO) if name == "add" else (ZERO, b)), bits=bits)
    return result, c.compute("xor", went_down, should_have)


@lowers(*(f"llvm.{sign}{name}.with.overflow" for sign in "su" for name in ("add", "sub", "mul")))
def with_overflow(c: IrContext, op: IrInstruction, a: Typed, b: Typed) -> Value:
    bits = c.narrow(a.type)
    pairs = [_with_overflow(c, stem_of(op), x, y, bits) for x, y in c.rows(a.type, (a, b))]
    return [c.scalar(result, bits) for result, _ in pairs] + [c.scalar(wrapped, 1) for _, wrapped in pairs]


@elementwise("llvm.uadd.sat", "llvm.usub.sat", "llvm.sadd.sat", "llvm.ssub.sat", kind="integer")
def saturating(c: IrContext, op: IrInstruction, a: int, b: int) -> int:
    bits, stem = _bits(op), stem_of(op)
    result, wrapped = _with_overflow(c, stem, a, b, bits)
    if stem.startswith("llvm.s"):
        limit = c.plus(c.field(a, bits - 1, 1), (1 << bits - 1) - 1)  # on the side that a is on
    else:
        limit = c.constant((1 << bits) - 1) if stem == "llvm.uadd.sat" else ZERO
    return c.compute("select", wrapped, limit, result)


@elementwise("llvm.amdgcn.ubfe", "llvm.amdgcn.sbfe", kind="integer")
def extract_field(c: IrContext, op: IrInstruction, x: int, start: int, length: int) -> int:
    name = "extract_field.signed" if stem_of(op).endswith("sbfe") else "extract_field.unsigned"
    wraps = (_bits(op) - 1).bit_length()
    return c.compute(name, x, c.field(start, 0, wraps), c.field(length, 0, wraps), bits=_bits(op))


@elementwise("llvm.amdgcn.alignbyte", kind="integer")
def align_bytes(c: IrContext, op: IrInstruction, high: int, low: int, count: int) -> int:
    return c.compute("funnel_shift_right", low, high, c.compute("shift_left", count, c.constant(3), bits=5))


@elementwise("llvm.amdgcn.mul.u24", "llvm.amdgcn.mul.i24", kind="integer")
def multiply_24(c: IrContext, op: IrInstruction, a: int, b: int) -> int:
    sign = "signed" if stem_of(op).endswith("i24") else "unsigned"
    return c.field(c.compute(f"multiply_wide.{sign}", a, b, bits=24), 0, op.type.scalar.bits)


@elementwise("llvm.amdgcn.bitop3", kind="integer")
def truth_table(c: IrContext, op: IrInstruction, a: int, b: int, third: int, table: int) -> int:
    return c.field(c.compute("truth_table", a, b, third, table), 0, _bits(op))


def _picked_byte(c: IrContext, both: int, selector: int) -> int:
    """0 to 7 are bytes; 8 to 11 the signs of bytes 1, 3, 5 and 7; 12 is zero; and the rest are 255."""
    byte = c.compute("unpack", both, c.compute("multiply", selector, c.constant(8)), bits=8)
    sign_at = c.compute("multiply_add", selector, c.constant(16), c.constant(15 - 8 * 16))
    is_set = c.compute(
        "or", c.compute("unpack", both, sign_at, bits=1), c.compute("less.unsigned", c.constant(12), selector)
    )
    return c.compute("select", is_set, c.constant(0xFF), byte)


@elementwise("llvm.amdgcn.perm", kind="integer")
def permute_bytes(c: IrContext, op: IrInstruction, high: int, low: int, selectors: int) -> int:
    both = joined([c.scalar(low, 32), c.scalar(high, 32), literal(0, 40)])  # so that byte 12 is zero
    if selectors in c.literals:
        chosen = (c.literals[selectors] % (1 << 32)).to_bytes(4, "little")
        if all(each < 8 or each == 12 for each in chosen):
            return c.register(joined(bits_of(both, 8 * each, 8) for each in chosen))
    packed = c.register(bits_of(both, 0, 64))
    return c.register(joined(c.scalar(_picked_byte(c, packed, c.field(selectors, at, 8)), 8) for at in range(0, 32, 8)))


def _dot(c: IrContext, a: Typed, b: Typed, signs: tuple[bool, bool], addend: Typed, clamp: Typed) -> Value:
    count, total = int(stem_of(c.op)[-1]), c.read(addend)
    if any(signs):
        total = c.compute("extend.signed", total, bits=32)
    for start in range(0, 32, 32 // count):
        x, y = (
            c.register(resized(c, bits_of(joined(c.value(each)), start, 32 // count), 64, is_signed=is_signed))
            for each, is_signed in zip((a, b), signs, strict=True)
        )
        total = c.compute("multiply_add", x, y, total)
    if c.number(clamp):
        low, high = (-(1 << 31), (1 << 31) - 1) if any(signs) else (0, (1 << 32) - 1)
        total = c.compute("minimum.signed", c.compute("maximum.signed", total, c.constant(low)), c.constant(high))
    return c.result(c.field(total, 0, 32))


@lowers(*(f"llvm.amdgcn.{sign}dot{count}" for sign in "su" for count in (2, 4, 8)))
def dot(c: IrContext, op: IrInstruction, a: Typed, b: Typed, addend: Typed, clamp: Typed) -> Value:
    is_signed = ".sdot" in op.name
    return _dot(c, a, b, (is_signed, is_signed), addend, clamp)


@lowers("llvm.amdgcn.sudot4", "llvm.amdgcn.sudot8")
def mixed_dot(
    c: IrContext, op: IrInstruction, a_signed: Typed, a: Typed, b_signed: Typed, b: Typed, addend: Typed, clamp: Typed
) -> Value:
    signs = bool(c.number(a_signed)), bool(c.number(b_signed))
    if c.number(clamp) and not any(signs):
        raise op.unsupported(" with a clamp and no signed operand.")
    return _dot(c, a, b, signs, addend, clamp)
