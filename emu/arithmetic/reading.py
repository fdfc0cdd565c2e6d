"""How a unit reads its inputs, plainly and compiled."""

from dataclasses import dataclass
from typing import Literal

from emu.arithmetic import exact, floats
from emu.arithmetic.exact import Term
from emu.compiled.vector import Vector, maximum, where
from emu.formats import F32, Format

Flush = Literal["none", "keep_sign", "positive"]
DEAD = -2000  # the exponent given to a zero, so that no product with it can be the largest


@dataclass(frozen=True, kw_only=True)
class Reading:
    format: Format
    flush: Flush = "none"  # keep_sign: subnormals become zeros. positive: they, and -0, become +0
    subnormal_shift: int = 0  # subnormals are read 2**shift times too large
    min_exponent: int | None = None  # of a wider format that the input goes through, which normalises subnormals
    zeros_are_dead: bool = True  # compiled path only: otherwise a zero has the least exponent, as a subnormal does

    def term(self, bits: int) -> Term:
        term = exact.decode(self.format, bits)
        if not self.format.is_float or not (term.is_subnormal or term.is_zero):
            return term
        if self.flush != "none":
            return term._replace(sign=1 if self.flush == "positive" else term.sign, significand=0)
        if self.min_exponent is not None and term.significand:
            shift = min(term.point + 1 - term.significand.bit_length(), term.exponent - self.min_exponent)
            return term._replace(significand=term.significand << shift, exponent=term.exponent - shift)
        return term._replace(significand=term.significand << self.subnormal_shift)

    def value(self, bits: Vector) -> Vector:
        return self.adjusted(floats.decode(self.format, bits))

    def adjusted(self, value: Vector) -> Vector:
        """What the unit makes of an exact value: only subnormals and -0 can change."""
        if not self.format.is_float:
            return value
        smallest = 2.0**self.format.min_exponent
        if self.flush == "keep_sign":
            return floats.flush(value, smallest)
        if self.flush == "positive":
            return where(abs(value) < smallest, 0, value)
        if self.subnormal_shift:
            return where(abs(value) < smallest, value * 2.0**self.subnormal_shift, value)
        return value

    def exponent(self, value: Vector) -> Vector:
        """The exponent that goes with an f32 from `value`; for an integer format, the number itself."""
        if not self.format.is_float:
            return value.to("i32")
        lowest = self.format.min_exponent if self.min_exponent is None else self.min_exponent
        exponent = maximum((abs(value).bits >> F32.point) - F32.bias, lowest)
        return where(value == 0, DEAD, exponent) if self.zeros_are_dead else exponent
