"""Saying in terms of index bits how one set of places maps to another.

If rows 0, 1, 2, 3 hold what belongs in rows 0, 2, 1, 3, then bit 0 of the one is always bit 1 of the other and the
reverse: "row bits 0 and 1 are exchanged". Bits are held as +1 and -1, so that XOR is a product, and two bits that are
equal (or opposite) at every place have a dot product as large as the number of places.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from emu.errors import listing

Indices = Mapping[str, np.ndarray]  # by the name of each axis, one number for each place
Bit = tuple[str, int]  # an axis, and a bit of its index
MOST_CLAUSES = 8  # more would be harder to follow than examples


class Feed(NamedTuple):
    """Where one bit comes from."""

    sources: list[Bit]  # the one or two bits whose XOR it is, or none if it never changes
    is_inverted: bool


def feeds(given: Indices, result: Indices) -> dict[Bit, Feed] | None:
    """How each bit of `result` comes from the bits of `given`. None unless that holds at every place."""
    widths = {name: int(max(x.max(), result.get(name, x).max())).bit_length() for name, x in given.items()}
    names = [(name, bit) for name, width in widths.items() for bit in range(width)]
    signs = np.array([1.0 - 2 * (given[name] >> bit & 1) for name, bit in names]).reshape(len(names), -1)
    varying = [at for at in range(len(names)) if np.ptp(signs[at])]
    found: dict[Bit, Feed] = {}
    for name, indices in result.items():
        for bit in range(max(int(indices.max()).bit_length(), widths.get(name, 0))):
            wanted = 1.0 - 2 * (indices >> bit & 1)
            own = [names.index((name, bit))] if (name, bit) in names else []
            sources = _sources(signs, wanted, own + varying)
            if sources is None:
                return None
            is_inverted = bool(signs[sources, 0].prod() != wanted[0])
            found[name, bit] = Feed([names[at] for at in sources], is_inverted)
    return found


def _sources(signs: np.ndarray, wanted: np.ndarray, likeliest: list[int]) -> list[int] | None:
    """The rows of `signs` whose product is `wanted` or its opposite: one, none for a constant, or two."""
    for at in likeliest:
        if abs(signs[at] @ wanted) == len(wanted):
            return [at]
    if not np.ptp(wanted):
        return []
    pairs = np.argwhere(np.abs((signs * wanted) @ signs.T) == len(wanted)).tolist()
    return pairs[0] if pairs else None


def inverted_words(bits: list[Bit]) -> str:
    return f"{bit_names(bits)} {'is' if len(bits) == 1 else 'are'} inverted"


def bit_name(bit: Bit) -> str:
    return f"{bit[0]} bit {bit[1]}"


def bit_names(bits: list[Bit]) -> str:
    if len(bits) > 1 and len({name for name, _ in bits}) == 1:
        return f"{bits[0][0]} bits {listing((bit for _, bit in bits), 'and')}"
    return listing(map(bit_name, bits), "and")


def crossing(places: Indices, sources: Indices) -> str | None:
    """'row bits 6 and 7 are exchanged', if each place holds its source's value by a rule of that sort."""
    has_places = all(len(indices) for indices in places.values())
    found = feeds(places, sources) if has_places else None
    if found is None:
        return None
    clauses, inverted, done = [], [], set()
    for bit, (given, is_inverted) in found.items():
        if is_inverted and given:
            inverted.append(bit)
        if given == [bit] or bit in done:
            continue
        if not given:
            clauses.append(f"{bit_name(bit)} is stuck at {int(is_inverted)}")
        elif len(given) == 1 and given[0] in found and found[given[0]].sources == [bit]:
            clauses.append(f"{bit_names([bit, given[0]])} are exchanged")
            done.add(given[0])
        elif bit in given:
            clauses.append(f"{bit_name(bit)} is XORed with {bit_names([each for each in given if each != bit])}")
        else:
            clauses.append(f"{bit_name(bit)} is taken from {' XOR '.join(map(bit_name, given))}")
    if inverted:
        clauses.append(inverted_words(inverted))
    return listing(clauses, "and") if 0 < len(clauses) <= MOST_CLAUSES else None
