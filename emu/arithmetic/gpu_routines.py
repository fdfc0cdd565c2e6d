"""CUDA kernels for one unit, built from the same `vector_step` as the processor's.

An operand is decoded into one buffer of planes, each [batch, k, lines], where a line is a row of A or a column of B:
values, then exponents, scale bytes and sparse indices as 16-bit numbers, two k to a word, then a flag for each line.
"""

from collections.abc import Callable, Sequence
from itertools import product
from typing import NamedTuple

from llvmlite import ir

from emu.arithmetic import floats
from emu.arithmetic.family import Family
from emu.arithmetic.reading import DEAD, Reading
from emu.arithmetic.routines import WORD, bits_kind, carried, is_unusual, loop, wide_kinds
from emu.arithmetic.step import ORDINARY_ACCUMULATORS, ORDINARY_INPUTS, Step
from emu.native.compiler import Emit
from emu.native.gpu import THREADS, ThreadEmitter
from emu.native.vector import Emitter, Kind, Rounding, Vector, maximum, minimum

LINES = 8  # planes are padded to a multiple of this many lines, which no thread's tile exceeds
BLOCK_COLUMNS = 8  # threads across a block
PLANES = ("exponent", "scale", "index")  # after the values, in this order
UNROLL = 8
_FRACTION = 0x7FFFFF


class Tile(NamedTuple):
    """The outputs of one thread."""

    rows: int
    columns: int

    def threads(self, batch: int, m: int, n: int) -> int:
        return (
            batch * THREADS * -(-m // (self.rows * THREADS // BLOCK_COLUMNS)) * -(-n // (self.columns * BLOCK_COLUMNS))
        )


def _numbers(builder: ir.IRBuilder, arguments: Sequence[ir.Value]) -> list[Vector]:
    """Addresses and indices as one-lane Vectors, for their operators."""
    return [Vector(Emitter(builder, 1), argument, "i64") for argument in arguments]


def _divide(x: Vector, by: Vector | int) -> tuple[Vector, Vector]:
    quotient = Vector(x.emitter, x.emitter.builder.udiv(x.value, x.like(by).value), "i64")
    return quotient, x - quotient * by


def _padded(count: Vector, unit: int) -> Vector:
    return (count + (unit - 1)) & -unit


def decoder(reading: Reading) -> Emit:
    """(source, its batch, line and k strides, lines, k, values or 0, numbers, flags); a thread for each padded element."""
    bits, real = wide_kinds(reading.format)

    def emit(builder: ir.IRBuilder, arguments: Sequence[ir.Value]) -> ir.Value:
        at, source, item_stride, line_stride, k_stride, lines, depth, values, numbers, flags = _numbers(
            builder, arguments[:10]
        )
        width, scalar, pair = _padded(lines, LINES), at.emitter, ThreadEmitter(builder, 2)
        row, line = _divide(at, width)
        item, k = _divide(row, _padded(depth, 2))
        offset = item * item_stride + minimum(line, lines - 1) * line_stride + minimum(k, depth - 1) * k_stride
        stored = scalar.load(source.value, offset.value, bits_kind(reading.format)).to(bits, unsigned=True)
        value = reading.value(pair.join([stored.value] * 2, bits))

        def first(vector: Vector) -> Vector:
            return Vector(scalar, pair.split(vector)[0], vector.kind)

        with builder.if_then((values != 0).value):
            scalar.store(first(value), values.value, at.value)
        if real == "f32":
            place = ((row >> 1) * width + line) * 2 + (k & 1)
            scalar.store(first(reading.exponent(value)).to("i16"), numbers.value, place.value)
            with builder.if_then((first(is_unusual(value, ORDINARY_INPUTS)) & (values != 0)).value):
                scalar.store(scalar.constant(1, "i8"), flags.value, (item * width + line).value)
        return WORD(0)

    return emit


class _Side(NamedTuple):
    """One thread's view of an operand's buffer."""

    emitter: ThreadEmitter
    buffer: Vector
    plane: Vector  # elements in a plane
    width: Vector
    first_row: Vector  # of this item of the batch
    line: Vector
    places: list[int]  # each lane's line, counted from `line`
    real: Kind

    def values(self, k: Vector) -> Vector:
        at = (self.first_row + k) * self.width + self.line
        return self.emitter.read(self.buffer.value, at.value, self.real, self.places)

    def pairs(self, name: str, k: Vector) -> Vector:
        """The numbers of k and its neighbour, the even one in the low half."""
        base = self.buffer + self.plane * ((4 if self.real == "f32" else 8) + 2 * PLANES.index(name))
        at = ((self.first_row + k) >> 1) * self.width + self.line
        return self.emitter.read(base.value, at.value, "i32", self.places)

    def numbers(self, name: str, k: Vector) -> Vector:
        shift = (16 - (k & 1) * 16).to("i32")
        return (self.pairs(name, k) << self.emitter.join([shift.value] * self.emitter.lanes, "i32")) >> 16


class _ThreadStep(Step):
    """Two of the vocabulary's sums have much shorter forms on a GPU, when they cover a whole dense step."""

    def __init__(self, load: Callable[[str, str, int], Vector], c: Vector, unit: Family, ordinary: bool) -> None:
        super().__init__(load, c, unit.depth, ordinary)
        self.sides: tuple[_Side, _Side] | None = None
        self.start = c
        self.packs_halves = False

    def _is_whole(self, ks: Sequence[int]) -> bool:
        return list(ks) == list(self.ks) and len(ks) % UNROLL == 0

    def top_exponent(self, ks: Sequence[int]) -> Vector:  # type: ignore[override]
        if not (self.sides and self.packs_halves and self._is_whole(ks)):
            return super().top_exponent(ks)
        a, b = self.sides
        get, put = carried(self.c.like((2 * DEAD & 0xFFFF) * 0x10001))
        with loop(a.emitter.builder, WORD(0), WORD(len(ks)), UNROLL) as offset:
            for k in (self.start + Vector(self.start.emitter, offset, "i64") + pair for pair in range(0, UNROLL, 2)):
                sums = a.emitter.each_lane("add.s16x2", a.pairs("exponent", k), b.pairs("exponent", k))
                put(a.emitter.each_lane("max.s16x2", sums, get()))
        return maximum(get() >> 16, (get() << 16) >> 16)

    def aligned_total(self, ks: Sequence[int], c: Vector, grid: Vector, rounding: Rounding, bits: int) -> Vector:
        fits = self.ordinary and rounding == "toward_zero" and (len(ks) + 1) << bits <= 1 << 22
        if not (self.sides and fits and self._is_whole(ks)):
            return super().aligned_total(ks, c, grid, rounding, bits)
        # The sum lives in the fraction of a float whose last bit is worth 2**grid, so a multiply-add that rounds toward
        # zero adds a truncated magnitude. Inverting the fraction negates the sum, and is done wherever the sign changes.
        a, b = self.sides
        emitter, middle = a.emitter, floats.power(grid + 23, "f32").bits | 1 << 22
        c_signs = c.bits >> 31 & _FRACTION
        state = emitter.each_lane("add.rz.f32", abs(c), (middle ^ c_signs).view("f32")).bits ^ c_signs
        get, put = carried(state)
        signs = [carried(state.like(0)), carried(state.like(0))]
        with loop(emitter.builder, WORD(0), WORD(len(ks)), UNROLL) as offset:
            for k in (self.start + Vector(self.start.emitter, offset, "i64") + each for each in range(UNROLL)):
                x, y = a.values(k), b.values(k)
                flips = [
                    (value.bits >> 31 ^ last()) & _FRACTION for value, (last, _) in zip((x, y), signs, strict=True)
                ]
                flipped = emitter.each_lane("lop3.b32 {}, 0x96", get(), *flips).view("f32")
                put(emitter.each_lane("fma.rz.f32", abs(x), abs(y), flipped).bits)
                for value, (_, remember) in zip((x, y), signs, strict=True):
                    remember(value.bits >> 31)
        return (get() ^ (signs[0][0]() ^ signs[1][0]()) & _FRACTION).view("f32") - middle.view("f32")


def multiplier(unit: Family, tile: Tile, ordinary: bool, sparsity: tuple[int, int] | None, packs_halves: bool) -> Emit:
    """(A's buffer, B's, their flags, D, batch, M, N, K, declined or 0). A sparse tile has one row.

    The ordinary route marks in `declined`, one byte for each output and then one for all, what it left to the general.
    """
    bits, real = wide_kinds(unit.accumulator)
    cells = list(product(range(tile.rows), range(tile.columns)))
    spread = sparsity[1] // sparsity[0] if sparsity else 1

    def emit(builder: ir.IRBuilder, arguments: Sequence[ir.Value]) -> ir.Value:
        thread, a_buffer, b_buffer, a_flags, b_flags, d, batch, m, n, depth, declined = _numbers(
            builder, arguments[:11]
        )
        emitter, scalar = ThreadEmitter(builder, len(cells)), thread.emitter
        block, inside = _divide(thread, THREADS)
        high, wide = tile.rows * THREADS // BLOCK_COLUMNS, tile.columns * BLOCK_COLUMNS
        band, across = _divide(block, _divide(n + (wide - 1), wide)[0])
        item, down = _divide(band, _divide(m + (high - 1), high)[0])
        inner_row, inner_column = _divide(inside, BLOCK_COLUMNS)
        row, column = down * high + inner_row * tile.rows, across * wide + inner_column * tile.columns

        def side(buffer: Vector, lines: Vector, count: Vector, line: Vector, axis: int) -> _Side:
            rows, width = _padded(count, 2), _padded(lines, LINES)
            return _Side(
                emitter, buffer, batch * rows * width, width, item * rows, line, [at[axis] for at in cells], real
            )

        def outputs() -> list[tuple[Vector, Vector]]:
            """Where each lane's output is, or the nearest that exists, and whether it does."""
            return [
                (
                    (item * m + minimum(row + i, m - 1)) * n + minimum(column + j, n - 1),
                    (row + i < m) & (column + j < n),
                )
                for i, j in cells
            ]

        def write(vector: Vector, base: Vector, wanted: Vector) -> None:
            for (at, exists), value, lane in zip(outputs(), emitter.split(vector), emitter.split(wanted), strict=True):
                with builder.if_then(builder.and_(exists.value, lane)):
                    scalar.store(Vector(scalar, value, vector.kind), base.value, at.value)

        def read(base: Vector, kind: Kind) -> Vector:
            return emitter.join([scalar.load(base.value, at.value, kind).value for at, _ in outputs()], kind)

        a, b = side(a_buffer, m, depth, row, 0), side(b_buffer, n, depth * spread, column, 1)
        with builder.if_then(((row < m) & (column < n)).value):
            c = read(d, bits)
            get_wanted, put_wanted = carried(emitter.constant(1, "i8"))
            if ordinary:
                flags = [
                    emitter.read(at.value, (item * x.width + x.line).value, "i8", x.places)
                    for at, x in ((a_flags, a), (b_flags, b))
                ]
                unusual = ((flags[0] | flags[1]) != 0) | is_unusual(c.view("f32"), ORDINARY_ACCUMULATORS)
                with builder.if_then(emitter.any(unusual), likely=False):
                    write(get_wanted(), declined, get_wanted() != 0)
                    scalar.store(scalar.constant(1, "i8"), declined.value, (batch * m * n).value)
                    put_wanted(emitter.constant(0, "i8"))
            else:
                with builder.if_then((declined != 0).value):
                    put_wanted(read(declined, "i8"))
            with builder.if_then(emitter.any(get_wanted() != 0)):
                get, put = carried(c)
                with loop(builder, WORD(0), depth.value, unit.depth) as first:
                    start = Vector(scalar, first, "i64")

                    def load(name: str, plane: str, offset: int) -> Vector:
                        k, source = start + offset, a if name == "a" else b
                        if sparsity and source is b:
                            index = Vector(scalar, emitter.split(a.numbers("index", k))[0], "i32").to("i64")
                            k = _divide(k, sparsity[0])[0] * sparsity[1] + index
                        return source.values(k) if plane == "value" else source.numbers(plane, k)

                    step = _ThreadStep(load, get(), unit, ordinary)
                    step.sides, step.start, step.packs_halves = None if sparsity else (a, b), start, packs_halves
                    put(unit.vector_step(step))
                write(get(), d, emitter.constant(1, "bool") if ordinary else get_wanted() != 0)
        return WORD(0)

    return emit
