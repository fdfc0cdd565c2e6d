"""The exact sum, rounded once. See docs/hardware/amd.md."""

from dataclasses import dataclass

from emu.arithmetic import floats
from emu.arithmetic.exact import Term
from emu.arithmetic.family import Scales, ieee_special, terms_of
from emu.arithmetic.float_family import FloatFamily, ZeroSign, term_signs, zero_sign_field
from emu.arithmetic.parameters import Datapath
from emu.arithmetic.step import Step
from emu.arithmetic.trace import Trace
from emu.compiled.vector import Vector, where
from emu.formats import BF16, F16, F32


@dataclass(frozen=True, kw_only=True)
class ExactSum(FloatFamily):
    zero_sign: ZeroSign = zero_sign_field("underflow")

    accumulators = (F32, F16, BF16)

    @property
    def datapath(self) -> Datapath:
        return Datapath(rounds_one_way=self.rounds_one_way)

    @property
    def registers_wide(self) -> int:
        return 2

    def define(self, a: list[Term], b: list[Term], c_bits: int, scales: Scales, trace: Trace) -> int:
        terms = terms_of(a, b, self.read_c(c_bits, trace), trace)
        special = ieee_special(terms, self.accumulator, self.nan_bits, trace)
        if special is not None:
            return special
        total = sum(term.value for term in terms.values())
        trace.add("sum", "the products and c", after=total)
        return self.round_sum(self.accumulator, total, terms.values(), trace)

    def vector_step(self, step: Step) -> Vector:
        c = self.c_reading.value(step.c)
        total = floats.odd_total([*map(step.product, step.ks), c.to("f64")])
        bits = self.vector_round_sum(self.accumulator, total, term_signs(step, step.ks, c))
        return where(total.is_nan, self.nan_bits, bits)
