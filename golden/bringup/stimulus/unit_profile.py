"""What the stimulus needs to know of a unit in order to reach its corners."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from emu import Format, Instruction
from emu.arithmetic import Family
from emu.formats import F32
from emu.integers import ceil_div
from emu.internal import datapath_of

FLOOR_REACH = 8  # a floor further than this below the least result no longer shows in any result


class Span(NamedTuple):
    """Exponents, both ends included."""

    low: int
    high: int


def span_of(*formats: Format) -> Span:
    """The exponents of the least and the greatest product of one non-zero element of each format."""
    lows = (format.min_exponent - (format.fraction_bits or 1) for format in formats)  # e8m0 has one binade more
    return Span(sum(lows), sum(format.max_exponent for format in formats))


def products_per_scale(op: Instruction) -> int:
    """Fewer than `scale_block` in a sparse instruction, which stores only some of A."""
    assert op.scale_block
    return op.scale_block * op.stored_k // op.k


@dataclass(frozen=True)
class UnitProfile:
    """Vectors of m x n outputs with k products each. A dot product is a vector with m = n = 1."""

    op: Instruction
    m: int
    n: int
    k: int
    suspect: Family | None = None  # a unit to aim at in place of the instruction's own
    possible_widths: tuple[int, ...] = ()  # to aim at in place of that unit's, if those are not known

    @classmethod
    def of_one_step(cls, op: Instruction) -> "UnitProfile":
        return cls(op, 1, 1, op.arithmetic.depth)

    @property
    def depth(self) -> int:
        return int((self.suspect or self.op.arithmetic).depth)

    @property
    def scale_format(self) -> Format | None:
        return self.op.a_scale.format if self.op.a_scale else None

    @property
    def scale_count(self) -> int:
        """Scales along k."""
        return int(ceil_div(self.k, products_per_scale(self.op)))

    @property
    def cuts_whole_blocks(self) -> bool:
        """Whether one step aligns the sums of several scale blocks, so that only scales can set terms far apart."""
        return bool(self.scale_format) and self.datapath.floor is not None and self.depth > products_per_scale(self.op)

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
    def datapath(self) -> Any:
        """It says nothing of a user's own object, which is aimed at by its formats alone."""
        return datapath_of(self.suspect or self.op.arithmetic)

    @cached_property
    def precision(self) -> int:
        """Fraction bits of the result."""
        return int(self.datapath.result_bits or self.op.c.format.fraction_bits)

    @cached_property
    def precisions(self) -> list[int]:
        """Where a sum may be rounded: a narrow result often passes through f32."""
        if self.op.c.format.fraction_bits < F32.fraction_bits:
            return [self.precision, F32.fraction_bits]
        return [self.precision]

    @cached_property
    def widths(self) -> list[int]:
        """The distances below the largest term at which the unit stops keeping bits."""
        if self.possible_widths:
            return list(self.possible_widths)
        if stated := {*self.datapath.term_widths, *self.datapath.other_widths}:
            return sorted(stated)
        working = max(self.precisions)  # an IEEE adder's last place, and its guard, round and sticky bits
        return sorted({self.precision + 2, working, working + 1, working + 2, working + 4})

    @cached_property
    def far_widths(self) -> list[int]:
        """Those that a bit shows by tipping the last rounding. The farthest are hardest, so they count twice."""
        far = [width for width in self.widths if width >= self.precision] or self.widths
        return far + [width for width in far if width > max(self.precisions) + 2]

    @property
    def least_exponent(self) -> int:
        """The least that the unit's exponents can be before they wrap, or else that scaled products can be."""
        wraps_below = self.datapath.wraps_below
        return self.reach.low if wraps_below is None else int(max(wraps_below, self.reach.low))

    @cached_property
    def floor(self) -> int | None:
        """The least exponent that terms are aligned to, if the products can all lie below it."""
        floor = self.datapath.floor
        if floor is None or floor <= max(self.reach.low, self.results.low - FLOOR_REACH):
            return None
        return int(floor)
