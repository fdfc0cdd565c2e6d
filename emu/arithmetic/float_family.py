"""The conventions that every floating-point family takes: rounding, overflow, NaN, the sign of zero, and flushing.

A family works out its sum in its own way, and ends in `round_sum`, whose twin is `vector_round_sum`. One that rounds
in its own way too ends in `conform` and `vector_conform`, which apply the other conventions to the rounded bits.
"""

import operator
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any, Literal

from emu.arithmetic import exact, floats
from emu.arithmetic.exact import Term
from emu.arithmetic.family import Family, read, round_result
from emu.arithmetic.parameters import ROUNDING, choice, nan_field, switch
from emu.arithmetic.reading import Reading
from emu.arithmetic.step import Step
from emu.arithmetic.trace import Trace
from emu.compiled.vector import Rounding, Vector, where
from emu.formats import Format

# positive: every zero is +0. underflow: an exact zero is +0, and a sum that is too small keeps its sign.
# ieee: likewise, but an exact zero is -0 if every term is negative or, when rounding down, if any is.
ZeroSign = Literal["positive", "underflow", "ieee"]
# inf: past the largest value lies Inf. ieee: unless the rounding is toward zero on that side.
Overflow = Literal["inf", "ieee"]

ZERO_SIGN_WORDING = {
    "positive": "gives +0 where the model gives -0",
    "underflow": "gives -0 only for a negative sum that underflows",
    "ieee": "gives zeros the signs that IEEE 754 does",
}
OVERFLOW_WORDING = {
    "inf": "overflows to Inf in every rounding",
    "ieee": "overflows to the largest finite value when it rounds toward zero, as IEEE 754 does",
}
INWARD_SIGNS = {"toward_zero": (1, -1), "down": (1,), "up": (-1,)}  # of the sums that a rounding moves toward zero


def rounding_field(default: Rounding) -> Any:
    return choice(Rounding, default, wording=ROUNDING)


def zero_sign_field(default: ZeroSign) -> Any:
    return choice(ZeroSign, default, wording_for=ZERO_SIGN_WORDING)


def flush_result_field(default: bool) -> Any:
    return switch(on="flushes subnormal results to zero", off="keeps subnormal results", default=default)


@dataclass(frozen=True, kw_only=True)
class FloatFamily(Family):
    rounding: Rounding = rounding_field("nearest_even")
    overflow: Overflow = choice(Overflow, "inf", wording_for=OVERFLOW_WORDING)
    zero_sign: ZeroSign = zero_sign_field("positive")
    flush_inputs: bool = switch(on="reads subnormal inputs as zero", off="keeps subnormal inputs")  # c too
    flush_result: bool = flush_result_field(False)
    nan: int | None = nan_field(64)

    def __post_init__(self) -> None:
        super().__post_init__()
        is_nan = exact.is_nan(self.accumulator.ieee_like(), self.nan_bits)
        self.require(is_nan, f"has nan={self.nan_bits:#x}, which is no {self.accumulator} NaN")

    @property
    def usual_nan(self) -> int:
        """Unless `nan` is given: negative and quiet, with no payload."""
        return self.accumulator.sign_bit | self.accumulator.exponent_mask | self.accumulator.quiet_bit

    @property
    def nan_bits(self) -> int:
        return self.usual_nan if self.nan is None else self.nan

    @property
    def rounds_one_way(self) -> bool:
        return self.rounding not in exact.TO_NEAREST

    @property
    def rounds_as_processors_do(self) -> bool:
        """Whether an ordinary sum, which neither overflows nor underflows, may be converted to f32 and have 0 added."""
        return self.rounding == "nearest_even" and self.zero_sign != "ieee"

    def reading(self, format: Format) -> Reading:
        return Reading(format=format, flush="keep_sign" if self.flush_inputs else "none")

    @cached_property
    def c_reading(self) -> Reading:
        return FloatFamily.reading(self, self.accumulator)

    def read_c(self, c_bits: int, trace: Trace) -> Term:
        return read(self.c_reading, c_bits, "c", trace)

    def round_sum(self, format: Format, total: int, terms: Iterable[Term], trace: Trace, kept: int = 0) -> int:
        """The bits of the finite sum of these terms. `kept` counts its fraction bits, if fewer than the format's."""
        bits = round_result(format, total, trace, self.rounding, kept or format.fraction_bits)
        return self.conform(format, bits, total, terms, trace, kept)

    def conform(self, format: Format, bits: int, total: int, terms: Iterable[Term], trace: Trace, kept: int = 0) -> int:
        """`bits` is `total` rounded, with its sign even if it became zero."""
        if not total:
            return format.sign_bit if self.zero_is_negative([term.sign for term in terms]) else 0
        result = exact.decode(format, bits)
        if result.kind == "inf" and result.sign in self._bounded_signs:
            bits -= _last_place(format, kept)
            trace.add("saturate", "the result", total, exact.decode(format, bits).value)
        if self.flush_result and result.is_subnormal:
            trace.add("flush", "the result", result.value, 0)
            bits &= format.sign_bit
        return exact.unsigned_zero(format, bits) if self.zero_sign == "positive" else bits

    def zero_is_negative(self, signs: Collection[int]) -> bool:
        """For terms of these signs whose sum is exactly zero."""
        if self.zero_sign != "ieee":
            return False
        return -1 in signs if self.rounding == "down" else 1 not in signs

    @property
    def _bounded_signs(self) -> tuple[int, ...]:
        """Of the sums that overflow to the largest finite value."""
        return INWARD_SIGNS.get(self.rounding, ()) if self.overflow == "ieee" else ()

    def vector_round_sum(self, format: Format, total: Vector, signs: Iterable[Vector], kept: int = 0) -> Vector:
        """From an f64 (or an f32, to nearest even) and `term_signs`. The caller deals with NaN."""
        rounded, fraction_bits = total, kept or format.fraction_bits
        if self.rounding != "nearest_even" or fraction_bits != format.fraction_bits:
            rounded = floats.to_precision(total, fraction_bits, self.rounding, format.min_exponent)
        return self.vector_conform(format, floats.encode(format, rounded), total, signs, kept)

    def vector_conform(
        self, format: Format, bits: Vector, total: Vector, signs: Iterable[Vector], kept: int = 0
    ) -> Vector:
        for sign in self._bounded_signs:
            overflowed = (bits == exact.infinity(format, sign)) & total.is_finite
            bits = where(overflowed, bits - _last_place(format, kept), bits)
        if self.flush_result:
            bits = where((bits & format.exponent_mask) == 0, bits & format.sign_bit, bits)
        if self.zero_sign == "positive":
            return floats.unsigned_zero(format, bits)
        if self.zero_sign == "underflow":
            return where(total == 0, 0, bits)
        is_negative = reduce(operator.or_ if self.rounding == "down" else operator.and_, signs)
        return where(total == 0, where(is_negative, bits.like(format.sign_bit), 0), bits)


def term_signs(step: Step, ks: Iterable[int], c: Vector) -> Iterable[Vector]:
    """Whether each product, and then c, is negative or -0. Nothing is emitted unless they are asked for."""
    for k in ks:
        a, b = step.factors(k)
        yield (a.bits ^ b.bits) < 0
    yield c.bits < 0


def _last_place(format: Format, kept: int) -> int:
    """The bit of an encoding that is the last one kept."""
    return 1 << (format.point - (kept or format.fraction_bits))
