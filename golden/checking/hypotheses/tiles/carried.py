"""An accumulator is not cleared between tiles, or two tiles share one. The errors are then another tile's sums.

Say that tiles 0, 1 and 2 should hold S0, S1 and S2, but hold S0, S0 + S1 and S0 + S1 + S2. What each has gained is
looked up among the other tiles' values, a cell of at most 8 x 8 at a time, which gives the sources [-1, 0, 1]. Their
depths are [0, 1, 2], and they are emulated in that order. Two tiles that are each other's source shared an accumulator.
"""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import product
from typing import Any, Literal, get_args

import numpy as np

from emu.integers import ceil_div
from golden.checking.emulation.float_estimate import before_epilogue, last_scale, values_of
from golden.checking.emulation.kernel import EmulatedKernel, Points, gathered
from golden.checking.emulation.outcome import spacing
from golden.checking.emulation.tilewise import TILE, Derived
from golden.checking.engine.focus import Focus, cell_sums
from golden.checking.engine.investigation import Investigation
from golden.checking.engine.proposals import FaultyResult
from golden.checking.hypotheses.tiles.matching import mark_count, marks, origins, outputs_of, rectangles
from golden.checking.hypotheses.tiles.pooled import Sharing, sharings

# How the other tile's sum comes in: in the place of C, added to C, or added to the finished sum.
Carry = Literal["start", "start and C", "last"]
Emulation = Callable[[np.ndarray], np.ndarray]  # the outputs that are refuted, if only these cells are faulty
SLACK_SAMPLE = 4096


def propose(case: Investigation, focus: Focus) -> Iterator[FaultyResult]:
    epilogue = case.kernel.epilogue
    if not case.gross[focus.probe].any() or epilogue.beta is not None or epilogue.activation:
        return
    distinct = {found.tobytes(): found for found in _sources(case, focus)}
    for found in distinct.values():
        flat = found.ravel()
        cells = np.flatnonzero(flat >= 0)
        mutual = cells[flat[flat[cells]] == cells]
        if len(mutual):
            yield from _sharing_faults(case, found, mutual)
        else:
            yield from _carrying_faults(case, found)


def _sharing_faults(case: Investigation, found: np.ndarray, mutual: np.ndarray) -> Iterator[FaultyResult]:
    message = partial(_words, case, found, mutual, is_shared=True)
    for sharing in sharings(case.kernel):
        yield from _screened(case, partial(_shared, case, found, sharing), mutual, message)


def _carrying_faults(case: Investigation, found: np.ndarray) -> Iterator[FaultyResult]:
    depths = _depths(found.ravel())
    first, later = np.flatnonzero(depths == 1), np.flatnonzero(depths > 1)
    if not len(first):
        return
    message = partial(_words, case, found, first, is_shared=False)
    # A source that is faulty itself may have handed on its faulty sum, or its right one.
    readings = [depths, np.minimum(depths, 1)] if len(later) else [depths]
    for reading, carry in product(readings, get_args(Carry)):
        yield from _screened(case, partial(_carried, case, found, reading, carry), np.r_[first, later], message)


def _screened(
    case: Investigation, emulate: Emulation, cells: np.ndarray, message: Callable[[], str]
) -> Iterator[FaultyResult]:
    """One cell first, since emulating all of them costs as much as the product."""
    grid = tuple(map(ceil_div, case.shape, (1, *case.cell)))
    where = np.ix_(*outputs_of(next(rectangles(cells[:1], grid)), case.cell, case.shape))
    if not emulate(cells[:1])[where].any():
        yield FaultyResult(kind="accumulator", message=message(), refuted=partial(emulate, cells))


def _sources(case: Investigation, focus: Focus) -> list[np.ndarray]:
    """For each cell, the one whose sums it has gained, or -1. The epilogue is undone, as far as it can be."""
    kernel, shape = case.kernel, case.shape
    cells = cell_sums(focus.mask, case.cell) > 0
    if not case.identifies(mark_count(case), cells.size):
        return []

    def own_slack(where: Any) -> np.ndarray:
        theirs = case.theirs[where]
        slack = case.tolerance[where] + spacing(theirs, kernel.output) + spacing(theirs, kernel.op.d.format)
        return np.asarray(2 * slack / np.abs(last_scale(kernel, where)))

    slack = marks(Derived(shape, own_slack), case.cell)
    sample = slack.ravel()[:: 1 + slack.size // SLACK_SAMPLE]
    slack += np.median(np.nan_to_num(sample))  # for the source's own error, wherever it is
    found = (origins(wanted, known, slack, cells) for wanted, known in _lookups(case))
    return sorted((each for each in found if each is not None), key=lambda each: int((each < 0).sum()))


def _lookups(case: Investigation) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The marks to look for, and those to look among."""
    kernel, c = case.kernel, case.kernel.arrays.get("c")
    ours, theirs = (marks(before_epilogue(kernel, x), case.cell) for x in (case.ours, case.theirs))
    yield theirs - ours, theirs
    yield theirs - ours, ours
    yield theirs, theirs
    if c is not None:  # which the carried sum may have displaced, or may lack
        c_marks = partial(marks, Derived(c.shape, lambda where: values_of(c[where], kernel.c_format, ours.dtype)))
        yield theirs - ours + c_marks(case.cell), theirs
        yield theirs - ours + c_marks(case.cell), ours
        yield theirs - ours, ours - c_marks(case.cell)


def _depths(sources: np.ndarray) -> np.ndarray:
    """How many cells came before each. 0 for a cell on a loop, which no kernel could have computed."""
    depths, above = (sources >= 0).astype(np.int64), sources.copy()
    for _ in range(len(sources).bit_length()):  # each turn doubles how far up `above` points
        has = above >= 0
        depths[has] += depths[above[has]]
        above[has] = above[above[has]]
    return np.where(above >= 0, 0, depths)


def _moves(case: Investigation, found: np.ndarray, cells: np.ndarray) -> Iterator[tuple[Points, Points]]:
    """Rectangles of outputs among these cells, each with its source's."""
    offsets = np.subtract(np.unravel_index(found.ravel()[cells], found.shape), np.unravel_index(cells, found.shape))
    # One number for each offset, so that cells that moved alike can be grouped.
    keys = np.ravel_multi_index(tuple(offsets + np.array(found.shape)[:, None]), [2 * size for size in found.shape])
    for at in np.sort(np.unique(keys, return_index=True)[1]):
        for rectangle in rectangles(cells[keys == keys[at]], found.shape):
            own = outputs_of(rectangle, case.cell, case.shape)
            yield own, tuple(x + by * size for x, by, size in zip(own, offsets[:, at], (1, *case.cell), strict=True))


def _small_moves(case: Investigation, found: np.ndarray, cells: np.ndarray) -> Iterator[tuple[Points, Points]]:
    """The same, cut into bands that take little memory."""
    for own, source in _moves(case, found, cells):
        height = max(1, TILE // len(own[2]))
        for band in (slice(row, row + height) for row in range(0, len(own[1]), height)):
            yield (own[0], own[1][band], own[2]), (source[0], source[1][band], source[2])


class _CellSums:
    """The sums of some cells, indexed by items, rows and columns of the result. Past its edges they are zero."""

    def __init__(self, case: Investigation, grid: tuple[int, ...], cells: np.ndarray) -> None:
        self._cell, self._grid, self._cells = case.cell, grid, np.sort(cells)
        self._sums = np.zeros((len(cells), *case.cell), case.kernel.op.d.format.dtype)

    def _places(self, lines: Points) -> Points:
        items, rows, columns = np.ix_(*lines)
        (down, row), (across, column) = divmod(rows, self._cell[0]), divmod(columns, self._cell[1])
        return np.searchsorted(self._cells, np.ravel_multi_index((items, down, across), self._grid)), row, column

    def __getitem__(self, lines: Points) -> np.ndarray:
        return np.asarray(self._sums[self._places(lines)])

    def __setitem__(self, lines: Points, sums: np.ndarray) -> None:
        self._sums[self._places(lines)] = sums


def _inside(case: Investigation, where: Points) -> Points:
    return tuple(np.minimum(index, size - 1) for index, size in zip(where, case.shape, strict=True))


def _carried(case: Investigation, found: np.ndarray, depths: np.ndarray, carry: Carry, cells: np.ndarray) -> np.ndarray:
    kernel, refuted = case.kernel, case.wrong.copy()
    cells = cells[np.argsort(depths[cells], kind="stable")]
    levels = np.split(cells, np.flatnonzero(np.diff(depths[cells])) + 1)
    earlier: _CellSums | None = None
    for level in levels:
        sums = None if level is levels[-1] else _CellSums(case, found.shape, level)
        for own, source in _small_moves(case, found, level):
            tile, where = kernel.cut(*own), np.ix_(*own)
            total = _sums_after(tile, _right_sums(case, source) if earlier is None else earlier[source], carry)
            refuted[where] = ~case.outcome[where].agrees(tile.finish(total.astype(kernel.plain_sum_format.dtype)))
            if sums is not None:
                sums[own] = total
        earlier = sums
    return refuted


def _right_sums(case: Investigation, where: Points) -> np.ndarray:
    """What these items, rows and columns should hold before the epilogue, with zeros past the edges."""
    kernel, places = case.kernel, _inside(case, where)
    if kernel.has_scales_or_bias or kernel.output != kernel.op.d.format:
        sums = kernel.cut(*places).bare().compute_all()
    else:
        sums = case.expected[np.ix_(*places)]
    kept = (np.where(x == y, np.arange(len(x)), -1) for x, y in zip(where, places, strict=True))
    return gathered(sums, np.ix_(*kept))


def _sums_after(tile: EmulatedKernel, carried: np.ndarray, carry: Carry) -> np.ndarray:
    if carry == "last":
        wide = tile.plain_sum_format.dtype
        return np.asarray((tile.bare().compute_all().astype(wide) + carried.astype(wide)).astype(carried.dtype))
    if carry == "start and C" and "c" in tile.arrays:
        carried = carried + tile.arrays["c"].view(carried.dtype)
    return tile.holding(c=carried.view(tile.op.d.format.bits_dtype)).bare().compute_all()


def _shared(case: Investigation, found: np.ndarray, sharing: Sharing, cells: np.ndarray) -> np.ndarray:
    refuted = case.wrong.copy()
    for own, source in _small_moves(case, found, cells):
        pair = [case.kernel.cut(*own), case.kernel.cut(*_inside(case, source))]
        is_second = [index[0] for index in own] > [index[0] for index in source]
        where, total = np.ix_(*own), sharing.total(pair[::-1] if is_second else pair)
        refuted[where] = ~case.outcome[where].agrees(pair[0].finish(total))
    return refuted


def _words(case: Investigation, found: np.ndarray, cells: np.ndarray, is_shared: bool) -> str:
    """Names the first tile: the block of cells at the start that share one offset, up to where its source begins."""
    own, source = next(_moves(case, found, cells))
    for axis in (1, 2):
        gaps = np.r_[np.diff(own[axis]) > 1, True]
        length = min(int(gaps.argmax()) + 1, abs(int(source[axis][0] - own[axis][0])) or len(gaps))
        own, source = ((*each[:axis], each[axis][:length], *each[axis + 1 :]) for each in (own, source))
    here, there = f"The tile at {case.place(own)}", f"the tile at {case.place(_inside(case, source))}"
    named_cells = ceil_div(len(own[1]), case.cell[0]) * ceil_div(len(own[2]), case.cell[1])
    if is_shared:
        words = f"{here} shared one accumulator with {there}, so both hold the sum of the two"
        named_cells *= 2
    else:
        words = f"{here} started from the finished sums of {there}: the accumulator was not cleared"
    if (found >= 0).sum() > named_cells:
        words += ". Other tiles did likewise"
    return words
