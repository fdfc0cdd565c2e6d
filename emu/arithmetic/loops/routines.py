"""Machine code for one unit: a decoder for each operand, and a tile of chained steps for each route."""

import copy
from collections.abc import Callable, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from functools import lru_cache, reduce
from itertools import pairwise
from typing import Any

from llvmlite import ir
from numba.core import cgutils

from emu.arithmetic import floats
from emu.arithmetic.family import Family
from emu.arithmetic.reading import Reading
from emu.arithmetic.step import ORDINARY_ACCUMULATORS, ORDINARY_INPUTS, Step
from emu.compiled.compiler import has_feature, routine, vector_lanes
from emu.compiled.sources import source_digest
from emu.compiled.vector import Emitter, Kind, Vector, where
from emu.formats import F16, F64, Format

WORD = ir.IntType(64)
NARROW = 8  # columns in a tile of a small job


def bits_kind(format: Format) -> Kind:
    kinds: dict[int, Kind] = {1: "i8", 2: "i16", 4: "i32", 8: "i64"}
    return kinds[format.dtype.itemsize]


def wide_kinds(format: Format) -> tuple[Kind, Kind]:
    """What kernels hold this format's bits in, and its values."""
    return ("i64", "f64") if format == F64 else ("i32", "f32")


def is_unusual(value: Vector, bounds: tuple[float, float]) -> Vector:
    return (value != 0) & ~((abs(value) >= bounds[0]) & (abs(value) < bounds[1]))


@lru_cache(maxsize=1024)
def described(reading: Reading) -> str:
    return str(asdict(reading))


@lru_cache(maxsize=1024)
def without_input_formats(unit: Family) -> tuple[Family, str]:
    """A copy to build a kernel from, and its description. Neither has the input formats, so those cannot matter."""
    bare = copy.copy(unit)
    vars(bare).update(a=None, b=None, evidence=None)
    return bare, f"{type(unit).__name__} {asdict(bare)} {source_digest('emu.arithmetic')}"


@contextmanager
def loop(builder: ir.IRBuilder, start: ir.Value, stop: ir.Value, step: int = 1) -> Any:
    with cgutils.for_range_slice(builder, start, stop, start.type(step), intp=start.type) as (index, _):
        yield index


def carried(initial: Vector) -> tuple[Callable[[], Vector], Callable[[Vector], Any]]:
    """Get and set a variable that lives across a loop."""
    builder = initial.emitter.builder
    slot = cgutils.alloca_once(builder, initial.value.type)
    builder.store(initial.value, slot)
    return lambda: Vector(initial.emitter, builder.load(slot), initial.kind), lambda new: builder.store(new.value, slot)


def _prefetch(builder: ir.IRBuilder, base: ir.Value, offset: ir.Value, size: int) -> None:
    """Ask for an element to be brought into the second-level cache. Any address will do: this cannot fault."""
    pointer, flag = cgutils.voidptr_t, ir.IntType(32)
    signature = ir.FunctionType(ir.VoidType(), [pointer, flag, flag, flag])
    function = cgutils.get_or_insert_function(builder.module, signature, "llvm.prefetch.p0")
    address = builder.inttoptr(builder.add(base, builder.mul(offset, WORD(size))), pointer)
    builder.call(function, [address, flag(0), flag(2), flag(1)])  # for reading, soon, as data


def _converts(format: Format) -> bool:
    """Whether the processor takes it to and from f32 in one instruction, in place of a dozen."""
    return format == F16 and has_feature("f16c")


def _halves(emitter: Emitter) -> ir.Type:
    return ir.HalfType() if emitter.lanes == 1 else ir.VectorType(ir.HalfType(), emitter.lanes)


def _decoded(format: Format, bits: Vector) -> Vector:
    if not _converts(format):
        return floats.decode(format, bits)
    emitter, builder = bits.emitter, bits.emitter.builder
    halves = builder.bitcast(bits.to("i16").value, _halves(emitter))
    return Vector(emitter, builder.fpext(halves, emitter.type("f32")), "f32")


class _ProcessorStep(Step):
    def decode(self, format: Format, bits: Vector) -> Vector:
        return _decoded(format, bits)

    def encode(self, format: Format, x: Vector) -> Vector:
        if not _converts(format) or x.kind != "f32":
            return super().encode(format, x)
        halves = x.emitter.builder.fptrunc(x.value, _halves(x.emitter))
        return Vector(x.emitter, x.emitter.builder.bitcast(halves, x.emitter.type("i16")), "i16").to(
            "i32", unsigned=True
        )


def decoder(reading: Reading) -> int:
    """(source, runs, length, source stride, values, exponents, stride) -> whether any value is not ordinary.

    It decodes `runs` runs of `length` elements into two planes, and prefetches what follows each.
    Strides count elements.
    """
    format = reading.format
    is_narrow = format.exponent_bits <= 5  # every finite value is ordinary

    def emit(builder: ir.IRBuilder, arguments: Sequence[ir.Value]) -> ir.Value:
        source, runs, length, source_stride, values, exponents, stride = arguments[:7]
        # Runs that follow each other in both the source and the planes are one run.
        joined = builder.and_(*(builder.icmp_signed("==", length, each) for each in (source_stride, stride)))
        runs, length = builder.select(joined, WORD(1), runs), builder.select(joined, builder.mul(runs, length), length)
        # Most of a run goes by whole registers, and the rest in smaller pieces.
        emitters = [Emitter(builder, lanes) for lanes in sorted({vector_lanes(), NARROW, 1}, reverse=True)]
        ends = [builder.and_(length, WORD(-emitter.lanes)) for emitter in emitters]
        flags = [carried(emitter.constant(0, "i32")) for emitter in emitters]
        with loop(builder, WORD(0), runs) as run:
            for emitter, (start, stop), (get, put) in zip(emitters, pairwise([WORD(0), *ends]), flags, strict=True):
                with loop(builder, start, stop, emitter.lanes) as at:
                    origin = builder.add(builder.mul(run, source_stride), at)
                    _prefetch(builder, source, builder.add(origin, length), format.dtype.itemsize)
                    stored = emitter.load(source, origin, bits_kind(format)).to(wide_kinds(format)[0], unsigned=True)
                    value = reading.adjusted(_decoded(format, stored))
                    place = builder.add(builder.mul(run, stride), at)
                    emitter.store(value, values, place)
                    if value.kind == "f32":
                        emitter.store(reading.exponent(value).to("i16"), exponents, place)
                        put(where(~value.is_finite if is_narrow else is_unusual(value, ORDINARY_INPUTS), 1, get()))
        found = [emitter.any(get() != 0) for emitter, (get, _) in zip(emitters, flags, strict=True)]
        return builder.zext(reduce(builder.or_, found), WORD)

    return routine(f"decoder {described(reading)}", emit)


def transposer(format: Format) -> int:
    """(source, runs, length, source stride, destination, stride): element j of run i goes to j * stride + i."""
    kind, size = bits_kind(format), format.dtype.itemsize

    def emit(builder: ir.IRBuilder, arguments: Sequence[ir.Value]) -> ir.Value:
        source, runs, length, source_stride, destination, stride = arguments[:6]

        def move(side: int, some_runs: tuple[ir.Value, ir.Value], elements: tuple[ir.Value, ir.Value]) -> None:
            """In squares of this side."""
            emitter = Emitter(builder, side)
            with loop(builder, *some_runs, side) as run, loop(builder, *elements, side) as at:
                origins = [builder.add(builder.mul(builder.add(run, WORD(i)), source_stride), at) for i in range(side)]
                for origin in origins:
                    _prefetch(builder, source, builder.add(origin, builder.mul(runs, source_stride)), size)
                for j, row in enumerate(_transposed([emitter.load(source, origin, kind) for origin in origins])):
                    emitter.store(row, destination, builder.add(builder.mul(builder.add(at, WORD(j)), stride), run))

        most_runs, most_elements = (builder.and_(count, WORD(-NARROW)) for count in (runs, length))
        move(NARROW, (WORD(0), most_runs), (WORD(0), most_elements))
        move(1, (WORD(0), most_runs), (most_elements, length))
        move(1, (most_runs, runs), (WORD(0), length))
        return WORD(0)

    return routine(f"transposer {kind}", emit)


def _transposed(rows: list[Vector]) -> list[Vector]:
    """A square of side 2**n is transposed by interleaving its upper rows with its lower, n times over."""
    emitter, half = rows[0].emitter, len(rows) // 2

    def interleaved(x: Vector, y: Vector, first: int) -> Vector:
        lanes = [lane + offset for lane in range(first, first + half) for offset in (0, len(rows))]
        mask = ir.Constant(emitter.type("i32"), lanes)
        return Vector(emitter, emitter.builder.shuffle_vector(x.value, y.value, mask), x.kind)

    for _ in range(half.bit_length()):
        rows = [interleaved(rows[i], rows[half + i], first) for i in range(half) for first in (0, half)]
    return rows


def tile(unit: Family, columns: int, ordinary: bool, sparsity: tuple[int, int] | None, swapped: bool) -> int:
    """(A's values, exponents, scales, indices, B's values, exponents, scales, D, rows, count, D's stride) -> done.

    It chains `count` products into each of rows x columns accumulators. A's planes are [rows, count] and B's are
    [k, columns]. With sparsity (kept, group), each element of A picks its row of B from a group. The ordinary route
    declines, and changes nothing, if an accumulator is not ordinary. If `swapped`, the unit takes A for its b.
    """
    unit, description = without_input_formats(unit)
    bits, real = wide_kinds(unit.accumulator)
    kinds: dict[str, Kind] = {"value": real, "exponent": "i16", "scale": "i16"}

    def emit(builder: ir.IRBuilder, arguments: Sequence[ir.Value]) -> ir.Value:
        a_values, a_exponents, a_scales, indices, b_values, b_exponents, b_scales, *rest = arguments
        d, rows, count, d_stride, *_ = rest
        a_planes = {"value": a_values, "exponent": a_exponents, "scale": a_scales}
        b_planes = {"value": b_values, "exponent": b_exponents, "scale": b_scales}
        emitter = Emitter(builder, columns)
        if ordinary:
            get, put = carried(emitter.constant(0, "i32"))
            with loop(builder, WORD(0), rows) as row:
                accumulators = _decoded(unit.accumulator, emitter.load(d, builder.mul(row, d_stride), bits))
                put(get() | is_unusual(accumulators, ORDINARY_ACCUMULATORS).to("i32"))
            with builder.if_then(emitter.any(get() != 0), likely=False):
                builder.ret(WORD(0))
        with loop(builder, WORD(0), rows) as row:
            get, put = carried(emitter.load(d, builder.mul(row, d_stride), bits))
            with loop(builder, WORD(0), count, unit.depth) as start:
                first = builder.add(builder.mul(row, count), start)

                def load(side: str, plane: str, k: int) -> Vector:
                    if side == ("b" if swapped else "a"):
                        return emitter.broadcast(a_planes[plane], builder.add(first, WORD(k)), kinds[plane])
                    b_row = builder.add(start, WORD(k))
                    if sparsity:
                        index = Emitter(builder, 1).load(indices, builder.add(first, WORD(k)), "i16").to("i64")
                        group = builder.mul(builder.udiv(b_row, WORD(sparsity[0])), WORD(sparsity[1]))
                        b_row = builder.add(group, index.value)
                    return emitter.load(b_planes[plane], builder.mul(b_row, WORD(columns)), kinds[plane])

                put(unit.vector_step(_ProcessorStep(load, get(), unit.depth, ordinary)))
            emitter.store(get(), d, builder.mul(row, d_stride))
        return WORD(1)

    return routine(f"{description} {columns} {ordinary} {sparsity} {swapped}", emit)


def widest_tile(unit: Family) -> int:
    return max(8, unit.registers_wide * vector_lanes() // (2 if unit.accumulator == F64 else 1))
