"""The vocabulary that compiled arithmetic is written in.

A `Vector` stands for one value in each of many independent outputs. Operating on it emits LLVM instructions, so a
Python function over Vectors, called once, becomes straight-line machine code. Float operations are IEEE and are never
contracted or reordered. The same function serves a processor (many lanes) and a GPU thread (one lane).
"""

from collections.abc import Callable
from functools import reduce
from typing import Any, Literal

from llvmlite import ir

Kind = Literal["bool", "i8", "i16", "i32", "i64", "f32", "f64"]
Rounding = Literal["nearest_even", "nearest_away", "toward_zero", "down", "up"]

_SCALARS = {"bool": ir.IntType(1), "f32": ir.FloatType(), "f64": ir.DoubleType()} | {
    f"i{bits}": ir.IntType(bits) for bits in (8, 16, 32, 64)
}
_ROUNDERS = {"nearest_even": "rint", "nearest_away": "round", "toward_zero": "trunc", "down": "floor", "up": "ceil"}


def size_of(kind: Kind) -> int:
    return 1 if kind == "bool" else int(kind[1:])


class Emitter:
    """Where instructions go, and how many lanes a Vector has there.

    A back end without LLVM overrides `constant`, and the six methods from `operation` to `intrinsic`.
    """

    def __init__(self, builder: ir.IRBuilder, lanes: int) -> None:
        self.builder = builder
        self.lanes = lanes

    def type(self, kind: Kind) -> ir.Type:
        return _SCALARS[kind] if self.lanes == 1 else ir.VectorType(_SCALARS[kind], self.lanes)

    def constant(self, number: float, kind: Kind) -> "Vector":
        if kind[0] == "i":  # bit patterns are written unsigned; LLVM wants them signed
            half = 1 << (size_of(kind) - 1)
            number = (int(number) + half) % (2 * half) - half
        return self._spread(ir.Constant(_SCALARS[kind], float(number) if kind[0] == "f" else number), kind)

    def load(self, base: ir.Value, offset: ir.Value, kind: Kind) -> "Vector":
        """Consecutive elements, one for each lane, from `offset` elements past the address `base`."""
        return Vector(self, self.builder.load(self._pointer(base, offset, kind), align=size_of(kind) // 8), kind)

    def broadcast(self, base: ir.Value, offset: ir.Value, kind: Kind) -> "Vector":
        """One element, in every lane."""
        return self._spread(Emitter(self.builder, 1).load(base, offset, kind).value, kind)

    def store(self, vector: "Vector", base: ir.Value, offset: ir.Value) -> None:
        self.builder.store(vector.value, self._pointer(base, offset, vector.kind), align=size_of(vector.kind) // 8)

    def any(self, mask: "Vector") -> ir.Value:
        lanes = ir.IntType(self.lanes)
        return self.builder.icmp_unsigned("!=", self.builder.bitcast(mask.value, lanes), lanes(0))

    def float_operation(self, name: str, left: "Vector", right: "Vector") -> ir.Value:
        return getattr(self.builder, f"f{name}")(left.value, right.value)

    def operation(self, name: str, left: "Vector", right: "Vector") -> "Vector":
        """add, sub or mul; or on integers and_, or_, xor, shl or ashr."""
        if left.is_float:
            return Vector(self, self.float_operation(name, left, right), left.kind)
        return Vector(self, getattr(self.builder, name)(left.value, right.value), left.kind)

    def compare(self, symbol: str, left: "Vector", right: "Vector") -> "Vector":
        """With a NaN, only != holds."""
        on_floats = self.builder.fcmp_unordered if symbol == "!=" else self.builder.fcmp_ordered
        emit = on_floats if left.is_float else self.builder.icmp_signed
        return Vector(self, emit(symbol, left.value, right.value), "bool")

    def convert(self, name: str, vector: "Vector", kind: Kind) -> "Vector":
        """fpext, fptrunc, fptosi, sitofp, zext, sext, trunc or bitcast."""
        return Vector(self, getattr(self.builder, name)(vector.value, self.type(kind)), kind)

    def select(self, mask: "Vector", chosen: "Vector", otherwise: "Vector") -> "Vector":
        return Vector(self, self.builder.select(mask.value, chosen.value, otherwise.value), chosen.kind)

    def unless_any(self, mask: "Vector", usual: "Vector", careful: Callable[[], "Vector"]) -> "Vector":
        entry = self.builder.block
        with self.builder.if_then(self.any(mask), likely=False):
            replacement = careful()
            detour = self.builder.block
        merged = self.builder.phi(usual.value.type)
        merged.add_incoming(usual.value, entry)
        merged.add_incoming(replacement.value, detour)
        return Vector(self, merged, usual.kind)

    def intrinsic(self, name: str, *operands: "Vector") -> "Vector":
        """fabs, copysign, fma, or a rounding to a whole number: rint, round, trunc, floor or ceil."""
        kind = operands[0].kind
        symbol = f"llvm.{name}.{'' if self.lanes == 1 else f'v{self.lanes}'}{kind}"
        module = self.builder.module
        signature = ir.FunctionType(self.type(kind), [self.type(kind)] * len(operands))
        function = module.globals.get(symbol) or ir.Function(module, signature, symbol)
        return Vector(self, self.builder.call(function, [operand.value for operand in operands]), kind)

    def _pointer(self, base: ir.Value, offset: ir.Value, kind: Kind) -> ir.Value:
        element = self.builder.gep(self.builder.inttoptr(base, _SCALARS[kind].as_pointer()), [offset], inbounds=True)
        return self.builder.bitcast(element, self.type(kind).as_pointer())

    def _spread(self, scalar: ir.Value, kind: Kind) -> "Vector":
        if self.lanes > 1:
            blank = ir.Constant(self.type(kind), ir.Undefined)
            first = self.builder.insert_element(blank, scalar, ir.IntType(32)(0))
            scalar = self.builder.shuffle_vector(first, blank, ir.Constant(self.type("i32"), None))
        return Vector(self, scalar, kind)


def _arithmetic(name: str, flipped: bool = False) -> Callable[["Vector", "Vector | float"], "Vector"]:
    def operate(self: "Vector", other: "Vector | float") -> "Vector":
        left, right = (self.like(other), self) if flipped else (self, self.like(other))
        return self.emitter.operation(name, left, right)

    return operate


def _comparison(symbol: str) -> Callable[["Vector", Any], Any]:
    def compare(self: "Vector", other: Any) -> "Vector":
        return self.emitter.compare(symbol, self, self.like(other))

    return compare


class Vector:
    """One value per lane. Integers are signed, `>>` is arithmetic, and Python numbers take the other side's kind."""

    def __init__(self, emitter: Emitter, value: ir.Value, kind: Kind) -> None:
        self.emitter = emitter
        self.value = value
        self.kind = kind
        self.is_float = kind[0] == "f"

    __add__, __radd__ = _arithmetic("add"), _arithmetic("add", flipped=True)
    __sub__, __rsub__ = _arithmetic("sub"), _arithmetic("sub", flipped=True)
    __mul__, __rmul__ = _arithmetic("mul"), _arithmetic("mul", flipped=True)
    __and__, __or__, __xor__ = _arithmetic("and_"), _arithmetic("or_"), _arithmetic("xor")
    __lshift__, __rshift__ = _arithmetic("shl"), _arithmetic("ashr")
    __lt__, __le__, __gt__, __ge__ = _comparison("<"), _comparison("<="), _comparison(">"), _comparison(">=")
    __eq__, __ne__ = _comparison("=="), _comparison("!=")

    def __bool__(self) -> bool:
        raise TypeError("A Vector has no value until its kernel runs; choose with where().")

    def __invert__(self) -> "Vector":
        return self ^ (1 if self.kind == "bool" else -1)

    def __neg__(self) -> "Vector":
        return (-0.0 if self.is_float else 0) - self

    def __abs__(self) -> "Vector":
        return self.emitter.intrinsic("fabs", self) if self.is_float else where(self < 0, -self, self)

    def like(self, other: "Vector | float") -> "Vector":
        if not isinstance(other, Vector):
            return self.emitter.constant(other, self.kind)
        if other.kind != self.kind:
            raise TypeError(f"{self.kind} meets {other.kind}; convert one with to().")
        return other

    def to(self, kind: Kind, *, unsigned: bool = False) -> "Vector":
        """Convert by value: floats round to nearest even, except toward zero into an integer; integers wrap."""
        if kind == self.kind:
            return self
        wider = size_of(kind) > size_of(self.kind)
        if self.is_float:
            name = ("fpext" if wider else "fptrunc") if kind[0] == "f" else "fptosi"
        elif kind[0] == "f":
            name = "sitofp"
        else:
            name = ("zext" if unsigned else "sext") if wider else "trunc"
        return self.emitter.convert(name, self, kind)

    def view(self, kind: Kind) -> "Vector":
        return self.emitter.convert("bitcast", self, kind)

    @property
    def bits(self) -> "Vector":
        return self.view("i64" if self.kind == "f64" else "i32")

    @property
    def is_nan(self) -> "Vector":
        return self != self

    @property
    def is_finite(self) -> "Vector":
        return abs(self) < float("inf")

    def rounded(self, rounding: Rounding) -> "Vector":
        """A float rounded to a whole number."""
        return self.emitter.intrinsic(_ROUNDERS[rounding], self)

    def with_sign_of(self, other: "Vector") -> "Vector":
        return self.emitter.intrinsic("copysign", self, other)


def where(mask: Vector, chosen: Vector | float, otherwise: Vector | float) -> Vector:
    """`chosen` in the lanes where the mask is set. At least one of the two choices must be a Vector."""
    model: Any = chosen if isinstance(chosen, Vector) else otherwise
    return mask.emitter.select(mask, model.like(chosen), model.like(otherwise))


def maximum(first: Vector, *rest: Vector | float) -> Vector:
    return reduce(lambda best, other: where(best > other, best, other), rest, first)


def minimum(first: Vector, *rest: Vector | float) -> Vector:
    return reduce(lambda best, other: where(best < other, best, other), rest, first)


def fma(a: Vector, b: Vector, c: Vector) -> Vector:
    return a.emitter.intrinsic("fma", a, b, c)


def unless_any(mask: Vector, usual: Vector, careful: Callable[[], Vector]) -> Vector:
    """`usual`, or if the mask is set in any lane, `careful()`, which must be right for all of them."""
    return mask.emitter.unless_any(mask, usual, careful)
