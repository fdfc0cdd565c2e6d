"""PyTorch's side. A tensor on "cuda" is a CPU tensor whose storage is marked, and two of PyTorch's modes keep it up."""

import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from functools import partial
from typing import Any

import torch

from golden.virtual.gpu import VirtualGPU
from golden.virtual.patching import wrap
from golden.virtual.pytorch import inductor, placement, queries, randomness, streams
from golden.virtual.pytorch.functions import DeviceMode
from golden.virtual.pytorch.operators import OperatorMode


@contextmanager
def _modes(gpu: VirtualGPU) -> Iterator[None]:
    with DeviceMode(gpu), OperatorMode(gpu):
        yield


def _backward(gpu: VirtualGPU, run: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """A mode is off inside its own handler, and so would be in the user's backward functions and hooks.

    Autograd makes zeros of its own, which are taken to lie where the loss does.
    """
    __tracebackhide__ = True
    with DeviceMode(gpu), placement.making(any(map(placement.is_on_gpu, placement.tensors_in(*args)))):
        return run(*args, **kwargs)


def _push_hooks(gpu: VirtualGPU, push: Callable[..., None], *hooks: Callable[[Any], Any]) -> None:
    """Hooks on saved tensors, which checkpointing has too, are called from inside the mode's handler as well."""

    def seeing_the_gpu(hook: Callable[[Any], Any], saved: Any) -> Any:
        is_on = any(isinstance(mode, DeviceMode) for mode in torch.overrides._get_current_function_mode_stack())
        with nullcontext() if is_on else DeviceMode(gpu):
            return hook(saved)

    push(*(partial(seeing_the_gpu, hook) for hook in hooks))


def _in_thread(gpu: VirtualGPU, run: Callable[..., Any], thread: threading.Thread) -> None:
    """Modes belong to a thread."""
    with _modes(gpu):
        run(thread)


def _restored(restore: Callable[..., Any], storage: Any, location: str) -> Any:
    """A storage that `torch.load` has read."""
    if not location.startswith("cuda"):
        return restore(storage, location)
    placement.place_storage(storage, True)
    return storage


def install(gpu: VirtualGPU, undo: ExitStack) -> None:
    for part in (queries, streams, randomness, inductor):
        part.install(gpu, undo)
    wrap(undo, torch.autograd, "_engine_run_backward", partial(_backward, gpu))
    wrap(undo, torch._C._autograd, "_push_saved_tensors_default_hooks", partial(_push_hooks, gpu))
    wrap(undo, threading.Thread, "_bootstrap_inner", partial(_in_thread, gpu))
    wrap(undo, torch.serialization, "default_restore_location", _restored)
    default = getattr(torch._GLOBAL_DEVICE_CONTEXT, "device_context", None)
    undo.callback(torch.set_default_device, default and default.device)
    undo.enter_context(_modes(gpu))
