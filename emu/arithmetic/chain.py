"""Steps chained along k, for every output of a batch of products. Everything that computes ends here."""

import operator
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from emu.arithmetic.built_in import as_built_in, is_compiled
from emu.arithmetic.factors import Factors
from emu.arithmetic.family import Arithmetic
from emu.arithmetic.trace import SILENT, Trace
from emu.compiled.deferred import Deferred
from emu.errors import Error, require_choice

sweep = Deferred("emu.arithmetic.loops.sweep")
gpu_sweep = Deferred("emu.arithmetic.loops.gpu_sweep")


def require_device(device: str, unit: Arithmetic) -> None:
    """Refuse a device that cannot run this unit. Nothing falls back to another."""
    require_choice("device", device, ("cpu", "cuda"))
    if device == "cuda":
        if not is_compiled(unit):
            raise Error(f"{type(unit).__name__} is written in Python, so it cannot run on a GPU. Use device='cpu'.")
        gpu_sweep.gpu.runtime()


def chain(unit: Arithmetic, factors: Factors, c: np.ndarray, device: str = "cpu") -> np.ndarray:
    """The accumulators' bits [batch, M, N] after all of K. `c` is not changed."""
    if not c.size or not factors.a.size:
        return c.copy()
    built_in = as_built_in(unit)
    if built_in is None:
        return chain_plainly(unit, factors, c)
    return (sweep if device == "cpu" else gpu_sweep).run(built_in, factors, c)


def chain_plainly(unit: Arithmetic, factors: Factors, c: np.ndarray) -> np.ndarray:
    """The same through `unit.step`, in Python."""
    d = np.empty(c.shape, c.dtype)
    for output in np.ndindex(c.shape):
        *_, last = plain_steps(unit, factors.of_output(*output), int(c[output]), width=8 * c.itemsize)
        d[output] = last.d
    return d


class PlainStep(NamedTuple):
    """One step of one output, in bits."""

    first: int  # the place of its first product in the whole dot product
    inputs: dict[str, list[int]]  # its own part of "a" and "b", and of any "a_scale" and "b_scale"
    c: int
    d: int
    trace: Any  # what `new_trace` made for it, which a unit written in Python leaves empty


def plain_steps(
    unit: Arithmetic,
    inputs: dict[str, list[int]],
    c: int,
    new_trace: Callable[[], Trace] | None = None,
    *,
    width: int = 64,
) -> Iterator[PlainStep]:
    """One output by the unit's plain definition, a step at a time: each step's d is the next one's c.

    `inputs` is as `Factors.of_output` gives it. A result that does not fit `width` bits is refused.
    """
    for first in range(0, len(inputs["a"]), unit.depth):
        own = {name: bits[first : first + unit.depth] for name, bits in inputs.items()}
        options: dict[str, Any] = {name: own[name] for name in ("a_scale", "b_scale") if name in own}
        trace = new_trace() if new_trace else SILENT
        if new_trace and is_compiled(unit):
            options["trace"] = trace
        d = _checked(unit, unit.step(own["a"], own["b"], c, **options), width)
        yield PlainStep(first, own, c, d, trace)
        c = d


def _checked(unit: Arithmetic, result: Any, width: int) -> int:
    if not isinstance(result, int | np.integer) or not 0 <= int(result) < 1 << width:
        raise Error(
            f"{type(unit).__name__}.step returned {result!r}, but must return the result's bits "
            f"as an unsigned integer of {width} bits. emu.to_bits gives them."
        )
    return operator.index(result)
