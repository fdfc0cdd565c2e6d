"""Recipes that aim at the corners of a floating-point sum. Each gives operands for some vectors."""

from typing import Any

import numpy as np

from emu.arithmetic.chain import chain
from golden.bringup.aim import Aim
from golden.bringup.dice import Dice
from golden.bringup.plan import Operands, Plan, Style, encode, realise, scales, with_sign

# How often, in 256, the magnitude of a standard normal value lies in each binade.
BELL = [e for e, times in zip(range(1, -8, -1), (12, 69, 77, 47, 25, 13, 7, 4, 2), strict=True) for _ in range(times)]
NO_ROLE = 999
MAX_SPLIT = 3  # half a last place may be made of up to 2**3 products


def _roles(aim: Aim, dice: Dice, c_role: np.ndarray) -> np.ndarray:
    """Number the terms: c gets `c_role`, and the products of one step the other numbers, often as neighbours."""
    ks = np.arange(aim.depth, dtype=np.int32)
    nearness = abs(ks - dice.between(0, aim.depth - 1)) * dice.pick([0, 0, 60, 250])
    order = np.argsort(nearness + dice.bits(8, (1, aim.depth)), axis=2, kind="stable")
    roles = np.full((dice.count, 1, aim.k + 1), NO_ROLE, np.int32)
    np.put_along_axis(roles, order + dice.between(0, aim.k // aim.depth - 1) * aim.depth, ks + (ks >= c_role), 2)
    roles[..., -1:] = c_role
    return roles


def _distance(dice: Dice, widths: list[int]) -> np.ndarray:
    """How far below the largest term to put a bit: mostly the last that the unit keeps, or the first that it drops."""
    edge = dice.pick(widths) + dice.pick([-1, 0, 0, 0, 0, 0, 1, 1, 1, 1, 1, 2])
    return np.where(dice.chance(88), edge, dice.between(1, max(widths) + 12))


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


def absorbed(aim: Aim, dice: Dice) -> Operands:
    """A c so large that every product lies near its last place, as at the end of a long sum."""
    plan = Plan(aim, dice)
    gap = dice.pick(aim.precisions) + dice.between(-1, 2)
    top = _set_top(aim, dice, plan, gap + 2, gap, edges=10)
    plan.put(True, top - gap - dice.between(0, 2, plan.shape), Style.RANDOM)
    plan.put(plan.terms == aim.k, top, Style.RANDOM)
    return realise(aim, dice, plan)


def rescaled(aim: Aim, dice: Dice) -> Operands:
    """Scales that take ordinary products to the ends of the result's range, and of the unit's exponents."""
    if not aim.scale_format:
        return tipped(aim, dice)
    format, plan = aim.op.c.format, Plan(aim, dice)
    top = dice.among(
        aim.least_exponent + dice.pick([-2, -1, -1, -1, 0, 0]),
        format.max_exponent - dice.between(0, 2),
        dice.between(aim.results.low - 4, format.min_exponent + 1),
        dice.between(*aim.reach),
    )
    top = np.clip(top, *aim.reach)
    plan.lift = np.clip(top - dice.between(aim.products.low + 2, aim.products.high - 2), *aim.lifts)
    plan.scale_spread = dice.pick([0, 0, 0, 2, 12]) * (top > aim.least_exponent)
    plan.put(True, top - dice.between(0, dice.pick([0, 2]) * (top > aim.least_exponent), plan.shape), Style.RANDOM)
    plan.put(plan.terms == aim.k, np.where(top < aim.results.low, 0, top - dice.between(0, 8)), Style.RANDOM)
    return realise(aim, dice, plan)


def cancelled(aim: Aim, dice: Dice) -> Operands:
    """x - x + small terms that straddle the kept width. The result shows just which of their bits survive."""
    plan = Plan(aim, dice)
    c_role = dice.pick([0, 2, 2, NO_ROLE, NO_ROLE] if aim.depth > 2 else [0, 2])
    roles = _roles(aim, dice, c_role)
    first, second, probe, other = (roles == role for role in range(4))
    product_bits = aim.op.a.format.fraction_bits + aim.op.b.format.fraction_bits
    distance = _distance(dice, aim.widths)
    straddles = dice.chance(np.where(c_role == 2, 25, 60))
    lead = np.maximum(distance - dice.between(0, min(product_bits, aim.precision)) * straddles, 0)
    top = _set_top(aim, dice, plan, distance + 1, edges=15)
    small = np.where(dice.chance(70), Style.RANDOM, dice.pick([Style.POWER, Style.ONES]))
    crowd = dice.chance(np.where(c_role == 2, 20, 55)) | other & dice.chance(40)
    plan.put(crowd & (plan.terms < aim.k), top - lead + dice.between(-2, 4, plan.shape), small)
    plan.put(probe, top - lead, small)
    plan.put(first | second, top, np.where(c_role == 0, Style.POWER, dice.pick([Style.POWER, Style.RANDOM])), first)
    plan.mirror = np.where(second.any(axis=2), first.argmax(axis=2), aim.k), second.argmax(axis=2)
    plan.subnormal = dice.chance(10)
    return realise(aim, dice, plan)


def _near_boundary(
    aim: Aim, dice: Dice, plan: Plan, roles: np.ndarray, top: Any, probe_at: Any, kept: Any, anchored: Any = True
) -> Operands:
    """One large term, perhaps half a unit in its last place, and a far smaller term that tips the rounding or not."""
    anchor, half, probe, other = (roles == role for role in range(4))
    halved = dice.chance(25 if aim.truncates else 90) | ~np.asarray(anchored)
    style = dice.pick([Style.EVEN] * 5 + [Style.POWER] * 4 + [Style.ONES, Style.NEAR_ONES])
    inward = np.where(style == Style.EVEN, dice.chance(50), style == Style.POWER) | (~halved & dice.chance(70))
    shrinks = inward & (style == Style.POWER)  # into the binade below, where the last place is half as large
    half_at = np.maximum(top - shrinks, aim.op.c.format.min_exponent) - kept - 1
    split = np.clip(half_at - plan.lift - aim.products.high, 0, MAX_SPLIT)
    tiny, opposed = dice.pick([Style.POWER, Style.POWER, Style.RANDOM]), inward ^ dice.chance(15)
    plan.put(other & dice.chance(12), probe_at + dice.between(-1, 1), tiny)
    plan.put(probe & dice.chance(94), probe_at, tiny, opposed)
    plan.put((half | (roles > 3) & (roles < 3 + (1 << split))) & halved, half_at - split, Style.POWER, inward)
    plan.put(anchor & anchored, top, style, False)
    plan.flipped = opposed ^ dice.chance(30)  # mostly a positive probe: a unit that rounds down never loses another
    return realise(aim, dice, plan)


def tipped(aim: Aim, dice: Dice) -> Operands:
    """Exact ties and their neighbours, the largest finite result and the least normal one among them."""
    plan, (low, high) = Plan(aim, dice), aim.products
    c_role = dice.pick([0] * 6 + [1, 2, NO_ROLE, NO_ROLE] if aim.depth > 2 else [0, 0, 0, 0, 1, 2])
    distance, kept = _distance(dice, aim.far_widths), dice.pick(aim.precisions)
    room, above = np.maximum(distance, kept + 2), np.minimum(distance, kept + 1)
    above = np.clip(room - (high - low), above, above + MAX_SPLIT) * (c_role == 0)
    top = _set_top(aim, dice, plan, room, above, edges=20)
    return _near_boundary(aim, dice, plan, _roles(aim, dice, c_role), top, top - distance, kept)


def floored(aim: Aim, dice: Dice) -> Operands:
    """Products that all lie below the alignment floor or, if there is none, below the least normal result."""
    format, plan = aim.op.c.format, Plan(aim, dice)
    if aim.reach.low >= format.min_exponent or (aim.scale_format and aim.floor is None):
        return tipped(aim, dice)
    floor = format.min_exponent if aim.floor is None else aim.floor
    top = np.minimum(dice.between(min(aim.results.low + 2, floor - 2), floor - 1) + 2 * dice.chance(10), floor + 1)
    roles = _roles(aim, dice, dice.pick([0, NO_ROLE] if aim.floor is None else [0] + [NO_ROLE] * 9))
    probe_at = (top if aim.floor is None else np.maximum(top, floor)) - _distance(dice, aim.widths)
    return _near_boundary(aim, dice, plan, roles, top, probe_at, aim.precision, dice.chance(50 + 45 * aim.truncates))


def carrying(aim: Aim, dice: Dice) -> Operands:
    """Large significands of one sign and one exponent, which need every carry bit of the adder."""
    plan = Plan(aim, dice)
    top = _set_top(aim, dice, plan, 4, edges=20)
    # The top binade of some formats lacks the largest significand.
    top = np.minimum(top, aim.products.high + plan.lift - 2 * dice.chance(70))
    style = dice.pick([Style.ONES, Style.ONES, Style.ONES, Style.NEAR_ONES, Style.RANDOM])
    plan.put(dice.chance(dice.pick([60, 100, 100, 100]), plan.shape), top, style, False)
    plan.put(plan.terms == aim.k, top + dice.pick([0, 1, 2, 3] + [aim.headroom] * 4), style, dice.chance(10))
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
    plan.put(
        (plan.terms < aim.k) & dice.chance(25),
        aim.products.low + dice.between(0, 30, plan.shape) * (aim.products.low < aim.results.low - 32),
        Style.RANDOM,
    )
    c_size = dice.among(dice.between(*aim.results), aim.results.high, aim.results.low)
    plan.put((plan.terms == aim.k) & dice.chance(30), c_size, dice.pick([Style.RANDOM, Style.ONES]))
    lone = dice.among(dice.between(*aim.products), *aim.products)
    plan.put((plan.terms == dice.between(0, aim.k - 1)) & dice.chance(25), lone, dice.pick([Style.RANDOM, Style.ONES]))
    return realise(aim, dice, plan)
