"""wavemu verify"""

import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

import emu
from emu.internal import get_target
from golden import bringup
from golden.bringup.cases.destination import CASE_FILE
from golden.bringup.verifying import vortex_trace
from golden.bringup.verifying.verification import compare
from golden.cli import options
from golden.cli.console import out, print_json


def run(
    case: Annotated[
        str, typer.Argument(help="A saved case or folder of exports; for a trace, the target.", show_default=False)
    ],
    results: Annotated[
        Path | None,
        typer.Argument(help="$writememh, raw .bin or .npy results, or a Vortex RTL trace. None for a recording."),
    ] = None,
    instruction: options.InstructionName = None,
    format: options.FormatName = None,
    lanes: options.Lanes = None,
    explain: Annotated[bool, typer.Option(help="Search for what causes the failures.")] = True,
    as_json: options.Json = False,
) -> None:
    """Compare a device's or a testbench's results with a saved case, or check a Vortex RTL trace."""
    if results is not None and _names_a_unit(case):
        ops = [options.select_instruction(case, instruction, format, lanes=size) for size in _wave_sizes(case, lanes)]
        trace = vortex_trace.read_trace(results)
        report = compare(*vortex_trace.as_dots(vortex_trace.fitting(trace, ops), trace), explain)
    elif instruction or format or lanes:
        raise emu.Error(
            "--instruction, --format and --lanes are for a trace, which needs its target first, "
            "as in `wavemu verify vortex-tfr run.log --format f16`. A saved case names its own instruction."
        )
    elif results is None and _was_written_by_probe(Path(case)):
        from golden.cli.commands.probe import verify_saved

        return verify_saved(Path(case), as_json)
    else:
        report = bringup.verify(case, results, explain=explain)
    if as_json:
        print_json(report.to_json())
    else:
        out.print(str(report))
    raise typer.Exit(0 if report.ok else 1)


def _names_a_unit(word: str) -> bool:
    if options.is_unit_file(word):
        return True
    path = Path(word)
    exists = path.is_file() or (path / CASE_FILE).is_file()
    looks_like_a_path = bool(path.suffix) or len(path.parts) > 1
    return not (exists or looks_like_a_path)


def _wave_sizes(unit: str, lanes: int | None) -> Sequence[int | None]:
    if options.is_unit_file(unit):
        return [lanes]
    try:
        sizes = get_target(unit).wave_sizes
    except emu.Error as problem:
        raise emu.Error(f"There is no saved case at {unit}, and it is no target for a trace. {problem}") from None
    return sizes if lanes is None else [lanes]


def _was_written_by_probe(path: Path) -> bool:
    """A folder or archive that is not one saved case."""
    if path.is_dir():
        return not (path / CASE_FILE).is_file()
    try:
        with zipfile.ZipFile(path) as archive:
            return "header.npy" not in archive.namelist()
    except (zipfile.BadZipFile, OSError, ValueError, NotImplementedError):
        return False
