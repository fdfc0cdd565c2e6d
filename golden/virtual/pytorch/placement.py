"""Which tensors are on the virtual GPU. The mark is on the storage, so that views share it."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any
from weakref import WeakSet

import torch

from emu.errors import Error

GPU = torch.device("cuda", 0)
_on_gpu: WeakSet[Any] = WeakSet()
_addressed: WeakSet[Any] = WeakSet()  # storages whose address the program has asked for
_making_on_gpu = ContextVar("making_on_gpu", default=False)


@contextmanager
def plain_pytorch() -> Iterator[None]:
    """With no mode, so that every tensor is the CPU tensor that it really is."""
    with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
        yield


def storage_of(tensor: torch.Tensor) -> Any:
    """None if it has no plain memory on the processor."""
    with torch._C.DisableTorchFunction():
        return tensor.untyped_storage() if tensor.is_cpu and torch._C._has_storage(tensor) else None


def is_on_gpu(tensor: torch.Tensor) -> bool:
    storage = storage_of(tensor)
    return storage is not None and storage in _on_gpu


@contextmanager
def making(on_gpu: bool) -> Iterator[None]:
    """Say where the tensors lie that operators with no input make. Below the modes, the device is always "cpu"."""
    token = _making_on_gpu.set(on_gpu)
    try:
        yield
    finally:
        _making_on_gpu.reset(token)


def is_making() -> bool:
    return _making_on_gpu.get()


def place_storage(storage: Any, on_gpu: bool) -> None:
    if storage is not None:
        (_on_gpu.add if on_gpu else _on_gpu.discard)(storage)


def place(result: Any, on_gpu: bool) -> Any:
    """For tensors that have just been made: their memory is not copied."""
    for tensor in tensors_in(result):
        place_storage(storage_of(tensor), on_gpu)
    return result


def tensors_in(*values: Any) -> Iterator[torch.Tensor]:
    for value in values:
        if isinstance(value, torch.Tensor):
            yield value
        elif isinstance(value, list | tuple) and value and not isinstance(value[0], int | float):
            yield from tensors_in(*value)


def names_gpu(device: Any) -> bool:
    """Whether a `device` argument means the GPU."""
    device = torch.device("cuda", device) if isinstance(device, int) else torch.device(device)
    if device.type == "cuda" and device.index:
        raise Error(f"The virtual GPU is one device, cuda:0, so there is no {device}.")
    return bool(device.type == "cuda")


def note_address_taken(tensor: torch.Tensor) -> None:
    if (storage := storage_of(tensor)) is not None:
        _addressed.add(storage)


def as_bytes(storage: Any) -> torch.Tensor:
    return torch.empty(0, dtype=torch.uint8, device="cpu").set_(storage)


def reachable_memory() -> list[torch.Tensor]:
    """What a kernel may reach through an address that it finds in a tensor, or is given as a number."""
    return [as_bytes(storage) for storage in {*_on_gpu, *_addressed} if storage.nbytes()]
