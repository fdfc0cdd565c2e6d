"""One step in a CUDA thread, where two of the vocabulary's sums have much shorter forms."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import product

from emu.arithmetic.family import Family
from emu.arithmetic.gpu_planes import FRACTION, Planes, divide
from emu.arithmetic.reading import DEAD
from emu.arithmetic.routines import WORD, carried, loop, wide_kinds
from emu.arithmetic.step import Step
from emu.native.vector import Vector, maximum

XOR = "lop3.b32 $0, $1, $2, $3, 0x96;"  # of three words
UNROLL = 16  # k in the body of a loop, and also how far ahead of it memory is asked for


class ThreadStep(Step):
    """`packs_halves` says that the GPU has instructions on pairs of 16-bit integers."""

    def __init__(
        self,
        unit: Family,
        sides: tuple[Planes, Planes],
        start: Vector,
        c: Vector,
        *,
        ordinary: bool,
        sparsity: tuple[int, int] | None,
        packs_halves: bool,
    ) -> None:
        super().__init__(self._load, c, unit.depth, ordinary)
        self.a, self.b = sides
        self.emitter, self.start, self.sparsity, self.packs_halves = self.a.emitter, start, sparsity, packs_halves
        self.values = wide_kinds(unit.accumulator)[1]

    def _load(self, side: str, plane: str, offset: int) -> Vector:
        planes, k = self.a if side == "a" else self.b, self.start
        if self.sparsity and side == "b":  # the thread has one row, so all its lanes have one index
            index = Vector(k.emitter, self.emitter.split(self.a.number("index", k + offset))[0], "i32").to("i64")
            k, offset = divide(k + offset, self.sparsity[0])[0] * self.sparsity[1] + index, 0
        if plane == "value":
            return planes.words(plane, k, offset, self.values)
        if k is not self.start or len(self.ks) % 2:
            return planes.number(plane, k + offset)
        return (planes.pairs(plane, k, offset) << (0 if offset % 2 else 16)) >> 16

    def _is_whole(self, ks: Iterable[int]) -> bool:
        return list(ks) == list(self.ks) and len(self.ks) % 8 == 0 and not self.sparsity

    @contextmanager
    def _unrolled(self) -> Iterator[tuple[Vector, int]]:
        """A loop over the step: its first k, and how many k the body must take."""
        count = UNROLL if len(self.ks) % UNROLL == 0 else 8
        with loop(self.emitter.builder, WORD(0), WORD(len(self.ks)), count) as offset:
            yield self.start + Vector(self.start.emitter, offset, "i64"), count

    def top_exponent(self, ks: Sequence[int]) -> Vector:
        if not (self.packs_halves and self._is_whole(ks)):
            return super().top_exponent(ks)
        get, put = carried(self.c.like((2 * DEAD & 0xFFFF) * 0x10001))
        with self._unrolled() as (k, count):
            for further in range(0, count, 2):
                a, b = (planes.pairs("exponent", k, further) for planes in (self.a, self.b))
                put(self.emitter.each_lane("{ .reg .b32 t; add.s16x2 t, $1, $2; max.s16x2 $0, t, $3; }", a, b, get()))
        return maximum(get(), get() << 16) >> 16

    def truncated_total(self, ks: Sequence[int], c: Vector, grid: Vector, bits: int) -> Vector:
        if (len(ks) + 1) << bits > 1 << 22 or not self._is_whole(ks):
            return super().truncated_total(ks, c, grid, bits)
        # The sum lives in the fraction of a float whose last bit is worth 2**grid, so a multiply-add that rounds toward
        # zero adds a truncated magnitude. Inverting the fraction negates the sum: we do so wherever the sign changes.
        middle = (grid * (1 << 23) + ((127 + 23 << 23) + (1 << 22))).view("f32")
        beside_c = middle.with_sign_of(c)
        get, put = carried((self.emitter.each_lane("add.rz.f32 $0, $1, $2;", c, beside_c) - beside_c + middle).bits)
        with self._unrolled() as (k, count):
            for planes, further in product((self.a, self.b), range(0, count, 8)):
                row = planes.first_row + k + further
                planes.prefetch("value", row + UNROLL)
                planes.prefetch("flip", row + UNROLL)
                planes.prefetch("exponent", (row + len(ks)) >> 1)
            for further in range(count):
                flips = (planes.words("flip", k, further, "i32") for planes in (self.a, self.b))
                a, b = (abs(planes.words("value", k, further, "f32")) for planes in (self.a, self.b))
                flipped = self.emitter.each_lane(XOR, get(), *flips)
                put(self.emitter.each_lane("fma.rz.f32 $0, $1, $2, $3;", a, b, flipped.view("f32")).bits)
        a_sign, b_sign = (factor.bits >> 31 & FRACTION for factor in self.factors(ks[-1]))
        return self.emitter.each_lane(XOR, get(), a_sign, b_sign).view("f32") - middle
