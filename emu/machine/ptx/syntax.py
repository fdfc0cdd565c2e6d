"""A module of PTX, with every name resolved to the thing that it stands for."""

import struct
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from emu.errors import Error

Location = tuple[tuple[int | str, int], ...]  # (file, line) in the user's source, innermost first
TYPE_BITS = (
    {f"{kind}{bits}": bits for kind in "bsu" for bits in (8, 16, 32, 64)}
    | {"pred": 1, "b128": 128, "f16": 16, "bf16": 16, "tf32": 32, "f32": 32, "f64": 64}
    | {"f16x2": 32, "bf16x2": 32, "f32x2": 64, "s16x2": 32, "u16x2": 32}
)
_PACKINGS = {32: "<f", 64: "<d"}


def refusal(line: int, problem: str) -> Error:
    return Error(f"PTX line {line}: {problem}")


@dataclass(eq=False, slots=True)
class PtxRegister:
    name: str
    bits: int


@dataclass(eq=False, slots=True)
class PtxLabel:
    name: str
    targets: list[Any] = field(default_factory=list)  # of a table for indirect branches
    is_used: bool = False


@dataclass(eq=False, slots=True)
class PtxVariable:
    """A variable or a parameter in memory. `initial` has a (byte offset, operand) for each element that is given."""

    name: str
    space: str
    type: str
    size: int  # in bytes
    align: int
    line: int
    is_array: bool = False
    is_external: bool = False
    initial: list[tuple[int, Any]] = field(default_factory=list)


class FloatLiteral(NamedTuple):
    bits: int
    width: int  # 32 or 64


class Negated(NamedTuple):
    predicate: Any


class Pair(NamedTuple):
    """Two results, written d|p."""

    first: Any
    second: Any


class Selected(NamedTuple):
    """Bytes or halves of a register, written %r1.b0 or %r1.h10."""

    register: Any
    parts: str


class Offset(NamedTuple):
    """A name plus a number, outside brackets. With `is_generic`, it is the generic address of that."""

    base: Any
    offset: int
    is_generic: bool = False


class Bracketed(NamedTuple):
    base: Any
    offset: int
    coordinates: Any = None


class AddressByte(NamedTuple):
    """One byte of an address, in an initializer."""

    shift: int
    address: Any


@dataclass(eq=False, slots=True)
class Statement:
    """An operand is of a class above, or a function, an int, a list for { } or ( ), or an undeclared name."""

    opcode: str
    operands: list[Any]
    guard: Any
    line: int
    location: Location


@dataclass(eq=False)
class PtxFunction:
    name: str
    line: int
    is_kernel: bool
    results: list[PtxVariable | PtxRegister]
    parameters: list[PtxVariable | PtxRegister]
    directives: dict[str, list[int]]  # such as reqntid
    body: list[Statement | PtxLabel] | None = None  # None if it is only declared
    mentions: dict[Any, None] = field(default_factory=dict)  # the registers, variables and functions that it names

    @property
    def statements(self) -> Iterator[Statement]:
        return (each for each in self.body or () if isinstance(each, Statement))


class PtxModule(NamedTuple):
    target: str
    functions: list[PtxFunction]
    variables: list[PtxVariable]
    files: dict[int, str]


def literal_bits(literal: int | FloatLiteral, type: str) -> int | None:
    """A number as an operand of this type, or None if it cannot be one."""
    width = TYPE_BITS[type]
    if isinstance(literal, int):
        if type == "pred":
            return int(literal != 0)
        return None if type in ("f32", "f64") and literal else literal % (1 << width)
    if literal.width == width:
        return literal.bits
    if type not in ("f32", "f64"):
        return None
    (value,) = struct.unpack(_PACKINGS[literal.width], literal.bits.to_bytes(literal.width // 8, "little"))
    try:
        return int.from_bytes(struct.pack(_PACKINGS[width], value), "little")
    except OverflowError:
        return None


def leaves(operand: Any) -> Iterator[Any]:
    """The names and numbers inside an operand."""
    if isinstance(operand, list | Negated | Pair | Selected | Offset | Bracketed | AddressByte):
        for part in operand:
            yield from leaves(part)
    else:
        yield operand
