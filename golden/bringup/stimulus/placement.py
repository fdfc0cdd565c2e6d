"""Choices that the recipes share: which term plays which part, and how large the terms are."""

from typing import Any

import numpy as np

from golden.bringup.stimulus.counter_rng import Dice
from golden.bringup.stimulus.term_plan import Plan
from golden.bringup.stimulus.unit_profile import Aim

NO_ROLE = 999


def assign_roles(aim: Aim, dice: Dice, c_role: np.ndarray) -> np.ndarray:
    """Number the terms: c gets `c_role`, and the products of one step the other numbers, often as neighbours."""
    ks = np.arange(aim.depth, dtype=np.int32)
    nearness = abs(ks - dice.between(0, aim.depth - 1)) * dice.pick([0, 0, 60, 250])
    order = np.argsort(nearness + dice.bits(8, (1, aim.depth)), axis=2, kind="stable")
    roles = np.full((dice.count, 1, aim.k + 1), NO_ROLE, np.int32)
    np.put_along_axis(roles, order + dice.between(0, aim.k // aim.depth - 1) * aim.depth, ks + (ks >= c_role), 2)
    roles[..., -1:] = c_role
    return roles


def choose_distance(dice: Dice, widths: list[int]) -> np.ndarray:
    """How far below the largest term to put a bit: mostly the last that the unit keeps, or the first that it drops."""
    edge = dice.pick(widths) + dice.pick([-1, 0, 0, 0, 0, 0, 1, 1, 1, 1, 1, 2])
    return np.where(dice.chance(88), edge, dice.between(1, max(widths) + 12))


def choose_top(aim: Aim, dice: Dice, plan: Plan, room: Any, above: Any = 0, edges: int = 30) -> np.ndarray:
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
