"""PyTorch's side. A tensor on "cuda" is a CPU tensor whose storage is marked, and two of PyTorch's modes keep it up."""

import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch

from golden.virtual.gpu import VirtualGPU
from golden.virtual.patching import wrap
from golden.virtual.pytorch import queries, randomness, streams
from golden.virtual.pytorch.functions import DeviceMode
from golden.virtual.pytorch.operators import OperatorMode


@contextmanager
def _modes(gpu: VirtualGPU) -> Iterator[None]:
    with DeviceMode(gpu), OperatorMode(gpu):
        yield


def _backward(gpu: VirtualGPU, run: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """A mode is off inside its own handler, and so would be in the user's backward functions and hooks."""
    __tracebackhide__ = True
    with DeviceMode(gpu):
        return run(*args, **kwargs)


def _in_thread(gpu: VirtualGPU, run: Callable[..., Any], thread: threading.Thread) -> None:
    """Modes belong to a thread."""
    with _modes(gpu):
        run(thread)


def install(gpu: VirtualGPU, undo: ExitStack) -> None:
    for part in (queries, streams, randomness):
        part.install(gpu, undo)
    wrap(undo, torch.autograd, "_engine_run_backward", partial(_backward, gpu))
    wrap(undo, threading.Thread, "_bootstrap_inner", partial(_in_thread, gpu))
    default = getattr(torch._GLOBAL_DEVICE_CONTEXT, "device_context", None)
    undo.callback(torch.set_default_device, default and default.device)
    undo.enter_context(_modes(gpu))
