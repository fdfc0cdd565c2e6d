"""The CUDA C++ in kernels/, compiled once."""

from functools import cache
from pathlib import Path

import pytest

from emu import machine
from emu.workgroup import KernelError
from golden.compiling import CompileRequest, kernel_text


@cache
def ptx(file):
    return kernel_text(CompileRequest(str(Path(__file__).parent / "kernels" / f"{file}.cu"), "sm_90")).text


@cache
def kernel(name, file="language"):
    return machine.load(ptx(file), entry=name)


def failure(program, *arguments, **options):
    with pytest.raises(KernelError) as raised:
        program.launch(*arguments, **options)
    return raised.value
