"""Autotuning with no clock: the first configuration that fits the GPU wins, and the others may be checked against it.

Triton's own loop over the configurations still runs, with their hooks. Its trial launches are skipped or undone, so
the program's results are those of one launch in either mode.
"""

import math
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from triton.runtime import Autotuner

from emu.workgroup import KernelError
from golden.virtual.gpu import VirtualGPU
from golden.virtual.kernels.parameters import NamedArgument
from golden.virtual.patching import patch, wrap
from golden.virtual.pytorch import placement

CHOSEN_BY_ORDER = "The autotuner's first configuration ran, but a GPU runs its fastest, which may give other bits."
Launch = Callable[[tuple[str, ...]], None]  # takes caveats to add


@dataclass
class Tuning:
    """One call of an autotuned function."""

    gpu: VirtualGPU
    tuner: Autotuner
    trying: Any = None  # the configuration on trial
    winner: Any = None
    results: dict[str, torch.Tensor] = field(default_factory=dict)  # the winner's, by argument

    def trial(self, launch: Launch, arguments: Sequence[NamedArgument]) -> None:
        tensors = {each.name: each.tensor for each in arguments if each.tensor is not None}
        memory = [placement.as_bytes(each.untyped_storage()) for each in tensors.values()]
        before = [each.clone() for each in memory]
        try:
            launch(())
            self._compare({name: each.detach().clone() for name, each in tensors.items()})
        except KernelError as error:
            error.add_note(f"The autotuner was trying {self.trying}.")
            raise
        finally:
            for each, saved in zip(memory, before, strict=True):
                each.copy_(saved)

    def _compare(self, results: dict[str, torch.Tensor]) -> None:
        if self.winner is None:
            self.results = results
            return
        for name, expected in self.results.items():
            if name in results and (difference := _difference(expected, results[name])):
                configurations = f"({_settings(self.trying, self.winner)}) and ({_settings(self.winner, self.trying)})"
                self.gpu.add_disagreement(
                    f"{self.tuner.base_fn.__name__}: {configurations} disagree on {name} {difference}."
                )


_tuning: ContextVar[Tuning | None] = ContextVar("tuning", default=None)


def launch_or_try(launch: Launch, arguments: Sequence[NamedArgument]) -> None:
    __tracebackhide__ = True
    tuning = _tuning.get()
    if tuning is None:
        launch(())
    elif tuning.trying is None:
        launch((CHOSEN_BY_ORDER,))
    elif tuning.gpu.autotune == "all":
        tuning.trial(launch, arguments)


def _settings(config: Any, other: Any) -> str:
    """Those in which it differs from the other."""
    others = other.all_kwargs()
    return ", ".join(f"{name}={value}" for name, value in config.all_kwargs().items() if others.get(name) != value)


def _difference(expected: torch.Tensor, actual: torch.Tensor) -> str:
    if expected.shape != actual.shape or expected.dtype != actual.dtype or not expected.numel():
        return ""  # a hook has given each configuration its own workspace
    bytes_of = [each.flatten().contiguous().view(torch.uint8).view(each.numel(), -1) for each in (expected, actual)]
    differs = (bytes_of[0] != bytes_of[1]).any(dim=1).view(expected.shape)
    if not differs.any():
        return ""
    first = differs.nonzero()[0].tolist()
    largest = (expected.double() - actual.double())[differs].abs().max()
    return f"in {int(differs.sum()):,} of {differs.numel():,} elements, first at {first}, by up to {largest:.3g}"


def _run(gpu: VirtualGPU, run: Callable[..., Any], tuner: Autotuner, /, *args: Any, **kwargs: Any) -> Any:
    __tracebackhide__ = True
    token = _tuning.set(Tuning(gpu, tuner) if len(tuner.configs) > 1 else None)
    try:
        return run(tuner, *args, **kwargs)
    finally:
        _tuning.reset(token)


def _bench(bench: Callable[..., Any], tuner: Autotuner, /, *args: Any, config: Any, **kwargs: Any) -> list[float]:
    """The winner takes no time, and every other configuration for ever."""
    __tracebackhide__ = True
    tuning = _tuning.get()
    if tuning is None:  # a subclass with a `run` of its own
        return list(bench(tuner, *args, config=config, **kwargs))
    if tuning.winner is not None and tuning.gpu.autotune == "first":
        return [math.inf] * 3
    tuning.trying = config
    try:
        times = list(bench(tuner, *args, config=config, **kwargs))
    finally:
        tuning.trying = None
    if tuning.winner is None and math.isfinite(times[0]):
        tuning.winner = config
        return times
    return [math.inf] * 3


def _call_once(call: Callable[[], None], quantiles: Sequence[float]) -> list[float]:
    __tracebackhide__ = True
    call()
    return [0.0] * len(quantiles)


def _without_disk(tuner: Autotuner, key: Any, configs: Any, benchmark: Callable[[], None]) -> bool:
    benchmark()
    return False


def install(gpu: VirtualGPU, undo: ExitStack) -> None:
    wrap(undo, Autotuner, "run", partial(_run, gpu))
    wrap(undo, Autotuner, "_bench", _bench)
    patch(undo, Autotuner, do_bench=property(lambda tuner: _call_once), check_disk_cache=_without_disk)
