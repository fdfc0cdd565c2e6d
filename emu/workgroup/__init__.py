"""Kernels as Python functions of one wave, run over a grid of workgroups and checked. See docs/running/kernels.md."""

from emu.faults.fault import Fault, KernelError
from emu.workgroup import bitblas, ck, rocwmma, tvm
from emu.workgroup.checker.memory import inout, output
from emu.workgroup.grid import launch, tile_count
from emu.workgroup.pointer import Pointer
from emu.workgroup.wave import Wave

__all__ = [
    "Fault",
    "KernelError",
    "Pointer",
    "Wave",
    "bitblas",
    "ck",
    "inout",
    "launch",
    "output",
    "rocwmma",
    "tile_count",
    "tvm",
]
