"""Vectors for a device whose unit is not known, and for telling two units apart."""

from emu.arithmetic import Family
from golden.bringup.identifying.black_box import Bits
from golden.bringup.stimulus import bit_recipes, edge_recipes, float_recipes, recipe_mix
from golden.bringup.stimulus.counter_rng import CounterRng
from golden.bringup.stimulus.placement import assign_roles, choose_distance, choose_top
from golden.bringup.stimulus.term_plan import Operands, Style, TermPlan, realise
from golden.bringup.stimulus.unit_profile import UnitProfile

# Any width up to 64 may be the device's. Those around f32's precision are the likeliest, so they come more often.
POSSIBLE_WIDTHS = (*range(4, 65), *range(10, 42), *range(20, 34))


def _two_terms(profile: UnitProfile, rng: CounterRng) -> Operands:
    """At any distance. They show how terms are cut and the result is rounded, whatever the order of addition."""
    plan = TermPlan(profile, rng)
    roles = assign_roles(profile, rng, rng.pick([0, 1, 2]) if profile.depth > 1 else rng.pick([0, 1]))
    distance = rng.among(rng.between(0, profile.precision + 2), choose_distance(rng, profile.widths))
    top = choose_top(profile, rng, plan, distance, edges=15)
    plan.put(roles == 0, top, rng.pick([Style.RANDOM, Style.RANDOM, Style.POWER]))
    plan.put(roles == 1, top - distance, rng.pick([Style.RANDOM, Style.RANDOM, Style.POWER]))
    return realise(profile, rng, plan)


# Mostly sums of two or three terms, each of which depends on few parameters.
SURVEY_SHARES: recipe_mix.Shares = {
    _two_terms: 8,
    edge_recipes.cancelled: 10,
    edge_recipes.tipped: 8,
    edge_recipes.floored: 2,
    float_recipes.realistic: 1,
    float_recipes.scattered: 1,
    float_recipes.answered: 1,
    float_recipes.extreme: 2,
    float_recipes.carrying: 2,
    float_recipes.subnormal: 2,
    float_recipes.zeros: 2,
    bit_recipes.specials: 2,
}


class Questions:
    """No vector is made twice."""

    def __init__(self, profile: UnitProfile, seed: int) -> None:
        self.op, self.k, self.seed, self._next = profile.op, profile.k, seed, 0

    def _made(self, profile: UnitProfile, count: int, shares: recipe_mix.Shares) -> Bits:
        self._next += count
        return recipe_mix.dot_inputs(profile, self.seed, self._next - count, count, shares)

    def survey(self, count: int, suspect: Family | None = None) -> Bits:
        """Aimed at every width, within the steps of the suspect."""
        return self._made(UnitProfile(self.op, 1, 1, self.k, suspect, POSSIBLE_WIDTHS), count, SURVEY_SHARES)

    def aimed_at(self, suspect: Family, count: int) -> Bits:
        """Golden vectors, as they would be generated for it."""
        return self._made(UnitProfile(self.op, 1, 1, self.k, suspect), count, recipe_mix.FLOAT_SHARES)
