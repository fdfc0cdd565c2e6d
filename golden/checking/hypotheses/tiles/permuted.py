"""The right values stand in the wrong places. Each way of inferring the map suits another sort of fault."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from emu.integers import ceil_div
from golden.checking.emulation.float_estimate import before_epilogue, last_scale
from golden.checking.emulation.kernel import Move, Points, gathered
from golden.checking.emulation.outcome import spacing
from golden.checking.emulation.tilewise import Derived, tiles
from golden.checking.engine.focus import Focus, cell_sums
from golden.checking.engine.investigation import Investigation
from golden.checking.engine.proposals import USUAL_EVIDENCE, FaultyResult, Misplacement, Proposal
from golden.checking.hypotheses.tiles.matching import mark_count, marks, nearest, origins
from golden.checking.hypotheses.tiles.misplacement_words import misplacement_words
from golden.checking.hypotheses.tiles.moved_sums import moved_sums

WITNESSES = 16  # values that identify a row, or a place in a tile
TRIAL_ROWS = 4  # whose largest and smallest values must be found before every row is sorted
LONGEST_STRIDE = 8  # times the longer side of D
MOST_ANCHORS = 256
MOST_RANKED = 1 << 20  # wrong outputs that are sorted, which takes some 40 bytes for each
RANK_EVIDENCE = 16  # bits: that the sorted values agree at all is already unlikely


def propose(case: Investigation, focus: Focus) -> Iterator[Proposal]:
    if not case.gross[focus.probe].any():
        return
    for infer in (_along_one_axis, _along_both_axes, _within_tiles, _whole_cells, _leading_dimension, _by_rank):
        yield from infer(case, focus)
    if case.kernel.has_scales_or_bias:
        yield from _before_epilogue(case, focus)


@dataclass(frozen=True, kw_only=True, eq=False)
class _Sums(Investigation):
    """The same case with the epilogue undone, as far as it can be."""

    slack: Derived

    @property
    def tolerance(self) -> Derived:
        return self.slack

    @property
    def ours(self) -> Derived:
        return before_epilogue(self.kernel, super().ours)

    @property
    def theirs(self) -> Derived:
        return before_epilogue(self.kernel, super().theirs)


def _before_epilogue(case: Investigation, focus: Focus) -> Iterator[FaultyResult]:
    """The sums are misplaced, and then get the scales and bias of the places where they land."""
    kernel = case.kernel

    def own_slack(where: Any) -> np.ndarray:
        slack = case.tolerance[where] + spacing(case.theirs[where], kernel.output)
        return np.asarray(slack / np.abs(last_scale(kernel, where)))

    at_source = np.median(own_slack(focus.probe))  # its own error, wherever it is
    slack = Derived(kernel.shape, lambda where: own_slack(where) + at_source)
    sums = _Sums(kernel=kernel, outcome=case.outcome, reference=case.reference, batch=case.batch, slack=slack)
    for infer in (_along_one_axis, _along_both_axes, _within_tiles, _whole_cells):
        for fault in infer(sums, focus):
            fields = {"kind": "permuted", "message": f"{fault.words}, before the epilogue", "is_fallback": True}
            yield from moved_sums(case, focus, lambda lines: kernel.bare().cut(*lines), fault.source, **fields)


def _fault(
    case: Investigation, focus: Focus, move: Move, anchors: Points | None = None, least_evidence: int = USUAL_EVIDENCE
) -> Misplacement:
    message = partial(misplacement_words, case, focus, move, anchors)
    return Misplacement(
        kind="permuted", message=message, source=move, anchors=anchors, least_evidence=least_evidence, is_fallback=True
    )


def _is_sure(case: Investigation, table: np.ndarray, witnesses: int) -> bool:
    """A table that is a permutation is no accident. Any other needs enough values behind each entry."""
    return len(np.unique(table)) == len(table) or case.identifies(witnesses, len(table))


def _along_one_axis(case: Investigation, focus: Focus) -> Iterator[Misplacement]:
    """Whole items, rows or columns have moved."""
    shape, probe = case.shape, focus.probe
    for axis in (each for each in (1, 2, 0) if shape[each] > 1):
        # Each line along this axis is known by its values at a few places on the other two.
        others = np.unique(np.delete(probe, axis, axis=0), axis=1)[:, ::-1][:, :WITNESSES]
        places = (*others[:axis], np.arange(shape[axis])[:, None], *others[axis:])
        table = nearest(case.theirs[places], case.ours[places], case.tolerance[places])
        if table is not None and _is_sure(case, table, others.shape[1]):
            yield _fault(case, focus, partial(_by_tables, {axis: table}))


def _along_both_axes(case: Investigation, focus: Focus) -> Iterator[Misplacement]:
    """Rows and columns have both moved. A row's values in sorted order do not depend on where its columns went."""
    item, (_, rows, columns) = focus.probe[0][0], focus.span
    if min(len(rows), len(columns)) < 2:
        return
    trial = rows[:: max(1, len(rows) // TRIAL_ROWS)][:TRIAL_ROWS]
    bands = [lines for _, lines, some in tiles((1, *case.shape[1:])) if not some.start]
    slack = 2 * case.tolerance[item, :, columns[:: max(1, len(columns) // WITNESSES)]].max(axis=0)[:, None]
    extremes = np.concatenate([_extremes(case.ours[item, lines]) for lines in bands])
    is_match = (np.abs(_extremes(case.theirs[item, trial])[:, None] - extremes) <= 2 * slack).all(axis=2)
    if not is_match.any(axis=1).all():
        return
    ranks = np.unique(np.linspace(0, case.shape[2] - 1, 2 * WITNESSES).astype(int))
    theirs, ours = (
        np.concatenate([np.sort(x[item, lines])[:, ranks] for lines in bands]) for x in (case.theirs, case.ours)
    )
    row_table = nearest(theirs, ours, 2 * slack)
    if row_table is None:
        return
    some = rows[:: max(1, len(rows) // WITNESSES)]
    column_table = nearest(case.theirs[item, some].T, case.ours[item, row_table[some]].T, case.tolerance[item, some].T)
    if column_table is not None and _is_sure(case, column_table, len(some)):
        yield _fault(case, focus, partial(_by_tables, {1: row_table, 2: column_table}))


def _extremes(rows: np.ndarray) -> np.ndarray:
    return np.stack([rows.max(axis=1), rows.min(axis=1)], axis=1)


def _by_tables(tables: dict[int, np.ndarray], *points: np.ndarray) -> Points:
    return tuple(tables[axis][index] if axis in tables else index for axis, index in enumerate(points))


def _within_tiles(case: Investigation, focus: Focus) -> Iterator[Misplacement]:
    """Every tile is shuffled alike, as a wrong lane map does."""
    op, (_, rows, columns) = case.kernel.op, case.shape
    item, row, column = focus.sample(4 * WITNESSES)
    for height, width in dict.fromkeys([(op.m, op.n), (16, 16), (32, 32), (64, 64)]):
        if height >= 2 * rows and width >= 2 * columns and (height, width) != (op.m, op.n):
            break
        corners = np.unique([item, row - row % height, column - column % width], axis=1)
        whole = (corners[1] + height <= rows) & (corners[2] + width <= columns)
        corners = (corners[:, whole] if whole.any() else corners[:, :1])[:, :WITNESSES]
        i, j = np.divmod(np.arange(height * width)[:, None], width)
        places = (corners[0], corners[1] + i, corners[2] + j)
        table = nearest(*(gathered(x, places) for x in (case.theirs, case.ours, case.tolerance)))
        if table is not None and _is_sure(case, table, corners.shape[1]):
            yield _fault(case, focus, partial(_by_tile, *np.divmod(table.reshape(height, width), width)))


def _by_tile(rows: np.ndarray, columns: np.ndarray, item: np.ndarray, row: np.ndarray, column: np.ndarray) -> Points:
    i, j = row % rows.shape[0], column % rows.shape[1]
    return item, row - i + rows[i, j], column - j + columns[i, j]


def _whole_cells(case: Investigation, focus: Focus) -> Iterator[Misplacement]:
    """Tiles are stored in each other's places."""
    cells = cell_sums(focus.mask, case.cell) > 0
    wanted, known, slack = (marks(x, case.cell) for x in (case.theirs, case.ours, case.tolerance))
    found = origins(wanted, known, 2 * slack, cells) if case.identifies(mark_count(case), cells.size) else None
    if found is not None:
        own = np.arange(found.size).reshape(found.shape)
        yield _fault(case, focus, partial(_by_cell, np.where(found < 0, own, found), case.cell))


def _by_cell(found: np.ndarray, cell: tuple[int, int], item: np.ndarray, row: np.ndarray, column: np.ndarray) -> Points:
    at = item, row // cell[0], column // cell[1]
    items, rows, columns = (index.astype(np.int32) for index in np.unravel_index(found, found.shape))
    return items[at], rows[at] * cell[0] + row % cell[0], columns[at] * cell[1] + column % cell[1]


def _leading_dimension(case: Investigation, focus: Focus) -> Iterator[Misplacement]:
    """Rows are stored further apart, or closer together, than they are read."""
    item, (_, rows, columns) = focus.probe[0][0], case.shape
    if rows < 2 or columns < 4:
        return
    # The stride is where in memory the first four values of row 1 turn up.
    flat = case.theirs[item, : ceil_div(LONGEST_STRIDE * max(rows, columns), columns)].ravel()
    starts = np.arange(1, len(flat) - 3)
    ours, slack = case.ours[item, 1, :4], case.tolerance[item, 1, :4]
    for at in range(4):
        starts = starts[np.abs(flat[starts + at] - ours[at]) <= slack[at]]
    strides = starts[starts != columns]
    if len(strides):
        stride = int(strides[0])
        message = f"D was written with a leading dimension of {stride}, but is read with {columns}"
        yield Misplacement(kind="permuted", message=message, source=partial(_by_stride, stride, rows, columns))


def _by_stride(stride: int, rows: int, columns: int, item: np.ndarray, row: np.ndarray, column: np.ndarray) -> Points:
    flat = row.astype(np.int64) * columns + column
    source_row = np.minimum(flat // stride, rows - 1)
    return item, source_row, flat - source_row * stride


def _by_rank(case: Investigation, focus: Focus) -> Iterator[Misplacement]:
    """Any shuffle at all: the wrong outputs, sorted, are the values that belong there, sorted."""
    if np.median(np.abs(case.residual[focus.probe])) < np.std(case.ours[focus.probe]) / 5:
        return  # values that are only a little off also sort alike
    if focus.is_all and np.count_nonzero(case.wrong) > focus.count:
        yield from _by_rank(case, Focus(case.wrong))  # a value may also have landed on one that is close to it
    if focus.count > max(MOST_RANKED, focus.mask.size // 32):
        return
    theirs, ours = (np.nan_to_num(x[focus.mask]) for x in (case.theirs, case.ours))
    slack = 2 * float(case.tolerance[focus.probe].max())
    if len(ours) < 2 or max(abs(theirs.max() - ours.max()), abs(theirs.min() - ours.min())) > 8 * slack:
        return
    in_order = np.sort(ours)
    if np.mean(np.abs(np.sort(theirs) - in_order) <= slack) < 0.99:
        return
    wrong = np.flatnonzero(focus.mask)
    places, sources = wrong[np.argsort(theirs)], np.empty_like(wrong)
    sources[np.argsort(theirs)] = wrong[np.argsort(ours)]
    # Values that are close to each other may have sorted either way. The loneliest are the anchors.
    gaps = np.diff(in_order, prepend=-np.inf, append=np.inf)
    gaps = np.minimum(gaps[:-1], gaps[1:])
    alone = np.flatnonzero(gaps > 0)
    alone = alone[np.argsort(-gaps[alone])[:MOST_ANCHORS]] if len(alone) else np.arange(1)

    def move(*points: np.ndarray) -> Points:
        flat = np.ravel_multi_index(points, case.shape)
        at = np.searchsorted(wrong, flat).clip(max=len(wrong) - 1)
        return np.unravel_index(np.where(wrong[at] == flat, sources[at], flat), case.shape)

    yield _fault(case, focus, move, np.unravel_index(places[alone], case.shape), least_evidence=RANK_EVIDENCE)
