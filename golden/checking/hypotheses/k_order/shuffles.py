"""Inferring a pairing of k that is any permutation at all, from about 8 outputs for each k of its period.

The outputs fix some of the directions in which X can lie, far fewer than it has entries. Each step mends the guess in
those directions, which leaves the true X plus noise. It then takes the nearest thing to a permutation: the chances of
each pair, scaled to add up to 1 along every row and column. That is orthogonal approximate message passing.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from golden.checking.hypotheses.k_order.pairing_sample import LONGEST_PERIOD, Sample

SHORT_PERIOD = 32  # up to which a repeating pairing is solved for, output by output
EQUATIONS_EACH = 12  # outputs that are then used, for each k of the period
FEWEST_EACH = 4  # outputs for each k, below which no permutation is found
MOST_STEPS, BALANCING_STEPS = 12, 3
LEAST_NOISE, MOST_ECHO, SURE = 0.01, 0.9, 0.9
GROWTH = 1.1  # of what the guess leaves unexplained, at which the outputs are taken to be no permutation's
TRIAL_KS, STANDS_OUT = 64, 0.15  # k in the cheap look; deviations by which their best partners must beat chance's


class Equations(NamedTuple):
    independent: int  # how many of them are
    misfit: Callable[[np.ndarray], np.ndarray]  # for a change to X, the least to take away so that it gives the errors


def any_permutation(sample: Sample, end: int) -> np.ndarray | None:
    """bool [period, period]. The k from `end` up are taken to be paired rightly."""
    period, (items, height, width) = sample.period, sample.errors.shape
    a = sample.a.reshape(items, height, -1, period).copy()
    a.reshape(items, height, -1)[..., end:] = 0
    b = sample.b.reshape(items, -1, period, width)
    a, b = a - a.mean(axis=3, keepdims=True), b - b.mean(axis=2, keepdims=True)  # no permutation changes a mean
    equations = None
    if a.shape[2] == 1 and height * width >= FEWEST_EACH * period:
        equations = _of_one_product(a[0, :, 0], b[0, 0], sample.errors[0])
    elif period <= SHORT_PERIOD:
        equations = _of_some_outputs(a, b, sample.errors)
    return _solved(equations, period) if equations and equations.independent else None


def _solved(equations: Equations, period: int) -> np.ndarray | None:
    same, share = np.eye(period, dtype=np.float32), min(1, equations.independent / (period - 1) ** 2)
    guess, before = np.zeros_like(same), np.inf  # less its mean, 1 / period
    for _ in range(MOST_STEPS):
        misfit = equations.misfit(guess - same)
        power = float(np.vdot(misfit, misfit)) / equations.independent
        if not power < GROWTH * before:
            return None
        noisy, noise, before = guess - misfit / np.float32(share), max(power * (1 / share - 1), LEAST_NOISE), power
        chances = np.exp(np.maximum((noisy - noisy.max(axis=0)) / np.float32(noise), -40))
        for _ in range(BALANCING_STEPS):
            chances /= chances.sum(axis=1, keepdims=True)
            chances /= chances.sum(axis=0)
        if chances.max(axis=0).min() > SURE:
            break
        # Less the part that only repeats `noisy`, or the next step would take this one's noise for evidence.
        echo = np.float32(min(float(np.mean(chances * (1 - chances))) / noise, MOST_ECHO))
        guess = (chances - np.float32(1 / period) - echo * noisy) / (1 - echo)
    return np.asarray(np.arange(period)[:, None] == chances.argmax(axis=0))


def _whitening(rows: np.ndarray) -> np.ndarray:
    """What turns these rows into orthonormal ones, less any that the others repeat."""
    is_tall = rows.shape[0] > rows.shape[1]  # both products have the same powers, and the smaller is far cheaper
    powers, directions = np.linalg.eigh(rows.T @ rows if is_tall else rows @ rows.T)
    kept = powers > 1e-4 * powers[-1]
    powers, directions = powers[kept], directions[:, kept]
    return np.asarray((rows @ directions / powers if is_tall else directions / np.sqrt(powers)).T)


def _of_one_product(a: np.ndarray, b: np.ndarray, errors: np.ndarray) -> Equations | None:
    """Where the errors are a @ change @ b, each side can be whitened by itself."""
    left, right = _whitening(a), _whitening(b.T).T
    a, b, errors = left @ a, b @ right, left @ errors @ right
    if len(b) > LONGEST_PERIOD and not _has_partners(a, b, errors + a @ b):
        return None
    return Equations(errors.size, lambda change: a.T @ (a @ change @ b - errors) @ b.T)


def _has_partners(a: np.ndarray, b: np.ndarray, outputs: np.ndarray) -> bool:
    """Whether some of B's k each resemble one of A's more than they do with the outputs' rows turned round."""
    some = b[:: max(1, len(b) // TRIAL_KS)].T
    scores = (a.T @ (each @ some) for each in (outputs, outputs[::-1]))
    real, by_chance = (np.mean(each.max(axis=0) / each.std(axis=0)) for each in scores)
    return bool(real > by_chance + STANDS_OUT)


def _of_some_outputs(a: np.ndarray, b: np.ndarray, errors: np.ndarray) -> Equations:
    """Where they are a sum of such products, one for each period, each output is an equation of its own."""
    period = a.shape[-1]
    some = np.random.default_rng(0).permutation(errors.size)[: EQUATIONS_EACH * period]
    item, row, column = np.unravel_index(some, errors.shape)
    rows = (a[item, row].swapaxes(1, 2) @ b[item, :, :, column]).reshape(len(some), -1)
    gram = (rows @ rows.T).astype(np.float64)
    undo = np.linalg.inv(gram + (1e-5 * gram.max() + 1e-30) * np.eye(len(gram))).astype(np.float32)
    wanted, count = errors.ravel()[some], min(len(some), (period - 1) ** 2)
    return Equations(count, lambda change: (undo @ (rows @ change.ravel() - wanted) @ rows).reshape(change.shape))
