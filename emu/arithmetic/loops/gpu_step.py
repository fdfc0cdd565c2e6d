"""One step in a CUDA thread, where two of the vocabulary's sums have much shorter forms."""

import math
from collections.abc import Callable, Iterable, Sequence
from itertools import product
from typing import NamedTuple

from llvmlite import ir

from emu.arithmetic import floats
from emu.arithmetic.family import Family
from emu.arithmetic.loops.gpu_planes import POWER_OFFSET, POWER_STEP, Planes, divide
from emu.arithmetic.loops.routines import WORD, carried, loop, wide_kinds
from emu.arithmetic.reading import DEAD
from emu.arithmetic.step import Step
from emu.compiled.vector import Vector, fma, maximum
from emu.formats import F32

XOR = "lop3.b32 $0, $1, $2, $3, 0x96;"  # of three words
ADD_MAX = "{ .reg .b32 t; add.s16x2 t, $1, $2; max.s16x2 $0, t, $3; }"  # the assembler makes one instruction of it
ADD_FLOORED = "fma.rm.f32 $0, $1, $2, $3;"
MIDDLE = f"lop3.b32 $0, $1, {F32.exponent_mask}, {F32.quiet_bit}, 0xEA;"  # of a binade: (x & mask) | bit
UNROLL, AHEAD = 8, 1  # turns in the body of a loop, and how many turns early their operands are loaded
MMA_DEPTH = 16
MOST_POWERS = 64  # in one sum


class Shortcuts(NamedTuple):
    """Which of the shorter forms a kernel uses."""

    packs_halves: bool  # the GPU has instructions on pairs of 16-bit integers
    extras: tuple[str, ...] = ()  # "flip" and "power", if those planes are there. They need the tile of 8 x 8


class ThreadStep(Step):
    def __init__(
        self,
        unit: Family,
        sides: tuple[Planes, Planes],
        start: Vector,
        c: Vector,
        *,
        ordinary: bool,
        sparsity: tuple[int, int] | None,
        shortcuts: Shortcuts,
    ) -> None:
        super().__init__(self._load, c, unit.depth, ordinary)
        self.a, self.b = sides
        self.emitter, self.start, self.sparsity, self.shortcuts = self.a.emitter, start, sparsity, shortcuts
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

    def _pipelined(self, name: str, stride: int, consume: Callable[[Vector, Vector], None]) -> None:
        """Call `consume` with A's and B's words of this plane, for every `stride`-th k of the step.

        The loop is short enough for the instruction cache, and each turn loads what a later one will use.
        """

        def load(k: Vector, further: int) -> list[Vector]:
            return [planes.narrow().row(name, k, further) for planes in (self.a, self.b)]

        turns = math.gcd(UNROLL, len(self.ks) // stride)
        ahead = [[carried(words) for words in load(self.start, turn * stride)] for turn in range(AHEAD)]
        with loop(self.emitter.builder, WORD(0), WORD(len(self.ks)), turns * stride) as offset:
            k = self.start + Vector(self.start.emitter, offset, "i64")
            queue = [[get() for get, _ in variables] for variables in ahead]
            for turn in range(turns):
                queue.append(load(k, (turn + AHEAD) * stride))
                a, b = queue.pop(0)
                consume(self.a.widened(a), self.b.widened(b))
            for variables, loaded in zip(ahead, queue, strict=True):
                for (_, put), words in zip(variables, loaded, strict=True):
                    put(words)

    def _prefetch(self, exponents: str) -> None:
        """This step's values, and the next one's exponents."""
        values, depth = "flip" if "flip" in self.shortcuts.extras else "value", len(self.ks)
        for planes, further in product((self.a, self.b), range(0, depth, 8)):
            planes.prefetch(values, planes.first_row + self.start, further)
            if 2 * further < depth:
                planes.prefetch(exponents, (planes.first_row + self.start + depth) >> 1, further)

    def top_exponent(self, ks: Sequence[int]) -> Vector:
        if not (self.shortcuts.packs_halves and self._is_whole(ks)):
            return super().top_exponent(ks)
        self._prefetch("exponent")
        least = 2 * DEAD & 0xFFFF
        get, put = carried(self.c.like(least << 16 | least))  # each half is the maximum over every other k
        self._pipelined("exponent", 2, lambda a, b: put(self.emitter.each_lane(ADD_MAX, a, b, get())))
        return maximum(get(), get() << 16) >> 16

    def _top_power(self, ks: Sequence[int]) -> Vector:
        """A float that has the top exponent of the products, or is the least normal one."""
        if "power" in self.shortcuts.extras:
            return self._top_by_powers()
        return floats.power(maximum(self.top_exponent(ks), F32.min_exponent), "f32")

    def _top_by_powers(self) -> Vector:
        """From a matrix product, which the tensor cores do at next to no cost.

        With each factor replaced by 256**exponent, a sum of up to 64 products lies between 256**top and 64 times that,
        however it is rounded. So its own exponent, divided by 8, is top.
        """
        self._prefetch("power")
        # In mma's terms, a thread's group is its place down the warp, and its place in the group the one across.
        group, in_group = self.b.turn, self.a.turn & 3
        # We may say which lines mma's rows and columns are. In product (i, j), rows g and g + 8 are lines 2i and 2i + 1
        # of group g's threads, and column n is the warp's line 4n + j. Each thread then gets its own outputs.
        rows, columns = self.a.narrow(), self.b.at_lines(self.b.inside - in_group * 8 + group * 4, 4)
        sums = {place: [ir.FloatType()(0)] * 4 for place in product(range(4), range(4))}
        for first in range(0, len(self.ks), MMA_DEPTH):
            (a_low, a_high), (b_low, b_high) = (
                [x.emitter.split(x.pairs("power", self.start + in_group * 2, first + half)) for half in (0, 8)]
                for x in (rows, columns)
            )
            for i, j in sums:
                a = [*a_low[2 * i : 2 * i + 2], *a_high[2 * i : 2 * i + 2]]
                sums[i, j] = self.emitter.warp_product(a, [b_low[j], b_high[j]], sums[i, j])
        cells = zip(self.a.places, self.b.places, strict=True)
        bits = self.emitter.join([sums[m // 2, n % 4][m % 2 * 2 + n // 4] for m, n in cells], "f32").bits
        root = (bits >> (POWER_STEP.bit_length() - 1)).view("f32")  # the shift divides the exponent's bias too
        lost_bias = F32.bias - (F32.bias + 2 * POWER_OFFSET) // POWER_STEP
        return fma(root, root.like(2.0**lost_bias), root.like(2.0**F32.min_exponent))

    def truncated_total(self, ks: Sequence[int], c: Vector, fraction_bits: int) -> Vector:
        """The short sum: two instructions for each product.

        It lives in the fraction of a float whose last bit is the last that a term keeps. It starts in the middle of its
        binade, with room on either side. A multiply-add of magnitudes that rounds down then adds a truncated product;
        or if the float is negative, takes one from its magnitude. So the float is given each product's sign in turn.
        """
        if "flip" not in self.shortcuts.extras:
            return super().truncated_total(ks, c, fraction_bits)
        each_lane = self.emitter.each_lane
        top = each_lane("max.f32 $0, $1, $2;", self._top_power(ks), abs(c))
        middle = each_lane(MIDDLE, top.bits).view("f32").with_sign_of(c)
        get, put = carried(abs(each_lane(ADD_FLOORED, middle, c.like(2.0 ** (F32.point - fraction_bits)), abs(c))))

        def add(a: Vector, b: Vector) -> None:
            a, b = a.view("f32"), b.view("f32")
            # Multiplying by zero leaves the sign bit, and spares the integer pipe, which is the busier.
            signed = each_lane(XOR, get().bits, (b * 0).bits, (a * 0).bits).view("f32")
            put(each_lane(ADD_FLOORED, abs(b), abs(a), signed))

        self._pipelined("flip", 1, add)
        # The sum never leaves its binade, so its start is found again in it, and needs no registers meanwhile.
        return abs(get()) - each_lane(MIDDLE, get().bits).view("f32")
