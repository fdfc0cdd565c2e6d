"""Inferring which of A's k met which of B's, from the outputs alone.

If A's k = p met B's k = q wherever X[p, q] is 1, then D = A X B, which is linear in X. There are usually fewer outputs
than unknowns, but X is sparse and holds only 0 and 1, so approximate message passing recovers it in a few steps. Where
outputs are too few even for that, other guesses assume more: that X is a permutation, or follows a rule.

With K = 4 and A's k 1 and 2 exchanged, X has its ones at (0, 0), (2, 1), (1, 2) and (3, 3). A pairing usually repeats
along K, so X covers one period. Each of the other guesses finds faults that no other does: `_by_shift` a rotation of a
long K, `_by_rule` exchanged index bits, `_by_swaps` a few stray k, and shuffles.py any permutation.
"""

from collections.abc import Iterator
from itertools import combinations

import numpy as np

from golden.checking.engine.focus import Focus
from golden.checking.engine.investigation import Investigation
from golden.checking.hypotheses.k_order.pairing_sample import LONGEST_PERIOD, OUTPUTS_EACH, Sample
from golden.checking.hypotheses.k_order.shuffles import any_permutation

PERIODS = (8, 16, 32, 64, 128, LONGEST_PERIOD)
LONGEST = 4096  # K, for a pairing that does not repeat
LEFT_OVER = 0.45  # the share of the squared error that a pairing may leave
SETTLED = 1e-3  # a share so small that no other guess is worth making
STANDS_OUT = 4.6  # standard deviations, which the largest of a few thousand chance scores seldom reaches
LONELIEST = 8  # k that the cheap look examines
PASSING_STEPS, CLIMBING_STEPS, MOST_SWAPS = 8, 4, 32
MOST_ECHO = 0.9  # past 1, message passing diverges
DIVERGED, STALLED = 4, 0.7  # what is left of the squared error, as a multiple of what there was
SHIFT_ROWS = 64
LEAST_GAIN = 1 / 24  # the share of the squared error that one exchange must remove


def pairings(case: Investigation, focus: Focus) -> Iterator[np.ndarray]:
    """bool [period, period], shortest period first."""
    k = case.kernel.k
    periods = [each for each in PERIODS if each < 2 * k]
    if 1 < k <= LONGEST and k not in periods:
        periods.append(k)
    for period in periods:
        sample = Sample(case, focus, period)
        if not np.isfinite(sample.errors).all() or not sample.errors.any():
            continue
        for pairs in _guesses(sample, k):
            if pairs is not None and (left := sample.left_over(pairs)) <= LEFT_OVER:
                yield pairs
                if left < SETTLED:
                    return


def _guesses(sample: Sample, k: int) -> Iterator[np.ndarray | None]:
    if sample.period == k:
        yield _by_shift(sample)
    if _shows_strangers(sample):
        powers = sample.powers[0].T @ sample.powers[1] + 1e-30
        scores = sample.likeness(sample.errors) / powers
        yield _by_message_passing(sample, scores, powers)
        if sample.is_scarce:
            yield _by_rule(sample, scores, powers)
    covers_k = sample.period == k
    if sample.is_scarce and covers_k and k <= 2 * LONGEST_PERIOD and len(sample.errors) == 1:
        yield _by_swaps(sample)
    if sample.is_scarce or covers_k:
        for end in dict.fromkeys([k, k - k % sample.period]):  # a ragged tail may have a loop of its own
            if end:
                yield any_permutation(sample, end)


def _shows_strangers(sample: Sample) -> bool:
    """For a long period, a cheap look first: do the k that lack their own partners clearly have others?"""
    too_few_to_tell = sample.errors.size < OUTPUTS_EACH * sample.period // 4
    if sample.period <= LONGEST_PERIOD or too_few_to_tell:
        return sample.period <= 2 * LONGEST_PERIOD
    a, through_b = sample.sides(sample.errors)
    a_size, b_size = (np.sqrt(power.mean(axis=0)) + 1e-15 for power in sample.powers)
    own_scores = np.einsum("rk,rk->k", a, through_b) / (a_size * b_size)  # very negative if a k lost its partner
    lonely = np.argsort(own_scores)[:LONELIEST]
    for scores in (a[:, lonely].T @ through_b / b_size, through_b[:, lonely].T @ a / a_size):
        if np.median(scores.max(axis=1) / scores.std(axis=1)) > STANDS_OUT:
            return True
    return False


def _by_message_passing(sample: Sample, scores: np.ndarray, powers: np.ndarray) -> np.ndarray | None:
    """`belief` is the chance that each pair met. Each step updates it from what it leaves of the errors."""
    same, rest = np.eye(sample.period, dtype=np.float32), sample.errors
    belief, start = same, float(np.mean(rest**2))
    prior_log_odds = (same - 1) * np.float32(np.log(sample.period))  # even for a k's own partner, 1 / period for others
    noise = start
    for step in range(PASSING_STEPS):
        sharpness = powers / np.float32(noise)
        log_odds = (belief + scores - 0.5) * sharpness + prior_log_odds
        belief = 0.5 + 0.5 * np.tanh(log_odds / 2)  # the logistic function, without overflow
        # The Onsager term, without which each step would take its own last guess for evidence.
        echo = min(MOST_ECHO, float((belief * (1 - belief) * sharpness).sum()) / rest.size)
        rest = sample.errors - sample.outputs(belief - same) + np.float32(echo) * rest
        noise = float(np.mean(rest**2))
        if noise < SETTLED * start:
            break
        if not noise < DIVERGED * start or (step >= 2 and noise > STALLED * start):
            return None
        scores = sample.likeness(rest) / powers
    return np.asarray(belief > 0.5)


def _by_rule(sample: Sample, scores: np.ndarray, powers: np.ndarray) -> np.ndarray | None:
    """With too few outputs for that, the best among shifts and maps of index bits, found by climbing."""
    period = sample.period
    if period > 2 * LONGEST_PERIOD:
        return None
    k, bits = np.arange(period), period.bit_length() - 1
    steps = [(k + shift) % period for shift in range(period)] + [k[::-1]]
    if period == 1 << bits:
        steps += [k ^ mask for mask in k]
        for low, high in combinations(range(bits), 2):
            steps += _bit_moves(k, low, high)
    moves = np.array(steps)
    gains, partners = (scores + np.eye(period)) * powers, k
    for _ in range(CLIMBING_STEPS):
        choices = partners[moves]
        partners = choices[gains[choices, k].sum(axis=1).argmax()]
    return np.asarray(k[:, None] == partners)


def _bit_moves(k: np.ndarray, low: int, high: int) -> Iterator[np.ndarray]:
    """k with these two bits exchanged, and with the bits from one to the other rotated by each amount."""
    differ = ((k >> low) ^ (k >> high)) & 1
    yield k ^ (differ << low) ^ (differ << high)
    width = high - low + 1
    mask = (1 << width) - 1
    field, others = (k >> low) & mask, k & ~(mask << low)
    for by in range(1, width):
        rotated = ((field << by) | (field >> (width - by))) & mask
        yield others | (rotated << low)


def _by_shift(sample: Sample) -> np.ndarray:
    """The best rotation of all K, from one cross-correlation."""
    a, through_b = (np.fft.rfft(side[:SHIFT_ROWS]) for side in sample.sides(sample.errors))
    scores = np.fft.irfft((a * through_b.conj()).sum(axis=0), sample.period)
    k = np.arange(sample.period)
    return np.asarray(k[:, None] == (k + scores.argmax()) % sample.period)


def _by_swaps(sample: Sample) -> np.ndarray:
    """Exchanges of two k, the most helpful first, for as long as they help much."""
    a, b, rest, partners = sample.a[0].copy(), sample.b[0], sample.errors[0].copy(), np.arange(sample.period)
    # The squared distance between each two columns of A, and each two rows of B.
    a_gaps, b_gaps = (np.diag(gram)[:, None] + np.diag(gram) - 2 * gram for gram in (a.T @ a, b @ b.T))
    for _ in range(MOST_SWAPS):
        likeness = a.T @ (rest @ b.T)
        own = np.diag(likeness)
        gains = 2 * (likeness + likeness.T - own - own[:, None]) - a_gaps[partners][:, partners] * b_gaps
        p, q = np.unravel_index(gains.argmax(), gains.shape)
        if not gains[p, q] > LEAST_GAIN * (rest * rest).sum():
            break
        rest -= np.outer(a[:, q] - a[:, p], b[p] - b[q])
        a[:, [p, q]], partners[[p, q]] = a[:, [q, p]], partners[[q, p]]
    return np.asarray(np.arange(sample.period)[:, None] == partners)
