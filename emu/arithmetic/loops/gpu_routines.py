"""The CUDA kernel for one unit, built from the same `vector_step` as the processor's."""

from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

from llvmlite import ir

from emu.arithmetic import floats
from emu.arithmetic.family import Family
from emu.arithmetic.loops.gpu_planes import PANEL, Planes, divide, numbers, panels
from emu.arithmetic.loops.gpu_step import Shortcuts, ThreadStep
from emu.arithmetic.loops.routines import WORD, carried, is_unusual, loop, wide_kinds
from emu.arithmetic.step import ORDINARY_ACCUMULATORS
from emu.compiled.compiler import Emit
from emu.compiled.gpu import THREADS, ThreadEmitter
from emu.compiled.vector import Emitter, Kind, Vector, fma, minimum
from emu.integers import ceil_div

ACROSS = 8  # threads across a block
# A name, or (x, scale, addend) for x * scale + addend rounded once, where each is a formula or is left out as None.
Formula = str | tuple["Formula", "Formula | None", "Formula | None"]
UNSCALED: Formula = ("run", None, "total")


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
        self.warp_has_any = (self.row - (lane >> 2) * tile.rows < m) & (self.column - (lane & 3) * tile.columns < n)

    def _places(self, row: Vector, column: Vector) -> list[ir.Value]:
        """Lanes past the edge take the nearest output."""
        rows = [(self.item * self.m + minimum(row + i, self.m - 1)) * self.n for i in range(self.tile.rows)]
        return [(rows[i] + minimum(column + j, self.n - 1)).value for i, j in self.tile.cells]

    def _corner_anew(self) -> tuple[Vector, Vector]:
        """Copies that the compiler cannot see through: else it would keep every address in a register all along."""
        return self.emitter.opaque(self.row), self.emitter.opaque(self.column)

    def read(self, base: Vector, kind: Kind) -> Vector:
        places = self._places(self.row, self.column)
        return self.emitter.join([self.scalar.load(base.value, place, kind).value for place in places], kind)

    def of_lines(self, for_rows: Vector, for_columns: Vector) -> list[Vector]:
        """From two arrays of f32, each output's row's entry and its column's."""
        row, column = self._corner_anew()
        rows = [minimum(row + i, self.m - 1).value for i, _ in self.tile.cells]
        columns = [minimum(column + j, self.n - 1).value for _, j in self.tile.cells]
        return [
            self.emitter.join([self.scalar.load(base.value, place, "f32").value for place in places], "f32")
            for base, places in ((for_rows, rows), (for_columns, columns))
        ]

    def write(self, vector: Vector, base: Vector, wanted: Vector) -> None:
        row, column = self._corner_anew()
        lanes = zip(self._places(row, column), self.emitter.split(vector), self.emitter.split(wanted), strict=True)
        for (i, j), (place, value, lane) in zip(self.tile.cells, lanes, strict=True):
            with self.emitter.builder.if_then(
                ((row + i < self.m) & (column + j < self.n) & Vector(self.scalar, lane, "bool")).value
            ):
                self.scalar.store(Vector(self.scalar, value, vector.kind), base.value, place)


class KernelForm(NamedTuple):
    """With the unit, all that decides a kernel's code."""

    tile: Tile  # a sparse one has one row
    ordinary: bool
    sparsity: tuple[int, int] | None
    shortcuts: Shortcuts
    promotion: Formula | None


def evaluated(formula: Formula, named: dict[str, Vector]) -> Vector:
    if isinstance(formula, str):
        return named[formula]
    x, scale, addend = (None if part is None else evaluated(part, named) for part in formula)
    assert x is not None
    if scale is None:
        return x if addend is None else x + addend
    return x * scale if addend is None else fma(x, scale, addend)


def multiplier(unit: Family, form: KernelForm) -> Emit:
    """(A's buffer, B's, A's flags and then B's, D, batch, M, N, K, declined or 0, k in a run, scales).

    The ordinary route marks in `declined`, one byte for each output, what it left to the general.
    The last two arguments are a `Promotion`'s.
    """
    tile, ordinary, sparsity, shortcuts, promotion = form
    spread = sparsity[1] // sparsity[0] if sparsity else 1

    def emit(builder: ir.IRBuilder, arguments: Sequence[ir.Value]) -> ir.Value:
        thread, a_buffer, b_buffer, flags, d, batch, m, n, k, declined, every, scales = numbers(builder, arguments)
        emitter = ThreadEmitter(builder, len(tile.cells))
        outputs, everywhere = _Outputs(emitter, tile, thread, m, n), emitter.constant(1, "bool")
        rows, columns = map(list, zip(*tile.cells, strict=True))
        a = Planes.of(emitter, a_buffer, (batch, m, k), outputs.item, outputs.row, rows, outputs.turns[0])
        b = Planes.of(
            emitter, b_buffer, (batch, n, k * spread), outputs.item, outputs.column, columns, outputs.turns[1]
        )

        def chained(c: Vector, first: Vector, stop: Vector) -> Vector:
            get, put = carried(c)
            with loop(builder, first.value, stop.value, unit.depth) as at:
                start = Vector(k.emitter, at, "i64")
                step = ThreadStep(unit, (a, b), start, get(), ordinary=ordinary, sparsity=sparsity, shortcuts=shortcuts)
                put(unit.vector_step(step))
            return get()

        def multiplied(c: Vector) -> Vector:
            if promotion is None:
                return chained(c, k.like(0), k)
            get, put = carried(c.view("f32"))
            with loop(builder, WORD(0), divide(k + every - 1, every)[0].value) as index:
                number = Vector(k.emitter, index, "i64")
                run = chained(c.like(0), number * every, minimum(number * every + every, k)).view("f32")
                a_scales = scales + (number * batch + outputs.item) * (m + n) * 4
                named = {"run": run, "total": get()}
                if promotion != UNSCALED:
                    named["scale_a"], named["scale_b"] = outputs.of_lines(a_scales, a_scales + m * 4)
                put(evaluated(promotion, named))
            return get().bits

        with builder.if_then(outputs.warp_has_any.value):
            c = outputs.read(d, wide_kinds(unit.accumulator)[0])
            if ordinary:
                a_flags, b_flags = flags, flags + batch * panels(m) * PANEL
                marks = [
                    emitter.read(at.value, x.line.value, 0, "i8", x.places) for at, x in ((a_flags, a), (b_flags, b))
                ]
                unusual = (marks[0] | marks[1]) != 0
                if promotion is None:
                    unusual = unusual | is_unusual(floats.decode(unit.accumulator, c), ORDINARY_ACCUMULATORS)
                declines = emitter.any(unusual)
                result = multiplied(c)  # even if it is of no use, since a warp's threads work together
                with builder.if_else(declines) as (decline, accept):
                    with decline:
                        outputs.write(emitter.constant(1, "i8"), declined, everywhere)
                    with accept:
                        outputs.write(result, d, everywhere)
            else:
                get_wanted, put_wanted = carried(emitter.constant(1, "i8"))
                with builder.if_then((declined != 0).value):
                    put_wanted(outputs.read(declined, "i8"))
                with builder.if_then(emitter.any(get_wanted() != 0)):
                    outputs.write(multiplied(c), d, get_wanted() != 0)
        return WORD(0)

    return emit


def fused_multiply_add(kind: Kind) -> Emit:
    """(x, scale, addend): a thread for each element, which it leaves in the addend."""

    def emit(builder: ir.IRBuilder, arguments: Sequence[ir.Value]) -> ir.Value:
        at, *arrays = arguments[:4]
        scalar, thread = Emitter(builder, 1), ThreadEmitter(builder, 2)  # which needs two lanes, so both do the same
        operands = (thread.join([scalar.load(array, at, kind).value] * 2, kind) for array in arrays)
        scalar.store(Vector(scalar, thread.split(fma(*operands))[0], kind), arrays[-1], at)
        return WORD(0)

    return emit
