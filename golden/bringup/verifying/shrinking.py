"""Cutting failing dot products down to the fewest terms.

A mask [k + 1] says which terms stay: the products, and then c. The others become zero, in both factors. A product with
one zero factor counts as a term here, since its other factor may be what matters.
"""

from collections.abc import Callable
from functools import cache
from itertools import combinations
from math import comb
from typing import Any

import numpy as np

from emu import Error, Instruction
from golden.bringup.cases.own_stimulus import dots_of_bits
from golden.bringup.cases.vectors import Dots
from golden.bringup.identifying.black_box import Bits, Dut, ask, require_dut
from golden.comparison import classes_to_ignore, is_wrong

SMALL_SUBSETS = 160  # all subsets of up to 7 terms, and all pairs of up to 17
MOST_TRIED_WHOLE = 7
PAIR = 2  # terms, which is few enough to work through by hand
AT_ONCE = 1 << 21  # elements of the candidates that are tried together


@cache
def subsets(count: int) -> np.ndarray:
    """Masks [candidates, count], fewest first: every small subset, and all but a half, a quarter, ..., one term."""
    found: list[tuple[int, ...]] = []
    for size in range(count):
        if size > 1 and len(found) + comb(count, size) > SMALL_SUBSETS:
            break
        found += combinations(range(count), size)
    length = count
    while length > 1:
        length //= 2
        found += [(*range(at), *range(at + length, count)) for at in range(0, count, length)]
    masks = np.zeros((len(set(found)), count), bool)
    for mask, subset in zip(masks, sorted(dict.fromkeys(found), key=len), strict=True):
        mask[list(subset)] = True
    return masks


def candidates(mask: np.ndarray) -> np.ndarray:
    """Masks that keep only some of this one's terms."""
    own = subsets(int(mask.sum()))
    masks = np.zeros((len(own), len(mask)), bool)
    masks[:, mask] = own
    return masks


def masks_of(bits: Bits) -> np.ndarray:
    return np.column_stack([(bits["a"] != 0) | (bits["b"] != 0), bits["c"] != 0])


def masked(bits: Bits, vectors: np.ndarray, masks: np.ndarray) -> Bits:
    """A copy of each of these vectors with only its mask's terms."""
    found = {name: x[vectors] for name, x in bits.items()}
    for name, stays in (("a", masks[:, :-1]), ("b", masks[:, :-1]), ("c", masks[:, -1])):
        found[name][~stays] = 0
    return found


def folded(op: Instruction, bits: Bits) -> tuple[np.ndarray, Bits]:
    """For each product of each vector: the vector's number, and that product beside the sum of all else as its c.

    A tie that three terms make, as in 1 + 2**-24 + 2**-30, needs them all. Yet it is also 1 + (2**-24 + 2**-30).
    """
    masks = masks_of(bits)
    vectors, ks = np.nonzero(masks[:, :-1])
    is_lone = np.arange(masks.shape[1]) == ks[:, None]
    rest = dots_of_bits(op, masked(bits, vectors, masks[vectors] & ~is_lone)).arrays["d"]
    return vectors, masked(bits, vectors, is_lone) | {"c": rest}


def with_fewest_terms(bits: Bits, fails: Callable[[Bits], np.ndarray]) -> Bits:
    """Each vector takes the smallest of its candidates that fails, until none does."""
    masks = masks_of(bits)
    waiting, terms = list(np.flatnonzero(masks.any(axis=1))), masks.shape[1]
    at_once = max(1, AT_ONCE // (terms * (SMALL_SUBSETS + 3 * terms)))
    while waiting:
        vectors, waiting = waiting[:at_once], waiting[at_once:]
        tried = [candidates(masks[vector]) for vector in vectors]
        counts = [len(own) for own in tried]
        failed = fails(masked(bits, np.repeat(vectors, counts), np.concatenate(tried)))
        for vector, own, own_failed in zip(vectors, tried, np.split(failed, np.cumsum(counts)[:-1]), strict=True):
            if not own_failed.any():
                continue
            was_tried_whole = masks[vector].sum() <= MOST_TRIED_WHOLE
            masks[vector] = own[own_failed.argmax()]
            if masks[vector].sum() > 1 and not was_tried_whole:
                waiting.append(vector)
    return masked(bits, np.arange(len(masks)), masks)


def shrink(dots: Dots, dut: Dut, *, ignore: Any = ()) -> Dots:
    """Each vector that `dut(a, b, c) -> d` gets wrong, with the fewest terms that it still gets wrong.

    The result is a recording, with the device's results. It is empty if no vector fails.
    """
    if not isinstance(dots, Dots):
        raise Error(f"dots is {dots!r:.100}, but must be dot products. For tiles, use golden.follow_up.")
    require_dut(dut)
    op, ignored = dots.instruction, classes_to_ignore(ignore)

    def fails(bits: Bits) -> np.ndarray:
        expected = dots_of_bits(op, bits).arrays["d"]
        return is_wrong(expected, ask(op, dut, bits), op.d.format, op.evidence.arithmetic.unknown, ignored)

    failing = np.flatnonzero(fails(dots.inputs)) if len(dots) else np.arange(0)
    smaller = with_fewest_terms({name: bits[failing] for name, bits in dots.inputs.items()}, fails)
    if len(failing) and masks_of(smaller).sum(axis=1).min() > PAIR:
        vectors, pairs = folded(op, smaller)
        failed = np.flatnonzero(fails(pairs))
        replaced, first = np.unique(vectors[failed], return_index=True)
        for name, bits in smaller.items():
            bits[replaced] = pairs[name][failed[first]]
    found = dots_of_bits(op, smaller)
    found.header["shrunk_from"] = failing.tolist()
    return found.with_results(ask(op, dut, smaller)) if len(found) else found
