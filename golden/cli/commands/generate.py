"""wavemu generate"""

from pathlib import Path
from typing import Annotated

import typer

import emu
from golden.bringup import write_vectors
from golden.bringup.cases.generation import Run
from golden.cli import options
from golden.cli.cluster import Cluster, executor_at
from golden.cli.console import out, print_json, progress_bar

JSON_VERSION = 1


def run(
    target: options.Target,
    output: Annotated[
        Path,
        typer.Option("--output", "-o", help="A .npz case, a .h header, or with --export a folder.", show_default=False),
    ],
    instruction: Annotated[
        str | None, typer.Argument(help="A mnemonic or builtin. Default: the target's usual one for --format.")
    ] = None,
    named: options.InstructionName = None,
    format: options.FormatName = None,
    count: Annotated[int, typer.Option("--count", "-n", help="How many tiles or dot products.")] = 1000,
    seed: Annotated[int, typer.Option(help="The same seed always gives the same bits.")] = 0,
    start: Annotated[int, typer.Option(help="The number of the first vector, to continue a seed's sequence.")] = 0,
    dots: Annotated[bool, typer.Option("--dots", help="Dot products for one unit, instead of whole tiles.")] = False,
    k: Annotated[
        int | None, typer.Option("--k", help="Products in each dot product. Default: the unit's depth.")
    ] = None,
    export: Annotated[
        list[str] | None, typer.Option("--export", "-e", help="hex ($readmemh), c or raw. May be repeated.")
    ] = None,
    name: Annotated[str | None, typer.Option(help="The prefix of names in the header and the package.")] = None,
    coverage: Annotated[bool, typer.Option(help="Measure coverage, on a sample if there are many outputs.")] = True,
    accumulator: options.Accumulator = None,
    scales: options.Scales = None,
    sparse: options.Sparse = False,
    lanes: options.Lanes = None,
    modifiers: options.Modifiers = None,
    threads: options.Threads = None,
    cluster: Cluster = None,
    as_json: options.Json = False,
) -> None:
    """Write golden vectors that reach an instruction's corners. The same command resumes an interrupted run."""
    if instruction and named and instruction != named:
        raise emu.Error(f"Two instructions are given, {instruction} and {named}. Give one.")
    op = options.select_instruction(
        target,
        instruction or named,
        format,
        accumulator=accumulator,
        scales=scales,
        sparse=sparse,
        lanes=lanes,
        modifiers=modifiers,
    )
    emu.set_threads(threads)
    whole = Run.checked(op, count, seed, start, dots, k)
    with executor_at(cluster) as executor, progress_bar("generating") as progress:
        files = write_vectors(
            op,
            output,
            count=count,
            seed=seed,
            start=start,
            dots=dots,
            k=k,
            export=export or (),
            name=name,
            executor=executor,
            progress=progress,
        )
    measured = whole.coverage() if coverage else None
    header = whole.header()
    if as_json:
        details = {"files": list(map(str, files)), "coverage": measured and measured.to_json()}
        print_json({"version": JSON_VERSION, **header, **details})
        return
    what = f"dot products of {whole.k}" if dots else "tiles"
    out.print(f"{count:,} {what} for {op.target} {op.name} (arithmetic: {op.evidence.arithmetic}), seed {seed}")
    contents = "" if files == [output] else f": {', '.join(file.name for file in files)}"
    out.print(f"wrote {output}{contents}")
    if measured:
        out.print(str(measured))
