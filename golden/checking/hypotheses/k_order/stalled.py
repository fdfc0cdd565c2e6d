"""One operand's k does not keep up with the other's: a pointer is not advanced, or a buffer not refilled."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from golden.checking.engine.focus import Focus
from golden.checking.engine.investigation import Investigation
from golden.checking.engine.proposals import ChangedKernel
from golden.checking.hypotheses.k_order.k_mismatch import reordered

BLOCKS = (4, 8, 16, 32, 64, 128, 256)
LEFT_OVER = 0.05  # the share of the squared error that a proposal may leave
SAMPLE = 24  # outputs
MOST_STAGES = 4  # of a pipeline


def propose(case: Investigation, focus: Focus) -> Iterator[ChangedKernel]:
    item, row, column = (index[:SAMPLE] for index in focus.probe)
    errors = case.residual[item, row, column].astype(np.float64)
    if not (np.isfinite(errors).all() and case.could_be_products(focus.probe) and case.outputs_vary):
        return  # constant inputs cannot show a pairing
    numbers = case.estimate((item, row, column))
    a, b = numbers.a[:, 0].astype(np.float64), numbers.b[:, :, 0].astype(np.float64)
    suspects = [("B", "A", b, a)]
    if not case.kernel.op.sparsity:  # a sparse A is not stored k by k
        suspects.insert(0, ("A", "B", a, b))
    for name, other, stalled, steady in suspects:
        for ks, words in _readings_that_fit(stalled, steady, errors):
            message = f"{name}'s k did not keep step with {other}'s: {words}"
            yield ChangedKernel(kind="k-mismatch", message=message, inject=partial(reordered, name.lower(), ks))


def _readings_that_fit(stalled: np.ndarray, steady: np.ndarray, errors: np.ndarray) -> list[tuple[np.ndarray, str]]:
    """`stalled` and `steady` are the two factors of some outputs, as [outputs, K]."""
    k, padded = stalled.shape[1], np.pad(stalled, [(0, 0), (0, 1)])
    found: dict[bytes, tuple[np.ndarray, str]] = {}
    for size in (size for size in BLOCKS if size < k):
        for ks, words in (*_every_block(k, size), *_one_block(stalled, steady, errors, size)):
            if ((ks == np.arange(k)) | (ks >= k)).all():
                continue  # only padding is read amiss, which is a missing k
            change = np.einsum("pk,pk->p", padded[:, np.minimum(ks, k)] - stalled, steady)
            if np.sum((errors - change) ** 2) <= LEFT_OVER * np.sum(errors**2):
                found.setdefault(ks.tobytes(), (ks, words))
    return list(found.values())


def _every_block(k: int, size: int) -> Iterator[tuple[np.ndarray, str]]:
    """The k that is read for each k. Past the end there are zeros."""
    block, inside = np.divmod(np.arange(k), size)
    yield inside, f"it never advanced, so k 0 to {size - 1} were read for every block"
    yield np.maximum(block - 1, 0) * size + inside, f"after the first block of {size}, it ran one block late"
    yield (block + 1) * size + inside, f"it ran one block of {size} early"
    for step in (1, size // 2, 2 * size):
        yield block * step + inside, f"it advanced by {step} for each block of {size}"


def _one_block(
    stalled: np.ndarray, steady: np.ndarray, errors: np.ndarray, size: int
) -> Iterator[tuple[np.ndarray, str]]:
    """For each depth of buffering, the one block whose being stale accounts for the most."""
    k = stalled.shape[1]
    for lag in range(size, min(k, MOST_STAGES * size), size):
        terms = (stalled[:, :-lag] - stalled[:, lag:]) * steady[:, lag:]
        changes = np.add.reduceat(terms, np.arange(0, k - lag, size), axis=1)
        first = lag + size * int(((changes - errors[:, None]) ** 2).sum(axis=0).argmin())
        ks, last = np.arange(k), min(first + size, k) - 1
        ks[first : first + size] -= lag
        yield ks, f"in the place of k {first} to {last} it still held k {first - lag} to {last - lag}"
