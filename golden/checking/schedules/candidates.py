"""The ways in which real kernels order a product, likeliest first."""

from collections.abc import Iterator
from functools import cache, lru_cache
from itertools import chain, product
from typing import Any

import numpy as np

import emu
from emu import Error, Format, Instruction
from emu.integers import ceil_div, round_up
from emu.internal import get_target
from golden.checking.emulation.kernel import every_value

Settings = dict[str, Any]  # of a Schedule
MOST_PARTS = 256
SPLIT_UNITS = (64, 32, 128, 256, 16, 512)
USUAL_PARTS = (2, 4, 8, 3, 16)
USUAL_PROMOTION = 128  # DeepSeek's scale block, and the commonest in fp8 kernels
LONGEST_REVERSED = 1 << 14  # K, for a loop that runs backwards


def catalogue(target: str, lanes: int | None = None) -> list[Instruction]:
    """Nothing for a target of the user's own."""
    try:
        sizes = get_target(target).wave_sizes
    except Error:
        return []
    return emu.instructions(target, lanes=lanes if lanes in sizes else None, all_formats=True)


def same_brand(target: str) -> list[str]:
    """The targets of its maker. None for a target of the user's own."""
    if target not in emu.targets():
        return []
    return [each for each in emu.targets() if get_target(each).brand == get_target(target).brand]


@cache
def widens(narrow: Format, wide: Format) -> bool:
    """Whether every finite value of one format is a value of the other."""
    if narrow == wide:
        return True
    if narrow.bits > 16 or narrow.bits >= wide.bits or narrow.is_float != wide.is_float:
        return False
    values = every_value(narrow).astype(np.float32)
    values = values[np.isfinite(values)]
    return bool((emu.cast(values, wide, saturate=True).astype(np.float32) == values).all())


def same_extras(op: Instruction, other: Instruction) -> bool:
    """Whether two instructions take the same sparse and scale operands."""
    scales = [each.a_scale and (each.a_scale.format, each.scale_block) for each in (op, other)]
    return op.sparsity == other.sparsity and scales[0] == scales[1]


def siblings(op: Instruction) -> list[Instruction]:
    """`op`, then one instruction for each other way in which its target can multiply the same values."""
    if op.evidence.arithmetic == "custom" or not op.d.format.is_float:
        return [op]
    return [op, *_other_ways(op)]


@lru_cache(maxsize=64)
def _other_ways(op: Instruction) -> list[Instruction]:
    found: dict[Any, Instruction] = {(op.arithmetic, op.k): op}
    for other in sorted(catalogue(op.target, op.lanes), key=lambda each: (each.a.format.bits, each.blocks, -each.k)):
        fits = other.d.format == op.d.format and same_extras(op, other) and other.evidence.arithmetic != "assumed"
        if fits and widens(op.a.format, other.a.format) and widens(op.b.format, other.b.format):
            found.setdefault((other.arithmetic, other.k), other)
    return list(found.values())[1:]


def k_orders(op: Instruction, k: int) -> list[tuple[int, ...]]:
    """Each lane loads the k of several instructions side by side, and hands one slice to each in turn.

    Say that lanes hold 4 k each, and load 8 at once for two instructions. Then the first instruction gets k 0-3, 8-11,
    16-19 and 24-27, and the second gets the rest.
    """
    widths = [1 << bit for bit in range((op.k // 2).bit_length())]
    places = [divmod(np.arange(op.k), width) for width in widths if op.k % width == 0]
    if op.a.layout and not op.sparsity:  # a lane's k need not be consecutive
        lane, slot = op.a.sources[0, 0].T
        places.insert(0, (np.unique(lane, return_inverse=True)[1], np.unique(slot, return_inverse=True)[1]))
    orders = []
    for count, (lane, slot) in product((2, 1, 4, 8, 16, 3), places):
        width = int(slot.max()) + 1
        is_half_padding = count > 1 and count * op.k >= 2 * k
        lanes_are_alike = width * (lane.max() + 1) == op.k
        if lanes_are_alike and not is_half_padding:
            instruction = np.arange(count)[:, None]
            ks = (lane * count + instruction) * width + slot
            orders.append(tuple(ks.ravel().tolist()))
    return [order for order in dict.fromkeys(orders) if order != tuple(range(len(order)))]


def borrowed_orders(op: Instruction, k: int) -> Iterator[Settings]:
    """Those of instructions of other depths, which a kernel ported from another target may have kept."""
    for depth, count, width in product((16, 32), (2, 4), (1, 2, 4, 8)):
        if depth != op.k and depth * count < 2 * k:
            yield {"k_order": np.arange(depth * count).reshape(-1, count, width).swapaxes(0, 1).ravel().tolist()}
    yield from ({"k_order": range(length)[::-1]} for length in {op.k, 16, 32, 64})


def backward_orders(op: Instruction, k: int) -> Iterator[Settings]:
    """Blocks of k from last to first, and instructions from last to first within a block."""
    for block in (op.k << shift for shift in range(5) if op.k << shift < k <= LONGEST_REVERSED):
        yield {"k_order": np.arange(round_up(k, block)).reshape(-1, block)[::-1].ravel().tolist()}
        yield {"k_order": np.arange(2 * block).reshape(-1, op.k)[::-1].ravel().tolist()}


def alternations(op: Instruction, k: int) -> Iterator[Settings]:
    """Blocks of k taken in turn from equal parts of K, as when several products go into one accumulator."""
    for count, block in product((2, 3, 4), dict.fromkeys([*SPLIT_UNITS, op.k])):
        length = k // count
        if block % op.k == 0 and block < length and k % count == 0 and k <= LONGEST_REVERSED:
            parts = np.arange(k).reshape(count, length)
            turns = np.split(parts, range(block, length, block), axis=1)
            yield {"k_order": np.concatenate([turn.ravel() for turn in turns]).tolist()}


def promotions(op: Instruction, k: int, usual: bool = False) -> list[Settings]:
    doublings = [op.k << shift for shift in range(24)]
    lengths = sorted(doublings, key=lambda length: length != USUAL_PROMOTION)
    if not usual:
        lengths += [op.k * count for count in range(3, 17)] + [3 * length for length in doublings]
    # One run that covers K still differs from none: it keeps C out of the accumulator, as c_last does.
    return [{"promote_every": length} for length in dict.fromkeys(lengths) if length < k]


def part_length(k: int, count: int, unit: int) -> int:
    return int(round_up(ceil_div(k, count), unit))


def load_width(op: Instruction) -> int:
    """CUTLASS makes its parts of whole 128-bit loads."""
    return 128 // op.a.format.bits


def splits(op: Instruction, k: int, counts: Any = range(2, MOST_PARTS + 1), least: int = 0) -> Iterator[Settings]:
    """One for each length of part. `least` is the schedule's default unit, if that is not the instruction's depth."""
    least, seen = least or op.k, set()
    units = [least, *(unit for unit in SPLIT_UNITS if unit > least and unit % least == 0)]
    for count, unit in product(sorted(counts, key=lambda count: count not in USUAL_PARTS), units):
        length = part_length(k, count, unit)
        if length < k and length not in seen:
            seen.add(length)
            yield {"split_k": count} | ({"split_unit": unit} if unit != least else {})


def interleavings(op: Instruction, k: int, counts: Any = range(2, 17)) -> Iterator[Settings]:
    for count, unit in product(counts, dict.fromkeys([op.k, *SPLIT_UNITS])):
        if unit % op.k == 0 and unit * count < k:
            yield {"split_k": count, "split_interleaved": True} | ({"split_unit": unit} if unit != op.k else {})


def remainders_first(op: Instruction, k: int, counts: Any, units: Any = (32, 64, 128)) -> Iterator[Settings]:
    """As CUTLASS does. It matters only where a part is not made of whole instructions."""
    if not k:
        return
    seen = set()
    for count, unit, block in product(counts, units, (32, 64, 128, 16, 256)):
        length = part_length(k, count, unit) if count > 1 else k
        # How many k come first, in a full part and in the last one.
        heads = tuple(size % block if size % op.k else 0 for size in (length, k % length))
        if any(heads) and max(heads) < length and (length, heads) not in seen:
            seen.add((length, heads))
            yield {"remainder_first": block} | ({"split_k": count, "split_unit": unit} if length < k else {})


def tiers(op: Instruction, k: int) -> list[Iterator[Settings]]:
    """Ways of cutting K, in tiers from the commonest to the rarest.

    The order of parts and the place of C are left out: they are tried on the parts, at no further cost.
    """
    orders = [{"k_order": order} for order in k_orders(op, k)]
    usual = promotions(op, k, usual=True)

    def split_too(firsts: list[Settings], counts: Any) -> Iterator[Settings]:
        for first in firsts:
            least = first.get("promote_every") or len(first["k_order"])
            yield from (first | split for split in splits(op, k, counts, least))

    unusual_parts = [count for count in range(2, 17) if count not in USUAL_PARTS]
    unsplit = chain([{}], usual, orders, remainders_first(op, k, [1]))
    split = chain(splits(op, k), interleavings(op, k, USUAL_PARTS), promotions(op, k)[len(usual) :])
    split_as_cutlass = remainders_first(op, k, range(2, 129), [load_width(op)])
    combined = chain(
        split_too(usual[:1], range(2, MOST_PARTS + 1)),
        (order | each for order, each in product(orders, usual) if each["promote_every"] >= len(order["k_order"])),
        split_too(usual[1:] + orders, USUAL_PARTS),
        backward_orders(op, k),
        borrowed_orders(op, k),
    )
    ordered_promoted_and_split = (
        order | each | {"split_k": count}
        for count, each, order in product((2, 4), usual, orders)
        if len(order["k_order"]) <= each["promote_every"] < k // count
    )
    rare = chain(
        remainders_first(op, k, range(2, 65)),
        interleavings(op, k, unusual_parts),
        split_too(usual[1:] + orders, unusual_parts),
        ordered_promoted_and_split,
    )
    return [unsplit, split, split_as_cutlass, chain(alternations(op, k), combined), rare]
