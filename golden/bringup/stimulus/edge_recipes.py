"""Recipes that put one bit just inside or just outside what a unit keeps, where the result shows whether it did.

Does a unit keep the 25th bit below its largest term? `cancelled` asks with 1 - 1 + 2**-25, which gives 2**-25 or 0.
`tipped` asks with 1 + 2**-24 + 2**-25, where the last term decides whether an f32 tie rounds up.
The odds in the recipes are percentages. benchmarks/mutation.py measures how well they expose faults.
"""

from typing import Any

import numpy as np

from golden.bringup.stimulus.counter_rng import CounterRng
from golden.bringup.stimulus.placement import NO_ROLE, assign_roles, choose_distance, choose_top
from golden.bringup.stimulus.term_plan import Operands, Style, TermPlan, realise
from golden.bringup.stimulus.unit_profile import UnitProfile, products_per_scale

MAX_SPLIT = 3  # half a last place may be made of up to 2**3 products
# The roles of terms. `cancelled` has FIRST and SECOND, which cancel, where `_near_boundary` has ANCHOR and HALF.
FIRST, SECOND, PROBE, OTHER = range(4)
ANCHOR, HALF = FIRST, SECOND


def cancelled(profile: UnitProfile, rng: CounterRng) -> Operands:
    """x - x + small terms that straddle the kept width. The result shows just which of their bits survive."""
    plan = TermPlan(profile, rng)
    c_roles = [FIRST, PROBE, PROBE, PROBE, NO_ROLE, NO_ROLE, NO_ROLE] if profile.depth > 2 else [FIRST, PROBE]
    c_role = rng.pick(c_roles)
    c_is_probe = c_role == PROBE
    roles = assign_roles(profile, rng, c_role)
    first, second, probe, other = (roles == role for role in (FIRST, SECOND, PROBE, OTHER))
    product_bits = profile.op.a.format.fraction_bits + profile.op.b.format.fraction_bits
    distance = choose_distance(rng, profile.widths)
    straddles = rng.chance(np.where(c_is_probe, 25, 60))
    inside = np.where(straddles, rng.between(0, min(product_bits, profile.precision)), 0)  # bits above the edge
    lead = np.maximum(distance - inside, 0)
    top = choose_top(profile, rng, plan, distance + 1, edges=15)
    small = np.where(rng.chance(70), Style.RANDOM, rng.pick([Style.POWER, Style.ONES]))
    crowd = rng.chance(np.where(c_is_probe, 20, 55)) | (other & rng.chance(40))
    plan.put(crowd & plan.is_product, top - lead + rng.between(-2, 4, plan.shape), small)
    plan.put(probe, top - lead, small, rng.chance(np.where(c_is_probe, 75, 50)) ^ plan.flipped)
    large = np.where(c_role == FIRST, Style.POWER, rng.pick([Style.POWER, Style.RANDOM]))
    plan.put(first | second, top, large, negative=first)
    plan.mirror = np.where(second.any(axis=2), first.argmax(axis=2), profile.k), second.argmax(axis=2)
    plan.subnormal = rng.chance(10)
    return realise(profile, rng, plan)


def _near_boundary(
    profile: UnitProfile,
    rng: CounterRng,
    plan: TermPlan,
    roles: np.ndarray,
    top: Any,
    probe_at: Any,
    kept: Any,
    anchored: Any = True,
) -> Operands:
    """One large term, perhaps half a unit in its last place, and a far smaller term that tips the rounding or not.

    They are the anchor, at the exponent `top` and only where `anchored`; the half, for a result of `kept` fraction
    bits; and the probe, at the exponent `probe_at`.
    """
    anchor, half, probe, other = (roles == role for role in (ANCHOR, HALF, PROBE, OTHER))
    halved = rng.chance(25 if profile.datapath.rounds_one_way else 90) | ~np.asarray(anchored)
    style = rng.pick([Style.EVEN] * 5 + [Style.POWER] * 4 + [Style.ONES, Style.NEAR_ONES])
    # Whether the half points toward zero.
    inward = np.where(style == Style.EVEN, rng.chance(50), style == Style.POWER) | (~halved & rng.chance(70))
    shrinks = inward & (style == Style.POWER)  # into the binade below, where the last place is half as large
    half_at = np.maximum(top - shrinks, profile.op.c.format.min_exponent) - kept - 1
    # A half that is too large for one product is made of 2**split equal ones.
    split = np.clip(half_at - plan.lift - profile.products.high, 0, MAX_SPLIT)
    tiny, opposed = rng.pick([Style.POWER, Style.POWER, Style.RANDOM]), inward ^ rng.chance(15)
    plan.put(other & rng.chance(12), probe_at + rng.between(-1, 1), tiny)
    plan.put(probe & rng.chance(94), probe_at, tiny, opposed)
    parts_of_half = half | ((roles > OTHER) & (roles < OTHER + (1 << split)))
    plan.put(parts_of_half & halved, half_at - split, Style.POWER, inward)
    plan.put(anchor & anchored, top, style, negative=False)
    plan.flipped = opposed ^ rng.chance(30)  # mostly a positive probe: a unit that rounds down never loses another
    return realise(profile, rng, plan)


def tipped(profile: UnitProfile, rng: CounterRng) -> Operands:
    """Exact ties and their neighbours, the largest finite result and the least normal one among them."""
    plan = TermPlan(profile, rng)
    c_roles = [ANCHOR] * 6 + [HALF, PROBE, NO_ROLE, NO_ROLE] if profile.depth > 2 else [ANCHOR] * 4 + [HALF, PROBE]
    c_role = rng.pick(c_roles)
    distance = choose_distance(rng, profile.far_widths)
    kept = rng.pick(profile.precisions)
    room = np.maximum(distance, kept + 2)
    # Only c can be an anchor that lies above every product. Narrow formats need that, to leave room for the probe.
    least_above = np.minimum(distance, kept + 1)
    above = np.clip(room - (profile.products.high - profile.products.low), least_above, least_above + MAX_SPLIT)
    above = np.where(c_role == ANCHOR, above, 0)
    top = choose_top(profile, rng, plan, room, above, edges=20)
    return _near_boundary(profile, rng, plan, assign_roles(profile, rng, c_role), top, top - distance, kept)


def floored(profile: UnitProfile, rng: CounterRng) -> Operands:
    """Products that all lie below the alignment floor or, if there is none, below the least normal result."""
    format, plan = profile.op.c.format, TermPlan(profile, rng)
    if profile.reach.low >= format.min_exponent or (profile.scale_format and profile.floor is None):
        return tipped(profile, rng)
    floor = format.min_exponent if profile.floor is None else profile.floor
    if profile.cuts_whole_blocks:
        return _block_below_floor(profile, rng, floor)
    top = rng.between(min(profile.results.low + 2, floor - 2), floor - 1)
    top = np.where(rng.chance(10), top + 2, top)  # now and then, just above the floor
    if profile.scale_format:  # only the scales can take the products down there
        plan.lift = np.clip(top - profile.products.high, *profile.lifts)
    if profile.floor is None:
        c_roles, aligned_to = [ANCHOR, NO_ROLE], top
    else:  # a c that is not zero lies above the floor and hides it, so c seldom takes part
        c_roles, aligned_to = [ANCHOR] + [NO_ROLE] * 9, np.maximum(top, floor)
    roles = assign_roles(profile, rng, rng.pick(c_roles))
    probe_at = aligned_to - choose_distance(rng, profile.widths)
    anchored = rng.chance(95 if profile.datapath.rounds_one_way else 50)
    return _near_boundary(profile, rng, plan, roles, top, probe_at, profile.precision, anchored)


def _block_below_floor(profile: UnitProfile, rng: CounterRng, floor: int) -> Operands:
    """One product that is a subnormal result, less one in the next block that lies at the floor's last place."""
    plan, tilt = TermPlan(profile, rng), 7  # the blocks lie 28 binades apart, give or take 2
    plan.lift = floor - max(profile.widths) + 2 * tilt + rng.between(-1, 1)
    plan.scale_spread, plan.scale_tilt = 1, tilt
    plan.put(plan.terms == 0, plan.lift, Style.POWER, negative=False)
    plan.put(plan.terms == products_per_scale(profile.op), plan.lift, Style.POWER, negative=True)
    return realise(profile, rng, plan)


def cancelled_block(profile: UnitProfile, rng: CounterRng) -> Operands:
    """x - x under large scales sets the alignment. The result shows what is left of the next block, far below."""
    plan = TermPlan(profile, rng)
    plan.scale_spread, plan.scale_tilt = 1, max(profile.widths) // 4 + rng.between(0, 1)
    is_next_block = plan.is_product & (plan.terms // products_per_scale(profile.op) == 1)
    plan.put(is_next_block | (plan.terms < 2), rng.between(-2, 2, plan.shape), Style.RANDOM)
    plan.mirror = np.zeros((rng.count, 1), int), np.ones((rng.count, 1), int)
    return realise(profile, rng, plan)
