"""wavemu verify"""

import re
import zipfile
from pathlib import Path
from typing import Annotated

import typer

import emu
from golden.bringup import Verification
from golden.bringup.cases.destination import CASE_FILE, Destination
from golden.bringup.cases.vectors import Vectors
from golden.bringup.traces import pairing
from golden.bringup.verifying import verification
from golden.cli import options
from golden.cli.console import note, out, print_json, write_text
from golden.cli.traces import names_a_unit, open_trace
from golden.comparison import classes_to_ignore


def run(
    case: Annotated[
        str, typer.Argument(help="A saved case or folder of exports; for a trace, the target.", show_default=False)
    ],
    results: Annotated[
        Path | None,
        typer.Argument(help="$writememh, raw .bin or .npy results, or a trace of Vortex. None for a recording."),
    ] = None,
    instruction: options.InstructionName = None,
    format: options.FormatName = None,
    lanes: options.Lanes = None,
    lines: Annotated[
        str | None, typer.Option(metavar="FIRST-LAST", help="Of a trace, only the operations that begin there.")
    ] = None,
    ignore: Annotated[
        list[str] | None, typer.Option(help="nan-payload or zero-sign: leave those out. May be repeated.")
    ] = None,
    explain: Annotated[bool, typer.Option(help="Search for what causes the failures.")] = True,
    follow_up: Annotated[
        Path | None, typer.Option(metavar="PATH", help="Write the smallest failures with fewer terms, to run next.")
    ] = None,
    export: Annotated[
        list[str] | None, typer.Option("--export", "-e", help="For a --follow-up folder: hex (the default), c or raw.")
    ] = None,
    name: Annotated[str | None, typer.Option(help="The prefix of names in the follow-up's header and package.")] = None,
    junit: Annotated[Path | None, typer.Option(metavar="FILE", help="Also write the report as JUnit XML.")] = None,
    as_json: options.Json = False,
) -> None:
    """Compare a device's or a testbench's results with a saved case, or check a trace of Vortex."""
    ignored, destination = classes_to_ignore(ignore or ()), _destination(case, follow_up, export, name)
    if results is not None and names_a_unit(case):
        op, log = open_trace(case, results, instruction, format, lanes)
        pairs = pairing.paired(op, log, _line_range(lines))
        report = verification.compare_log(op, log, pairs, explain, ignored)
        compared = verification.logged_results(op, pairs) if destination else None
    elif instruction or format or lanes or lines:
        raise emu.Error(
            "--lines, --instruction, --format and --lanes are for a trace, which needs its target first, "
            "as in `wavemu verify vortex-tfr run.log --format f16`. A saved case names its own instruction."
        )
    elif results is None and _was_written_by_probe(Path(case)):
        from golden.cli.commands.probe import verify_saved

        if ignored or destination:
            raise emu.Error("--ignore and --follow-up are for one case, as in `wavemu verify NAME.npz NAME.bin`.")
        return verify_saved(Path(case), as_json, junit)
    else:
        compared = verification.with_results(case, results)
        report = verification.compare(*compared, explain, ignored)
    written = []
    if destination and compared:
        written = _write_follow_up(verification.smaller_vectors(*compared, ignored), destination, report)
    if junit:
        write_text(junit, report.to_junit())
    if as_json:
        print_json(report.to_json() | {"follow_up": list(map(str, written))})
    else:
        out.print(str(report))
    raise typer.Exit(0 if report.ok else 1)


def _destination(case: str, path: Path | None, export: list[str] | None, name: str | None) -> Destination | None:
    if path is None:
        if export or name:
            raise emu.Error("--export and --name describe the files of --follow-up. Give that too, or leave them out.")
        return None
    is_one_file = path.suffix.lower() in (".npz", ".h")
    destination = Destination.checked(path, export or (() if is_one_file else "hex"), name)
    if destination.main_file.resolve() in (Path(case).resolve(), (Path(case) / CASE_FILE).resolve()):
        raise emu.Error(f"--follow-up {path} would replace the case that is being verified. Name another place.")
    return destination


def _write_follow_up(vectors: Vectors | None, destination: Destination, report: Verification) -> list[Path]:
    if vectors is None:
        why = "these failures cannot be cut down further" if report.mismatches else "no output is wrong"
        note(f"wrote no follow-up, since {why}")
        return []
    files = destination.write(vectors.header, vectors.streams())
    note(f"wrote {len(vectors):,} follow-up vectors to {destination.path}; run them, and verify that next")
    return files


def _line_range(text: str | None) -> tuple[int | None, ...] | None:
    if text is None:
        return None
    if not (ends := re.fullmatch(r" *(\d{0,18}) *(?:[-:,]|\.\.) *(\d{0,18}) *", text)):
        raise emu.Error(f"--lines is {text!r}, but must be a first and a last line, as in 1-32, or 33- for the rest.")
    return tuple(int(end) if end else None for end in ends.groups())


def _was_written_by_probe(path: Path) -> bool:
    """A folder or archive that is not one saved case."""
    if path.is_dir():
        return not (path / CASE_FILE).is_file()
    try:
        with zipfile.ZipFile(path) as archive:
            return "header.npy" not in archive.namelist()
    except (zipfile.BadZipFile, OSError, ValueError, NotImplementedError):
        return False
