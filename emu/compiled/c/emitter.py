"""The vector vocabulary as C99 expressions, which are also C++.

Every value is a `word`, an unsigned 64-bit integer that holds the value's bits and zeros above them. So for an i32 x,
`where(x < 0, x + 1, x)` becomes

    const word v0 = (x ^ 0x80000000ULL) < (0x0ULL ^ 0x80000000ULL);
    const word v1 = (x + 0x1ULL) & 0xffffffffULL;
    const word v2 = v0 ? v1 : x;

Unsigned arithmetic has no undefined cases for an optimiser to use, and floats go through `soft_float`.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from emu.compiled.vector import Emitter, Kind, Vector, size_of

_SYMBOLS = {"add": "+", "sub": "-", "mul": "*", "and_": "&", "or_": "|", "xor": "^"}
_RELATIONS = {"<": "LESS", "<=": "LESS | EQUAL", "==": "EQUAL", ">=": "GREATER | EQUAL", ">": "GREATER"}
_ROUNDINGS = {"rint": "NEAREST_EVEN", "round": "NEAREST_AWAY", "trunc": "TOWARD_ZERO", "floor": "DOWN", "ceil": "UP"}


class Expression(NamedTuple):
    """C text with {0}, {1}, ... for its operands, which are earlier expressions, by number."""

    text: str
    operands: tuple[int, ...] = ()
    detour: int | None = None  # if operand 0 holds, the value is that of this expression, which is worked out only then


def literal(bits: int) -> str:
    return f"{bits:#x}ULL"


def _mask(kind: Kind) -> str:
    return literal((1 << size_of(kind)) - 1)


def _sign(kind: Kind) -> str:
    return literal(1 << (size_of(kind) - 1))


class CEmitter(Emitter):
    """A Vector's value is the number of an expression. `function` writes those that a result depends on."""

    def __init__(self) -> None:
        self._expressions: list[Expression] = []
        self._numbers: dict[Expression, int] = {}

    def expression(self, kind: Kind, text: str, *operands: Vector) -> Vector:
        """With no operands, `text` must be a name, an array's element or a literal."""
        return self._vector(kind, Expression(text, tuple(operand.value for operand in operands)))

    def _vector(self, kind: Kind, expression: Expression) -> Vector:
        if expression not in self._numbers:
            self._numbers[expression] = len(self._expressions)
            self._expressions.append(expression)
        return Vector(self, self._numbers[expression], kind)

    def constant(self, number: float, kind: Kind) -> Vector:
        if kind[0] != "f":
            return self.expression(kind, literal(int(number) % (1 << size_of(kind))))
        size = size_of(kind) // 8
        return self.expression(kind, literal(int(np.array(number, f"f{size}").view(f"u{size}"))))

    def operation(self, name: str, left: Vector, right: Vector) -> Vector:
        kind = left.kind
        places = f"({{1}} & {size_of(kind) - 1})"
        if left.is_float:
            routine = "float_multiply" if name == "mul" else "float_add"
            second = f"{{1}} ^ {_sign(kind)}" if name == "sub" else "{1}"
            text = f"{routine}(&{kind}, {{0}}, {second})"
        elif name == "shl":
            text = f"({{0}} << {places}) & {_mask(kind)}"
        elif name == "ashr":
            text = f"shift_signed({{0}}, {places}, {_sign(kind)}) & {_mask(kind)}"
        elif name in ("add", "sub", "mul"):
            text = f"({{0}} {_SYMBOLS[name]} {{1}}) & {_mask(kind)}"
        else:
            text = f"{{0}} {_SYMBOLS[name]} {{1}}"
        return self.expression(kind, text, left, right)

    def compare(self, symbol: str, left: Vector, right: Vector) -> Vector:
        kind = left.kind
        if not left.is_float:  # with their signs flipped, signed numbers are in the order of unsigned ones
            text = f"({{0}} ^ {_sign(kind)}) {symbol} ({{1}} ^ {_sign(kind)})"
        elif symbol == "!=":
            text = f"!float_is(&{kind}, {{0}}, EQUAL, {{1}})"
        else:
            text = f"float_is(&{kind}, {{0}}, {_RELATIONS[symbol]}, {{1}})"
        return self.expression("bool", text, left, right)

    def convert(self, name: str, vector: Vector, kind: Kind) -> Vector:
        if name in ("bitcast", "zext"):
            return Vector(self, vector.value, kind)
        extended = f"({{0}} ^ {_sign(vector.kind)}) - {_sign(vector.kind)}"
        texts = {
            "fpext": "float_convert(&f32, &f64, {0})",
            "fptrunc": "float_convert(&f64, &f32, {0})",
            "fptosi": f"float_to_integer(&{vector.kind}, {{0}}) & {_mask(kind)}",
            "sitofp": f"float_of_integer(&{kind}, {extended})",
            "sext": f"({extended}) & {_mask(kind)}",
            "trunc": f"{{0}} & {_mask(kind)}",
        }
        return self.expression(kind, texts[name], vector)

    def select(self, mask: Vector, chosen: Vector, otherwise: Vector) -> Vector:
        return self.expression(chosen.kind, "{0} ? {1} : {2}", mask, chosen, otherwise)

    def unless_any(self, mask: Vector, usual: Vector, careful: Callable[[], Vector]) -> Vector:
        return self._vector(usual.kind, Expression("{1}", (mask.value, usual.value), detour=careful().value))

    def intrinsic(self, name: str, *operands: Vector) -> Vector:
        kind = operands[0].kind
        if name in _ROUNDINGS:
            return self.expression(kind, f"float_whole(&{kind}, {{0}}, {_ROUNDINGS[name]})", *operands)
        texts = {
            "fabs": f"{{0}} & ~{_sign(kind)}",
            "copysign": f"({{0}} & ~{_sign(kind)}) | ({{1}} & {_sign(kind)})",
            "fma": f"float_fma(&{kind}, {{0}}, {{1}}, {{2}})",
        }
        return self.expression(kind, texts[name], *operands)

    def function(self, signature: str, result: Vector) -> str:
        body = [*self._statements(result.value, set(), "  "), f"  return {self._name(result.value)};"]
        return "\n".join([f"{signature} {{", *body, "}"])

    def _name(self, number: int) -> str:
        expression = self._expressions[number]
        return f"v{number}" if expression.operands else expression.text

    def _statements(self, result: int, known: set[int], indent: str) -> Iterator[str]:
        """Those that work out `result`, in a block where the `known` expressions already have their variables."""
        known = set(known)
        for number in sorted(self._needed(result, known)):
            text, operands, detour = self._expressions[number]
            value = text.format(*map(self._name, operands))
            if detour is None:
                yield f"{indent}const word v{number} = {value};"
            else:
                yield f"{indent}word v{number} = {value};"
                yield f"{indent}if ({self._name(operands[0])}) {{"
                yield from self._statements(detour, known, indent + "  ")
                yield f"{indent}  v{number} = {self._name(detour)};"
                yield f"{indent}}}"
            known.add(number)

    def _needed(self, result: int, known: set[int]) -> set[int]:
        needed, waiting = set(), [result]
        while waiting:
            number = waiting.pop()
            operands = self._expressions[number].operands
            if operands and number not in known and number not in needed:
                needed.add(number)
                waiting.extend(operands)
        return needed
