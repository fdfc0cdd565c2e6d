"""IEEE arithmetic, with NVIDIA's flushing and NaNs. Each pair type acts as two of its halves."""

from collections.abc import Callable, Sequence
from itertools import combinations

from emu.formats import FORMATS
from emu.machine.bytecode.codes import ZERO
from emu.machine.ptx.context import PtxContext
from emu.machine.ptx.form import FLOATS, HALVES, ONES, ROUNDINGS, Opcode, lowers
from emu.machine.ptx.fusion import unit_factor
from emu.machine.ptx.syntax import TYPE_BITS
from emu.machine.scalar import floats as classes

NANS = {"f16": 0x7FFF, "bf16": 0x7FFF, "f32": 0x7FFFFFFF, "f64": 0xFFF8000000000000}
TWO_NANS = (
    "Two different f64 NaNs meet, and which of them is passed on depends on the order that the assembler chooses."
)
FOLDED_NAN = "A NaN comes of an operation that the assembler may fold away, so its sign and payload may differ."
MAY_FUSE = "A product may or may not be fused into an add: that depends on how the assembler rewrites the code."
MAY_SCALE = "A product at an end of f32's range is scaled by a power of two, which the assembler may do in one step."
OUT_OF_BOUNDS = 0x7FF7  # the NaN that a tensor copy fills with
TESTS = {
    "finite": classes.NORMAL | classes.SUBNORMAL | classes.ZERO,
    "infinite": classes.INFINITE,
    "number": classes.POSITIVE | classes.NEGATIVE,
    "notanumber": classes.QUIET | classes.SIGNALLING,
    "normal": classes.NORMAL | classes.ZERO,
    "subnormal": classes.SUBNORMAL,
}


def arithmetic(c: PtxContext, name: str, type: str, *operands: int, rounding: str = "nearest_even") -> int:
    """One operation on scalars. Only f64 passes a NaN on: the others always give the same one."""
    result = c.compute(f"{name}.{type}", *operands, bits=type == "f64", rounding=rounding, nan=NANS[type])
    if type == "f64" and len(operands) > 1:
        with c.code.where(is_nan(c, type, result)):
            for x, y in combinations(operands, 2):
                orders = (c.compute("add.f64", *pair) for pair in ((x, y), (y, x)))
                c.code.caveat_where(c.compute("unequal", *orders), TWO_NANS)
            if name != "divide":  # as long as the assembler keeps the order, the second operand wins, and then the last
                for x in reversed(operands[1:]):
                    c.compute("select", is_nan(c, type, x), c.compute("canonical.f64", x), result, into=result)
    return result


def is_nan(c: PtxContext, type: str, x: int) -> int:
    return c.compute(f"is_in_class.{type}", x, c.constant(TESTS["notanumber"]))


def doubt_folded_nan(c: PtxContext, type: str, result: int) -> None:
    """The assembler works constants out with other rules for NaN, merges changes of sign, and drops a factor of one."""
    statement = c.form.statement
    sources = statement.operands[1:]
    constants = [each for each in sources if c.flow.is_constant(statement, each)]
    definition = c.flow.only_definition(sources[0]) if c.form.name in ("neg", "abs", "cvt") else None
    follows_sign = definition is not None and definition.opcode.startswith(("neg", "abs"))
    if follows_sign or len(constants) == len(sources) or (constants and unit_factor(c.flow, statement)):
        c.code.caveat_where(is_nan(c, type, result), FOLDED_NAN)
    elif type == "f64":
        for each in constants:
            bits = c.flow.bits(statement, each, type)
            if bits is None or bits % (1 << 63) > FORMATS[type].exponent_mask:
                c.code.caveat_where(is_nan(c, type, c.read(each, type)), FOLDED_NAN)


def flushed(c: PtxContext, type: str, x: int, flushes: bool = True) -> int:
    return c.compute(f"flush.{type}", x) if flushes else x


def negated(c: PtxContext, type: str, x: int) -> int:
    """Only its sign bits change."""
    bits = TYPE_BITS[type.removesuffix("x2")]
    return c.compute("xor", x, c.constant(sum(1 << top - 1 for top in range(bits, TYPE_BITS[type] + 1, bits))))


def magnitude(c: PtxContext, type: str, x: int) -> int:
    return c.field(x, 0, TYPE_BITS[type] - 1)


def rectified(c: PtxContext, type: str, x: int) -> int:
    return arithmetic(c, "maximum_or_nan", type, x, ZERO)


def _finished(c: PtxContext, form: Opcode, type: str, operation: Callable[..., int], values: Sequence[int]) -> int:
    """An operation on scalars, within the modifiers that flush and clamp."""
    flushes = type != "f64" and form.has("ftz")
    clamp = form.one_of(("sat", "relu") if type in HALVES else ("sat",)) if type != "f64" else None

    def finish(scalar: str, *operands: int) -> int:
        result = flushed(c, scalar, operation(scalar, *(flushed(c, scalar, x, flushes) for x in operands)), flushes)
        doubt_folded_nan(c, scalar, result)
        if clamp:
            return c.compute(f"saturate.{scalar}", result) if clamp == "sat" else rectified(c, scalar, result)
        return result

    return c.on_each_half(type, finish, *values)


def _zero_if_tiny(c: PtxContext, name: str, type: str, operands: Sequence[int], rounding: str) -> int:
    """A result is flushed if it would be below the least normal number with no limit on the exponent.

    So one that only the coarser steps of the subnormals round up to that number is flushed. Twice the result tells.
    """
    doubled = [x if at == 1 else arithmetic(c, "add", type, x, x) for at, x in enumerate(operands)]
    twice = arithmetic(c, name, type, *doubled, rounding=rounding)
    is_tiny = c.compute("less.unsigned", twice, c.constant(2 << FORMATS[type].point), bits=TYPE_BITS[type] - 1)
    result = arithmetic(c, name, type, *operands, rounding=rounding)
    return c.compute("select", is_tiny, c.compute("and", result, c.constant(FORMATS[type].sign_bit)), result)


def rounded(c: PtxContext, form: Opcode, type: str, name: str, values: Sequence[int]) -> int:
    rounding = "nearest_even" if type in HALVES else form.rounding()
    form.skip(("rn",))
    can_underflow = "ftz" in form.left and name in ("multiply", "multiply_add", "divide")
    drops_fill = type in HALVES and name == "multiply_add" and form.has("oob")

    def operate(scalar: str, *xs: int) -> int:
        if can_underflow:
            return _zero_if_tiny(c, name, scalar, xs, rounding)
        result = arithmetic(c, name, scalar, *xs, rounding=rounding)
        if drops_fill:
            for factor in xs[:2]:
                result = c.compute(
                    "select", c.compute("equal", factor, c.constant(OUT_OF_BOUNDS), bits=15), ZERO, result
                )
        return result

    return _finished(c, form, type, operate, values)


def product(c: PtxContext, form: Opcode, type: str, a: int, b: int) -> int:
    """A later add may take the factors instead, so they are kept from being overwritten."""
    if form.statement in c.fusion.products:
        c.factors[form.statement] = c.compute("move", a), c.compute("move", b)
    if form.statement in c.fusion.doubtful:
        c.code.caveat_where(c.constant(1), MAY_FUSE)
    flushes, result = "ftz" in form.left, rounded(c, form, type, "multiply", (a, b))
    first, scale_at = c.fusion.scaled.get(form.statement, (None, 0))
    if first in c.factors:
        _doubt_scaling(c, (*c.factors[first], (a, b)[scale_at]), result, flushes)
    return result


def _doubt_scaling(c: PtxContext, factors: Sequence[int], result: int, flushes: bool) -> None:
    """Rounding once gives other bits only at the ends of the range."""
    a, b, scale = (c.compute("from_f32.f64", flushed(c, "f32", x, flushes), ZERO) for x in factors)
    exact = c.compute("multiply.f64", c.compute("multiply.f64", a, b), scale)
    once = flushed(c, "f32", c.compute("to_f32.f64", exact, c.constant(NANS["f32"])), flushes)
    c.code.caveat_where(c.compute("unequal", once, result, bits=32), MAY_SCALE)


@lowers("mul", types=FLOATS)
def multiply(c: PtxContext, form: Opcode) -> None:
    type, (d, a, b) = form.required(FLOATS), form.operands(3)
    c.write(d, product(c, form, type, c.read(a, type), c.read(b, type)))


@lowers("add", "sub", types=FLOATS)
def add(c: PtxContext, form: Opcode) -> None:
    type, (d, *sources) = form.required(FLOATS), form.operands(3)
    terms, subtracts = c.read_all(sources, type), form.name == "sub"
    fused = c.fusion.fused.get(form.statement)
    if not fused or fused.product not in c.factors:
        c.write(d, rounded(c, form, type, "subtract" if subtracts else "add", terms))
        return
    (a, b), other = c.factors[fused.product], terms[1 - fused.operand]
    if fused.is_negated != (subtracts and fused.operand == 1):
        a = _negated_number(c, type, a)
    if subtracts and fused.operand == 0:
        other = _negated_number(c, type, other)
    c.write(d, rounded(c, form, type, "multiply_add", (a, b, other)))


def _negated_number(c: PtxContext, type: str, x: int) -> int:
    """An f64 NaN keeps its sign."""
    return c.compute("select", is_nan(c, type, x), x, negated(c, type, x)) if type == "f64" else negated(c, type, x)


@lowers("fma", "mad", types=FLOATS)
def multiply_add(c: PtxContext, form: Opcode) -> None:
    type, (d, *sources) = form.required(FLOATS), form.operands(4)
    c.write(d, rounded(c, form, type, "multiply_add", c.read_all(sources, type)))


@lowers(*(f"{name}.{rounding}" for name in ("div", "rcp", "sqrt") for rounding in ROUNDINGS))
def correctly_rounded(c: PtxContext, form: Opcode) -> None:
    name, rounding = form.name.split(".")
    form.left.append(rounding)
    type, (d, *sources) = form.required(("f32", "f64")), form.operands(3 if name == "div" else 2)
    values = c.read_all(sources, type)
    if name == "rcp":
        values.insert(0, c.constant(ONES[type]))
        form.skip(("ftz",) if type == "f64" else ())  # which the assembler takes, and ignores
    c.write(d, rounded(c, form, type, "square_root" if name == "sqrt" else "divide", values))


@lowers("neg", "abs", types=FLOATS)
def change_sign(c: PtxContext, form: Opcode) -> None:
    type, (d, a) = form.required(FLOATS), form.operands(2)

    def operate(scalar: str, x: int) -> int:
        changed = negated(c, scalar, x) if form.name == "neg" else magnitude(c, scalar, x)
        return c.compute("select", is_nan(c, scalar, x), arithmetic(c, "canonical", scalar, x), changed)

    c.write(d, _finished(c, form, type, operate, [c.read(a, type)]))


@lowers("min", "max", types=FLOATS)
def extreme(c: PtxContext, form: Opcode) -> None:
    type, (d, *sources) = form.required(FLOATS), form.operands(3, 4)
    name = {"min": "minimum", "max": "maximum"}[form.name] + ("_or_nan" if form.has("NaN") else "")
    takes_magnitudes, takes_signs = form.has("abs"), form.has("xorsign")

    def operate(scalar: str, *values: int) -> int:
        result, *others = (magnitude(c, scalar, x) if takes_magnitudes else x for x in values)
        for other in others:
            result = arithmetic(c, name, scalar, result, other)
        if not takes_signs:
            return result
        sign = c.compute("and", c.compute("xor", *values[:2]), c.constant(1 << TYPE_BITS[scalar] - 1))
        return c.compute("select", is_nan(c, scalar, result), result, c.compute("or", result, sign))

    c.write(d, _finished(c, form, type, operate, c.read_all([x for x in sources if x is not None], type)))


@lowers("copysign")
def copy_sign(c: PtxContext, form: Opcode) -> None:
    type, (d, sign, size) = form.required(("f32", "f64")), form.operands(3)
    length = c.constant(TYPE_BITS[type] - 1)
    c.write(d, c.compute("insert_field", c.read(size, type), c.read(sign, type), ZERO, length, bits=TYPE_BITS[type]))


@lowers("testp")
def classify(c: PtxContext, form: Opcode) -> None:
    wanted, type, (d, a) = form.required(TESTS), form.required(("f32", "f64")), form.operands(2)
    c.write(d, c.compute(f"is_in_class.{type}", c.read(a, type), c.constant(TESTS[wanted])))
