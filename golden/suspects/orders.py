"""Orders of addition that are one change away from a given one.

"c + (p0 + p1)" has the neighbour "(c + p0) + p1". An order that starts a sum from 0 also has the one that does not.
"""

from collections.abc import Iterator

from emu.internal import order


def nearby_orders(formula: str) -> list[str]:
    tree = order.parse(formula)
    trees = list(_rebracketed(tree))
    if tree.count("0"):
        trees.append(_without_zeros(tree))
    return [str(each)[1:-1] for each in trees]  # without the outermost brackets


def _add(x: order.Node, y: order.Node) -> order.Node:
    return order.Node("+", x.ks + y.ks, (x, y))


def _rebracketed(node: order.Node) -> Iterator[order.Node]:
    """Each tree with one (x + y) + z turned into x + (y + z), or back."""
    if node.kind == "+":
        left, right = node.operands
        if left.kind == "+" and left.operands[0].kind != "0":
            yield _add(left.operands[0], _add(left.operands[1], right))
        if right.kind == "+" and "0" not in (left.kind, right.operands[0].kind):
            yield _add(_add(left, right.operands[0]), right.operands[1])
    for at, operand in enumerate(node.operands):
        for changed in _rebracketed(operand):
            yield order.Node(node.kind, node.ks, (*node.operands[:at], changed, *node.operands[at + 1 :]))


def _without_zeros(node: order.Node) -> order.Node:
    operands = tuple(_without_zeros(operand) for operand in node.operands if operand.kind != "0")
    if node.kind == "+" and len(operands) == 1:
        return operands[0]
    return order.Node(node.kind, node.ks, operands)
