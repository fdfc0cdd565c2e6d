"""Putting a virtual GPU in place, and taking it away."""

import importlib.util
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from types import ModuleType
from typing import Any

from emu.errors import Error
from golden.virtual.gpu import VirtualGPU

OLDEST_TRITON, NEWEST_TRITON = (3, 6), (3, 9)
INSTALL = "pip install '.[triton]' in wavemu's clone"


@contextmanager
def virtual_gpu(
    target: Any, check: bool = True, ignore: Iterable[str] = (), autotune: str = "first", bank_conflicts: bool = False
) -> Iterator[VirtualGPU]:
    """In this block, Triton and PyTorch see one GPU, the target, and its kernels run on the processor with its bits."""
    gpu = VirtualGPU(target, check, ignore, autotune, bank_conflicts)
    with ExitStack() as undo:
        install(gpu, undo)
        yield gpu


def install(gpu: VirtualGPU, undo: ExitStack) -> None:
    require_libraries()
    _required("torch", "PyTorch")
    from golden.virtual import kernels, pytorch

    undo.enter_context(gpu.in_use())
    kernels.install(gpu, undo)
    pytorch.install(gpu, undo)


def require_libraries() -> None:
    """PyTorch is slow to import, so it is only looked for."""
    version = str(getattr(_required("triton", "Triton"), "__version__", "of unknown version"))
    supported = [f"{OLDEST_TRITON[0]}.{minor}" for minor in range(OLDEST_TRITON[1], NEWEST_TRITON[1] + 1)]
    if ".".join(version.split(".")[:2]) not in supported:
        raise Error(f"The virtual GPU needs Triton {supported[0]} to {supported[-1]}, but this is Triton {version}.")
    if not importlib.util.find_spec("torch"):
        _required("torch", "PyTorch")


def _required(module: str, name: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ImportError as problem:
        state = "is not installed" if problem.name == module else f"cannot be imported ({problem})"
        raise Error(f"The virtual GPU needs {name}, which {state}: {INSTALL}.") from None
