"""The vector vocabulary on NumPy arrays, worked out at once.

It is far slower than a kernel, but compiles nothing for a unit, so a search can try thousands. The caller sets the
float mode, and silences NumPy's warnings about Inf and NaN.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from emu.compiled.deferred import moves
from emu.compiled.vector import Emitter, Kind, Vector, size_of

DTYPES: dict[str, Any] = {"bool": np.bool_, "f32": np.float32, "f64": np.float64}
DTYPES |= {"i8": np.int8, "i16": np.int16, "i32": np.int32, "i64": np.int64}

_OPERATIONS = {"add": operator.add, "sub": operator.sub, "mul": operator.mul}
_OPERATIONS |= {"and_": operator.and_, "or_": operator.or_, "xor": operator.xor}
_OPERATIONS |= {"shl": operator.lshift, "ashr": operator.rshift}
_COMPARISONS = {"<": np.less, "<=": np.less_equal, ">": np.greater, ">=": np.greater_equal}
_COMPARISONS |= {"==": np.equal, "!=": np.not_equal}


def _round_half_away(x: np.ndarray) -> np.ndarray:
    whole = np.trunc(x)
    return np.where(np.abs(x - whole) >= 0.5, whole + np.sign(x), whole)


def _fused(*operands: np.ndarray) -> np.ndarray:
    a, b, c = (np.array(operand) for operand in np.broadcast_arrays(*operands))
    moves.multiply_add(a, b, c)
    return c


_INTRINSICS: dict[str, Callable[..., Any]] = {"fabs": np.abs, "copysign": np.copysign, "fma": _fused}
_INTRINSICS |= {"rint": np.rint, "round": _round_half_away, "trunc": np.trunc, "floor": np.floor, "ceil": np.ceil}


class ArrayEmitter(Emitter):
    """A Vector's value is an array with an element for each output, or a NumPy scalar."""

    def __init__(self) -> None:
        """There is no builder, and any number of lanes."""
        self._constants: dict[tuple[str, Kind], Vector] = {}

    def of(self, array: np.ndarray, kind: Kind) -> Vector:
        return Vector(self, array.astype(DTYPES[kind]), kind)

    def constant(self, number: float, kind: Kind) -> Vector:
        key = (repr(number), kind)  # as numbers, 0.0 and -0.0 would be one key
        if key not in self._constants:
            self._constants[key] = self._new_constant(number, kind)
        return self._constants[key]

    def _new_constant(self, number: float, kind: Kind) -> Vector:
        if kind[0] == "i":
            half = 1 << (size_of(kind) - 1)
            number = (int(number) + half) % (2 * half) - half
        return Vector(self, DTYPES[kind](number), kind)

    def operation(self, name: str, left: Vector, right: Vector) -> Vector:
        return Vector(self, _OPERATIONS[name](left.value, right.value), left.kind)

    def compare(self, symbol: str, left: Vector, right: Vector) -> Vector:
        return Vector(self, _COMPARISONS[symbol](left.value, right.value), "bool")

    def convert(self, name: str, vector: Vector, kind: Kind) -> Vector:
        value = vector.value
        if name == "bitcast":
            return Vector(self, value.view(DTYPES[kind]), kind)
        if vector.kind == "bool" and name != "zext":  # read as a signed number, a set bit is -1
            value = -value.astype(np.int8)
        elif name == "zext":
            value = value.view(f"u{value.itemsize}")
        return self.of(value, kind)

    def select(self, mask: Vector, chosen: Vector, otherwise: Vector) -> Vector:
        return Vector(self, np.where(mask.value, chosen.value, otherwise.value), chosen.kind)

    def unless_any(self, mask: Vector, usual: Vector, careful: Callable[[], Vector]) -> Vector:
        return careful() if mask.value.any() else usual

    def intrinsic(self, name: str, *operands: Vector) -> Vector:
        return Vector(self, _INTRINSICS[name](*(operand.value for operand in operands)), operands[0].kind)
