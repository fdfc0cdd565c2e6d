"""The CUDA kernel for one unit, built from the same `vector_step` as the processor's."""

from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

from llvmlite import ir

from emu.arithmetic.family import Family
from emu.arithmetic.loops.gpu_planes import Planes, divide, numbers
from emu.arithmetic.loops.gpu_step import ThreadStep
from emu.arithmetic.loops.routines import WORD, carried, is_unusual, loop, wide_kinds
from emu.arithmetic.step import ORDINARY_ACCUMULATORS
from emu.compiled.compiler import Emit
from emu.compiled.gpu import THREADS, ThreadEmitter
from emu.compiled.vector import Kind, Vector, minimum
from emu.integers import ceil_div

ACROSS = 8  # threads across a block


class Tile(NamedTuple):
    """The outputs of one thread."""

    rows: int
    columns: int

    @property
    def block(self) -> tuple[int, int]:
        return self.rows * THREADS // ACROSS, self.columns * ACROSS

    def threads(self, batch: int, m: int, n: int) -> int:
        return batch * THREADS * ceil_div(m, self.block[0]) * ceil_div(n, self.block[1])

    @property
    def cells(self) -> list[tuple[int, int]]:
        return list(product(range(self.rows), range(self.columns)))


class _Outputs:
    """A thread's tile of any array shaped like D."""

    def __init__(self, emitter: ThreadEmitter, tile: Tile, thread: Vector, m: Vector, n: Vector) -> None:
        self.emitter, self.scalar, self.tile, self.m, self.n = emitter, thread.emitter, tile, m, n
        (high, wide), (block, inside) = tile.block, divide(thread, THREADS)
        band, across = divide(block, divide(n + (wide - 1), wide)[0])
        self.item, down = divide(band, divide(m + (high - 1), high)[0])
        # A warp is 8 threads down and 4 across: the 8 whose loads are served together then share one cache line.
        lane, warp = inside & 31, inside >> 5
        inner_row = (lane >> 2) + 8 * (warp >> 1)
        inner_column = (lane & 3) + 4 * (warp & 1)
        self.turns = inner_column, inner_row & 7
        self.row, self.column = down * high + inner_row * tile.rows, across * wide + inner_column * tile.columns

    def _places(self, row: Vector, column: Vector) -> list[ir.Value]:
        """Lanes past the edge take the nearest output."""
        rows = [(self.item * self.m + minimum(row + i, self.m - 1)) * self.n for i in range(self.tile.rows)]
        return [(rows[i] + minimum(column + j, self.n - 1)).value for i, j in self.tile.cells]

    def read(self, base: Vector, kind: Kind) -> Vector:
        places = self._places(self.row, self.column)
        return self.emitter.join([self.scalar.load(base.value, place, kind).value for place in places], kind)

    def write(self, vector: Vector, base: Vector, wanted: Vector) -> None:
        # Copies that the compiler cannot see through: else it would keep every address of `read` in a register.
        row, column = map(self.emitter.opaque, (self.row, self.column))
        lanes = zip(self._places(row, column), self.emitter.split(vector), self.emitter.split(wanted), strict=True)
        for (i, j), (place, value, lane) in zip(self.tile.cells, lanes, strict=True):
            with self.emitter.builder.if_then(
                ((row + i < self.m) & (column + j < self.n) & Vector(self.scalar, lane, "bool")).value
            ):
                self.scalar.store(Vector(self.scalar, value, vector.kind), base.value, place)


def multiplier(unit: Family, tile: Tile, ordinary: bool, sparsity: tuple[int, int] | None, packs_halves: bool) -> Emit:
    """(A's buffer, B's, their flags, D, batch, M, N, K, declined or 0). A sparse tile has one row.

    The ordinary route marks in `declined`, one byte for each output and then one for all, what it left to the general.
    """
    spread = sparsity[1] // sparsity[0] if sparsity else 1

    def emit(builder: ir.IRBuilder, arguments: Sequence[ir.Value]) -> ir.Value:
        thread, a_buffer, b_buffer, a_flags, b_flags, d, batch, m, n, k, declined = numbers(builder, arguments[:11])
        emitter = ThreadEmitter(builder, len(tile.cells))
        outputs, everywhere = _Outputs(emitter, tile, thread, m, n), emitter.constant(1, "bool")
        rows, columns = map(list, zip(*tile.cells, strict=True))
        a = Planes.of(emitter, a_buffer, (batch, m, k), outputs.item, outputs.row, rows, outputs.turns[0])
        b = Planes.of(
            emitter, b_buffer, (batch, n, k * spread), outputs.item, outputs.column, columns, outputs.turns[1]
        )

        def multiply(c: Vector, wanted: Vector) -> None:
            get, put = carried(c)
            with loop(builder, WORD(0), k.value, unit.depth) as first:
                start = Vector(k.emitter, first, "i64")
                step = ThreadStep(
                    unit, (a, b), start, get(), ordinary=ordinary, sparsity=sparsity, packs_halves=packs_halves
                )
                put(unit.vector_step(step))
            outputs.write(get(), d, wanted)

        with builder.if_then(((outputs.row < m) & (outputs.column < n)).value):
            c = outputs.read(d, wide_kinds(unit.accumulator)[0])
            if ordinary:
                flags = [
                    emitter.read(at.value, x.line.value, 0, "i8", x.places) for at, x in ((a_flags, a), (b_flags, b))
                ]
                unusual = ((flags[0] | flags[1]) != 0) | is_unusual(c.view("f32"), ORDINARY_ACCUMULATORS)
                with builder.if_else(emitter.any(unusual)) as (decline, accept):
                    with decline:
                        outputs.write(emitter.constant(1, "i8"), declined, everywhere)
                        k.emitter.store(k.emitter.constant(1, "i8"), declined.value, (batch * m * n).value)
                    with accept:
                        multiply(c, everywhere)
            else:
                get_wanted, put_wanted = carried(emitter.constant(1, "i8"))
                with builder.if_then((declined != 0).value):
                    put_wanted(outputs.read(declined, "i8"))
                with builder.if_then(emitter.any(get_wanted() != 0)):
                    multiply(c, get_wanted() != 0)
        return WORD(0)

    return emit
