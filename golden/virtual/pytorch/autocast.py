"""`torch.autocast("cuda")`, by way of the CPU's autocast, which lowers the same products."""

from typing import Any

import torch

from golden.virtual.pytorch.placement import is_on_gpu, tensors_in

# CUDA's autocast runs these in f32, and the CPU's leaves them alone. From the list in PyTorch's documentation.
IN_F32 = (
    "__pow__ __rdiv__ __rpow__ __rtruediv__ acos asin cosh cosine_similarity cumprod cumsum dist erfinv exp expm1 "
    "group_norm layer_norm log log10 log1p log2 log_softmax logsumexp norm normalize pdist pow reciprocal renorm "
    "rsqrt sinh softmax softmin softplus sum tan"
)
BACKWARD = (torch.Tensor.backward, torch.autograd.backward, torch.autograd.grad)


def call(func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    __tracebackhide__ = True
    if func in BACKWARD or not any(map(is_on_gpu, tensors_in(*args, *kwargs.values()))):
        return func(*args, **kwargs)
    if getattr(func, "__name__", None) in IN_F32.split() and kwargs.get("dtype") is None and kwargs.get("out") is None:
        args, kwargs = tuple(map(widened, args)), {name: widened(each) for name, each in kwargs.items()}
    with torch.autocast("cpu", torch.get_autocast_dtype("cuda")):
        return func(*args, **kwargs)


def widened(value: Any) -> Any:
    is_narrow = isinstance(value, torch.Tensor) and value.dtype in (torch.float16, torch.bfloat16)
    return value.float() if is_narrow else value
