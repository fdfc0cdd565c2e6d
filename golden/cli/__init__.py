"""The `wavemu` command. Exit status: 0 if all is well, 1 if a check failed, 2 on bad input."""

import importlib
import sys
from typing import Annotated

import typer

import emu
from golden.cli.console import announcing_waits, fail

COMMANDS = ("demo", "list", "layout", "gemm", "check", "explain", "generate", "verify", "probe")


def _show_version(asked: bool) -> None:
    if asked:
        print(f"wavemu {emu.__version__}")
        raise typer.Exit


def _options(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Print the version.")] = False,
) -> None:
    """Say, bit for bit, what a GPU's matrix unit computes."""


def application(words: list[str]) -> typer.Typer:
    """Only the command that the words name is imported, if they name one."""
    app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, callback=_options)
    needed = [words[0]] if words and words[0] in COMMANDS else COMMANDS
    for name in needed:
        app.command(name)(importlib.import_module(f"golden.cli.commands.{name}").run)
    return app


def main() -> None:
    try:
        with announcing_waits():
            application(sys.argv[1:])(prog_name="wavemu")
    except (emu.Error, OSError) as problem:
        fail(str(problem))
        sys.exit(2)
    except MemoryError:
        fail("There is not enough memory for this. Try a smaller part of the problem.")
        sys.exit(2)
