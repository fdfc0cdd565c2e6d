"""Decoded operands in a GPU's memory: how they are laid out, written and read.

An operand is one buffer of planes. A line is a row of A or a column of B, and each plane is
[batch, panel, k, PANEL lines], so that a thread's lines are adjacent and its step along k is a constant. Planes of
16-bit numbers hold two k in each word.
"""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from llvmlite import ir

from emu.arithmetic.loops.routines import WORD, bits_kind, is_unusual, wide_kinds
from emu.arithmetic.reading import Reading
from emu.arithmetic.step import ORDINARY_INPUTS
from emu.compiled.compiler import Emit
from emu.compiled.gpu import ThreadEmitter
from emu.compiled.vector import Emitter, Kind, Vector, minimum, where
from emu.formats import BF16, F32
from emu.integers import round_up

PANEL = 64
# Where each plane starts, in bytes for each element. An f64 operand has only values, and no unit has both powers and
# scales. Flips and powers serve the short sum, in gpu_step.py:
# - a flip is the value's magnitude, made negative if its sign differs from that of the previous k in its step;
# - a power is the bf16 2**(POWER_STEP * exponent + POWER_OFFSET), or zero for a zero.
OFFSETS = {"value": 0, "flip": 4, "exponent": 8, "power": 10, "scale": 10, "index": 12}
POWER_STEP, POWER_OFFSET = 8, -7
POWER_EXPONENTS = range(-6, 9)  # for which a sum of products of powers is a normal f32, and so is an eighth of its bits


def numbers(builder: ir.IRBuilder, arguments: Sequence[ir.Value]) -> list[Vector]:
    """Addresses and indices as one-lane Vectors, for their operators."""
    return [Vector(Emitter(builder, 1), argument, "i64") for argument in arguments]


def divide(x: Vector, by: Vector | int) -> tuple[Vector, Vector]:
    quotient = Vector(x.emitter, x.emitter.builder.udiv(x.value, x.like(by).value), "i64")
    return quotient, x - quotient * by


def panels(lines: Vector) -> Vector:
    return divide(lines + (PANEL - 1), PANEL)[0]


def whole_pairs(k: Vector) -> Vector:
    """Rounded up to an even number: the rows of a panel."""
    return (k + 1) & -2


def plane_size(batch: int, lines: int, k: int) -> int:
    return batch * round_up(lines, PANEL) * round_up(k, 2)


def decoder(reading: Reading, plane: str, depth: int, extras: Collection[str]) -> Emit:
    """(source, its batch, line and k strides, lines, K, buffer, plane size, a flag for each padded line).

    There is a thread for each element of a plane. For "value" it also writes the exponents, flags and `extras`.
    """
    bits, real = wide_kinds(reading.format)

    def emit(builder: ir.IRBuilder, arguments: Sequence[ir.Value]) -> ir.Value:
        at, source, item_stride, line_stride, k_stride, lines, count, buffer, size, flags = numbers(
            builder, arguments[:10]
        )
        scalar, both = at.emitter, ThreadEmitter(builder, 2)
        row, inside = divide(at, PANEL)
        panel, k = divide(row, whole_pairs(count))
        item, band = divide(panel, panels(lines))
        start = item * item_stride + minimum(band * PANEL + inside, lines - 1) * line_stride
        opens_step = divide(k, depth)[1] == 0
        # Lane 0 is this element, and lane 1 the one before it in its step, whose sign the flip is taken against.
        places = (start + minimum(each, count - 1) * k_stride for each in (k, where(opens_step, k, k - 1)))
        stored = (scalar.load(source.value, place.value, bits_kind(reading.format)) for place in places)
        values = reading.value(both.join([x.to(bits, unsigned=True).value for x in stored], bits))

        def own(vector: Vector) -> Vector:
            return Vector(scalar, both.split(vector)[0], vector.kind)

        def store(name: str, value: Vector, place: Vector) -> None:
            scalar.store(value, (buffer + size * OFFSETS[name]).value, place.value)

        half = ((row >> 1) * PANEL + inside) * 2 + (k & 1)
        if plane == "value":
            store("value", own(values), at)
        if real == "f32":
            store("exponent" if plane == "value" else plane, own(reading.exponent(values)).to("i16"), half)
        if "flip" in extras:
            previous = where(opens_step, 0, Vector(scalar, both.split(values.bits)[1], "i32"))
            store("flip", own(values.bits) ^ previous & F32.sign_bit, at)
        if "power" in extras:
            field = reading.exponent(values) * POWER_STEP + (POWER_OFFSET + BF16.bias)
            store("power", own(where(values == 0, 0, field << BF16.point)).to("i16"), half)
        if plane == "value" and real == "f32":
            with builder.if_then(own(is_unusual(values, ORDINARY_INPUTS)).value):
                scalar.store(scalar.constant(1, "i8"), flags.value, (panel * PANEL + inside).value)
        return WORD(0)

    return emit


class Planes(NamedTuple):
    """One thread's view of an operand."""

    emitter: ThreadEmitter
    buffer: Vector
    size: Vector  # elements in a plane
    first_row: Vector  # of its panel
    inside: Vector  # its first line's place in the panel
    line: Vector  # the same, counted over all panels
    places: list[int]  # each lane's line, counted from the first
    turn: Vector  # from 0 to 7, among the threads that share these lines

    @classmethod
    def of(
        cls,
        emitter: ThreadEmitter,
        buffer: Vector,
        shape: Sequence[Vector],
        item: Vector,
        line: Vector,
        places: list[int],
        turn: Vector,
    ) -> "Planes":
        """`shape` is (batch, lines, K)."""
        batch, lines, count = shape
        rows = whole_pairs(count)
        band, inside = divide(line, PANEL)
        panel = item * panels(lines) + band
        return cls(
            emitter=emitter,
            buffer=buffer,
            size=batch * panels(lines) * rows * PANEL,
            first_row=panel * rows,
            inside=inside,
            line=panel * PANEL + inside,
            places=places,
            turn=turn,
        )

    def _read(self, name: str, row: Vector, further: int, kind: Kind) -> Vector:
        base = self.buffer + self.size * OFFSETS[name]
        return self.emitter.read(base.value, (row * PANEL + self.inside).value, further * PANEL, kind, self.places)

    def words(self, name: str, k: Vector, further: int, kind: Kind) -> Vector:
        """Values or flips at k + further."""
        return self._read(name, self.first_row + k, further, kind)

    def pairs(self, name: str, k: Vector, further: int = 0) -> Vector:
        """The numbers at k + further, which is even, in the low halves, and their neighbours in the high."""
        return self._read(name, (self.first_row + k) >> 1, further // 2, "i32")

    def row(self, name: str, k: Vector, further: int) -> Vector:
        """The words of any plane at k + further."""
        return self.words(name, k, further, "i32") if name in ("value", "flip") else self.pairs(name, k, further)

    def narrow(self) -> "Planes":
        """The same with one lane for each line."""
        return self.at_lines(self.inside, max(self.places) + 1)

    def at_lines(self, inside: Vector, count: int) -> "Planes":
        """A lane for each of `count` lines of the same panel."""
        emitter = ThreadEmitter(self.emitter.builder, count)
        return self._replace(emitter=emitter, inside=inside, places=list(range(count)))

    def widened(self, narrow: Vector) -> Vector:
        lines = self.narrow().emitter.split(narrow)
        return self.emitter.join([lines[place] for place in self.places], narrow.kind)

    def prefetch(self, name: str, row: Vector, further: int) -> None:
        """Ask for eight rows of a plane, from row + further, taking turns with the other threads."""
        start = self.buffer + self.size * OFFSETS[name] + ((row + self.turn) * PANEL + self.inside) * 4
        self.emitter.prefetch(start + further * PANEL * 4)

    def number(self, name: str, k: Vector) -> Vector:
        """The signed 16-bit number at any k: its half of the word is moved to the top, and back down with its sign."""
        shift = (16 - (k & 1) * 16).to("i32")
        return (self.pairs(name, k) << self.emitter.join([shift.value] * self.emitter.lanes, "i32")) >> 16
