"""The user's result, and what it means for computed values to agree with it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from emu import Format
from emu.evidence import NAN_BITS
from emu.internal import to_float64
from golden.checking.emulation.tilewise import Values, by_tiles
from golden.comparison import is_wrong


@dataclass(frozen=True, kw_only=True, eq=False)
class Outcome:
    """Every array has the same shape, which for a whole result is [items, rows, columns]."""

    bits: np.ndarray
    format: Format
    open_bits: frozenset[str] = frozenset()  # what the evidence does not establish
    low: np.ndarray | None = None  # from decimal text: the values that would have printed the same
    high: np.ndarray | None = None
    unknown: np.ndarray | None = None  # from a simulator: x or z digits

    @classmethod
    def of(cls, given: Any, bits: np.ndarray, format: Format, open_bits: frozenset[str]) -> Self:
        """`bits` are those of `given`, in any shape. If `given` came from `golden.read`, it may not fix them all."""
        extras = (*(getattr(given, "interval", None) or (None, None)), getattr(given, "unknown", None))
        low, high, unknown = (x if x is None else np.asarray(x).reshape(bits.shape) for x in extras)
        return cls(bits=bits, format=format, open_bits=open_bits, low=low, high=high, unknown=unknown)

    def rearranged(self, move: Callable[[np.ndarray], np.ndarray]) -> Self:
        arrays = {name: getattr(self, name) for name in ("bits", "low", "high", "unknown")}
        return replace(self, **{name: move(array) for name, array in arrays.items() if array is not None})  # type: ignore[arg-type]

    def __getitem__(self, where: Any) -> Self:
        return self.rearranged(lambda array: array[where])

    def with_any_nan(self) -> Self:
        return replace(self, open_bits=self.open_bits | {NAN_BITS})

    @cached_property
    def values(self) -> np.ndarray:
        return to_float64(self.bits.view(self.format.dtype))

    @property
    def width(self) -> Any:
        """How much printing left open."""
        return 0 if self.low is None or self.high is None else np.nan_to_num(self.high - self.low, posinf=0)

    def agrees(self, computed: np.ndarray) -> np.ndarray:
        """For each output. `computed` may have more leading axes."""
        bits = computed.view(self.bits.dtype)
        same = ~is_wrong(bits, self.bits, self.format, self.open_bits)
        if self.low is not None and self.high is not None:
            values = to_float64(bits.view(self.format.dtype))
            same |= ((self.low <= values) & (values <= self.high)) | (np.isnan(values) & np.isnan(self.values))
        return np.asarray(same if self.unknown is None else same & ~self.unknown)

    def disagreeing(self, computed: Values) -> np.ndarray:
        """For a whole result, a tile at a time."""
        return by_tiles(self.bits.shape, lambda window: ~self[window].agrees(computed[window]))

    def ulps(self, computed: np.ndarray) -> np.ndarray:
        """float32 steps of the format between each output and `computed`; NaN where there is no such number."""
        ours, theirs = _ordinals(computed.view(self.bits.dtype), self.format), _ordinals(self.bits, self.format)
        # Unsigned, since the distance between values of opposite signs can pass the signed range.
        steps = (np.maximum(ours, theirs) - np.minimum(ours, theirs)).view(f"u{ours.itemsize}").astype(np.float32)
        if self.format.is_float:
            with np.errstate(invalid="ignore"):  # a signalling NaN
                steps[np.isnan(computed.view(self.format.dtype)) | np.isnan(self.bits.view(self.format.dtype))] = np.nan
        if self.unknown is not None:
            steps[self.unknown] = np.nan
        return steps

    def exact_ulps(self, computed: np.ndarray, where: Any) -> int:
        pair = np.array([computed.view(self.bits.dtype)[where], self.bits[where]])
        ours, theirs = _ordinals(pair, self.format).tolist()
        return int(abs(ours - theirs))


def _ordinals(bits: np.ndarray, format: Format) -> np.ndarray:
    """Integers that rise by one from each value of the format to the next."""
    whole = np.dtype(f"i{max(4, bits.itemsize)}")
    if not format.is_float:
        return bits.view(format.dtype).astype(whole)
    magnitude = (bits & ((1 << (format.bits - format.signed)) - 1)).astype(whole) >> format.ignored_bits
    sign = -(bits >> (format.bits - 1) & format.signed).astype(whole)
    return np.asarray((magnitude ^ sign) - sign)


def step_at(values: np.ndarray, format: Format) -> np.ndarray:
    """The distance from each value to the next larger magnitude of the format."""
    if not format.is_float:
        return np.ones((), values.dtype)
    exponents = np.frexp(np.maximum(np.abs(values), 2.0**format.min_exponent))[1] - 1
    return np.asarray(np.ldexp(1.0, exponents - format.fraction_bits))


def spacing(values: np.ndarray, format: Format) -> np.ndarray:
    """At least one step of the format at each value, and less than two."""
    if not format.is_float:
        return np.zeros((), values.dtype)
    return np.asarray((np.abs(values) + 2.0**format.min_exponent) * 2.0**-format.fraction_bits)
