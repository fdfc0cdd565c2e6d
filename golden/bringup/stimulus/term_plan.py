"""A plan says how large each term of a sum is to be. Here it is turned into the bits of factors, scales and c.

    plan.put(plan.is_c, 0, Style.EVEN)                # c is about 1.5
    plan.put(plan.terms == 3, -24, Style.POWER)       # a3 * b3 is half of c's last place in f32, so the sum is a tie
    operands = realise(profile, rng, plan)               # a3 and b3 share the -24 between them; other products are zero

All outputs of a tile follow one plan, with their own signs and significands, so a corner is met by many of them.
Only integers are used: floating-point libraries differ between machines.
"""

from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

from emu import Format
from emu.internal import Factors
from golden.bringup.stimulus.counter_rng import CounterRng, Shape
from golden.bringup.stimulus.unit_profile import UnitProfile, span_of

B_IS_ZERO, A_IS_ZERO, BOTH_ZERO = range(3)  # the ways in which a product is zero


class Style(IntEnum):
    """What a significand looks like."""

    POWER = 0  # 1.000
    RANDOM = 1
    ONES = 2  # 1.111
    NEAR_ONES = 3  # 1.1xx
    NEAR_POWER = 4  # 1.0xx
    SHORT = 5  # 1.xx0
    EVEN = 6  # far from both ends of its binade, and even in the result's precision


class Operands(NamedTuple):
    """Bits. a is [vectors, m, k], b is [vectors, n, k], c is [vectors, m, n]; scales are like their factors."""

    a: np.ndarray
    b: np.ndarray
    c: np.ndarray
    a_scale: np.ndarray | None = None
    b_scale: np.ndarray | None = None

    def factors(self) -> Factors:
        if self.a_scale is None or self.b_scale is None:
            return Factors(self.a, self.b.swapaxes(1, 2))
        block = self.a.shape[2] // self.a_scale.shape[2]
        a_scale, b_scale = np.repeat(self.a_scale, block, axis=2), np.repeat(self.b_scale, block, axis=2)
        return Factors(self.a, self.b.swapaxes(1, 2), a_scale, b_scale.swapaxes(1, 2))


class TermPlan:
    """Arrays [vectors, 1, k + 1]: the products, and then c. Terms start as zeros."""

    def __init__(self, profile: UnitProfile, rng: CounterRng) -> None:
        self.shape = (1, profile.k + 1)
        self.terms = np.arange(profile.k + 1, dtype=np.int32)
        self.is_c, self.is_product = self.terms == profile.k, self.terms < profile.k
        self.live = np.zeros((rng.count, *self.shape), bool)
        self.exponent = np.zeros(self.live.shape, np.int32)  # scales included
        self.style = np.zeros(self.live.shape, np.int32)
        self.negative = rng.chance(50, self.shape)
        self.flipped = rng.chance(50)  # all signs at once
        self.subnormal: Any = False  # where to make a factor subnormal although none need be
        self.mirror: tuple[np.ndarray, np.ndarray] | None = None  # the second product is minus the first
        self.lift: Any = 0  # the part of each product's exponent that is to come from the scales
        self.scale_spread: Any = 0  # how far each block's own scale may stray from that
        self.scale_ones: Any = False  # the scales' significands are all ones
        self.scale_tilt: Any = 0  # each scale of an even block is this much greater, and of an odd block smaller

    def put(self, where: Any, exponent: Any, style: Any, negative: Any = None) -> None:
        """Make these terms live, with this size. Without `negative`, they keep their random signs."""
        self.live = self.live | where
        self.exponent = np.where(where, exponent, self.exponent).astype(np.int32, copy=False)
        self.style = np.where(where, style, self.style)
        if negative is not None:
            self.negative = np.where(where, negative, self.negative)


def encode(format: Format, negative: Any, exponent: np.ndarray, fraction: np.ndarray, live: Any = True) -> np.ndarray:
    """The bits of 1.fraction * 2**exponent, truncated if subnormal, and kept finite."""
    point = format.fraction_bits
    field = np.minimum(exponent, format.max_exponent).astype(fraction.dtype, copy=False) + format.bias
    code = field  # a bare power of two has nothing else
    if point:
        below_normal = np.minimum(np.maximum(1 - field, 0), point + 1)
        significand = (fraction | (1 << point)) >> below_normal
        code = (np.maximum(field - 1, 0) << point) + significand  # the hidden bit carries into the field
    finite = np.minimum(np.maximum(code, 0), format.largest_bits >> format.ignored_bits)
    magnitude = np.where(live, finite, 0)
    return with_sign(format, magnitude.astype(format.bits_dtype) << format.ignored_bits, negative)


def with_sign(format: Format, magnitude: np.ndarray, negative: Any) -> np.ndarray:
    if format.specials == "zero_nan":
        negative = negative & (magnitude != 0)
    return np.asarray(magnitude | negative * format.bits_dtype.type(format.sign_bit))


def _fractions(rng: CounterRng, format: Format, style: np.ndarray, shape: Shape, even_bits: int) -> np.ndarray:
    """An EVEN significand uses its top `even_bits` bits."""
    point = format.fraction_bits
    ones = (1 << point) - 1
    low = 0b11 if point >= 3 else 0b1  # the last bits, in which a value may be near a power of two

    def top(count: int) -> int:
        return ones & ~(ones >> count)

    random = rng.bits(point, shape)
    random_and_set_bits = {
        Style.POWER: (0, 0),
        Style.RANDOM: (ones, 0),
        Style.ONES: (0, ones),
        Style.NEAR_ONES: (low, ones & ~low),
        Style.NEAR_POWER: (low, 0),
        Style.SHORT: (top(2), 0),
        Style.EVEN: (top(even_bits) & ~top(2), top(min(even_bits, 1))),
    }
    free, forced = np.array([random_and_set_bits[each] for each in Style], random.dtype).T
    return np.asarray(random & free[style] | forced[style])


def _a_exponents(rng: CounterRng, a: Format, b: Format, product: np.ndarray, subnormal: Any) -> np.ndarray:
    """A's share of each product's exponent. Both factors are normal if they can be, unless asked otherwise."""
    shape = product.shape[1:]
    least = np.maximum(span_of(a).low, product - b.max_exponent)
    most = np.minimum(a.max_exponent, product - span_of(b).low)
    # The shares at which a, and at which b, is the least normal value.
    a_edge, b_edge = np.full_like(product, a.min_exponent), product - b.min_exponent
    lower, upper = np.minimum(a_edge, b_edge), np.maximum(a_edge, b_edge)
    share = rng.between(np.maximum(lower, least), np.minimum(upper, most), shape)
    if subnormal is False:
        return share
    below = rng.between(1, max(a.fraction_bits, b.fraction_bits), shape)
    forced = np.where(rng.chance(50, shape), a_edge - below, b_edge + below)
    return np.where(subnormal, np.clip(forced, least, most), share)


class _SidePlan(NamedTuple):
    """What one factor of each product is to be."""

    negative: np.ndarray
    exponent: np.ndarray
    style: np.ndarray
    live: np.ndarray


class _Side(NamedTuple):
    """Rows of A or columns of B, with what each did to the plan as a whole, which c must follow."""

    bits: np.ndarray
    flipped: np.ndarray
    shift: np.ndarray


def _side(rng: CounterRng, format: Format, lines: int, plan: _SidePlan, *, even_bits: int, strays_every: int) -> _Side:
    """`lines` rows of A or columns of B that follow one plan. In every `strays_every`-th, single factors stray."""
    negative, exponent, style, live = plan
    shape = (lines, exponent.shape[2])
    flipped, shift = np.zeros((1, 1, 1), bool), np.zeros((1, 1, 1), np.int32)
    if lines > 1:  # some lines stray from the plan, to meet its neighbours
        line = np.arange(lines)[:, None]
        flipped = rng.chance(50, (lines, 1))
        shift = np.where(line % 4 == 2, rng.between(-2, 2, (lines, 1)), 0)
        strays = line % strays_every == strays_every - 1
        exponent = exponent + shift + np.where(strays, rng.pick([-1, 0, 0, 0, 0, 1], shape), 0)
        style = np.where(strays & rng.chance(30, shape), rng.between(0, len(Style) - 1, shape), style)
    fraction = _fractions(rng, format, style, shape, even_bits)
    return _Side(encode(format, negative ^ flipped, exponent, fraction, live), flipped, shift)


def realise(profile: UnitProfile, rng: CounterRng, plan: TermPlan) -> Operands:
    a_format, b_format, c_format = (operand.format for operand in (profile.op.a, profile.op.b, profile.op.c))
    along_k = (1, profile.k)
    negative = plan.negative ^ plan.flipped
    wanted, style = plan.exponent[..., :-1] - plan.lift, plan.style[..., :-1]
    live = plan.live[..., :-1] & (wanted >= profile.products.low)
    # A zero product keeps a factor of any size, which must have no say in the alignment.
    product = np.where(live, np.minimum(wanted, profile.products.high), rng.between(*profile.products, along_k))
    style = np.where(live, style, Style.RANDOM)
    zeroed = np.where(rng.chance(40), BOTH_ZERO, rng.between(B_IS_ZERO, BOTH_ZERO, along_k))
    b_negative = rng.chance(50, along_k)
    share = _a_exponents(rng, a_format, b_format, product, plan.subnormal)
    a_plan = _SidePlan(negative[..., :-1] ^ b_negative, share, style, live | (zeroed == B_IS_ZERO))
    b_plan = _SidePlan(b_negative, product - share, style, live | (zeroed == A_IS_ZERO))
    a = _side(rng, a_format, profile.m, a_plan, even_bits=min(profile.precision - 1, 4), strays_every=2)
    b = _side(rng, b_format, profile.n, b_plan, even_bits=0, strays_every=4)
    if plan.mirror:
        _mirror(a.bits, a_format, *plan.mirror, negate=True)
        _mirror(b.bits, b_format, *plan.mirror, negate=False)
    c = encode(
        c_format,
        negative[..., -1:] ^ a.flipped ^ b.flipped.swapaxes(1, 2),
        plan.exponent[..., -1:] + a.shift + b.shift.swapaxes(1, 2),
        _fractions(rng, c_format, plan.style[..., -1:], (profile.m, profile.n), profile.precision - 1),
        plan.live[..., -1:],
    )
    block_scales = scales(profile, rng, plan.lift, plan.scale_spread, plan.scale_ones, plan.scale_tilt)
    return Operands(a.bits, b.bits, c, *block_scales)


def _mirror(bits: np.ndarray, format: Format, source: np.ndarray, copy: np.ndarray, negate: bool) -> None:
    """In each vector, copy the factor at k = `source` to k = `copy`. A `source` past the last product means none."""
    vectors = np.flatnonzero(source < bits.shape[2])
    values = bits[vectors, :, source.ravel()[vectors]]
    if negate:
        values = with_sign(format, values & (format.sign_bit - 1), values < format.sign_bit)
    bits[vectors, :, copy.ravel()[vectors]] = values


def scales(
    profile: UnitProfile, rng: CounterRng, lift: Any, spread: Any, ones: Any = False, tilt: Any = 0
) -> list[np.ndarray]:
    """A's and B's scales, if there are any, whose exponents add up to `lift`, give or take `spread` each."""
    format = profile.scale_format
    if not format:
        return []
    low, high = span_of(format)
    share = rng.between(np.maximum(low, lift - high), np.minimum(high, lift - low))
    share = np.where(rng.chance(70), lift // 2, share)
    found = []
    for lines, exponent in ((profile.m, share), (profile.n, lift - share)):
        shape = (lines, profile.scale_count)
        # A walk in steps that are never a whole turn, so that neighbouring blocks never share a scale.
        walk = np.cumsum(rng.between(1, 2 * spread, shape), axis=2) + rng.between(0, 2 * spread, (lines, 1))
        is_even_block = np.arange(profile.scale_count) % 2 == 0
        tilted = exponent + np.where(is_even_block, tilt, -tilt).astype(np.int32)
        own = np.maximum(tilted + walk % (2 * spread + 1) - spread, low)
        fraction = np.where(spread > 0, rng.bits(format.fraction_bits, shape), 0)
        fraction = np.where(ones, (1 << format.fraction_bits) - 1, fraction)
        found.append(encode(format, False, own, fraction))
    return found
