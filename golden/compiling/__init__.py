"""From a kernel's file to the text that `emu.machine` loads, through the vendor's compiler if the file is source."""

from collections.abc import Callable
from pathlib import Path

from emu import Error
from emu.errors import listing
from golden.compiling.cuda import compile_cuda
from golden.compiling.hip import compile_hip
from golden.compiling.request import CompileRequest, KernelText


def _as_it_is(request: CompileRequest) -> KernelText:
    if request.options:
        raise Error(f"{request.path} is compiled already, so it takes no compiler option such as {request.options[0]}.")
    return KernelText(request.read(), request.entry)


COMPILERS: dict[str, Callable[[CompileRequest], KernelText]] = {
    ".ptx": _as_it_is,
    ".cu": compile_cuda,
    ".cuh": compile_cuda,
    ".ll": _as_it_is,
    ".llir": _as_it_is,
    ".hip": compile_hip,
}


def kernel_text(request: CompileRequest) -> KernelText:
    suffix = Path(request.path).suffix.lower()
    if suffix not in COMPILERS:
        raise Error(f"{request.path}: the suffix says what language a kernel is in, and must be {listing(COMPILERS)}.")
    return COMPILERS[suffix](request)
