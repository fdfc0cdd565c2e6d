"""wavemu model"""

from pathlib import Path
from typing import Annotated

import typer

from golden.bringup import write_model
from golden.cli import options
from golden.cli.console import out, print_json

JSON_VERSION = 1


def run(
    target: options.Target,
    output: Annotated[Path, typer.Option("--output", "-o", help="The folder to write to.", show_default=False)],
    instruction: options.InstructionName = None,
    format: options.FormatName = None,
    name: Annotated[
        str | None, typer.Option(help="The prefix of the files and functions. Default: the target's or unit's name.")
    ] = None,
    accumulator: options.Accumulator = None,
    scales: options.Scales = None,
    sparse: options.Sparse = False,
    lanes: options.Lanes = None,
    modifiers: options.Modifiers = None,
    as_json: options.Json = False,
) -> None:
    """Write a unit as a C function, with its header and a DPI-C package for a simulator's scoreboard."""
    op = options.select_instruction(
        target,
        instruction,
        format,
        accumulator=accumulator,
        scales=scales,
        sparse=sparse,
        lanes=lanes,
        modifiers=modifiers,
    )
    files = write_model(op, output, name=name)
    depth, evidence = op.arithmetic.depth, op.evidence.arithmetic
    if as_json:
        about = {"target": op.target, "instruction": op.name, "depth": depth, "evidence": str(evidence)}
        print_json({"version": JSON_VERSION, **about, "files": list(map(str, files))})
        return
    out.print(f"a step of {depth} products for {op.target} {op.name} (arithmetic: {evidence})")
    out.print(f"wrote {output}: {', '.join(file.name for file in files)}")
