"""Exact integer sums."""

from dataclasses import dataclass

from emu.arithmetic import exact
from emu.arithmetic.exact import Term
from emu.arithmetic.family import Family, Scales, terms_of
from emu.arithmetic.parameters import Datapath, format_field, saturation_switch
from emu.arithmetic.step import Step
from emu.arithmetic.trace import Trace
from emu.compiled.vector import Vector, fma, where
from emu.formats import S32, Format


@dataclass(frozen=True, kw_only=True)
class IntegerSum(Family):
    accumulator: Format = format_field(S32)
    saturate: bool = saturation_switch()  # after every step; otherwise the sum wraps

    accumulators = (S32,)

    @property
    def datapath(self) -> Datapath:
        return Datapath(saturates=self.saturate)

    @property
    def registers_wide(self) -> int:
        return 8

    def takes(self, format: Format) -> bool:
        return not format.is_float and format.bits <= 8

    def define(self, a: list[Term], b: list[Term], c_bits: int, scales: Scales, trace: Trace) -> int:
        total = sum(term.value for term in terms_of(a, b, exact.decode(S32, c_bits), trace).values())
        trace.add("sum", "the products and c", after=total)
        limit, one = exact.power(31), exact.power(0)
        saturated = min(max(total, -limit), limit - one)
        wrapped = (total + limit) % (2 * limit) - limit
        kept = saturated if self.saturate else wrapped
        if kept != total:
            trace.add("saturate" if self.saturate else "wrap", "the result", total, kept)
        return (kept // one) & 0xFFFFFFFF

    def vector_step(self, step: Step) -> Vector:
        # 128 products of 8-bit numbers stay below 2**24, so the float multiply-add units sum them exactly.
        products = step.factors(0)[0].like(0)
        for k in step.ks:
            products = fma(*step.factors(k), products)
        addend = products.to("i32")
        total = step.c + addend
        if not self.saturate:
            return total
        overflowed = ((total ^ step.c) & (total ^ addend)) < 0  # the sum's sign is that of neither operand
        limit = (step.c >> 31) ^ 0x7FFFFFFF  # the one with c's sign
        return where(overflowed, limit, total)
