"""The vector vocabulary on NumPy arrays, worked out at once.

It is far slower than a kernel, but compiles nothing, so a search can try thousands of units. The caller sets the
float mode, and silences NumPy's warnings about Inf and NaN.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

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


def _fused_f32(a: np.ndarray, b: np.ndarray, c: np.ndarray) -> np.ndarray:
    """The product is exact in f64. The sum is rounded to odd there, after which rounding it to f32 is correct."""
    product, addend = a.astype(np.float64) * b, c.astype(np.float64)
    total = product + addend
    from_addend = total - product
    error = (product - (total - from_addend)) + (addend - from_addend)
    bits = total.view(np.int64)
    odd = (bits + ((bits ^ error.view(np.int64)) >> 63)) | 1
    return np.where(np.isfinite(total) & (error != 0), odd.view(np.float64), total).astype(np.float32)


_INTRINSICS: dict[str, Callable[..., Any]] = {"fabs": np.abs, "copysign": np.copysign, "fma": _fused_f32}
_INTRINSICS |= {"rint": np.rint, "round": _round_half_away, "trunc": np.trunc, "floor": np.floor, "ceil": np.ceil}


class ArrayEmitter(Emitter):
    """A Vector's value is an array with an element for each output, or a NumPy scalar. It has no `fma` in f64."""

    def __init__(self) -> None:
        """There is no builder, and any number of lanes."""

    def of(self, array: np.ndarray, kind: Kind) -> Vector:
        return Vector(self, array.astype(DTYPES[kind]), kind)

    def constant(self, number: float, kind: Kind) -> Vector:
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
