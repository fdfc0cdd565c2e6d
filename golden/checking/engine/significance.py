"""How much of a result a fault accounts for, beyond what chance would."""

from typing import NamedTuple

import numpy as np

from golden.checking.emulation.kernel import Points
from golden.checking.engine.investigation import PROBE, Focus, Investigation, cell_sums, closure, spread
from golden.checking.engine.proposals import ChangedKernel

BITS_AN_OUTPUT = 16  # the most evidence that one output can give


class Fit(NamedTuple):
    fault: ChangedKernel
    explained: np.ndarray  # wrong outputs that it gives
    extent: np.ndarray | None  # where it gives every output; None for everywhere


def fit_of(case: Investigation, fault: ChangedKernel, agree: np.ndarray, left: np.ndarray) -> Fit | None:
    """Agreement counts only where it is too solid to be chance: on all that is wrong, or whole rows or tiles."""
    explained = agree & left
    everywhere = bool(agree.all())
    if everywhere:
        # A map or a fill that was read off the outputs fits them by construction, so that alone shows nothing.
        is_fitted = bool(fault.result or fault.source)
        least = fault.least_evidence if is_fitted else BITS_AN_OUTPUT * (agree.size < BITS_AN_OUTPUT)
        extent = explained if fault.kind == "unwritten" and not left.all() else None
        return Fit(fault, explained, extent) if _evidence(case, explained) >= least else None
    if (missed := left & ~agree).any():
        weights = np.zeros(agree.shape, np.int16)
        weights[explained] = _weights(case, explained)
        least = max(fault.least_evidence, 2 * BITS_AN_OUTPUT + 1)
        cells = (cell_sums(weights, case.cell) >= least) & (cell_sums(missed, case.cell) == 0)
        solid = spread(cells, case.cell, agree.shape)
        for axis in (1, 2):
            solid = solid | (weights.sum(axis, keepdims=True) >= least) & ~missed.any(axis, keepdims=True)
        explained &= solid
    if _evidence(case, explained) < fault.least_evidence:
        return None
    rectangle = closure(explained)
    return Fit(fault, explained, rectangle if not fault.result and agree[rectangle].all() else explained)


def _weights(case: Investigation, where: np.ndarray | Points) -> np.ndarray:
    ulps = case.outcome[where].ulps(case.expected[where])
    return np.asarray(np.fmin(np.log2(1 + ulps), BITS_AN_OUTPUT))


def _evidence(case: Investigation, explained: np.ndarray) -> float:
    """In bits: a near miss is easy to hit by chance, and a far one hard."""
    return float(_weights(case, Focus(explained).sample(PROBE * 2)).sum()) if explained.any() else 0
