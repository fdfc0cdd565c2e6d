"""What `torch.cuda` and `torch.accelerator` say of the GPU."""

import uuid
from collections import defaultdict
from contextlib import ContextDecorator, ExitStack
from types import SimpleNamespace
from typing import Any

import torch

from golden.virtual.devices import GIB, KIB, MOST_THREADS, REGISTERS, VirtualDevice
from golden.virtual.gpu import VirtualGPU
from golden.virtual.patching import each_returning, lacking, patch, returning
from golden.virtual.pytorch.placement import names_gpu

CUDA_VERSION, HIP_VERSION = "13.0", "7.0.0"  # libraries tell the vendors apart by which of the two is None
L2_BYTES = 50 << 20


class CurrentDevice(ContextDecorator):
    """`torch.cuda.device`. There is only one to choose."""

    def __init__(self, device: Any) -> None:
        _set_device(device)
        self.idx = 0

    def __enter__(self) -> None:
        pass

    def __exit__(self, *problem: object) -> None:
        pass


def _set_device(device: Any) -> None:
    if device is not None and device != -1 and not isinstance(device, torch.Tensor | CurrentDevice):
        names_gpu(device)


def _properties(device: VirtualDevice) -> SimpleNamespace:
    major, minor = device.capability
    reserved = KIB if major >= 8 and not device.is_amd else 0  # by the driver, in each multiprocessor
    return SimpleNamespace(
        name=device.board.name,
        major=major,
        minor=minor,
        gcnArchName=device.chip if device.is_amd else device.board.name,
        total_memory=device.board.memory_gib * GIB,
        multi_processor_count=device.board.multiprocessors,
        max_threads_per_multi_processor=device.board.threads,
        max_threads_per_block=MOST_THREADS,
        regs_per_multiprocessor=REGISTERS,
        warp_size=device.lanes,
        shared_memory_per_block=device.shared_memory if device.is_amd else 48 * KIB,
        shared_memory_per_block_optin=device.shared_memory,
        shared_memory_per_multiprocessor=device.shared_memory + reserved,
        L2_cache_size=L2_BYTES,
        is_integrated=0,
        is_multi_gpu_board=0,
        uuid=uuid.UUID(int=0),
    )


def _accounts() -> dict[str, Any]:
    return {
        "memory_stats": lambda *_, **__: defaultdict(int),
        **each_returning(0, "max_memory_allocated max_memory_reserved memory_allocated memory_reserved"),
        **each_returning(None, "empty_cache reset_accumulated_memory_stats reset_peak_memory_stats"),
    }


def _presence() -> dict[str, Any]:
    return {"is_available": returning(True), "device_count": returning(1), "synchronize": returning(None)}


def install(gpu: VirtualGPU, undo: ExitStack) -> None:
    device = gpu.device
    properties = _properties(device)
    memory = {
        **_accounts(),
        **each_returning(None, "reset_max_memory_allocated set_per_process_memory_fraction"),
        "mem_get_info": returning((properties.total_memory, properties.total_memory)),
        "memory_summary": returning("The virtual GPU keeps no account of its memory."),
    }
    patch(undo, torch.cuda.memory, **memory)
    patch(
        undo,
        torch.cuda,
        **memory,
        **_presence(),
        **each_returning(None, "_sleep init ipc_collect set_sync_debug_mode"),
        **each_returning(True, "is_bf16_supported is_initialized"),
        current_device=returning(0),
        set_device=_set_device,
        device=CurrentDevice,
        device_of=CurrentDevice,
        get_device_properties=returning(properties),
        get_device_name=returning(properties.name),
        get_device_capability=returning(device.capability),
        get_arch_list=lambda: [device.chip],
        is_tf32_supported=returning(device.capability >= ((9, 4) if device.is_amd else (8, 0))),
        _lazy_init=lacking("CUDA's own runtime, which this call of PyTorch needs"),
    )
    patch(undo, torch.cuda.nvtx, **each_returning(0, "mark range_end range_pop range_push range_start"))
    # A program may ask for attention by a library that only a GPU has, so the plain way stays on.
    patch(undo, torch._C, _set_sdp_use_math=returning(None))
    patch(undo, torch.backends.cudnn, is_acceptable=returning(False))  # or a CUDA build packs an RNN's weights for it
    patch(undo, torch.version, cuda=None if device.is_amd else CUDA_VERSION, hip=HIP_VERSION if device.is_amd else None)
    patch(
        undo,
        torch.accelerator,
        **_accounts(),
        **_presence(),
        current_accelerator=returning(torch.device("cuda")),
        current_device_index=returning(0),
        set_device_index=lambda device: _set_device(device),
        device_index=CurrentDevice,
    )
