"""Moves, logic, shifts and bit fields."""

from emu.machine.bytecode.codes import ZERO
from emu.machine.ptx.context import PtxContext
from emu.machine.ptx.form import BITS, INTEGERS, Opcode, lowers
from emu.machine.ptx.instructions.integers import WORDS, sign_of
from emu.machine.ptx.syntax import TYPE_BITS, PtxRegister

LOGICAL = ("pred", *BITS)
FIELDS = ("s32", "u32", "s64", "u64")
# For each mode of prmt, the selectors that c's low two bits stand for.
PERMUTATIONS = {
    "f4e": (0x3210, 0x4321, 0x5432, 0x6543),
    "b4e": (0x5670, 0x6701, 0x7012, 0x0123),
    "rc8": (0x0000, 0x1111, 0x2222, 0x3333),
    "ecl": (0x3210, 0x3211, 0x3222, 0x3333),
    "ecr": (0x0000, 0x1110, 0x2210, 0x3210),
    "rc16": (0x1010, 0x3232, 0x1010, 0x3232),
}


@lowers("mov")
def move(c: PtxContext, form: Opcode) -> None:
    length = int((form.one_of(("v2", "v4")) or "v1")[1:])
    type, (d, a) = form.required(TYPE_BITS), form.operands(2)
    results, sources = (each if isinstance(each, list) else [each] for each in (d, a))
    total, counts = length * TYPE_BITS[type], (len(results), len(sources))
    if any(count not in (1, 2, 4) or total // count not in (1, 8, 16, 32, 64) for count in counts):
        raise form.malformed("has operands that do not fill its type")
    result_bits, source_bits = total // len(results), total // len(sources)
    c.code.renames = True
    values = c.read_all(sources, type if source_bits == TYPE_BITS[type] else f"b{source_bits}")
    if source_bits > result_bits:
        values = [c.field(each, at, result_bits) for each in values for at in range(0, source_bits, result_bits)]
    elif source_bits < result_bits:
        run = result_bits // source_bits
        values = [c.joined(values[at : at + run], source_bits) for at in range(0, len(values), run)]
    elif not isinstance(a, PtxRegister | int) or (isinstance(a, PtxRegister) and a.bits > result_bits):
        values = [c.field(each, 0, result_bits) for each in values]
    if len(results) == 1:
        c.write(results[0], values[0])
    else:
        c.write_all(results, values)
    c.code.renames = False


@lowers("and", "or", "xor")
def combine(c: PtxContext, form: Opcode) -> None:
    type, (d, a, b) = form.required(LOGICAL), form.operands(3)
    c.write(d, c.compute(form.name, c.read(a, type), c.read(b, type)))


@lowers("not", "cnot")
def invert(c: PtxContext, form: Opcode) -> None:
    type, (d, a) = form.required(LOGICAL), form.operands(2)
    x, bits = c.read(a, type), TYPE_BITS[type]
    if form.name == "not":
        c.write(d, c.compute("xor", x, c.constant((1 << bits) - 1)))
    else:
        c.write(d, c.compute("equal", x, ZERO, bits=bits))


@lowers("lop3")
def look_up(c: PtxContext, form: Opcode) -> None:
    form.required(("b32",))
    combination = form.one_of(("or", "and"))
    results, *sources = form.operands(6 if combination else 5)
    value = c.compute("truth_table", *c.read_all(sources[:4], "b32"))
    flag = (
        c.compute(combination, c.compute("unequal", value, ZERO), c.read(sources[4], "pred")) if combination else ZERO
    )
    c.write_all(c.both(results), (value, flag))


@lowers("shl", "shr")
def shift(c: PtxContext, form: Opcode) -> None:
    type, (d, a, count) = form.required((*BITS, *INTEGERS)), form.operands(3)
    name = "shift_left" if form.name == "shl" else f"shift_right.{sign_of(type)}"
    c.write(d, c.compute(name, c.read(a, type), c.read(count, "u32"), bits=TYPE_BITS[type]))


def _limited(c: PtxContext, mode: str, count: int) -> int:
    if mode == "wrap":
        return c.field(count, 0, 5)
    return c.compute("minimum.unsigned", count, c.constant(32), bits=32)


@lowers("shf")
def funnel_shift(c: PtxContext, form: Opcode) -> None:
    name = "funnel_shift_left" if form.required(("l", "r")) == "l" else "funnel_shift_right"
    mode, type, (d, *sources) = form.required(("wrap", "clamp")), form.required(("b32",)), form.operands(4)
    low, high, count = c.read_all(sources, type)
    c.write(d, c.compute(name, low, high, _limited(c, mode, count)))


@lowers("prmt")
def permute(c: PtxContext, form: Opcode) -> None:
    type, (d, *sources) = form.required(("b32",)), form.operands(4)
    low, high, selectors = c.read_all(sources, type)
    if mode := form.one_of(PERMUTATIONS):
        table = c.constant(sum(each << 16 * at for at, each in enumerate(PERMUTATIONS[mode])))
        selectors = c.compute("unpack", table, c.compute("multiply", selectors, c.constant(16), bits=6), bits=16)
    c.write(d, c.compute("permute_bytes", low, high, selectors))


@lowers("popc", "clz", "brev")
def of_all_bits(c: PtxContext, form: Opcode) -> None:
    type, (d, a) = form.required(("b32", "b64")), form.operands(2)
    name = {"popc": "count_ones", "clz": "leading_zeros", "brev": "reverse_bits"}[form.name]
    c.write(d, c.compute(name, c.read(a, type), bits=TYPE_BITS[type]))


@lowers("bfind")
def find_top_bit(c: PtxContext, form: Opcode) -> None:
    """The top bit that differs from the sign, or all ones if there is none."""
    type, (d, a) = form.required(FIELDS), form.operands(2)
    x, bits = c.read(a, type), TYPE_BITS[type]
    if type[0] == "s":
        x = c.compute("xor", x, c.compute("shift_right.signed", x, c.constant(bits), bits=bits))
    zeros = c.compute("leading_zeros", x, bits=bits)
    place = zeros if form.has("shiftamt") else c.compute("subtract", c.constant(bits - 1), zeros)
    c.write(d, c.compute("select", x, place, c.constant(0xFFFFFFFF)))


@lowers("fns")
def find_nth_bit(c: PtxContext, form: Opcode) -> None:
    """From the bit `base`, upward if the offset is positive and downward if it is negative."""
    type, (d, *sources) = form.required(("b32",)), form.operands(4)
    mask, base, offset = c.read_all(sources, type)
    is_downward = c.compute("less.signed", offset, ZERO, bits=32)
    direction = c.compute("select", is_downward, c.constant(-1), c.compute("unequal", offset, ZERO))
    wanted = c.compute("maximum.unsigned", c.compute("absolute", offset, bits=32), c.constant(1))
    result, seen, place = c.constant(0xFFFFFFFF), ZERO, base
    for _ in range(32):
        bit = c.compute("unpack", mask, place, bits=1)
        seen = c.compute("add", seen, bit)
        result = c.compute("select", c.compute("and", bit, c.compute("equal", seen, wanted)), place, result)
        place = c.compute("add", place, direction)
    result = c.compute(
        "select", c.compute("less.unsigned", base, c.constant(32), bits=32), result, c.constant(0xFFFFFFFF)
    )
    c.write(d, c.compute("select", c.compute("equal", offset, c.constant(1 << 31), bits=32), ZERO, result))


def _field_bounds(c: PtxContext, operands: list[object], bits: int) -> list[int]:
    """The 32-bit forms read only the low byte of each."""
    if bits == 64:
        return c.read_all(operands, "u32")
    return [c.constant(x & 0xFF) if isinstance(x, int) else c.field(c.read(x, "u32"), 0, 8) for x in operands]


@lowers("bfe")
def extract(c: PtxContext, form: Opcode) -> None:
    type, (d, a, *bounds) = form.required(FIELDS), form.operands(4)
    bits = TYPE_BITS[type]
    c.write(d, c.compute(f"extract_field.{sign_of(type)}", c.read(a, type), *_field_bounds(c, bounds, bits), bits=bits))


@lowers("bfi")
def insert(c: PtxContext, form: Opcode) -> None:
    type, (d, a, b, *bounds) = form.required(("b32", "b64")), form.operands(5)
    bits = TYPE_BITS[type]
    c.write(d, c.compute("insert_field", c.read(a, type), c.read(b, type), *_field_bounds(c, bounds, bits), bits=bits))


@lowers("szext")
def extend(c: PtxContext, form: Opcode) -> None:
    mode, type, (d, a, count) = form.required(("wrap", "clamp")), form.required(WORDS), form.operands(3)
    length = _limited(c, mode, c.read(count, "u32"))
    c.write(d, c.compute(f"extract_field.{sign_of(type)}", c.read(a, type), ZERO, length, bits=32))


@lowers("bmsk")
def bit_mask(c: PtxContext, form: Opcode) -> None:
    mode, type, (d, *bounds) = form.required(("wrap", "clamp")), form.required(("b32",)), form.operands(3)
    start, length = (_limited(c, mode, each) for each in c.read_all(bounds, type))
    c.write(d, c.compute("insert_field", c.constant(-1), ZERO, start, length, bits=32))
