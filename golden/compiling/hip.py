"""HIP to LLVM IR, by hipcc or by any clang. A clang needs no ROCm: `include` stands in for HIP's own headers."""

import os
import re
import shutil
import subprocess
from pathlib import Path

from emu import Error
from golden.compiling.request import ONLY_TEMPLATES, CompileRequest, KernelText, shortened

COMPILERS = ("hipcc", "amdclang++", "clang++", "clang", *(f"clang++-{version}" for version in range(30, 16, -1)))
STAND_INS = Path(__file__).parent / "include"
DEVICE_ONLY = ("-x", "hip", "-O3", "--cuda-device-only", "-S", "-emit-llvm", "-gline-tables-only")
# Only the compiler can work out the symbol of gemm<half, 64>, so it is made to show that in a variable.
POINTER_TO_ENTRY = 'extern "C" {{ __attribute__((device, used)) void *wavemu_entry = (void *)&{}; }}\n'
_ENTRY = re.compile(r"^@wavemu_entry = .*? @([\w.$]+)", re.MULTILINE)
STAND_IN_ADVICE = (
    "With a plain clang, only device code is compiled, against a small stand-in for hip_runtime.h. For HIP's own "
    "headers and libraries, put hipcc on the PATH, or add -X --rocm-path=FOLDER."
)


def compile_hip(request: CompileRequest) -> KernelText:
    if not request.target.startswith("gfx"):
        raise Error(f"{request.path} is HIP, for AMD's GPUs, so it cannot run on {request.target}.")
    request.read()  # to refuse a file that is missing or too large in our own words
    compiler, source = _compiler(), Path(request.path).absolute()
    has_rocm = Path(compiler).stem in COMPILERS[:2] or any(each.startswith("--rocm-path") for each in request.options)
    options = [*DEVICE_ONLY, f"--offload-arch={request.target}", "-Wno-unused-command-line-argument"]
    if not has_rocm:
        options += ["-nogpuinc", "-nogpulib", f"-isystem{STAND_INS}"]
    if request.fuse is False:
        options.append("-ffp-contract=off")
    is_expression = request.entry and not request.entry.isidentifier()
    built = subprocess.run(
        [compiler, *options, *request.options, "-include", "hip/hip_runtime.h", "-include", source, "-o", "-", "-"],
        input=POINTER_TO_ENTRY.format(request.entry) if is_expression else "",
        capture_output=True,
        text=True,
        errors="replace",
    )
    log = shortened(re.sub(r"(?m)^In file included from <built-in>.*", "", built.stderr))
    if built.returncode:
        raise Error(f"{request.path} does not compile:\n{log}" + ("" if has_rocm else f"\n{STAND_IN_ADVICE}"))
    if "amdgpu_kernel" not in built.stdout:
        raise Error(ONLY_TEMPLATES.format(request.path))
    named = _ENTRY.search(built.stdout)
    return KernelText(built.stdout, named[1] if named else request.entry, log)


def _compiler() -> str:
    chosen = os.environ.get("WAVEMU_CLANG")
    if found := next(filter(None, map(shutil.which, [chosen] if chosen else COMPILERS)), None):
        return found
    problem = f"WAVEMU_CLANG is {chosen!r}, which is no program" if chosen else "Neither hipcc nor clang is on the PATH"
    raise Error(
        f"{problem}, and compiling HIP needs one. Install clang 20 or later, as in apt install clang-20 or "
        "conda install -c conda-forge clang, which needs no ROCm, and name it in WAVEMU_CLANG if it is not on the "
        "PATH. Or compile elsewhere, and launch the .ll file."
    )
