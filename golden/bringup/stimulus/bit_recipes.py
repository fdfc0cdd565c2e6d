"""Recipes that work on bit patterns: special values, random bits, integers, and tiles that show up a wrong lane map."""

import numpy as np

from emu import Format, Operand
from emu.integers import ceil_div
from emu.internal import chain
from golden.bringup.stimulus import float_recipes
from golden.bringup.stimulus.counter_rng import CounterRng, Shape
from golden.bringup.stimulus.term_plan import Operands, scales, with_sign
from golden.bringup.stimulus.unit_profile import UnitProfile

SPECIAL_KINDS = 4
PLUS_INF, MINUS_INF, NAN, LARGEST = range(SPECIAL_KINDS)
SPECIAL_LINE_EVERY = 16  # rows of A or columns of B, so that most outputs of a tile stay finite
MOST_DISTINCT = 1 << 14  # magnitudes taken from one binade of a wide format


def _any_bits(rng: CounterRng, format: Format, shape: Shape) -> np.ndarray:
    bits = rng.bits(format.bits - 1, shape).astype(format.bits_dtype)
    return np.asarray(bits << 1 | rng.chance(50, shape))


def _stored(operand: Operand, bits: np.ndarray) -> np.ndarray:
    """Without the ignored low bits, if the operand has no room for them."""
    if not operand.right_aligned:
        return bits
    return bits >> operand.format.ignored_bits << operand.format.ignored_bits


def _finite_bits(rng: CounterRng, operand: Operand, shape: Shape) -> np.ndarray:
    format = operand.format
    bits = _any_bits(rng, format, shape)
    magnitude = bits & ((1 << (format.bits - format.signed)) - 1)
    magnitude = np.where(magnitude > format.largest_bits, magnitude >> 1, magnitude)
    return _stored(operand, with_sign(format, magnitude, bits >= format.sign_bit))


def finite_bits(profile: UnitProfile, rng: CounterRng) -> Operands:
    """Any finite bit patterns, ignored bits included."""
    op = profile.op
    shapes = {"a": (profile.m, profile.k), "b": (profile.n, profile.k), "c": (profile.m, profile.n)}
    if profile.scale_format:
        shapes |= {"a_scale": (profile.m, profile.scale_count), "b_scale": (profile.n, profile.scale_count)}
    return Operands(**{name: _finite_bits(rng, op.operands[name], shape) for name, shape in shapes.items()})


def _special(rng: CounterRng, operand: Operand, kind: np.ndarray, shape: Shape) -> np.ndarray:
    """+Inf, -Inf, a NaN or the largest value, by `kind`. A format that lacks one gives the next that it has."""
    format, word = operand.format, operand.format.bits_dtype.type
    sign = rng.chance(50, shape) * word(format.sign_bit)
    largest = sign | word(format.largest_bits)
    if format.specials != "ieee":
        return np.where((kind == NAN) & (format.nan_bits is not None), sign | word(format.nan_bits or 0), largest)
    payload = rng.bits(format.point, shape).astype(word)
    payload = payload >> rng.pick([0, 0, 1, format.point - 1], shape).astype(word)  # a shift makes it signalling
    infinity = word(format.exponent_mask)
    nan = _stored(operand, sign | infinity | np.maximum(payload, 1 << format.ignored_bits))
    return np.asarray(np.choose(kind, [infinity, infinity | word(format.sign_bit), nan, largest]))


def specials(profile: UnitProfile, rng: CounterRng) -> Operands:
    """Each special value in each position in turn; often against a zero, or with a second one elsewhere.

    Positions 0 to k - 1 are in a, the next k are in b, and the last is c.
    """
    found = float_recipes.realistic(profile, rng)._asdict()
    has_second = rng.chance(45)
    for name in "ab":
        chosen, found[name] = _special_factors(profile, rng, name, found[name], has_second)
        if profile.scale_format:
            scale = profile.op.operands[f"{name}_scale"]
            found[scale.name] = _special_scales(rng, scale, found[scale.name], chosen)
    shape = (profile.m, profile.n)
    is_turn_of_c = rng.turns[:, None, None] % (2 * profile.k + 1) == 2 * profile.k
    may_be_special = (has_second & rng.chance(50, shape)) | is_turn_of_c
    is_special = may_be_special & rng.chance(100 if profile.m == 1 else 25, shape)
    special_c = _special(rng, profile.op.c, rng.between(PLUS_INF, LARGEST, shape), shape)
    found["c"] = np.where(is_special, special_c, found["c"])
    return Operands(**found)


def _special_factors(
    profile: UnitProfile, rng: CounterRng, name: str, bits: np.ndarray, has_second: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Which lines of A or B were chosen to hold special values, and its new bits."""
    operand, lines = profile.op.operands[name], bits.shape[1]
    ks, positions = np.arange(profile.k), 2 * profile.k + 1
    own_positions, partner_positions = (ks, ks + profile.k) if name == "a" else (ks + profile.k, ks)
    turn, line, each_line = rng.turns[:, None, None], np.arange(lines)[:, None], (lines, 1)
    chosen = (line + turn) % min(lines, SPECIAL_LINE_EVERY) == 0
    # Turns sweep the positions, and each sweep gives every position the next kind.
    sweep, position = np.divmod(turn + line // SPECIAL_LINE_EVERY, positions)
    kind = (sweep + position) % SPECIAL_KINDS

    meets_zero = (position == partner_positions) & rng.chance(25, each_line)
    bits = np.where(meets_zero, 0, bits)

    second_kind = rng.pick([PLUS_INF, PLUS_INF, MINUS_INF, MINUS_INF, NAN], each_line)
    second = _special(rng, operand, second_kind, each_line)
    takes_second = chosen & has_second & rng.chance(50)
    second_k = rng.among(rng.between(0, profile.k - 1), profile.k - 1)
    bits = np.where(takes_second & (ks == second_k), second, bits)

    first = _special(rng, operand, kind, each_line)
    return chosen, np.where(chosen & (position == own_positions), first, bits)


def _special_scales(rng: CounterRng, scale: Operand, bits: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    """In the chosen lines, a few scales become a NaN, the largest, or all zero bits."""
    shape = bits.shape[1:]
    special = _special(rng, scale, rng.pick([NAN, LARGEST], shape), shape)
    special = np.where(rng.chance(70, shape), special, 0)
    return np.where(chosen & rng.chance(15, shape), special, bits)


def _all_different(rng: CounterRng, format: Format, shape: Shape) -> np.ndarray:
    """Non-zero values of like size in random order. None repeats until the format has no more."""
    size = shape[0] * shape[1]
    if format.is_float:
        largest = format.largest_bits >> format.ignored_bits
        one_binade = min(1 << format.fraction_bits, MOST_DISTINCT)
        count = min(max(ceil_div(size, 2), one_binade), largest)  # each magnitude is used with both signs
        one = format.bias << format.fraction_bits
        first = min(max(one - count // 2, 1), largest + 1 - count)  # centred on 1.0, if there is room
        magnitudes = (np.arange(count, dtype=format.bits_dtype) + first) << format.ignored_bits
        values = np.concatenate([magnitudes, magnitudes | format.sign_bit])
    else:
        values = np.arange(1, min(1 << format.bits, max(size + 1, 256)), dtype=format.bits_dtype)
    pool = np.resize(values, max(size, len(values)))
    if len(pool) > 4 * size:  # sorting all of a wide format's values would be slow
        pool = pool[np.arange(2 * size) * len(pool) // (2 * size)]
    order = np.argsort(rng.bits(32, (1, len(pool))), axis=2, kind="stable")
    return np.asarray(pool[order[..., :size]].reshape(-1, *shape))


def distinguishable(profile: UnitProfile, rng: CounterRng) -> Operands:
    """Every element differs from the others, so one that is taken from the wrong lane changes the result."""
    op = profile.op
    a, b = (
        _all_different(rng, op.a.format, (profile.m, profile.k)),
        _all_different(rng, op.b.format, (profile.n, profile.k)),
    )
    return Operands(
        a, b, _all_different(rng, op.c.format, (profile.m, profile.n)), *scales(profile, rng, lift=0, spread=3)
    )


def any_integers(profile: UnitProfile, rng: CounterRng) -> Operands:
    op, shape = profile.op, (profile.m, profile.n)
    a, b = _any_bits(rng, op.a.format, (profile.m, profile.k)), _any_bits(rng, op.b.format, (profile.n, profile.k))
    c = _any_bits(rng, op.c.format, shape).view(np.int32) >> rng.between(0, 31, shape)
    return Operands(a, b, c.view(np.uint32))


def integer_limits(profile: UnitProfile, rng: CounterRng) -> Operands:
    """Factors at their limits, and a c that is at a limit or brings the sum to within two of one, or of zero."""
    op, operands, shape = profile.op, any_integers(profile, rng), (profile.m, profile.n)
    sides = []
    for format, bits in ((op.a.format, operands.a), (op.b.format, operands.b)):
        limits = [int(value) % (1 << format.bits) for value in (format.lowest, format.largest)]
        lines, each = (bits.shape[1], 1), (bits.shape[1], profile.k)
        mixed = rng.pick([*limits, 0, 1, (1 << format.bits) - 1], each)
        sides.append(rng.among(rng.pick(limits, lines), mixed, bits, shape=lines).astype(bits.dtype))
    operands = operands._replace(a=sides[0], b=sides[1])
    total = chain(op.arithmetic, operands.factors(), np.zeros_like(operands.c)).astype(np.int64)
    limit_or_zero = rng.pick([0, 1, 1, 1], shape).astype(np.int64) * op.c.format.sign_bit
    goal = limit_or_zero + rng.between(-2, 1, shape)
    c = np.where(rng.chance(70, shape), goal - total, goal)
    return operands._replace(c=(c & 0xFFFFFFFF).astype(np.uint32))
