"""An accumulator is not cleared between tiles, or two tiles share one. The errors are then another tile's sums."""

from collections.abc import Callable, Iterator
from functools import cache, partial
from itertools import product

import numpy as np

from golden.checking.emulation.float_estimate import last_scale, values_of
from golden.checking.emulation.kernel import Points, gathered
from golden.checking.emulation.outcome import spacing
from golden.checking.engine.investigation import Focus, Investigation, cell_sums
from golden.checking.engine.proposals import ChangedKernel
from golden.checking.hypotheses.tiles.matching import mark_count, marks, origins, outputs_of, rectangles
from golden.checking.hypotheses.tiles.pooled import Sharing, sharings

STYLES = ("start", "start and C", "last")  # how the other tile's sum comes in
SHARED = ("shared one accumulator with", ", so both hold the sum of the two")
CARRIED = ("started from the finished sums of", ": the accumulator was not cleared")
Emulation = Callable[[np.ndarray], np.ndarray]  # the whole result, if only these cells were faulty


def propose(case: Investigation, focus: Focus) -> Iterator[ChangedKernel]:
    seen = set()
    for found in _sources(case, focus) if case.gross[focus.probe].any() else ():
        if found.tobytes() in seen:
            continue
        seen.add(found.tobytes())
        flat = found.ravel()
        cells = np.flatnonzero(flat >= 0)
        mutual = cells[flat[flat[cells]] == cells]
        if len(mutual):
            for sharing in sharings(case.kernel):
                emulate = partial(_shared, case, found, sharing)
                yield from _screened(case, emulate, mutual, partial(_words, case, found, mutual, *SHARED))
            continue
        depths = _depths(flat)
        first = np.flatnonzero(depths == 1)
        for chained, style in product((True, False)[: 1 + (depths.max() > 1)], STYLES) if len(first) else ():
            message = partial(_words, case, found, first, *CARRIED)
            emulate = partial(_carried, case, found, depths if chained else np.minimum(depths, 1), style)
            yield from _screened(case, emulate, np.r_[first, np.flatnonzero(depths > 1)], message)


def _screened(
    case: Investigation, emulate: Emulation, cells: np.ndarray, message: Callable[[], str]
) -> Iterator[ChangedKernel]:
    """One cell first, since emulating all of them costs as much as the product."""
    grid = (len(case.wrong), *(-(-size // side) for size, side in zip(case.wrong.shape[1:], case.cell, strict=True)))
    where = np.ix_(*outputs_of(next(rectangles(cells[:1], grid)), case.cell, case.wrong.shape))
    if case.outcome[where].agrees(emulate(cells[:1])[where]).all():
        yield ChangedKernel(kind="accumulator", message=message(), result=cache(partial(emulate, cells)))


def _sources(case: Investigation, focus: Focus) -> Iterator[np.ndarray]:
    """For each cell, the one whose sums it has gained, or -1. The epilogue is undone, as far as it can be."""
    kernel, shape = case.kernel, case.wrong.shape
    scale, bias = (
        marks(np.broadcast_to(x, shape), case.cell) for x in (last_scale(kernel), kernel.arrays.get("bias", 0))
    )
    ours, theirs, slack = (marks(x, case.cell) for x in (case.ours, case.theirs, case.tolerance))
    slack = 2 * (slack + spacing(theirs, kernel.output) + spacing(theirs, kernel.op.d.format)) / np.abs(scale)
    slack = slack + np.median(np.nan_to_num(slack.ravel()[:: 1 + slack.size // 4096]))
    ours, theirs = (ours - bias) / scale, (theirs - bias) / scale
    tries = [(theirs - ours, theirs), (theirs - ours, ours), (theirs, theirs)]
    if "c" in kernel.arrays:
        c = marks(values_of(kernel.arrays["c"], kernel.op.c.format, np.float64), case.cell)
        tries += [(theirs - ours + c, theirs), (theirs - ours + c, ours), (theirs - ours, ours - c)]
    cells = cell_sums(focus.mask, case.cell) > 0
    tries = tries if case.identifies(mark_count(case), cells.size) else []
    found = (origins(gained, known, slack, cells) for gained, known in tries)
    return iter(sorted((each for each in found if each is not None), key=lambda each: int((each < 0).sum())))


def _depths(sources: np.ndarray) -> np.ndarray:
    """How many cells came before each. 0 for a cell on a loop, which no kernel could have computed."""
    depths, above = (sources >= 0).astype(np.int64), sources.copy()
    for _ in range(len(sources).bit_length()):
        has = above >= 0
        depths[has] += depths[above[has]]
        above[has] = above[above[has]]
    return np.where(above >= 0, 0, depths)


def _moves(case: Investigation, found: np.ndarray, cells: np.ndarray) -> Iterator[tuple[Points, Points]]:
    """Rectangles of outputs among these cells, each with its source's."""
    offsets = np.subtract(np.unravel_index(found.ravel()[cells], found.shape), np.unravel_index(cells, found.shape))
    keys = np.ravel_multi_index(tuple(offsets + np.array(found.shape)[:, None]), [2 * size for size in found.shape])
    for at in np.sort(np.unique(keys, return_index=True)[1]):
        for rectangle in rectangles(cells[keys == keys[at]], found.shape):
            own = outputs_of(rectangle, case.cell, case.wrong.shape)
            yield own, tuple(x + by * size for x, by, size in zip(own, offsets[:, at], (1, *case.cell), strict=True))


def _inside(case: Investigation, where: Points) -> Points:
    return tuple(np.minimum(index, size - 1) for index, size in zip(where, case.wrong.shape, strict=True))


def _carried(case: Investigation, found: np.ndarray, depths: np.ndarray, style: str, cells: np.ndarray) -> np.ndarray:
    kernel, accumulator = case.kernel, case.kernel.op.d.format
    result, sums = case.expected.copy(), np.zeros(case.wrong.shape, accumulator.dtype)
    wide, is_raw = (
        kernel.plain_sum_format.dtype,
        kernel.bare().arrays.keys() == kernel.arrays.keys() and kernel.output == accumulator,
    )
    cells = cells[np.argsort(depths[cells], kind="stable")]
    for level in np.split(cells, np.flatnonzero(np.diff(depths[cells])) + 1):
        for own, source in _moves(case, found, level):
            if depths[level[0]] > 1:
                start = gathered(sums, np.ix_(*source))
            else:
                places = _inside(case, source)
                start = case.expected[np.ix_(*places)] if is_raw else kernel.cut(*places).bare().compute_all()
                start = gathered(
                    start,
                    np.ix_(*(np.where(x == y, np.arange(len(x)), -1) for x, y in zip(source, places, strict=True))),
                )
            tile = kernel.cut(*own)
            if style == "last":
                total = (tile.bare().compute_all().astype(wide) + start.astype(wide)).astype(start.dtype)
            else:
                if style != "start" and "c" in tile.arrays:
                    start = start + tile.arrays["c"].view(start.dtype)
                total = tile.holding(c=start.view(accumulator.bits_dtype)).bare().compute_all()
            sums[np.ix_(*own)], result[np.ix_(*own)] = total, tile.finish(total.astype(wide))
    return result


def _shared(case: Investigation, found: np.ndarray, sharing: Sharing, cells: np.ndarray) -> np.ndarray:
    result = case.expected.copy()
    for own, source in _moves(case, found, cells):
        pair = [case.kernel.cut(*own), case.kernel.cut(*_inside(case, source))]
        is_second = [index[0] for index in own] > [index[0] for index in source]
        result[np.ix_(*own)] = pair[0].finish(sharing.total(pair[::-1] if is_second else pair))
    return result


def _words(case: Investigation, found: np.ndarray, cells: np.ndarray, verb: str, ending: str) -> str:
    """Names the first tile: the block of cells at the start that share one offset, up to where its source begins."""
    own, source = next(_moves(case, found, cells))
    for axis in (1, 2):
        gaps = np.r_[np.diff(own[axis]) > 1, True]
        length = min(int(gaps.argmax()) + 1, abs(int(source[axis][0] - own[axis][0])) or len(gaps))
        own, source = ((*each[:axis], each[axis][:length], *each[axis + 1 :]) for each in (own, source))
    named = np.prod([-(-len(index) // size) for index, size in zip(own[1:], case.cell, strict=True)])
    more = ". Other tiles did likewise" * bool((found >= 0).sum() > named * (1 + (verb == SHARED[0])))
    return f"The tile at {case.place(own)} {verb} the tile at {case.place(_inside(case, source))}{ending}{more}"
