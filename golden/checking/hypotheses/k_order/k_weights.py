"""Fitting a whole-number weight for each k to a sample of the errors.

If k 2 was skipped and k 3 added twice, every output's error is -a2 b2 + a3 b3: its products, under the weights
[0, 0, -1, 1]. K is often larger than the sample, so each guess assumes a shape for the weights: one stretch of k, whole
blocks, the same places in every block, or a few single k.
"""

from collections.abc import Iterator

import numpy as np

from emu.integers import ceil_div

MOST_UNKNOWNS = 256  # in one least-squares fit
UNKNOWNS_PER_OUTPUT = 3 / 4
RANGE_OUTPUTS = 32  # that a stretch of k is judged on
SHORTLIST, SHORTLIST_AFTER = 2048, 4  # stretches that are kept, after so many of those outputs
SHORT_K, NEIGHBOURS = 256, 8  # past this K, a start is tried only with so many ends on each side of the likeliest
ODD_PERIOD = 96  # covers blocks of 24, 48 and 96, which no power of two does
CERTAIN = 0.15  # how near a whole number a block's weight must be
REFINEMENTS = 3


def guesses(terms: np.ndarray, errors: np.ndarray) -> Iterator[np.ndarray]:
    """Weights [K] under which `terms` [outputs, K] may add up to `errors` [outputs]."""
    running = np.concatenate([np.zeros((len(terms), 1)), terms.cumsum(axis=1)], axis=1)  # of the k before each
    for sign in (-1, 1):
        yield sign * _best_stretch(running[:RANGE_OUTPUTS], sign * errors[:RANGE_OUTPUTS])
    count, k = terms.shape
    unknowns = min(MOST_UNKNOWNS, int(count * UNKNOWNS_PER_OUTPUT))
    if not unknowns:
        return
    block = 1 << (ceil_div(k, unknowns) - 1).bit_length()  # the least power of two that leaves few enough blocks
    edges = np.r_[0:k:block, k]
    by_blocks = _least_squares(np.diff(running[:, edges]), errors).repeat(np.diff(edges))
    yield np.rint(by_blocks)
    if block == 1:
        return
    for period in (1 << (unknowns.bit_length() - 1), ODD_PERIOD):
        if period <= unknowns:
            yield _repeating(terms, errors, period)
    yield from _single_k(terms, errors, by_blocks, block, unknowns // 2 + 1)


def _best_stretch(running: np.ndarray, errors: np.ndarray) -> np.ndarray:
    """bool [K]: the consecutive k whose products come nearest to adding up to the errors. Among equals, the last."""
    wanted = running + errors[:, None]  # for each start, what the running sum at the end must be
    starts, ends = _likely_stretches(running[0], wanted[0])
    misfit = np.zeros(len(starts))
    for output in range(len(running)):
        misfit += (running[output, ends] - wanted[output, starts]) ** 2
        if output + 1 == SHORTLIST_AFTER:
            best = np.sort(np.argsort(misfit, kind="stable")[:SHORTLIST])
            starts, ends, misfit = starts[best], ends[best], misfit[best]
    is_best = misfit <= misfit.min() * 1.000001 + 1e-18  # but for the rounding of the sums above
    k = np.arange(running.shape[1] - 1)
    return np.asarray((k >= starts[is_best.argmax()]) & (k < ends[is_best.argmax()]))


def _likely_stretches(running: np.ndarray, wanted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """(starts, ends), from one output: for each start, the ends whose running sums are nearest to the one wanted."""
    k = len(running) - 1
    places, by_value = np.arange(k + 1), np.argsort(running, kind="stable")
    reach = NEIGHBOURS if k > SHORT_K else k
    nearest = np.searchsorted(running[by_value], wanted)
    ends = by_value[(nearest[:, None] + np.arange(-reach, reach + 1)).clip(0, k)]
    # A rounded output blurs the value, so every tail, single k and head, where loops go wrong, is tried as well.
    ends = np.c_[ends, np.full(k + 1, k), np.minimum(places + 1, k)]
    starts = np.r_[places.repeat(ends.shape[1]), np.zeros(k + 1, int)]
    ends = np.r_[ends.ravel(), places]
    return starts[starts < ends][::-1], ends[starts < ends][::-1]


def _repeating(terms: np.ndarray, errors: np.ndarray, period: int) -> np.ndarray:
    count, k = terms.shape
    folded = np.pad(terms, [(0, 0), (0, -k % period)]).reshape(count, -1, period).sum(axis=1)
    return np.resize(np.rint(_least_squares(folded, errors)), k)


def _single_k(
    terms: np.ndarray, errors: np.ndarray, by_blocks: np.ndarray, block: int, count: int
) -> Iterator[np.ndarray]:
    """Blocks whose weights are whole stay. What they leave is put down to the `count` k that resemble it most."""
    weights = np.rint(by_blocks) * (np.abs(by_blocks - np.rint(by_blocks)) < CERTAIN)
    strays_in_block = np.abs(by_blocks - weights) * block
    for _ in range(REFINEMENTS):
        rest = errors - terms @ weights
        likeness = np.abs(rest @ terms) / np.sqrt(np.einsum("pk,pk->k", terms, terms) + 1e-300)
        likeliest = np.argsort(-likeness * (1 + np.minimum(strays_in_block, 2)))[:count]
        weights = weights.copy()
        weights[likeliest] += np.rint(_least_squares(terms[:, likeliest], rest))
        yield weights


def _least_squares(features: np.ndarray, errors: np.ndarray) -> np.ndarray:
    gram = features.T @ features
    gram[np.diag_indices_from(gram)] += 1e-10 * gram.max() + 1e-300  # k that these inputs cannot show come out as 0
    return np.asarray(np.linalg.solve(gram, features.T @ errors))
