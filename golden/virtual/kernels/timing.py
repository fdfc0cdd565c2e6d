"""`triton.testing`'s benchmarks. A time here says nothing of a GPU, so they do as little as lets the program go on."""

import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from inspect import signature
from typing import Any

from triton import testing

from golden.virtual.gpu import VirtualGPU
from golden.virtual.patching import wrap
from golden.virtual.pytorch.streams import NOT_A_GPUS_TIME

TIMERS = ("do_bench", "do_bench_cudagraph", "do_bench_proton", "do_bench_cudagraph_proton")


def _time_once(gpu: VirtualGPU, timer: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    given = signature(timer).bind(*args, **kwargs).arguments
    gpu.add_note(NOT_A_GPUS_TIME)
    start = time.perf_counter()
    given["fn"]()
    milliseconds = 1000 * (time.perf_counter() - start)
    return testing._summarize_statistics([milliseconds], given.get("quantiles"), given.get("return_mode", "mean"))


def _skip_sweep(gpu: VirtualGPU, *args: Any, **kwargs: Any) -> None:
    gpu.add_note("The sweeps of triton.testing.perf_report were skipped.")


def install(gpu: VirtualGPU, undo: ExitStack) -> None:
    for name in TIMERS:
        if hasattr(testing, name):
            wrap(undo, testing, name, partial(_time_once, gpu))
    wrap(undo, testing.Mark, "run", partial(_skip_sweep, gpu))
