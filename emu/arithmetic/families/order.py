"""Orders of addition, written as formulas such as "c + ((p0 + p1) + (p2 + p3))"."""

import ast
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

from emu.errors import Error

MAX_LENGTH = 4000


@dataclass(frozen=True)
class Node:
    """`kind` is "c", "0", "p" (the product `ks[0]`), "+" or "scale". `ks` lists the products below it."""

    kind: str
    ks: tuple[int, ...] = ()
    operands: tuple["Node", ...] = ()

    def __str__(self) -> str:
        if self.kind == "+":
            return in_turn([str(operand) for operand in self.operands])
        if self.kind == "scale":
            return f"scale({self.operands[0]})"
        return f"p{self.ks[0]}" if self.ks else self.kind

    def count(self, kind: str) -> int:
        return (self.kind == kind) + sum(operand.count(kind) for operand in self.operands)

    def scaled_products(self) -> list[tuple[int, ...]]:
        """The products under each scale(...)."""
        inner = [ks for operand in self.operands for ks in operand.scaled_products()]
        return [self.ks, *inner] if self.kind == "scale" else inner


def in_turn(terms: Sequence[str]) -> str:
    """Left to right."""
    return f"({' + '.join(terms)})"


def pairwise(terms: Sequence[str]) -> str:
    """Neighbours first, level by level."""
    half = len(terms) // 2
    return in_turn([pairwise(terms[:half]), pairwise(terms[half:])]) if half else terms[0]


def products(ks: range) -> list[str]:
    return [f"p{k}" for k in ks]


@lru_cache(maxsize=1024)
def parse(order: str) -> Node:
    """Python's parser reads the formula. Nothing is evaluated."""
    try:
        if len(order) > MAX_LENGTH:
            raise SyntaxError(f"it is longer than {MAX_LENGTH} characters")
        return _node(ast.parse(order.strip(), mode="eval").body)
    except (SyntaxError, ValueError, RecursionError, MemoryError) as problem:
        raise Error(
            f"The order {order[:200]!r} cannot be read: {getattr(problem, 'msg', problem)}. "
            'Write it with c, 0, p0, p1, ..., +, brackets and scale(...), as in "c + (p0 + p1)".'
        ) from None


def _node(syntax: ast.expr) -> Node:
    match syntax:
        case ast.BinOp(left, ast.Add(), right):
            first, second = _node(left), _node(right)
            return Node("+", first.ks + second.ks, (first, second))
        case ast.Call(ast.Name("scale"), [argument], []) if (inner := _node(argument)).ks:
            return Node("scale", inner.ks, (inner,))
        case ast.Name("c"):
            return Node("c")
        case ast.Constant(0):
            return Node("0")
        case ast.Name(name) if name[0] == "p" and name[1:].isdecimal():
            return Node("p", (int(name[1:]),))
    raise SyntaxError(f"{ast.unparse(syntax)!r} has no meaning here")
