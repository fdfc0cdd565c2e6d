"""Inferring the array that a kernel must have seen, and looking it up in the real one's memory.

A row of errors is (the row of A that was seen - the real one) times B. With K outputs in the row, least squares gives
the row that was seen. With fewer it still does, if only one short block of k went wrong. B's columns go likewise, and
C and the bias can be read straight off the errors. What was seen is then found in memory, 8 elements at a time.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from emu import cast
from emu.integers import round_up
from golden.checking import wording
from golden.checking.emulation.float_estimate import factor, gain, values_of
from golden.checking.emulation.kernel import Load
from golden.checking.emulation.memory import StoredArray
from golden.checking.engine.focus import Focus
from golden.checking.engine.investigation import Investigation
from golden.checking.engine.proposals import ChangedKernel
from golden.checking.hypotheses.addresses.readings import NAMES, distance, misread, strided

LONGEST_K = 1024  # that is solved for whole
SPARE_OUTPUTS = 64  # beyond K, which keep the noise of a rounded output from growing much
LONGEST_BLOCK, SHORTEST_BLOCK = 64, 8  # of k that is solved for by itself
TRIAL_LINES = 8
MOST_SEEN = 1 << 18  # elements
NOISE_DRAWS = 4
CHUNK = 8  # elements that a kernel loads together: 16 bytes of f16
LOOKUP_WORK, MOST_LOOKUPS, MOST_FAILURES = 1 << 26, 512, 4  # elements compared; lookups; lookups in vain, in a row
MOST_MEMORY = 1 << 22  # elements around the argument that are searched
ZEROS = np.iinfo(np.int64).min  # in the place of a shift


class Sighting(NamedTuple):
    """About what a kernel saw in some rows and columns of one item of an argument."""

    item: int
    rows: np.ndarray
    columns: np.ndarray
    changes: np.ndarray  # [rows, columns], from the real values
    slack: np.ndarray

    @property
    def places(self) -> tuple[np.ndarray, ...]:
        return np.ix_(np.array([self.item]), self.rows, self.columns)

    def addresses(self, stored: StoredArray) -> np.ndarray:
        return np.broadcast_to(stored.addressing(*self.places)[0], self.changes.shape)


def propose(case: Investigation, focus: Focus) -> Iterator[ChangedKernel]:
    kernel = case.kernel
    if not case.may_reorder or not case.outputs_vary or not case.gross[focus.probe].any():
        return
    if focus.is_one_row_of_many:
        return
    for name in NAMES if case.could_be_products(focus.probe) else ("c", "bias"):
        if name not in kernel.arrays or (name == "a" and kernel.op.sparsity):
            continue
        stored = case.stored(name)
        sightings = _factor_seen(case, focus, name, stored) if name in "ab" else _addend_seen(case, focus, name, stored)
        for sighting in sightings:
            yield from _located(case, name, stored, sighting)


def _addend_seen(case: Investigation, focus: Focus, name: str, stored: StoredArray) -> Iterator[Sighting]:
    item, (_, rows, columns) = int(focus.probe[0][0]), focus.span
    rows = rows[: max(TRIAL_LINES, MOST_SEEN // len(columns))]
    # A vector shows in any one line of D.
    rows = rows if stored.addressing.row_stride else focus.probe[1][:1]
    columns = columns if stored.addressing.column_stride else focus.probe[2][:1]
    where = np.ix_(np.array([item]), rows, columns)
    scale = gain(case.kernel, name, where)
    changes = case.residual[where] / scale
    yield Sighting(
        item, rows, columns, changes[0], (2 * case.tolerance[where] / np.abs(scale) + np.abs(changes) / 128)[0]
    )


def _factor_seen(case: Investigation, focus: Focus, name: str, stored: StoredArray) -> Iterator[Sighting]:
    """A's rows or B's columns are the lines here. One that the probe found wrong says which outputs to use."""
    kernel, item = case.kernel, int(focus.probe[0][0])
    mask = focus.mask[item] if name == "a" else focus.mask[item].T
    first = focus.probe[1 if name == "a" else 2][0]
    others = np.flatnonzero(mask[first])
    if 2 * len(others) > mask.shape[1]:  # the rest are right by chance
        others = np.arange(mask.shape[1])
    block = min(LONGEST_BLOCK, 1 << max(0, (len(others) * 3 // 4).bit_length() - 1))
    lengths = [block] if SHORTEST_BLOCK <= block < kernel.k else []
    if kernel.k <= min(len(others), LONGEST_K):
        lengths.append(kernel.k)
    for length in lengths:
        used = others[: length + SPARE_OUTPUTS]
        lines = np.flatnonzero(mask[:, used].any(axis=1))
        trial = lines[np.searchsorted(lines, first) :][:TRIAL_LINES]
        sighting = _solved(case, name, item, trial, used, length) if len(trial) else None
        if sighting and _looked_up(case, name, stored, sighting).any():
            lines = lines[: max(TRIAL_LINES, MOST_SEEN // kernel.k)]
            if sighting := _solved(case, name, item, lines, used, length):
                yield sighting


def _solved(
    case: Investigation, name: str, item: int, lines: np.ndarray, others: np.ndarray, length: int
) -> Sighting | None:
    """Each line's errors are put down to the one block of k that leaves least of them. None if that is too much."""
    span = (np.array([item]), lines, others) if name == "a" else (np.array([item]), others, lines)
    kernel, where, k = case.kernel.cut(*span), np.ix_(*span), case.kernel.k

    def by_line(array: np.ndarray) -> np.ndarray:
        return np.asarray(array[0] if name == "a" else array[0].T, np.float64)

    errors = np.nan_to_num(by_line(case.residual[where]), posinf=0, neginf=0)
    noise = (by_line(case.tolerance[where]) + np.abs(errors) * 2.0**-kernel.output.fraction_bits) / 2
    partner = np.nan_to_num(by_line(factor(kernel, "b" if name == "a" else "a")), posinf=0, neginf=0)
    blocks = np.pad(partner, [(0, round_up(k, length) - k), (0, 0)]).reshape(-1, length, len(others))
    gram = blocks @ blocks.swapaxes(1, 2)
    gram += (1e-13 * gram.max() + 1e-200) * np.eye(length)
    draws = np.random.default_rng(0).standard_normal((len(others), NOISE_DRAWS))
    solutions = np.linalg.solve(gram, blocks @ np.c_[errors.T, draws])  # [blocks, length, lines and draws]
    changes, spread = solutions[..., :-NOISE_DRAWS], np.sqrt(np.mean(solutions[..., -NOISE_DRAWS:] ** 2, axis=(1, 2)))
    left = ((errors.T - blocks.swapaxes(1, 2) @ changes) ** 2).sum(axis=1)
    best, line = left.argmin(axis=0), np.arange(len(lines))
    fits = left[best, line] <= np.minimum((noise**2).sum(axis=1), (errors**2).sum(axis=1) / 64)
    if not fits.any():
        return None
    found = np.zeros((len(lines), len(blocks), length))
    found[line, best] = changes[best, :, line] * fits[:, None]
    slack = 4 * spread[best] * np.sqrt(np.mean(noise**2, axis=1))
    format = kernel.op.operands[name].format
    ones = np.broadcast_to(cast(1, format).view(format.bits_dtype), kernel.arrays[name].shape)
    scales = by_line(factor(kernel.holding(**{name: ones}), name))
    found, slack = found.reshape(len(lines), -1)[:, :k] / scales, slack[:, None] / np.abs(scales)
    slack = slack + np.abs(found) * 2.0**-8  # the unit's own arithmetic is not that of least squares
    if name == "a":
        return Sighting(item, lines, np.arange(k), found, slack)
    return Sighting(item, np.arange(k), lines, found.T, slack.T)


def _looked_up(case: Investigation, name: str, stored: StoredArray, sighting: Sighting) -> np.ndarray:
    """For each element that was seen, how far from its own address it was read, or 0 if that is not known."""
    kernel = case.kernel
    format = {"bias": kernel.working, "c": kernel.c_format}.get(name) or kernel.op.operands[name].format
    addresses = sighting.addresses(stored)
    start = max(0, int(addresses.min()) - MOST_MEMORY // 2)
    memory = values_of(
        stored.memory[start : start + MOST_MEMORY], format, np.float64 if format.bits > 32 else np.float32
    )
    seen = values_of(stored.load(addresses), format, np.float64) + sighting.changes
    along_rows = stored.addressing.runs_along_rows
    arrays = (seen, sighting.slack, addresses - start, np.abs(sighting.changes) > sighting.slack)
    shifts = _shifts(memory, *(x if along_rows else x.T for x in arrays))
    return shifts if along_rows else shifts.T


def _located(case: Investigation, name: str, stored: StoredArray, sighting: Sighting) -> Iterator[ChangedKernel]:
    shifts = _looked_up(case, name, stored, sighting)
    if not shifts.any():
        return
    own, bits = stored.addressing, math.log2(len(stored.memory))
    along_rows = own.runs_along_rows
    if (line := _one_line_through(shifts, sighting, along_rows)) is not None:
        shift, slope = line
        strides = {"rows": own.row_stride + slope} if along_rows else {"columns": own.column_stride + slope}
        reading = strided(stored, shift, **strides)
        yield misread(name, reading.words, reading.load(stored), 2 * bits)
        if not slope:
            return  # the engine finds the region in which it holds
    addresses = np.where(shifts == ZEROS, -1, sighting.addresses(stored) + shifts)
    held = _patched(case.kernel.arrays[name], stored, sighting.places, addresses)
    words = _words(case, stored, sighting, shifts)
    fault = misread(name, words, Load.of(held), bits * len(np.unique(shifts)))
    if name in ("a", "b") and _moves_only_k(name, stored, sighting, shifts):
        message = f"{name.upper()}'s k did not keep step with {'B' if name == 'a' else 'A'}'s: it was read {words}"
        yield replace(fault, kind="k-mismatch", message=message)
    yield fault


def _moves_only_k(name: str, stored: StoredArray, sighting: Sighting, shifts: np.ndarray) -> bool:
    """Whether each row of A, or column of B, saw only its own elements, as from a buffer that is refilled early."""
    own = stored.addressing
    ks, stride = (sighting.columns, own.column_stride) if name == "a" else (sighting.rows[:, None], own.row_stride)
    steps, rest = np.divmod(shifts, stride or 1)
    return bool(((rest == 0) & (steps >= -ks) & (steps < ks.size - ks)).all())


def _shifts(
    memory: np.ndarray, seen: np.ndarray, slack: np.ndarray, addresses: np.ndarray, changed: np.ndarray
) -> np.ndarray:
    """For each element, how far from its own address it was read. The last axis runs along memory.

    Kernels misread whole tiles alike, so each shift that is found is tried on all the chunks that are left.
    """
    height, width = seen.shape

    def chunks(array: np.ndarray) -> np.ndarray:
        return np.pad(array, [(0, 0), (0, -width % CHUNK)], mode="edge").reshape(-1, CHUNK)

    seen, slack, addresses, changed = map(chunks, (seen, slack, addresses, changed))
    shifts, left = np.zeros(len(seen), np.int64), np.flatnonzero(changed.any(axis=1))
    is_zero = (np.abs(seen[left]) <= slack[left]).all(axis=1)
    shifts[left[is_zero]], left, failures = ZEROS, left[~is_zero], 0
    for _ in range(min(MOST_LOOKUPS, TRIAL_LINES + LOOKUP_WORK // (len(memory) + seen.size))):
        if not len(left) or failures >= MOST_FAILURES:
            break
        at = left[len(left) * failures // MOST_FAILURES]
        shift = _found_at(memory, seen[at], slack[at], addresses[at])
        if shift is None:
            left, failures = left[left != at], failures + 1
            continue
        fits = (np.abs(memory.take(addresses[left] + shift, mode="clip") - seen[left]) <= slack[left]).all(axis=1)
        shifts[left[fits]], left, failures = shift, left[~fits], 0
    return shifts.reshape(height, -1).repeat(CHUNK, axis=1)[:, :width]


def _found_at(memory: np.ndarray, chunk: np.ndarray, slack: np.ndarray, addresses: np.ndarray) -> int | None:
    """The shift at which memory is most like the chunk, and among equals the least."""
    shifts = np.flatnonzero((memory >= chunk[0] - slack[0]) & (memory <= chunk[0] + slack[0])) - addresses[0]
    misfit = np.zeros(len(shifts))
    for value, room, address in zip(chunk, slack, addresses, strict=True):
        error = np.abs(memory.take(address + shifts, mode="clip") - value)
        shifts, misfit = shifts[error <= room], (misfit + error**2)[error <= room]
    return int(shifts[np.lexsort((np.abs(shifts), misfit))[0]]) if len(shifts) else None


def _one_line_through(shifts: np.ndarray, sighting: Sighting, along_rows: bool) -> tuple[int, int] | None:
    """(shift, slope), if nearly all that were found are shift + slope * the line's number: a wrong origin or stride."""
    row, column = np.nonzero((shifts != 0) & (shifts != ZEROS))
    if not len(row):
        return None
    lines, found = sighting.rows[row] if along_rows else sighting.columns[column], shifts[row, column]
    first, last = lines.argmin(), lines.argmax()
    slope = int((found[last] - found[first]) // max(1, lines[last] - lines[first]))
    shift = int(found[first] - slope * lines[first])
    fits = np.mean(found == shift + slope * lines) >= 0.9
    is_one_block = np.mean(shifts != 0) >= 0.9 and len(np.unique(lines)) > np.ptp(lines)
    return (shift, slope) if fits and (slope or is_one_block) else None


def _patched(
    array: np.ndarray, stored: StoredArray, places: tuple[np.ndarray, ...], addresses: np.ndarray
) -> np.ndarray:
    """A copy with these places read from these addresses. A vector stays one, and is broadcast again."""
    own = stored.addressing
    varies = (bool(np.ptp(own.origins)), bool(own.row_stride), bool(own.column_stride))
    held = array[tuple(slice(None if each else 1) for each in varies)].copy()
    held[tuple(index * each for index, each in zip(places, varies, strict=True))] = stored.load(addresses)
    return np.broadcast_to(held, array.shape)


def _words(case: Investigation, stored: StoredArray, sighting: Sighting, shifts: np.ndarray) -> str:
    found, counts = np.unique(shifts[shifts != 0], return_counts=True)
    commonest = int(found[counts.argmax()])
    own = stored.addressing
    shape = (1, stored.shape[1] if own.row_stride else 1, stored.shape[2] if own.column_stride else 1)
    mask = np.zeros(shape, bool)
    mask[np.ix_([0], sighting.rows % shape[1], sighting.columns % shape[2])] = shifts == commonest
    how = "as zeros" if commonest == ZEROS else f"from {distance(stored, commonest)}"
    words = how if mask.all() else f"{how} in its {wording.exact_region(mask)}"
    if len(found) > 1:
        words += f". Other parts of it came from {wording.count(len(found) - 1, 'other wrong offset')}"
    return words
