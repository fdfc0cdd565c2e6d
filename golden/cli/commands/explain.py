"""wavemu explain"""

import re
from typing import Annotated

import typer

import golden
from emu import Error
from golden.cli.console import print_json, printable_lines
from golden.cli.flag_wording import PYTHON_ONLY
from golden.cli.option_groups import grouped
from golden.cli.options import Json
from golden.cli.product_files import ProductFiles
from golden.cli.product_options import EpilogueOptions, FileOptions, ScheduleOptions, UnitOptions
from golden.cli.traces import names_a_unit
from golden.explaining import Explanation, explain

OF_A_CASE = "a saved case and a vector's number, as in `wavemu explain case.npz 17`"


@grouped
def run(
    target: Annotated[str, typer.Argument(help="A target or your unit's .toml; or a saved case.", show_default=False)],
    unit: UnitOptions,
    files: FileOptions,
    schedule: ScheduleOptions,
    epilogue: EpilogueOptions,
    a: Annotated[
        str | None, typer.Argument(metavar="A", help="The M x K matrix, as for gemm; or the number of a case's vector.")
    ] = None,
    b: Annotated[
        str | None, typer.Argument(metavar="B", help="The K x N matrix. If it is N x K, say FILE:transposed.")
    ] = None,
    at: Annotated[
        str | None, typer.Option("--at", metavar="ROW,COLUMN", help="The output, after any batch indices.")
    ] = None,
    vector: Annotated[int | None, typer.Option(metavar="N", help="Another way to number a case's vector.")] = None,
    steps: Annotated[
        list[int] | None, typer.Option("--step", metavar="N", help="Show this step in full. May be repeated.")
    ] = None,
    every: Annotated[bool, typer.Option("--all", help="Show every step in full, however long K is.")] = False,
    json: Json = False,
) -> None:
    """Show how one output is computed, step by step: of a product, or of a saved case's vector."""
    if a is not None and b is not None and vector is None:
        place = _place(at)
        product = ProductFiles(target, a, b, unit, files)
        explanation = explain(product.op, at=place, **product.arguments(schedule, epilogue))
    elif b is not None or names_a_unit(target):
        raise Error(
            f"Give a target and both matrices, as in `wavemu explain H100 a.npy b.npy --at 3,5`, or {OF_A_CASE}."
        )
    elif any(group != type(group)() for group in (unit, files, schedule, epilogue)):
        raise Error("A saved case names its own instruction and operands, so it takes only --at, --step and --all.")
    else:
        explanation = _of_a_case(target, a if vector is None else str(vector), at)
    if json:
        print_json(explanation.to_json())
    else:
        text = explanation.text(steps=range(1, len(explanation.steps) + 1) if every else steps)
        print(printable_lines(PYTHON_ONLY.sub("", text)))


def _place(at: str | None) -> tuple[int, ...]:
    if at is None:
        raise Error("Say which output with --at: a row and a column, counted from 0, as in --at 3,17.")
    words = re.split(r"[,\s]+", at.strip(" ()[]"))
    if not all(re.fullmatch("[0-9]{1,18}", word) for word in words):
        raise Error(f"--at is {at!r}, but must be a row and a column, counted from 0, as in --at 3,17.")
    return tuple(map(int, words))


def _of_a_case(path: str, number: str | None, at: str | None) -> Explanation:
    case = golden.load(path)
    if number is None and at is not None:  # the vector is the case's one batch axis
        number, _, at = ",".join(map(str, _place(at))).partition(",")
    if number is None or not re.fullmatch("[0-9]{1,18}", number):
        raise Error(f"Say which of the {len(case):,} vectors, counted from 0: give {OF_A_CASE}.")
    needs_place = at or case.outputs_each > 1
    return explain(case, int(number), at=_place(at or None) if needs_place else None)
