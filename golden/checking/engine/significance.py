"""How much of a result a fault accounts for, beyond what chance would.

Evidence is counted in bits. If a fault gives an output that is one step from the expected one, that is 1 bit, since
nearly any change might have. If it gives one that is 1,000 steps away, that is 10. Against that stands the freedom that
was used to find the fault: the bits that pick it from all the candidates, and those that pick its region.
"""

import math
from typing import NamedTuple

import numpy as np

from golden.checking import wording
from golden.checking.emulation.kernel import Points
from golden.checking.emulation.tilewise import tiles
from golden.checking.engine.focus import PROBE, Focus, cell_sums, closure, spread
from golden.checking.engine.investigation import Investigation
from golden.checking.engine.proposals import ChangedKernel, FaultyResult, Proposal

BITS_AN_OUTPUT = 16  # the most evidence that one output can give
MORE_THAN_TWO_OUTPUTS = 2 * BITS_AN_OUTPUT + 1
MARGIN = 10  # bits to spare, so that chance does it once in a thousand times


class Fit(NamedTuple):
    fault: Proposal
    given: int  # how many of the wrong outputs it gives
    packed: np.ndarray  # those outputs, eight to a byte, since there may be several fits of a huge result
    region: str | None  # where it gives every output, right ones too; None for everywhere
    is_weak: bool = False  # it gives every bit, but so might chance

    def explained(self, shape: tuple[int, ...]) -> np.ndarray:
        return np.unpackbits(self.packed, count=math.prod(shape)).view(bool).reshape(shape)


def whole_fit(case: Investigation, fault: Proposal, left: np.ndarray, tried: int) -> Fit:
    """For a fault that gives every output, as one of `tried` proposals."""
    # A map or a fill that was read off the outputs fits them by construction, so it says itself what it needs.
    needed = math.log2(tried) + MARGIN if isinstance(fault, ChangedKernel) else fault.least_evidence
    region = _unwritten_region(case, left) if fault.kind == "unwritten" else None
    return _fit(fault, left, region)._replace(is_weak=evidence(case, left) < needed + fault.freedom)


def partial_fit(case: Investigation, fault: Proposal, refuted: np.ndarray, left: np.ndarray) -> Fit | None:
    """For one that does not give the `refuted` outputs. Its region holds none of those, whether right or wrong."""
    if fault.is_everywhere and _overlap(refuted, ~case.wrong):
        return None
    explained = ~refuted
    explained &= left
    if not explained.any():
        return None
    if case.kernel.output.bits <= 16 and not _overlap(explained, case.gross):
        return None  # any fault of the right size flips much the same last bits, and so fits somewhere
    needed = fault.least_evidence + fault.freedom
    bits_each = _bits_each(case, Focus(explained).sample(2 * PROBE))
    is_own_region = isinstance(fault, FaultyResult)  # which gives the right outputs by leaving them alone
    if not _overlap(refuted, left) and is_own_region:
        extent = explained
    elif not is_own_region and (rectangle := _as_rectangle(explained, refuted, bits_each, needed)) is not None:
        extent = rectangle
    else:
        least = max(fault.least_evidence, MORE_THAN_TWO_OUTPUTS) / max(bits_each, 1e-9)
        extent = _solid(case.cell, explained, refuted, least)
        explained &= extent
        extent = explained if is_own_region else np.logical_and(extent, closure(explained), out=extent)
    if evidence(case, explained) < needed:
        return None
    return _fit(fault, explained, case.exact_region(extent))


def _unwritten_region(case: Investigation, left: np.ndarray) -> str | None:
    """With the outputs among them that were expected to hold the fill anyway."""
    rectangle, fill = closure(left), case.outcome.bits[Focus(left).first(1)]
    is_filled = all((case.outcome.bits[tile] == fill).all(where=rectangle[tile]) for tile in tiles(left.shape))
    return case.exact_region(rectangle if is_filled else left)


def _fit(fault: Proposal, explained: np.ndarray, region: str | None) -> Fit:
    return Fit(fault, int(np.count_nonzero(explained)), np.packbits(explained), region)


def _overlap(x: np.ndarray, y: np.ndarray) -> bool:
    return bool(np.any(x, where=y))


def _as_rectangle(explained: np.ndarray, refuted: np.ndarray, bits_each: float, needed: float) -> np.ndarray | None:
    """All the rows and columns that it touches, if it holds there and they are not just picked to suit it."""
    axes = zip(Focus(explained).span, explained.shape, strict=True)
    picking = sum(len(wording.ranges(index)) * math.log2(size) for index, size in axes if len(index) < size)
    rectangle = closure(explained)
    holds = np.count_nonzero(explained) * bits_each >= needed + picking and not _overlap(refuted, rectangle)
    return rectangle if holds else None


def _solid(cell: tuple[int, int], explained: np.ndarray, refuted: np.ndarray, least: float) -> np.ndarray:
    """The cells, rows and columns in which nothing is refuted, and at least so many outputs are explained."""
    cells = (cell_sums(explained, cell) >= least) & (cell_sums(refuted, cell) == 0)
    solid = spread(cells, cell, explained.shape)
    for axis in (1, 2):
        solid |= (explained.sum(axis, keepdims=True) >= least) & ~refuted.any(axis, keepdims=True)
    return solid


def evidence(case: Investigation, explained: np.ndarray) -> float:
    """In bits: a near miss is easy to hit by chance, and a far one hard."""
    focus = Focus(explained)
    return focus.count * _bits_each(case, focus.sample(2 * PROBE)) if focus.count else 0


def _bits_each(case: Investigation, points: Points) -> float:
    """A step is the last bit that either value uses: 1 between small whole numbers, even if they are held in f32."""
    ours, theirs = case.ours[points].astype(np.float64), case.theirs[points].astype(np.float64)
    steps = np.abs(theirs - ours) / np.minimum(_last_bit(ours), _last_bit(theirs))
    steps = np.fmin(steps, np.maximum(case.outcome[points].ulps(case.expected[points]), 1))
    return float(np.fmin(np.log2(1 + np.maximum(steps, 1)), BITS_AN_OUTPUT).mean())


def _last_bit(values: np.ndarray) -> np.ndarray:
    """The worth of the lowest bit that is set. Zero has none."""
    fractions, exponents = np.frexp(np.nan_to_num(values))
    significands = np.ldexp(fractions, 53).astype(np.int64)
    return np.where(values == 0, np.inf, np.ldexp((significands & -significands).astype(np.float64), exponents - 53))
