"""What the parser makes of the text."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from emu.errors import Error, printable
from emu.machine.amdgpu.text.types import VOID, IrType

LANGUAGE = "LLVM IR"
LONGEST_MESSAGE = 600


def refusal(line: int, problem: str) -> Error:
    return Error(f"{LANGUAGE} line {line}: {printable(problem[:LONGEST_MESSAGE])}")


class Typed(NamedTuple):
    """An operand. Its value is a name with its % or @, a number's bits, a list of members, the bytes of a string, a
    constant expression, or None for zeros. `undef` and `poison` are zeros too."""

    type: IrType
    value: Any


@dataclass(slots=True, eq=False)
class IrInstruction:
    name: str  # the opcode, or the function that it calls
    line: int
    type: IrType = VOID  # of its result
    result: str = ""
    operands: list[Typed] = field(default_factory=list)
    words: list[str] = field(default_factory=list)  # flags, predicates, orderings and scopes; the strings of assembly
    labels: list[str] = field(default_factory=list)
    indices: list[int] = field(default_factory=list)  # into an aggregate
    pointee: IrType = VOID  # of an alloca or a getelementptr
    align: int = 0
    metadata: dict[str, str] = field(default_factory=dict)
    is_call: bool = False

    def malformed(self, problem: str) -> Error:
        return refusal(self.line, f"{self.name[:100]} {problem}.")

    def unsupported(self, detail: str = "") -> Error:
        return refusal(self.line, f"wavemu does not model {self.name[:100]}{detail or '.'}")


class IrParameter(NamedTuple):
    name: str
    type: IrType
    pointee: IrType | None  # if it stands for a structure, by `byref` or `byval`
    is_copied: bool  # `byval`
    align: int


@dataclass(eq=False)
class IrFunction:
    name: str
    line: int
    result: IrType
    parameters: list[IrParameter]
    blocks: dict[str, list[IrInstruction]]  # the entry first
    uses: Counter[str]


class IrGlobal(NamedTuple):
    name: str
    line: int
    space: int
    initial: Typed
    align: int
    is_external: bool
    is_private_constant: bool
