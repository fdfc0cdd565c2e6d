"""A plan says how large each term of a sum is to be. Here it is turned into the bits of factors, scales and c.

All outputs of a tile follow one plan, with their own signs and significands, so a corner is met by many of them.
Only integers are used: floating-point libraries differ between machines.
"""

from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

from emu import Format
from emu.internal import Factors
from golden.bringup.stimulus.counter_rng import Dice, Shape
from golden.bringup.stimulus.unit_profile import Aim, span_of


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
        a_scale, b_scale = (x if x is None else np.repeat(x, self.a.shape[2] // x.shape[2], 2) for x in self[3:])
        return Factors(self.a, self.b.swapaxes(1, 2), a_scale, b_scale if b_scale is None else b_scale.swapaxes(1, 2))


class Plan:
    """Arrays [vectors, 1, k + 1]: the products, and then c. Terms start as zeros."""

    def __init__(self, aim: Aim, dice: Dice) -> None:
        self.shape = (1, aim.k + 1)
        self.terms = np.arange(aim.k + 1, dtype=np.int32)
        self.live = np.zeros((dice.count, *self.shape), bool)
        self.exponent = np.zeros(self.live.shape, np.int32)  # scales included
        self.style = np.zeros(self.live.shape, np.int32)
        self.negative = dice.chance(50, self.shape)
        self.flipped = dice.chance(50)  # all signs at once
        self.subnormal: Any = False  # where to make a factor subnormal although none need be
        self.mirror: tuple[np.ndarray, np.ndarray] | None = None  # the second product is minus the first
        self.lift: Any = 0  # the part of each product's exponent that is to come from the scales
        self.scale_spread: Any = 0  # how far each block's own scale may stray from that
        self.scale_ones: Any = False  # the scales' significands are all ones
        self.scale_tilt: Any = 0  # each scale of an even block is this much greater, and of an odd block smaller

    def put(self, where: Any, exponent: Any, style: Any, negative: Any = None) -> None:
        self.live = self.live | where
        self.exponent = np.where(where, exponent, self.exponent).astype(np.int32, copy=False)
        self.style = np.where(where, style, self.style)
        if negative is not None:
            self.negative = np.where(where, negative, self.negative)


def encode(format: Format, negative: Any, exponent: np.ndarray, fraction: np.ndarray, live: Any = True) -> np.ndarray:
    """The bits of 1.fraction * 2**exponent, truncated if subnormal, and kept finite."""
    point = format.fraction_bits
    field = np.minimum(exponent, format.max_exponent).astype(fraction.dtype, copy=False) + format.bias
    if point:
        significand = (fraction | 1 << point) >> np.minimum(np.maximum(1 - field, 0), point + 1)
        field = (np.maximum(field - 1, 0) << point) + significand
    magnitude = np.minimum(np.maximum(field, 0), format.largest_bits >> format.ignored_bits) * live
    return with_sign(format, magnitude.astype(format.bits_dtype) << format.ignored_bits, negative)


def with_sign(format: Format, magnitude: np.ndarray, negative: Any) -> np.ndarray:
    if format.specials == "zero_nan":
        negative = negative & (magnitude != 0)
    return np.asarray(magnitude | negative * format.bits_dtype.type(format.sign_bit))


def _fractions(dice: Dice, format: Format, style: np.ndarray, shape: Shape, even_bits: int) -> np.ndarray:
    """An EVEN significand uses its top `even_bits` bits."""
    point = format.fraction_bits
    ones, low = (1 << point) - 1, 3 >> (point < 3)

    def top(count: int) -> int:
        return ones & ~(ones >> count)

    random = dice.bits(point, shape)
    free = np.array([0, ones, 0, low, low, top(2), top(even_bits) & ~top(2)], random.dtype)
    forced = np.array([0, 0, ones, ones & ~low, 0, 0, top(min(even_bits, 1))], random.dtype)
    return np.asarray(random & free[style] | forced[style])


def _a_exponents(dice: Dice, a: Format, b: Format, product: np.ndarray, subnormal: Any) -> np.ndarray:
    """A's share of each product's exponent. Both factors are normal if they can be, unless asked otherwise."""
    shape = product.shape[1:]
    least, most = (
        np.maximum(span_of(a).low, product - b.max_exponent),
        np.minimum(a.max_exponent, product - span_of(b).low),
    )
    ends = np.full_like(product, a.min_exponent), product - b.min_exponent
    share = dice.between(np.maximum(np.minimum(*ends), least), np.minimum(np.maximum(*ends), most), shape)
    if subnormal is False:
        return share
    below = dice.between(1, max(a.fraction_bits, b.fraction_bits), shape)
    forced = np.where(dice.chance(50, shape), ends[0] - below, ends[1] + below)
    return np.where(subnormal, np.clip(forced, least, most), share)


class _Side(NamedTuple):
    """Rows of A or columns of B, with what each did to the plan as a whole, which c must follow."""

    bits: np.ndarray
    flipped: np.ndarray
    shift: np.ndarray


def _side(
    dice: Dice, format: Format, lines: int, plan: tuple[np.ndarray, ...], even_bits: int, strays_every: int
) -> _Side:
    negative, exponent, style, live = plan
    shape = (lines, exponent.shape[2])
    flipped, shift = np.zeros((1, 1, 1), bool), np.zeros((1, 1, 1), np.int32)
    if lines > 1:  # some lines stray from the plan, to meet its neighbours
        line = np.arange(lines)[:, None]
        flipped, shift = dice.chance(50, (lines, 1)), dice.between(-2, 2, (lines, 1)) * (line % 4 == 2)
        strays = line % strays_every == strays_every - 1
        exponent = exponent + shift + dice.pick([-1, 0, 0, 0, 0, 1], shape) * strays
        style = np.where(strays & dice.chance(30, shape), dice.between(0, len(Style) - 1, shape), style)
    fraction = _fractions(dice, format, style, shape, even_bits)
    return _Side(encode(format, negative ^ flipped, exponent, fraction, live), flipped, shift)


def realise(aim: Aim, dice: Dice, plan: Plan) -> Operands:
    a_format, b_format, c_format = (operand.format for operand in (aim.op.a, aim.op.b, aim.op.c))
    along_k, negative = (1, aim.k), plan.negative ^ plan.flipped
    wanted, style = plan.exponent[..., :-1] - plan.lift, plan.style[..., :-1]
    live = plan.live[..., :-1] & (wanted >= aim.products.low)
    # A zero product keeps a factor of any size, which must have no say in the alignment.
    product = np.where(live, np.minimum(wanted, aim.products.high), dice.between(*aim.products, along_k))
    style = np.where(live, style, Style.RANDOM)
    zeroed, b_negative = np.where(dice.chance(40), 2, dice.between(0, 2, along_k)), dice.chance(50, along_k)
    share = _a_exponents(dice, a_format, b_format, product, plan.subnormal)
    a_plan = (negative[..., :-1] ^ b_negative, share, style, live | (zeroed == 0))
    a = _side(dice, a_format, aim.m, a_plan, min(aim.precision - 1, 4), 2)
    b = _side(dice, b_format, aim.n, (b_negative, product - share, style, live | (zeroed == 1)), 0, 4)
    if plan.mirror:
        _mirror(a.bits, a_format, *plan.mirror, negate=True)
        _mirror(b.bits, b_format, *plan.mirror, negate=False)
    c = encode(
        c_format,
        negative[..., -1:] ^ a.flipped ^ b.flipped.swapaxes(1, 2),
        plan.exponent[..., -1:] + a.shift + b.shift.swapaxes(1, 2),
        _fractions(dice, c_format, plan.style[..., -1:], (aim.m, aim.n), aim.precision - 1),
        plan.live[..., -1:],
    )
    return Operands(
        a.bits, b.bits, c, *scales(aim, dice, plan.lift, plan.scale_spread, plan.scale_ones, plan.scale_tilt)
    )


def _mirror(bits: np.ndarray, format: Format, source: np.ndarray, copy: np.ndarray, negate: bool) -> None:
    """A `source` past the last product means that this vector has no such pair."""
    vectors = np.flatnonzero(source < bits.shape[2])
    values = bits[vectors, :, source.ravel()[vectors]]
    if negate:
        values = with_sign(format, values & (format.sign_bit - 1), values < format.sign_bit)
    bits[vectors, :, copy.ravel()[vectors]] = values


def scales(aim: Aim, dice: Dice, lift: Any, spread: Any, ones: Any = False, tilt: Any = 0) -> list[np.ndarray]:
    """A's and B's scales, if there are any, whose exponents add up to `lift`, give or take `spread` each."""
    format = aim.scale_format
    if not format:
        return []
    low, high = span_of(format)
    share = dice.between(np.maximum(low, lift - high), np.minimum(high, lift - low))
    share = np.where(dice.chance(70), lift // 2, share)
    found = []
    for lines, exponent in ((aim.m, share), (aim.n, lift - share)):
        shape = (lines, aim.scale_count)
        # A walk in steps that are never a whole turn, so that neighbouring blocks never share a scale.
        walk = np.cumsum(dice.between(1, 2 * spread, shape), axis=2) + dice.between(0, 2 * spread, (lines, 1))
        exponent = exponent + tilt * (1 - np.arange(aim.scale_count, dtype=np.int32) % 2 * 2)
        own = np.maximum(exponent + walk % (2 * spread + 1) - spread, low)
        fraction = dice.bits(format.fraction_bits, shape) * (spread > 0) | ones * ((1 << format.fraction_bits) - 1)
        found.append(encode(format, False, own, fraction))
    return found
