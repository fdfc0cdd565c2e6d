"""Machine code for one unit: a decoder for each operand, and a tile of chained steps for each route."""

import copy
from collections.abc import Callable, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from functools import lru_cache
from typing import Any

from llvmlite import ir
from numba.core import cgutils

from emu.arithmetic.family import Family
from emu.arithmetic.reading import Reading
from emu.arithmetic.step import ORDINARY_ACCUMULATORS, ORDINARY_INPUTS, Step
from emu.compiled.compiler import routine, vector_lanes
from emu.compiled.sources import source_digest
from emu.compiled.vector import Emitter, Kind, Vector
from emu.formats import F64, Format

WORD = ir.IntType(64)
DECODED_AT_ONCE = 8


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


def decoder(reading: Reading) -> int:
    """(source, runs, length, source stride, values, exponents, stride) -> whether any value is not ordinary.

    It decodes `runs` runs of `length` elements into two planes. Strides count elements.
    """
    bits, real = wide_kinds(reading.format)
    is_narrow = reading.format.exponent_bits <= 5  # every finite value is ordinary

    def emit(builder: ir.IRBuilder, arguments: Sequence[ir.Value]) -> ir.Value:
        source, runs, length, source_stride, values, exponents, stride = arguments[:7]
        # Runs that follow each other in both the source and the planes are one run.
        joined = builder.and_(*(builder.icmp_signed("==", length, each) for each in (source_stride, stride)))
        runs, length = builder.select(joined, WORD(1), runs), builder.select(joined, builder.mul(runs, length), length)
        bulk = builder.and_(length, WORD(-DECODED_AT_ONCE))  # the rest of a run goes one element at a time
        widths = [(Emitter(builder, DECODED_AT_ONCE), WORD(0), bulk), (Emitter(builder, 1), bulk, length)]
        flags = [carried(emitter.constant(0, "i32")) for emitter, _, _ in widths]
        with loop(builder, WORD(0), runs) as run:
            for (emitter, start, stop), (get, put) in zip(widths, flags, strict=True):
                with loop(builder, start, stop, emitter.lanes) as at:
                    stored = emitter.load(
                        source, builder.add(builder.mul(run, source_stride), at), bits_kind(reading.format)
                    )
                    value = reading.value(stored.to(bits, unsigned=True))
                    place = builder.add(builder.mul(run, stride), at)
                    emitter.store(value, values, place)
                    if real == "f32":
                        emitter.store(reading.exponent(value).to("i16"), exponents, place)
                        put(get() | (~value.is_finite if is_narrow else is_unusual(value, ORDINARY_INPUTS)).to("i32"))
        found = [emitter.any(get() != 0) for (emitter, _, _), (get, _) in zip(widths, flags, strict=True)]
        return builder.zext(builder.or_(*found), WORD)

    return routine(f"decoder {described(reading)}", emit)


def tile(unit: Family, columns: int, ordinary: bool, sparsity: tuple[int, int] | None) -> int:
    """(A's values, exponents, scales, indices, B's values, exponents, scales, D, rows, count, D's stride) -> done.

    It chains `count` products into each of rows x columns accumulators. A's planes are [rows, count] and B's are
    [k, columns]. With sparsity (kept, group), each element of A picks its row of B from a group. The ordinary route
    declines, and changes nothing, if an accumulator is not ordinary.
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
                accumulators = emitter.load(d, builder.mul(row, d_stride), real)
                put(get() | is_unusual(accumulators, ORDINARY_ACCUMULATORS).to("i32"))
            with builder.if_then(emitter.any(get() != 0), likely=False):
                builder.ret(WORD(0))
        with loop(builder, WORD(0), rows) as row:
            get, put = carried(emitter.load(d, builder.mul(row, d_stride), bits))
            with loop(builder, WORD(0), count, unit.depth) as start:
                first = builder.add(builder.mul(row, count), start)

                def load(side: str, plane: str, k: int) -> Vector:
                    if side == "a":
                        return emitter.broadcast(a_planes[plane], builder.add(first, WORD(k)), kinds[plane])
                    b_row = builder.add(start, WORD(k))
                    if sparsity:
                        index = Emitter(builder, 1).load(indices, builder.add(first, WORD(k)), "i16").to("i64")
                        group = builder.mul(builder.udiv(b_row, WORD(sparsity[0])), WORD(sparsity[1]))
                        b_row = builder.add(group, index.value)
                    return emitter.load(b_planes[plane], builder.mul(b_row, WORD(columns)), kinds[plane])

                put(unit.vector_step(Step(load, get(), unit.depth, ordinary)))
            emitter.store(get(), d, builder.mul(row, d_stride))
        return WORD(1)

    return routine(f"{description} {columns} {ordinary} {sparsity}", emit)


def widest_tile(unit: Family) -> int:
    return max(8, unit.registers_wide * vector_lanes() // (2 if unit.accumulator == F64 else 1))
