"""wavemu run"""

import atexit
import gc
import json
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

import emu
from golden.atomic import replacing
from golden.cli.console import err


def run(
    target: Annotated[str, typer.Argument(help="A GPU, such as H100, MI300X or gfx1201.", show_default=False)],
    program: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="SCRIPT | -m MODULE [ARGUMENTS]", help="What you would give to python.", show_default=False
        ),
    ] = None,
    ignore: Annotated[
        list[str] | None, typer.Option(metavar="KIND", help="Let this kind of fault pass. May be repeated.")
    ] = None,
    check: Annotated[
        bool, typer.Option(help="Look for races. Bounds, deadlock and asserts are always checked.")
    ] = True,
    autotune: Annotated[
        str, typer.Option(metavar="first|all", help="Run the first configuration, or also compare all the others.")
    ] = "first",
    bank_conflicts: Annotated[bool, typer.Option("--bank-conflicts", help="Count them for each line.")] = False,
    json_file: Annotated[
        Path | None, typer.Option("--json", metavar="FILE", help="Also write the summary, in full, to this file.")
    ] = None,
) -> None:
    """Run a Triton program or test suite, unchanged, on a virtual GPU. Options go before the program."""
    if target.endswith(".py") or target in ("-m", "-c"):
        raise emu.Error(f"Name the GPU first, as in `wavemu run H100 {' '.join([target, *(program or ())])}`.")
    if not program:
        raise emu.Error(f"Say what to run, as in `wavemu run {target} script.py` or `wavemu run {target} -m pytest`.")
    if not program[0].startswith("-") and not Path(program[0]).exists():
        raise emu.Error(f"There is no file {program[0]}. To run a module, such as pytest, put -m before its name.")
    if json_file and (json_file.is_dir() or not json_file.parent.is_dir()):
        raise emu.Error(f"The summary cannot be written to {json_file}. Give --json a file in a folder that exists.")
    kinds = [kind.strip().lower() for option in ignore or () for kind in option.split(",")]
    settings = {"check": check, "ignore": kinds, "autotune": autotune.lower(), "bank_conflicts": bank_conflicts}
    atexit.unregister(gc.freeze)  # Triton, imported to check it, prints a list of any objects that it cannot free
    from golden.virtual.processes import run_python  # which imports Numba, as --help must not

    status, summary = run_python(program, {"target": target, **settings})
    err.print(str(summary))
    if json_file:
        with replacing(json_file) as draft:
            draft.write_text(json.dumps(summary.to_json() | {"exit_status": status}, indent=2) + "\n")
    raise typer.Exit(status)


class _ProgramLast(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        return super().parse_args(ctx, _separated(args))


PARSER = _ProgramLast


def _separated(words: list[str]) -> list[str]:
    """With "--" before the program, since what follows is the program's even if it looks like one of our options."""
    has_target, position = False, 0
    while position < len(words) and words[position] != "--":
        word = words[position]
        if word in ("--ignore", "--autotune", "--json"):
            position += 1
        elif not word.startswith("--"):
            if has_target:
                return [*words[:position], "--", *words[position:]]
            has_target = True
        position += 1
    return words
