"""Which recipe each vector follows, and the matrices of a range of vectors."""

from collections.abc import Callable
from itertools import combinations

import numpy as np

from emu import Instruction
from golden.bringup.stimulus import bit_recipes, edge_recipes, float_recipes
from golden.bringup.stimulus.counter_rng import Dice
from golden.bringup.stimulus.term_plan import Operands
from golden.bringup.stimulus.unit_profile import Aim

GENERATOR_VERSION = 1  # raise it with any change to the bits that a seed gives

Recipe = Callable[[Aim, Dice], Operands]
Bits = dict[str, np.ndarray]

# Vectors of each recipe in one round.
FLOAT_SHARES: dict[Recipe, int] = {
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
INTEGER_SHARES: dict[Recipe, int] = {
    bit_recipes.distinguishable: 1,
    bit_recipes.integer_limits: 4,
    bit_recipes.any_integers: 2,
}


def _operands(aim: Aim, seed: int, numbers: np.ndarray) -> Bits:
    """Recipes take turns, so that even a few vectors hold one of each."""
    shares = FLOAT_SHARES if aim.op.c.format.is_float else INTEGER_SHARES
    one_round = [(at, turn) for turn in range(max(shares.values())) for at, n in enumerate(shares.values()) if turn < n]
    rounds, place = np.divmod(numbers, len(one_round))
    recipes, turns = np.array(one_round)[place].T
    found: Bits = {}
    for at, (recipe, share) in enumerate(shares.items()):
        if len(own := np.flatnonzero(recipes == at)):
            operands = recipe(aim, Dice(seed, numbers[own], rounds[own] * share + turns[own]))
            for name, bits in operands._asdict().items():
                if bits is not None:
                    if name not in found:
                        found[name] = np.empty((len(numbers), *bits.shape[1:]), aim.op.operands[name].format.bits_dtype)
                    found[name][own] = bits
    return found


def dot_inputs(op: Instruction, k: int, seed: int, start: int, count: int) -> Bits:
    """a and b [count, k], c [count], and any scales [count, blocks]."""
    found = _operands(Aim(op, 1, 1, k), seed, np.arange(start, start + count, dtype=np.int64))
    return {name: bits[:, 0, 0] if name == "c" else bits[:, 0] for name, bits in found.items()}


def tile_inputs(op: Instruction, seed: int, start: int, count: int) -> Bits:
    """Each input operand as [count, *operand.shape]."""
    numbers = np.arange(start, start + count, dtype=np.int64)
    # Blocks are cut from the diagonal of one larger tile, so that they share a recipe but no element.
    found = _operands(Aim(op, op.blocks * op.m, op.blocks * op.n, op.stored_k), seed, numbers)
    blocks = np.arange(op.blocks)
    found["c"] = found["c"].reshape(count, op.blocks, op.m, op.blocks, op.n)[:, blocks, :, blocks].swapaxes(0, 1)
    if op.sparsity:
        found |= _spread_out(op, Dice(seed, ~numbers, numbers), found["b"])
    for name in found.keys() & {"b", "b_scale"}:
        found[name] = found[name].reshape(count, op.blocks, op.n, -1).swapaxes(2, 3)
    return {name: bits.reshape(count, *op.operands[name].shape) for name, bits in found.items()}


def _spread_out(op: Instruction, dice: Dice, b: np.ndarray) -> Bits:
    """Indices, and a full B. Half of the rows select the planned elements; the others select at random."""
    assert op.sparsity
    kept, group = op.sparsity
    choices, groups = np.array(list(combinations(range(group), kept)), np.uint8), op.k // group
    planned = dice.between(0, len(choices) - 1, (1, groups))
    chosen = np.where(dice.chance(50, (op.m, 1)), planned, dice.between(0, len(choices) - 1, (op.m, groups)))
    full = np.repeat(np.roll(b, 1, axis=1), group // kept, axis=2)
    full[..., 1::2] = np.roll(full[..., 1::2], 1, axis=1)
    np.put_along_axis(full, op.sparsity.columns(choices[planned].reshape(len(b), 1, -1)), b, axis=2)
    return {"index": choices[chosen], "b": full}
