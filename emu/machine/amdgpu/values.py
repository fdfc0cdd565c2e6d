"""Values as lists of bit fields, so that moving bits about costs no step until something needs them in a register.

A value is a list of scalars, and a scalar is the fields that make it up, lowest first. Load four halves as the words
r and s, and the vector is [r[0:16]], [r[16:32]], [s[0:16]], [s[16:32]]. Shuffles, inserts, extracts and bitcasts only
rewrite that list. If a matrix instruction then wants its first word, the two fields join up as r again.

This is sound because the IR assigns each name once: a register changes only when its own instruction runs again.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from emu.machine.amdgpu.text.types import REGISTER, WORD, IrType, split_evenly
from emu.machine.bytecode.builder import Builder
from emu.machine.bytecode.codes import ZERO


class BitField(NamedTuple):
    register: int  # or ZERO, for a literal
    start: int
    width: int
    is_topmost: bool = True  # the register has only zeros above it
    literal: int = 0


Scalar = tuple[BitField, ...]
Value = list[Scalar]


def literal(number: int, width: int) -> Scalar:
    return (BitField(ZERO, 0, width, True, number % (1 << width)),)


def known(scalar: Scalar) -> int | None:
    return scalar[0].literal if len(scalar) == 1 and scalar[0].register == ZERO else None


def signed(number: int, width: int) -> int:
    return number - (number >> width - 1 << width)


def width_of(scalar: Scalar) -> int:
    return sum(field.width for field in scalar)


def joined(scalars: Iterable[Scalar]) -> Scalar:
    """The first is lowest. Fields that were neighbours become one again."""
    fields: list[BitField] = []
    for scalar in scalars:
        for field in scalar:
            last = fields[-1] if fields and fields[-1].register == field.register else None
            if last and (field.register == ZERO or last.start + last.width == field.start):
                number = last.literal | field.literal << last.width
                fields[-1] = BitField(last.register, last.start, last.width + field.width, field.is_topmost, number)
            else:
                fields.append(field)
    return tuple(fields)


def cut(scalars: Sequence[Scalar], widths: Iterable[int]) -> Value:
    """The same bits, from the lowest, in scalars of other widths. Past their end are zeros."""
    fields = list(reversed(joined(scalars)))
    result = []
    for wanted in widths:
        parts = []
        while wanted:
            field = fields.pop() if fields else literal(0, wanted)[0]
            register, start, width, is_topmost, number = field
            if width > wanted:
                field = BitField(register, start, wanted, False, number % (1 << wanted))
                fields.append(BitField(register, start + wanted, width - wanted, is_topmost, number >> wanted))
            parts.append(field)
            wanted -= field.width
        result.append(tuple(parts) if len(parts) < 2 else joined([tuple(parts)]))
    return result


def bits_of(scalar: Scalar, start: int, width: int) -> Scalar:
    return cut([scalar], (start, width))[1]


def replaced(scalar: Scalar, start: int, new: Scalar) -> Scalar:
    width = width_of(new)
    below, _, above = cut([scalar], (start, width, max(0, width_of(scalar) - start - width)))
    return joined([below, new, above])


class RegisterFields:
    """Goes between scalars and registers. A register that it gives or takes has only zeros above its value."""

    def __init__(self, lanes: int) -> None:
        self.code = Builder(lanes)
        self.compute = self.code.compute
        self.literals = {ZERO: 0}  # by the register that holds it
        self._made: dict[Scalar, int] = {}

    def forget(self) -> None:
        """What one block has put together may not have been computed on the way to the next."""
        self._made.clear()

    def constant(self, number: int) -> int:
        register = self.code.constant(number)
        self.literals[register] = number % (1 << REGISTER)
        return register

    def scalar(self, register: int, width: int) -> Scalar:
        if register in self.literals:
            return literal(self.literals[register], width)
        return (BitField(register, 0, width),)

    def register(self, scalar: Scalar) -> int:
        """For a scalar of at most 64 bits."""
        first = scalar[0]
        if len(scalar) == 1:
            if first.register == ZERO:
                return self.constant(first.literal)
            if first.is_topmost and not first.start:
                return first.register
        if scalar in self._made:
            return self._made[scalar]
        register = self._assembled(scalar)
        if not self.code.guard:
            self._made[scalar] = register
        return register

    def registers(self, scalars: Sequence[Scalar], widths: Iterable[int]) -> list[int]:
        return [self.register(each) for each in cut(scalars, widths)]

    def limbs(self, scalar: Scalar) -> list[int]:
        return self.registers([scalar], split_evenly(width_of(scalar), REGISTER))

    def from_registers(self, registers: Sequence[int], widths: Iterable[int]) -> Value:
        return [self.scalar(register, width) for register, width in zip(registers, widths, strict=True)]

    def held(self, type: IrType, registers: Sequence[int]) -> Value:
        """A value that sits in registers as its type's `register_widths` say."""
        return cut(self.from_registers(registers, type.register_widths), type.widths)

    def _at_bottom(self, field: BitField) -> int:
        """With any bits above it."""
        return self.register((field,)) if field.start or field.register == ZERO else field.register

    def _assembled(self, scalar: Scalar) -> int:
        first, *others = scalar
        if not others:
            return self.compute("unpack", first.register, self.constant(first.start), bits=first.width)
        if len(others) == 1 and known(scalar[1:]) == 0:
            return self.register((first,))
        if (permuted := self._permuted(scalar)) is not None:
            return permuted
        if len(others) == 1 and first.width == others[0].width:
            return self.compute("pack", *map(self._at_bottom, scalar), bits=first.width)
        result, place = self.register((first,)), first.width
        for field in others:
            if field.register != ZERO or field.literal:
                bounds = self.constant(place), self.constant(field.width)
                result = self.compute("insert_field", self._at_bottom(field), result, *bounds)
            place += field.width
        return result

    def _permuted(self, scalar: Scalar) -> int | None:
        """In one step, if it is a word of bytes from two others, which would otherwise have to be shifted down."""
        sources = list(dict.fromkeys(field.register for field in scalar))
        if len(sources) > 2 or ZERO in sources or width_of(scalar) != WORD or not any(each.start for each in scalar):
            return None
        if any(each.start % 8 or each.width % 8 or each.start + each.width > WORD for each in scalar):
            return None
        places = [
            4 * sources.index(field.register) + bit // 8
            for field in scalar
            for bit in range(field.start, field.start + field.width, 8)
        ]
        selectors = sum(place << 4 * at for at, place in enumerate(places))
        return self.compute("permute_bytes", sources[0], sources[-1], self.constant(selectors))
