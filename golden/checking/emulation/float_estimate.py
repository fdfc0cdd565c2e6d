"""A kernel's product in ordinary arithmetic. It guides the searches and bounds errors, and never decides a match."""

from functools import cache
from typing import Any, NamedTuple

import numpy as np

from emu import Format, Schedule, get_format
from emu.formats import F64, S32
from emu.internal import datapath_of
from golden.checking.emulation.kernel import EmulatedKernel, Points, every_value
from golden.checking.emulation.outcome import spacing

NOISE_MARGIN = 8


class FloatEstimate(NamedTuple):
    """D is about a @ b + addend. Scales are folded in, and a sparse A is spread out."""

    a: np.ndarray
    b: np.ndarray
    addend: np.ndarray

    def terms(self, points: Points) -> np.ndarray:
        """float64 [points, K]"""
        item, row, column = points
        return np.asarray(self.a[item, row].astype(np.float64) * self.b[item, :, column])

    def norms(self) -> tuple[np.ndarray, np.ndarray]:
        """Of A's rows and B's columns, shaped to broadcast to D."""
        rows = np.einsum("imk,imk->im", self.a, self.a, dtype=np.float64)
        columns = np.einsum("ikn,ikn->in", self.b, self.b, dtype=np.float64)
        return np.sqrt(rows)[:, :, None], np.sqrt(columns)[:, None, :]

    def sizes(self) -> np.ndarray:
        """|a| |b| + |addend| for each output, which no partial sum can exceed."""
        return np.asarray(np.multiply(*self.norms()) + np.abs(self.addend))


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
    op, arrays, k = kernel.op, kernel.arrays, np.arange(kernel.k)
    real = np.float64 if kernel.working == F64 else np.float32
    formats = formats or (op.a.format, op.b.format)
    a, b = values_of(arrays["a"], formats[0], real), values_of(arrays["b"], formats[1], real)
    if op.sparsity:
        a = op.sparsity.expand(a, arrays["index"])[..., : kernel.k]
    if op.a_scale:
        a = a * values_of(arrays["a_scale"], op.a_scale.format)[:, :, k // kernel.scale_spans[0]]
        b = b * values_of(arrays["b_scale"], op.a_scale.format)[:, k // kernel.scale_spans[1]]
    runs = k // (kernel.schedule.promote_every or 1)
    if (scale := arrays.get("scale_a")) is not None:
        a = a * (scale if scale.shape[2] == 1 else scale[:, :, runs])
    if (scale := arrays.get("scale_b")) is not None:
        b = b * (scale if scale.shape[1] == 1 else scale[:, runs])
    addend: np.ndarray = np.zeros((), real_type(kernel))
    if "c" in arrays:
        addend = values_of(arrays["c"], op.c.format, addend.dtype) * last_scale(kernel)
    return FloatEstimate(a, b, np.broadcast_to(addend + arrays["bias"] if "bias" in arrays else addend, kernel.shape))


def last_scale(kernel: EmulatedKernel) -> Any:
    """What the epilogue multiplies each finished sum by."""
    return 1 if kernel.scales_each_run else kernel.arrays.get("scale_a", 1) * kernel.arrays.get("scale_b", 1)


def relative_noise(points: EmulatedKernel) -> float:
    """A generous guess at how far reordering moves these 1 x 1 products, as a share of |a| |b| + |addend|.

    It is measured, on the least careful schedule, since the worst case is thousands of times larger.
    """
    if not points.working.is_float:
        return 0
    plain = points if points.scales_each_run else points.scheduled(Schedule())
    a, b, addend = numbers = estimate(points)
    if points.ks is not None:
        ks = points.ks[points.ks < points.k]
        a, b = a[:, :, ks], b[:, ks]
    exact = a.astype(np.float64) @ b.astype(np.float64) + addend
    errors = np.abs(plain.unrounded().compute() - exact) / numbers.sizes()
    least = 2.0**-points.working.fraction_bits / np.sqrt(points.k + 1)
    finite = np.sort(errors[np.isfinite(errors)])
    typical = finite[len(finite) * 9 // 10] if len(finite) else 0  # not the worst, which may have wrapped or flushed
    return 2 * NOISE_MARGIN * max(float(typical), least)


def summation_bound(kernel: EmulatedKernel, numbers: FloatEstimate, expected: np.ndarray) -> np.ndarray:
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
    bound = np.abs(numbers.a) @ np.abs(numbers.b)
    bound += np.abs(numbers.addend)
    bound *= 2 * share
    # Wide accumulators may flush, and lose a whole normal number; narrow ones lose a subnormal step.
    least_exponent = accumulator.min_exponent
    if accumulator.bits < 32:
        least_exponent -= accumulator.fraction_bits
    underflow = losses * 2.0**least_exponent
    return np.asarray(bound + spacing(expected, kernel.output) + underflow * np.abs(last_scale(kernel)))
