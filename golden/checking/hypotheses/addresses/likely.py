"""The strides and origins that kernels usually get wrong. inferred.py finds others, given enough outputs."""

import math
from collections.abc import Iterator
from functools import partial

import numpy as np

from emu.integers import ceil_div, round_up
from golden.checking.emulation.kernel import Load
from golden.checking.emulation.memory import Addressing, StoredArray
from golden.checking.engine.focus import Focus
from golden.checking.engine.investigation import Investigation
from golden.checking.engine.proposals import ChangedKernel
from golden.checking.hypotheses.addresses.readings import NAMES, Misreading, misread, strided

BLOCKS = (8, 16, 32, 64, 128, 256)  # that a row's length or a tile is rounded to
SHIFTS = (1, 2, 4, 8, 16, 32)
SCREEN = 4  # outputs that all of an argument's misreadings are tried on at once
ARGUMENTS = ("a", "b", "c", "bias", "scale_a", "scale_b", "a_scale", "b_scale")


def propose(case: Investigation, focus: Focus) -> Iterator[ChangedKernel]:
    if not case.may_reorder or not case.gross[focus.probe].any() or focus.is_one_row_of_many:
        return
    for name in ARGUMENTS:
        if name not in case.kernel.arrays or (name == "a" and case.kernel.op.sparsity):
            continue
        stored = case.stored(name)
        readings = list(_misreadings(case, name, stored))
        loads = [each.load(stored) for each in readings]
        if name not in NAMES:
            for words, load in _tiled_scales(name, case.kernel.arrays[name]):
                readings.append(Misreading(words, stored.addressing))
                loads.append(load)
        for at in _promising(case, focus, name, loads):
            yield misread(name, readings[at].words, loads[at], freedom=math.log2(len(loads)))


def _promising(case: Investigation, focus: Focus, name: str, loads: list[Load]) -> list[int]:
    """Those that take most of the error away, from one emulation of them all."""
    if not loads:
        return []
    few = tuple(index[:SCREEN] for index in focus.probe)
    seen = np.concatenate([case.kernel.read_at(few, name, load) for load in loads])
    repeated = case.kernel.at(few).cut(np.tile(np.arange(len(few[0])), len(loads)))
    values = repeated.holding(**{name: seen}).compute().reshape(len(loads), -1)
    is_near = np.abs(case.as_real(values) - case.theirs[few]) <= case.tolerance[few]
    return np.flatnonzero((is_near | case.outcome[few].agrees(values)).mean(axis=1) > 0.5).tolist()


def _misreadings(case: Investigation, name: str, stored: StoredArray) -> Iterator[Misreading]:
    own = stored.addressing
    if own.row_stride and own.column_stride:
        yield from _of_matrix(case, name, stored)
    elif own.row_stride or own.column_stride:
        yield from _of_vector(stored)
    origin, lead = int(own.origins[0]), max(own.row_stride, own.column_stride)
    shifts = [-origin, origin, -origin // 2, lead, -lead, *SHIFTS, *(-shift for shift in SHIFTS)]
    yield from (strided(stored, shift) for shift in dict.fromkeys(shifts) if shift)
    if np.ptp(own.origins):
        items = np.arange(len(own.origins))
        yield Misreading(f"from the first {case.unit} for every one", own._replace(origins=origin + 0 * items))
        dense = origin + items * stored.shape[1] * stored.shape[2]
        if (dense != own.origins).any():
            yield Misreading(f"as if nothing lay between one {case.unit} and the next", own._replace(origins=dense))
            yield Misreading("as if it were contiguous", Addressing(dense, stored.shape[2], 1))


def _of_matrix(case: Investigation, name: str, stored: StoredArray) -> Iterator[Misreading]:
    own, (_, height, width) = stored.addressing, stored.shape
    by_rows = own.runs_along_rows
    lead, length = (own.row_stride, width) if by_rows else (own.column_stride, height)
    leads = [length, *case.kernel.shape[1:], case.kernel.k, 2 * lead, lead // 2, lead + 1, lead - 1, lead + 8, lead - 8]
    leads += [0, *(round_up(length, block) for block in BLOCKS)]
    strides = [(each, own.column_stride) if by_rows else (own.row_stride, each) for each in leads]
    if name not in NAMES:  # scales in the other major order, or not advanced
        strides += [(width, 1), (1, height)]
        is_a = name in ("scale_a", "a_scale")
        first_block = own._replace(column_stride=0) if is_a else own._replace(row_stride=0)
        yield Misreading("from the first block of k for every block", first_block)
    elif (own.row_stride, own.column_stride) not in ((width, 1), (1, height)):  # or it would be a transposition
        strides += [(width, 1), (1, height), (lead, 1), (1, lead)]
    for rows, columns in dict.fromkeys(strides):
        if (rows, columns) != (own.row_stride, own.column_stride):
            yield strided(stored, 0, rows, columns)
            if own.origins[0] and (rows, columns) in ((width, 1), (1, height)):
                yield strided(stored, -int(own.origins[0]), rows, columns)
    yield from _within_tiles(stored, 1 if name in ("a", "c", "bias", "scale_a", "a_scale") else 2)


def _of_vector(stored: StoredArray) -> Iterator[Misreading]:
    own = stored.addressing
    axis, right, wrong = (1, "row", "column") if own.row_stride else (2, "column", "row")
    if stored.shape[3 - axis] > 1:
        turned = Addressing(own.origins, own.column_stride, own.row_stride)
        yield Misreading(f"along the wrong axis: by {wrong}, not by {right}", turned)
    yield Misreading(f"from its first element for every {right}", Addressing(own.origins, 0, 0))
    for stride in {1, 2 * (own.row_stride or own.column_stride)} - {own.row_stride, own.column_stride}:
        yield strided(stored, rows=stride) if axis == 1 else strided(stored, columns=stride)
    yield from _within_tiles(stored, axis)


def _within_tiles(stored: StoredArray, axis: int) -> Iterator[Misreading]:
    def addresses(size: int, item: np.ndarray, row: np.ndarray, column: np.ndarray) -> np.ndarray:
        return stored.addressing(item, row % size, column) if axis == 1 else stored.addressing(item, row, column % size)

    nouns = "rows" if axis == 1 else "columns"
    for size in (each for each in BLOCKS if each < stored.shape[axis]):
        yield Misreading(f"without the tile's offset: its first {size} {nouns} served all", partial(addresses, size))


def _tiled_scales(name: str, scales: np.ndarray) -> Iterator[tuple[str, Load]]:
    """Block-scaled kernels may keep their scales in tiles of 128 rows or columns by 4 blocks of k."""
    is_a = name in ("scale_a", "a_scale")
    by_line = scales if is_a else scales.swapaxes(1, 2)
    items, lines, blocks = by_line.shape
    if blocks == 1:
        return
    line, block = np.mgrid[:lines, :blocks]
    tile = line // 128 * ceil_div(blocks, 4) + block // 4
    places = tile * 512 + line % 32 * 16 + line % 128 // 32 * 4 + block % 4
    length = round_up(lines, 128) * round_up(blocks, 4)
    tiled = np.zeros((items, length), scales.dtype)
    tiled[:, places] = by_line
    found = [("row by row, but lies in 128x4 tiles", tiled[:, : lines * blocks].reshape(by_line.shape))]
    for flat in (by_line.reshape(items, -1), by_line.swapaxes(1, 2).reshape(items, -1)):
        padded = np.pad(flat, [(0, 0), (0, length - lines * blocks)])
        found.append(("as if it lay in 128x4 tiles, but does not", padded[:, places]))
    for words, seen in found:
        yield words, Load.of(seen if is_a else seen.swapaxes(1, 2))
