"""Recipes that work on bit patterns: special values, random bits, integers, and tiles that show up a wrong lane map."""

import numpy as np

from emu import Format, Operand
from emu.internal import chain
from golden.bringup.stimulus import float_recipes
from golden.bringup.stimulus.counter_rng import Dice, Shape
from golden.bringup.stimulus.term_plan import Operands, scales, with_sign
from golden.bringup.stimulus.unit_profile import Aim

SPECIAL_KINDS = 4


def _any_bits(dice: Dice, format: Format, shape: Shape) -> np.ndarray:
    bits = dice.bits(format.bits - 1, shape).astype(format.bits_dtype)
    return np.asarray(bits << 1 | dice.chance(50, shape))


def _stored(operand: Operand, bits: np.ndarray) -> np.ndarray:
    """Without the ignored low bits, if the operand has no room for them."""
    ignored = operand.format.ignored_bits * operand.right_aligned
    return bits >> ignored << ignored


def _finite_bits(dice: Dice, operand: Operand, shape: Shape) -> np.ndarray:
    format = operand.format
    bits = _any_bits(dice, format, shape)
    magnitude = bits & ((1 << (format.bits - format.signed)) - 1)
    magnitude = np.where(magnitude > format.largest_bits, magnitude >> 1, magnitude)
    return _stored(operand, with_sign(format, magnitude, bits >= format.sign_bit))


def finite_bits(aim: Aim, dice: Dice) -> Operands:
    """Any finite bit patterns, ignored bits included."""
    op = aim.op
    shapes = {"a": (aim.m, aim.k), "b": (aim.n, aim.k), "c": (aim.m, aim.n)}
    if aim.scale_format:
        shapes |= {"a_scale": (aim.m, aim.scale_count), "b_scale": (aim.n, aim.scale_count)}
    return Operands(**{name: _finite_bits(dice, op.operands[name], shape) for name, shape in shapes.items()})


def _special(dice: Dice, operand: Operand, kind: np.ndarray, shape: Shape) -> np.ndarray:
    """+Inf, -Inf, a NaN or the largest value, by `kind`. A format that lacks one gives the next that it has."""
    format, word = operand.format, operand.format.bits_dtype.type
    sign = dice.chance(50, shape) * word(format.sign_bit)
    largest = sign | word(format.largest_bits)
    if format.specials != "ieee":
        return np.where((kind == 2) & (format.nan_bits is not None), sign | word(format.nan_bits or 0), largest)
    payload = dice.bits(format.point, shape).astype(word) >> dice.pick([0, 0, 1, format.point - 1], shape).astype(word)
    infinity = word(format.exponent_mask)
    nan = _stored(operand, sign | infinity | np.maximum(payload, 1 << format.ignored_bits))
    return np.asarray(np.choose(kind, [infinity, infinity | word(format.sign_bit), nan, largest]))


def specials(aim: Aim, dice: Dice) -> Operands:
    """Each special value in each position in turn; often against a zero, or with a second one elsewhere."""
    op, operands = aim.op, float_recipes.realistic(aim, dice)
    ks, positions = np.arange(aim.k), 2 * aim.k + 1
    turn = dice.turns[:, None, None]
    others = dice.chance(45)
    found = operands._asdict()
    for side, (name, lines) in enumerate((("a", aim.m), ("b", aim.n))):
        # One line in sixteen, so that most outputs of a tile stay finite.
        line = np.arange(lines)[:, None]
        chosen = (line + turn) % min(lines, 16) == 0
        kind, position = np.divmod((turn + line // 16) % (SPECIAL_KINDS * positions), positions)
        kind = (kind + position) % SPECIAL_KINDS
        bits = np.where((position == ks + (1 - side) * aim.k) & dice.chance(25, (lines, 1)), 0, found[name])
        second = _special(dice, op.operands[name], dice.pick([0, 0, 1, 1, 2], (lines, 1)), (lines, 1))
        bits = np.where(
            chosen & others & dice.chance(50) & (ks == dice.among(dice.between(0, aim.k - 1), aim.k - 1)), second, bits
        )
        first = _special(dice, op.operands[name], kind, (lines, 1))
        found[name] = np.where(chosen & (position == ks + side * aim.k), first, bits)
        if aim.scale_format:
            scale, shape = op.operands[f"{name}_scale"], (lines, aim.scale_count)
            odd = _special(dice, scale, dice.pick([2, 3], shape), shape) * dice.chance(70, shape)
            found[scale.name] = np.where(chosen & dice.chance(15, shape), odd, found[scale.name])
    shape = (aim.m, aim.n)
    odd_c = (others & dice.chance(50, shape) | (turn % positions == 2 * aim.k)) & dice.chance(
        25 + 75 * (aim.m == 1), shape
    )
    found["c"] = np.where(odd_c, _special(dice, op.c, dice.between(0, SPECIAL_KINDS - 1, shape), shape), operands.c)
    return Operands(**found)


def _all_different(dice: Dice, format: Format, shape: Shape) -> np.ndarray:
    """Non-zero values of like size in random order. None repeats until the format has no more."""
    size = shape[0] * shape[1]
    if format.is_float:
        largest = format.largest_bits >> format.ignored_bits
        count = min(max(-(-size // 2), min(1 << format.fraction_bits, 1 << 14)), largest)
        first = min(max((format.bias << format.fraction_bits) - count // 2, 1), largest + 1 - count)
        magnitudes = (np.arange(count, dtype=format.bits_dtype) + first) << format.ignored_bits
        values = np.concatenate([magnitudes, magnitudes | format.sign_bit])
    else:
        values = np.arange(1, min(1 << format.bits, max(size + 1, 256)), dtype=format.bits_dtype)
    pool = np.resize(values, max(size, len(values)))
    if len(pool) > 4 * size:  # sorting all of a wide format's values would be slow
        pool = pool[np.arange(2 * size) * len(pool) // (2 * size)]
    order = np.argsort(dice.bits(32, (1, len(pool))), axis=2, kind="stable")
    return np.asarray(pool[order[..., :size]].reshape(-1, *shape))


def distinguishable(aim: Aim, dice: Dice) -> Operands:
    """Every element differs from the others, so one that is taken from the wrong lane changes the result."""
    op = aim.op
    a, b = _all_different(dice, op.a.format, (aim.m, aim.k)), _all_different(dice, op.b.format, (aim.n, aim.k))
    return Operands(a, b, _all_different(dice, op.c.format, (aim.m, aim.n)), *scales(aim, dice, 0, 3))


def any_integers(aim: Aim, dice: Dice) -> Operands:
    op, shape = aim.op, (aim.m, aim.n)
    a, b = _any_bits(dice, op.a.format, (aim.m, aim.k)), _any_bits(dice, op.b.format, (aim.n, aim.k))
    c = _any_bits(dice, op.c.format, shape).view(np.int32) >> dice.between(0, 31, shape)
    return Operands(a, b, c.view(np.uint32))


def integer_limits(aim: Aim, dice: Dice) -> Operands:
    """Factors at their limits, and a c that is at a limit or brings the sum to within two of one, or of zero."""
    op, operands, shape = aim.op, any_integers(aim, dice), (aim.m, aim.n)
    sides = []
    for format, bits in ((op.a.format, operands.a), (op.b.format, operands.b)):
        limits = [int(value) % (1 << format.bits) for value in (format.lowest, format.largest)]
        lines, each = (bits.shape[1], 1), (bits.shape[1], aim.k)
        mixed = dice.pick([*limits, 0, 1, (1 << format.bits) - 1], each)
        sides.append(dice.among(dice.pick(limits, lines), mixed, bits, shape=lines).astype(bits.dtype))
    operands = operands._replace(a=sides[0], b=sides[1])
    total = chain(op.arithmetic, operands.factors(), np.zeros_like(operands.c)).astype(np.int64)
    goal = dice.pick([0, 1, 1, 1], shape).astype(np.int64) * op.c.format.sign_bit + dice.between(-2, 1, shape)
    return operands._replace(c=((goal - total * dice.chance(70, shape)) & 0xFFFFFFFF).astype(np.uint32))
