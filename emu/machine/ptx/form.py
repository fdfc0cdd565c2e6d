"""An instruction's modifiers. Its lowering takes those that it understands, and any that is left gets it refused."""

from collections.abc import Callable, Collection
from typing import Any, NamedTuple, TypeVar

from emu.errors import Error
from emu.machine.ptx.syntax import Statement, refusal

BITS = ("b16", "b32", "b64")
SIGNED, UNSIGNED = ("s16", "s32", "s64"), ("u16", "u32", "u64")
INTEGERS = (*SIGNED, *UNSIGNED)
HALVES = ("f16", "f16x2", "bf16", "bf16x2")
FLOATS = ("f32", "f64", "f32x2", *HALVES)
ONES = {"f16": 0x3C00, "bf16": 0x3F80, "f32": 0x3F800000, "f64": 0x3FF0000000000000}
ROUNDINGS = {"rn": "nearest_even", "rm": "down", "rp": "up", "rz": "toward_zero"}


class Opcode:
    def __init__(self, statement: Statement, name: str) -> None:
        """`name` is the start of the opcode, by which its lowering was found."""
        self.statement, self.name = statement, name
        self.left = statement.opcode[len(name) :].split(".")[1:]

    def has(self, modifier: str) -> bool:
        return self.one_of((modifier,)) is not None

    def one_of(self, choices: Collection[str]) -> str | None:
        """Take the first modifier that is among these."""
        for at, modifier in enumerate(self.left):
            if modifier in choices:
                return self.left.pop(at)
        return None

    def required(self, choices: Collection[str]) -> str:
        if (found := self.one_of(choices)) is None:
            raise self.unsupported()
        return found

    def skip(self, modifiers: Collection[str]) -> None:
        """Take any of these, which change nothing that wavemu models."""
        self.left = [each for each in self.left if each not in modifiers]

    def rounding(self) -> str:
        return ROUNDINGS[self.one_of(ROUNDINGS) or "rn"]

    def operands(self, least: int, most: int | None = None) -> list[Any]:
        """Padded with None up to the most."""
        given, most = self.statement.operands, least if most is None else most
        if not least <= len(given) <= most:
            wanted = least if least == most else f"{least} to {most}"
            raise self.malformed(f"takes {wanted} operands, but has {len(given)}")
        return [*given, *[None] * (most - len(given))]

    def unsupported(self, why: str = "") -> Error:
        return refusal(self.statement.line, f"wavemu does not model {self.statement.opcode[:200]}.{why and ' '}{why}")

    def malformed(self, problem: str) -> Error:
        return refusal(self.statement.line, f"{self.statement.opcode[:200]} {problem}.")


class Lowerer(NamedTuple):
    function: Callable[[Any, Opcode], None]
    types: Collection[str] | None
    since: int


Handler = TypeVar("Handler", bound=Callable[[Any, Opcode], None])
LOWERERS: dict[str, list[Lowerer]] = {}


def lowers(*names: str, types: Collection[str] | None = None, since: int = 0) -> Callable[[Handler], Handler]:
    """Register a function for the opcodes that start so. With `types`, only for those that name one of them."""

    def register(function: Handler) -> Handler:
        for name in names:
            LOWERERS.setdefault(name, []).append(Lowerer(function, types, since))
        return function

    return register


def lowerer_for(statement: Statement) -> tuple[str, Lowerer]:
    """The one registered under the longest start of the opcode."""
    parts = statement.opcode.split(".", 16)
    for count in range(len(parts), 0, -1):
        name = ".".join(parts[:count])
        for each in LOWERERS.get(name, ()):
            if each.types is None or any(part in each.types for part in parts[count:]):
                return name, each
    raise Opcode(statement, parts[0]).unsupported()
