"""A and B disagree on the order of k."""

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


def propose(case: Investigation, focus: Focus) -> Iterator[ChangedKernel]:
    k = case.kernel.k
    for pairs in pairings(case, focus) if case.gross[focus.probe].any() and len(focus.places) >= 8 else ():
        if not (pairs & ~np.eye(len(pairs), dtype=bool)).any():
            continue  # nothing but missing k
        for name, other, seen in (("A", "B", pairs), ("B", "A", pairs.T)):
            if seen.sum(axis=0).max() == 1 and not (name == "A" and case.kernel.op.sparsity):
                partners = np.where(seen.any(axis=0), seen.argmax(axis=0), -1)
                yield from _faults(name, other, _shortest(partners[:k]), k)


def _shortest(partners: np.ndarray) -> np.ndarray:
    half = len(partners) // 2
    repeats = (
        len(partners) == 2 * half
        and (partners[half:] == np.where(partners[:half] < 0, -1, partners[:half] + half)).all()
    )
    return _shortest(partners[:half]) if repeats and partners[:half].max() < half else partners


def _faults(name: str, other: str, partners: np.ndarray, k: int) -> Iterator[ChangedKernel]:
    """The end of a ragged K is padded with zeros and treated alike, or is left to a loop of its own that is right."""
    own, period = np.arange(k), len(partners)
    ks = np.where(partners[own % period] < 0, k, partners[own % period] + own - own % period)
    message = _words(name, other, partners, k)
    for end in dict.fromkeys([k, *(k - k % (period << shift) for shift in range(5) if period << shift < k)]):
        inject = partial(reordered, name.lower(), np.where(own < end, ks, own))
        yield ChangedKernel(kind="k-mismatch", message=message, inject=inject)


def reordered(name: str, ks: np.ndarray, kernel: EmulatedKernel) -> EmulatedKernel:
    present, axis = ks < kernel.k, 2 if name == "a" else 1
    taken = kernel.arrays[name].take(ks * present, axis)
    return kernel.holding(**{name: taken if present.all() else taken * (present if axis == 2 else present[:, None])})


def _words(name: str, other: str, partners: np.ndarray, k: int) -> str:
    own = np.arange(len(partners))
    paired = partners >= 0
    wrong = own[paired & (partners != own)]
    if not len(wrong):
        return f"{name}'s k are in another order than {other}'s"
    shifts = (partners - own)[wrong]
    length = int(np.argmax(np.r_[(shifts != shifts[0]) | (wrong - wrong[0] != np.arange(len(wrong))), True]))
    first = wrong[:length]
    example = f"{name}'s k {wording.spans(partners[first])} met {other}'s k {wording.spans(first)}"
    rule = crossing({"k": own[paired]}, {"k": partners[paired]})
    if len(wrong) > 4 and len(set(shifts % len(own))) == 1 and len(wrong) == paired.sum() and 2 * shifts[0] % len(own):
        shift = int(min(shifts, key=abs))
        rule = f"they run {abs(shift)} {'ahead' if shift > 0 else 'behind'}"
    if rule is None and length < len(wrong):
        rule = f"k {wording.spans(wrong)} are out of place"
    repeats = f", in every {len(own)} k" * (len(own) < k)
    return f"{name}'s k are in another order than {other}'s: {f'{rule}, so ' if rule else ''}{example}{repeats}"
