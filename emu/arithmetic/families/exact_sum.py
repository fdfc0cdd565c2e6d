"""The exact sum, rounded once. See docs/amd.md."""

from dataclasses import dataclass

from emu.arithmetic import exact, floats
from emu.arithmetic.exact import Term
from emu.arithmetic.family import Family, Scales, ieee_special, round_result, terms_of
from emu.arithmetic.parameters import ROUNDING, Datapath, choice
from emu.arithmetic.step import Step
from emu.arithmetic.trace import Trace
from emu.compiled.vector import Rounding, Vector, where
from emu.formats import BF16, F16, F32


@dataclass(frozen=True, kw_only=True)
class ExactSum(Family):
    """An exact zero is +0, and a negative sum that underflows is -0."""

    rounding: Rounding = choice(Rounding, "nearest_even", wording=ROUNDING)

    accumulators = (F32, F16, BF16)

    @property
    def datapath(self) -> Datapath:
        return Datapath(rounds_one_way=self.rounding not in exact.TO_NEAREST)

    @property
    def registers_wide(self) -> int:
        return 2

    @property
    def nan_bits(self) -> int:
        return self.accumulator.sign_bit | self.accumulator.exponent_mask | self.accumulator.quiet_bit

    def define(self, a: list[Term], b: list[Term], c_bits: int, scales: Scales, trace: Trace) -> int:
        terms = terms_of(a, b, exact.decode(self.accumulator, c_bits), trace)
        special = ieee_special(terms, self.accumulator, self.nan_bits, trace)
        if special is not None:
            return special
        total = sum(term.value for term in terms.values())
        trace.add("sum", "the products and c", after=total)
        return round_result(self.accumulator, total, trace, self.rounding)

    def vector_step(self, step: Step) -> Vector:
        format = self.accumulator
        terms = [*map(step.product, step.ks), floats.decode(format, step.c).to("f64")]
        total = floats.odd_total(terms) + 0  # adding 0 turns -0 into +0
        if self.rounding != "nearest_even":
            total = floats.to_precision(total, format.fraction_bits, self.rounding, format.min_exponent)
        return where(total.is_nan, self.nan_bits, floats.encode(format, total))
