"""`torch.compile`, by way of Inductor's Triton back end for CPU tensors, whose kernels are compiled for the target.

These are private parts of PyTorch. A function that cannot be compiled so runs as it is, and the summary says why.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property, partial, wraps
from typing import Any

import torch
import triton
from torch import overrides

from golden.virtual.gpu import VirtualGPU
from golden.virtual.patching import patch, returning, wrap
from golden.virtual.pytorch.placement import is_on_gpu, place

TILED_FOR_A_CPU = "Inductor made its kernels for CPU tensors, so a GPU's may be fused and tiled differently."
SETTINGS = {
    "cpu_backend": "triton",
    "compile_threads": 1,
    "force_disable_caches": True,  # their keys do not hold the target
    "triton.autotune_pointwise": False,
    "mkldnn.enabled": False,
}


@contextmanager
def _without_function_modes() -> Iterator[None]:
    """Dynamo would trace into them."""
    modes = [overrides._pop_mode() for _ in range(overrides._len_torch_function_stack())]
    try:
        yield
    finally:
        for mode in reversed(modes):
            overrides._push_mode(mode)


def _compile_for_target(compile: Callable[..., Any], source: Any, target: Any = None, **options: Any) -> Any:
    return compile(source, None if target and target.backend == "cpu" else target, **options)


def _keep_first(tuner: Any, *args: Any, **kwargs: Any) -> None:
    tuner.launchers = tuner.launchers[:1]


def _tensors(*values: Any) -> list[torch.Tensor]:
    return [each for each in torch.utils._pytree.tree_leaves(values) if isinstance(each, torch.Tensor)]


class InductorBridge:
    def __init__(self, gpu: VirtualGPU, undo: ExitStack) -> None:
        self._gpu, self._undo = gpu, undo

    @cached_property
    def _prepared(self) -> bool:
        """Only now, since Inductor takes seconds to import."""
        from torch._inductor import config
        from torch._inductor.runtime import triton_helpers, triton_heuristics

        undo = self._undo
        undo.enter_context(config.patch({name: SETTINGS[name] for name in SETTINGS.keys() & config._config.keys()}))
        patch(undo, triton_helpers, set_driver_to_cpu=returning(None))
        patch(undo, triton_heuristics.CachingAutotuner, autotune_to_one_config=_keep_first)
        wrap(undo, triton, "compile", _compile_for_target)
        torch.compiler.reset()
        undo.callback(torch.compiler.reset)
        return True

    def compile(self, compile: Callable[..., Any], model: Any = None, /, **options: Any) -> Any:
        model = options.pop("model", model)
        if model is None:
            return partial(self.compile, compile, **options)
        options.pop("mode", None)  # the modes are for CUDA graphs and for timing
        compiled = compile(model, **options)
        if not isinstance(model, torch.nn.Module):
            return wraps(compiled)(self._bridged(compiled, model))
        compiled.forward = self._bridged(compiled.forward, model)
        return compiled

    def _bridged(self, compiled: Callable[..., Any], eager: Callable[..., Any]) -> Callable[..., Any]:
        gpu, has_failed = self._gpu, False

        def call(*args: Any, **kwargs: Any) -> Any:
            nonlocal has_failed
            if has_failed or torch.compiler.is_compiling() or gpu is not VirtualGPU.current():
                return eager(*args, **kwargs)
            module = getattr(eager, "__self__", eager)
            inputs = _tensors(args, kwargs, list(module.parameters()) if isinstance(module, torch.nn.Module) else [])
            if not any(map(is_on_gpu, inputs)):
                return eager(*args, **kwargs)
            launches = gpu.launch_count
            try:
                with _without_function_modes():
                    result = self._prepared and compiled(*args, **kwargs)
            except Exception as problem:
                if gpu.launch_count > launches:
                    raise
                has_failed, name = True, getattr(eager, "__name__", type(eager).__name__)
                reason = f"{type(problem).__name__}: {problem}".strip().splitlines()[0]
                gpu.add_note(f"torch.compile could not compile {name} here, so it ran uncompiled ({reason}).")
            else:
                gpu.add_caveat(TILED_FOR_A_CPU, "torch.compile")
                place(_tensors(result), True)
                return result
            return eager(*args, **kwargs)

        return call


def install(gpu: VirtualGPU, undo: ExitStack) -> None:
    wrap(undo, torch, "compile", InductorBridge(gpu, undo.enter_context(ExitStack())).compile)
