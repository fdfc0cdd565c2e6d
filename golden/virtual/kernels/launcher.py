"""One compiled kernel's launches."""

import math
import re
import sys
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import torch
from triton.runtime import _allocation

from emu import machine
from emu.errors import Error
from emu.workgroup import Fault, KernelError
from golden.virtual.gpu import VirtualGPU
from golden.virtual.kernels import tuning
from golden.virtual.kernels.parameters import NamedArgument, kernel_arguments, pointer
from golden.virtual.progress import progress_if_long
from golden.virtual.pytorch import placement

Grid = tuple[int, int, int]


class AssertionKernelError(KernelError, RuntimeError):
    """A failed `device_assert`, which programs catch as the RuntimeError that a GPU gives."""


class Launcher:
    def __init__(self, source: Any, metadata: Any) -> None:
        self._source, self._metadata = source, metadata
        self.texts: Mapping[str, Any] = {}  # the compiler's stages

    @cached_property
    def _program(self) -> machine.Program:
        metadata = self._metadata
        stage, chip = ("llir", "{}") if metadata.target.backend == "hip" else ("ptx", "sm_{}")
        if stage not in self.texts:
            raise Error(f"The virtual GPU runs a kernel's {stage}, which TRITON_STORE_BINARY_ONLY drops: unset it.")
        try:
            return machine.load(
                self.texts[stage], chip.format(metadata.target.arch), metadata.name, metadata.enable_fp_fusion
            )
        except Error as refusal:
            raise Error(f"The virtual GPU cannot run {metadata.name}: {refusal}") from None

    def __call__(
        self,
        x: int,
        y: int,
        z: int,
        stream: Any,
        function: Any,
        packed: Any,
        about: Any,
        enter: Any,
        exit: Any,
        *args: Any,
    ) -> None:
        __tracebackhide__ = True
        gpu = VirtualGPU.current()
        if gpu is None:
            raise Error(
                f"{self._metadata.name} was loaded by a virtual GPU, and cannot run after the end of its block."
            )
        if enter is not None:
            enter(about)
        if x * y * z > 0:
            grid = x * self._metadata.num_ctas, y, z
            scratch = self._scratch(math.prod(grid), stream)
            with placement.plain_pytorch():
                arguments = kernel_arguments(self._source, self._metadata, args)
                self._note_host_tensors(gpu, arguments)
                tuning.launch_or_try(partial(self._launch, gpu, grid, arguments + scratch), arguments)
        if exit is not None:
            exit(about)

    def _scratch(self, workgroups: int, stream: Any) -> list[NamedArgument]:
        found = []
        for kind, allocator in (("global", _allocation._allocator), ("profile", _allocation._profile_allocator)):
            size, buffer = getattr(self._metadata, f"{kind}_scratch_size", 0), None
            if size and kind == "profile" and isinstance(allocator.get(), _allocation.NullAllocator):
                buffer = torch.zeros(workgroups * size, dtype=torch.int8, device="cuda")
            elif size:
                buffer = allocator.get()(workgroups * size, getattr(self._metadata, f"{kind}_scratch_align"), stream)
            found.append(NamedArgument(f"{kind} scratch", pointer(buffer)))
        return found

    def _note_host_tensors(self, gpu: VirtualGPU, arguments: list[NamedArgument]) -> None:
        if getattr(getattr(self._source, "fn", None), "__module__", "").startswith("torch._inductor"):
            placement.place([each.tensor for each in arguments], True)  # Inductor allocates below the modes
        for each in arguments:
            if each.tensor is not None and each.tensor.numel() and not placement.is_on_gpu(each.tensor):
                gpu.add_note(f"{each.name} of {self._metadata.name} is a CPU tensor, which a GPU takes only if pinned.")

    def _launch(self, gpu: VirtualGPU, grid: Grid, arguments: list[NamedArgument], caveats: tuple[str, ...]) -> None:
        __tracebackhide__ = True
        metadata, program = self._metadata, self._program
        if gpu.bank_conflicts and not program.counts_bank_conflicts:
            gpu.add_note(f"wavemu has no published rules for the banks of {gpu.target}, so it counted no conflicts.")
        try:
            with progress_if_long(metadata.name) as progress:
                run = program.launch(
                    grid=grid,
                    block=metadata.num_warps * metadata.target.warp_size,
                    args=[each.value for each in arguments],
                    shared=metadata.shared,
                    cluster=metadata.num_ctas,
                    memory=placement.reachable_memory,
                    check=gpu.check,
                    ignore=gpu.ignore,
                    bank_conflicts=gpu.bank_conflicts and program.counts_bank_conflicts,
                    progress=progress,
                )
        except KernelError as found:
            kind = AssertionKernelError if "trap" in found.kinds else KernelError
            error = kind(_named(found.faults, arguments), _named(found.warnings, arguments), found.output)
            error.add_note(f"In the launch of {metadata.name} with the grid {grid}, on a virtual {gpu.target}.")
            _print(found.output)
            gpu.add_failure(metadata.name, error)
            raise error from None
        _print(run.output)
        gpu.add_run(replace(run, warnings=_named(run.warnings, arguments), caveats=run.caveats + caveats))


def _print(output: str) -> None:
    if output:
        print(output, end="", file=sys.stdout, flush=True)


def _named(faults: tuple[Fault, ...], arguments: list[NamedArgument]) -> tuple[Fault, ...]:
    """The machine knows an array as args[3], and the user as out_ptr."""
    rename = partial(re.sub, r"\bargs\[(\d+)\]", lambda found: arguments[int(found[1])].name)
    return tuple(
        replace(each, message=rename(each.message), memory=each.memory and rename(each.memory)) for each in faults
    )
