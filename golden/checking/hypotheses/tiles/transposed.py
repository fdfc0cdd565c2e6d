"""A matrix, or each tile of it, is read or written in the other major order."""

from collections.abc import Iterator
from functools import partial
from itertools import product

import numpy as np

from golden.checking.emulation.kernel import EmulatedKernel, Move, Points, gathered, inside
from golden.checking.engine.focus import Focus
from golden.checking.engine.investigation import Investigation
from golden.checking.engine.proposals import ChangedKernel, Misplacement, Proposal
from golden.checking.hypotheses.tiles.moved_sums import moved_sums

SQUARES = (4, 8, 16, 32, 64, 128)
FACTORS = {"a", "b", "index", "a_scale", "b_scale"}
OUTSIDE_THE_PRODUCT = {"c", "scale_a", "scale_b", "bias"}
D_EVIDENCE = 16  # bits: a transposition is one fixed map, so needs less than one that is read off the outputs
FEW = 8  # outputs that are tried before a whole product is computed


def propose(case: Investigation, focus: Focus) -> Iterator[Proposal]:
    yield from _operands_read(case)
    yield from _result_written(case, focus)


def _operands_read(case: Investigation) -> Iterator[ChangedKernel]:
    op, arrays = case.kernel.op, case.kernel.arrays
    own_tiles = {"a": (op.m, op.k), "b": (op.k, op.n), "c": (op.m, op.n)}
    if op.sparsity:
        del own_tiles["a"]
    ways = {
        name: [way for way in _ways(arrays[name].shape[1:], own) if _is_telling(case, way[0], name)]
        for name, own in own_tiles.items()
        if name in arrays and arrays[name].size
    }
    for name in ways:
        for tile, move in ways[name]:
            yield ChangedKernel(kind="transposed", message=_words(name.upper(), "read", tile), reads={name: move})
    for (a_tile, a_move), (b_tile, b_move) in product(ways.get("a", ()), ways.get("b", ())):
        if a_tile == b_tile:
            message = f"{_words('A', 'read', a_tile)}, and B likewise"
            yield ChangedKernel(kind="transposed", message=message, reads={"a": a_move, "b": b_move})


def _is_telling(case: Investigation, tile: tuple[int, int] | None, name: str) -> bool:
    """With constant inputs, a tile that hangs over the edge only brings in padding, as a skipped k does."""
    overhangs = tile is not None and np.greater(tile, case.kernel.arrays[name].shape[1:]).any()
    return not overhangs or case.outputs_vary


def _result_written(case: Investigation, focus: Focus) -> Iterator[Proposal]:
    op = case.kernel.op
    for tile, move in _ways(case.shape[1:], (op.m, op.n)):
        hint = ""
        if tile == (op.m, op.n) and op.m == op.n:
            hint = ", as when A and B change places in the instruction"
        message = _words("D", "written", tile) + hint
        yield Misplacement(kind="transposed", message=message, source=move, least_evidence=D_EVIDENCE)
        rows, columns = tile or case.shape[1:]
        if rows == columns and case.kernel.arrays.keys() & OUTSIDE_THE_PRODUCT and _fits_product(case, focus, move):
            message = f"{_words('the product', 'taken', tile).capitalize()}{hint}, while C and the epilogue were not"
            sums_of = partial(_with_c_moved, case.kernel.bare(), move)
            yield from moved_sums(case, focus, sums_of, move, kind="transposed", message=message)


def _fits_product(case: Investigation, focus: Focus, move: Move) -> bool:
    """Whether a few outputs have the factors of another place, but their own C, scales and bias."""
    points = tuple(index[:FEW] for index in focus.probe)
    if case.kernel.scales_each_run or not inside(move(*points), case.shape).all():
        return False
    factors = case.kernel.at(move(*points)).arrays
    kernel = case.kernel.at(points).holding(**{name: factors[name] for name in FACTORS & factors.keys()})
    return bool(case.outcome[points].agrees(kernel.compute().ravel()).all())


def _with_c_moved(kernel: EmulatedKernel, move: Move, lines: Points) -> EmulatedKernel:
    """Transposing a square twice changes nothing, so C moves there first and comes back with the sums."""
    c = kernel.arrays.get("c")
    return kernel.cut(*lines).holding(c=None if c is None else gathered(c, move(*np.ix_(*lines))))


def _words(name: str, verb: str, tile: tuple[int, int] | None) -> str:
    subject = name if tile is None else f"Each {tile[0]}x{tile[1]} tile of {name}"
    return f"{subject} was {verb} transposed, in the other major order"


def _ways(shape: tuple[int, ...], own: tuple[int, int]) -> Iterator[tuple[tuple[int, int] | None, Move]]:
    """The tile, or None for the whole matrix, and the move."""
    rows, columns = shape
    if min(shape) > 1:
        yield from ((None, move) for move in _reorderings(rows, columns))
    for tile in dict.fromkeys([own, *((side, side) for side in SQUARES if side < 2 * max(shape))]):
        if tile != shape and min(tile) > 1:
            for move in _reorderings(*tile):
                yield tile, move
                if (rows % tile[0] or columns % tile[1]) and rows >= tile[0] and columns >= tile[1]:
                    yield tile, partial(_short_of_edges, move, rows - rows % tile[0], columns - columns % tile[1])


def _short_of_edges(move: Move, rows: int, columns: int, *points: np.ndarray) -> Points:
    """The ragged edges have code of their own, which is right."""
    is_whole = (points[1] < rows) & (points[2] < columns)
    return tuple(np.where(is_whole, other, own) for other, own in zip(move(*points), points, strict=True))


def _reorderings(height: int, width: int) -> Iterator[Move]:
    """Stored by rows and taken by columns, and the reverse. For a square they are one."""

    def by_columns(item: np.ndarray, row: np.ndarray, column: np.ndarray) -> Points:
        if height == width:  # the same, without a division for every element
            i, j = column % width, row % height
        else:
            i, j = divmod(column % width * height + row % height, width)
        return item, row - row % height + i, column - column % width + j

    def by_rows(item: np.ndarray, row: np.ndarray, column: np.ndarray) -> Points:
        j, i = divmod(row % height * width + column % width, height)
        return item, row - row % height + i, column - column % width + j

    yield by_columns
    if height != width:
        yield by_rows
