"""What a kernel does to its sums outside the matrix unit."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from emu.compiled.deferred import float_mode, moves
from emu.errors import Error, flag, require_choice
from emu.formats import F64, S32, Format, format_of, get_format
from emu.values import as_array, cast

SCALE_ORDERS = ("a_first", "b_first", "product")


def multiply_add(what: str, x: np.ndarray, scale: np.ndarray | None, addend: np.ndarray | None) -> np.ndarray:
    """x * scale + addend, rounded once, leaving out what is None. `what` names the step for those who record it."""
    if scale is None:
        return x if addend is None else x + addend
    if addend is None:
        return np.asarray(x * scale)
    factors, scales, sums = (array.flatten() for array in np.broadcast_arrays(x, scale, addend))
    moves.multiply_add(factors, scales, sums)
    return sums.reshape(x.shape)


@dataclass(frozen=True, kw_only=True, eq=False)
class Epilogue:
    """D = output((sum * scale_a) * scale_b + bias), each operation rounded to nearest even in f32. See docs/gemm.md.

    `scale_a` is a number, [M] or [..., M, 1]; `scale_b` a number, [N] or [..., 1, N]. With [..., M, blocks] or
    [..., blocks, N], both apply instead to each run of `Schedule.promote_every`, as it is promoted.
    """

    scale_a: Any = None
    scale_b: Any = None
    bias: Any = None  # [N], or anything that broadcasts to D
    output: Any = None  # by default the accumulator's format, or f32 for scaled integers
    saturate: bool = False
    scale_order: str = "a_first"  # or b_first, or product: sum * (scale_a * scale_b)
    fused: bool = False  # the last multiplication and the addition after it are one fused multiply-add

    def __post_init__(self) -> None:
        require_choice("scale_order", self.scale_order, SCALE_ORDERS)
        for name in ("saturate", "fused"):
            object.__setattr__(self, name, flag(name, getattr(self, name)))
        if self.output is not None:
            object.__setattr__(self, "output", get_format(self.output).name)

    def working_format(self, total: Format) -> Format:
        """What scales and bias are applied in. Integer sums stay integers unless a float meets them."""
        bias = None if self.bias is None else as_array(self.bias, "bias")
        exact = self.scale_a is None and self.scale_b is None and (bias is None or bias.dtype.kind in "iu")
        return total if total == F64 or (total == S32 and exact) else get_format("f32")

    def output_format(self, accumulator: Format) -> Format:
        if self.output:
            return get_format(self.output)
        return accumulator if accumulator.is_float else self.working_format(accumulator)

    def matrices(self, working: Format, m: int, n: int, blocks: int | None) -> dict[str, np.ndarray]:
        """Those of scale_a [..., M, 1 or blocks], scale_b [..., 1 or blocks, N] and bias [..., M, N] that are given."""
        found = {}
        for name, shape in (("scale_a", (m, blocks)), ("scale_b", (blocks, n)), ("bias", (m, n))):
            if getattr(self, name) is None:
                continue
            array = _as_matrix(name, _exactly(getattr(self, name), working, name), shape)
            rows = array.shape[-2] if name == "scale_b" else m
            columns = array.shape[-1] if name == "scale_a" else n
            found[name] = np.broadcast_to(array, (*array.shape[:-2], rows, columns))
        return found

    def scale_and_add(
        self, x: Any, a: Any, b: Any, addend: Any, what: str = "add", operate: Callable[..., Any] = multiply_add
    ) -> Any:
        """x * a * b + addend, in this epilogue's order of roundings, leaving out what is None.

        Each rounding is one call of `operate`, and `what` names the addition.
        """
        with float_mode.ieee_mode():
            scales = [(name, scale) for name, scale in (("scale_a", a), ("scale_b", b)) if scale is not None]
            if self.scale_order == "b_first":
                scales.reverse()
            if self.scale_order == "product" and len(scales) == 2:
                scales = [("the scales", operate("multiply the scales", a, b, None))]
            fused_scale = None
            if self.fused and scales and addend is not None:
                name, fused_scale = scales.pop()
                what = f"apply {name} and {what}"
            for name, scale in scales:
                x = operate(f"apply {name}", x, scale, None)
            return x if addend is None else operate(what, x, fused_scale, addend)


def _as_matrix(name: str, given: np.ndarray, shape: tuple[int | None, int | None]) -> np.ndarray:
    """A vector is a column for scale_a, and a row for the others. None in `shape` allows only a size of 1."""
    array = given
    if given.ndim < 2:
        array = given.reshape((-1, 1) if name == "scale_a" else (1, -1))
    if any(size not in (1, wanted) for size, wanted in zip(array.shape[-2:], shape, strict=True)):
        wanted = ", ".join(str(size or 1) for size in shape)
        message = f"{name} has shape {given.shape}, but must broadcast to ({wanted})."
        if name != "bias":
            message += " For one scale to a block of k, set Schedule(promote_every=...) to its length."
        raise Error(message)
    return array


def _exactly(given: Any, working: Format, name: str) -> np.ndarray:
    """A Python number is rounded, as a literal in a kernel is. An array must already hold values of the format."""
    array = as_array(given, name)
    if format_of(array.dtype) is None and array.dtype.kind not in "iu":
        raise Error(f"{name} has dtype {array.dtype}, but must hold numbers.")
    converted = cast(array, working)
    with float_mode.ieee_mode():
        same = np.array_equal(converted.astype(np.float64), array.astype(np.float64), equal_nan=True)
    if not same and not (isinstance(given, float | int) and working.is_float):
        raise Error(
            f"{name} is {array.dtype} with values that {working} cannot hold. "
            f"Round it with emu.cast({name}, {working.name!r})."
        )
    return converted
