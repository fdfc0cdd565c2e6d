"""Which recipe each vector follows, and the matrices of a range of vectors."""

from collections.abc import Callable

import numpy as np

from emu import Instruction
from golden.bringup.stimulus import bit_recipes, edge_recipes, float_recipes
from golden.bringup.stimulus.counter_rng import CounterRng
from golden.bringup.stimulus.term_plan import Operands
from golden.bringup.stimulus.unit_profile import UnitProfile

GENERATOR_VERSION = 1  # raise it with any change to the bits that a seed gives

Recipe = Callable[[UnitProfile, CounterRng], Operands]
Bits = dict[str, np.ndarray]
Shares = dict[Recipe, int]

# Vectors of each recipe in one round.
FLOAT_SHARES: Shares = {
    bit_recipes.distinguishable: 1,
    float_recipes.realistic: 2,
    edge_recipes.tipped: 10,
    edge_recipes.cancelled: 7,
    float_recipes.answered: 2,
    float_recipes.absorbed: 1,
    float_recipes.extreme: 3,
    float_recipes.tilted: 1,
    float_recipes.scattered: 3,
    edge_recipes.floored: 3,
    bit_recipes.specials: 3,
    float_recipes.carrying: 3,
    float_recipes.subnormal: 2,
    float_recipes.zeros: 2,
    bit_recipes.finite_bits: 1,
}
INTEGER_SHARES: Shares = {
    bit_recipes.distinguishable: 1,
    bit_recipes.integer_limits: 4,
    bit_recipes.any_integers: 2,
}


def _one_round(shares: list[int]) -> np.ndarray:
    """The recipe of each vector of a round, and which of that recipe's turns it is.

    The shares [1, 3, 2] give the recipes 0 1 2 1 2 1, so even a few vectors hold one of each.
    """
    return np.array(
        [(recipe, turn) for turn in range(max(shares)) for recipe, share in enumerate(shares) if turn < share]
    )


def _operands(profile: UnitProfile, seed: int, numbers: np.ndarray, float_shares: Shares = FLOAT_SHARES) -> Bits:
    shares = float_shares if profile.op.c.format.is_float else INTEGER_SHARES
    one_round = _one_round(list(shares.values()))
    rounds, place = np.divmod(numbers, len(one_round))
    recipes, turns = one_round[place].T
    found: Bits = {}
    for at, (recipe, share) in enumerate(shares.items()):
        own = np.flatnonzero(recipes == at)
        if not len(own):
            continue
        operands = recipe(profile, CounterRng(seed, numbers[own], rounds[own] * share + turns[own]))
        for name, bits in operands._asdict().items():
            if bits is None:
                continue
            if name not in found:
                found[name] = np.empty((len(numbers), *bits.shape[1:]), profile.op.operands[name].format.bits_dtype)
            found[name][own] = bits
    return found


def dot_inputs(profile: UnitProfile, seed: int, start: int, count: int, float_shares: Shares = FLOAT_SHARES) -> Bits:
    """a and b [count, k], c [count], and any scales [count, blocks]."""
    found = _operands(profile, seed, np.arange(start, start + count, dtype=np.int64), float_shares)
    return {name: bits[:, 0, 0] if name == "c" else bits[:, 0] for name, bits in found.items()}


def tile_inputs(op: Instruction, seed: int, start: int, count: int) -> Bits:
    """Each input operand as [count, *operand.shape]."""
    numbers = np.arange(start, start + count, dtype=np.int64)
    # Blocks are cut from the diagonal of one larger tile, so that they share a recipe but no element.
    found = _operands(UnitProfile(op, op.blocks * op.m, op.blocks * op.n, op.stored_k), seed, numbers)
    blocks = np.arange(op.blocks)
    found["c"] = found["c"].reshape(count, op.blocks, op.m, op.blocks, op.n)[:, blocks, :, blocks].swapaxes(0, 1)
    if op.sparsity:
        found |= _spread_out(op, CounterRng(seed, ~numbers, numbers), found["b"])
    for name in found.keys() & {"b", "b_scale"}:
        found[name] = found[name].reshape(count, op.blocks, op.n, -1).swapaxes(2, 3)
    return {name: bits.reshape(count, *op.operands[name].shape) for name, bits in found.items()}


def _spread_out(op: Instruction, rng: CounterRng, b: np.ndarray) -> Bits:
    """Indices, and a full B. Half of the rows select the planned elements; the others select at random."""
    assert op.sparsity
    kept, group = op.sparsity
    choices, groups = op.sparsity.choices, op.k // group
    planned = rng.between(0, len(choices) - 1, (1, groups))
    chosen = np.where(rng.chance(50, (op.m, 1)), planned, rng.between(0, len(choices) - 1, (op.m, groups)))
    # The elements that the plan does not select are borrowed from other columns, so they are of like size.
    full = np.repeat(np.roll(b, 1, axis=1), group // kept, axis=2)
    full[..., 1::2] = np.roll(full[..., 1::2], 1, axis=1)
    np.put_along_axis(full, op.sparsity.columns(choices[planned].reshape(len(b), 1, -1)), b, axis=2)
    return {"index": choices[chosen], "b": full}
