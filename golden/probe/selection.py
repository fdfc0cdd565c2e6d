"""Which kernels a probe runs, and how a saved one is found again."""

from dataclasses import replace
from typing import Any

import emu
from emu.internal import get_target
from golden.probe.kernel import ProbeKernel
from golden.probe.toolchains import platform_of

USUAL_N = (4, 8, 16, 32, 48, 256)  # every N there is, except that wgmma has 32 of them


def every_kernel(target: str, *, lanes: int | None = None, every_n: bool = False) -> list[ProbeKernel]:
    """Each form that keeps its result in registers, and the vendor library's fragments."""
    platform = platform_of(target)
    forms = emu.instructions(target, lanes=lanes, all_formats=True)
    runnable = [op for op in forms if op.lanes and (every_n or op.n in USUAL_N)]
    chosen = [variant for op in runnable for variant in platform.variants(op)]
    return [*map(platform.kernel, chosen), *platform.fragment_kernels(get_target(target).name)]


def kernel_of(op: emu.Instruction) -> ProbeKernel:
    platform = platform_of(op.target)
    if not op.lanes:
        raise emu.Error(
            f"{op.name} keeps no operand in registers, so the probe cannot run it. Choose another with --instruction, "
            "or give a kernel's output to `wavemu check`."
        )
    return platform.kernel(op)


def describe(kernel: ProbeKernel) -> dict[str, Any]:
    op = kernel.op
    formats = [op.a.format.name, op.b.format.name]
    return {"instruction": op.name, "inputs": formats, "lanes": op.lanes, "modifiers": dict(op.modifiers)}


def described(target: str, entries: list[dict[str, Any]]) -> list[ProbeKernel]:
    """The inverse of `describe`, in today's catalogue."""
    fragments = {kernel.op.name: kernel for kernel in platform_of(target).fragment_kernels(target)}

    def find(entry: dict[str, Any]) -> ProbeKernel:
        name = entry["instruction"]
        if name in fragments:
            return fragments[name]
        op = emu.instruction(target, name, inputs=entry["inputs"], lanes=entry["lanes"], **entry["modifiers"])
        return kernel_of(replace(op, name=name))

    return [find(entry) for entry in entries]
