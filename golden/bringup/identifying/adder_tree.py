"""Finding the order in which a network of two-input adders takes its terms.

Give three terms the values big, -big and tiny, and the others zero. The result is tiny only if the two big ones meet
first, since otherwise one of them swallows it. So of the three places for tiny exactly one lets it through, and that
names the two terms that are closest in the tree. A unit that adds three terms at once lets through none, or all.
"""

import numpy as np

from emu.arithmetic import Family, RoundedNetwork
from emu.errors import Error
from emu.integers import divisors
from emu.internal import order
from golden.bringup.identifying.black_box import Interview
from golden.bringup.stimulus.term_plan import encode
from golden.bringup.stimulus.unit_profile import UnitProfile
from golden.suspects import orders

WIDEST_GAP = 100  # between the exponents of big and tiny: beyond any adder's reach, and within f32's range


class _NoTree(Exception):
    """The answers are not those of a network."""


def networks(interview: Interview, profile: UnitProfile, formats: dict) -> list[Family]:
    """If the device adds in a tree: for each depth, the network that adds its first products in that way."""
    if not profile.op.c.format.is_float:
        return []
    try:
        tree = _TreeFinder(interview, profile).tree([profile.k, *range(profile.k)])
    except _NoTree:
        return []
    found: list[Family] = []
    for depth in divisors(profile.k):
        try:
            found.append(RoundedNetwork(**formats, depth=depth, order=orders.formula_of(_first_products(tree, depth))))
        except Error:
            continue
    return found


def _first_products(node: order.Node, depth: int) -> order.Node:
    """Of a node that holds c, or one of those products."""
    kept = [_first_products(x, depth) for x in node.operands if x.count("c") or min(x.ks) < depth]
    if not kept:
        return node
    return _joined(*kept) if len(kept) == 2 else kept[0]


def _joined(x: order.Node, y: order.Node) -> order.Node:
    """A lone product goes on the right, where it can be fused. Otherwise c comes first, and then the lowest k."""
    return orders.added(*sorted((x, y), key=lambda node: (node.kind == "p", not node.count("c"), node.ks)))


class _TreeFinder:
    """Products are numbered by k, and c comes after the last."""

    def __init__(self, interview: Interview, profile: UnitProfile) -> None:
        self.interview, self.profile = interview, profile
        a, b, c = (profile.op.operands[side].format for side in "abc")
        self.big = min(a.max_exponent + b.max_exponent, c.max_exponent, WIDEST_GAP // 2)
        self.tiny = max(a.min_exponent + b.min_exponent, c.min_exponent, self.big - WIDEST_GAP)

    def tree(self, terms: list[int]) -> order.Node:
        first, *others = terms
        node = order.Node("c") if first == self.profile.k else order.Node("p", (first,))
        for group in self._in_order_of_meeting(first, others):
            node = _joined(node, self.tree(group))
        return node

    def _in_order_of_meeting(self, first: int, others: list[int]) -> list[list[int]]:
        """The others, in the groups whose sums are added to `first` one after another. It is a quicksort."""
        if len(others) < 2:
            return [others] if others else []
        pivot = others[len(others) // 2]
        rest = np.array([term for term in others if term != pivot])
        triples = np.column_stack([np.full_like(rest, first), np.full_like(rest, pivot), rest])
        # Tiny goes last: in the other term, then in the pivot, then in the first.
        passed = self._lets_through(np.concatenate([np.roll(triples, turn, axis=1) for turn in range(3)]))
        later, earlier, with_pivot = passed.reshape(3, -1)
        if (passed.reshape(3, -1).sum(axis=0) != 1).any():
            raise _NoTree
        return [
            *self._in_order_of_meeting(first, rest[earlier].tolist()),
            sorted([pivot, *rest[with_pivot].tolist()]),
            *self._in_order_of_meeting(first, rest[later].tolist()),
        ]

    def _lets_through(self, triples: np.ndarray) -> np.ndarray:
        """For each row of the terms that are big, -big and tiny."""
        op, count = self.profile.op, len(triples)
        if count > self.interview.left // 2:  # the rest of the search needs its share
            raise _NoTree
        rows, shape = np.arange(count)[:, None], (count, self.profile.k + 1)
        live, negative, exponent = np.zeros(shape, bool), np.zeros(shape, bool), np.zeros(shape, np.int64)
        live[rows, triples] = True
        negative[rows, triples] = (False, True, False)
        exponent[rows, triples] = (self.big, self.big, self.tiny)
        a, b, no_fraction = op.a.format, op.b.format, np.zeros(shape, np.int64)
        a_share = np.clip(exponent // 2, exponent - b.max_exponent, exponent - b.min_exponent)
        a_share = np.clip(a_share, a.min_exponent, a.max_exponent)
        inputs = {
            "a": encode(a, negative, a_share, no_fraction, live)[:, :-1],
            "b": encode(b, False, exponent - a_share, no_fraction, live)[:, :-1],
            "c": encode(op.c.format, negative, exponent, no_fraction, live)[:, -1],
        }
        if format := self.profile.scale_format:
            zeros = np.zeros((count, self.profile.scale_count), np.int64)
            inputs |= dict.fromkeys(("a_scale", "b_scale"), encode(format, False, zeros, zeros))
        tiny = encode(op.c.format, False, np.array([self.tiny]), np.zeros(1, np.int64))
        return np.asarray(self.interview.ask(inputs) == tiny)
