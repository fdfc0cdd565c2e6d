"""What a kernel does to its sums outside the matrix unit."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from emu.compiled.deferred import float_mode, moves
from emu.errors import Error, flag, require_choice, whole_number
from emu.formats import F64, S32, Format, format_of, get_format
from emu.matmul.activations import ACTIVATIONS, Activation
from emu.matmul.block_scales import ScaleBlock, for_each_line
from emu.values import as_array, cast

SCALE_ORDERS = ("a_first", "b_first", "product")


def multiply_add(what: str, x: np.ndarray, scale: np.ndarray | None, addend: np.ndarray | None) -> np.ndarray:
    """x * scale + addend, rounded once, leaving out what is None. `what` names the step for those who record it."""
    if scale is None:
        return x if addend is None else x + addend
    if addend is None:
        return np.asarray(x * scale)
    x, scale, addend = np.broadcast_arrays(x, scale, addend)
    factors, scales, sums = x.flatten(), scale.flatten(), addend.flatten()
    moves.multiply_add(factors, scales, sums)
    return sums.reshape(x.shape)


@dataclass(frozen=True, kw_only=True, eq=False)
class Epilogue:
    """D = output(activation((sum * scale_a) * scale_b + beta * C + bias)), rounding each step in f32.
    See docs/checking/gemm.md.

    `scale_a` is a number, [M] or [..., M, 1]; `scale_b` a number, [N] or [..., 1, N]. With [..., M, blocks] or
    [..., blocks, N], both apply instead to the sum of each block of k, as it is promoted.
    """

    scale_a: Any = None
    scale_b: Any = None
    bias: Any = None  # [N], or anything that broadcasts to D
    output: Any = None  # by default the accumulator's format, or f32 for scaled integers
    saturate: bool = False
    scale_order: str = "a_first"  # or b_first, or product: sum * (scale_a * scale_b)
    fused: bool = False  # the last scale and the addition after it are one fused multiply-add
    beta: Any = None  # a number. With it, C stays out of the sum, and is added here
    activation: Activation | None = None
    scale_block: Any = None  # the k, and the rows or columns, under one scale: one number for both, or a pair
    bias_first: bool = False  # the sum starts from the bias
    fused_beta: bool = False  # beta * C and its addition are one fused multiply-add
    round_before_bias: bool = False  # to the output's format, as when another kernel adds the bias

    def __post_init__(self) -> None:
        require_choice("scale_order", self.scale_order, SCALE_ORDERS)
        for name in ("saturate", "fused", "bias_first", "fused_beta", "round_before_bias"):
            object.__setattr__(self, name, flag(name, getattr(self, name)))
        if self.output is not None:
            object.__setattr__(self, "output", get_format(self.output).name)
        if self.beta is not None:
            object.__setattr__(self, "beta", _one_number("beta", self.beta))
        if self.activation is not None and not callable(self.activation):
            require_choice("activation", self.activation, ACTIVATIONS)
        if self.scale_block is not None:
            object.__setattr__(self, "scale_block", _scale_block(self.scale_block))

    @property
    def block_shape(self) -> ScaleBlock | None:
        return (self.scale_block,) * 2 if isinstance(self.scale_block, int) else self.scale_block

    def working_format(self, total: Format) -> Format:
        """What scales and bias are applied in. Integer sums stay integers unless a float meets them."""
        meets_floats = (
            self.scale_a is not None
            or self.scale_b is not None
            or (self.bias is not None and as_array(self.bias, "bias").dtype.kind not in "iu")
            or isinstance(self.beta, float)
            or self.activation not in (None, "relu")
        )
        return total if total == F64 or (total == S32 and not meets_floats) else get_format("f32")

    def output_format(self, accumulator: Format) -> Format:
        if self.output:
            return get_format(self.output)
        return accumulator if accumulator.is_float else self.working_format(accumulator)

    def matrices(self, working: Format, m: int, n: int) -> dict[str, np.ndarray]:
        """Those of scale_a [..., M, 1 or blocks], scale_b [..., 1 or blocks, N] and bias [..., M, N] that are given."""
        found = {}
        for name, lines in (("scale_a", m), ("scale_b", n)):
            if (scale := getattr(self, name)) is not None:
                found[name] = for_each_line(name, _exactly(scale, working, name), lines, self.block_shape)
        if self.bias is not None:
            found["bias"] = _for_each_output(_exactly(self.bias, working, "bias"), m, n)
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


def _one_number(name: str, given: Any) -> int | float:
    array = as_array(given, name)
    if array.size != 1 or (format_of(array.dtype) is None and array.dtype.kind not in "iu"):
        raise Error(f"{name} is {given!r:.80}, but must be one number.")
    return int(array.item()) if array.dtype.kind in "iu" else float(array.item())


def _scale_block(given: Any) -> int | tuple[int, ...]:
    if isinstance(given, tuple | list) and len(given) == 2:
        return tuple(whole_number("An entry of scale_block", each, 1) for each in given)
    return whole_number("scale_block", given, 1)


def _for_each_output(bias: np.ndarray, m: int, n: int) -> np.ndarray:
    matrix = np.atleast_2d(bias)
    if matrix.shape[-2] not in (1, m) or matrix.shape[-1] not in (1, n):
        raise Error(f"bias has shape {bias.shape}, but must broadcast to ({m}, {n}).")
    return np.broadcast_to(matrix, (*matrix.shape[:-2], m, n))


def _exactly(given: Any, working: Format, name: str) -> np.ndarray:
    """A Python number is rounded, as a literal in a kernel is. An array must already hold values of the format."""
    array = as_array(given, name)
    if format_of(array.dtype) is None and array.dtype.kind not in "iu":
        raise Error(f"{name} has dtype {array.dtype}, but must hold numbers.")
    if array.dtype == working.dtype:
        return array
    converted = cast(array, working)
    with float_mode.ieee_mode():
        same = np.array_equal(converted.astype(np.float64), array.astype(np.float64), equal_nan=True)
    if not same and not (isinstance(given, float | int) and working.is_float):
        raise Error(
            f"{name} is {array.dtype} with values that {working} cannot hold. "
            f"Round it with emu.cast({name}, {working.name!r})."
        )
    return converted
