"""Finding which known values some observed ones are, by looking and not from a list of likely answers.

One value may turn up anywhere by chance, so several are matched together: a row of them in `nearest`, and in `origins`
the 8 marks that stand for one cell of at most 8 x 8 outputs.
"""

from collections.abc import Iterator

import numpy as np

from emu.integers import ceil_div
from golden.checking.emulation.kernel import Points
from golden.checking.emulation.tilewise import Values
from golden.checking.engine.investigation import Investigation

MOST_PAIRS = 1 << 26
MOST_OFFSETS = 4096
# Cells that may be looked for in vain: a few at first, and more once one has been found.
FIRST_FAILURES, MOST_FAILURES = 3, 64
TRIAL_ROWS = 8  # that are looked for before all are
PAIRS_AT_ONCE = 1 << 20
FEW_VALUES = 4096  # among so few, near ties matter, and comparing by dot products would blur them
MARKS = 8  # outputs that stand for a cell


def nearest(wanted: np.ndarray, known: np.ndarray, slack: np.ndarray) -> np.ndarray | None:
    """For each row of `wanted`, the row of `known` that it is, within `slack`: its own if that will do.

    None if the first few rows that have changed are nowhere to be found, which is the usual and cheap case.
    """
    wanted, known = (np.nan_to_num(x.astype(np.float64), nan=0, posinf=1e38, neginf=-1e38) for x in (wanted, known))
    changed = np.flatnonzero((np.abs(wanted - known) > slack).any(axis=1))
    if not len(changed) or len(changed) * len(known) > MOST_PAIRS:
        return None
    trial = changed[:: max(1, len(changed) // TRIAL_ROWS)][:TRIAL_ROWS]
    if np.mean([(np.abs(known - wanted[at]) <= 2 * slack[at] + slack).all(axis=1).any() for at in trial]) < 0.5:
        return None
    found, sizes = np.arange(len(known)), (known * known).sum(axis=1)
    for rows in np.array_split(changed, 1 + len(changed) * len(known) // PAIRS_AT_ONCE):
        if len(known) * wanted.shape[1] <= FEW_VALUES:
            found[rows] = np.abs(wanted[rows, None] - known).sum(axis=2).argmin(axis=1)
        else:
            found[rows] = (sizes - 2 * wanted[rows] @ known.T).argmin(axis=1)
    return found


def mark_count(case: Investigation) -> int:
    return min(MARKS, min(case.cell[0], case.shape[1]) * min(case.cell[1], case.shape[2]))


def marks(values: Values, cell: tuple[int, int]) -> np.ndarray:
    """[MARKS, items, rows of cells, columns of cells]: a few outputs of each cell, with NaN past the edge."""
    items, rows, columns = values.shape
    real = np.promote_types(values[:1, :1, :1].dtype, np.float32)
    found = np.full((MARKS, items, ceil_div(rows, cell[0]), ceil_div(columns, cell[1])), np.nan, real)
    for at, mark in enumerate(found):
        height, width = min(cell[0], rows), min(cell[1], columns)
        row, column = at % height, (3 * at + at // height) % width  # spread over the cell, and off its diagonal
        taken = values[:, row :: cell[0], column :: cell[1]]
        mark[:, : taken.shape[1], : taken.shape[2]] = taken
    return found


def origins(wanted: np.ndarray, known: np.ndarray, slack: np.ndarray, cells: np.ndarray) -> np.ndarray | None:
    """For each of `cells`, the flat number of another cell whose `known` marks are its `wanted` ones, or -1.

    Kernels move whole tiles, so each offset that is found is tried on all the cells that are left.
    """
    shape = cells.shape
    wanted, known, slack = (x.reshape(MARKS, -1) for x in (wanted, known, slack))
    left = np.flatnonzero(cells)
    left = left[np.argsort(np.isnan(wanted).sum(axis=0)[left], kind="stable")]  # whole cells before ragged ones
    found, failures = np.full(cells.size, -1), 0

    def fitting(ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
        """Which of these pairs of cells agree in every mark."""
        alive = np.arange(len(theirs))
        for mark in range(MARKS):
            at, there = ours[alive], np.nan_to_num(known[mark, theirs[alive]], copy=False)
            alive = alive[~(np.abs(wanted[mark, at] - there) > slack[mark, at])]
        return alive

    everywhere = np.arange(cells.size)
    for _ in range(MOST_OFFSETS):
        allowed = FIRST_FAILURES + len(left) // 8 if found.max() >= 0 else FIRST_FAILURES
        if not len(left) or failures >= min(allowed, MOST_FAILURES):
            break
        pick = len(left) * failures // (failures + 1) // 2  # further from the start after each failure
        first = left[pick]
        candidates = np.setdiff1d(fitting(np.full(cells.size, first), everywhere), [first], assume_unique=True)
        if not len(candidates):
            left, failures = np.delete(left, pick), failures + 1
            continue
        errors = np.nansum(np.abs(wanted[:, first, None] - np.nan_to_num(known[:, candidates])), axis=0)
        best = candidates[np.lexsort((np.abs(candidates - first), errors))[0]]
        offset = np.subtract(np.unravel_index(best, shape), np.unravel_index(first, shape))
        sources = np.array(np.unravel_index(left, shape)) + offset[:, None]
        inside = np.flatnonzero(((sources >= 0) & (sources < np.array(shape)[:, None])).all(axis=0))
        taken = inside[fitting(left[inside], left[inside] + best - first)]
        found[left[taken]] = left[taken] + best - first
        left = np.delete(left, taken)
    return found.reshape(shape) if found.max() >= 0 else None


def rectangles(cells: np.ndarray, grid: tuple[int, ...]) -> Iterator[Points]:
    """Cells, by flat number, as few products (one item, rows of cells, columns of cells) as is easy."""
    lines, columns = np.divmod(np.sort(cells), grid[2])
    starts = np.flatnonzero(np.diff(lines, prepend=-1))
    groups: dict[tuple[int, bytes], list[int]] = {}
    for line, pattern in zip(lines[starts].tolist(), np.split(columns, starts[1:]), strict=True):
        groups.setdefault((line // grid[1], pattern.tobytes()), []).append(line % grid[1])
    for (item, held), rows in groups.items():
        yield np.array([item]), np.array(rows), np.frombuffer(held, columns.dtype)


def outputs_of(rectangle: Points, cell: tuple[int, int], shape: tuple[int, ...]) -> Points:
    """The item, rows and columns that a rectangle of cells covers."""
    item, *cells = rectangle
    spans = ((at[:, None] * size + np.arange(size)).ravel() for at, size in zip(cells, cell, strict=True))
    return item, *(span[span < limit] for span, limit in zip(spans, shape[1:], strict=True))
