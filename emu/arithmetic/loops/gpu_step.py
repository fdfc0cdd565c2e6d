"""One step in a CUDA thread, where two of the vocabulary's sums have much shorter forms."""

import math
from collections.abc import Callable, Iterable, Sequence
from itertools import product

from emu.arithmetic.family import Family
from emu.arithmetic.loops.gpu_planes import FRACTION, Planes, divide
from emu.arithmetic.loops.routines import WORD, carried, loop, wide_kinds
from emu.arithmetic.reading import DEAD
from emu.arithmetic.step import Step
from emu.compiled.vector import Vector, maximum
from emu.formats import F32

XOR = "lop3.b32 $0, $1, $2, $3, 0x96;"  # of three words
ADD_MAX = "{ .reg .b32 t; add.s16x2 t, $1, $2; max.s16x2 $0, t, $3; }"  # the assembler makes one instruction of it
UNROLL, AHEAD = 8, 2  # turns in the body of a loop, and how many turns early their operands are loaded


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

    def _pipelined(self, names: Sequence[str], stride: int, consume: Callable[..., None]) -> None:
        """Call `consume` with A's and then B's words of these planes, for every `stride`-th k of the step.

        The loop is short enough for the instruction cache, and each turn loads what the next will use.
        """
        sources = [(planes, name) for planes in (self.a, self.b) for name in names]

        def load(k: Vector, further: int) -> list[Vector]:
            return [planes.narrow().row(name, k, further) for planes, name in sources]

        turns = math.gcd(UNROLL, len(self.ks) // stride)
        ahead = [[carried(words) for words in load(self.start, turn * stride)] for turn in range(AHEAD)]
        with loop(self.emitter.builder, WORD(0), WORD(len(self.ks)), turns * stride) as offset:
            k = self.start + Vector(self.start.emitter, offset, "i64")
            queue = [[get() for get, _ in variables] for variables in ahead]
            for turn in range(turns):
                queue.append(load(k, (turn + AHEAD) * stride))
                consume(*(planes.widened(words) for (planes, _), words in zip(sources, queue.pop(0), strict=True)))
            for variables, loaded in zip(ahead, queue, strict=True):
                for (_, put), words in zip(variables, loaded, strict=True):
                    put(words)

    def top_exponent(self, ks: Sequence[int]) -> Vector:
        if not (self.packs_halves and self._is_whole(ks)):
            return super().top_exponent(ks)
        for planes, further in product((self.a, self.b), range(0, len(ks), 8)):
            planes.prefetch("value", planes.first_row + self.start, further)
            if self.emitter.lanes > 8:  # only the short sum, which has the wide tile, reads the flips
                planes.prefetch("flip", planes.first_row + self.start, further)
            if 2 * further < len(ks):
                planes.prefetch("exponent", (planes.first_row + self.start + len(ks)) >> 1, further)
        least = 2 * DEAD & 0xFFFF
        get, put = carried(self.c.like(least << 16 | least))  # each half is the maximum over every other k
        self._pipelined(["exponent"], 2, lambda a, b: put(self.emitter.each_lane(ADD_MAX, a, b, get())))
        return maximum(get(), get() << 16) >> 16

    def truncated_total(self, ks: Sequence[int], c: Vector, grid: Vector, bits: int) -> Vector:
        fits_half_a_fraction = (len(ks) + 1) << bits <= 1 << (F32.fraction_bits - 1)
        if not fits_half_a_fraction or not self._is_whole(ks):
            return super().truncated_total(ks, c, grid, bits)
        # The sum lives in the fraction of a float whose last bit is worth 2**grid, so a multiply-add that rounds toward
        # zero adds a truncated magnitude. Inverting the fraction negates the sum: we do so wherever the sign changes.
        # It starts from `middle`, which is 1.5 * 2**(grid + 23), so that there is room on either side.
        middle = (grid * (1 << F32.point) + (((F32.bias + F32.point) << F32.point) | F32.quiet_bit)).view("f32")
        beside_c = middle.with_sign_of(c)
        get, put = carried((self.emitter.each_lane("add.rz.f32 $0, $1, $2;", c, beside_c) - beside_c + middle).bits)

        def add(a: Vector, a_flip: Vector, b: Vector, b_flip: Vector) -> None:
            flipped = self.emitter.each_lane(XOR, get(), a_flip, b_flip).view("f32")
            put(
                self.emitter.each_lane(
                    "fma.rz.f32 $0, $1, $2, $3;", abs(a.view("f32")), abs(b.view("f32")), flipped
                ).bits
            )

        self._pipelined(["value", "flip"], 1, add)
        a_sign, b_sign = (factor.bits >> 31 & FRACTION for factor in self.factors(ks[-1]))
        return self.emitter.each_lane(XOR, get(), a_sign, b_sign).view("f32") - middle
