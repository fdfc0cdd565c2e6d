"""Choices that the recipes share: which term plays which part, and how large the terms are."""

from typing import Any

import numpy as np

from golden.bringup.stimulus.counter_rng import CounterRng
from golden.bringup.stimulus.term_plan import TermPlan
from golden.bringup.stimulus.unit_profile import UnitProfile

NO_ROLE = 999  # above every role
MOST_LIFT = 20  # that scales add to an ordinary top


def assign_roles(profile: UnitProfile, rng: CounterRng, c_role: np.ndarray) -> np.ndarray:
    """Number the terms: c gets `c_role`, and the products of one step the other numbers, often as neighbours.

    With four products and c_role = 2, the roles of p0 to p3 and c might be [3, 1, 0, 4, 2]. A recipe says what each
    role does, so every position plays every part in time.
    """
    ks = np.arange(profile.depth, dtype=np.int32)
    nearness = abs(ks - rng.between(0, profile.depth - 1)) * rng.pick([0, 0, 60, 250])
    order = np.argsort(nearness + rng.bits(8, (1, profile.depth)), axis=2, kind="stable")
    roles = np.full((rng.count, 1, profile.k + 1), NO_ROLE, np.int32)
    step = rng.between(0, profile.k // profile.depth - 1)
    np.put_along_axis(roles, step * profile.depth + order, np.where(ks < c_role, ks, ks + 1), axis=2)
    roles[..., -1:] = c_role
    return roles


def choose_distance(rng: CounterRng, widths: list[int]) -> np.ndarray:
    """How far below the largest term to put a bit: mostly the last that the unit keeps, or the first that it drops."""
    edge = rng.pick(widths) + rng.pick([-1, 0, 0, 0, 0, 0, 1, 1, 1, 1, 1, 2])
    return np.where(rng.chance(88), edge, rng.between(1, max(widths) + 12))


def choose_top(
    profile: UnitProfile, rng: CounterRng, plan: TermPlan, room: Any, above: Any = 0, edges: int = 30
) -> np.ndarray:
    """Choose the largest term's exponent, such that products can lie from `above` to `room` below it.

    In `edges` percent of vectors it is at an end of the result's range instead, if the products reach that far.
    """
    format, (low, high) = profile.op.c.format, profile.products
    product_top = rng.between(low + room, high + above)
    least = np.minimum(profile.results.low + room, format.max_exponent - 1)
    top = np.clip(product_top, least + rng.between(0, 4), format.max_exponent - rng.between(0, 4))
    if profile.scale_format:
        top = top + rng.between(-MOST_LIFT, MOST_LIFT)
    ends = [rng.between(*profile.reach)]
    if profile.reach.low < format.min_exponent:
        ends += [format.min_exponent - rng.between(0, 1), rng.between(profile.results.low - 2, format.min_exponent + 2)]
    if profile.reach.high + 2 >= format.max_exponent - profile.precision:
        ends += [format.max_exponent + rng.pick([-1, 0, 0, 0, 1])]
    top = np.where(rng.chance(edges if len(ends) > 1 else edges // 4), rng.among(*ends), top)
    plan.lift = np.clip(top - product_top, *profile.lifts)
    return top
