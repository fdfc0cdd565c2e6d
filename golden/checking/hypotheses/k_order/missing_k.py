"""Part of K is skipped or repeated. The errors are then a sum of some of each output's own products.

If k 2 was skipped and k 3 added twice, every output's error is -a2 b2 + a3 b3: its products, under the weights
[0, 0, -1, 1]. So the weights are fitted to a sample of the errors, and each, plus one, counts how often a k was added.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np

from emu.integers import ceil_div
from golden.checking import wording
from golden.checking.emulation.kernel import EmulatedKernel
from golden.checking.engine.focus import Focus
from golden.checking.engine.investigation import Investigation
from golden.checking.engine.proposals import ChangedKernel

MOST_TERMS = 1 << 21  # products that are gathered
MOST_UNKNOWNS = 256
LEFT_OVER = 0.05  # the share of the squared error that a proposal may leave
MOST_WEIGHT = 16
BEST_FITS = 2  # that are proposed
RANGE_OUTPUTS = 32  # that a stretch of k is judged on
SHORTLIST, SHORTLIST_AFTER = 2048, 4  # stretches that are kept, after so many of those outputs
SHORT_K, NEIGHBOURS = 256, 8  # past this K, a start is tried only with so many ends on each side of the likeliest
CERTAIN = 0.15  # how near a whole number a block's weight must be


def propose(case: Investigation, focus: Focus) -> Iterator[ChangedKernel]:
    k = case.kernel.k
    points = focus.sample(max(32, min(2 * MOST_UNKNOWNS, MOST_TERMS // (k + 1))))
    terms, errors = case.estimate.terms(points), case.residual[points].astype(np.float64)
    usable = np.isfinite(errors) & np.isfinite(terms).all(axis=1) & terms.any(axis=1)
    if not usable.any():
        return
    sizes = np.sqrt(np.einsum("pk,pk->p", terms, terms))[usable]
    terms, errors = terms[usable] / sizes[:, None], errors[usable] / sizes
    sums = np.concatenate([np.zeros((len(terms), 1)), terms.cumsum(axis=1)], axis=1)
    scored = {}
    for weights in (*_one_range(sums, errors), *_groups(terms, sums, errors)):
        left = np.mean((errors - terms @ weights) ** 2) / np.mean(errors**2) if weights.any() else 1
        if left <= LEFT_OVER and weights.min() >= -1 and weights.max() <= MOST_WEIGHT:
            scored[weights.astype(np.int8).tobytes()] = left
    for key in sorted(scored, key=scored.__getitem__)[:BEST_FITS]:
        counts = np.frombuffer(key, np.int8).astype(int) + 1
        if counts.min() > 2:
            continue  # a wrong scale, which no loop comes to
        if counts.any() or "bias" in case.kernel.arrays or not _is_plain(case):
            yield from _faults(case, counts, np.ptp(terms, axis=1).any())
            if scored[key] < 1e-9:
                break


def _is_plain(case: Investigation) -> bool:
    """Whether a kernel that skipped all of K would leave just what `unwritten` finds."""
    return not ("c" in case.kernel.arrays and case.kernel.arrays.keys() & {"scale_a", "scale_b"})


def _one_range(sums: np.ndarray, errors: np.ndarray) -> Iterator[np.ndarray]:
    """One stretch of k, missing or doubled, found from the running sums of a few outputs. Later ones first."""
    k, few = sums.shape[1] - 1, slice(RANGE_OUTPUTS)
    for sign in (-1, 1):
        # If k start to end are missing or doubled, the running sum at the end is the one wanted at the start.
        wanted, known = sums[few] + sign * errors[few, None], sums[few]
        order = np.argsort(known[0], kind="stable")
        window = np.arange(-NEIGHBOURS, NEIGHBOURS + 1) if k > SHORT_K else np.arange(-k, k + 1)
        ends = order[(np.searchsorted(known[0, order], wanted[0])[:, None] + window).clip(0, k)]
        # A rounded output blurs one value, so the two ends of K, where loops go wrong, are always tried.
        ends = np.c_[ends, np.full(k + 1, k), np.minimum(np.arange(k + 1) + 1, k)]
        starts = np.broadcast_to(np.arange(k + 1)[:, None], ends.shape)
        starts, ends = np.r_[starts.ravel(), np.zeros(k + 1, int)], np.r_[ends.ravel(), np.arange(k + 1)]
        starts, ends = starts[starts < ends][::-1], ends[starts < ends][::-1]
        misfit = np.zeros(len(starts))
        for at in range(len(known)):
            misfit += (known[at, ends] - wanted[at, starts]) ** 2
            if at + 1 == SHORTLIST_AFTER:
                best = np.sort(np.argsort(misfit, kind="stable")[:SHORTLIST])
                starts, ends, misfit = starts[best], ends[best], misfit[best]
        best_at = np.argmax(misfit <= misfit.min() * 1.000001 + 1e-18)
        yield sign * ((np.arange(k) >= starts[best_at]) & (np.arange(k) < ends[best_at]))


def _groups(terms: np.ndarray, sums: np.ndarray, errors: np.ndarray) -> Iterator[np.ndarray]:
    """How often each k was added, less one, by least squares: over blocks, over places in a block, over single k."""
    count, k = terms.shape
    most = min(MOST_UNKNOWNS, count * 3 // 4)
    if most < 1:
        return
    size = 1 << (ceil_div(k, most) - 1).bit_length()
    edges = np.r_[0:k:size, k]
    blocks = _solved(np.diff(sums[:, edges]), errors).repeat(np.diff(edges))
    yield np.rint(blocks)
    if size == 1:
        return
    for period in (1 << (most.bit_length() - 1), 96):
        if period <= most:
            folded = np.pad(terms, [(0, 0), (0, -k % period)]).reshape(count, -1, period).sum(axis=1)
            yield np.resize(np.rint(_solved(folded, errors)), k)
    # Whole blocks that are certain stay. Of the rest, the likeliest single k are solved for, in three rounds.
    weights = np.rint(blocks) * (np.abs(blocks - np.rint(blocks)) < CERTAIN)
    partly = np.abs(blocks - weights) * size
    for _ in range(3):
        rest = errors - terms @ weights
        likeness = np.abs(rest @ terms) / np.sqrt(np.einsum("pk,pk->k", terms, terms) + 1e-300)
        likeliest = np.argsort(-likeness * (1 + np.minimum(partly, 2)))[: most // 2 + 1]
        weights = weights.copy()
        weights[likeliest] += np.rint(_solved(terms[:, likeliest], rest))
        yield weights


def _solved(features: np.ndarray, errors: np.ndarray) -> np.ndarray:
    gram = features.T @ features
    gram[np.diag_indices_from(gram)] += 1e-10 * gram.max() + 1e-300  # k that these inputs cannot show come out as 0
    return np.asarray(np.linalg.solve(gram, features.T @ errors))


def _faults(case: Investigation, counts: np.ndarray, varies: bool) -> Iterator[ChangedKernel]:
    """A loop can come to these counts in several orders, which round differently."""
    kernel, k = case.kernel, np.arange(len(counts))
    clauses = []
    for times in np.unique(counts[counts != 1]).tolist():
        chosen = k[counts == times]
        how = {0: "never added", 2: "added twice"}.get(times, f"added {times} times")
        verb = "was" if len(chosen) == 1 else "were"
        which = wording.numbered("k", chosen, len(k)) if varies else f"{len(chosen)} of the {len(k)} k"
        clauses.append(f"{which} {verb} {how}")
    fault = partial(ChangedKernel, kind="missing-k", message=", and ".join(clauses))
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


def _loops(counts: np.ndarray, step: int) -> Iterator[np.ndarray]:
    """Orders of k that visit each so many times, in instructions of `step`. K itself stands for padding."""
    k = np.arange(len(counts))

    def padded(ks: np.ndarray) -> np.ndarray:
        return np.append(ks, np.full(-len(ks) % step, len(k)))

    def repeated(pieces: list[np.ndarray]) -> np.ndarray:
        return np.concatenate([np.tile(ks, counts[ks[0]]) for ks in pieces])

    yield repeated(np.split(k, np.flatnonzero(np.diff(counts)) + 1))
    if counts.max() <= 1:
        return
    for block in (step << shift for shift in range(5)):
        yield repeated([padded(ks) for ks in np.split(k, k[block::block])])
    once = k[counts > 0]
    extra = np.concatenate([k[counts > times] for times in range(1, counts.max())])
    padding = padded(k)[len(k) :]
    yield from (np.r_[once, padding, extra], np.r_[once, extra], np.r_[extra, once])
    if (counts == 0).sum() == len(extra):  # a stale buffer: one block stands in for another
        stale = k.copy()
        stale[counts == 0] = extra
        yield stale


def _zeroed(missing: np.ndarray, kernel: EmulatedKernel) -> EmulatedKernel:
    a = kernel.arrays["a"]
    return kernel.holding(a=a if kernel.op.sparsity else a * ~missing, b=kernel.arrays["b"] * ~missing[:, None])
