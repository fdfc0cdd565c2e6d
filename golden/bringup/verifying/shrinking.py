"""Cutting a failing dot product down to the fewest terms. Products are numbered by k, and c comes after the last."""

from collections.abc import Iterable
from itertools import combinations, islice

from emu import Instruction
from emu.arithmetic import Arithmetic
from emu.internal import exact
from golden.bringup.stimulus.outputs import Dot
from golden.bringup.verifying.device import Device, SeenOutput

STARTS = 8  # failures that are shrunk, those with the fewest terms first
PASSES = 2  # dropping one term can free another that was tried before it
SUBSETS = 3000  # tried at the end, smallest first


def terms_in(op: Instruction, dot: Dot) -> list[int]:
    """The products with no zero factor, and c unless it is zero."""
    terms = [
        k
        for k, (a, b) in enumerate(zip(dot.a, dot.b, strict=True))
        if not exact.decode(op.a.format, a).is_zero and not exact.decode(op.b.format, b).is_zero
    ]
    if not exact.decode(op.c.format, dot.c).is_zero:
        terms.append(len(dot.a))
    return terms


def _only(dot: Dot, terms: Iterable[int]) -> Dot:
    """With every other term made zero."""
    kept = set(terms)
    return dot._replace(
        a=[bits if k in kept else 0 for k, bits in enumerate(dot.a)],
        b=[bits if k in kept else 0 for k, bits in enumerate(dot.b)],
        c=dot.c if len(dot.a) in kept else 0,
    )


def smallest(device: Device, model: Arithmetic, failures: list[SeenOutput]) -> Dot:
    """Of these failures, with terms made zero, the one with the fewest terms that tells `model` from the unit."""

    def tells(dot: Dot) -> bool:
        return device.differ_once(dot.through(device.op.arithmetic), dot.through(model))

    def size(dot: Dot) -> int:
        return len(terms_in(device.op, dot))

    def pruned(dot: Dot) -> Dot:
        # A factor that meets a zero may still matter, so positions are dropped here, and not only terms.
        kept = {k for k in range(len(dot.a)) if dot.a[k] or dot.b[k]} | {len(dot.a)}
        for _ in range(PASSES):
            for k in sorted(kept):
                if tells(_only(dot, kept - {k})):
                    kept.remove(k)
        return _only(dot, kept)

    fewest = sorted((seen.dot for seen in failures), key=size)
    best = min(map(pruned, fewest[:STARTS]), key=size)
    terms = terms_in(device.op, best)  # terms that cancel can go only together
    subsets = (_only(best, subset) for count in range(len(terms)) for subset in combinations(terms, count))
    return next(filter(tells, islice(subsets, SUBSETS)), best)
