"""A product that never leaves the GPU."""

from typing import Any

from emu.arithmetic.chain import gpu_sweep, require_device
from emu.errors import Error
from emu.formats import get_format
from emu.isa import Instruction


def gemm_into(op: Instruction, a: Any, b: Any, d: Any) -> None:
    """d = a b + d in place, under the default schedule, on PyTorch CUDA matrices: `gemm` without the copies.

    `d` must be contiguous, with a 32-bit or 64-bit accumulator, and K a multiple of the instruction's.
    """
    require_device("cuda", op.arithmetic)
    op.require_unmodified("a whole product")
    if op.sparse or op.a_scale or op.d.format.bits < 32:
        raise Error(
            f"gemm_into takes dense, unscaled instructions with wide accumulators, not {op.name}. Use emu.gemm."
        )
    for name, tensor in (("a", a), ("b", b), ("d", d)):
        format = op.operands[name].format
        if not getattr(tensor, "is_cuda", False) or tensor.ndim != 2 or get_format(tensor.dtype).dtype != format.dtype:
            raise Error(f"{name} must be a PyTorch CUDA matrix of {format}. For anything else, use emu.gemm.")
    (m, k), n = a.shape, b.shape[1]
    if b.shape[0] != k or d.shape != (m, n) or k % op.k or not d.is_contiguous():
        raise Error(
            f"a is {tuple(a.shape)}, b is {tuple(b.shape)} and d is {tuple(d.shape)}, but they must be (M, K), (K, N) "
            f"and a contiguous (M, N), with K a multiple of {op.k}. For a ragged K, use emu.gemm."
        )
    op.warn_if_assumed(op.evidence.arithmetic)
    if m and n and k:
        sides = (gpu_sweep.Strided(x, x.data_ptr(), (1, *x.shape), (0, *x.stride())) for x in (a, b.T))
        with gpu_sweep.owning(d.device.index):
            gpu_sweep.accumulate(op.arithmetic, *sides, d.data_ptr())
