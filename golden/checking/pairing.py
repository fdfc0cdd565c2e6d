"""Inferring which of A's k met which of B's, from the outputs alone.

If A's k = p met B's k = q wherever X[p, q] is 1, then D = A X B, which is linear in X. There are usually fewer outputs
than unknowns, but X is sparse and holds only 0 and 1, so approximate message passing recovers it in a few steps.
"""

from collections.abc import Iterator
from itertools import combinations

import numpy as np

from golden.checking.case import Case, Focus

PERIODS = (16, 32, 64, 128, 256)
LONGEST = 4096  # K, for a pairing that does not repeat
OUTPUTS_EACH = 32  # for each k of a period
LEFT_OVER = 0.45  # the share of the squared error that a pairing may leave


class Sample:
    """Some rows and columns, scaled alike and centred, so that inputs with a mean do not all resemble each other."""

    def __init__(self, case: Case, focus: Focus, period: int) -> None:
        items, rows, columns = focus.span
        wanted = OUTPUTS_EACH * period * (1 + (period > PERIODS[-1]))
        width = min(len(columns), max(int(wanted**0.5), wanted // len(rows)))
        height = min(len(rows), wanted // width + 1)
        items = items[: wanted // (width * height) + 1] if width * height < wanted else items[:1]
        rows, columns = _some(rows, height), _some(columns, width)
        a = np.stack([case.reals.a[item, rows] for item in items])
        b = np.stack([case.reals.b[item][:, columns] for item in items])
        a, b, errors = (
            np.nan_to_num(x, posinf=0, neginf=0) for x in (a, b, case.residual[np.ix_(items, rows, columns)])
        )
        row_sizes, column_sizes = (np.abs(x).max(axis, keepdims=True) + 1e-37 for x, axis in ((a, 2), (b, 1)))
        a, b, errors = (
            x.astype(np.float32) for x in (a / row_sizes, b / column_sizes, errors / row_sizes / column_sizes)
        )
        if height >= 4:
            a, errors = (x - x.mean(axis=1, keepdims=True) for x in (a, errors))
        if width >= 4:
            b, errors = (x - x.mean(axis=2, keepdims=True) for x in (b, errors))
        padding = -a.shape[2] % period
        self.a = np.pad(a, [(0, 0), (0, 0), (0, padding)]).reshape(len(items), -1, period)
        self.b = np.pad(b, [(0, 0), (0, padding), (0, 0)])
        self.errors, self.period = errors, period
        self.powers = (
            (self.a.reshape(len(items), height, -1) ** 2).sum(axis=1).reshape(-1, period),
            (self.b**2).sum(axis=2).reshape(-1, period),
        )

    def outputs(self, change: np.ndarray) -> np.ndarray:
        """A X B"""
        return np.asarray((self.a @ change).reshape(*self.errors.shape[:2], -1) @ self.b)

    def likeness(self, errors: np.ndarray) -> np.ndarray:
        """Its adjoint: how much each pair's products resemble `errors`."""
        through_b = (errors @ self.b.swapaxes(1, 2)).reshape(-1, self.period)
        return np.asarray(self.a.reshape(-1, self.period).T @ through_b)

    def left_over(self, pairs: np.ndarray) -> float:
        change = pairs - np.eye(self.period, dtype=np.float32)
        return float(((self.errors - self.outputs(change)) ** 2).sum() / (self.errors**2).sum())


def pairings(case: Case, focus: Focus) -> Iterator[np.ndarray]:
    """bool [period, period], shortest period first."""
    k = case.kernel.k
    for period in dict.fromkeys([*(each for each in PERIODS if each < 2 * k), *[k] * (1 < k <= LONGEST)]):
        sample = Sample(case, focus, period)
        if not np.isfinite(sample.errors).all() or not sample.errors.any() or not _shows_strangers(sample):
            continue
        powers = sample.powers[0].T @ sample.powers[1] + 1e-30
        scores = sample.likeness(sample.errors) / powers
        for guess in (_by_message_passing, _by_rule):
            pairs = guess(sample, scores, powers)
            if pairs is not None and (left := sample.left_over(pairs)) <= LEFT_OVER:
                yield pairs
                if left < 1e-3:
                    return
                break


def _some(indices: np.ndarray, count: int) -> np.ndarray:
    return np.sort(np.random.default_rng(0).permutation(indices)[:count])


def _shows_strangers(sample: Sample) -> bool:
    """For a long period, a cheap look first: do the k that lack their own partners clearly have others?"""
    if sample.period <= PERIODS[-1] or sample.errors.size < OUTPUTS_EACH * sample.period // 4:
        return sample.period <= 2 * PERIODS[-1]
    a, through_b = (x.reshape(-1, sample.period) for x in (sample.a, sample.errors @ sample.b.swapaxes(1, 2)))
    a_power, b_power = (np.sqrt(power.mean(axis=0)) + 1e-15 for power in sample.powers)
    lonely = np.argsort(np.einsum("rk,rk->k", a, through_b) / (a_power * b_power))[:8]
    for scores in (a[:, lonely].T @ through_b / b_power, through_b[:, lonely].T @ a / a_power):
        if np.median(scores.max(axis=1) / scores.std(axis=1)) > 4.6:
            return True
    return False


def _by_message_passing(sample: Sample, scores: np.ndarray, powers: np.ndarray) -> np.ndarray | None:
    same, rest = np.eye(sample.period, dtype=np.float32), sample.errors
    belief, odds, start = same, (same - 1) * np.float32(np.log(sample.period)), float(np.mean(rest**2))
    noise, is_scarce = start, sample.errors.size < OUTPUTS_EACH * sample.period * 3 // 4
    for step in range(40 if is_scarce and sample.period <= 64 else 8):
        sharpness = powers / np.float32(noise)
        belief = 0.5 + 0.5 * np.tanh(((belief + scores - 0.5) * sharpness + odds) / 2)
        # The Onsager term, without which each step would take its own last guess for evidence.
        echo = min(0.9, float((belief * (1 - belief) * sharpness).sum()) / rest.size)
        rest = sample.errors - sample.outputs(belief - same) + np.float32(echo) * rest
        noise = float(np.mean(rest**2))
        if noise < 1e-3 * start:
            break
        if not noise < 4 * start or (step >= 2 and not is_scarce and noise > 0.7 * start):
            return None
        scores = sample.likeness(rest) / powers
    return np.asarray(belief > 0.5)


def _by_rule(sample: Sample, scores: np.ndarray, powers: np.ndarray) -> np.ndarray | None:
    """With too few outputs for that, the best among shifts and maps of index bits, found by climbing."""
    period = sample.period
    if period > 2 * PERIODS[-1]:
        return None
    k, bits = np.arange(period), period.bit_length() - 1
    steps = [(k + shift) % period for shift in range(period)] + [k[::-1]]
    if period == 1 << bits:
        steps += [k ^ mask for mask in k]
        for low, high in combinations(range(bits), 2):
            width = high - low + 1
            field, others = k >> low & (1 << width) - 1, k & ~((1 << width) - 1 << low)
            steps.append(k ^ ((k >> low ^ k >> high) & 1) * (1 << low | 1 << high))
            steps += [
                others | ((field << by | field >> width - by) & (1 << width) - 1) << low for by in range(1, width)
            ]
    gains, partners = (scores + np.eye(period)) * powers, k
    for _ in range(4):
        choices = partners[np.array(steps)]
        partners = choices[gains[choices, k].sum(axis=1).argmax()]
    return np.asarray(k[:, None] == partners)
