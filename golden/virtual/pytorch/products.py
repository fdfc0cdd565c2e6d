"""PyTorch's matrix products, on the target's matrix unit, in the order that vendors' libraries use for most shapes."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

import emu
from emu.internal import as_array
from golden.virtual.gpu import VirtualGPU
from golden.virtual.progress import progress_if_long

OWN_SCHEDULE = "PyTorch's products used the matrix unit in ascending k, but a GPU's library may add in another order."
PROMOTION = 128  # the k after which cuBLAS moves an fp8 sum out of the matrix unit


@cache
def _instruction(target: str, a: Any, b: Any) -> emu.Instruction | None:
    try:
        return emu.instruction(target, inputs=(a, b))
    except emu.Error:
        return None


def _allows_tf32() -> bool:
    settings = torch.backends.cuda.matmul
    return bool(settings.fp32_precision == "tf32" if hasattr(settings, "fp32_precision") else settings.allow_tf32)


def _product(gpu: VirtualGPU, a: Tensor, b: Tensor, c: Any = None, **options: Any) -> Tensor | None:
    """None if the matrix unit does not take these formats."""
    op, operands = None, [as_array(each, name) for each, name in ((a, "a"), (b, "b"))]
    if a.dtype == torch.float32 and _allows_tf32():
        op = _instruction(gpu.target, "tf32", "tf32")
    if op and not gpu.device.is_amd:  # cuBLAS rounds, where the unit alone would truncate
        operands = [emu.cast(each, "tf32") for each in operands]
    op = op or _instruction(gpu.target, a.dtype, b.dtype)
    if op is None:
        return None
    with progress_if_long("matrix product") as progress:
        return emu.to_torch(emu.gemm(op, operands[0], operands[1], c, progress=progress, **options))


def _fit(a: Tensor, b: Tensor, rank: int) -> bool:
    """Otherwise PyTorch has the refusal, or the empty result."""
    is_product = a.dim() == b.dim() == rank and a.shape[:-2] == b.shape[:-2] and a.shape[-1] == b.shape[-2]
    return is_product and a.numel() > 0 and b.numel() > 0


def _plain(rank: int) -> Callable[..., Tensor | None]:
    def product(gpu: VirtualGPU, a: Tensor, b: Tensor, out_dtype: Any = None) -> Tensor | None:
        if not _fit(a, b, rank) or a.dtype != b.dtype or not a.is_floating_point():
            return None
        return _product(gpu, a, b, epilogue=emu.Epilogue(output=out_dtype or a.dtype))

    return product


def _added(rank: int) -> Callable[..., Tensor | None]:
    def product(
        gpu: VirtualGPU, c: Tensor, a: Tensor, b: Tensor, out_dtype: Any = None, beta: Any = 1, alpha: Any = 1
    ) -> Tensor | None:
        if (
            not _fit(a, b, rank)
            or a.dtype != b.dtype
            or c.dtype not in (a.dtype, out_dtype)
            or not a.is_floating_point()
        ):
            return None
        epilogue = emu.Epilogue(scale_a=float(alpha), beta=float(beta), fused=True, output=out_dtype or a.dtype)
        return _product(gpu, a, b, c.expand(*a.shape[:-1], b.shape[-1]), epilogue=epilogue)

    return product


def _int_mm(gpu: VirtualGPU, a: Tensor, b: Tensor) -> Tensor | None:
    return _product(gpu, a, b) if _fit(a, b, 2) and a.dtype == b.dtype == torch.int8 else None


def _scaled_mm(
    gpu: VirtualGPU,
    a: Tensor,
    b: Tensor,
    scale_a: Tensor,
    scale_b: Tensor,
    bias: Tensor | None = None,
    scale_result: Tensor | None = None,
    out_dtype: Any = None,
    use_fast_accum: bool = False,
) -> Tensor | None:
    if not _fit(a, b, 2):
        return None
    if scale_a.dtype != torch.float32 or scale_b.dtype != torch.float32:
        raise emu.Error("The virtual GPU does not have torch._scaled_mm with MX or NVFP4 scales, though emu.gemm does.")
    if _instruction(gpu.target, a.dtype, b.dtype) is None:
        raise emu.Error(f"{gpu.target} has no matrix instruction for torch._scaled_mm of {a.dtype} and {b.dtype}.")
    is_for_tensor = scale_a.numel() == scale_b.numel() == 1
    scales = [np.float32(each.item()) if is_for_tensor else as_array(each, "scale") for each in (scale_a, scale_b)]
    output = out_dtype or a.dtype
    epilogue = emu.Epilogue(
        scale_a=scales[0],
        scale_b=scales[1],
        scale_order="product" if is_for_tensor else "b_first",
        bias=None if bias is None else as_array(bias.float(), "bias"),
        output=output,
        saturate=output.itemsize == 1,
    )
    promotes = not use_fast_accum and not gpu.device.is_amd
    return _product(gpu, a, b, epilogue=epilogue, schedule=emu.Schedule(promote_every=PROMOTION if promotes else None))


PRODUCTS: dict[str, Callable[..., Tensor | None]] = {
    "mm": _plain(2),
    "bmm": _plain(3),
    "addmm": _added(2),
    "baddbmm": _added(3),
    "_int_mm": _int_mm,
    "_scaled_mm": _scaled_mm,
}


def emulated(gpu: VirtualGPU, name: str, func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Tensor | None:
    """None for what PyTorch is left to compute."""
    if name not in PRODUCTS:
        return None
    options = dict(kwargs)
    out = args[0] if func.overloadpacket.__name__.endswith("_") else options.pop("out", None)
    result = PRODUCTS[name](gpu, *args, **options)
    if result is None or (out is not None and out.dtype != result.dtype):
        return None
    if result.is_floating_point():
        gpu.add_caveat(OWN_SCHEDULE, name)
    if out is None:
        return result
    return (out if out.shape == result.shape else out.resize_(result.shape)).copy_(result)
