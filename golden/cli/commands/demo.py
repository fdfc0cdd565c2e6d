"""wavemu demo"""

import zipfile
from importlib.resources import as_file, files
from typing import Any, NamedTuple

import numpy as np
import typer

import emu
import golden
from emu import Schedule
from golden.cli.console import out, print_json, progress_bar
from golden.cli.options import Json
from golden.files.tensors.numpy_files import read_member


class RecordedKernel(NamedTuple):
    format: str
    recording: str
    title: str
    schedule: Schedule = Schedule()
    widened: str | None = None  # the format that it runs the matrix unit in, if not its inputs'


# With blocks of 32, Triton widens fp8 to f16, and each k whose bit 1 is clear goes in before any whose bit 1 is set.
WIDENED_ORDER = Schedule(k_order=sorted(range(32), key=lambda k: k & 2))
KERNELS = (
    RecordedKernel("f16", "cublas", "cuBLAS"),
    RecordedKernel("f16", "triton_block32", "Triton, block 32"),
    RecordedKernel("f16", "triton_block64", "Triton, block 64"),
    RecordedKernel("bf16", "cublas", "cuBLAS"),
    RecordedKernel("bf16", "triton_block32", "Triton, block 32"),
    RecordedKernel("bf16", "triton_block64", "Triton, block 64"),
    RecordedKernel("e4m3", "cublaslt_fast", "cuBLASLt, fast"),
    RecordedKernel("e4m3", "cublaslt_promoted", "cuBLASLt, promoted", schedule=Schedule(promote_every=128)),
    RecordedKernel("e4m3", "triton_block32", "Triton, block 32", schedule=WIDENED_ORDER, widened="f16"),
    RecordedKernel("e4m3", "triton_block64", "Triton, block 64"),
)
SKIPPED = slice(160, 192)  # the k that the broken kernel never adds


def run(json: Json = False) -> None:
    """Check kernels that were recorded on an H100, then diagnose a broken one."""
    recorded = _recordings()
    a, b, op = recorded["f16/a"], recorded["f16/b"], emu.instruction("sm_90", inputs="f16")
    rows = []
    with progress_bar("Checking") as progress:
        for done, kernel in enumerate(KERNELS):
            progress(done, len(KERNELS) + 1)
            rows.append(_compare(kernel, recorded))
        broken = golden.check(op, a, b, emu.gemm(op, np.delete(a, SKIPPED, axis=1), np.delete(b, SKIPPED, axis=0)))
    if json:
        print_json({"version": 1, "kernels": rows, "broken": broken.to_json()})
    else:
        out.print(f"Ten kernels, recorded on an NVIDIA H100 ({len(a)} x {b.shape[1]} outputs of each, K = {len(b)}).")
        out.print("How many outputs does each model get wrong, bit for bit?\n")
        out.print(f"  {'inputs':8}{'kernel':20}{'NumPy':>7}{'wavemu':>8}  verdict", style="bold")
        for row in rows:
            out.print("  {format:8}{kernel:20}{numpy_mismatches:7,}{mismatches:8,}  {verdict}".format(**row))
        out.print(
            "\nNumPy's product is taken in float64 and rounded once. It is nearer the truth, "
            "but not what the GPU gives."
        )
        out.print("\nNow a kernel that is broken on purpose. wavemu is told only its inputs and its output:\n")
        out.print(str(broken))
        out.print("\nTo check your own: wavemu check H100 a.npy b.npy output.npy")
    raise typer.Exit(0 if all(row["verdict"] == "exact" for row in rows) and not broken.ok else 1)


def _recordings() -> dict[str, np.ndarray]:
    """FORMAT/a and FORMAT/b are inputs in that format, and FORMAT/KERNEL is an f32 output."""
    recorded = {}
    with as_file(files("golden") / "data" / "h100-gemms.npz") as path, zipfile.ZipFile(path) as archive:
        for member in archive.namelist():
            name = member.removesuffix(".npy")
            format, _, part = name.partition("/")
            recorded[name] = emu.from_bits(read_member(archive, name).array, format if part in ("a", "b") else "f32")
    return recorded


def _compare(kernel: RecordedKernel, recorded: dict[str, np.ndarray]) -> dict[str, Any]:
    format = kernel.widened or kernel.format
    a, b = (emu.cast(recorded[f"{kernel.format}/{name}"], format) for name in "ab")
    actual = recorded[f"{kernel.format}/{kernel.recording}"]
    report = golden.check(emu.instruction("sm_90", inputs=format), a, b, actual, schedule=kernel.schedule)
    numpy = (a.astype(np.float64) @ b.astype(np.float64)).astype(np.float32)
    about = {"format": kernel.format, "kernel": kernel.title, "outputs": actual.size, "verdict": report.verdict}
    return about | {"mismatches": report.mismatches, "numpy_mismatches": int(np.count_nonzero(numpy != actual))}
