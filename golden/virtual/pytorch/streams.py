"""Streams and events. All work is done by the time that its call returns, so there is never anything to wait for."""

import time
from collections.abc import Callable
from contextlib import ExitStack, nullcontext
from typing import Any, Self

import torch

from golden.virtual.gpu import VirtualGPU
from golden.virtual.patching import each_returning, lacking, patch, returning, wrap
from golden.virtual.pytorch.placement import GPU

NOT_A_GPUS_TIME = "Times are the emulation's, and say nothing of a GPU's."


class VirtualEvent(torch.Event):
    device = GPU

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        return super().__new__(cls, "cpu")

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self._seconds = time.perf_counter()

    def record(self, stream: Any = None) -> None:
        self._seconds = time.perf_counter()

    def elapsed_time(self, end_event: Self) -> float:
        if gpu := VirtualGPU.current():
            gpu.add_note(NOT_A_GPUS_TIME)
        return 1000 * (end_event._seconds - self._seconds)

    query = returning(True)
    wait = synchronize = returning(None)


class VirtualStream(torch.Stream):
    device, device_index = GPU, 0
    cuda_stream = native_handle = stream_id = priority = 0

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        return super().__new__(cls, "cpu")

    def __enter__(self) -> Self:
        return self

    def record_event(self, event: VirtualEvent | None = None) -> VirtualEvent:
        event = event or VirtualEvent()
        event.record()
        return event

    query = returning(True)
    is_capturing = returning(False)
    __exit__ = synchronize = wait_event = wait_stream = returning(None)


def _profile_the_processor(start: Callable[..., None], profile: Any, *args: Any, **kwargs: Any) -> None:
    kwargs.pop("use_cuda", None)
    start(profile, *args, **kwargs | {"use_cpu": True, "use_device": None})


def install(gpu: VirtualGPU, undo: ExitStack) -> None:
    default = VirtualStream()
    no_graphs = lacking("CUDA graphs, so call the function that the graph would capture")
    patch(
        undo,
        torch.cuda,
        Event=VirtualEvent,
        Stream=VirtualStream,
        ExternalStream=VirtualStream,
        **each_returning(default, "current_stream default_stream"),
        set_stream=returning(None),
        stream=lambda stream: nullcontext(),
        is_current_stream_capturing=returning(False),
        CUDAGraph=type("CUDAGraph", (), {"__init__": no_graphs}),
        make_graphed_callables=no_graphs,
    )
    wrap(undo, torch.autograd.profiler.profile, "__init__", _profile_the_processor)
    patch(undo, torch.accelerator, current_stream=returning(default), set_stream=returning(None))
