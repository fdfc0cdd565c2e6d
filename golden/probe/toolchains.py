"""What differs between the vendors' compilers and runtimes, and which targets each serves."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

from emu import Error, Instruction, targets
from emu.internal import get_target, products_named
from golden.probe import cuda, hip
from golden.probe.kernel import ProbeKernel


@dataclass(frozen=True, kw_only=True)
class Toolchain:
    vendor: str
    compiler: str
    kit: str  # what to install
    visible: str  # the environment variable that chooses a GPU
    source: str  # the file's name
    preamble: str
    host: Mapping[str, str]  # what fills the gaps in the host program
    flags: Callable[[str, int], list[str]]  # by architecture and wave size

    def command(self, architecture: str, lanes: int) -> list[str]:
        return [self.compiler, "-std=c++17", *self.flags(architecture, lanes), self.source, "-o", "probe"]


def _nvcc_flags(architecture: str, lanes: int) -> list[str]:
    number = architecture.removeprefix("sm_")
    if int(number) >= 90:
        number += "a"  # without it there is no wgmma, and no kind::
    return [f"-gencode=arch=compute_{number},code=sm_{number}"]


def _hipcc_flags(architecture: str, lanes: int) -> list[str]:
    flags = ["-O2", f"--offload-arch={architecture}"]
    if lanes == 64:
        flags.append("-mwavefrontsize64")
    return flags


CUDA = Toolchain(
    vendor="NVIDIA",
    compiler="nvcc",
    kit="the CUDA toolkit",
    visible="CUDA_VISIBLE_DEVICES",
    source="probe.cu",
    preamble="#include <mma.h>\n#define TILE blockIdx.x\n#define LANE threadIdx.x\n",
    host={
        "api": "cuda",
        "properties": "cudaDeviceProp",
        "architecture": '"sm_" + std::to_string(10 * gpu.major + gpu.minor)',
        "compiler_version": '"nvcc " + '
        + ' + "." + '.join(f"std::to_string(__CUDACC_VER_{part}__)" for part in ("MAJOR", "MINOR", "BUILD")),
    },
    flags=_nvcc_flags,
)
HIP = Toolchain(
    vendor="AMD",
    compiler="hipcc",
    kit="ROCm",
    visible="HIP_VISIBLE_DEVICES",
    source="probe.hip",
    preamble="""\
// The kernels need no header, so clang can compile them without ROCm, and ROCm's refuses 64 lanes on RDNA.
#if defined(__HIP_DEVICE_COMPILE__) || !__has_include(<hip/hip_runtime.h>)
#define KERNELS_ONLY 1
#endif
#ifdef KERNELS_ONLY
#define __global__ __attribute__((global))
#define __device__ __attribute__((device))
#define __launch_bounds__(lanes) __attribute__((amdgpu_flat_work_group_size(1, lanes)))
typedef __SIZE_TYPE__ size_t;
#else
#include <hip/hip_runtime.h>
#endif
#define TILE __builtin_amdgcn_workgroup_id_x()
#define LANE __builtin_amdgcn_workitem_id_x()
""",
    host={
        "api": "hip",
        "properties": "hipDeviceProp_t",
        "architecture": "std::string(gpu.gcnArchName).substr(0, std::string(gpu.gcnArchName).find(':'))",
        "compiler_version": '"clang " __clang_version__',
    },
    flags=_hipcc_flags,
)


@dataclass(frozen=True)
class Platform:
    toolchain: Toolchain
    kernel: Callable[[Instruction], ProbeKernel]
    variants: Callable[[Instruction], Iterable[Instruction]] = lambda op: (op,)  # of one form, in a whole probe
    fragment_kernels: Callable[[str], Iterable[ProbeKernel]] = lambda target: ()


PLATFORMS = {
    **dict.fromkeys(("gfx908", "gfx90a", "gfx942", "gfx950"), Platform(HIP, hip.mfma_kernel)),
    **dict.fromkeys(("gfx1100", "gfx1201"), Platform(HIP, hip.wmma_kernel)),
    "sm_70": Platform(CUDA, cuda.instruction_kernel),
    **{
        name: Platform(CUDA, cuda.instruction_kernel, cuda.variants, cuda.fragment_kernels)
        for name in targets()
        if "cuda" in get_target(name).conventions
    },
}


def platform_of(target: str) -> Platform:
    name = get_target(target).name
    if name not in PLATFORMS:
        raise Error(
            f"The probe runs on AMD and NVIDIA GPUs, and {name} is neither. For a simulator or your own hardware, "
            "write vectors with `wavemu generate` and check the results with `wavemu verify`."
        )
    return PLATFORMS[name]


def architecture_of(target: str) -> str:
    """What to compile for. gfx1101 has gfx1100's matrix unit, but does not run its programs."""
    typed = target.split(":")[0].strip().lower()
    found = get_target(target)
    if re.fullmatch(r"gfx[0-9a-f]+", typed):
        return typed
    return products_named(target).get(found, found.name)
