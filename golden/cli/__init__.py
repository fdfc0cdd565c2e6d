"""The `wavemu` command. Exit status: 0 if all is well, 1 if a check failed, and otherwise one of those below."""

import importlib
import os
import sys
import traceback
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

import emu
from golden.cli.console import announcing_waits, fail

COMMANDS = (
    *("demo", "run", "launch", "list", "layout", "gemm", "check", "explain"),
    *("generate", "verify", "coverage", "model", "probe"),
)

BAD_INPUT, CRASHED = 2, 3
INTERRUPTED, PIPE_CLOSED = 130, 141  # as a shell reports SIGINT and SIGPIPE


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
        command = importlib.import_module(f"golden.cli.commands.{name}")
        parser, settings = getattr(command, "PARSER", None), getattr(command, "CONTEXT_SETTINGS", None)
        app.command(name, cls=parser, context_settings=settings)(command.run)
    return app


def main() -> None:
    try:
        _run()
    except SystemExit as ended:
        # Typer and Rich exit with 1 when a pipe closes or input ends, but 1 must mean a failed check.
        cause = ended.__context__
        if isinstance(cause, typer.Abort):
            cause = cause.__context__
        if ended.code == 1 and isinstance(cause, BrokenPipeError | EOFError | KeyboardInterrupt):
            sys.exit(_reported(cause))
        raise
    except (Exception, KeyboardInterrupt) as problem:
        sys.exit(_reported(problem))


def _run() -> None:
    try:
        with announcing_waits():
            application(sys.argv[1:])(prog_name="wavemu")
    finally:
        if sys.stdout:
            sys.stdout.flush()  # while a failure can still set the status


def _reported(problem: BaseException) -> int:
    """Say what went wrong, and give the exit status."""
    if isinstance(problem, KeyboardInterrupt):
        return INTERRUPTED
    if isinstance(problem, BrokenPipeError):
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes it once more, and complains
        return PIPE_CLOSED
    if isinstance(problem, emu.Error | OSError):
        status, message = BAD_INPUT, str(problem)
    elif isinstance(problem, MemoryError):
        status, message = BAD_INPUT, "There is not enough memory for this. Try a smaller part of the problem."
    else:
        place = traceback.extract_tb(problem.__traceback__)[-1]
        where = f"{Path(place.filename).name}:{place.lineno} in {place.name}"
        status, message = (
            CRASHED,
            f"wavemu crashed, which is a bug of its own: {problem!r} at {where}. Please report it.",
        )
    with suppress(OSError, SystemExit):  # standard error may be closed too
        fail(message)
    return status
