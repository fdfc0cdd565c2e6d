"""Recipes for floating-point sums of many terms. Each gives the operands of some vectors."""

from typing import Any

import numpy as np

from emu.internal import chain
from golden.bringup.stimulus.counter_rng import CounterRng
from golden.bringup.stimulus.edge_recipes import cancelled, cancelled_block, tipped
from golden.bringup.stimulus.placement import assign_roles, choose_top
from golden.bringup.stimulus.term_plan import Operands, Style, TermPlan, encode, realise, scales, with_sign
from golden.bringup.stimulus.unit_profile import UnitProfile

# How often, in 256, the magnitude of a standard normal value lies in each binade.
BINADE_SHARES = {1: 12, 0: 69, -1: 77, -2: 47, -3: 25, -4: 13, -5: 7, -6: 4, -7: 2}
BELL = [exponent for exponent, share in BINADE_SHARES.items() for _ in range(share)]
SHORT_RANGE = 5  # a format whose exponents end below this gets values twice as large, so that few of them are zero


def _sum_of_products(profile: UnitProfile, operands: Operands) -> np.ndarray:
    return chain(profile.op.arithmetic, operands.factors(), np.zeros_like(operands.c))


def _answer_with_c(profile: UnitProfile, rng: CounterRng, operands: Operands) -> Operands:
    """Give each output a c that suits its own products: one that nearly cancels them, or puts the sum at a tie."""
    format, shape = profile.op.c.format, (profile.m, profile.n)
    total, point = _sum_of_products(profile, operands), format.fraction_bits
    magnitude = ((total & (format.sign_bit - 1)) >> format.ignored_bits).astype(np.int64)
    near = np.clip(magnitude + rng.pick([-2, -1, 0, 0, 0, 1, 3], shape), 0, format.largest_bits >> format.ignored_bits)
    cancelling = with_sign(format, near.astype(total.dtype) << format.ignored_bits, total < format.sign_bit)
    significand = magnitude | 1 << point
    trailing_zeros = np.bitwise_count((significand & -significand) - 1)
    last_bit = np.maximum(magnitude >> point, 1) - format.bias - point + trailing_zeros
    # With c at this exponent, the last set bit of the products' sum is half of c's last place.
    exponent = last_bit + 1 + profile.precision + rng.pick([0, 0, 0, 0, -1, 1], shape)
    spare = point - profile.precision
    tying = encode(format, rng.chance(50, shape), exponent, rng.bits(point, shape) >> spare << spare)
    return operands._replace(c=np.where(rng.chance(60, shape), cancelling, tying))


def realistic(profile: UnitProfile, rng: CounterRng) -> Operands:
    """Bell-shaped values, as in a trained network, and a different scale for every block."""
    op = profile.op

    def bell(format: Any, shape: tuple[int, int], size: Any, live: Any = True) -> np.ndarray:
        exponent = rng.pick(BELL, shape) + size
        if format.max_exponent < SHORT_RANGE:
            exponent = exponent + 1
        return encode(format, rng.chance(50, shape), exponent, rng.bits(format.fraction_bits, shape), live)

    a, b = bell(op.a.format, (profile.m, profile.k), 0), bell(op.b.format, (profile.n, profile.k), 0)
    c = bell(op.c.format, (profile.m, profile.n), rng.between(0, 5), rng.chance(80))
    return Operands(a, b, c, *scales(profile, rng, lift=0, spread=3))


def scattered(profile: UnitProfile, rng: CounterRng) -> Operands:
    """Terms anywhere in a window of exponents, so that every alignment distance occurs."""
    plan = TermPlan(profile, rng)
    window = rng.among(rng.between(0, 6), rng.between(0, max(profile.widths) + 8), max(profile.widths) + 4)
    top = choose_top(profile, rng, plan, window)
    style = np.where(rng.chance(60), Style.RANDOM, rng.between(0, len(Style) - 1, plan.shape))
    plan.put(rng.chance(rng.pick([30, 70, 100, 100]), plan.shape), top - rng.between(0, window, plan.shape), style)
    plan.put(plan.is_c & rng.chance(25), top + rng.between(-50, max(profile.widths) + 4), Style.RANDOM)
    plan.scale_spread = rng.pick([0, 2, 8, 16])
    return realise(profile, rng, plan)


def answered(profile: UnitProfile, rng: CounterRng) -> Operands:
    """Deep cancellation and ties among many terms."""
    return _answer_with_c(profile, rng, scattered(profile, rng))


def absorbed(profile: UnitProfile, rng: CounterRng) -> Operands:
    """A c so large that every product lies near its last place, as at the end of a long sum."""
    plan = TermPlan(profile, rng)
    gap = rng.pick(profile.precisions) + rng.between(-1, 2)
    top = choose_top(profile, rng, plan, gap + 2, gap, edges=10)
    plan.put(True, top - gap - rng.between(0, 2, plan.shape), Style.RANDOM)
    plan.put(plan.is_c, top, Style.RANDOM)
    return realise(profile, rng, plan)


def extreme(profile: UnitProfile, rng: CounterRng) -> Operands:
    """Terms of like size at the ends of the result's range and of the unit's exponents, taken there by any scales."""
    format, plan = profile.op.c.format, TermPlan(profile, rng)
    if profile.reach.low > profile.results.low and profile.reach.high < format.max_exponent:
        return tipped(profile, rng)
    ends = [format.max_exponent - rng.pick([0, 0, 0, 1, 1, 3]), format.min_exponent + rng.pick([0, 0, 1, -1, -4])]
    if profile.datapath.wraps_below is not None:
        ends.append(profile.least_exponent + rng.pick([-2, -1, -1, -1, 0, 0]))
    top = np.clip(rng.among(*ends), *profile.reach)
    plan.lift = np.clip(top - rng.between(profile.products.low + 2, profile.products.high - 2), *profile.lifts)
    few = min(50, 500 // profile.depth)  # percent: about five products, and at most half of them
    live = rng.chance(rng.pick([few, few, 100]), plan.shape) | (top <= profile.least_exponent + 2)
    style = rng.pick([Style.RANDOM, Style.POWER])
    # With one product in each quarter, whether the sum overflows shows in what order the quarters are added.
    quartered = (top == format.max_exponent) & (style == Style.POWER) & (profile.depth >= 16)
    plan.put(np.where(quartered, plan.terms % max(profile.depth // 4, 1) == 0, live), top, style)
    c_exponent = np.maximum(top - rng.pick([0, 0, 4]), format.min_exponent)
    plan.put(plan.is_c, np.where(top < profile.results.low, 0, c_exponent), Style.RANDOM)
    return realise(profile, rng, plan)


def tilted(profile: UnitProfile, rng: CounterRng) -> Operands:
    """Blocks whose scales differ so much that one block's products lie near the last place of another's."""
    if not profile.scale_format or profile.scale_count == 1:
        return cancelled(profile, rng)
    if profile.cuts_whole_blocks:
        return cancelled_block(profile, rng)
    plan = TermPlan(profile, rng)
    plan.put(plan.is_product, rng.between(0, 2, plan.shape), Style.RANDOM)
    plan.scale_spread, plan.scale_tilt = 1, rng.pick([-6, -5, -5, 5, 5, 6])
    return realise(profile, rng, plan)


def carrying(profile: UnitProfile, rng: CounterRng) -> Operands:
    """Large significands of one sign and one exponent, which need every carry bit of the adder."""
    plan = TermPlan(profile, rng)
    top = choose_top(profile, rng, plan, 4, edges=20)
    # The top binade of some formats lacks the largest significand.
    top = np.minimum(top, profile.products.high + plan.lift - np.where(rng.chance(70), 2, 0))
    style = rng.pick([Style.ONES, Style.ONES, Style.ONES, Style.NEAR_ONES, Style.RANDOM])
    brim = rng.chance(10)  # 1 + 1 + 1.11...1, which falls one bit short of a power of two
    plan.put(rng.chance(rng.pick([60, 100, 100, 100]), plan.shape) & ~brim, top, style, negative=False)
    c_and_two_products = assign_roles(profile, rng, c_role=np.zeros_like(top)) <= 2
    plan.put(c_and_two_products & brim, top, Style.POWER, negative=False)
    plan.put(plan.is_c, top + rng.pick([0, 1, 2, 3] + [profile.datapath.headroom] * 4), style, rng.chance(10))
    plan.put(plan.is_c & brim, top, Style.ONES, negative=False)
    plan.scale_ones = style == Style.ONES
    return realise(profile, rng, plan)


def subnormal(profile: UnitProfile, rng: CounterRng) -> Operands:
    """Subnormal factors, with partners large enough to make them matter, and subnormal accumulators."""
    a, b, c, plan = profile.op.a.format, profile.op.b.format, profile.op.c.format, TermPlan(profile, rng)
    top = rng.between(
        max(profile.products.low, profile.results.low), max(a.min_exponent + b.max_exponent, profile.results.low)
    )
    exponent = top - rng.between(0, rng.pick([2, 12]), plan.shape)
    plan.put(rng.chance(rng.pick([0, 0, 20, 50, 100]), plan.shape), exponent, Style.RANDOM)
    tiny_c = plan.is_c & rng.chance(50)
    plan.put(
        tiny_c, rng.between(profile.results.low, c.min_exponent), rng.pick([Style.RANDOM, Style.ONES, Style.POWER])
    )
    plan.subnormal = rng.chance(70, (1, profile.k))
    return realise(profile, rng, plan)


def zeros(profile: UnitProfile, rng: CounterRng) -> Operands:
    """Zeros of one sign or of both, alone or beside one term of any size; and products that underflow to them."""
    plan = TermPlan(profile, rng)
    negative = rng.chance(rng.pick([0, 0, 100, 100, 50]), plan.shape)
    plan.negative = negative ^ (plan.is_c & rng.chance(25))
    vanishing = rng.between(profile.products.low, max(profile.products.low, profile.results.low - 4), plan.shape)
    plan.put(plan.is_product & rng.chance(30), vanishing, Style.RANDOM)
    c_size = rng.among(rng.between(*profile.results), profile.results.high, profile.results.low)
    plan.put(plan.is_c & rng.chance(30), c_size, rng.pick([Style.RANDOM, Style.ONES]))
    lone = rng.among(rng.between(*profile.products), *profile.products)
    plan.put((plan.terms == rng.between(0, profile.k - 1)) & rng.chance(25), lone, rng.pick([Style.RANDOM, Style.ONES]))
    return realise(profile, rng, plan)
