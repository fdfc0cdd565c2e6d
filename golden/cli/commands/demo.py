"""wavemu demo"""

import zipfile
from importlib.resources import as_file, files
from typing import Any, NamedTuple

import numpy as np
import typer

import emu
import golden
from emu import Schedule
from emu.workgroup import KernelError
from golden.cli.commands.launch import failure_to_json
from golden.cli.console import FIRST_LAUNCH, announcing_compilation, out, print_json, progress_bar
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
ATTENTION_LAUNCH: dict[str, Any] = {"grid": (3, 2), "block": 64, "shared": 4096}
DELETED_BARRIER = 264  # the line of the PTX between storing a tile of K and loading it
SKIPPED = slice(160, 192)  # the k that the broken kernel never adds


def run(json: Json = False) -> None:
    """Run an attention kernel to an H100's bits and find a race in it, then check GEMMs and diagnose a broken one."""
    attention, race = _attention()
    if not json:
        _print_attention(attention, race)
    recorded = _recordings()
    a, b, op = recorded["f16/a"], recorded["f16/b"], emu.instruction("sm_90", inputs="f16")
    rows = []
    with progress_bar("Checking") as progress:
        for done, kernel in enumerate(KERNELS):
            progress(done, len(KERNELS) + 1)
            rows.append(_compare(kernel, recorded))
        broken = golden.check(op, a, b, emu.gemm(op, np.delete(a, SKIPPED, axis=1), np.delete(b, SKIPPED, axis=0)))
    if json:
        print_json({"version": 1, "attention": attention, "kernels": rows, "broken": broken.to_json()})
    else:
        out.print(f"\nTen GEMMs, recorded on an H100 ({len(a)} x {b.shape[1]} outputs of each, K = {len(b)}).")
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
    is_exact = not attention["mismatches"] and all(row["verdict"] == "exact" for row in rows)
    raise typer.Exit(0 if is_exact and race and not broken.ok else 1)


def _attention() -> tuple[dict[str, Any], KernelError | None]:
    """How the kernel compares with its recording, and what is found when it lacks a barrier."""
    with as_file(files("golden") / "data" / "h100-attention.npz") as path, np.load(path) as archive:
        recorded = dict(archive)
    text = recorded["ptx"].tobytes().decode()
    with announcing_compilation(FIRST_LAUNCH):
        results = _attend(text, recorded)
    wrong = sum(int(np.count_nonzero(emu.to_bits(x) != emu.to_bits(recorded[name]))) for name, x in results.items())
    about = {"outputs": sum(x.size for x in results.values()), "mismatches": wrong}
    lines = text.split("\n")
    lines[DELETED_BARRIER - 1] = ""
    try:
        _attend("\n".join(lines), recorded)
    except KernelError as race:
        return about | {"broken": failure_to_json(race)}, race
    return about | {"broken": None}, None


def _attend(text: str, recorded: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    _, length, depth = recorded["q"].shape
    results = {name: np.empty_like(recorded[name]) for name in ("o", "l")}
    arrays = [*(recorded[name] for name in "qkv"), *map(emu.workgroup.output, results.values())]
    scratch = [None, None]  # Triton adds two pointers, which this kernel does not use
    emu.machine.load(text, "H100").launch(args=[*arrays, length, depth**-0.5, *scratch], **ATTENTION_LAUNCH)
    return results


def _print_attention(attention: dict[str, Any], race: KernelError | None) -> None:
    out.print("Triton's PTX for causal attention, run unchanged on this processor:\n")
    out.print("  {mismatches:,} of {outputs:,} outputs differ from an NVIDIA H100's, bit for bit".format(**attention))
    out.print(f"\nNow without the barrier on line {DELETED_BARRIER} of the PTX:\n")
    out.print(str(race.faults[0]) if race else "No fault was found.")
    out.print("\nTo run your own: wavemu launch H100 kernel.cu --block 128 a.npy out=d.npy:shape=128,format=f32")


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
