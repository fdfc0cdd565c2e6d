"""Finding where K was split, when the parts or their total were rounded to a narrow format.

That rounding hides what the unit's own did, so each part's sum can be taken from ordinary arithmetic: the difference of
two running sums. Hundreds of splits are tried at once in that way, and only the best few are then emulated.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import chain

import numpy as np

from emu import Instruction
from golden.checking.emulation.float_estimate import estimate
from golden.checking.emulation.kernel import EmulatedKernel
from golden.checking.emulation.outcome import Outcome
from golden.checking.schedules.candidates import (
    USUAL_PARTS,
    Settings,
    interleavings,
    k_orders,
    load_width,
    part_length,
    promotions,
    splits,
)
from golden.checking.schedules.endings import Formats, results

COUNTS = range(2, 513)  # of parts: cuBLAS has cut a K of 5,000 into 313
OUTPUTS = 16
LEAST_SHARE = 0.75  # of those that the estimate must give; it misses some, where a sum lies near a tie
BEST_SPLITS = 4


def likely_splits(points: EmulatedKernel, outcome: Outcome, formats: Sequence[Formats]) -> list[Settings]:
    """`points` is a batch of 1 x 1 products, and `outcome` their results. Each split comes with its formats."""
    points, outcome = points.cut(slice(OUTPUTS)), outcome[:OUTPUTS]
    count, terms = points.shape[0], estimate(points.bare()).terms().T
    running = np.concatenate([np.zeros((1, count)), terms.cumsum(axis=0)])
    by_size = defaultdict(list)  # parts of zero make each count up to a power of two, and change no sum
    for split in _splits(points):
        parts = _part_sums(running, split, points.op.k)
        by_size[1 << (len(parts) - 1).bit_length()].append((split, parts))
    no_factors = points.holding(
        a=points.arrays["a"][:, :, :0], b=points.arrays["b"][:, :0], index=None, a_scale=None, b_scale=None
    )
    scored = []
    for size, group in by_size.items():
        stack = np.zeros((size, len(group), count), points.sum_format.dtype)
        for at, (_, parts) in enumerate(group):
            stack[: len(parts), at] = parts
        kernel = no_factors.cut(np.tile(np.arange(count), len(group)))
        for ending, _, values in results(kernel, formats, stack.reshape(size, -1, 1, 1)):
            shares = outcome.agrees(values.reshape(len(group), count, 1, 1)).mean(axis=(1, 2, 3))
            narrow = {"partial_format": ending.partial_format, "total_format": ending.total_format}
            scored += [(shares[at], group[at][0] | narrow) for at in np.flatnonzero(shares >= LEAST_SHARE)]
    best = [split for _, split in sorted(scored, key=lambda each: -each[0])]
    return list({tuple(split.items()): split for split in best}.values())[:BEST_SPLITS]


def _splits(kernel: EmulatedKernel) -> Iterator[Settings]:
    op, k = kernel.op, kernel.k
    yield {}
    lengths = set()
    in_loads = (
        each | {"split_unit": each.get("split_unit", load_width(op))} for each in splits(op, k, COUNTS, load_width(op))
    )
    for split in chain(splits(op, k, COUNTS), in_loads):
        length = part_length(k, split["split_k"], split.get("split_unit", op.k))
        if length not in lengths:
            lengths.add(length)
            yield split
    yield from interleavings(op, k, USUAL_PARTS)


def _part_sums(running: np.ndarray, split: Settings, depth: int) -> np.ndarray:
    """[parts, outputs]"""
    k, count, unit = len(running) - 1, split.get("split_k", 1), split.get("split_unit", depth)
    if not split.get("split_interleaved"):
        return np.diff(running[np.r_[0 : k : part_length(k, count, unit), k]], axis=0)
    units = np.diff(running[np.r_[0:k:unit, k]], axis=0)
    return np.stack([units[part::count].sum(axis=0) for part in range(count)])


def variants(kernel: EmulatedKernel, asked: Instruction, split: Settings) -> list[Settings]:
    """The ways of working through each part of this split."""
    op, k = kernel.op, kernel.k
    if "split_k" in split and kernel.op is not asked:  # whose own depth would be the default unit
        split = {"split_unit": asked.k} | split
    inner = [{}, *({"remainder_first": block} for block in (32, 64, 128)), *promotions(op, k, usual=True)]
    inner += [{"k_order": order} for order in k_orders(op, k)]
    return [split | each for each in inner]
