"""Products that are written into the caller's own array or tensor."""

from dataclasses import replace
from typing import Any

import numpy as np

from emu.arithmetic.chain import gpu_sweep, require_device
from emu.compiled.deferred import float_mode
from emu.errors import Error
from emu.formats import FORMATS, Format, get_format
from emu.isa import Instruction
from emu.matmul.block import Block
from emu.matmul.tensor_order import TensorOrder, bits_in, strided, torch_dtype, uploaded
from emu.tensors import is_torch, torch_module
from emu.values import as_array


def is_on_gpu(x: Any) -> bool:
    """Its storage is asked too, since a virtual GPU's tensors say "cuda" but lie in the host's memory."""
    return is_torch(x) and x.is_cuda and x.layout == torch_module().strided and x.untyped_storage().is_cuda


def can_stand_in(x: Any) -> bool:
    return is_on_gpu(x) and any(torch_dtype(format) == x.dtype for format in FORMATS.values())


def stand_in(tensor: Any) -> np.ndarray:
    """Zeros of the same shape and dtype, in no memory, which can be checked in the tensor's place."""
    return np.broadcast_to(np.zeros((), get_format(tensor.dtype).dtype), tensor.shape)


def suits_tensors(block: Block) -> bool:
    """A and B go as bits, but PyTorch must have elements for C and the result."""
    return all(torch_dtype(format) for format in (block.c_format, block.op.d.format, block.output))


def product_on(gpu: Any, blank: Block, arrays: dict[str, np.ndarray], tensors: dict[str, Any]) -> Any:
    """A `Gemm`'s result [items, M, N] on this PyTorch device. `tensors` replace the arrays that stood in for them."""
    require_device("cuda", blank.op.arithmetic)
    torch, there = torch_module(), {}
    for name, array in arrays.items():
        tensor = bits_in(tensors[name].detach().resolve_neg()).to(gpu) if name in tensors else uploaded(array, gpu)
        if name in ("scale_a", "scale_b", "bias"):
            tensor = tensor.view(torch_dtype(blank.working))
        there[name] = tensor.expand(array.shape).flatten(0, -3)
    # Our kernels run on the default stream, so PyTorch's must too.
    with gpu_sweep.owning(gpu.index), torch.cuda.stream(torch.cuda.default_stream(gpu)), float_mode.ieee_mode():
        return TensorOrder(replace(blank, arrays=there)).compute()


def require_out(out: Any, shape: tuple[int, ...], format: Format) -> None:
    """Refuse what cannot take this result as it is. Nothing is rounded or broadcast on the way in."""
    if isinstance(out, np.ndarray):
        fits, strides, is_writable = out.dtype == format.dtype, out.strides, out.flags.writeable
    elif is_torch(out) and (out.is_cpu or out.is_cuda) and out.layout == torch_module().strided:
        fits, strides, is_writable = out.dtype == torch_dtype(format), out.stride(), not out.is_neg()
    else:
        raise Error(f"out is a {type(out).__name__}, but must be a NumPy array, or a dense CPU or CUDA PyTorch tensor.")
    if tuple(out.shape) != shape:
        raise Error(f"out has shape {tuple(out.shape)}, but the result has shape {shape}.")
    if not fits:
        raise Error(
            f"out has dtype {out.dtype}, but the result is {format.dtype} ({format}). "
            "To round it to another format, pass epilogue=emu.Epilogue(output=...)."
        )
    repeats = 0 not in shape and any(size > 1 and not stride for size, stride in zip(shape, strides, strict=True))
    if repeats or not is_writable:
        raise Error("out is read-only, or a view whose elements cannot each be written. Pass an array of its own.")


def write_out(out: Any, result: Any) -> None:
    """Copy the bits of an array, or of a tensor."""
    if isinstance(out, np.ndarray):
        out[...] = as_array(result)
    else:
        bits_in(out.detach()).copy_(bits_in(result) if is_torch(result) else uploaded(result, "cpu"))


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
    """d = a b + d in place, under the default schedule, on PyTorch CUDA matrices.

    `d` must be contiguous, with a 32-bit or 64-bit accumulator, and K a multiple of the instruction's.
    """
    require_device("cuda", op.arithmetic)
    if obstacle := _obstacle(op, a=a, b=b, d=d):
        raise Error(f"{obstacle} For anything else, use emu.gemm.")
    if d.shape != (a.shape[0], b.shape[1]) or not d.is_contiguous():
        raise Error(f"d has shape {tuple(d.shape)}, but must be a contiguous {a.shape[0]}x{b.shape[1]} matrix.")
    op.warn_if_assumed(op.evidence.arithmetic)
    if a.numel() and b.numel():
        with gpu_sweep.owning(d.device.index):
            gpu_sweep.accumulate(op.arithmetic, strided(a[None]), strided(b.T[None]), d.data_ptr())
