"""Align to the largest exponent, truncate, add. See docs/hardware/nvidia.md.

With fraction_bits = 3, the terms 1.5 and 0.21875 are aligned to the exponent 0 and cut to multiples of 2**-3. That
leaves 1.5 and 0.125, so their sum is 1.625. Only then is it rounded to the accumulator's format.
"""

from dataclasses import dataclass, replace
from typing import ClassVar

from emu.arithmetic import exact, floats
from emu.arithmetic.exact import Term
from emu.arithmetic.family import Scales, align, ieee_special, round_result, terms_of
from emu.arithmetic.float_family import FloatFamily, rounding_field, term_signs
from emu.arithmetic.parameters import FRACTION_BITS, Datapath, choice, number
from emu.arithmetic.reading import Reading
from emu.arithmetic.step import Step
from emu.arithmetic.trace import Trace
from emu.compiled.vector import Rounding, Vector, maximum, where
from emu.formats import BF16, F16, F32, Format


@dataclass(frozen=True, kw_only=True)
class TruncatingSum(FloatFamily):
    fraction_bits: int = number(1, 300, wording=FRACTION_BITS)
    floor: int = number(-300, 127, -300, wording="aligns to an exponent of at least {new}, not {old}")
    alignment: Rounding = choice(Rounding, "toward_zero", wording="cuts each term with the rounding {new}, not {old}")
    rounding: Rounding = rounding_field("toward_zero")
    result_bits: int | None = number(
        1, 23, None, wording="keeps {new} fraction bits in the result, not {old}", none_means="kept_bits"
    )

    accumulators: ClassVar[tuple[Format, ...]] = (F32, F16, BF16)

    def validate(self) -> None:
        self.require(self.kept_bits <= self.accumulator.fraction_bits, f"has more result_bits than {self.accumulator}")

    @property
    def kept_bits(self) -> int:
        return self.result_bits or self.accumulator.fraction_bits

    @property
    def usual_nan(self) -> int:
        return self.accumulator.sign_bit - 1

    @property
    def datapath(self) -> Datapath:
        return Datapath(
            term_widths=(self.fraction_bits,),
            result_bits=self.result_bits,
            aligns_terms=True,
            rounds_one_way=self.rounds_one_way,
            floor=self.floor,
        )

    def define(self, a: list[Term], b: list[Term], c_bits: int, scales: Scales, trace: Trace) -> int:
        return self.add(terms_of(a, b, self.read_c(c_bits, trace), trace), trace)

    def add(self, terms: dict[str, Term], trace: Trace) -> int:
        special = ieee_special(terms, self.accumulator, self.nan_bits, trace)
        if special is not None:
            return special
        # A zero must not raise the alignment.
        top = max([self.floor, *(term.exponent for term in terms.values() if term.significand)])
        grid = top - self.fraction_bits
        total = sum(align(name, term.value, grid, self.alignment, trace) for name, term in terms.items())
        trace.add("sum", "the aligned terms", after=total)
        return self.round_sum(self.accumulator, total, terms.values(), trace, self.kept_bits)

    @property
    def has_ordinary_route(self) -> bool:
        # Aligned terms must fit an i32. An f32 sum ignores the floor, so that must lie below every ordinary term.
        has_usual_floor = self.accumulator == F16 or (self.accumulator == F32 and self.floor < -100)
        return self.products_fit_f32 and 8 <= self.fraction_bits <= 28 and has_usual_floor and self.zero_sign != "ieee"

    @property
    def only_truncates(self) -> bool:
        """Its terms, and their sum into an f32."""
        return self.accumulator == F32 and self.alignment == self.rounding == "toward_zero"

    def vector_step(self, step: Step) -> Vector:
        return self.vector_add(step, list(step.ks), step.c)

    def vector_add(self, step: Step, ks: list[int], c_bits: Vector) -> Vector:
        format = self.accumulator
        c = self.c_reading.adjusted(step.decode(format, c_bits)).to(step.real)
        if step.ordinary and self.only_truncates:
            return floats.cut(step.truncated_total(ks, c, self.fraction_bits), self.kept_bits, "toward_zero").bits
        if step.ordinary and format == F32:  # no term is as low as the floor, or as the exponent of a zero c
            top = maximum(step.top_exponent(ks), step.c_exponent(format, c_bits))
        else:
            top = maximum(step.top_exponent(ks), where(c == 0, self.floor, step.c_exponent(format, c_bits)), self.floor)
        bits = self.fraction_bits + 2  # of an aligned term, since a product of two significands is below 4
        if self.alignment != "toward_zero":
            bits += 1  # it may be rounded up to 4
        total = step.aligned_total(ks, c, top - self.fraction_bits, self.alignment, bits)
        if step.ordinary and format == F16:
            total = where(c.is_finite, total, c.to("f64"))
        result = self.vector_round_sum(format, total, term_signs(step, ks, c), self.kept_bits)
        return where(total.is_nan, self.nan_bits, result)


@dataclass(frozen=True, kw_only=True)
class WidenedSum(TruncatingSum):
    """Narrow inputs run as f16, in two truncating steps from zero, and c is added last by one IEEE addition.

    The parameters describe the two steps. The last addition rounds to nearest even and flushes nothing.
    """

    run: int = number(1, 64, 2, kind="divisor")  # the two steps take this many consecutive k in turn

    def validate(self) -> None:
        super().validate()
        self.require(self.depth >= 2 * self.run, f"needs a depth of at least 2 * run, but has {self.depth}")

    def takes(self, format: Format) -> bool:
        return super().takes(format) and format.bits <= 8 and format.min_exponent >= F16.min_exponent

    def reading(self, format: Format) -> Reading:
        return replace(super().reading(format), min_exponent=F16.min_exponent)

    @property
    def halves(self) -> list[list[int]]:
        return [[k for k in range(self.depth) if k // self.run % 2 == half] for half in (0, 1)]

    @property
    def _neutral_zero(self) -> int:
        """The zero to start from, which has no say in the sign of a zero sum."""
        return self.accumulator.sign_bit if self.zero_sign == "ieee" and self.rounding != "down" else 0

    def define(self, a: list[Term], b: list[Term], c_bits: int, scales: Scales, trace: Trace) -> int:
        format = self.accumulator
        terms = terms_of(a, b, exact.decode(format, c_bits), trace)
        partial = exact.decode(format, self._neutral_zero)
        for half in self.halves:
            addends = {f"p{k}": terms[f"p{k}"] for k in half} | {"the sum": partial}
            partial = self.c_reading.term(self.add(addends, trace))
        special = ieee_special({"the sum": partial, "c": terms["c"]}, format, self.nan_bits, trace)
        if special is not None:
            return special
        total = partial.value + terms["c"].value
        trace.add("sum", "the sum and c", after=total)
        if not total and partial.sign == terms["c"].sign == -1:
            return format.sign_bit
        return round_result(format, total, trace)

    def vector_step(self, step: Step) -> Vector:
        format = self.accumulator
        partial = step.c.like(self._neutral_zero)
        for half in self.halves:
            partial = self.vector_add(step, half, partial)
        # An f32 addition is wide enough that rounding it again to 16 bits is the same as rounding once.
        total = self.c_reading.value(partial) + floats.decode(format, step.c)
        return where(total.is_nan, self.nan_bits, floats.encode(format, total))
