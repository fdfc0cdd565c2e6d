"""Recipes that aim at the corners of a floating-point sum. Each gives operands for some vectors."""

from typing import Any

import numpy as np

from emu.arithmetic.chain import chain
from golden.bringup.aim import Aim
from golden.bringup.dice import Dice
from golden.bringup.plan import Operands, Plan, Style, encode, realise, scales, with_sign

# How often, in 256, the magnitude of a standard normal value lies in each binade.
BELL = [e for e, times in zip(range(1, -8, -1), (12, 69, 77, 47, 25, 13, 7, 4, 2), strict=True) for _ in range(times)]
NO_ROLE = 9


def _places(aim: Aim, dice: Dice, c_role: np.ndarray, count: int) -> list[np.ndarray]:
    """A term for each of `count` roles: c for one of them, and otherwise products of one step, often neighbours."""
    ks = np.arange(aim.depth, dtype=np.int32)
    nearness = abs(ks - dice.between(0, aim.depth - 1)) * dice.pick([0, 0, 60, 250])
    order = np.argsort(nearness + dice.bits(8, (1, aim.depth)), axis=2, kind="stable")
    order += dice.between(0, aim.k // aim.depth - 1) * aim.depth
    ranks = (role - (role > c_role) for role in range(count))
    products = (np.where(rank < aim.depth, np.take_along_axis(order, rank % aim.depth, 2), -1) for rank in ranks)
    return [np.where(c_role == role, aim.k, place) for role, place in enumerate(products)]


def _distance(aim: Aim, dice: Dice) -> np.ndarray:
    """How far below the largest term to put a bit: mostly the last that the unit keeps, or the first that it drops."""
    edge = dice.pick(aim.widths) + dice.pick([-1, 0, 0, 0, 0, 1, 1, 1, 1, 2])
    return np.where(dice.chance(85), edge, dice.between(1, max(aim.widths) + 12))


def _set_top(aim: Aim, dice: Dice, plan: Plan, room: Any, above: Any = 0, edges: int = 30) -> np.ndarray:
    """Choose the largest term's exponent, such that products can lie from `above` to `room` below it.

    In `edges` percent of vectors it is at an end of the result's range instead, if the products reach that far.
    """
    format, (low, high) = aim.op.c.format, aim.products
    product_top = dice.between(low + room, high + above)
    least = np.minimum(aim.results.low + room, format.max_exponent - 1)
    top = np.clip(product_top, least + dice.between(0, 4), format.max_exponent - dice.between(0, 4))
    if aim.scale_format:
        top = top + dice.between(-20, 20)
    ends = [dice.between(*aim.reach)]
    if aim.reach.low < format.min_exponent:
        ends += [format.min_exponent - dice.between(0, 1), dice.between(aim.results.low - 2, format.min_exponent + 2)]
    if aim.reach.high + 2 >= format.max_exponent - aim.precision:
        ends += [format.max_exponent + dice.pick([-1, 0, 0, 0, 1])]
    top = np.where(dice.chance(edges if len(ends) > 1 else edges // 4), dice.among(*ends), top)
    plan.lift = np.clip(top - product_top, *aim.lifts)
    return top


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
    top = _set_top(aim, dice, plan, window)
    style = np.where(dice.chance(60), Style.RANDOM, dice.between(0, len(Style) - 1, plan.shape))
    plan.put(dice.chance(dice.pick([30, 70, 100, 100]), plan.shape), top - dice.between(0, window, plan.shape), style)
    plan.put((plan.terms == aim.k) & dice.chance(25), top + dice.between(-50, max(aim.widths) + 4), Style.RANDOM)
    plan.scale_spread = dice.pick([0, 2, 8, 16])
    return realise(aim, dice, plan)


def answered(aim: Aim, dice: Dice) -> Operands:
    """Deep cancellation and ties among many terms."""
    return _answer_with_c(aim, dice, scattered(aim, dice))


def cancelled(aim: Aim, dice: Dice) -> Operands:
    """x - x + small terms that straddle the kept width. The result shows just which of their bits survive."""
    plan = Plan(aim, dice)
    c_role = dice.pick([0, 2, 2, NO_ROLE, NO_ROLE] if aim.depth > 2 else [0, 2])
    first, second, probe, other = _places(aim, dice, c_role, 4)
    product_bits = aim.op.a.format.fraction_bits + aim.op.b.format.fraction_bits
    distance = _distance(aim, dice)
    lead = np.maximum(distance - dice.between(0, min(product_bits, aim.precision)) * dice.chance(60), 0)
    top = _set_top(aim, dice, plan, distance + 1, edges=15)
    small = np.where(dice.chance(70), Style.RANDOM, dice.pick([Style.POWER, Style.ONES]))
    crowd = dice.chance(35) | (plan.terms == other) & dice.chance(40)
    plan.put(crowd & (plan.terms < aim.k), top - lead + dice.between(-2, 4, plan.shape), small)
    plan.put(plan.terms == probe, top - lead, small)
    large = np.where(c_role == 0, Style.POWER, dice.pick([Style.POWER, Style.RANDOM]))
    plan.put((plan.terms == first) | (plan.terms == second), top, large, plan.terms == first)
    plan.mirror = np.where(second < 0, aim.k, first), second
    plan.subnormal = dice.chance(10)
    return realise(aim, dice, plan)


def _near_boundary(
    aim: Aim, dice: Dice, plan: Plan, c_role: np.ndarray, top: Any, probe_at: Any, kept: Any
) -> Operands:
    """One large term, perhaps half a unit in its last place, and a far smaller term that tips the rounding or not."""
    anchor, half, probe, other = _places(aim, dice, c_role, 4)
    format = aim.op.c.format
    halved = dice.chance(25 if aim.truncates else 85)
    style = dice.pick([Style.EVEN] * 6 + [Style.POWER, Style.ONES, Style.NEAR_ONES])
    inward = np.where(style == Style.EVEN, dice.chance(50), style == Style.POWER) | (~halved & dice.chance(70))
    shrinks = inward & (style == Style.POWER)  # into the binade below, where the last place is half as large
    last_place = np.maximum(top - shrinks, format.min_exponent) - kept
    tiny = dice.pick([Style.POWER, Style.POWER, Style.RANDOM])
    plan.put((plan.terms == other) & dice.chance(15), probe_at + dice.between(-1, 1), tiny)
    plan.put((plan.terms == probe) & dice.chance(92), probe_at, tiny, inward ^ dice.chance(20))
    plan.put((plan.terms == half) & halved, last_place - 1, Style.POWER, inward)
    plan.put(plan.terms == anchor, top, style, False)
    return realise(aim, dice, plan)


def tipped(aim: Aim, dice: Dice) -> Operands:
    """Exact ties and their neighbours, the largest finite result and the least normal one among them."""
    plan = Plan(aim, dice)
    c_role = dice.pick([0, 0, 0, 0, 1, 2, NO_ROLE, NO_ROLE] if aim.depth > 2 else [0, 0, 0, 1, 2])
    distance, kept = _distance(aim, dice), dice.pick(aim.precisions)
    top = _set_top(aim, dice, plan, np.maximum(distance, kept + 2), np.minimum(distance, kept + 1) * (c_role == 0))
    return _near_boundary(aim, dice, plan, c_role, top, top - distance, kept)


def floored(aim: Aim, dice: Dice) -> Operands:
    """Products that all lie below the alignment floor, or failing one below the least normal result."""
    format, plan = aim.op.c.format, Plan(aim, dice)
    if aim.reach.low >= format.min_exponent:
        return tipped(aim, dice)
    floor = format.min_exponent if aim.floor is None else aim.floor
    top = dice.between(min(aim.results.low + 1, floor - 1), floor + 1)
    plan.lift = np.clip(top - aim.products.high, *aim.lifts)
    c_role = dice.pick([0, NO_ROLE] if aim.floor is None else [0] + [NO_ROLE] * 7)
    return _near_boundary(aim, dice, plan, c_role, top, np.maximum(top, floor) - _distance(aim, dice), aim.precision)


def carrying(aim: Aim, dice: Dice) -> Operands:
    """Large significands of one sign and one exponent, which need every carry bit of the adder."""
    plan = Plan(aim, dice)
    top = _set_top(aim, dice, plan, 0)
    # The top binade of some formats lacks the largest significand.
    top = np.minimum(top, aim.products.high + plan.lift - 2 * dice.chance(70))
    style = dice.pick([Style.ONES, Style.ONES, Style.NEAR_ONES, Style.RANDOM])
    plan.put(dice.chance(dice.pick([60, 100, 100, 100]), plan.shape), top, style, False)
    plan.put(plan.terms == aim.k, top + dice.pick([0, 0, 0, 1, 1, 1, 2, 3]), style, dice.chance(10))
    return realise(aim, dice, plan)


def subnormal(aim: Aim, dice: Dice) -> Operands:
    """Subnormal factors, with partners large enough to make them matter, and subnormal accumulators."""
    a, b, c, plan = aim.op.a.format, aim.op.b.format, aim.op.c.format, Plan(aim, dice)
    top = dice.between(max(aim.products.low, aim.results.low), max(a.min_exponent + b.max_exponent, aim.results.low))
    exponent = top - dice.between(0, dice.pick([2, 12]), plan.shape)
    plan.put(dice.chance(dice.pick([0, 20, 50, 100]), plan.shape), exponent, Style.RANDOM)
    tiny_c = (plan.terms == aim.k) & dice.chance(50)
    plan.put(tiny_c, dice.between(aim.results.low, c.min_exponent), dice.pick([Style.RANDOM, Style.ONES, Style.POWER]))
    plan.subnormal = dice.chance(70, (1, aim.k))
    return realise(aim, dice, plan)


def zeros(aim: Aim, dice: Dice) -> Operands:
    """Zeros of one sign or of both, alone or beside one term of any size."""
    plan = Plan(aim, dice)
    plan.negative = dice.chance(dice.pick([0, 0, 100, 100, 50]), plan.shape) ^ (plan.terms == aim.k) & dice.chance(25)
    c_size = dice.among(dice.between(*aim.results), aim.results.high, aim.results.low)
    plan.put((plan.terms == aim.k) & dice.chance(30), c_size, dice.pick([Style.RANDOM, Style.ONES]))
    lone = dice.among(dice.between(*aim.products), *aim.products)
    plan.put((plan.terms == dice.between(0, aim.k - 1)) & dice.chance(25), lone, dice.pick([Style.RANDOM, Style.ONES]))
    return realise(aim, dice, plan)
