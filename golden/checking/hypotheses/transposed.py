"""A matrix, or each tile of it, is read or written in the other major order."""

from collections.abc import Iterator
from functools import partial
from itertools import product

import numpy as np

from golden.checking.case import Case, Fault, Focus
from golden.checking.kernel import Move, Points

SQUARES = (4, 8, 16, 32, 64, 128)


def propose(case: Case, focus: Focus) -> Iterator[Fault]:
    op, arrays = case.kernel.op, case.kernel.arrays
    tiles = {"a": (op.m, op.k), "b": (op.k, op.n), "c": (op.m, op.n)}
    names = [name for name in tiles if name in arrays and arrays[name].size and not (name == "a" and op.sparsity)]
    ways = {name: list(_ways(arrays[name].shape[1:], tiles[name])) for name in names}
    for name in names:
        for tile, move in ways[name]:
            yield Fault(kind="transposed", message=_words(name.upper(), "read", tile), reads={name: move})
    for (a_tile, a_move), (b_tile, b_move) in product(ways.get("a", ()), ways.get("b", ())):
        if a_tile == b_tile:
            message = f"{_words('A', 'read', a_tile)}, and B likewise"
            yield Fault(kind="transposed", message=message, reads={"a": a_move, "b": b_move})
    for tile, move in _ways(case.expected.shape[1:], (op.m, op.n)):
        swapped = ", as when A and B change places in the instruction" * (tile == (op.m, op.n) and op.m == op.n)
        yield Fault(kind="transposed", message=_words("D", "written", tile) + swapped, source=move, least_evidence=16)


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
    return tuple(np.where(is_whole, moved, own) for moved, own in zip(move(*points), points, strict=True))


def _reorderings(height: int, width: int) -> Iterator[Move]:
    """Stored by rows and taken by columns, and the reverse. For a square they are one."""

    def by_columns(item: np.ndarray, row: np.ndarray, column: np.ndarray) -> Points:
        i, j = (
            (column % width, row % height) if height == width else divmod(column % width * height + row % height, width)
        )
        return item, row - row % height + i, column - column % width + j

    def by_rows(item: np.ndarray, row: np.ndarray, column: np.ndarray) -> Points:
        j, i = divmod(row % height * width + column % width, height)
        return item, row - row % height + i, column - column % width + j

    yield from [by_columns, by_rows][: 1 + (height != width)]
