"""Units built from separate IEEE operations, in an order given as a formula.
See docs/hardware/amd.md and docs/hardware/vortex.md.

The order "c + (p0 + p1)" rounds a0 * b0 and a1 * b1, rounds their sum, adds that to c and rounds again. The plain
definition and its twin each walk the formula's tree, with methods of the same names.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

from emu.arithmetic import exact, floats
from emu.arithmetic.exact import Term
from emu.arithmetic.families.order import Node, parse
from emu.arithmetic.family import Scales, terms_of
from emu.arithmetic.float_family import FloatFamily, ZeroSign, zero_sign_field
from emu.arithmetic.parameters import (
    Datapath,
    Parameter,
    choice,
    format_field,
    number,
    scale_span_field,
    switch,
)
from emu.arithmetic.reading import Reading
from emu.arithmetic.step import Step
from emu.arithmetic.trace import SILENT, Trace
from emu.compiled.vector import Vector, fma, where
from emu.formats import BF16, E4M3, E5M2, E8M0, F16, F32, F64, TF32, Format

NarrowingRule = Literal["last", "each", "each_twice"]
BELOW_PRODUCTS = {"f32": -90, "f64": floats.NO_MIN_EXPONENT}  # exponents; only the ordinary route's products are f32


@dataclass(frozen=True, kw_only=True)
class RoundedNetwork(FloatFamily):
    """Every product and addition is rounded in f32, or in f64 if that is the accumulator."""

    # With scales: scale(...) scales a partial sum, and without one the factors are scaled.
    order: str = Parameter(kind="order", wording="adds in the order {new}").as_field()
    # In `x + p`, the product is not rounded.
    fused: bool = switch(on="adds products without rounding them", off="rounds each product before it is added")
    # Subnormal and zero inputs become +0, and subnormal results zeros of their sign.
    flush: bool = switch(on="flushes subnormals to zero", off="keeps subnormals")
    short_first_level: bool = False  # in `p + p`, the smaller is first rounded to odd
    # For a narrow accumulator: after which additions the f32 is rounded to it. each_twice rounds subnormals again.
    narrowing: NarrowingRule = choice(NarrowingRule, "last")
    zero_sign: ZeroSign = zero_sign_field("ieee")
    passes_nan: bool = False  # one fused f64 step gives back a NaN operand, quieted: b, else c, else a
    subnormal_shift: int = number(0, 4, 0)  # subnormal inputs are read 2**shift times too large
    ieee_like_inputs: bool = False  # the top exponent of any input format is read as Inf or NaN
    scales: Format | None = format_field(None)
    scale_span: int = scale_span_field(1)
    scale_wraps: bool = False  # scale(...) adds to the exponent field, modulo 256, instead of multiplying

    accumulators = (F32, F64, TF32, F16, BF16, E4M3, E5M2)

    def takes(self, format: Format) -> bool:
        return format == F64 if self.accumulator == F64 else super().takes(format)

    def validate(self) -> None:
        self.require(isinstance(self.order, str), f"needs its order as text, not {self.order!r}")
        names_each_once = sorted(self.tree.ks) == list(range(self.depth)) and self.tree.count("c") == 1
        self.require(
            names_each_once, f"needs an order that names c and each of p0 to p{self.depth - 1} once, not {self.order!r}"
        )
        self.require(self.scales in (None, E8M0, E4M3), f"takes e8m0 or e4m3 scales, not {self.scales}")
        self.require(self.scales or not self.tree.count("scale"), "has scale(...) in its order, but no scales")
        self.require(self.scales == E8M0 or not self.scale_wraps, "needs e8m0 scales for scale_wraps")
        self.require(self.working == F32 or not (self.scales or self.short_first_level), "has no such f64 form")
        self.require(
            not self.passes_nan or (self.working == F64 and self.depth == 1), "passes NaN on only in one f64 step"
        )
        self.require(self.narrowing == "last" or self.accumulator != self.working, "has nothing to narrow")
        self.require(
            self.has_native_operations or not (self.working == F64 or self.scales or self.short_first_level),
            'with f64, scales or short_first_level rounds only to nearest_even, and has no zero_sign="underflow"',
        )

    @property
    def has_native_operations(self) -> bool:
        """Whether each product and addition is one that processors have."""
        return self.rounding == "nearest_even" and self.zero_sign != "underflow"

    @property
    def flushes_results(self) -> bool:
        return self.flush or self.flush_result

    @property
    def datapath(self) -> Datapath:
        return Datapath(
            aligns_terms=self.short_first_level, rounds_one_way=self.rounds_one_way, scale_span=self.scale_span
        )

    @cached_property
    def tree(self) -> Node:
        return parse(self.order)

    @property
    def working(self) -> Format:
        return F64 if self.accumulator == F64 else F32

    @cached_property
    def result(self) -> Format:
        """Results are written IEEE-like, even if the accumulator is then read otherwise."""
        return self.accumulator.ieee_like()

    @property
    def usual_nan(self) -> int:
        return self.result.exponent_mask | self.result.quiet_bit

    @property
    def scales_factors(self) -> bool:
        return bool(self.scales) and not self.tree.count("scale")

    def reading(self, format: Format) -> Reading:
        return Reading(
            format=format.ieee_like() if self.ieee_like_inputs else format,
            flush=self.c_reading.flush,
            subnormal_shift=self.subnormal_shift,
        )

    @cached_property
    def c_reading(self) -> Reading:
        return Reading(format=self.accumulator, flush="positive") if self.flush else super().reading(self.accumulator)

    @property
    def scaled_together(self) -> list[Sequence[int]]:
        groups = [(k,) for k in range(self.depth)] if self.scales_factors else self.tree.scaled_products()
        return [(self.scale_source(ks[0]), *ks) for ks in groups]

    def scale_source(self, k: int) -> int:
        """The first product of k's span, whose scales all of the span takes."""
        return k - k % self.scale_span

    def repairs(self) -> dict[str, dict[str, Any]]:
        found: dict[str, dict[str, Any]] = {}
        if self.subnormal_shift:
            found["subnormal-gain"] = {"subnormal_shift": 0}
        if self.ieee_like_inputs:
            found["top-exponent"] = {"ieee_like_inputs": False}
        if self.scale_wraps:
            found["exponent-wrap"] = {"scale_wraps": False}
        if self.narrowing == "each_twice":
            found["double-rounding"] = {"narrowing": "each"}
        return found

    def define(self, a: list[Term], b: list[Term], c_bits: int, scales: Scales, trace: Trace) -> int:
        return _PlainNetwork(self, a, b, c_bits, scales, trace).result()

    def step(self, a_bits: Any, b_bits: Any, c_bits: int, **options: Any) -> int:
        bits = super().step(a_bits, b_bits, c_bits, **options)
        if self.passes_nan:
            for operand in map(int, (b_bits[0], c_bits, a_bits[0])):
                if exact.is_nan(F64, operand):
                    return operand | F64.quiet_bit
        return bits

    @property
    def has_ordinary_route(self) -> bool:
        return self.products_fit_f32 and self.accumulator == F32 and not self.scales and self.has_native_operations

    def vector_step(self, step: Step) -> Vector:
        return _VectorNetwork(self, step).result()


def _to_odd(value: int, grid: int) -> int:
    """Truncate to a multiple of 2**grid, and set the last bit if anything was lost."""
    magnitude = exact.to_grid(abs(value), grid, "toward_zero")
    if magnitude != abs(value):
        magnitude |= exact.power(grid)
    return -magnitude if value < 0 else magnitude


class _PlainNetwork:
    def __init__(self, unit: RoundedNetwork, a: list[Term], b: list[Term], c_bits: int, scales: Scales, trace: Trace):
        self.unit, self.a, self.b, self.scales, self.trace = unit, a, b, scales, trace
        self.terms = terms_of(a, b, unit.read_c(c_bits, trace), trace)

    def result(self) -> int:
        bits = self.narrowed(self.evaluate(self.unit.tree))
        return exact.unsigned_zero(self.unit.result, bits) if self.unit.zero_sign == "positive" else bits

    def evaluate(self, node: Node) -> Term:
        """Below the root, a narrowed sum is read back as the next accumulator would be."""
        if node.kind == "p":
            return self.rounded(self.product(node.ks[0]), node)
        if node.kind == "scale":
            return self.scaled(self.evaluate(node.operands[0]), node)
        if node.kind != "+":
            return self.terms["c"] if node.kind == "c" else exact.ZERO
        left, right = node.operands
        x = self.evaluate(left)
        y = self.product(right.ks[0]) if self.unit.fused and right.kind == "p" else self.evaluate(right)
        total = self.rounded(self.add(x, y, self.unit.short_first_level and left.kind == right.kind == "p"), node)
        if self.unit.narrowing == "last" or node is self.unit.tree:
            return total
        return self.unit.c_reading.term(self.narrowed(total))

    def product(self, k: int) -> Term:
        if not self.unit.scales_factors:
            return self.terms[f"p{k}"]
        a_scale, b_scale = self.scale_values(k)
        a = self.rounded(self.a[k].times(a_scale), f"a{k} scaled")
        b = self.rounded(self.b[k].times(b_scale), f"b{k} scaled")
        return a.times(b)

    def scale_values(self, k: int) -> list[Term]:
        assert self.unit.scales
        terms = [exact.decode(self.unit.scales, byte) for byte in self.scales[self.unit.scale_source(k)]]
        if self.unit.scales != E8M0:
            return terms
        # The byte becomes an f32's exponent field, so what e8m0 calls NaN is read as Inf.
        return [term._replace(kind="inf") if term.kind == "nan" else term for term in terms]

    def scaled(self, x: Term, node: Node) -> Term:
        k = node.ks[0]
        if not self.unit.scale_wraps:
            a_scale, b_scale = self.scale_values(k)
            both = a_scale.times(b_scale)
            return self.rounded(x.times(both if self.unit.scales == E8M0 else self.rounded(both, "the scales")), node)
        bits = self.bits(x, F32, F32.exponent_mask | F32.quiet_bit)
        shift = sum(self.scales[self.unit.scale_source(k)]) - 2 * E8M0.bias
        field = ((bits & F32.exponent_mask) >> F32.point) + shift
        wrapped = (bits & ~F32.exponent_mask) | (field % 256) << F32.point
        result = x if x.is_zero else exact.decode(F32, wrapped)
        self.trace.add("scale" if x.is_zero or 0 < field < 255 else "wrap", str(node), x.value, result.value)
        return result

    def add(self, x: Term, y: Term, short: bool) -> Term:
        if x.kind != "finite" or y.kind != "finite":
            invalid = "nan" in (x.kind, y.kind) or (x.kind == y.kind and x.sign != y.sign)
            if invalid:
                return Term(1, 0, 0, 0, "nan")
            return x if x.kind == "inf" else y
        larger, smaller = sorted((x.value, y.value), key=abs, reverse=True)
        if short and smaller:
            grid = exact.lg(larger) - (24 if x.sign == y.sign else 25)  # a subtraction has one more guard bit
            odd = _to_odd(smaller, grid)
            self.trace.add("align", "the smaller product", smaller, odd, grid)
            smaller = odd
        total = larger + smaller
        is_negative = total < 0 if total else self.unit.zero_is_negative([x.sign, y.sign])
        return Term(-1 if is_negative else 1, abs(total), 0, exact.POINT)

    def rounded(self, x: Term, name: object) -> Term:
        if x.kind != "finite":
            return x
        format = self.unit.working
        grid = max(exact.lg(x.value), format.min_exponent) - format.fraction_bits
        kept = exact.to_grid(x.value, grid, self.unit.rounding)
        if self.trace is not SILENT:  # naming a node takes longer than the arithmetic
            self.trace.add("round", str(name), x.value, kept, grid)
        result = exact.decode(format, exact.encode(format, kept, x.sign))
        if self.unit.flushes_results and result.is_subnormal:
            self.trace.add("flush", str(name), result.value, 0)
            return result._replace(significand=0)
        return exact.decode(format, self.written(format, kept, x)) if result.kind == "inf" else result

    def written(self, format: Format, kept: int, x: Term) -> int:
        """The bits of x, which has been rounded to `kept`. A zero already has its sign."""
        bits = exact.encode(format, kept, x.sign)
        return self.unit.conform(format, bits, x.value, (), self.trace) if x.value else bits

    def narrowed(self, x: Term) -> int:
        format = self.unit.result
        if x.kind == "nan":
            self.trace.add("special", "the sum is NaN")
        elif x.kind == "inf":
            self.trace.add("special", f"the sum is {'+' if x.sign > 0 else '-'}Inf")
        elif format != self.unit.working:
            value = x.value
            if self.unit.narrowing == "each_twice":
                value = exact.to_precision(value, format.fraction_bits, self.unit.rounding)
            grid = max(exact.lg(x.value), format.min_exponent) - format.fraction_bits
            kept = exact.to_grid(value, grid, self.unit.rounding)
            self.trace.add("round", f"the {self.unit.accumulator} result", x.value, kept, grid)
            return self.written(format, kept, x)
        return self.bits(x, format, self.unit.nan_bits)

    @staticmethod
    def bits(x: Term, format: Format, nan: int) -> int:
        if x.kind == "finite":
            return exact.encode(format, x.value, x.sign)
        return nan if x.kind == "nan" else exact.infinity(format, x.sign)


class _VectorNetwork:
    """The same walk as `_PlainNetwork`, on the processor's own IEEE operations."""

    def __init__(self, unit: RoundedNetwork, step: Step) -> None:
        self.unit, self.step = unit, step
        # Ordinary products are exact, so fusing them changes nothing; and sums stay normal, so only -0 needs flushing.
        self.fused = unit.fused or (step.ordinary and not unit.short_first_level)
        self.c = unit.c_reading.value(step.c)

    def result(self) -> Vector:
        bits = self.narrowed(self.evaluate(self.unit.tree))
        if self.unit.zero_sign == "positive":
            bits = floats.unsigned_zero(self.unit.result, bits)
        if self.unit.passes_nan:
            a, b = self.step.factors(0)
            for operand in (a, self.c, b):
                bits = where(operand.is_nan, operand.bits | F64.quiet_bit, bits)
        return bits

    def evaluate(self, node: Node) -> Vector:
        if node.kind == "p":
            if not self.unit.has_native_operations:
                return self.rounded(self.written(F32, self.step.product(node.ks[0])).view("f32"))
            a, b = self.factors(node.ks[0])
            return self.rounded(a * b)
        if node.kind == "scale":
            return self.scaled(self.evaluate(node.operands[0]), node.ks[0])
        if node.kind != "+":
            return self.c if node.kind == "c" else self.c.like(0)
        left, right = node.operands
        x = self.evaluate(left)
        if not self.unit.has_native_operations:
            y = self.step.product(right.ks[0]) if self.fused and right.kind == "p" else self.evaluate(right).to("f64")
            total = self.add_in_f64(x.to("f64"), y)
        elif self.unit.short_first_level and left.kind == right.kind == "p":
            (a, b), real = self.factors(right.ks[0]), self.step.real
            y = a.to(real) * b.to(real) if self.fused else self.evaluate(right).to(real)
            total = self.short_add(x.to(real), y)
        elif self.fused and right.kind == "p":
            total = fma(*self.factors(right.ks[0]), x)
        else:
            total = x + self.evaluate(right)
        if self.unit.narrowing == "last" or node is self.unit.tree:
            return self.rounded(total)
        return self.unit.c_reading.value(self.narrowed(self.rounded(total)))

    def factors(self, k: int) -> tuple[Vector, Vector]:
        a, b = self.step.factors(k)
        if not self.unit.scales_factors:
            return a, b
        a_scale, b_scale = self.scale_values(k)
        return self.rounded(a * a_scale), self.rounded(b * b_scale)

    def scale_values(self, k: int) -> list[Vector]:
        codes = self.step.scales(self.unit.scale_source(k))
        if self.unit.scales == E8M0:
            return [where(code == 0, 1 << 22, code << 23).view("f32") for code in codes]  # 2**-127 is subnormal
        return [floats.decode(E4M3, code) for code in codes]

    def scaled(self, x: Vector, k: int) -> Vector:
        if not self.unit.scale_wraps:
            a_scale, b_scale = self.scale_values(k)
            if self.unit.scales == E8M0:
                return self.rounded((x.to("f64") * (a_scale.to("f64") * b_scale.to("f64"))).to("f32"))
            return self.rounded(x * (a_scale * b_scale))
        bits = where(x.is_nan, F32.exponent_mask | F32.quiet_bit, x.bits)
        shift = floats.total(self.step.scales(self.unit.scale_source(k))) - 2 * E8M0.bias
        exponent_field = (bits + (shift << F32.point)) & F32.exponent_mask
        return where(x == 0, x, (bits & ~F32.exponent_mask | exponent_field).view("f32"))

    def add_in_f64(self, x: Vector, y: Vector) -> Vector:
        total = floats.odd_total([x, y])
        bits = self.unit.vector_round_sum(F32, total, [x.bits < 0, y.bits < 0])
        return where(total.is_nan, float("nan"), bits.view("f32"))

    def written(self, format: Format, x: Vector) -> Vector:
        """The bits of x, rounded to this format. A zero already has its sign."""
        bits = self.unit.vector_round_sum(format, x, [x.bits < 0])
        if self.unit.zero_sign != "ieee":
            bits = where(x == 0, where(x.bits < 0, bits.like(format.sign_bit), 0), bits)
        return where(x.is_nan, format.exponent_mask | format.quiet_bit, bits)

    @staticmethod
    def short_add(x: Vector, y: Vector) -> Vector:
        larger, smaller = where(abs(x) < abs(y), y, x), where(abs(x) < abs(y), x, y)
        # Rounding to odd on a grid is truncating on one twice as coarse, and taking the midpoint if that was inexact.
        top = floats.binade(larger, BELOW_PRODUCTS[x.kind])
        coarse = top * where((x < 0) ^ (y < 0), x.like(2.0**-24), 2.0**-23)
        count = abs(smaller) * floats.reciprocal(coarse)
        cut = count.rounded("toward_zero")
        return (larger + (where(cut == count, cut, cut + 0.5) * coarse).with_sign_of(smaller)).to("f32")

    def rounded(self, x: Vector) -> Vector:
        if self.step.ordinary or not self.unit.flushes_results:
            return x
        return floats.flush(x, 2.0**self.unit.working.min_exponent)

    def narrowed(self, x: Vector) -> Vector:
        format = self.unit.result
        if self.step.ordinary:
            return x.bits
        if format == self.unit.working:
            return where(x.is_nan, self.unit.nan_bits, x.bits)
        rounded = x if self.unit.has_native_operations else x.to("f64")
        if self.unit.narrowing == "each_twice" and self.unit.has_native_operations:
            rounded = floats.to_nearest_even(x, format)
        elif self.unit.narrowing == "each_twice":
            rounded = floats.to_precision(rounded, format.fraction_bits, self.unit.rounding)
        return where(x.is_nan, self.unit.nan_bits, self.written(format, rounded))
