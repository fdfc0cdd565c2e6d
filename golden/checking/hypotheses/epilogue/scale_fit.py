"""Inferring the scales that a kernel used: a weight for each row, or each column, and block of k.

Along a row of D, the errors are the sums of the blocks of k, each times (its weight - 1), which least squares solves.
A weight of 0.73 on a scale of 1.3 says that the kernel used about 0.95. That is then looked up among the values that it
could have had, such as the row's scale for the block before, since only the exact value will give the bits.
"""

from collections.abc import Iterator
from functools import partial
from itertools import islice, product
from typing import Any, NamedTuple

import numpy as np

from emu import Format, cast
from emu.integers import ceil_div
from golden.checking import wording
from golden.checking.emulation.float_estimate import estimate, values_of
from golden.checking.emulation.kernel import EmulatedKernel, Load
from golden.checking.engine.focus import Focus
from golden.checking.engine.investigation import Investigation
from golden.checking.engine.proposals import ChangedKernel
from golden.checking.hypotheses.epilogue.factors import factor_range, plainest, scaled_sums

SPARE_OUTPUTS = 3  # in a row, beyond one for each weight
ROW_OUTPUTS = 256  # that are used, beyond four for each weight
TRIAL_LINES, LINES_AT_ONCE = 4, 64
LEFT_OVER = 0.01  # the share of a line's squared error that its weights may leave
DEVIATIONS = 5
BITS_A_SCALE = 16
BLOCK_LENGTHS, MOST_BLOCKS = (512, 256, 128, 64, 32, 16), 128  # that are tried where the kernel has no block scales
SIMPLE_FACTORS = (0, 2, 0.5, -1, 4, 0.25)


class ScaleSide(NamedTuple):
    """One operand's scales."""

    name: str
    noun: str  # "row" or "column", which are called lines here
    format: Format
    values: np.ndarray  # float64 [items, lines, blocks]
    length: int  # the k under one

    @property
    def is_operand(self) -> bool:
        """The kernel has no such scales: they stand for factors on blocks of A or B itself."""
        return self.name in ("a", "b")

    def turned(self, array: np.ndarray) -> np.ndarray:
        """From [items, rows, columns] to [items, lines, the other axis], or back."""
        return array if self.noun == "row" else array.swapaxes(1, 2)


def propose(case: Investigation, focus: Focus) -> Iterator[ChangedKernel]:
    if not case.kernel.working.is_float or not case.outputs_vary or not case.gross[focus.probe].any():
        return
    sides = list(_sides(case.kernel))
    fitting = [side for side in sides if _fits_some_lines(case, focus, side)]
    for side in fitting or islice(filter(partial(_fits_some_lines, case, focus), _operand_sides(case.kernel)), 1):
        lines = focus.span[1 if side.noun == "row" else 2]
        known = np.unique(np.concatenate([each.values.ravel() for each in sides]))
        seen = side.values.copy()
        for item in focus.span[0]:
            for some in np.split(lines, range(LINES_AT_ONCE, len(lines), LINES_AT_ONCE)):
                own = side.values[item, some]
                weights, slack = _weights(case, focus, side, item, some)
                seen[item, some] = _looked_up(own * weights, np.abs(own) * slack, own, known, side)
        changed = seen[seen != side.values]
        if len(changed) and (changed.any() or not side.is_operand):  # or else those k are missing
            yield _fault(case, side, seen)


def _fits_some_lines(case: Investigation, focus: Focus, side: ScaleSide) -> bool:
    lines = np.unique(focus.probe[1 if side.noun == "row" else 2][:TRIAL_LINES])
    return not np.isnan(_weights(case, focus, side, focus.probe[0][0], lines)[0]).all()


def _sides(kernel: EmulatedKernel) -> Iterator[ScaleSide]:
    """Where the kernel has no scales, it may still have applied one to each row or column."""
    for at, (operand, noun) in enumerate((("a", "row"), ("b", "column"))):
        found: list[tuple[str, Format, np.ndarray, Any]] = []
        if kernel.op.a_scale:
            format = kernel.op.a_scale.format
            found.append((f"{operand}_scale", format, kernel.arrays[f"{operand}_scale"], kernel.scale_spans[at]))
        shape = (*kernel.shape[:2], 1) if operand == "a" else (kernel.shape[0], 1, kernel.shape[2])
        scale = kernel.arrays.get(f"scale_{operand}", np.ones(shape, kernel.working.dtype))
        has_blocks = scale.shape[2 - at] > 1
        found.append((f"scale_{operand}", kernel.working, scale, kernel.scale_length if has_blocks else kernel.k))
        for name, format, array, length in found:
            values = array.view(format.dtype).astype(np.float64)
            yield ScaleSide(name, noun, format, values.swapaxes(1, 2) if at else values, length or kernel.k)


def _operand_sides(kernel: EmulatedKernel) -> Iterator[ScaleSide]:
    """As when weights are dequantized with the wrong group's scale. The longest blocks come first."""
    if kernel.op.sparsity or not kernel.op.a.format.is_float:
        return
    items, m, n = kernel.shape
    for length, (operand, noun, lines, outputs) in product(BLOCK_LENGTHS, (("a", "row", m, n), ("b", "column", n, m))):
        blocks = ceil_div(kernel.k, length)
        if 1 < blocks <= min(MOST_BLOCKS, outputs // 2):
            yield ScaleSide(operand, noun, kernel.working, np.ones((items, lines, blocks)), length)


def _weights(
    case: Investigation, focus: Focus, side: ScaleSide, item: int, lines: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """[lines, blocks], and how far off each may be. NaN for a line whose errors no weights account for."""
    blocks = side.values.shape[2]
    others = np.flatnonzero(side.turned(focus.mask)[item, lines].any(axis=0))
    if not len(others):
        return np.full((2, len(lines), blocks), np.nan)  # type: ignore[return-value]
    if blocks > 1:
        others = others[:: 1 + len(others) // (ROW_OUTPUTS + 4 * blocks)]
    span = (np.array([item]), lines, others) if side.noun == "row" else (np.array([item]), others, lines)
    kernel, where = case.kernel.cut(*span), np.ix_(*span)
    usable = focus.mask[where] & case.is_linear(where)
    if blocks == 1 and side.name.startswith("scale"):
        axis = 2 if side.noun == "row" else 1
        middle, slack = (x[0, :, None] for x in factor_range(*scaled_sums(kernel), case.outcome[where], usable, axis))
        weights = np.where(slack >= 0, middle, np.nan)
    else:
        errors, noise = (side.turned(x[where])[0] for x in (case.residual, case.tolerance))
        weights, slack = _least_squares(_block_sums(kernel, side), errors, noise, side.turned(usable)[0])
    has_enough = side.turned(usable)[0].sum(axis=1, keepdims=True) >= blocks + SPARE_OUTPUTS
    return np.where(has_enough, weights, np.nan), slack


def _block_sums(kernel: EmulatedKernel, side: ScaleSide) -> np.ndarray:
    """[lines, outputs, blocks]"""
    a, b, _ = estimate(kernel)
    own, other = (a[0], b[0].T) if side.noun == "row" else (b[0].T, a[0])
    cuts = (slice(start, start + side.length) for start in range(0, kernel.k, side.length))
    return np.stack([own[:, cut] @ other[:, cut].T for cut in cuts], axis=2).astype(np.float64)


def _least_squares(
    sums: np.ndarray, errors: np.ndarray, noise: np.ndarray, usable: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    trust = np.where(usable, 1 / (noise + np.abs(errors) / 256), 0)  # an output that is far off was rounded coarsely
    sums, errors = np.nan_to_num(sums * trust[..., None]), np.nan_to_num(errors * trust)[..., None]
    gram = sums.swapaxes(1, 2) @ sums
    inverse = np.linalg.inv(gram + (1e-13 * gram.max(axis=(1, 2), keepdims=True) + 1e-200) * np.eye(sums.shape[2]))
    changes = inverse @ (sums.swapaxes(1, 2) @ errors)
    left = ((errors - sums @ changes) ** 2).sum(axis=1)
    variance = left / np.maximum(usable.sum(axis=1, keepdims=True) - sums.shape[2], 1)
    changes = changes[..., 0]
    # The sums are in ordinary arithmetic, which an 8-bit unit's differ from by a share.
    slack = DEVIATIONS * np.sqrt(variance * np.diagonal(inverse, 0, 1, 2)) + np.abs(changes) / 1024 + 2.0**-22
    return np.where(left <= LEFT_OVER * (errors**2).sum(axis=1), 1 + changes, np.nan), slack


def _looked_up(about: np.ndarray, slack: np.ndarray, own: np.ndarray, known: np.ndarray, side: ScaleSide) -> np.ndarray:
    """For each scale, the likeliest exact value within `slack` of `about`. Its own if it has no weight."""
    if side.format.bits <= 8:
        about = np.where(np.isnan(about), own, np.maximum(about, 2.0**-127))
        return cast(about, side.format, saturate=True).astype(np.float64)
    in_line = np.take_along_axis(own, np.abs(own[:, None, :] - about[:, :, None]).argmin(axis=2), axis=1)
    guesses = [own, np.ones_like(own), in_line, _nearest(known, about), own * own, 1 / own]
    guesses += [own * factor for factor in SIMPLE_FACTORS] + [own * _nearest(known, about / own)]
    seen = np.where(np.isnan(about), own, np.nan)
    for guess in guesses:
        seen = np.where(np.isnan(seen) & (np.abs(guess - about) <= slack), guess, seen)
    rest = np.isnan(seen)
    seen[rest] = list(map(plainest, about[rest].tolist(), slack[rest].tolist()))
    return seen.astype(side.format.dtype).astype(np.float64)


def _nearest(known: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """`known` is sorted."""
    return np.asarray(known[np.searchsorted((known[1:] + known[:-1]) / 2, wanted)])


def _fault(case: Investigation, side: ScaleSide, seen: np.ndarray) -> ChangedKernel:
    changed = seen != side.values
    held = side.turned(seen).astype(side.format.dtype)
    if side.is_operand:
        held = _scaled_operand(case.kernel, side, held)
    if side.name in case.kernel.arrays:
        held = held.view(case.kernel.arrays[side.name].dtype)
    distinct = len(np.unique(seen[changed]))
    freedom = BITS_A_SCALE * distinct + np.count_nonzero(changed) * np.log2(distinct)
    return ChangedKernel(
        kind="scale", message=_words(case, side, seen), reads={side.name: Load.of(held)}, freedom=float(freedom)
    )


def _scaled_operand(kernel: EmulatedKernel, side: ScaleSide, factors: np.ndarray) -> np.ndarray:
    format = kernel.op.operands[side.name].format
    each_k = factors.take(np.arange(kernel.k) // side.length, 2 if side.noun == "row" else 1)
    return cast(values_of(kernel.arrays[side.name], format, each_k.dtype) * each_k, format, saturate=True)


def _words(case: Investigation, side: ScaleSide, seen: np.ndarray) -> str:
    """The first wrong scale, with the lines that share its fault, and how many others there are."""
    changed = seen != side.values
    item, line, block = np.unravel_index(changed.argmax(), changed.shape)
    right, used = side.values[item, line, block], seen[item, line, block]
    alike = np.flatnonzero((side.values[item, :, block] == right) & (seen[item, :, block] == used))
    where = wording.numbered(side.noun, alike, seen.shape[1])
    if len(seen) > 1:
        where = f"{case.unit} {wording.item_name(int(item), case.batch)}, {where}"
    what = "the sums"
    if seen.shape[2] > 1:
        what = f"k {block * side.length} to {min((block + 1) * side.length, case.kernel.k) - 1}"
    if side.is_operand or side.name not in case.kernel.arrays:
        words = f"In {where}, {what} were multiplied by {used:.7g}"
    else:
        words = f"In {where}, {what} were scaled by {used:.7g}, where {side.name} has {right:.7g}"
        if source := _source(side, float(used), item, line):
            words += f". That is its scale for {source}"
    if others := int(changed.sum()) - len(alike):
        words += f". {wording.count(others, 'other factor')} went wrong too"
    return words


def _source(side: ScaleSide, used: float, item: np.intp, line: np.intp) -> str | None:
    """Where a value stands among the scales, unless it is common."""
    lines, blocks = np.nonzero(side.values[item] == used)
    if len(set(blocks)) != 1 or len(wording.ranges(lines)) > 1:
        return None
    parts = [] if line in lines else [wording.numbered(side.noun, lines)]
    if side.values.shape[2] > 1:
        parts.append(f"the block from k {blocks[0] * side.length}")
    return ", ".join(parts)
