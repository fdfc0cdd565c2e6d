"""The `wavemu` command. Exit status: 0 if all is well, 1 if a check failed, 2 on bad input."""

import importlib
import pkgutil
import sys

import typer

import emu
from golden.cli.console import announcing_waits, fail

app = typer.Typer(
    help="Say, bit for bit, what a GPU's matrix unit computes.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
)


@app.callback()
def _options() -> None:
    pass


for _module in pkgutil.iter_modules(__path__):
    if _module.name.endswith("_command"):
        app.command(_module.name.removesuffix("_command"))(importlib.import_module(f"{__name__}.{_module.name}").run)


def main() -> None:
    try:
        with announcing_waits():
            app(prog_name="wavemu")
    except (emu.Error, OSError) as problem:
        fail(str(problem))
        sys.exit(2)
    except MemoryError:
        fail("There is not enough memory for this. Try a smaller part of the problem.")
        sys.exit(2)
