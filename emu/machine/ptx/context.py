"""What the lowering of an instruction works with: the builder, and the meaning of its operands.

A register holds its value in its low bits, and zeros above them.
"""

import struct
from collections.abc import Callable, Sequence
from typing import Any

from emu.errors import Error
from emu.machine.bytecode import codes
from emu.machine.bytecode.builder import BasicBlock, Builder
from emu.machine.ptx.data_flow import DataFlow
from emu.machine.ptx.form import Opcode
from emu.machine.ptx.fusion import Fusion
from emu.machine.ptx.placement import VariablePlaces
from emu.machine.ptx.special_registers import special_register
from emu.machine.ptx.syntax import (
    TYPE_BITS,
    Bracketed,
    FloatLiteral,
    Negated,
    Offset,
    Pair,
    PtxFunction,
    PtxLabel,
    PtxRegister,
    PtxVariable,
    Statement,
    literal_bits,
)
from emu.target import Target

LANES = 32
ALL_LANES = (1 << LANES) - 1
WINDOWS = {
    codes.GENERIC: 0,
    codes.GLOBAL: 0,
    codes.SHARED: codes.SHARED_WINDOW,
    codes.CLUSTER: codes.SHARED_WINDOW,
    codes.LOCAL: codes.LOCAL_WINDOW,
    codes.CONSTANT: codes.CONSTANT_WINDOW,
}
FIRST_FUNCTION = 1 << 30  # added to a step's number in a function pointer, so that null is no function


class PtxContext:
    form: Opcode  # of the instruction under way
    function: PtxFunction
    flow: DataFlow
    fusion: Fusion

    def __init__(self, target: Target, placement: VariablePlaces) -> None:
        self.target, self.placement = target, placement
        self.architecture = int(target.name.removeprefix("sm_"))
        self.code = Builder(LANES)
        self.compute, self.constant = self.code.compute, self.code.constant
        # The start of the frame; where the last call returns to, and where this function does; the carry flag.
        self.frame, self.link, self.own_link, self.carry = (self.code.variable() for _ in range(4))
        self.factors: dict[Statement, tuple[int, int]] = {}  # of products that a later add takes
        # What unguarded instructions with the present opcode, in a row, have worked out.
        self.recent: dict[Any, Any] = {}
        self.epilogue = BasicBlock()
        self._registers: dict[PtxRegister, int] = {}
        self._blocks: dict[PtxLabel | PtxFunction, BasicBlock] = {}

    def block(self, label: Any) -> BasicBlock:
        if not isinstance(label, PtxLabel | PtxFunction):
            raise self._misfit(label, "a label")
        if isinstance(label, PtxFunction) and label not in self.placement.functions[1:]:
            raise self.form.malformed(f"names {label.name}, which wavemu lacks and the module does not define")
        return self._blocks.setdefault(label, BasicBlock())

    def register(self, register: PtxRegister) -> int:
        if register not in self._registers:
            self._registers[register] = self.code.variable()
        return self._registers[register]

    def read(self, operand: Any, type: str = "b64") -> int:
        """The machine's register that holds an operand. Bits above the type's may be set."""
        if isinstance(operand, PtxRegister):
            return self.register(operand)
        if isinstance(operand, int | FloatLiteral) and (bits := literal_bits(operand, type)) is not None:
            return self.constant(bits)
        if isinstance(operand, Negated):
            return self.compute("equal", self.read(operand.predicate, "pred"), codes.ZERO)
        if isinstance(operand, list) and len(operand) == 1:
            return self.read(operand[0], type)
        if isinstance(operand, PtxFunction):
            return self.sum(self.code.address_of(self.block(operand)), FIRST_FUNCTION)
        if isinstance(operand, PtxVariable | Offset):
            name, offset = operand[:2] if isinstance(operand, Offset) else (operand, 0)
            return self.sum(*self._base(name, offset)[:2], bits=TYPE_BITS[type])
        if isinstance(operand, str) and (special := special_register(self, operand)) is not None:
            return special
        raise self._misfit(operand, f"a value of type {type}")

    def real(self, value: float, type: str = "f32") -> int:
        """A register that holds this f32 or f64."""
        return self.constant(int.from_bytes(struct.pack("<d" if type == "f64" else "<f", value), "little"))

    def read_all(self, operands: Sequence[Any], type: str) -> list[int]:
        return [self.read(each, type) for each in operands]

    def number(self, operand: Any, choices: Sequence[int]) -> int:
        """An operand that must be known now."""
        if not isinstance(operand, int) or operand not in choices:
            raise self._misfit(operand, f"a number from {min(choices)} to {max(choices)}")
        return operand

    def vector(self, operand: Any, length: int) -> list[Any]:
        parts = operand if isinstance(operand, list) else [operand]
        if len(parts) != length:
            raise self.form.malformed(f"has a vector of {len(parts)} where it needs one of {length}")
        return parts

    def destination(self, operand: Any) -> int:
        if isinstance(operand, list) and len(operand) == 1:
            operand = operand[0]
        if operand is None or operand == "_":
            return self.code.temporary()
        if not isinstance(operand, PtxRegister):
            raise self._misfit(operand, "a register")
        return self.register(operand)

    def write(self, operand: Any, value: int) -> None:
        """The last use of `value`."""
        self.code.assign(self.destination(operand), value)

    def write_all(self, operands: Sequence[Any], values: Sequence[int]) -> None:
        for operand, value in zip(operands, values, strict=True):
            if operand is not None and operand != "_":
                self.compute("move", value, into=self.destination(operand))

    @staticmethod
    def both(operand: Any) -> tuple[Any, Any]:
        """The two results of d|p. The second is None if it is left out."""
        return operand if isinstance(operand, Pair) else (operand, None)

    def extended(self, value: int, type: str, destination: Any) -> int:
        """A value of an integer type that may be narrower than the register that it is going to."""
        bits = TYPE_BITS[type]
        if type[0] != "s" or not isinstance(destination, PtxRegister) or destination.bits <= bits:
            return value
        return self.compute("extract_field.signed", value, codes.ZERO, self.constant(bits), bits=destination.bits)

    def field(self, value: int, start: int, length: int) -> int:
        return self.compute("unpack", value, self.constant(start), bits=length)

    def joined(self, parts: Sequence[int], bits: int) -> int:
        """Fields of so many bits, the first lowest. They number a power of two."""
        while len(parts) > 1:
            parts = [
                self.compute("pack", low, high, bits=bits) for low, high in zip(parts[::2], parts[1::2], strict=True)
            ]
            bits *= 2
        return parts[0]

    def on_each_half(self, type: str, operation: Callable[..., int], *values: int) -> int:
        """Apply an operation on scalars, which takes the scalar type first, to a type that may be a pair."""
        scalar = type.removesuffix("x2")
        if scalar == type:
            return operation(type, *values)
        bits = TYPE_BITS[scalar]
        halves = [operation(scalar, *(self.field(each, start, bits) for each in values)) for start in (0, bits)]
        return self.joined(halves, bits)

    def sum(self, register: int, number: int, bits: int = 64) -> int:
        if register == codes.ZERO:
            return self.constant(number % (1 << bits))
        return self.compute("add", register, self.constant(number), bits=bits) if number else register

    def memory_operand(self, operand: Any, space: int) -> tuple[int, int, int]:
        """(register, offset, space) for an operand in brackets. A variable's name says which space it is in."""
        if not isinstance(operand, Bracketed):
            raise self._misfit(operand, "an address in brackets")
        register, offset, own_space = self._base(operand.base, operand.offset)
        return register, offset, space if own_space is None else own_space

    def address(self, operand: Any, space: int) -> int:
        """The same, as one register with an address in that space."""
        register, offset, own_space = self.memory_operand(operand, space)
        return self.sum(register, offset + (WINDOWS[own_space] if space == codes.GENERIC else 0))

    def _base(self, name: Any, offset: int) -> tuple[int, int, int | None]:
        if not isinstance(name, PtxVariable):
            return self.read(name), offset, None
        if (placed := self.placement.address(name)) is None:
            offsets = self.placement.frames[self.function].offsets
            if name not in offsets:
                raise self._misfit(name, "a variable of this function")
            return codes.ZERO if self.function.is_kernel else self.frame, offsets[name] + offset, codes.LOCAL
        space, address = placed
        if space == codes.SHARED:
            return self.compute("shift_left", codes.RANK, self.constant(codes.RANK_SHIFT)), address + offset, space
        return codes.ZERO, address + offset, space

    def converge(self, members: Any = None) -> None:
        """Wait for the lanes of a mask, or with none, for the whole wave."""
        mask = self.constant(ALL_LANES) if members is None else self.read(members, "b32")
        self.code.emit(codes.CONVERGE, reads=(mask,), flags=codes.WHOLE_WAVE if members is None else 0)

    def _misfit(self, operand: Any, wanted: str) -> Error:
        if isinstance(operand, str):
            return self.form.malformed(f"names {operand[:80]}, which is not declared, or which wavemu does not model")
        return self.form.malformed(f"has an operand that is not {wanted}")
