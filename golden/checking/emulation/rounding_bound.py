"""Whether a result is no further from the exact product than the unit's own reorderings take it: the verdict `close`.

The worst case is thousands of times what really happens, so the bound is measured. A sample of the outputs is run on
the unit with its blocks of k in several orders, and each error is divided by that output's size,

    |exact sum| + 3 * sqrt(sum of the squared products) + |C and bias|,

which partial sums seldom pass. An output may be off by its own size times the mean of those shares and 8 deviations.
The bound applies before the output is rounded, so a 16-bit output gets no ulp for free.
"""

import math
from collections.abc import Iterator
from functools import cached_property

import numpy as np

from emu import cast
from emu.integers import ceil_div, round_up
from emu.internal import activated
from golden.checking.emulation.float_estimate import FloatEstimate, estimate, last_scale, product_tiles
from golden.checking.emulation.kernel import EmulatedKernel, Points
from golden.checking.emulation.outcome import Outcome, spacing

SAMPLE, FEWEST_SAMPLED, MOST_PRODUCTS = 256, 48, 1 << 19
FEWEST_ORDERS, MOST_ORDERS = 3, 16  # a small result makes up for its few outputs with more orders
DEVIATIONS = 8  # past any that a result of 2**32 outputs reaches by chance
BIAS_MARGIN = 1.5  # on the mean error, which is most of it when a unit truncates sums of one sign
WANDER = 3  # deviations of a random walk
MOST_PARTS = 256  # that are added up outside the unit, each with a rounding
ACTIVATION_ERROR = 2.0**-20  # of libraries' f32 GELU and SiLU, as a share of the argument


class RoundingBound:
    def __init__(self, kernel: EmulatedKernel) -> None:
        self.kernel = kernel

    def covers(self, outcome: Outcome, expected: np.ndarray, wrong: np.ndarray, sample: Points) -> bool:
        """Whether every `wrong` output is within it. A `sample` of those is tried first, which settles most."""
        if not self.kernel.working.is_float:
            return False
        at_sample = tuple(index[:, None, None] for index in sample)
        if not self.within(self.kernel.at(sample), outcome[at_sample], expected[at_sample]).all():
            return False
        for window in product_tiles(self.kernel):
            doubtful = wrong[window]
            if doubtful.any():
                doubtful = doubtful & ~self._within_last_bits(outcome[window], expected[window])
            if (
                doubtful.any()
                and not self.within(self.kernel.cut(*window), outcome[window], expected[window])[doubtful].all()
            ):
                return False
        return True

    def within(self, some: EmulatedKernel, outcome: Outcome, expected: np.ndarray) -> np.ndarray:
        """For each output of `some`, which is a cut of the kernel."""
        exact, sizes = _exact_and_sizes(estimate(some))
        bound = self._share * sizes
        if some.op.d.format.is_float and not some.epilogue.activation:
            # Sums that swell and then cancel are larger on the way than their size, and the default order shows it.
            ours = expected.astype(np.float64)
            own_error = np.abs(ours - exact) - spacing(ours, some.output)
            bound = np.fmax(bound, 2 * np.minimum(own_error, bound * math.sqrt(some.k)))
        bound += self._added_up_outside * sizes + self._underflow * np.abs(last_scale(some))
        return could_give(some, outcome, exact, bound)

    def _within_last_bits(self, outcome: Outcome, expected: np.ndarray) -> np.ndarray:
        """A test that needs no product: so near the expected value as adding up parts alone could leave it."""
        ours = expected.astype(self.kernel.working.dtype)
        if self.kernel.output != self.kernel.working or outcome.unknown is not None:
            return np.zeros(ours.shape, bool)
        return np.asarray(np.abs(outcome.bits.view(ours.dtype) - ours) <= self._added_up_outside * np.abs(ours))

    @cached_property
    def _share(self) -> float:
        kernel = self.kernel
        outputs = math.prod(kernel.shape)
        count = min(outputs, SAMPLE, max(FEWEST_SAMPLED, MOST_PRODUCTS // (kernel.k + 1)))
        rng = np.random.default_rng(0)
        points = kernel.at(np.unravel_index(rng.choice(outputs, count, replace=False), kernel.shape)).unrounded()
        exact, sizes = _exact_and_sizes(estimate(points))
        orders = min(max(ceil_div(SAMPLE, count), FEWEST_ORDERS), MOST_ORDERS)
        errors = np.stack([each.compute() - exact for each in _reorderings(points, orders, rng)])
        shares = errors * np.where(exact < 0, -1, 1) / sizes
        shares = shares[np.abs(shares) < 1 / 2]  # not those that overflowed or wrapped, which is no rounding
        return float(BIAS_MARGIN * abs(shares.mean()) + DEVIATIONS * shares.std()) if len(shares) else 0

    @property
    def _added_up_outside(self) -> float:
        """The share that the epilogue, and atomic additions of many parts, may add to that."""
        parts = min(self.kernel.k / self.kernel.op.k, MOST_PARTS) if self.kernel.op.d.format.is_float else 0
        return float((2 + math.sqrt(parts)) * 2.0**-self.kernel.working.fraction_bits)

    @property
    def _underflow(self) -> float:
        format = self.kernel.op.d.format if self.kernel.op.d.format.is_float else self.kernel.working
        return float(math.sqrt(self.kernel.k) * 2.0 ** (format.min_exponent - format.fraction_bits))


def _exact_and_sizes(numbers: FloatEstimate) -> tuple[np.ndarray, np.ndarray]:
    a, b = numbers.a.astype(np.float64), numbers.b.astype(np.float64)
    sums = a @ b
    spread = np.sqrt(np.square(a, out=a) @ np.square(b, out=b))
    return sums + numbers.addend, np.abs(sums) + WANDER * spread + np.abs(numbers.addend)


def _reorderings(kernel: EmulatedKernel, count: int, rng: np.random.Generator) -> Iterator[EmulatedKernel]:
    """Itself, and then with its blocks of k shuffled."""
    yield kernel
    if kernel.k:
        block = math.lcm(kernel.op.k, kernel.inseparable_k, kernel.scale_length or 1)
        blocks = np.arange(round_up(kernel.k, block)).reshape(-1, block)
        for _ in range(count - 1):
            yield kernel.visiting(rng.permutation(blocks).ravel())


def could_give(kernel: EmulatedKernel, outcome: Outcome, value: np.ndarray, bound: np.ndarray) -> np.ndarray:
    """Whether a value within `bound` of this one gives each output, once it is activated and rounded."""
    epilogue, output = kernel.epilogue, kernel.output
    if epilogue.round_before_bias and "bias" in kernel.arrays:
        bound = bound + spacing(value - kernel.arrays["bias"], output)
    low, high = value - bound, value + bound
    if epilogue.activation:
        ends = [activated(epilogue.activation, x.astype(kernel.working.dtype)) for x in (low, value, high)]
        low, high = np.min(ends, axis=0), np.max(ends, axis=0)
        if epilogue.activation != "relu":
            slack = ACTIVATION_ERROR * (np.abs(value) + np.abs(ends[1]))
            low, high = low - slack, high + slack
    is_known = np.isfinite(low) & np.isfinite(high)
    saturate = epilogue.saturate or output.specials != "ieee"  # so that the ends stay in order
    low, high = (cast(np.where(is_known, x, 0), output, saturate=saturate).astype(np.float64) for x in (low, high))
    least = outcome.values if outcome.low is None else outcome.low
    most = outcome.values if outcome.high is None else outcome.high
    if outcome.unknown is not None:
        is_known &= ~outcome.unknown
    return np.asarray(is_known & (least <= high) & (most >= low))
