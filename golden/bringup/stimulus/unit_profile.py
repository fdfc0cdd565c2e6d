"""What the stimulus needs to know of a unit in order to reach its corners."""

from dataclasses import dataclass, fields
from functools import cached_property
from typing import NamedTuple

from emu import Format, Instruction
from emu.arithmetic import Family
from emu.arithmetic.wrapping import PAIR_BITS
from emu.formats import F32


class Span(NamedTuple):
    """Exponents, both ends included."""

    low: int
    high: int


def span_of(*formats: Format) -> Span:
    """The exponents of the least and the greatest product of one non-zero element of each format."""
    lows = (format.min_exponent - (format.fraction_bits or 1) for format in formats)  # e8m0 has one binade more
    return Span(sum(lows), sum(format.max_exponent for format in formats))


@dataclass(frozen=True)
class Aim:
    """Vectors of m x n outputs with k products each. A dot product is a vector with m = n = 1."""

    op: Instruction
    m: int
    n: int
    k: int

    @property
    def depth(self) -> int:
        return int(self.op.arithmetic.depth)

    @property
    def scale_format(self) -> Format | None:
        return self.op.a_scale.format if self.op.a_scale else None

    @property
    def scale_count(self) -> int:
        """Scales along k."""
        assert self.op.scale_block
        return -(-self.k // (self.op.scale_block * self.op.stored_k // self.op.k))

    @cached_property
    def products(self) -> Span:
        return span_of(self.op.a.format, self.op.b.format)

    @cached_property
    def lifts(self) -> Span:
        """What the two scales can add to a product's exponent."""
        return span_of(self.scale_format, self.scale_format) if self.scale_format else Span(0, 0)

    @cached_property
    def reach(self) -> Span:
        """Of scaled products."""
        return Span(self.products.low + self.lifts.low, self.products.high + self.lifts.high)

    @cached_property
    def results(self) -> Span:
        return span_of(self.op.c.format)

    @cached_property
    def parameters(self) -> dict[str, object]:
        """Empty for a user's own object, which is aimed at by its formats alone."""
        unit = self.op.arithmetic
        return {each.name: getattr(unit, each.name) for each in fields(unit)} if isinstance(unit, Family) else {}

    def _number(self, name: str) -> int | None:
        value = self.parameters.get(name)
        return value if isinstance(value, int) else None

    @cached_property
    def precision(self) -> int:
        """Fraction bits of the result."""
        return self._number("result_bits") or self.op.c.format.fraction_bits

    @cached_property
    def precisions(self) -> list[int]:
        """Where a sum may be rounded: a narrow result often passes through f32."""
        return [self.precision] + [F32.fraction_bits] * (self.op.c.format.fraction_bits < F32.fraction_bits)

    @cached_property
    def widths(self) -> list[int]:
        """The distances below the largest term at which the unit stops keeping bits."""
        names = ("fraction_bits", "merge_bits", "c_bits", "sum_bits", "total_bits", "drops_c_past")
        own = {width for name in names if (width := self._number(name))}
        if self.parameters.get("packing") == "pair":
            own |= {PAIR_BITS - 1, PAIR_BITS}
        working = max(self.precisions)
        return sorted(own or {self.precision + 2, working, working + 1, working + 2, working + 4})

    @cached_property
    def far_widths(self) -> list[int]:
        """Those that a bit shows by tipping the last rounding. The farthest are hardest, so they count twice."""
        far = [width for width in self.widths if width >= self.precision] or self.widths
        return far + [width for width in far if width > max(self.precisions) + 2]

    @property
    def headroom(self) -> int:
        """How much greater than a product's exponent is that of the addend which a first stage makes of it."""
        return {"pair": 1, "quad": 3}.get(str(self.parameters.get("packing")), 0)

    @property
    def least_exponent(self) -> int:
        """The least that the unit's exponents can be before they wrap, or else that scaled products can be."""
        wraps = self.parameters.get("exponents_wrap")
        return max(self.op.arithmetic.floor - self.headroom, self.reach.low) if wraps else self.reach.low

    @cached_property
    def floor(self) -> int | None:
        """The least exponent that terms are aligned to, if the products can all lie below it."""
        floor = self._number("floor")
        return floor if floor is not None and floor > max(self.reach.low, self.results.low - 8) else None

    @property
    def truncates(self) -> bool:
        return self.parameters.get("rounding") in ("toward_zero", "down", "up")
