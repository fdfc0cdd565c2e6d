"""Which bits of a register are the same in every run, for operands that choose an instruction.

CUTLASS ORs two bits of a run-time address into a constant descriptor, so it is not enough to follow `mov`.
"""

from functools import reduce
from typing import Any, NamedTuple

from emu.machine.ptx.data_flow import DataFlow
from emu.machine.ptx.form import BITS, INTEGERS
from emu.machine.ptx.syntax import TYPE_BITS, PtxRegister, Statement

LONGEST_CHAIN = 32  # of definitions


class KnownBits(NamedTuple):
    ones: int = 0
    zeros: int = 0

    def value(self, mask: int) -> int | None:
        """Of the bits in the mask, if they are all known."""
        return self.ones & mask if (self.ones | self.zeros) & mask == mask else None


def _either(a: KnownBits, b: KnownBits) -> KnownBits:
    return KnownBits(a.ones & b.ones, a.zeros & b.zeros)


def _and(a: KnownBits, b: KnownBits) -> KnownBits:
    return KnownBits(a.ones & b.ones, a.zeros | b.zeros)


def _or(a: KnownBits, b: KnownBits) -> KnownBits:
    return KnownBits(a.ones | b.ones, a.zeros & b.zeros)


def _low(a: KnownBits, bits: int) -> KnownBits:
    return KnownBits(a.ones & ((1 << bits) - 1), a.zeros | -1 << bits)


def _shifted(a: KnownBits, left: int) -> KnownBits:
    if left < 0:
        return KnownBits(a.ones >> -left, a.zeros >> -left)
    return KnownBits(a.ones << left, a.zeros << left | (1 << left) - 1)


def known_bits(flow: DataFlow, operand: Any) -> KnownBits:
    found: dict[PtxRegister, KnownBits] = {}

    def of(operand: Any, depth: int) -> KnownBits:
        if isinstance(operand, int):
            return KnownBits(operand, ~operand)
        if not isinstance(operand, PtxRegister) or operand not in flow.definitions or depth > LONGEST_CHAIN:
            return KnownBits()
        if operand not in found:
            found[operand] = KnownBits()  # for a definition that leads back to itself
            found[operand] = reduce(_either, (result(each, depth + 1) for each in flow.definitions[operand]))
        return found[operand]

    def result(statement: Statement, depth: int) -> KnownBits:
        (name, *types), (d, *sources) = statement.opcode.split("."), statement.operands
        if not isinstance(d, PtxRegister) or not types or not all(each in (*BITS, *INTEGERS) for each in types):
            return KnownBits()
        if name in ("shr", "cvt") and types[-1][0] == "s":
            return KnownBits()
        bits = min(TYPE_BITS[each] for each in types)
        return _low(_operation(name, [_low(of(each, depth), bits) for each in sources]), bits)

    return of(operand, 0)


def _operation(name: str, sources: list[KnownBits]) -> KnownBits:
    match name, sources:
        case ("mov" | "cvt", [a]):
            return a
        case ("selp", [a, b, _]):
            return _either(a, b)
        case ("and", [a, b]):
            return _and(a, b)
        case ("or", [a, b]):
            return _or(a, b)
        case ("add", [a, b]) if a.zeros | b.zeros == -1:  # nothing can carry
            return _or(a, b)
        case ("shl" | "shr", [a, b]) if (count := b.value(-1)) is not None and count < 64:
            return _shifted(a, count if name == "shl" else -count)
    return KnownBits()
