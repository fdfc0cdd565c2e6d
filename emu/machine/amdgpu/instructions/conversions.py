"""Casts, the parts of a float, and the packed conversions of small floats."""

from collections.abc import Sequence

from emu.formats import F32, F64, FORMATS
from emu.machine.amdgpu.context import IrContext
from emu.machine.amdgpu.instructions.floats import OVERFLOW_MODE, float_constant, flushed, format_of, round_ties_away
from emu.machine.amdgpu.instructions.integers import resized
from emu.machine.amdgpu.registry import elementwise, lowers, stem_of
from emu.machine.amdgpu.text.syntax import IrInstruction, Typed
from emu.machine.amdgpu.text.types import WORD
from emu.machine.amdgpu.values import Value, bits_of, cut, joined, replaced
from emu.machine.bytecode.codes import ZERO

CARRY_NAN = ZERO  # in the place of a NaN's bits: keep its sign and payload
ROUNDINGS = {
    b"round.tonearest": "nearest_even",
    b"round.dynamic": "nearest_even",
    b"round.towardzero": "toward_zero",
    b"round.upward": "up",
    b"round.downward": "down",
}
SMALL, LARGE = ("fp8", "bf8", "fp4"), ("f32", "f16", "bf16")
LOST_SIGN = "A product of -0 is narrowed to f16, where some versions of the back end give +0."
INFINITY = float("inf")


def _clamped(c: IrContext, format: str, x: int, low: float, high: float) -> int:
    return c.compute(f"clamp_finite.{format}", x, float_constant(c, format, low), float_constant(c, format, high))


def converted(c: IrContext, source: str, target: str, x: int, rounding: str = "nearest_even") -> int:
    """With one rounding. Formats below f16 can be reached only from f32."""
    if source == target:
        return x
    if source not in ("f32", "f64"):
        wide = (
            c.compute("shift_left", x, c.constant(16))
            if source == "bf16"
            else c.compute(f"to_f32.{source}", x, CARRY_NAN)
        )
        return converted(c, "f32", target, wide, rounding)
    if target in ("f32", "f64"):
        name = "to_f32.f64" if target == "f32" else "from_f32.f64"
        return flushed(c, target, c.compute(name, flushed(c, source, x), CARRY_NAN, rounding=rounding))
    largest = FORMATS[target].largest
    if rounding != "nearest_even":  # a rounding toward the finite values cannot overflow
        x = _clamped(
            c, source, x, -INFINITY if rounding == "down" else -largest, INFINITY if rounding == "up" else largest
        )
    result = c.compute(f"from_{source}.{target}", x, CARRY_NAN, rounding=rounding)
    if not c.modes.sets_overflow_mode or target == "bf16":
        return result
    saturated = c.compute(
        f"from_{source}.{target}", _clamped(c, source, x, -largest, largest), CARRY_NAN, rounding=rounding
    )
    chosen = c.compute("select", c.overflow_mode, saturated, result)
    if target == "f16":
        c.doubt(c.compute("xor", chosen, result), OVERFLOW_MODE)
    return chosen


def _result_format(op: IrInstruction) -> str:
    if not op.type.scalar.format:
        raise op.malformed(f"gives a float, not {op.type}")
    return op.type.scalar.format


@lowers("trunc", "zext", "sext", "ptrtoint", "ptrtoaddr", "inttoptr")
def resize(c: IrContext, op: IrInstruction, x: Typed) -> Value:
    if not op.type.bits or not x.type.bits:
        raise op.malformed(f"cannot go from {x.type} to {op.type}")
    return [resized(c, each, op.type.scalar.bits, is_signed=op.name == "sext") for each in c.value(x)]


@elementwise("fpext", "fptrunc", kind="float")
def between_floats(c: IrContext, op: IrInstruction, x: int) -> int:
    source, target = format_of(op), _result_format(op)
    if (source, target) == ("f32", "f16") and x in c.products:
        c.doubt(c.compute("equal", x, c.constant(F32.sign_bit)), LOST_SIGN)
    return converted(c, source, target, x)


@lowers("llvm.fptrunc.round", "llvm.experimental.constrained.fptrunc")
def narrow_with_rounding(
    c: IrContext, op: IrInstruction, x: Typed, mode: Typed, exceptions: Typed | None = None
) -> Value:
    if not isinstance(mode.value, bytes) or mode.value not in ROUNDINGS or not format_of(op):
        raise op.unsupported(" with these operands.")
    formats = format_of(op), _result_format(op)
    results = [converted(c, *formats, each, ROUNDINGS[mode.value]) for (each,) in c.rows(op.type, [x])]
    return c.from_registers(results, op.type.widths)


@lowers("llvm.amdgcn.cvt.pkrtz")
def narrow_pair_toward_zero(c: IrContext, op: IrInstruction, low: Typed, high: Typed) -> Value:
    return [c.scalar(converted(c, "f32", "f16", c.read(each), "toward_zero"), 16) for each in (low, high)]


@elementwise("sitofp", "uitofp", kind="integer")
def from_integer(c: IrContext, op: IrInstruction, x: int) -> int:
    target, sign = _result_format(op), "signed" if op.name == "sitofp" else "unsigned"
    name = "integer_to_f64" if target == "f64" else "integer_to_odd_f64"
    wide = c.compute(f"{name}.{sign}", x, bits=op.operands[0].type.scalar.bits)
    if target == "bf16":  # the back end goes through f32, and so rounds twice
        return converted(c, "f32", target, converted(c, "f64", "f32", wide))
    return converted(c, "f64", target, wide)


@elementwise("fptosi", "fptoui", "llvm.fptosi.sat", "llvm.fptoui.sat", kind="float")
def to_integer(c: IrContext, op: IrInstruction, x: int) -> int:
    """Out of range, the instruction saturates at 32 bits or more, whatever is then kept."""
    kept, sign = op.type.scalar.bits, "signed" if "fptosi" in op.name else "unsigned"
    bits = kept if op.is_call else max(kept, WORD)
    result = c.compute(f"integer_from_f64.{sign}", converted(c, format_of(op), "f64", x), ZERO, bits=bits)
    return result if bits == kept else c.field(result, 0, kept)


@elementwise("llvm.lrint", "llvm.llrint", "llvm.lround", "llvm.llround", kind="float")
def to_nearest_integer(c: IrContext, op: IrInstruction, x: int) -> int:
    format = format_of(op)
    whole = round_ties_away(c, op, x) if "round" in op.name else c.compute(f"round_to_integer.{format}", x)
    return c.compute("integer_from_f64.signed", converted(c, format, "f64", whole), ZERO, bits=op.type.scalar.bits)


@elementwise("llvm.ldexp", "llvm.amdgcn.ldexp", kind="float")
def times_power_of_two(c: IrContext, op: IrInstruction, x: int, exponent: int) -> int:
    exponent = c.compute("extend.signed", exponent, bits=min(WORD, op.operands[1].type.scalar.bits))
    wide = c.compute("times_power_of_two", converted(c, format_of(op), "f64", x), exponent)
    return converted(c, "f64", format_of(op), wide)


@elementwise("llvm.amdgcn.frexp.mant", kind="float")
def binary_fraction(c: IrContext, op: IrInstruction, x: int) -> int:
    return converted(c, "f64", format_of(op), c.compute("binary_fraction", converted(c, format_of(op), "f64", x)))


@elementwise("llvm.amdgcn.frexp.exp", kind="float")
def binary_exponent(c: IrContext, op: IrInstruction, x: int) -> int:
    exponent = c.compute("binary_exponent", converted(c, format_of(op), "f64", x))
    return c.field(exponent, 0, op.type.widths[-1])


@lowers("llvm.frexp")
def split_float(c: IrContext, op: IrInstruction, x: Typed) -> Value:
    if not format_of(op) or op.type.length != 2 * x.type.length or op.type.widths[-1] > F64.bits:
        raise op.malformed("takes a float, and gives a float and an integer")
    floats = [each for (each,) in c.rows(x.type, [x])]
    parts = [part(c, op, each) for part in (binary_fraction, binary_exponent) for each in floats]
    return c.from_registers(parts, op.type.widths)


def _small_format(c: IrContext, name: str) -> str:
    """fp8 and bf8 are the FNUZ formats on gfx942, and OCP's later."""
    if name == "fp4":
        return "e2m1"
    if name not in c.target.spellings or c.target.name == "gfx1100":
        raise c.op.malformed(f"does not exist on {c.target.name}")
    return c.target.spellings[name][0].name


def _named_formats(op: IrInstruction) -> list[str]:
    """To, and from."""
    return stem_of(op).split(".")[-2:]


def _with_pair(c: IrContext, old: Typed, floats: Sequence[int], part: Typed) -> Value:
    """Two f32 are narrowed, and take the place of one part of a word."""
    format = _small_format(c, _named_formats(c.op)[0])
    bits = FORMATS[format].bits
    pair = joined(c.scalar(converted(c, "f32", format, each), bits) for each in floats)
    start = 2 * bits * c.number(part, range(WORD // (2 * bits)))
    return c.sliced(replaced(bits_of(joined(c.value(old)), 0, WORD), start, pair))


def _widened_part(c: IrContext, word: Typed, part: Typed) -> list[int]:
    """As many f32 as the result has elements, from one part of a word."""
    format, count = _small_format(c, _named_formats(c.op)[1]), c.op.type.length
    bits = FORMATS[format].bits
    if count not in (1, 2):
        raise c.op.malformed("gives one float or two")
    start = count * bits * c.number(part, range(WORD // (count * bits)))
    fields = cut([bits_of(c.one(word), start, count * bits)], [bits] * count)
    return [converted(c, format, "f32", c.register(each)) for each in fields]


@lowers("llvm.amdgcn.cvt.pk.fp8.f32", "llvm.amdgcn.cvt.pk.bf8.f32")
def narrow_pair(c: IrContext, op: IrInstruction, low: Typed, high: Typed, old: Typed, part: Typed) -> Value:
    return _with_pair(c, old, [c.read(low), c.read(high)], part)


@lowers(*(f"llvm.amdgcn.cvt.{pair}f32.{small}" for pair in ("pk.", "") for small in ("fp8", "bf8")))
def widen(c: IrContext, op: IrInstruction, word: Typed, part: Typed) -> Value:
    return [c.scalar(each, WORD) for each in _widened_part(c, word, part)]


def _scale(c: IrContext, scale: Typed) -> int:
    """As an f64. Only the exponent field counts, as an e8m0: 0 is 2**-127, and 255 is NaN."""
    exponent = c.field(c.read(scale), F32.point, F32.exponent_bits)
    power = c.compute("shift_left", c.plus(exponent, F64.bias - F32.bias), c.constant(F64.point))
    return c.compute("select", c.compute("equal", exponent, c.constant(0xFF)), c.constant(F64.nan_bits or 0), power)


@lowers(*(f"llvm.amdgcn.cvt.scalef32.pk.{small}.{large}" for small in SMALL for large in LARGE))
def narrow_scaled(c: IrContext, op: IrInstruction, old: Typed, first: Typed, second: Typed, *rest: Typed) -> Value:
    """The two floats come as two f32, or as one vector of a 16-bit format."""
    *sources, scale, part = first, second, *rest
    source, floats = _named_formats(op)[1], [each for given in sources for (each,) in c.rows(given.type, [given])]
    if len(floats) != 2:
        raise op.malformed("takes two floats")
    divisor = _scale(c, scale)
    quotients = [
        c.compute("divide.f64", converted(c, source, "f64", each), divisor, nan=F64.nan_bits or 0) for each in floats
    ]
    finite = [_clamped(c, "f64", each, -F32.largest, F32.largest) for each in quotients]
    return _with_pair(c, old, [converted(c, "f64", "f32", each) for each in finite], part)


@lowers(*(f"llvm.amdgcn.cvt.scalef32.pk.{large}.{small}" for small in SMALL for large in LARGE))
@lowers("llvm.amdgcn.cvt.scalef32.f32.fp8", "llvm.amdgcn.cvt.scalef32.f32.bf8")
def widen_scaled(c: IrContext, op: IrInstruction, word: Typed, scale: Typed, part: Typed) -> Value:
    target, factor = _named_formats(op)[0], _scale(c, scale)
    products = [
        c.compute("multiply.f64", converted(c, "f32", "f64", each), factor, nan=F64.nan_bits or 0)
        for each in _widened_part(c, word, part)
    ]
    return [c.scalar(converted(c, "f64", target, each), FORMATS[target].bits) for each in products]
