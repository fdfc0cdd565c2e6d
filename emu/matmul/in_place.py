"""A product that never leaves the GPU."""

import sys
from typing import Any

import numpy as np

from emu.arithmetic.chain import gpu_sweep, require_device
from emu.errors import Error
from emu.formats import get_format
from emu.isa import Instruction
from emu.values import as_array


def _obstacle(op: Instruction, **tensors: Any) -> str | None:
    """Why these cannot be multiplied where they are, if they cannot."""
    if op.sparse or op.a_scale or op.d.format.bits < 32 or op.is_modified:
        return f"gemm_into takes dense, unscaled, unmodified instructions with wide accumulators, not {op!r}."
    for name, tensor in tensors.items():
        format = op.operands[name].format
        if not getattr(tensor, "is_cuda", False) or tensor.ndim != 2 or get_format(tensor.dtype).dtype != format.dtype:
            return f"{name} must be a PyTorch CUDA matrix of {format}."
        if tensor.device != tensors["a"].device or tensor.is_neg():
            return f"{name} must be on the same GPU as a, and not a lazily negated view."
    a, b = tensors["a"], tensors["b"]
    if a.shape[1] != b.shape[0] or a.shape[1] % op.k:
        return f"a is {tuple(a.shape)} and b is {tuple(b.shape)}, but they must share a K that is a multiple of {op.k}."
    return None


def gemm_into(op: Instruction, a: Any, b: Any, d: Any) -> None:
    """d = a b + d in place, under the default schedule, on PyTorch CUDA matrices: `gemm` without the copies.

    `d` must be contiguous, with a 32-bit or 64-bit accumulator, and K a multiple of the instruction's.
    """
    require_device("cuda", op.arithmetic)
    if obstacle := _obstacle(op, a=a, b=b, d=d):
        raise Error(f"{obstacle} For anything else, use emu.gemm.")
    if d.shape != (a.shape[0], b.shape[1]) or not d.is_contiguous():
        raise Error(f"d has shape {tuple(d.shape)}, but must be a contiguous {a.shape[0]}x{b.shape[1]} matrix.")
    op.warn_if_assumed(op.evidence.arithmetic)
    if a.numel() and b.numel():
        sides = (gpu_sweep.Strided(x, x.data_ptr(), (1, *x.shape), (0, *x.stride())) for x in (a, b.T))
        with gpu_sweep.owning(d.device.index):
            gpu_sweep.accumulate(op.arithmetic, *sides, d.data_ptr())


def product_where_it_is(op: Instruction, a: Any, b: Any) -> np.ndarray | None:
    """a b, with only the result copied to the host; or None if `gemm_into` cannot take these."""
    if not isinstance(op, Instruction) or _obstacle(op, a=a, b=b):
        return None
    d = a.new_zeros((a.shape[0], b.shape[1]), dtype=getattr(sys.modules["torch"], op.d.format.dtype.name))
    gemm_into(op, a, b, d)
    return as_array(d)
