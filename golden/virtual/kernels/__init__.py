"""Triton's side. Its compiler is left as it is, and its driver is replaced by one that launches on `emu.machine`."""

from contextlib import ExitStack

from golden.virtual.gpu import VirtualGPU
from golden.virtual.kernels import caches, driver, printing, timing, tuning


def install(gpu: VirtualGPU, undo: ExitStack) -> None:
    for part in (driver, caches, printing, tuning, timing):
        part.install(gpu, undo)
