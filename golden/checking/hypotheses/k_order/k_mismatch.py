"""A and B disagree on the order of k."""

import math
from collections.abc import Iterator
from functools import partial

import numpy as np

from golden.checking import wording
from golden.checking.emulation.kernel import EmulatedKernel
from golden.checking.engine.focus import Focus
from golden.checking.engine.investigation import Investigation
from golden.checking.engine.proposals import ChangedKernel
from golden.checking.hypotheses.k_order.pairing import pairings
from golden.checking.index_maps.index_bits import crossing

FEWEST_OUTPUTS = 8  # to infer a pairing from


def propose(case: Investigation, focus: Focus) -> Iterator[ChangedKernel]:
    k = case.kernel.k
    if not case.could_be_products(focus.probe) or focus.count < FEWEST_OUTPUTS:
        return
    for pairs in pairings(case, focus):
        if not (pairs & ~np.eye(len(pairs), dtype=bool)).any():
            continue  # nothing but missing k
        for name, other, seen in (("A", "B", pairs), ("B", "A", pairs.T)):
            if seen.sum(axis=0).max() == 1 and not (name == "A" and case.kernel.op.sparsity):
                partners = np.where(seen.any(axis=0), seen.argmax(axis=0), -1)
                yield from _faults(name, other, _shortest(partners[:k]), k)


def _shortest(partners: np.ndarray) -> np.ndarray:
    """[1, 0, 3, 2] is [1, 0] twice over. -1 is a k with no partner."""
    half, odd = divmod(len(partners), 2)
    first, second = partners[:half], partners[half:]
    if odd or first.max() >= half or (second != np.where(first < 0, -1, first + half)).any():
        return partners
    return _shortest(first)


def _faults(name: str, other: str, partners: np.ndarray, k: int) -> Iterator[ChangedKernel]:
    """The end of a ragged K is padded with zeros and treated alike, or is left to a loop of its own that is right."""
    own, period = np.arange(k), len(partners)
    ks = np.where(partners[own % period] < 0, k, partners[own % period] + own - own % period)
    message = _words(name, other, partners, k)
    freedom = np.count_nonzero(partners != own[:period]) * math.log2(period)
    for end in dict.fromkeys([k, *(k - k % (period << shift) for shift in range(5) if period << shift < k)]):
        inject = partial(reordered, name.lower(), np.where(own < end, ks, own))
        yield ChangedKernel(kind="k-mismatch", message=message, inject=inject, freedom=freedom)


def reordered(name: str, ks: np.ndarray, kernel: EmulatedKernel) -> EmulatedKernel:
    """With operand "a" or "b" read at these k. Those from K up are zeros."""
    present = ks < kernel.k
    taken = kernel.arrays[name].take(np.where(present, ks, 0), 2 if name == "a" else 1)
    if not present.all():
        taken = taken * (present if name == "a" else present[:, None])
    return kernel.holding(**{name: taken})


def _words(name: str, other: str, partners: np.ndarray, k: int) -> str:
    own = np.arange(len(partners))
    paired = partners >= 0
    wrong = own[paired & (partners != own)]
    if not len(wrong):
        return f"{name}'s k are in another order than {other}'s"
    shifts = (partners - own)[wrong]
    # The example is the first stretch of consecutive k that all moved alike.
    ends_stretch = (shifts != shifts[0]) | (wrong - wrong[0] != np.arange(len(wrong)))
    length = int(np.argmax(np.r_[ends_stretch, True]))
    first = wrong[:length]
    example = f"{name}'s k {wording.spans(partners[first])} met {other}'s k {wording.spans(first)}"
    rule = crossing({"k": own[paired]}, {"k": partners[paired]})
    is_rotation = len(wrong) == paired.sum() and len(set(shifts % len(own))) == 1
    exchanges_halves = 2 * shifts[0] % len(own) == 0  # which the rule on bits says better
    if is_rotation and not exchanges_halves and len(wrong) > 4:
        shift = int(min(shifts, key=abs))
        rule = f"they run {abs(shift)} {'ahead' if shift > 0 else 'behind'}"
    if rule is None and length < len(wrong):
        rule = f"k {wording.spans(wrong)} are out of place"
    how = f"{rule}, so {example}" if rule else example
    if len(own) < k:
        how += f", in every {len(own)} k"
    return f"{name}'s k are in another order than {other}'s: {how}"
