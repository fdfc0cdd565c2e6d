"""The coverage bins of a unit, and which of them its formats cannot reach."""

from collections.abc import Iterator, Sequence
from itertools import product

import numpy as np

from emu import Format
from emu.internal import is_compiled
from golden.bringup.coverage.observation import bins_of, last_distance, most_carries
from golden.bringup.stimulus.outputs import Dot
from golden.bringup.stimulus.term_plan import encode
from golden.bringup.stimulus.unit_profile import UnitProfile

Bins = Iterator[tuple[str, str | None]]  # each name, with the reason if it cannot be reached

# These are reached by one of the inputs of `_extremes`, or taken to be out of reach.
EXTREME = (
    "result: -0",
    "result: subnormal",
    "result: underflow to 0",
    "result: overflow",
    "event: flush",
    "event: wrap",
    "event: saturate",
)
BELOW_FLOOR = "alignment: all terms below the floor"
TRACED = ("event", "alignment", "rounding")  # groups that only a built-in family shows


def catalogue(profile: UnitProfile) -> dict[str, str | None]:
    """Each bin's name, with the reason if it cannot be reached."""
    of_results = _floats(profile) if profile.op.c.format.is_float else _integers(profile)
    bins = dict([*_inputs(profile), *of_results])
    if is_compiled(profile.op.arithmetic):
        return bins
    return {name: why for name, why in bins.items() if not name.startswith(TRACED)}


def _unreachable_unless(possible: object, reason: str) -> str | None:
    """What `catalogue` holds for a bin."""
    return None if possible else reason


def _inputs(profile: UnitProfile) -> Bins:
    for side in "abc":
        format = profile.op.operands[side].format
        yield f"input: {side} is the largest", None
        yield f"input: {side} is the most negative", _unreachable_unless(format.signed, f"{format} has no sign")
        if not format.is_float:
            yield f"input: {side} is 0", None
            continue
        yield f"input: {side} is +0", None
        yield f"input: {side} is -0", _unreachable_unless(format.specials != "zero_nan", f"{format} has no -0")
        yield f"input: {side} is subnormal", None
        places = ["c"] if side == "c" else [f"{side}{k}" for k in range(profile.depth)]
        for place in places:
            for value in ("+Inf", "-Inf"):
                yield (
                    f"special: {value} in {place}",
                    _unreachable_unless(format.specials == "ieee", f"{format} has no Inf"),
                )
            yield f"special: NaN in {place}", _unreachable_unless(format.nan_bits, f"{format} has no NaN")
    if profile.scale_format:
        yield "special: NaN in a scale", None


def _integers(profile: UnitProfile) -> Bins:
    may_be_negative = profile.op.a.format.signed or profile.op.b.format.signed
    for result in ("0", "positive", "negative", "the largest", "the most negative", "past the largest"):
        yield f"result: {result}", None
    yield "result: past the most negative", _unreachable_unless(may_be_negative, "no product is negative")
    yield f"event: {'saturate' if profile.datapath.saturates else 'wrap'}", None


def _floats(profile: UnitProfile) -> Bins:
    a, b, c = (profile.op.operands[side].format for side in "abc")
    reached = set().union(*(bins_of(profile, dot) for dot in _extremes(profile)))
    # A subnormal has the exponent of the least normal value.
    lowest = min(a.min_exponent + b.min_exponent + profile.lifts.low, c.min_exponent)
    widest, last = max(profile.reach.high, c.max_exponent) - lowest, last_distance(profile)
    for distance in range(last + 2):
        name = f"distance: {distance}" if distance <= last else f"distance: over {last}"
        is_possible = distance <= widest or name in reached
        yield name, _unreachable_unless(is_possible, f"no two terms are more than {widest} apart")
    if profile.datapath.aligns_terms:
        for how in ("kept whole", "a positive term is cut", "a negative term is cut"):
            yield f"alignment: {how}", None
        yield from ((f"alignment: {where} the width", None) for where in ("just inside", "just outside", "far outside"))
    for how in ("exact", "below half", "above half", "a tie above an even value", "a tie above an odd value"):
        yield f"rounding: {how}", None
    yield "rounding: just below a power of two", None
    yield from ((f"sum: carries {bits}", None) for bits in range(1, most_carries(profile) + 1))
    yield from ((f"sum: {how} cancellation", None) for how in ("some", "deep", "total"))
    yield from ((f"result: {result}", None) for result in ("+0", "normal", "in the top binade"))
    for name in (
        "result: Inf from Inf",
        "result: NaN from NaN",
        "result: NaN from 0 * Inf",
        "result: NaN from Inf - Inf",
    ):
        yield name, _unreachable_unless(name in reached, "these formats and this unit never give it")
    extremes = EXTREME if profile.datapath.floor is None else (*EXTREME, BELOW_FLOOR)
    for name in extremes:
        yield name, _unreachable_unless(name in reached, "not even the most extreme inputs cause it in this unit")


def _number(format: Format, exponent: int, *, negative: bool = False, all_ones: bool = False) -> int:
    """The bits of 2**exponent, or of the largest value of that binade."""
    fraction = (1 << format.fraction_bits) - 1 if all_ones else 0
    return int(encode(format, negative, np.array([exponent]), np.array([fraction]))[0])


def _zero(format: Format, negative: bool) -> int:
    return format.sign_bit if negative and format.specials != "zero_nan" else 0


def _extreme_scales(scale: Format | None) -> Sequence[tuple[int, ...]]:
    """Pairs of A's and B's bytes."""
    if scale is None:
        return [()]
    one, below_two = _number(scale, 0), _number(scale, 0, all_ones=True)
    least = 1 if scale.fraction_bits else 0  # a bare power of two has no zero
    return [(x, x) for x in {one, below_two, least, scale.largest_bits}] + [(scale.largest_bits, one)]


def _extremes(profile: UnitProfile) -> Iterator[Dot]:
    """Each extreme sum, as one product and as all of them, under each extreme of the scales."""
    for negative, pair in product((False, True), _extreme_scales(profile.scale_format)):
        zero = _zero(profile.op.a.format, negative)
        scales = [[byte] * profile.depth for byte in pair]
        for (a, b, c), count in product(_extreme_sums(profile, negative), {1, profile.depth}):
            rest = profile.depth - count
            yield Dot([a] * count + [zero] * rest, [b] * count + [0] * rest, c, *scales)


def _extreme_sums(profile: UnitProfile, negative: bool) -> Iterator[tuple[int, int, int]]:
    """(a, b, c) for the least and greatest sums of one sign, the fullest adder, and each way to an Inf or a NaN."""
    a, b, c = (profile.op.operands[side].format for side in "abc")
    a_sign, c_sign = (a.sign_bit, c.sign_bit) if negative else (0, 0)
    opposite = c_sign ^ c.sign_bit
    zero = _zero(a, negative)
    least_a, least_b, least_c = (1 << format.ignored_bits for format in (a, b, c))
    # c alone: zero, the least and the largest subnormal, Inf and NaN.
    for bits in (0, least_c, (1 << c.point) - least_c, c.exponent_mask, c.nan_bits or 0):
        yield zero, 0, c_sign | bits
    # The least product, and the least of normal factors.
    yield a_sign | least_a, least_b, c_sign
    yield a_sign | 1 << a.point, 1 << b.point, c_sign
    # Products that underflow, that are the least normal result and that are ordinary, each against several c.
    for exponent in (profile.results.low - 2, c.min_exponent, 1):
        share = min(max(exponent // 2, a.min_exponent), a.max_exponent)
        for bits in (c_sign, opposite | 1 << c.point | least_c, opposite | c.exponent_mask, c_sign | c.largest_bits):
            yield _number(a, share, negative=negative), _number(b, exponent - share), bits
    # The largest product, and the fullest adder.
    for bits in (0, c.largest_bits):
        yield a_sign | a.largest_bits, b.largest_bits, c_sign | bits
    full = _number(a, 0, negative=negative, all_ones=True), _number(b, 0, all_ones=True)
    yield from ((*full, _number(c, exponent, negative=negative, all_ones=True)) for exponent in range(4))
    # Inf * 0, 0 * Inf and Inf - Inf.
    yield a.exponent_mask, 0, 0
    yield zero, b.exponent_mask, 0
    yield a_sign | a.exponent_mask, b.exponent_mask, opposite | c.exponent_mask
