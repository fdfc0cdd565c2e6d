"""wavemu gemm"""

from pathlib import Path
from typing import Annotated

import typer

import emu
from emu.internal import Gemm
from golden.cli.cluster import Cluster, executor_at
from golden.cli.console import note, out, print_json, progress_bar
from golden.cli.option_groups import grouped
from golden.cli.options import Json, Target, Threads
from golden.cli.product_files import ProductFiles
from golden.cli.product_options import (
    Device,
    EpilogueOptions,
    FileOptions,
    MatrixA,
    MatrixB,
    ScheduleOptions,
    UnitOptions,
)
from golden.files.opening import spelt
from golden.files.writing import numpy_keeps, write, writer_for


@grouped
def run(
    target: Target,
    a: MatrixA,
    b: MatrixB,
    path: Annotated[
        str,
        typer.Option("--output", "-o", metavar="FILE", help="As .npy, .npz, .safetensors, .pt, .bin, .hex or .csv."),
    ],
    unit: UnitOptions,
    files: FileOptions,
    schedule: ScheduleOptions,
    epilogue: EpilogueOptions,
    threads: Threads = None,
    device: Device = "cpu",
    cluster: Cluster = None,
    json: Json = False,
) -> None:
    """Compute the output that the hardware must give for A times B."""
    emu.set_threads(threads)
    product = ProductFiles(target, a, b, unit, files)
    op = product.op
    arguments = product.arguments(schedule, epilogue)
    format = Gemm(op, **arguments).output
    writer_for(path, format.dtype)  # refuses a bad path now, not after the work
    product.require_other_than(path)
    with executor_at(cluster) as executor, progress_bar("Computing") as progress:
        d = emu.gemm(op, **arguments, device=device, executor=executor, progress=progress)
    write(path, d)
    if Path(path).suffix.lower() == ".npy" and not numpy_keeps(d.dtype):
        note(f".npy cannot name {format}, so the file holds its bits. Name it {path}:format={format}, or write .npz")
    if json:
        formats = {name: op.operands[name].format.name for name in "abcd"}
        evidence = {part: str(grade) for part, grade in op.evidence._asdict().items()}
        about = {"target": op.target, "instruction": op.name, "formats": formats, "evidence": evidence}
        print_json({"version": 1, "output": path, "shape": list(d.shape), "format": format.name} | about)
    else:
        out.print(f"wrote {path}: {spelt(d.shape)} {format}")
        out.print(f"  on {op.target} {op.name} (arithmetic: {op.evidence.arithmetic})")
