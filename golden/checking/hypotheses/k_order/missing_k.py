"""Part of K is skipped or repeated. k_weights.py finds how often each k was added, and this file in what order."""

import math
from collections.abc import Iterator
from functools import partial

import numpy as np

from golden.checking import wording
from golden.checking.emulation.float_estimate import estimate
from golden.checking.emulation.kernel import EmulatedKernel
from golden.checking.emulation.outcome import step_at
from golden.checking.engine.focus import PROBE, Focus
from golden.checking.engine.investigation import Investigation
from golden.checking.engine.proposals import ChangedKernel
from golden.checking.hypotheses.k_order.k_weights import MOST_UNKNOWNS, RANGE_OUTPUTS, guesses

MOST_TERMS = 1 << 21  # products that are gathered
LEFT_OVER = 0.05  # the share of the squared error that a proposal may leave
SETTLED = 1e-9  # a share so small that no other fit is worth proposing
MOST_WEIGHT = 16
LONGEST_TAIL = 64
MOST_MISSES = 1 / 16  # of the outputs, whose sums lie so near a tie that an estimate may round them wrongly
BEST_FITS = 2  # that are proposed
MOST_EDGES = 16  # between stretches of k, that count against a fit; more come from a pattern that repeats
BLOCK_DOUBLINGS = 5  # a loop's block is 1 to 16 instructions long


def propose(case: Investigation, focus: Focus) -> Iterator[ChangedKernel]:
    if case.kernel.output.bits < case.kernel.working.bits:
        yield from _lost_under_rounding(case, focus)
    terms, errors = _sample(case, focus)
    if not len(errors):
        return
    varies_along_k = bool(np.ptp(terms, axis=1).any())
    for counts, left_over in _best_counts(terms, errors):
        if counts.min() > 2:
            continue  # a wrong scale, which no loop comes to
        if counts.any() or _empty_loop_shows(case.kernel):
            yield from _faults(case, counts, varies_along_k)
            if left_over < SETTLED:
                break


def _lost_under_rounding(case: Investigation, focus: Focus) -> Iterator[ChangedKernel]:
    """One k, or a short tail, may move a narrow output by less than a step, and show only in how each rounds."""
    points = tuple(np.r_[x, y] for x, y in zip(focus.probe, case.anywhere(PROBE), strict=True))
    kernel, k = case.kernel.at(points), case.kernel.k
    terms = estimate(kernel).terms()
    tails = terms[:, :-LONGEST_TAIL:-1].cumsum(axis=1)
    losses = np.c_[tails, terms[:, :-1]]  # each tail, and then each other k
    sums, theirs = kernel.unrounded().compute()[:, 0].astype(np.float64), case.theirs[points][:, None]
    misses = (np.abs(sums - losses - theirs) > step_at(theirs, kernel.output) / 2).mean(axis=0)
    for best in np.argsort(misses, kind="stable")[:BEST_FITS]:
        counts = np.ones(k, int)
        counts[slice(k - 1 - best, k) if best < tails.shape[1] else best - tails.shape[1]] = 0
        if misses[best] <= MOST_MISSES and counts.any():
            yield from _faults(case, counts, bool(np.ptp(terms, axis=1).any()))


def _sample(case: Investigation, focus: Focus) -> tuple[np.ndarray, np.ndarray]:
    """The products [outputs, K] and the errors of some wrong outputs, scaled so that each output counts alike."""
    points = focus.sample(max(RANGE_OUTPUTS, min(2 * MOST_UNKNOWNS, MOST_TERMS // (case.kernel.k + 1))))
    terms, errors = case.estimate(points).terms(), case.residual[points].astype(np.float64)
    usable = case.is_linear(points) & np.isfinite(terms).all(axis=1) & terms.any(axis=1)
    sizes = np.sqrt(np.einsum("pk,pk->p", terms, terms))[usable]
    return terms[usable] / sizes[:, None], errors[usable] / sizes


def _best_counts(terms: np.ndarray, errors: np.ndarray) -> list[tuple[np.ndarray, float]]:
    """How often each k was added, and the share of the squared error that this leaves."""
    found = {}
    for weights in guesses(terms, errors):
        if weights.any() and weights.min() >= -1 and weights.max() <= MOST_WEIGHT:
            left_over = float(np.mean((errors - terms @ weights) ** 2) / np.mean(errors**2))
            counts = weights.astype(int) + 1
            if left_over <= LEFT_OVER:
                found[counts.tobytes()] = counts, left_over
    return sorted(found.values(), key=lambda fit: fit[1])[:BEST_FITS]


def _empty_loop_shows(kernel: EmulatedKernel) -> bool:
    """Whether a kernel that skipped all of K would leave anything but zeros or C, which `unwritten` finds."""
    scales_c = "c" in kernel.arrays and (not kernel.sums_c or bool(kernel.arrays.keys() & {"scale_a", "scale_b"}))
    return scales_c or "bias" in kernel.arrays


def _faults(case: Investigation, counts: np.ndarray, varies_along_k: bool) -> Iterator[ChangedKernel]:
    """A loop can come to these counts in several orders, which round differently."""
    kernel, k = case.kernel, np.arange(len(counts))
    edges = min(int(np.count_nonzero(np.diff(counts))), MOST_EDGES)
    fault = partial(
        ChangedKernel,
        kind="missing-k",
        message=_words(counts, varies_along_k),
        freedom=edges * math.log2(len(k)),
        is_fallback=bool(counts.min() > 1),  # a wrong scale says it more plainly
    )
    if counts.max() <= 1:
        yield fault(inject=partial(_zeroed, counts == 0))
    together = min(kernel.inseparable_k, kernel.op.k)
    if (counts != counts[k - k % together]).any():
        return  # no loop parts a sparse group or a scale block
    if kernel.op.sparsity and len(k) % kernel.inseparable_k:
        return
    distinct = {ks.tobytes(): ks for ks in _loops(counts, kernel.op.k) if len(ks)}
    for ks in distinct.values():
        yield fault(inject=partial(EmulatedKernel.visiting, ks=ks))


def _words(counts: np.ndarray, varies_along_k: bool) -> str:
    """Inputs that are the same at every k show how many are missing, but not which."""
    clauses = []
    for times in np.unique(counts[counts != 1]).tolist():
        chosen = np.flatnonzero(counts == times)
        how = {0: "never added", 2: "added twice"}.get(times, f"added {times} times")
        verb = "was" if len(chosen) == 1 else "were"
        which = f"{len(chosen)} of the {len(counts)} k"
        if varies_along_k:
            which = wording.numbered("k", chosen, len(counts))
        clauses.append(f"{which} {verb} {how}")
    return ", and ".join(clauses)


def _loops(counts: np.ndarray, step: int) -> Iterator[np.ndarray]:
    """Orders of k that visit each so many times, in instructions of `step`. K itself stands for padding."""
    k = np.arange(len(counts))

    def padded(ks: np.ndarray) -> np.ndarray:
        return np.append(ks, np.full(-len(ks) % step, len(k)))

    def repeated(pieces: list[np.ndarray]) -> np.ndarray:
        return np.concatenate([np.tile(ks, counts[ks[0]]) for ks in pieces])

    stretches = np.split(k, np.flatnonzero(np.diff(counts)) + 1)  # of k with one count
    yield repeated(stretches)
    if counts.max() <= 1:
        return
    for block in (step << shift for shift in range(BLOCK_DOUBLINGS)):  # each block is repeated on the spot
        yield repeated([padded(ks) for ks in np.split(k, k[block::block])])
    once = k[counts > 0]
    extra = np.concatenate([k[counts > times] for times in range(1, counts.max())])
    padding = padded(k)[len(k) :]
    yield np.r_[once, padding, extra]  # the repeats come after the loop
    yield np.r_[once, extra]
    yield np.r_[extra, once]  # or before it
    if (counts == 0).sum() == len(extra):  # a stale buffer: one block stands in for another
        stale = k.copy()
        stale[counts == 0] = extra
        yield stale


def _zeroed(missing: np.ndarray, kernel: EmulatedKernel) -> EmulatedKernel:
    a = kernel.arrays["a"]
    return kernel.holding(a=a if kernel.op.sparsity else a * ~missing, b=kernel.arrays["b"] * ~missing[:, None])
