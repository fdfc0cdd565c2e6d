"""IEEE arithmetic, and the back end's fusing of a multiply with an add."""

from emu.formats import FORMATS
from emu.machine.amdgpu.context import FloatProduct, IrContext
from emu.machine.amdgpu.registry import elementwise, stem_of
from emu.machine.amdgpu.text.syntax import IrInstruction
from emu.machine.bytecode.codes import ZERO
from emu.machine.scalar import floats as classes
from emu.values import cast

EXTREMES = {
    "llvm.minnum": "minimum",
    "llvm.maxnum": "maximum",
    "llvm.minimumnum": "minimum",
    "llvm.maximumnum": "maximum",
    "llvm.minimum": "minimum_or_nan",
    "llvm.maximum": "maximum_or_nan",
}
TO_INTEGER = {
    "llvm.floor": "down",
    "llvm.ceil": "up",
    "llvm.trunc": "toward_zero",
    "llvm.rint": "nearest_even",
    "llvm.nearbyint": "nearest_even",
    "llvm.roundeven": "nearest_even",
}
# In LLVM's order, in which a predicate's number is the set of outcomes that make it true.
PREDICATES = (
    "false",
    "oeq",
    "ogt",
    "oge",
    "olt",
    "ole",
    "one",
    "ord",
    "uno",
    "ueq",
    "ugt",
    "uge",
    "ult",
    "ule",
    "une",
    "true",
)
FUSION = "A result depends on whether a multiply and an add are fused, which the IR leaves to the back end."
REASSOCIATION = "Fast-math flags let the back end regroup float arithmetic."
OVERFLOW_MODE = (
    "A result overflows while the wave's FP16_OVFL mode is on, and nobody has recorded whether it saturates."
)


def format_of(op: IrInstruction) -> str:
    return op.operands[0].type.scalar.format


def float_constant(c: IrContext, format: str, value: float) -> int:
    return c.constant(int.from_bytes(cast(value, format).tobytes(), "little"))


def flushed(c: IrContext, format: str, x: int) -> int:
    return c.compute("flush.f32", x) if format == "f32" and c.modes.flushes_f32 else x


def is_in(c: IrContext, format: str, x: int, wanted: int) -> int:
    return c.compute(f"is_in_class.{format}", x, c.constant(wanted))


def arithmetic(c: IrContext, name: str, format: str, *operands: int, rounding: str = "nearest_even") -> int:
    """A NaN operand is passed on. A new NaN is negative, as AMD's manuals show it."""
    nan = FORMATS[format].sign_bit | FORMATS[format].exponent_mask | FORMATS[format].quiet_bit
    result = c.compute(
        f"{name}.{format}", *(flushed(c, format, x) for x in operands), bits=1, rounding=rounding, nan=nan
    )
    if format == "f16" and c.modes.sets_overflow_mode:
        c.doubt(c.compute("and", c.overflow_mode, is_in(c, format, result, classes.INFINITE)), OVERFLOW_MODE)
    return flushed(c, format, result)


def negated(c: IrContext, format: str, x: int) -> int:
    return c.compute("xor", x, c.constant(FORMATS[format].sign_bit))


def _may_contract(c: IrContext, op: IrInstruction) -> bool:
    return c.modes.fuses_all or "contract" in op.words or "fast" in op.words


def note_regrouping(c: IrContext, op: IrInstruction) -> None:
    if "reassoc" in op.words or "fast" in op.words:
        c.code.remark(REASSOCIATION)


@elementwise("fmul", kind="float")
def multiply(c: IrContext, op: IrInstruction, a: int, b: int) -> int:
    result = arithmetic(c, "multiply", format_of(op), a, b)
    note_regrouping(c, op)
    if format_of(op) != "bf16":  # which is done in f32, and rounded before any add
        c.products[result] = FloatProduct(a, b, False, _may_contract(c, op), c.function.uses[op.result], c.block)
    return result


@elementwise("fneg", kind="float")
def negate(c: IrContext, op: IrInstruction, x: int) -> int:
    result = negated(c, format_of(op), x)
    if product := c.products.get(x):
        c.products[result] = product._replace(is_negated=not product.is_negated)
    return result


@elementwise("fadd", "fsub", kind="float")
def add(c: IrContext, op: IrInstruction, a: int, b: int) -> int:
    """An add takes a product from its own block, or one with a single use, which is moved there. Of two, it takes the
    one with fewer uses. The back end's rule is not quite this, so any other choice that would matter is a caveat."""
    format, subtracts = format_of(op), op.name == "fsub"
    result = arithmetic(c, "subtract" if subtracts else "add", format, a, b)
    note_regrouping(c, op)
    products = {at: c.products[x] for at, x in enumerate((a, b)) if x in c.products and c.products[x].may_contract}
    if not products or not _may_contract(c, op):
        return result
    fused = {}
    for at, product in products.items():
        factor = negated(c, format, product.a) if product.is_negated != (subtracts and at == 1) else product.a
        addend = a if at == 1 else negated(c, format, b) if subtracts else b
        fused[at] = arithmetic(c, "multiply_add", format, factor, product.b, addend)
        c.doubt(c.compute("xor", fused[at], result), FUSION)
    near = [at for at, product in products.items() if product.block is c.block or product.uses == 1]
    return fused[min(near, key=lambda at: products[at].uses)] if near else result


@elementwise("llvm.fma", "llvm.fmuladd", kind="float")
def multiply_add(c: IrContext, op: IrInstruction, a: int, b: int, addend: int) -> int:
    if format_of(op) != "bf16":
        return arithmetic(c, "multiply_add", format_of(op), a, b, addend)
    widened = (c.compute("to_f32.bf16", x, ZERO) for x in (a, b, addend))  # so that it rounds twice
    return c.compute("from_f32.bf16", arithmetic(c, "multiply_add", "f32", *widened), ZERO)


@elementwise("fcmp", kind="float")
def compare(c: IrContext, op: IrInstruction, a: int, b: int) -> int:
    if not op.words or op.words[-1] not in PREDICATES:
        raise op.malformed("needs a predicate")
    return compared(c, format_of(op), a, b, PREDICATES.index(op.words[-1]))


def compared(c: IrContext, format: str, a: int, b: int, outcomes: int) -> int:
    return c.compute(f"compare.{format}", flushed(c, format, a), flushed(c, format, b), c.constant(outcomes))


@elementwise("llvm.is.fpclass", "llvm.amdgcn.class", kind="float")
def classify(c: IrContext, op: IrInstruction, x: int, wanted: int) -> int:
    return c.compute(f"is_in_class.{format_of(op)}", x, wanted)


@elementwise(*EXTREMES, kind="float")
def extreme(c: IrContext, op: IrInstruction, a: int, b: int) -> int:
    return arithmetic(c, EXTREMES[stem_of(op)], format_of(op), a, b)


@elementwise("llvm.amdgcn.fmed3", kind="float")
def median(c: IrContext, op: IrInstruction, a: int, b: int, third: int) -> int:
    """With a NaN among them, it is the least of the others."""
    format = format_of(op)
    low, high = (arithmetic(c, name, format, a, b) for name in ("minimum", "maximum"))
    middle = arithmetic(c, "maximum", format, low, arithmetic(c, "minimum", format, high, third))
    has_nan = c.compute("or", *(compared(c, format, x, third, classes.UNORDERED) for x in (a, b)))
    return c.compute("select", has_nan, arithmetic(c, "minimum", format, low, third), middle)


@elementwise("llvm.fabs", kind="float")
def magnitude(c: IrContext, op: IrInstruction, x: int) -> int:
    return c.field(x, 0, FORMATS[format_of(op)].bits - 1)


@elementwise("llvm.copysign", kind="float")
def copy_sign(c: IrContext, op: IrInstruction, x: int, sign: int) -> int:
    return c.compute("insert_field", x, sign, ZERO, c.constant(FORMATS[format_of(op)].bits - 1))


@elementwise("llvm.canonicalize", kind="float")
def canonical(c: IrContext, op: IrInstruction, x: int) -> int:
    return arithmetic(c, "canonical", format_of(op), x)


@elementwise(*TO_INTEGER, kind="float")
def round_to_integer(c: IrContext, op: IrInstruction, x: int) -> int:
    return arithmetic(c, "round_to_integer", format_of(op), x, rounding=TO_INTEGER[stem_of(op)])


@elementwise("llvm.round", kind="float")
def round_ties_away(c: IrContext, op: IrInstruction, x: int) -> int:
    format = format_of(op)
    whole = arithmetic(c, "round_to_integer", format, x, rounding="toward_zero")
    rest = magnitude(c, op, arithmetic(c, "subtract", format, x, whole))
    goes_up = compared(c, format, rest, float_constant(c, format, 0.5), classes.GREATER | classes.EQUAL)
    step = copy_sign(c, op, c.compute("select", goes_up, float_constant(c, format, 1.0), ZERO), x)
    return arithmetic(c, "add", format, whole, step)


@elementwise("llvm.amdgcn.fract", kind="float")
def fractional_part(c: IrContext, op: IrInstruction, x: int) -> int:
    """It stays below 1."""
    format = format_of(op)
    rest = arithmetic(c, "subtract", format, x, arithmetic(c, "round_to_integer", format, x, rounding="down"))
    return arithmetic(c, "minimum_or_nan", format, rest, c.plus(float_constant(c, format, 1.0), -1))
