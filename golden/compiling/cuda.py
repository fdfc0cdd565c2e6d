"""CUDA C++ to PTX, by NVRTC. The library and the headers come from NVIDIA's packages on PyPI, so no toolkit is used."""

import ctypes
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

from emu import Error
from golden.compiling.request import ONLY_TEMPLATES, CompileRequest, KernelText, shortened

# The folder of each package that has what we need.
LIBRARY = ("nvidia-cuda-nvrtc-cu12", "nvidia/cuda_nvrtc/lib")
HEADERS = (
    ("nvidia-cuda-runtime-cu12", "nvidia/cuda_runtime/include"),  # cuda_fp16.h, cooperative_groups.h
    ("nvidia-cuda-cccl-cu12", "nvidia/cuda_cccl/include"),  # cuda/barrier, cub/
    ("nvidia-cuda-nvcc-cu12", "nvidia/cuda_nvcc/include"),  # crt/mma.h, which mma.h includes
)
FIRST_WITH_OWN_FEATURES = 90  # wgmma and the like need compute_90a, not compute_90

_INTEGERS = "#include <cuda/std/cstdint>\n#include <cuda/std/climits>\n"
_FLOAT_LIMITS = {
    **{"FLT_MAX": "0x1.fffffep127f", "FLT_MIN": "0x1p-126f", "FLT_EPSILON": "0x1p-23f"},
    **{"DBL_MAX": "0x1.fffffffffffffp1023", "DBL_MIN": "0x1p-1022", "DBL_EPSILON": "0x1p-52"},
    **{"INFINITY": "__int_as_float(0x7f800000)", "NAN": "__int_as_float(0x7fc00000)", "M_PI": "3.14159265358979323846"},
}
_MAY_REDEFINE = "#pragma nv_diag_suppress 47\n"  # cuda/std/cmath has an INFINITY of its own
_FLOATS = _MAY_REDEFINE + "".join(
    f"#ifndef {name}\n#define {name} {value}\n#endif\n" for name, value in _FLOAT_LIMITS.items()
)
_IN_STD = "#include <cuda/std/{}>\nnamespace std {{ using namespace ::cuda::std; }}\n"
# NVRTC has no C or C++ library, but kernels include these out of habit. printf, assert and the maths are built in.
STAND_INS = {
    **dict.fromkeys(["stdio.h", "stdlib.h", "string.h", "assert.h", "stdbool.h"], ""),
    **dict.fromkeys(["cstdio", "cstdlib", "cstring", "cassert"], ""),
    **dict.fromkeys(["stdint.h", "inttypes.h", "limits.h"], _INTEGERS),
    **dict.fromkeys(["float.h", "cfloat", "math.h"], _FLOATS),
    # The real one declares the driver's functions, which NVRTC refuses.
    "cuda.h": "typedef struct alignas(64) CUtensorMap_st { unsigned long long opaque[16]; } CUtensorMap;\n",
    "cmath": _IN_STD.format("cmath") + _FLOATS,
    "stddef.h": "#include <cuda/std/cstddef>\n",
    **{
        name: _IN_STD.format(name)
        for name in ("cstdint", "cstddef", "climits", "limits", "type_traits", "utility", "array")
    },
}
HOST_CODE_SIGNS = ("host function", "host variable", "cannot open source file", "could not open source file")
HOST_CODE_ADVICE = (
    "Only device code is compiled here. Put host code and its headers inside #ifndef __CUDACC_RTC__, name your own "
    "headers' folders with -I, or compile with nvcc -ptx -lineinfo and launch the .ptx file."
)


def compile_cuda(request: CompileRequest) -> KernelText:
    nvrtc = _nvrtc()
    options = [*_usual_options(request), *request.options, *(f"-I{_installed(*each)}" for each in HEADERS)]
    # The machine finds a plain name by itself. Only the compiler can work out one like gemm<half, 64>.
    expression = request.entry.encode() if request.entry and not request.entry.isidentifier() else None
    with _program(nvrtc, request) as program:
        if expression:
            nvrtc.nvrtcAddNameExpression(program, expression)
        has_failed = nvrtc.nvrtcCompileProgram(program, len(options), _strings(options))
        log = shortened(_fetched(nvrtc, program, "ProgramLog"))
        if has_failed:
            advice = f"\n{HOST_CODE_ADVICE}" if any(sign in log for sign in HOST_CODE_SIGNS) else ""
            raise Error(f"{request.path} does not compile:\n{log}{advice}")
        lowered = ctypes.c_char_p()
        if expression:
            nvrtc.nvrtcGetLoweredName(program, expression, ctypes.byref(lowered))
        text = _fetched(nvrtc, program, "PTX")
        if ".entry" not in text:
            raise Error(ONLY_TEMPLATES.format(request.path))
        return KernelText(text, lowered.value.decode() if lowered.value else request.entry, log)


def _usual_options(request: CompileRequest) -> list[str]:
    number = request.target.removeprefix("sm_")
    if not number.isdigit():
        raise Error(
            f"{request.path} is CUDA, for NVIDIA's GPUs, so it cannot run on {request.target}. "
            "For AMD's, give HIP in a .hip file."
        )
    own_features = "a" if int(number) >= FIRST_WITH_OWN_FEATURES else ""
    options = [f"--gpu-architecture=compute_{number}{own_features}", "--generate-line-info", "--device-int128"]
    if request.fuse is False:
        options.append("--fmad=false")
    return [*options, f"-I{Path(request.path).absolute().parent}"]


def _installed(package: str, folder: str) -> Path:
    try:
        return Path(str(metadata.distribution(package).locate_file(folder)))
    except metadata.PackageNotFoundError:
        raise Error(
            f"Compiling CUDA needs {package}. Install wavemu's extra, as in pip install '.[nvrtc]', "
            "or compile with nvcc -ptx -lineinfo and launch the .ptx file."
        ) from None


@cache
def _nvrtc() -> Any:
    return ctypes.CDLL(str(_installed(*LIBRARY) / "libnvrtc.so.12"))


@contextmanager
def _program(nvrtc: Any, request: CompileRequest) -> Iterator[ctypes.c_void_p]:
    program, source = ctypes.c_void_p(), request.read().encode()
    path = os.fsencode(os.path.abspath(request.path))  # goes into the line tables, from which reports quote the source
    headers = _strings([f"#pragma once\n{text}" for text in STAND_INS.values()]), _strings(list(STAND_INS))
    if nvrtc.nvrtcCreateProgram(ctypes.byref(program), source, path, len(STAND_INS), *headers):
        raise Error(f"NVRTC could not take {request.path}.")
    try:
        yield program
    finally:
        nvrtc.nvrtcDestroyProgram(ctypes.byref(program))


def _strings(texts: Sequence[str]) -> Any:
    return (ctypes.c_char_p * len(texts))(*map(os.fsencode, texts))


def _fetched(nvrtc: Any, program: ctypes.c_void_p, what: str) -> str:
    size = ctypes.c_size_t()
    getattr(nvrtc, f"nvrtcGet{what}Size")(program, ctypes.byref(size))
    buffer = ctypes.create_string_buffer(size.value + 1)
    getattr(nvrtc, f"nvrtcGet{what}")(program, buffer)
    return buffer.value.decode(errors="replace")
