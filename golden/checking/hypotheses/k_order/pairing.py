"""Inferring which of A's k met which of B's, from the outputs alone.

If A's k = p met B's k = q wherever X[p, q] is 1, then D = A X B, which is linear in X. There are usually fewer outputs
than unknowns, but X is sparse and holds only 0 and 1, so approximate message passing recovers it in a few steps. Where
outputs are too few even for that, other guesses assume more: that X is a permutation, or follows a rule.

With K = 4 and A's k 1 and 2 exchanged, X has its ones at (0, 0), (2, 1), (1, 2) and (3, 3). A pairing usually repeats
along K, so X covers one period. Each of the other guesses finds faults that no other does: `_by_shift` a rotation of a
long K, `_by_rule` exchanged index bits, `_by_swaps` a few stray k, and `_by_projections` any shuffle of a short period.
"""

from collections.abc import Iterator
from itertools import combinations

import numpy as np

from golden.checking.engine.focus import Focus
from golden.checking.engine.investigation import Investigation
from golden.checking.hypotheses.k_order.pairing_sample import LONGEST_PERIOD, OUTPUTS_EACH, Sample

PERIODS = (8, 16, 32, 64, 128, LONGEST_PERIOD)
LONGEST = 4096  # K, for a pairing that does not repeat
LEFT_OVER = 0.45  # the share of the squared error that a pairing may leave
SETTLED = 1e-3  # a share so small that no other guess is worth making
STANDS_OUT = 4.6  # standard deviations, which the largest of a few thousand chance scores seldom reaches
PASSING_STEPS, CLIMBING_STEPS, MOST_SWAPS, MOST_PROJECTIONS = 8, 4, 32, 240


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
        yield _by_rule(sample, scores, powers)
    if sample.period == k <= 2 * LONGEST_PERIOD and len(sample.errors) == 1:
        yield _by_swaps(sample)
    if sample.is_scarce and (sample.period <= 32 or sample.period == k <= LONGEST_PERIOD):
        for end in dict.fromkeys([k, k - k % sample.period]):
            if end:
                yield _by_projections(sample, end)


def _shows_strangers(sample: Sample) -> bool:
    """For a long period, a cheap look first: do the k that lack their own partners clearly have others?"""
    if sample.period <= LONGEST_PERIOD or sample.errors.size < OUTPUTS_EACH * sample.period // 4:
        return sample.period <= 2 * LONGEST_PERIOD
    a, through_b = (x.reshape(-1, sample.period) for x in (sample.a, sample.errors @ sample.b.swapaxes(1, 2)))
    a_power, b_power = (np.sqrt(power.mean(axis=0)) + 1e-15 for power in sample.powers)
    lonely = np.argsort(np.einsum("rk,rk->k", a, through_b) / (a_power * b_power))[:8]
    for scores in (a[:, lonely].T @ through_b / b_power, through_b[:, lonely].T @ a / a_power):
        if np.median(scores.max(axis=1) / scores.std(axis=1)) > STANDS_OUT:
            return True
    return False


def _by_message_passing(sample: Sample, scores: np.ndarray, powers: np.ndarray) -> np.ndarray | None:
    """`belief` is the chance that each pair met. Each step updates it from what it leaves of the errors."""
    same, rest = np.eye(sample.period, dtype=np.float32), sample.errors
    belief, odds, start = same, (same - 1) * np.float32(np.log(sample.period)), float(np.mean(rest**2))
    noise = start
    for step in range(PASSING_STEPS):
        sharpness = powers / np.float32(noise)
        belief = 0.5 + 0.5 * np.tanh(((belief + scores - 0.5) * sharpness + odds) / 2)
        # The Onsager term, without which each step would take its own last guess for evidence.
        echo = min(0.9, float((belief * (1 - belief) * sharpness).sum()) / rest.size)
        rest = sample.errors - sample.outputs(belief - same) + np.float32(echo) * rest
        noise = float(np.mean(rest**2))
        if noise < SETTLED * start:
            break
        if not noise < 4 * start or (step >= 2 and noise > 0.7 * start):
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
    gains, partners = (scores + np.eye(period)) * powers, k
    for _ in range(CLIMBING_STEPS):
        choices = partners[np.array(steps)]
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
    a, through_b = (x.reshape(-1, sample.period) for x in (sample.a, sample.errors @ sample.b.swapaxes(1, 2)))
    scores = np.fft.irfft((np.fft.rfft(a[:64]) * np.fft.rfft(through_b[:64]).conj()).sum(axis=0), sample.period)
    k = np.arange(sample.period)
    return np.asarray(k[:, None] == (k + scores.argmax()) % sample.period)


def _by_swaps(sample: Sample) -> np.ndarray:
    """Exchanges of two k, the most helpful first, for as long as they help much."""
    a, b, rest, partners = sample.a[0].copy(), sample.b[0], sample.errors[0].copy(), np.arange(sample.period)
    a_gaps, b_gaps = (np.diag(gram)[:, None] + np.diag(gram) - 2 * gram for gram in (a.T @ a, b @ b.T))
    for _ in range(MOST_SWAPS):
        likeness = a.T @ (rest @ b.T)
        own = np.diag(likeness)
        gains = 2 * (likeness + likeness.T - own - own[:, None]) - a_gaps[partners][:, partners] * b_gaps
        p, q = np.unravel_index(gains.argmax(), gains.shape)
        if not gains[p, q] > (rest * rest).sum() / 24:
            break
        rest -= np.outer(a[:, q] - a[:, p], b[p] - b[q])
        a[:, [p, q]], partners[[p, q]] = a[:, [q, p]], partners[[q, p]]
    return np.asarray(np.arange(sample.period)[:, None] == partners)


def _by_projections(sample: Sample, end: int) -> np.ndarray | None:
    """Douglas-Rachford between the X that give the outputs and sum to 1 both ways, and those that are not negative.

    The k from `end` up are taken to be paired rightly.
    """
    period, (items, height, width) = sample.period, sample.errors.shape
    a = sample.a.reshape(items, height, -1, period).copy()
    a.reshape(items, height, -1)[..., end:] = 0
    b = sample.b.reshape(items, -1, period, width)
    a, b = a - a.mean(axis=3, keepdims=True), b - b.mean(axis=2, keepdims=True)
    same = np.eye(period, dtype=np.float32)
    if items == a.shape[2] == 1:
        left, right = a[0, :, 0], b[0, 0]
        undo_left, undo_right = (np.linalg.pinv(x, rtol=1e-4) for x in (left, right))
        wanted, keep_left, keep_right = undo_left @ sample.errors[0] @ undo_right, undo_left @ left, right @ undo_right

        def misfit(change: np.ndarray) -> np.ndarray:
            return np.asarray(keep_left @ change @ keep_right - wanted)
    elif period <= 32:
        some = np.random.default_rng(0).permutation(sample.errors.size)[: 12 * period]
        item, row, column = np.unravel_index(some, sample.errors.shape)
        rows = (a[item, row].swapaxes(1, 2) @ b[item, :, :, column]).reshape(len(some), -1)
        gram = (rows @ rows.T).astype(np.float64)
        undo = np.linalg.inv(gram + (1e-5 * gram.max() + 1e-30) * np.eye(len(gram))).astype(np.float32)

        def misfit(change: np.ndarray) -> np.ndarray:
            return np.asarray(undo @ (rows @ change.ravel() - sample.errors.ravel()[some]) @ rows).reshape(same.shape)
    else:
        return None
    state, before = same, None
    for step in range(1, 1 + min(MOST_PROJECTIONS, (1 << 21) // period**2)):
        clipped = np.maximum(state, 0)
        change = 2 * clipped - state - same
        change = change - change.mean(axis=0)
        change -= change.mean(axis=1, keepdims=True)
        state = state + change - misfit(change) + same - clipped
        if step % 16 == 0:
            partners = clipped.argmax(axis=0)
            if before is not None and (partners == before).all():
                break
            before = partners
    return np.asarray(np.arange(period)[:, None] == state.argmax(axis=0))
