"""The right values stand in the wrong places. Each way of inferring the map suits another sort of fault."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache, partial
from itertools import chain

import numpy as np

from golden.checking import wording
from golden.checking.emulation.float_estimate import last_scale
from golden.checking.emulation.kernel import Move, Points, gathered, moved
from golden.checking.emulation.outcome import spacing
from golden.checking.engine.investigation import Focus, Investigation, cell_sums
from golden.checking.engine.proposals import ChangedKernel
from golden.checking.hypotheses.tiles.matching import mark_count, marks, nearest, origins
from golden.checking.index_maps.index_bits import crossing

WITNESSES = 16  # values that identify a row, or a place in a tile


def propose(case: Investigation, focus: Focus) -> Iterator[ChangedKernel]:
    if case.gross[focus.probe].any():
        for infer in (_along_axes, _within_tiles, _whole_cells, _leading_dimension, _by_rank):
            yield from infer(case, focus)
        if case.kernel.bare().arrays.keys() != case.kernel.arrays.keys():
            yield from _before_epilogue(case, focus)


class _Sums(Investigation):
    """The same case with the epilogue undone, as far as it can be."""

    def as_real(self, values: np.ndarray) -> np.ndarray:
        return np.asarray((super().as_real(values) - self.kernel.arrays.get("bias", 0)) / last_scale(self.kernel))


def _before_epilogue(case: Investigation, focus: Focus) -> Iterator[ChangedKernel]:
    """The sums are misplaced, and then get the scales and bias of the places where they land."""
    kernel = case.kernel
    sums = _Sums(kernel=kernel, outcome=case.outcome, expected=case.expected, batch=case.batch)
    slack = (case.tolerance + spacing(case.theirs, kernel.output)) / np.abs(last_scale(kernel))
    vars(sums)["tolerance"] = slack + np.median(slack[focus.probe])
    raw = cache(lambda: kernel.bare().compute_all().astype(kernel.plain_sum_format.dtype))

    def result(move: Move) -> np.ndarray:
        return kernel.finish(moved(raw(), move))

    for fault in chain(_along_axes(sums, focus), _within_tiles(sums, focus), _whole_cells(sums, focus)):
        assert fault.source
        message = f"{fault.words}, before the epilogue"
        yield replace(fault, message=message, source=None, result=cache(partial(result, fault.source)))


def _fault(
    case: Investigation, focus: Focus, move: Move, anchors: Points | None = None, least_evidence: int = 40
) -> ChangedKernel:
    message = partial(_words, case, focus, move, anchors)
    return ChangedKernel(
        kind="permuted", message=message, source=move, anchors=anchors, least_evidence=least_evidence, is_fallback=True
    )


def _is_sure(case: Investigation, table: np.ndarray, witnesses: int) -> bool:
    return len(np.unique(table)) == len(table) or case.identifies(witnesses, len(table))


def _along_axes(case: Investigation, focus: Focus) -> Iterator[ChangedKernel]:
    """Whole items, rows or columns have moved; or rows and columns both."""
    shape, probe = case.wrong.shape, focus.probe
    for axis in (each for each in (1, 2, 0) if shape[each] > 1):
        others = np.unique(np.delete(probe, axis, axis=0), axis=1)[:, ::-1][:, :WITNESSES]
        views = (np.moveaxis(x, axis, 0)[:, others[0], others[1]] for x in (case.theirs, case.ours, case.tolerance))
        table = nearest(*views)
        if table is not None and _is_sure(case, table, others.shape[1]):
            yield _fault(case, focus, partial(_by_tables, {axis: table}))
    item, rows, columns = probe[0][0], *focus.span[1:]
    if min(len(rows), len(columns)) > 1:
        theirs, ours = case.theirs[item], case.ours[item]
        some = rows[:: max(1, len(rows) // 4)][:4]
        slack = 2 * case.tolerance[item].max(axis=1, keepdims=True)
        extremes = [np.stack([x.max(axis=1), x.min(axis=1)], axis=1) for x in (theirs[some], ours)]
        if not (np.abs(extremes[0][:, None] - extremes[1]) <= slack).all(axis=2).any(axis=1).all():
            return
        # A row's values in sorted order do not depend on where its columns went.
        ranks = np.unique(np.linspace(0, shape[2] - 1, 2 * WITNESSES).astype(int))
        row_table = nearest(np.sort(theirs)[:, ranks], np.sort(ours)[:, ranks], slack)
        if row_table is not None:
            some = rows[:: max(1, len(rows) // WITNESSES)]
            table = nearest(theirs[some].T, ours[row_table[some]].T, case.tolerance[item, some].T)
            if table is not None and _is_sure(case, table, len(some)):
                yield _fault(case, focus, partial(_by_tables, {1: row_table, 2: table}))


def _by_tables(tables: dict[int, np.ndarray], *points: np.ndarray) -> Points:
    return tuple(tables[axis][index] if axis in tables else index for axis, index in enumerate(points))


def _within_tiles(case: Investigation, focus: Focus) -> Iterator[ChangedKernel]:
    """Every tile is shuffled alike, as a wrong lane map does."""
    op, (_, rows, columns) = case.kernel.op, case.wrong.shape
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


def _whole_cells(case: Investigation, focus: Focus) -> Iterator[ChangedKernel]:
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


def _leading_dimension(case: Investigation, focus: Focus) -> Iterator[ChangedKernel]:
    """Rows are stored further apart, or closer together, than they are read."""
    item, (_, rows, columns) = focus.probe[0][0], case.wrong.shape
    if rows < 2 or columns < 4:
        return
    flat = case.theirs[item].ravel()[: 8 * max(rows, columns)]
    starts = np.arange(1, len(flat) - 3)
    for at in range(4):
        starts = starts[np.abs(flat[starts + at] - case.ours[item, 1, at]) <= case.tolerance[item, 1, at]]
    for stride in starts[starts != columns][:1].tolist():

        def move(item: np.ndarray, row: np.ndarray, column: np.ndarray, stride: int = stride) -> Points:
            flat = row.astype(np.int64) * columns + column
            source = np.minimum(flat // stride, rows - 1)
            return item, source, flat - source * stride

        message = f"D was written with a leading dimension of {stride}, but is read with {columns}"
        yield ChangedKernel(kind="permuted", message=message, source=move)


def _by_rank(case: Investigation, focus: Focus) -> Iterator[ChangedKernel]:
    """Any shuffle at all: the wrong outputs, sorted, are the values that belong there, sorted."""
    if np.median(np.abs(case.residual[focus.probe])) < np.std(case.ours[focus.probe]) / 5:
        return  # values that are only a little off also sort alike
    if focus.is_all and np.count_nonzero(case.wrong) > len(focus.places):
        yield from _by_rank(case, Focus(case.wrong))  # a value may also have landed on one that is close to it
    theirs, ours = (np.nan_to_num(x[focus.mask]) for x in (case.theirs, case.ours))
    slack = 2 * float(case.tolerance[focus.probe].max())
    if len(ours) < 2 or max(abs(theirs.max() - ours.max()), abs(theirs.min() - ours.min())) > 8 * slack:
        return
    in_order = np.sort(ours)
    if np.mean(np.abs(np.sort(theirs) - in_order) <= slack) < 0.99:
        return
    places, sources = (focus.places[np.argsort(x)] for x in (theirs, ours))
    table = np.arange(case.wrong.size)
    table[places] = sources
    gaps = np.diff(in_order, prepend=-np.inf, append=np.inf)
    gaps = np.minimum(gaps[:-1], gaps[1:])
    alone = np.flatnonzero(gaps > 0)
    alone = alone[np.argsort(-gaps[alone])[:256]] if len(alone) else np.arange(1)

    def move(*points: np.ndarray) -> Points:
        return np.unravel_index(table.reshape(case.wrong.shape)[points], case.wrong.shape)

    yield _fault(case, focus, move, np.unravel_index(places[alone], case.wrong.shape), least_evidence=16)


def _words(case: Investigation, focus: Focus, move: Move, anchors: Points | None) -> str:
    names = (case.unit, "row", "column")
    for places in _trial_places(case, focus, anchors):
        sources = tuple(np.broadcast_arrays(*move(*places)))
        sure = ~(np.abs(case.theirs[places] - gathered(case.ours, sources)) > 2 * case.tolerance[places])
        places, sources = (tuple(index[sure] for index in each) for each in (places, sources))
        clause = crossing(dict(zip(names, places, strict=True)), dict(zip(names, sources, strict=True)))
        in_lanes = _in_lanes(case, places, sources)
        if clause or in_lanes:
            both = f"{clause} (in D's registers, {in_lanes})" if clause and in_lanes else clause
            return f"The right values are in the wrong places: {both or f'in the registers of D, {in_lanes}'}"
    return f"The right values are in the wrong places: {_examples(case, focus, move)}"


def _trial_places(case: Investigation, focus: Focus, anchors: Points | None) -> Iterator[Points]:
    """A rule must hold at the wrong outputs. Those alone fit several rules, so right ones around them are added."""
    wrong, anywhere = focus.sample(1024), case.anywhere(1024)
    if anchors and len(anchors[0]) >= 16:
        yield anchors
    # Past the last power of two, a rule may ask for an index that does not exist.
    inside = [index % (1 << (size.bit_length() - 1)) for index, size in zip(anywhere, case.wrong.shape, strict=True)]
    for right in (anywhere, inside):
        yield tuple(np.r_[x, y] for x, y in zip(wrong, right, strict=True))


def _in_lanes(case: Investigation, places: Points, sources: Points) -> str | None:
    """The same, as the lane map that the kernel stored with, if nothing left its instruction's tile."""
    d = case.kernel.op.d
    tile = (1, *d.shape[-2:])
    if not d.layout or any((x // size != y // size).any() for x, y, size in zip(places, sources, tile, strict=True)):
        return None
    ours, theirs = (d.sources[0, row % tile[1], column % tile[2]].T for _, row, column in (places, sources))
    return crossing(dict(zip(("lane", "slot"), ours, strict=True)), dict(zip(("lane", "slot"), theirs, strict=True)))


def _examples(case: Investigation, focus: Focus, move: Move) -> str:
    places = np.unravel_index(focus.places[: 1 << 18], case.wrong.shape)
    offsets = np.array(np.broadcast_arrays(*move(*places))) - places
    examples: list[str] = []
    left = offsets.any(axis=0)
    while left.any() and len(examples) < 3:
        offset = offsets[:, left.argmax(), None]
        alike = (offsets == offset).all(axis=0)
        here = np.array(places)[:, alike]
        here = here if all(len(wording.ranges(index)) == 1 for index in here) else here[:, :1]
        examples.append(f"at {case.place(here)} stands what belongs at {case.place(here + offset)}")
        left &= ~alike
    return "; ".join(examples) + "; and so on" * bool(left.any())
