"""wavemu explain"""

import re
from typing import Annotated

import typer

from emu import Error
from golden.cli.console import print_json, printable_lines
from golden.cli.flag_wording import PYTHON_ONLY
from golden.cli.option_groups import grouped
from golden.cli.options import Json, Target
from golden.cli.product_files import ProductFiles
from golden.cli.product_options import EpilogueOptions, FileOptions, MatrixA, MatrixB, ScheduleOptions, UnitOptions
from golden.explaining import explain


@grouped
def run(
    target: Target,
    a: MatrixA,
    b: MatrixB,
    at: Annotated[str, typer.Option("--at", metavar="ROW,COLUMN", help="The output, after any batch indices.")],
    unit: UnitOptions,
    files: FileOptions,
    schedule: ScheduleOptions,
    epilogue: EpilogueOptions,
    steps: Annotated[
        list[int] | None, typer.Option("--step", metavar="N", help="Show this step in full. May be repeated.")
    ] = None,
    every: Annotated[bool, typer.Option("--all", help="Show every step in full, however long K is.")] = False,
    json: Json = False,
) -> None:
    """Show how one output is computed, step by step."""
    words = re.split(r"[,\s]+", at.strip(" ()[]"))
    if not all(re.fullmatch("[0-9]{1,18}", word) for word in words):
        raise Error(f"--at is {at!r}, but must be a row and a column, counted from 0, as in --at 3,17.")
    product = ProductFiles(target, a, b, unit, files)
    arguments = product.arguments(schedule, epilogue)
    explanation = explain(product.op, at=tuple(map(int, words)), **arguments)
    if json:
        print_json(explanation.to_json())
    else:
        text = explanation.text(steps=range(1, len(explanation.steps) + 1) if every else steps)
        print(printable_lines(PYTHON_ONLY.sub("", text)))
