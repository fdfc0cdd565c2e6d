"""Recipes for floating-point sums of many terms. Each gives the operands of some vectors."""

from typing import Any

import numpy as np

from emu.internal import chain
from golden.bringup.stimulus.counter_rng import Dice
from golden.bringup.stimulus.edge_recipes import cancelled, tipped
from golden.bringup.stimulus.placement import assign_roles, choose_top
from golden.bringup.stimulus.term_plan import Operands, Plan, Style, encode, realise, scales, with_sign
from golden.bringup.stimulus.unit_profile import Aim

# How often, in 256, the magnitude of a standard normal value lies in each binade.
BELL = [e for e, times in zip(range(1, -8, -1), (12, 69, 77, 47, 25, 13, 7, 4, 2), strict=True) for _ in range(times)]


def _sum_of_products(aim: Aim, operands: Operands) -> np.ndarray:
    return chain(aim.op.arithmetic, operands.factors(), np.zeros_like(operands.c))


def _answer_with_c(aim: Aim, dice: Dice, operands: Operands) -> Operands:
    """Give each output a c that suits its own products: one that nearly cancels them, or puts the sum at a tie."""
    format, shape = aim.op.c.format, (aim.m, aim.n)
    total, point = _sum_of_products(aim, operands), format.fraction_bits
    magnitude = ((total & (format.sign_bit - 1)) >> format.ignored_bits).astype(np.int64)
    near = np.clip(magnitude + dice.pick([-2, -1, 0, 0, 0, 1, 3], shape), 0, format.largest_bits >> format.ignored_bits)
    cancelling = with_sign(format, near.astype(total.dtype) << format.ignored_bits, total < format.sign_bit)
    significand = magnitude | 1 << point
    last_bit = (
        np.maximum(magnitude >> point, 1) - format.bias - point + np.bitwise_count((significand & -significand) - 1)
    )
    exponent = last_bit + 1 + aim.precision + dice.pick([0, 0, 0, 0, -1, 1], shape)
    spare = point - aim.precision
    tying = encode(format, dice.chance(50, shape), exponent, dice.bits(point, shape) >> spare << spare)
    return operands._replace(c=np.where(dice.chance(60, shape), cancelling, tying))


def realistic(aim: Aim, dice: Dice) -> Operands:
    """Bell-shaped values, as in a trained network, and a different scale for every block."""
    op = aim.op

    def bell(format: Any, shape: tuple[int, int], size: Any, live: Any = True) -> np.ndarray:
        exponent = dice.pick(BELL, shape) + size + (format.max_exponent < 5)
        return encode(format, dice.chance(50, shape), exponent, dice.bits(format.fraction_bits, shape), live)

    a, b = bell(op.a.format, (aim.m, aim.k), 0), bell(op.b.format, (aim.n, aim.k), 0)
    c = bell(op.c.format, (aim.m, aim.n), dice.between(0, 5), dice.chance(80))
    return Operands(a, b, c, *scales(aim, dice, 0, 3))


def scattered(aim: Aim, dice: Dice) -> Operands:
    """Terms anywhere in a window of exponents, so that every alignment distance occurs."""
    plan = Plan(aim, dice)
    window = dice.among(dice.between(0, 6), dice.between(0, max(aim.widths) + 8), max(aim.widths) + 4)
    top = choose_top(aim, dice, plan, window)
    style = np.where(dice.chance(60), Style.RANDOM, dice.between(0, len(Style) - 1, plan.shape))
    plan.put(dice.chance(dice.pick([30, 70, 100, 100]), plan.shape), top - dice.between(0, window, plan.shape), style)
    plan.put((plan.terms == aim.k) & dice.chance(25), top + dice.between(-50, max(aim.widths) + 4), Style.RANDOM)
    plan.scale_spread = dice.pick([0, 2, 8, 16])
    return realise(aim, dice, plan)


def answered(aim: Aim, dice: Dice) -> Operands:
    """Deep cancellation and ties among many terms."""
    return _answer_with_c(aim, dice, scattered(aim, dice))


def absorbed(aim: Aim, dice: Dice) -> Operands:
    """A c so large that every product lies near its last place, as at the end of a long sum."""
    plan = Plan(aim, dice)
    gap = dice.pick(aim.precisions) + dice.between(-1, 2)
    top = choose_top(aim, dice, plan, gap + 2, gap, edges=10)
    plan.put(True, top - gap - dice.between(0, 2, plan.shape), Style.RANDOM)
    plan.put(plan.terms == aim.k, top, Style.RANDOM)
    return realise(aim, dice, plan)


def extreme(aim: Aim, dice: Dice) -> Operands:
    """Terms of like size at the ends of the result's range and of the unit's exponents, taken there by any scales."""
    format, plan = aim.op.c.format, Plan(aim, dice)
    if aim.reach.low > aim.results.low and aim.reach.high < format.max_exponent:
        return tipped(aim, dice)
    ends = [format.max_exponent - dice.pick([0, 0, 0, 1, 1, 3]), format.min_exponent + dice.pick([0, 0, 1, -1, -4])]
    if aim.datapath.wraps_below is not None:
        ends.append(aim.least_exponent + dice.pick([-2, -1, -1, -1, 0, 0]))
    top = np.clip(dice.among(*ends), *aim.reach)
    plan.lift = np.clip(top - dice.between(aim.products.low + 2, aim.products.high - 2), *aim.lifts)
    few = min(50, 500 // aim.depth)
    live = dice.chance(dice.pick([few, few, 100]), plan.shape) | (top <= aim.least_exponent + 2)
    style = dice.pick([Style.RANDOM, Style.POWER])
    # With one product in each quarter, whether the sum overflows shows in what order the quarters are added.
    quartered = (top == format.max_exponent) & (style == Style.POWER) & (aim.depth >= 16)
    plan.put(np.where(quartered, plan.terms % max(aim.depth // 4, 1) == 0, live), top, style)
    c_exponent = np.maximum(top - dice.pick([0, 0, 4]), format.min_exponent)
    plan.put(plan.terms == aim.k, np.where(top < aim.results.low, 0, c_exponent), Style.RANDOM)
    return realise(aim, dice, plan)


def tilted(aim: Aim, dice: Dice) -> Operands:
    """Blocks whose scales differ so much that one block's products lie near the last place of another's."""
    if not aim.scale_format or aim.scale_count == 1:
        return cancelled(aim, dice)
    plan = Plan(aim, dice)
    plan.put(plan.terms < aim.k, dice.between(0, 2, plan.shape), Style.RANDOM)
    plan.scale_spread, plan.scale_tilt = 1, dice.pick([-6, -5, -5, 5, 5, 6])
    return realise(aim, dice, plan)


def carrying(aim: Aim, dice: Dice) -> Operands:
    """Large significands of one sign and one exponent, which need every carry bit of the adder."""
    plan = Plan(aim, dice)
    top = choose_top(aim, dice, plan, 4, edges=20)
    # The top binade of some formats lacks the largest significand.
    top = np.minimum(top, aim.products.high + plan.lift - 2 * dice.chance(70))
    style = dice.pick([Style.ONES, Style.ONES, Style.ONES, Style.NEAR_ONES, Style.RANDOM])
    brim = dice.chance(10)  # 1 + 1 + 1.11...1, which falls one bit short of a power of two
    plan.put(dice.chance(dice.pick([60, 100, 100, 100]), plan.shape) & ~brim, top, style, False)
    plan.put((assign_roles(aim, dice, np.zeros_like(top)) <= 2) & brim, top, Style.POWER, False)
    plan.put(plan.terms == aim.k, top + dice.pick([0, 1, 2, 3] + [aim.datapath.headroom] * 4), style, dice.chance(10))
    plan.put((plan.terms == aim.k) & brim, top, Style.ONES, False)
    plan.scale_ones = style == Style.ONES
    return realise(aim, dice, plan)


def subnormal(aim: Aim, dice: Dice) -> Operands:
    """Subnormal factors, with partners large enough to make them matter, and subnormal accumulators."""
    a, b, c, plan = aim.op.a.format, aim.op.b.format, aim.op.c.format, Plan(aim, dice)
    top = dice.between(max(aim.products.low, aim.results.low), max(a.min_exponent + b.max_exponent, aim.results.low))
    exponent = top - dice.between(0, dice.pick([2, 12]), plan.shape)
    plan.put(dice.chance(dice.pick([0, 0, 20, 50, 100]), plan.shape), exponent, Style.RANDOM)
    tiny_c = (plan.terms == aim.k) & dice.chance(50)
    plan.put(tiny_c, dice.between(aim.results.low, c.min_exponent), dice.pick([Style.RANDOM, Style.ONES, Style.POWER]))
    plan.subnormal = dice.chance(70, (1, aim.k))
    return realise(aim, dice, plan)


def zeros(aim: Aim, dice: Dice) -> Operands:
    """Zeros of one sign or of both, alone or beside one term of any size; and products that underflow to them."""
    plan = Plan(aim, dice)
    plan.negative = dice.chance(dice.pick([0, 0, 100, 100, 50]), plan.shape) ^ (plan.terms == aim.k) & dice.chance(25)
    vanishing = dice.between(aim.products.low, max(aim.products.low, aim.results.low - 4), plan.shape)
    plan.put((plan.terms < aim.k) & dice.chance(30), vanishing, Style.RANDOM)
    c_size = dice.among(dice.between(*aim.results), aim.results.high, aim.results.low)
    plan.put((plan.terms == aim.k) & dice.chance(30), c_size, dice.pick([Style.RANDOM, Style.ONES]))
    lone = dice.among(dice.between(*aim.products), *aim.products)
    plan.put((plan.terms == dice.between(0, aim.k - 1)) & dice.chance(25), lone, dice.pick([Style.RANDOM, Style.ONES]))
    return realise(aim, dice, plan)
