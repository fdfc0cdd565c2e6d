"""Recipes that put one bit just inside or just outside what a unit keeps, where the result shows whether it did."""

from typing import Any

import numpy as np

from golden.bringup.stimulus.counter_rng import Dice
from golden.bringup.stimulus.placement import NO_ROLE, assign_roles, choose_distance, choose_top
from golden.bringup.stimulus.term_plan import Operands, Plan, Style, realise
from golden.bringup.stimulus.unit_profile import Aim

MAX_SPLIT = 3  # half a last place may be made of up to 2**3 products


def cancelled(aim: Aim, dice: Dice) -> Operands:
    """x - x + small terms that straddle the kept width. The result shows just which of their bits survive."""
    plan = Plan(aim, dice)
    c_role = dice.pick([0, 2, 2, 2, NO_ROLE, NO_ROLE, NO_ROLE] if aim.depth > 2 else [0, 2])
    roles = assign_roles(aim, dice, c_role)
    first, second, probe, other = (roles == role for role in range(4))
    product_bits = aim.op.a.format.fraction_bits + aim.op.b.format.fraction_bits
    distance = choose_distance(dice, aim.widths)
    straddles = dice.chance(np.where(c_role == 2, 25, 60))
    lead = np.maximum(distance - dice.between(0, min(product_bits, aim.precision)) * straddles, 0)
    top = choose_top(aim, dice, plan, distance + 1, edges=15)
    small = np.where(dice.chance(70), Style.RANDOM, dice.pick([Style.POWER, Style.ONES]))
    crowd = dice.chance(np.where(c_role == 2, 20, 55)) | other & dice.chance(40)
    plan.put(crowd & (plan.terms < aim.k), top - lead + dice.between(-2, 4, plan.shape), small)
    plan.put(probe, top - lead, small, dice.chance(np.where(c_role == 2, 75, 50)) ^ plan.flipped)
    plan.put(first | second, top, np.where(c_role == 0, Style.POWER, dice.pick([Style.POWER, Style.RANDOM])), first)
    plan.mirror = np.where(second.any(axis=2), first.argmax(axis=2), aim.k), second.argmax(axis=2)
    plan.subnormal = dice.chance(10)
    return realise(aim, dice, plan)


def _near_boundary(
    aim: Aim, dice: Dice, plan: Plan, roles: np.ndarray, top: Any, probe_at: Any, kept: Any, anchored: Any = True
) -> Operands:
    """One large term, perhaps half a unit in its last place, and a far smaller term that tips the rounding or not."""
    anchor, half, probe, other = (roles == role for role in range(4))
    halved = dice.chance(25 if aim.datapath.rounds_one_way else 90) | ~np.asarray(anchored)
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
    distance, kept = choose_distance(dice, aim.far_widths), dice.pick(aim.precisions)
    room, above = np.maximum(distance, kept + 2), np.minimum(distance, kept + 1)
    above = np.clip(room - (high - low), above, above + MAX_SPLIT) * (c_role == 0)
    top = choose_top(aim, dice, plan, room, above, edges=20)
    return _near_boundary(aim, dice, plan, assign_roles(aim, dice, c_role), top, top - distance, kept)


def floored(aim: Aim, dice: Dice) -> Operands:
    """Products that all lie below the alignment floor or, if there is none, below the least normal result."""
    format, plan = aim.op.c.format, Plan(aim, dice)
    if aim.reach.low >= format.min_exponent or (aim.scale_format and aim.floor is None):
        return tipped(aim, dice)
    floor = format.min_exponent if aim.floor is None else aim.floor
    top = np.minimum(dice.between(min(aim.results.low + 2, floor - 2), floor - 1) + 2 * dice.chance(10), floor + 1)
    roles = assign_roles(aim, dice, dice.pick([0, NO_ROLE] if aim.floor is None else [0] + [NO_ROLE] * 9))
    probe_at = (top if aim.floor is None else np.maximum(top, floor)) - choose_distance(dice, aim.widths)
    anchored = dice.chance(95 if aim.datapath.rounds_one_way else 50)
    return _near_boundary(aim, dice, plan, roles, top, probe_at, aim.precision, anchored)
