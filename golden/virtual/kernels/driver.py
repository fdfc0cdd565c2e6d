"""The driver that Triton finds active."""

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import torch
import triton
from triton.backends import backends
from triton.backends.compiler import GPUTarget
from triton.backends.driver import DriverBase
from triton.compiler import CompiledKernel

from emu.errors import Error
from golden.virtual.devices import MOST_THREADS, REGISTERS, VirtualDevice
from golden.virtual.gpu import VirtualGPU
from golden.virtual.kernels.launcher import Launcher
from golden.virtual.patching import lacking, patch, returning, wrap

# The machine has no register file. Programs divide by this to size their grids, so it is a usual count.
REGISTERS_REPORTED = 64
CLOCK_KHZ, BUS_BITS = 1_500_000, 4096  # for estimates of speed, which mean nothing here


class DriverUtilities:
    def __init__(self, device: VirtualDevice) -> None:
        self._device = device

    def get_device_properties(self, index: Any = None) -> dict[str, Any]:
        device = self._device
        return {
            "arch": device.chip,
            "max_shared_mem": device.shared_memory,
            "max_num_regs": REGISTERS,
            "multiprocessor_count": device.board.multiprocessors,
            "max_threads_per_sm": device.board.threads,
            "warpSize": device.lanes,
            "cooperativeLaunch": True,
            "sm_clock_rate": CLOCK_KHZ,
            "mem_clock_rate": CLOCK_KHZ,
            "mem_bus_width": BUS_BITS,
        }

    def load_binary(self, name: str, binary: bytes, shared: int, index: Any) -> tuple[Any, ...]:
        """No module, since Triton would ask whichever driver is active later to unload it."""
        return None, id(binary), REGISTERS_REPORTED, 0, MOST_THREADS

    def cuOccupancyMaxActiveClusters(self, function: Any, shared: int, cluster: int) -> int:
        return self._device.board.multiprocessors // cluster

    def set_printf_fifo_size(self, size: int) -> None:
        """What a kernel prints has no such limit here."""


class VirtualDriver(DriverBase):
    launcher_cls = Launcher

    def __init__(self, device: VirtualDevice) -> None:
        self._device = device
        self.utils = DriverUtilities(device)

    @classmethod
    def is_active(cls) -> bool:
        return True

    def get_current_target(self) -> GPUTarget:
        device = self._device
        if device.is_amd:
            return GPUTarget("hip", device.chip, device.lanes)
        return GPUTarget("cuda", int(device.chip.removeprefix("sm_")), device.lanes)

    def map_python_to_cpp_type(self, type: str) -> str:
        return str(backends[_vendor(self._device)].driver.map_python_to_cpp_type(self, type))

    def get_current_device(self) -> int:
        return 0

    def set_current_device(self, index: Any) -> None:
        torch.cuda.set_device(index)

    def get_device_capability(self, index: Any = None) -> tuple[int, int]:
        return self._device.capability

    def get_current_stream(self, index: Any = None) -> int:
        return 0

    def get_active_torch_device(self) -> torch.device:
        return torch.device("cuda", 0)

    def get_device_interface(self) -> Any:
        return torch.cuda

    def get_benchmarker(self) -> Any:
        return triton.testing.do_bench

    def get_empty_cache_for_benchmark(self) -> torch.Tensor:
        return torch.empty(0, dtype=torch.int32, device="cuda")

    def clear_cache(self, cache: torch.Tensor) -> None:
        """The machine has no cache."""


def _vendor(device: VirtualDevice) -> str:
    return "amd" if device.is_amd else "nvidia"


def _load_once(load: Callable[[CompiledKernel], None], kernel: CompiledKernel) -> None:
    """A launcher is given only the binary, so hand it the text here. With no module, Triton would load every time."""
    if isinstance(kernel._run, Launcher) and kernel.function:
        return
    load(kernel)
    if isinstance(kernel._run, Launcher):
        kernel._run.texts = kernel.asm


def install(gpu: VirtualGPU, undo: ExitStack) -> None:
    vendor = _vendor(gpu.device)
    if vendor not in backends:
        raise Error(f"This build of Triton has no {vendor} back end, so it cannot compile for {gpu.target}.")
    if triton.knobs.runtime.interpret:
        raise Error("TRITON_INTERPRET is set, so Triton would compile nothing for the virtual GPU: unset it.")
    settings = vars(triton.knobs.runtime)  # an entry here outweighs the environment, which the program may yet change
    if "interpret" not in settings:
        settings["interpret"] = False
        undo.callback(settings.pop, "interpret", None)
    driver = VirtualDriver(gpu.device)
    patch(undo, triton.runtime.driver, _active=driver, _default=driver)  # reading `active` raises if there is no GPU
    for name, backend in backends.items():
        patch(undo, backend.driver, is_active=staticmethod(returning(name == vendor)))
    patch(undo, backends[vendor].driver, __new__=staticmethod(returning(driver)))  # for a program that makes its own
    wrap(undo, CompiledKernel, "_init_handles", _load_once)
    for library, handle in (("nvidia", "cublas.CublasLt"), ("amd", "hipblas.HipblasLt")):
        module, name = handle.split(".")
        if owner := getattr(getattr(triton._C.libtriton, library, None), module, None):
            patch(undo, owner, **{name: lacking(f"{name}, a vendor's library, though PyTorch's products work")})
