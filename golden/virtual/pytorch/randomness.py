"""Random numbers, which are the CPU generator's on either device."""

from contextlib import ExitStack
from typing import Any

import torch

from golden.virtual.gpu import VirtualGPU
from golden.virtual.patching import patch
from golden.virtual.pytorch.placement import GPU, names_gpu

_CpuGenerator = torch.Generator


class _AnyGenerator(type(_CpuGenerator)):  # type: ignore[misc]
    def __instancecheck__(cls, instance: Any) -> bool:
        return isinstance(instance, _CpuGenerator)


class VirtualGenerator(_CpuGenerator, metaclass=_AnyGenerator):  # type: ignore[misc, valid-type]
    def __new__(cls, device: Any = "cpu") -> Any:
        return super().__new__(cls) if names_gpu(device) else _CpuGenerator(device)

    def __init__(self, device: Any = "cpu") -> None:
        pass

    @property
    def device(self) -> torch.device:
        return GPU


def install(gpu: VirtualGPU, undo: ExitStack) -> None:
    generator = torch.default_generator
    functions = {
        "manual_seed": lambda seed: generator.manual_seed(int(seed)),
        "manual_seed_all": lambda seed: generator.manual_seed(int(seed)),
        "initial_seed": lambda: generator.initial_seed(),
        "get_rng_state": lambda device="cuda": generator.get_state(),
        "get_rng_state_all": lambda: [generator.get_state()],
        "set_rng_state": lambda new_state, device="cuda": generator.set_state(new_state),
        "set_rng_state_all": lambda new_states: generator.set_state(new_states[0]),
    }
    patch(undo, torch.cuda.random, **functions)
    patch(undo, torch.cuda, **functions, default_generators=(generator,))
    patch(undo, torch, Generator=VirtualGenerator)
