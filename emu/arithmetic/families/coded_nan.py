"""Two families that keep more of c than of the products, and whose NaN says where it came from.

See docs/hardware/amd.md.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

from emu.arithmetic import exact, floats
from emu.arithmetic.exact import Term
from emu.arithmetic.family import Scales, align, consecutive_groups, ieee_special, round_result, terms_of
from emu.arithmetic.float_family import FloatFamily, term_signs
from emu.arithmetic.parameters import C_BITS, FRACTION_BITS, Datapath, number, saturation_switch
from emu.arithmetic.reading import Reading
from emu.arithmetic.step import Step
from emu.arithmetic.trace import Trace
from emu.compiled.vector import Vector, maximum, minimum, unless_any, where
from emu.formats import BF16, F16, F32, Format

FACTOR_NAN = {F32: 0xFFC00A3D, F16: 0xFE3D, BF16: 0xFFFD}


@dataclass(frozen=True, kw_only=True)
class CodedNanSum(FloatFamily):
    """The special values and the last rounding. Subclasses give the sum of finite terms.

    If `nan` is given, it stands for every one of the NaNs.
    """

    fraction_bits: int = number(1, 40, 24, wording=FRACTION_BITS)  # kept below the largest product's exponent
    c_bits: int = number(1, 40, 26, wording=C_BITS)  # kept below c's exponent
    marks_invalid: bool = False  # Inf * 0 and Inf - Inf give the NaN of a NaN factor
    saturate: bool = saturation_switch()  # a finite f16 overflow becomes the largest finite value

    accumulators = (F32, F16, BF16)

    def validate(self) -> None:
        self.require(self.accumulator == F16 or not self.saturate, "saturates only f16 results")

    @property
    def datapath(self) -> Datapath:
        widths = (self.fraction_bits, self.c_bits)
        return Datapath(
            term_widths=widths, aligns_terms=True, rounds_one_way=self.rounds_one_way, saturates=self.saturate
        )

    @property
    def usual_nan(self) -> int:
        """Of Inf * 0 and Inf - Inf."""
        return FACTOR_NAN[self.accumulator] if self.marks_invalid else super().usual_nan

    @cached_property
    def c_reading(self) -> Reading:
        return self.reading(self.accumulator)

    def finite_sum(self, products: dict[str, Term], c: Term, trace: Trace) -> int:
        raise NotImplementedError

    def vector_finite_sum(self, step: Step, c: Vector, c_exponent: Vector) -> Vector:
        """On the ordinary route, already an f32, by `vector_real`."""
        raise NotImplementedError

    def vector_real(self, step: Step, count: Vector) -> Vector:
        """A whole number as a real. An f16 result is rounded only once, so its f32 is rounded to odd."""
        return floats.odd_f32(count) if step.ordinary and self.accumulator == F16 else count.to(step.real)

    def define(self, a: list[Term], b: list[Term], c_bits: int, scales: Scales, trace: Trace) -> int:
        format = self.accumulator
        terms = terms_of(a, b, self.read_c(c_bits, trace), trace)
        products, c = {name: term for name, term in terms.items() if name != "c"}, terms["c"]
        if any(factor.kind == "nan" for factor in a + b):
            trace.add("special", "a factor is NaN")
            return self.nan or FACTOR_NAN[format]
        special = ieee_special(products, format, self.nan_bits, trace)
        if special == self.nan_bits:  # the products' own NaN outranks one in c
            return self.nan_bits
        if c.kind == "nan":
            trace.add("special", "c is NaN")
            return self.nan or c_bits | format.quiet_bit
        if c.kind == "inf":
            special = ieee_special(terms, format, self.nan_bits, trace)
        if special is not None:
            return special
        return self._rounded(self.finite_sum(products, c, trace), terms.values(), trace)

    def _rounded(self, total: int, terms: Iterable[Term], trace: Trace) -> int:
        """An f16 result is rounded directly. A bf16 result is the upper half of the f32."""
        format = self.accumulator
        if format != F16:
            single = self.round_sum(F32, total, terms, trace)
            if format == BF16 and (wide := exact.decode(F32, single)).kind == "finite":
                round_result(BF16, wide.value, trace, "toward_zero")
            return single >> (F32.bits - format.bits)
        bits = self.round_sum(F16, total, terms, trace)
        if self.saturate and exact.decode(F16, bits).kind == "inf":
            trace.add("saturate", "the result", total, exact.decode(F16, bits - 1).value)
            return bits - 1
        return bits

    @property
    def has_ordinary_route(self) -> bool:
        fits_i32 = (self.depth << (self.fraction_bits + 2)) + (2 << self.c_bits) < 1 << 31
        has_usual_widths = fits_i32 and 8 <= self.fraction_bits <= self.c_bits <= 28
        return self.products_fit_f32 and has_usual_widths and self.rounds_as_processors_do

    def vector_step(self, step: Step) -> Vector:
        format = self.accumulator
        if step.ordinary and format != F16:
            total = self.vector_finite_sum(step, step.decode(format, step.c), step.c_exponent(format, step.c))
            return self._upper_bits((total + 0).bits)  # adding 0 turns -0 into +0
        c = self.c_reading.adjusted(step.decode(format, step.c)).to(step.real)
        total = self.vector_finite_sum(step, c, step.c_exponent(format, step.c))
        finite = minimum(abs(total), F16.largest).with_sign_of(total) if self.saturate else total
        if step.ordinary:
            return where(c.is_finite, self.vector_conform(F16, step.encode(F16, finite), finite, ()), step.c)

        def with_specials() -> Vector:
            products = floats.total([step.product(k) for k in step.ks])  # not finite only if a factor is not
            result = where((products + c).is_finite, finite, products + c)
            bits = where(result.is_nan, self.nan_bits, self._vector_rounded(step, result, c))
            if self.nan:
                return bits
            bits = where(c.is_nan & ~products.is_nan, step.c | format.quiet_bit, bits)
            # Magnitudes cannot cancel, so only a NaN factor makes their sum a NaN.
            magnitudes = floats.total([abs(factor) for k in step.ks for factor in step.factors(k)])
            return where(magnitudes.is_nan, FACTOR_NAN[format], bits)

        return unless_any(~total.is_finite, self._vector_rounded(step, finite, c), with_specials)

    def _vector_rounded(self, step: Step, total: Vector, c: Vector) -> Vector:
        signs = term_signs(step, step.ks, c)
        if self.accumulator == BF16:
            return self._upper_bits(self.vector_round_sum(F32, total, signs))
        return self.vector_round_sum(self.accumulator, total, signs)

    def _upper_bits(self, single: Vector) -> Vector:
        """As many of an f32's as the accumulator has."""
        width = self.accumulator.bits
        return (single >> (F32.bits - width)) & ((1 << width) - 1)


@dataclass(frozen=True, kw_only=True)
class OnesComplementSum(CodedNanSum):
    """Terms whose sign differs from c's are negated without the final +1, zeros included.

    Whatever its parameters, it flushes the subnormals of formats that have f32's exponents.
    """

    def reading(self, format: Format) -> Reading:
        flushes = self.flush_inputs or format.exponent_bits == F32.exponent_bits
        return Reading(format=format, flush="keep_sign" if flushes else "none")

    def finite_sum(self, products: dict[str, Term], c: Term, trace: Trace) -> int:
        live = (p.exponent - self.fraction_bits for p in products.values() if p.significand)
        grid = max([c.exponent - self.c_bits, *live])
        total = 0
        for name, term in (products | {"c": c}).items():
            kept = exact.to_grid(term.value, grid, "toward_zero")
            if term.sign != c.sign:
                kept += term.sign * exact.power(grid)
            if kept or term.value:
                trace.add("align", name, term.value, kept, grid)
            total += kept
        trace.add("sum", "the aligned terms", after=total)
        if self.accumulator == F16:
            return total
        if 0 < abs(exact.to_precision(total, F32.fraction_bits, "nearest_even")) < exact.power(F32.min_exponent):
            trace.add("flush", "the result", total, 0)
            return 0
        return total

    def vector_finite_sum(self, step: Step, c: Vector, c_exponent: Vector) -> Vector:
        grid = maximum(step.top_exponent(step.ks) - self.fraction_bits, c_exponent - self.c_bits)
        scale = floats.power(-grid, step.real).with_sign_of(c)  # so that the terms that oppose c come out negative
        count = floats.whole(c * scale, "toward_zero")
        for k in step.ks:
            term = step.product(k) * scale
            # The missing +1 of the negation: -1 where the sign bit is set, even on a zero.
            borrow = term.bits >> 31 if step.ordinary else minimum(term.like(1).with_sign_of(term), 0)
            count = count + (floats.whole(term, "toward_zero") + borrow)
        total = self.vector_real(step, count) * floats.power(grid, step.real).with_sign_of(c)
        if step.ordinary or self.accumulator == F16:
            return total
        # From here up, rounding to 24 bits gives at least the least normal f32.
        return floats.flush(total, 2.0**F32.min_exponent * (1 - 2.0**-25))


@dataclass(frozen=True, kw_only=True)
class FlooredSum(CodedNanSum):
    """Each product is rounded down within its group, and each group's sum and c are rounded down again."""

    groups: int = number(1, 16, 2, kind="divisor")

    def validate(self) -> None:
        super().validate()
        self.require(self.depth % self.groups == 0, f"cannot cut a depth of {self.depth} into {self.groups} groups")

    @property
    def members(self) -> list[range]:
        return consecutive_groups(self.depth, self.groups)

    def finite_sum(self, products: dict[str, Term], c: Term, trace: Trace) -> int:
        sums = []  # each live group's grid and sum
        for members in self.members:
            live = {f"p{k}": products[f"p{k}"] for k in members if products[f"p{k}"].significand}
            if live:
                grid = max(p.exponent for p in live.values()) - self.fraction_bits
                sums.append((grid, sum(align(name, p.value, grid, "down", trace) for name, p in live.items())))
        grid = max([c.exponent - self.c_bits, *(own for own, _ in sums)])
        # Rounding down would turn a tiny negative c into a whole unit of the grid. It becomes zero instead.
        vanishes = abs(c.value) < exact.power(grid) and grid > self.accumulator.min_exponent
        total = align("c", c.value, grid, "toward_zero" if vanishes else "down", trace)
        total += sum(align(f"group {at}", part, grid, "down", trace) for at, (_, part) in enumerate(sums))
        trace.add("sum", "the groups and c", after=total)
        return total

    def vector_finite_sum(self, step: Step, c: Vector, c_exponent: Vector) -> Vector:
        grids = [step.top_exponent(members) - self.fraction_bits for members in self.members]
        grid = maximum(*grids, c_exponent - self.c_bits)
        c = c * floats.power(-grid, step.real)
        count = floats.whole(where((abs(c) < 1) & (grid > self.accumulator.min_exponent), 0, c), "down")
        for members, own in zip(self.members, grids, strict=True):
            part = floats.total(step.aligned(members, floats.power(-own, step.real), "down"))
            count = count + floats.shift_down(part, grid - own)
        return self.vector_real(step, count) * floats.power(grid, step.real)
