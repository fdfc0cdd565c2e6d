"""A kernel's product in ordinary arithmetic. It guides the searches and bounds errors, and never decides a match."""

import math
from collections.abc import Iterator
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from emu import Format, Schedule, get_format
from emu.formats import F64, S32
from emu.internal import datapath_of
from golden.checking.emulation.kernel import EmulatedKernel, every_value
from golden.checking.emulation.outcome import spacing
from golden.checking.emulation.tilewise import TILE, Derived, Window, tiles

NOISE_MARGIN = 8
NORM_LINES = 128  # rows or columns that are decoded at once


class FloatEstimate(NamedTuple):
    """D is about a @ b + addend. Scales are folded in, and a sparse A is spread out."""

    a: np.ndarray
    b: np.ndarray
    addend: np.ndarray

    def terms(self) -> np.ndarray:
        """float64 [points, K], for a batch of 1 x 1 products."""
        return np.asarray(self.a[:, 0].astype(np.float64) * self.b[:, :, 0])

    def sizes(self) -> np.ndarray:
        """|a| |b| + |addend| for each output, which no partial sum can exceed."""
        return np.asarray(_norms(self.a, 2) * _norms(self.b, 1) + np.abs(self.addend))


def _norms(x: np.ndarray, axis: int) -> np.ndarray:
    squares = np.einsum("imk,imk->im" if axis == 2 else "ikn,ikn->in", x, x, dtype=np.float64)
    return np.expand_dims(np.sqrt(squares), axis)


def norms(kernel: EmulatedKernel) -> tuple[np.ndarray, np.ndarray]:
    """Of A's rows and B's columns, shaped to broadcast to D."""
    items, m, n = kernel.shape
    rows, columns = np.empty((items, m, 1)), np.empty((items, 1, n))
    step = max(NORM_LINES, TILE // (kernel.k + 1))
    for some, lines, _ in tiles((items, m, 1), step):
        rows[some, lines] = _norms(factor(kernel.cut(some, rows=lines), "a"), 2)
    for some, _, lines in tiles((items, 1, n), step):
        columns[some, :, lines] = _norms(factor(kernel.cut(some, columns=lines), "b"), 1)
    return rows, columns


def product_tiles(kernel: EmulatedKernel) -> Iterator[Window]:
    """A long K gets larger ones, so that decoding the operands stays a small share of the work."""
    return tiles(kernel.shape, 512 if kernel.k >= 1024 else 256)


def real_type(kernel: EmulatedKernel) -> type:
    return np.float64 if kernel.working in (F64, S32) or kernel.output in (F64, S32) else np.float32


@cache
def _table(format: Format) -> np.ndarray:
    return every_value(format).astype(np.float32)


def values_of(bits: np.ndarray, format: Format, real: Any = np.float32) -> np.ndarray:
    """Bits as numbers of the NumPy type `real`, less any bits that the format ignores."""
    bits = bits.view(format.bits_dtype)
    if format.bits <= 16 and format.is_float:
        return np.asarray(_table(format).take(bits, mode="wrap").astype(real, copy=False))
    bits = bits >> format.ignored_bits << format.ignored_bits if format.ignored_bits else bits
    return bits.view(format.dtype).astype(real, copy=False)


def estimate(kernel: EmulatedKernel, formats: tuple[Format, ...] = ()) -> FloatEstimate:
    """With `formats`, the bits of A and B are read as those."""
    a_format, b_format = formats or (None, None)
    a, b = factor(kernel, "a", a_format), factor(kernel, "b", b_format)
    return FloatEstimate(a, b, np.broadcast_to(addend(kernel), kernel.shape))


def factor(kernel: EmulatedKernel, name: str, format: Format | None = None) -> np.ndarray:
    """The estimate's "a" or "b"."""
    op, arrays, k = kernel.op, kernel.arrays, np.arange(kernel.k)
    axis, real = 2 if name == "a" else 1, np.float64 if kernel.working == F64 else np.float32
    x = values_of(arrays[name], format or op.operands[name].format, real)
    if name == "a" and op.sparsity:
        x = op.sparsity.expand(x, arrays["index"])[..., : kernel.k]
    if op.a_scale:
        span = kernel.scale_spans["ab".index(name)]
        x = x * values_of(arrays[f"{name}_scale"], op.a_scale.format).take(k // span, axis)
    if (scale := arrays.get(f"scale_{name}")) is not None:
        x = x * (scale if scale.shape[axis] == 1 else scale.take(k // (kernel.scale_length or 1), axis))
    return x


def addend(kernel: EmulatedKernel, where: Any = ...) -> np.ndarray:
    """What C and the bias add to these outputs."""
    total: np.ndarray = np.zeros((), real_type(kernel))
    if "c" in kernel.arrays and kernel.epilogue.beta != 0:
        total = values_of(kernel.arrays["c"][where], kernel.c_format, total.dtype) * gain(kernel, "c", where)
    if "bias" in kernel.arrays:
        total = total + kernel.arrays["bias"][where] * gain(kernel, "bias", where)
    return total


def gain(kernel: EmulatedKernel, name: str, where: Any = ...) -> Any:
    """What "c" or "bias" is multiplied by, on its way to these outputs."""
    if name == "c" and not kernel.sums_c:
        return kernel.epilogue.beta
    return last_scale(kernel, where) if name == "c" or kernel.epilogue.bias_first else 1


def last_scale(kernel: EmulatedKernel, where: Any = ...) -> Any:
    """What the epilogue multiplies these finished sums by."""
    return math.prod(np.broadcast_to(x, kernel.shape)[where] for x in kernel.final_scales() if x is not None)


def before_epilogue(kernel: EmulatedKernel, values: Derived) -> Derived:
    """Outputs with the bias and the scales undone, as far as they can be."""
    bias = np.broadcast_to(kernel.arrays.get("bias", np.float32(0)), values.shape)
    return Derived(values.shape, lambda where: (values[where] - bias[where]) / last_scale(kernel, where))


def relative_noise(points: EmulatedKernel) -> float:
    """A generous guess at how far reordering moves these 1 x 1 products, as a share of |a| |b| + |addend|.

    It is measured, on the least careful schedule, since the worst case is thousands of times larger.
    """
    if not points.working.is_float:
        return 0
    plain = points if points.scales_each_run else points.scheduled(Schedule())
    a, b, added = numbers = estimate(points)
    if points.ks is not None:
        ks = points.ks[points.ks < points.k]
        a, b = a[:, :, ks], b[:, ks]
    exact = a.astype(np.float64) @ b.astype(np.float64) + added
    errors = np.abs(plain.unrounded().compute() - exact) / numbers.sizes()
    least = 2.0**-points.working.fraction_bits / np.sqrt(points.k + 1)
    finite = np.sort(errors[np.isfinite(errors)])
    typical = finite[len(finite) * 9 // 10] if len(finite) else 0  # not the worst, which may have wrapped or flushed
    return 2 * NOISE_MARGIN * max(float(typical), least)


def summation_bound(kernel: EmulatedKernel, expected: np.ndarray) -> np.ndarray:
    """How far apart two orders of summation can be: each term and each step may lose a last bit of the largest sum."""
    op, schedule = kernel.op, kernel.schedule
    if not kernel.working.is_float:
        return np.zeros((), expected.dtype)
    accumulator = op.d.format if op.d.format.is_float else kernel.working
    datapath = datapath_of(op.arithmetic)
    kept = min([accumulator.fraction_bits, datapath.result_bits or accumulator.fraction_bits, *datapath.term_widths])
    losses = kernel.k + 2 * kernel.k // op.arithmetic.depth + 4
    # Integer sums are exact, and lose bits only as they are promoted and in the epilogue.
    roundings = losses if op.d.format.is_float else 4 + len(kernel.runs[0])
    share = roundings * 2.0**-kept
    for name in filter(None, (schedule.partial_format, schedule.total_format)):
        share += schedule.split_k * 2.0 ** -get_format(name).fraction_bits
    numbers = estimate(kernel)
    bound = np.abs(numbers.a) @ np.abs(numbers.b)
    bound += np.abs(numbers.addend)
    bound *= 2 * share
    # Wide accumulators may flush, and lose a whole normal number; narrow ones lose a subnormal step.
    least_exponent = accumulator.min_exponent
    if accumulator.bits < 32:
        least_exponent -= accumulator.fraction_bits
    underflow = losses * 2.0**least_exponent
    return np.asarray(bound + spacing(expected, kernel.output) + underflow * np.abs(last_scale(kernel)))
