"""Assembling PTX with ptxas, and running it through the CUDA driver."""

import ctypes
import re
import subprocess
import tempfile
from collections.abc import Sequence
from functools import cache
from pathlib import Path

import numpy as np

DYNAMIC_SHARED_LIMIT = 8  # an attribute of a function


class RefusedError(Exception):
    """By the assembler or the driver."""

    @property
    def lines(self) -> set[int]:
        return {int(line) for line in re.findall(r"line (\d+); (?:error|fatal)", str(self))}


def assembled(text: str) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        source, binary = Path(folder, "kernel.ptx"), Path(folder, "kernel.cubin")
        source.write_text(text)
        done = subprocess.run(["ptxas", "-arch=sm_90a", source, "-o", binary], capture_output=True, text=True)
        if done.returncode:
            raise RefusedError(done.stderr)
        return binary.read_bytes()


def _call(name: str, *arguments: object) -> None:
    if status := getattr(ctypes.CDLL("libcuda.so.1"), name)(*arguments):
        raise RefusedError(f"{name} gave CUDA error {status}")


def _handle(name: str, *arguments: object) -> ctypes.c_void_p:
    handle = ctypes.c_void_p()
    _call(name, ctypes.byref(handle), *arguments)
    return handle


@cache
def _context() -> ctypes.c_void_p:
    _call("cuInit", 0)
    return _handle("cuCtxCreate_v2", 0, 0)


def device_name() -> str:
    _call("cuInit", 0)
    name = ctypes.create_string_buffer(256)
    _call("cuDeviceGetName", name, len(name), 0)
    return name.value.decode()


def run(
    binary: bytes,
    entry: str,
    grid: Sequence[int],
    block: Sequence[int],
    arguments: Sequence[np.ndarray | bytes],
    shared: int = 0,
) -> None:
    """Arrays are copied to the GPU, and back in place. A kernel that faults leaves the process without a GPU."""
    _context()
    module = _handle("cuModuleLoadData", binary)
    function = _handle("cuModuleGetFunction", module, entry.encode())
    _call("cuFuncSetAttribute", function, DYNAMIC_SHARED_LIMIT, shared)
    values, copies = [], []
    for each in arguments:
        if isinstance(each, bytes):
            values.append(ctypes.create_string_buffer(each))
            continue
        host, size = ctypes.c_void_p(each.ctypes.data), ctypes.c_size_t(each.nbytes)
        values.append(_handle("cuMemAlloc_v2", size))
        _call("cuMemcpyHtoD_v2", values[-1], host, size)
        copies.append((host, values[-1], size))
    pointers = (ctypes.c_void_p * len(values))(*map(ctypes.addressof, values))
    _call("cuLaunchKernel", function, *[*grid, 1, 1][:3], *[*block, 1, 1][:3], shared, None, pointers, None)
    _call("cuCtxSynchronize")
    for host, device, size in copies:
        _call("cuMemcpyDtoH_v2", host, device, size)
        _call("cuMemFree_v2", device)
    _call("cuModuleUnload", module)
