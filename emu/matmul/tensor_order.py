"""The order of work on PyTorch's CUDA tensors, so that a whole product stays on the GPU.

PyTorch does only what IEEE 754 fixes: one product or one sum at a time, and conversions to f32. The rare steps that it
could not be trusted to do with our bits, such as gelu, visit the host.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from emu.arithmetic.built_in import as_built_in
from emu.arithmetic.chain import gpu_sweep
from emu.formats import F32, F64, Format, get_format
from emu.matmul.activations import Activation
from emu.matmul.block import Block
from emu.matmul.order import ArrayOrder, OrderOfWork
from emu.tensors import torch_module
from emu.values import as_array, cast

Tensor = Any


def torch_dtype(format: Format) -> Any:
    """None if PyTorch has no such elements."""
    return getattr(torch_module(), format.dtype.name, None) if format.bits >= 8 else None


def bits_in(tensor: Tensor) -> Tensor:
    """PyTorch has few operations on unsigned integers, but for bytes."""
    size = tensor.element_size()
    return tensor.view(getattr(torch_module(), f"int{8 * size}" if size > 1 else "uint8"))


def uploaded(array: np.ndarray, device: Any) -> Tensor:
    """Its bits. Along an axis where the array repeats itself, so does the tensor."""
    once = np.array(array[tuple(slice(None) if stride else slice(1) for stride in array.strides)], order="C")
    return bits_in(torch_module().from_numpy(once.view(f"i{once.itemsize}"))).to(device).expand(array.shape)


def strided(tensor: Tensor) -> Any:
    return gpu_sweep.Strided(tensor, tensor.data_ptr(), tuple(tensor.shape), tensor.stride())


class TensorOrder(OrderOfWork[Tensor]):
    """For a dense block whose `arrays` are tensors."""

    def __init__(self, block: Block) -> None:
        self.torch, self.device = torch_module(), block.arrays["a"].device
        super().__init__(block)

    def compute(self) -> Tensor:
        if self.block.is_one_chain:  # and then even a NaN's bits are the matrix unit's own
            return self.chain(self.block.runs[0][0], self.c)
        return self.result()

    @staticmethod
    def values_of(bits: Tensor, format: Format) -> Tensor:
        return bits.view(torch_dtype(format))

    def given(self, array: Tensor) -> Tensor:
        if not isinstance(array, np.ndarray):
            return array
        return self.values_of(uploaded(array, self.device), get_format(array.dtype))

    def zero(self) -> Tensor:
        return self.values_of(self._words(None, self.block.op.d.format.dtype.itemsize), self.block.op.d.format)

    def _words(self, start: Tensor | None, size: int) -> Tensor:
        """New and contiguous, of `size` bytes each, with the bits of `start` at the low end."""
        dtype = getattr(self.torch, f"int{8 * size}")
        if start is None:
            return self.torch.zeros(self.block.shape, dtype=dtype, device=self.device)
        words = self.torch.empty(self.block.shape, dtype=dtype, device=self.device).copy_(bits_in(start))
        return words if size == start.element_size() else words & ((1 << 8 * start.element_size()) - 1)

    def _accumulate(self, ks: np.ndarray, words: Tensor, promotion: Any = None) -> None:
        if not len(ks) or not words.numel():
            return
        factors: Any = self.block.factors(ks)
        sides = {"a": factors.a, "b": factors.b.mT}
        if factors.a_scale is not None:
            sides |= {"a_scale": factors.a_scale, "b_scale": factors.b_scale.mT}
        given = {name: strided(tensor) for name, tensor in sides.items()}
        gpu_sweep.accumulate(as_built_in(self.block.op.arithmetic), d=words.data_ptr(), promotion=promotion, **given)

    def chain(self, ks: np.ndarray, start: Tensor | None) -> Tensor:
        format = self.block.op.d.format
        words = self._words(start, max(4, format.dtype.itemsize))
        self._accumulate(ks, words)
        return self.values_of(words.to(getattr(self.torch, f"int{8 * format.dtype.itemsize}")), format)

    def _promoted(self, runs: list[np.ndarray], start: Tensor | None) -> Tensor:
        """In one kernel, where that can be: a kernel for each run would spend most of its time on the totals."""
        block = self.block
        if block.op.d.format != F32 or not len(runs[0]):
            return super()._promoted(runs, start)
        (batch, m, n), (scale_a, scale_b) = block.shape, block.run_scales(*runs)
        scales = self.torch.zeros((batch, m + n, len(runs)), dtype=self.torch.float32, device=self.device)
        if scale_a is not None:
            scales[:, :m] = scale_a
        if scale_b is not None:
            scales[:, m:] = scale_b.mT
        scales, totals = scales.permute(2, 0, 1).contiguous(), self._words(start, F32.dtype.itemsize)
        names = (None if scale_a is None else "scale_a", None if scale_b is None else "scale_b")
        formula = block.epilogue.scale_and_add("run", *names, "total", operate=lambda what, *operands: operands)
        self._accumulate(np.concatenate(runs), totals, gpu_sweep.Promotion(formula, len(runs[0]), scales.data_ptr()))
        return self.values_of(totals, F32)

    def operate(self, what: str, x: Tensor, scale: Tensor | None, addend: Tensor | None) -> Tensor:
        if scale is None:
            return x if addend is None else x + addend
        if addend is None:
            return x * scale
        if not x.is_floating_point():
            return x * scale + addend
        size = x.element_size()
        operands = [self._words(each, size) for each in (x, scale, addend)]
        gpu_sweep.multiply_add(f"f{8 * size}", operands[0].numel(), *(each.data_ptr() for each in operands))
        return operands[-1].view(x.dtype)

    def convert(self, what: str | None, x: Tensor, format: Format) -> Tensor:
        if x.dtype == torch_dtype(format) or format in (F32, F64):
            return x.to(torch_dtype(format))
        return self._on_host(lambda host, array: host.convert(what, array, format), x)

    def round_through(self, what: str, x: Tensor, format: Format) -> Tensor:
        if not self._has_table(x, format):
            return self._on_host(lambda host, array: host.round_through(what, array, format), x)
        return rounded(x, format, False).to(x.dtype)

    def activate(self, activation: Activation, x: Tensor) -> Tensor:
        if activation == "relu":
            return self.torch.where(x <= 0, 0, x)
        return self._on_host(lambda host, array: host.activate(activation, array), x)

    def write(self, x: Tensor) -> Tensor:
        output, saturate = self.block.output, self.block.epilogue.saturate
        if x.is_floating_point():
            x = self.torch.where(x.isnan(), float("nan"), x)
        if output == self.block.working and not saturate:
            return x
        return rounded(x, output, saturate) if self._has_table(x, output) else self._on_host(ArrayOrder.write, x)

    def _has_table(self, x: Tensor, format: Format) -> bool:
        """A format with no NaN has none, since `cast` refuses to make one."""
        is_narrow = format.signed and format.fraction_bits < F32.fraction_bits and format.nan_bits is not None
        return x.dtype == self.torch.float32 and is_narrow and torch_dtype(format) is not None

    def _on_host(self, step: Callable[[ArrayOrder, np.ndarray], np.ndarray], x: Tensor) -> Tensor:
        return self.given(step(ArrayOrder(replace(self.block, arrays={})), as_array(x)))


def rounded(x: Tensor, format: Format, saturate: bool) -> Tensor:
    """`cast` from f32, by looking up x rounded to odd at two bits more than the format has, which rounds the same."""
    dropped = F32.fraction_bits - format.fraction_bits - 2
    bits, mask = bits_in(x).flatten(), (1 << dropped) - 1
    places = (bits & mask).add_(mask).bitwise_or_(bits).bitwise_right_shift_(dropped).add_(1 << (31 - dropped))
    return _table(format, saturate, dropped, x.device).index_select(0, places).view(torch_dtype(format)).view(x.shape)


@cache
def _table(format: Format, saturate: bool, dropped: int, device: Any) -> Tensor:
    """In the order of the bits as signed integers."""
    every_f32 = np.arange(-(1 << 31), 1 << 31, 1 << dropped).astype(np.int32).view(np.float32)
    return uploaded(cast(every_f32, format, saturate=saturate), device)
