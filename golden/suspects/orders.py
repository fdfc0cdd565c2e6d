"""Orders of addition to suspect: the usual ones, and those one change away from a given one.

"c + (p0 + p1)" has the neighbour "(c + p0) + p1". An order that starts a sum from 0 also has the one that does not.
"""

from collections.abc import Callable, Iterator

from emu.integers import divisors
from emu.internal import order

ZERO = order.Node("0")


def nearby_orders(formula: str) -> list[str]:
    tree = order.parse(formula)
    trees = list(_rebracketed(tree))
    if tree.count("0"):
        trees.append(_without_zeros(tree))
    return [formula_of(each) for each in trees]


def usual_orders(depth: int) -> list[str]:
    """Groups of every size, each added in turn or pairwise, and then likewise to each other and to c."""
    found = []
    for size in divisors(depth):
        for within in (order.in_turn, order.pairwise):
            groups = [within(order.products(range(at, at + size))) for at in range(0, depth, size)]
            found.append(order.in_turn(["c", *groups]))
            found += [order.in_turn([across(groups), "c"]) for across in (order.in_turn, order.pairwise)]
    return list(dict.fromkeys(formula_of(order.parse(each)) for each in found))


def with_zeros(formula: str) -> list[str]:
    """The same order with its sums started from 0 in the usual ways, which a fused product or a -0 can show."""
    tree = _without_zeros(order.parse(formula))

    def rebuilt(node: order.Node, change: Callable[[order.Node], order.Node]) -> order.Node:
        return change(order.Node(node.kind, node.ks, tuple(rebuilt(operand, change) for operand in node.operands)))

    def first_of_each_sum(node: order.Node) -> order.Node:
        if node.kind == "+" and node.operands[0].kind == "p":
            return added(added(ZERO, node.operands[0]), node.operands[1])
        return node

    def each_product(node: order.Node) -> order.Node:
        return added(ZERO, node) if node.kind == "p" else node

    return [formula_of(each) for each in (tree, rebuilt(tree, first_of_each_sum), rebuilt(tree, each_product))]


def respelt_orders(formula: str) -> list[str]:
    """Each order with one addition's operands exchanged, or with 0 added to one node."""

    def respelt(node: order.Node) -> Iterator[order.Node]:
        if node.kind == "+" and any(operand.kind == "p" for operand in node.operands):
            yield added(*reversed(node.operands))
        if node.kind != "0":
            yield added(ZERO, node)
        for at, operand in enumerate(node.operands):
            for changed in respelt(operand):
                yield order.Node(node.kind, node.ks, (*node.operands[:at], changed, *node.operands[at + 1 :]))

    return [formula_of(each) for each in respelt(order.parse(formula))]


def formula_of(tree: order.Node) -> str:
    return str(tree)[1:-1] if tree.kind == "+" else str(tree)  # without the outermost brackets


def added(x: order.Node, y: order.Node) -> order.Node:
    return order.Node("+", x.ks + y.ks, (x, y))


def _rebracketed(node: order.Node) -> Iterator[order.Node]:
    """Each tree with one (x + y) + z turned into x + (y + z), or back."""
    if node.kind == "+":
        left, right = node.operands
        if left.kind == "+" and left.operands[0].kind != "0":
            yield added(left.operands[0], added(left.operands[1], right))
        if right.kind == "+" and "0" not in (left.kind, right.operands[0].kind):
            yield added(added(left, right.operands[0]), right.operands[1])
    for at, operand in enumerate(node.operands):
        for changed in _rebracketed(operand):
            yield order.Node(node.kind, node.ks, (*node.operands[:at], changed, *node.operands[at + 1 :]))


def _without_zeros(node: order.Node) -> order.Node:
    operands = tuple(_without_zeros(operand) for operand in node.operands if operand.kind != "0")
    if node.kind == "+" and len(operands) == 1:
        return operands[0]
    return order.Node(node.kind, node.ks, operands)
