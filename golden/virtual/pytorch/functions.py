"""What a program sees when it calls PyTorch: "cuda" is accepted as a device, and is reported back."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils import _device

from golden.virtual.gpu import VirtualGPU
from golden.virtual.pytorch import autocast
from golden.virtual.pytorch.placement import GPU, is_on_gpu, making, names_gpu, note_address_taken, place

DeviceName = str | int | torch.device
# What a tensor on the GPU answers.
ANSWERS = {
    Tensor.device.__get__: GPU,
    Tensor.is_cuda.__get__: True,
    Tensor.is_cpu.__get__: False,
    Tensor.get_device: GPU.index,
    Tensor.record_stream: None,
}
# Their results lie where their first argument does, though no operator is given it.
LIKE_THEIR_TENSOR = (Tensor.new, Tensor.new_tensor, Tensor.__deepcopy__)
# They may return their argument's own memory.
CONVERSIONS = (torch.as_tensor, torch.asarray)


def moved(tensor: Tensor, to_gpu: bool) -> Tensor:
    """A copy, unless it is there already. Its gradient moves back."""
    if is_on_gpu(tensor) == to_gpu:
        return tensor
    copy = place(tensor.clone(), to_gpu)
    if copy.grad_fn:
        copy.grad_fn.register_hook(
            lambda grads, _: tuple(each if each is None else moved(each, not to_gpu) for each in grads)
        )
    return copy


def _to(tensor: Tensor, /, *args: Any, **kwargs: Any) -> Tensor:
    where = args[0] if args else kwargs.get("device", kwargs.get("other"))
    if isinstance(where, Tensor) and where.is_cpu:
        return moved(tensor.to(*args, **kwargs), is_on_gpu(where))
    if not isinstance(where, DeviceName) or not (names_gpu(where) or torch.device(where).type == "cpu"):
        return tensor.to(*args, **kwargs)
    kwargs.pop("device", None)
    return moved(tensor.to("cpu", *args[1:], **kwargs), names_gpu(where))


def _cuda(tensor: Tensor, /, device: Any = None, non_blocking: bool = False, **kwargs: Any) -> Tensor:
    return _to(tensor, GPU if device is None else device, **kwargs)


def _type(tensor: Tensor, /, dtype: Any = None, *args: Any, **kwargs: Any) -> Any:
    """The old way to name a device and a dtype at once, as in "torch.cuda.FloatTensor"."""
    if dtype is None:
        return tensor.type().replace("torch.", "torch.cuda.") if is_on_gpu(tensor) else tensor.type()
    if isinstance(dtype, torch.dtype):
        return tensor.type(dtype, *args, **kwargs)
    name = dtype if isinstance(dtype, str) else f"{dtype.__module__}.{dtype.__name__}"
    return moved(tensor.type(name.replace(".cuda.", ".")), ".cuda." in name)


def _data_ptr(tensor: Tensor) -> int:
    note_address_taken(tensor)
    return int(tensor.data_ptr())


def _device_of(*args: Any, **kwargs: Any) -> torch.device:
    return torch.device("cuda", *args) if args and isinstance(args[0], int) else torch.device(*args, **kwargs)


def _parse_to(*args: Any, **kwargs: Any) -> Any:
    """The arguments of `Module.to`."""
    if args and isinstance(args[0], Tensor) and is_on_gpu(args[0]):
        args = (GPU, args[0].dtype, *args[1:])
    elif args and isinstance(args[0], int):
        args = (_device_of(args[0]), *args[1:])
    return torch._C._nn._parse_to(*args, **kwargs)


REPLACEMENTS: dict[Any, Callable[..., Any]] = {
    Tensor.to: _to,
    Tensor.cuda: _cuda,
    Tensor.cpu: lambda tensor, **kwargs: moved(tensor.cpu(**kwargs), False),
    Tensor.type: _type,
    Tensor.type_as: lambda tensor, other: _to(tensor, other),
    Tensor.pin_memory: lambda tensor, device=None: tensor.clone(),
    Tensor.data_ptr: _data_ptr,
    torch.device: _device_of,
    torch._C._nn._parse_to: _parse_to,
}


class DeviceMode(TorchFunctionMode):
    def __init__(self, gpu: VirtualGPU) -> None:
        super().__init__()
        self._gpu = gpu

    def __torch_function__(self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:
        __tracebackhide__ = True
        kwargs = dict(kwargs or {})
        if self._gpu is not VirtualGPU.current():
            return func(*args, **kwargs)
        if func in ANSWERS and is_on_gpu(args[0]):
            return ANSWERS[func]
        if func in REPLACEMENTS:
            return REPLACEMENTS[func](*args, **kwargs)
        if kwargs.get("pin_memory"):
            kwargs["pin_memory"] = False
        device = kwargs.get("device")
        if device is None and func in _device._device_constructors() and kwargs.get("out") is None:
            # PyTorch's own mode for the default device comes after this one.
            device = _device.CURRENT_DEVICE or (None if func in CONVERSIONS else "cpu")
        if isinstance(device, DeviceName) and (names_gpu(device) or torch.device(device).type == "cpu"):
            with making(names_gpu(device)):
                result = func(*args, **kwargs | {"device": "cpu"})
            return moved(result, names_gpu(device)) if func in CONVERSIONS else place(result, names_gpu(device))
        if func in LIKE_THEIR_TENSOR and is_on_gpu(args[0]):
            return place(func(*args, **kwargs), True)
        if torch.is_autocast_enabled("cuda"):
            return autocast.call(func, args, kwargs)
        return func(*args, **kwargs)
