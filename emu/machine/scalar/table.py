"""The table of lanewise operations, and how a definition's operands are read from registers and its result written.

    @lanewise("signed", "unsigned")
    def minimum(a, b):
        return where(below(a, b), a, b)

gives the operations "minimum.signed" and "minimum.unsigned". With a single type, the name has no suffix.

| Type | Operands arrive as | The result |
|---|---|---|
| `raw` | the register's 64 bits | is stored as it is |
| `b32` | the low 32 bits, in an i64 | is cut to 32 bits |
| `signed`, `unsigned` | the step's `bits` low bits, extended to an i64 | is cut to `bits` |
| a float format | the exact value: f32 for f32, and otherwise f64 | is rounded once, in the step's rounding mode |

A comparison gives 1 or 0. Operands listed in `raw` arrive unchanged, and with `wide` an integer result is not cut. A
definition may also ask, by keyword, for `bits`, `signed` or `format`. Masks and the loop over lanes are in `dispatch`.
"""

import inspect
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

from emu.compiled.vector import Vector, where
from emu.formats import FORMATS, Format
from emu.machine.scalar.bits import low_mask, sign_extended
from emu.machine.scalar.encoding import decoded, encoded

FLOATS = ("f16", "bf16", "f32", "f64")
INTEGERS = ("signed", "unsigned")
Definition = TypeVar("Definition", bound=Callable[..., Vector])


class Settings(NamedTuple):
    """The fields of a step that are not operands."""

    bits: Vector  # of an integer; for a float, whether a NaN operand is passed on, made quiet
    nan: Callable[[], Vector]  # the bits of any other NaN result


class LanewiseOperation(NamedTuple):
    code: int
    definition: Callable[..., Vector]
    type: str
    operands: tuple[str, ...]
    extras: tuple[str, ...]
    raw: tuple[str, ...]
    wide: bool

    def apply(self, registers: Sequence[Vector], settings: Settings) -> Vector:
        """From the operands' registers to the result's."""
        format = FORMATS.get(self.type)
        named = dict(zip(self.operands, registers, strict=True))
        values = {name: x if name in self.raw else self._read(x, settings) for name, x in named.items()}
        offered = {"bits": settings.bits, "signed": self.type == "signed", "format": format}
        result = self.definition(*values.values(), **{name: offered[name] for name in self.extras})
        if result.kind == "bool":
            return result.to("i64", unsigned=True)
        if format and result.is_float:
            floats = [(named[name], value) for name, value in values.items() if value.is_float]
            return where(result.is_nan, _nan(format, floats, settings), encoded(format, result))
        if self.wide or format or self.type == "raw":
            return result
        return result & (0xFFFFFFFF if self.type == "b32" else low_mask(settings.bits))

    def _read(self, register: Vector, settings: Settings) -> Vector:
        if self.type in FORMATS:
            return decoded(FORMATS[self.type], register)
        if self.type == "signed":
            return sign_extended(register, settings.bits)
        if self.type == "unsigned":
            return register & low_mask(settings.bits)
        return register & 0xFFFFFFFF if self.type == "b32" else register


def _nan(format: Format, operands: list[tuple[Vector, Vector]], settings: Settings) -> Vector:
    nan = settings.nan()
    for bits, value in reversed(operands):  # so that the first NaN wins
        nan = where(value.is_nan & (settings.bits != 0), bits & ((1 << format.bits) - 1) | format.quiet_bit, nan)
    return nan


OPERATIONS: dict[str, LanewiseOperation] = {}


def lanewise(*types: str, raw: str = "", wide: bool = False) -> Callable[[Definition], Definition]:
    def register(definition: Any) -> Any:
        signature = inspect.getfullargspec(definition)
        for each in types:
            name = definition.__name__.rstrip("_") + (f".{each}" if len(types) > 1 else "")
            operands, extras = tuple(signature.args), tuple(signature.kwonlyargs)
            OPERATIONS[name] = LanewiseOperation(
                len(OPERATIONS), definition, each, operands, extras, tuple(raw.split()), wide
            )
        return definition

    return register
