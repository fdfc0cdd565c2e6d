"""How much of a result a fault accounts for, beyond what chance would.

Evidence is counted in bits. If a fault gives an output that is 1 ulp from the expected one, that is 1 bit, since
nearly any change might have. If it gives one that is 1,000 ulps away, that is 10.
"""

from typing import NamedTuple

import numpy as np

from golden.checking.emulation.kernel import Points
from golden.checking.engine.focus import PROBE, Focus, cell_sums, closure, spread
from golden.checking.engine.investigation import Investigation
from golden.checking.engine.proposals import ChangedKernel, FaultyResult, Proposal

BITS_AN_OUTPUT = 16  # the most evidence that one output can give
MORE_THAN_TWO_OUTPUTS = 2 * BITS_AN_OUTPUT + 1
FEW_OUTPUTS = 16  # so few that a kernel may give them all by chance


class Fit(NamedTuple):
    fault: Proposal
    explained: np.ndarray  # wrong outputs that it gives
    extent: np.ndarray | None  # where it gives every output; None for everywhere


def fit_of(case: Investigation, fault: Proposal, agree: np.ndarray, left: np.ndarray) -> Fit | None:
    """Agreement counts only where it is too solid to be chance: on all that is wrong, or whole rows or tiles."""
    explained = agree & left
    if agree.all():
        if _evidence(case, explained) < _least_for_whole_result(fault, agree.size):
            return None
        has_region = fault.kind == "unwritten" and not left.all()
        return Fit(fault, explained, explained if has_region else None)
    missed = left & ~agree
    if missed.any():
        explained &= _solid(case, explained, missed, max(fault.least_evidence, MORE_THAN_TWO_OUTPUTS))
    if _evidence(case, explained) < fault.least_evidence:
        return None
    rectangle = closure(explained)
    fills_rectangle = not isinstance(fault, FaultyResult) and agree[rectangle].all()
    return Fit(fault, explained, rectangle if fills_rectangle else explained)


def _least_for_whole_result(fault: Proposal, outputs: int) -> int:
    if not isinstance(fault, ChangedKernel):
        # A map or a fill that was read off the outputs fits them by construction, so that alone shows nothing.
        return fault.least_evidence
    return BITS_AN_OUTPUT if outputs < FEW_OUTPUTS else 0


def _solid(case: Investigation, explained: np.ndarray, missed: np.ndarray, least: int) -> np.ndarray:
    """The cells, rows and columns in which nothing is missed, and what is explained has so many bits of evidence."""
    weights = np.zeros(explained.shape, np.int16)
    weights[explained] = _weights(case, explained)
    cells = (cell_sums(weights, case.cell) >= least) & (cell_sums(missed, case.cell) == 0)
    solid = spread(cells, case.cell, explained.shape)
    for axis in (1, 2):
        lines = (weights.sum(axis, keepdims=True) >= least) & ~missed.any(axis, keepdims=True)
        solid = solid | lines
    return solid


def _weights(case: Investigation, where: np.ndarray | Points) -> np.ndarray:
    ulps = case.outcome[where].ulps(case.expected[where])
    return np.asarray(np.fmin(np.log2(1 + ulps), BITS_AN_OUTPUT))


def _evidence(case: Investigation, explained: np.ndarray) -> float:
    """In bits: a near miss is easy to hit by chance, and a far one hard."""
    return float(_weights(case, Focus(explained).sample(PROBE * 2)).sum()) if explained.any() else 0
