"""Changes of rule that can be made around any floating-point unit, whatever parameters it has."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from emu import Format
from emu.arithmetic import Arithmetic, Family
from emu.internal import Factors, chain
from golden.comparison import is_nan

Change = Callable[[Format, np.ndarray], np.ndarray]


def _magnitude(format: Format, bits: np.ndarray) -> np.ndarray:
    return bits & (format.sign_bit - 1)


def unchanged(format: Format, bits: np.ndarray) -> np.ndarray:
    return bits


def flushed(format: Format, bits: np.ndarray) -> np.ndarray:
    is_subnormal = ((bits & format.exponent_mask) == 0) & (_magnitude(format, bits) != 0)
    sign_bit = 0 if format.specials == "zero_nan" else format.sign_bit  # there, -0 would be the NaN
    return np.where(is_subnormal, bits & sign_bit, bits)


def unsigned_zero(format: Format, bits: np.ndarray) -> np.ndarray:
    return np.where(bits == format.sign_bit, 0, bits)


def saturated(format: Format, bits: np.ndarray) -> np.ndarray:
    is_infinite = (_magnitude(format, bits) == format.exponent_mask) & (format.specials == "ieee")
    return np.where(is_infinite, (bits & format.sign_bit) | format.largest_bits, bits)


def with_nan(format: Format, bits: np.ndarray, nan: int | None) -> np.ndarray:
    return bits if nan is None else np.where(is_nan(format, bits), format.bits_dtype.type(nan), bits)


@dataclass(frozen=True)
class Altered:
    """A unit with something done to what enters and leaves each step."""

    unit: Family
    factors: Change = unchanged
    accumulator: Change = unchanged
    result: Change = unchanged
    nan: int | None = None  # the bits of every NaN result

    @property
    def depth(self) -> int:
        return self.unit.depth

    def _written(self, format: Format, bits: np.ndarray) -> np.ndarray:
        return with_nan(format, self.result(format, bits), self.nan)

    def step(self, a_bits: Sequence[int], b_bits: Sequence[int], c_bits: int, **scales: Any) -> int:
        def changed(change: Change, format: Format, bits: Any) -> Any:
            return change(format, np.array(bits, format.bits_dtype)).tolist()

        unit = self.unit
        a, b = changed(self.factors, unit.a, a_bits), changed(self.factors, unit.b, b_bits)
        bits = unit.step(a, b, changed(self.accumulator, unit.accumulator, c_bits), **scales)
        return int(changed(self._written, unit.accumulator, bits))

    def chain(self, factors: Factors, c: np.ndarray) -> np.ndarray:
        """The same for many outputs, on the unit's compiled path."""
        unit = self.unit
        factors = factors._replace(a=self.factors(unit.a, factors.a), b=self.factors(unit.b, factors.b))
        for one_step in _split_along_k(factors, factors.a.shape[2] // self.depth):
            d = chain(unit, one_step, self.accumulator(unit.accumulator, c))
            c = self._written(unit.accumulator, d)
        return c


def _split_along_k(factors: Factors, steps: int) -> list[Factors]:
    k_axes = {"a": 2, "b": 1, "a_scale": 2, "b_scale": 1, "index": 2}
    parts = {
        name: np.split(bits, steps, axis)
        for name, axis in k_axes.items()
        if (bits := getattr(factors, name)) is not None
    }
    return [factors._replace(**{name: each[step] for name, each in parts.items()}) for step in range(steps)]  # type: ignore[arg-type]


RULES: dict[str, dict[str, Any]] = {
    "reads subnormal factors as zero": {"factors": flushed},
    "reads a subnormal c as zero": {"accumulator": flushed},
    "flushes subnormal results to zero": {"result": flushed},
    "gives +0 where the model gives -0": {"result": unsigned_zero},
    "gives the largest finite value in place of Inf": {"result": saturated},
}


def results_of(unit: Arithmetic, outputs: tuple[Factors, np.ndarray]) -> np.ndarray:
    """From the factors and c, on the compiled path even if the unit is altered."""
    return unit.chain(*outputs) if isinstance(unit, Altered) else chain(unit, *outputs)
