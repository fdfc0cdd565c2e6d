"""Results go to standard output. Progress, notes and errors go to standard error, so that --json stays parseable."""

import json
import logging
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.progress import Progress
from rich.text import Text

from emu.errors import printable
from golden.atomic import replacing
from golden.cli.flag_wording import in_flags


class _PlainConsole(Console):
    """Names come from users' files, so what is printed may hold anything."""

    def render_str(self, text: str, **options: Any) -> Text:
        return super().render_str(printable_lines(text), **options)


def printable_lines(text: str) -> str:
    return "\n".join(map(printable, text.expandtabs().split("\n")))


out = _PlainConsole(markup=False, highlight=False, emoji=False, soft_wrap=True)
err = _PlainConsole(markup=False, highlight=False, emoji=False, soft_wrap=True, stderr=True)


def print_json(document: Any) -> None:
    print(json.dumps(document, indent=2, allow_nan=False))


def write_text(path: Path, text: str) -> None:
    with replacing(path) as draft:
        draft.write_bytes(text.encode())


def note(message: str) -> None:
    err.print(f"note: {message}", style="dim")


def warn(message: str) -> None:
    err.print(f"warning: {in_flags(message)}", style="yellow")


def fail(message: str) -> None:
    err.print(f"error: {in_flags(message)}", style="red")


@contextmanager
def progress_bar(description: str) -> Iterator[Callable[[int, int], None]]:
    """Yield a function to call with (done, total). The bar shows only on a terminal, and leaves nothing behind."""
    with Progress(console=err, transient=True, redirect_stdout=False, disable=not err.is_terminal) as bar:
        task = bar.add_task(description, total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)


FIRST_PRODUCT = "compiling kernels for this processor; they are cached, so this happens once for each unit"
FIRST_LAUNCH = "compiling the interpreter for this processor, which takes up to a minute; this happens only once"
_compiling = ContextVar("compiling", default=FIRST_PRODUCT)


@contextmanager
def announcing_compilation(message: str) -> Iterator[None]:
    """Say this instead, if anything has to be compiled inside the block."""
    token = _compiling.set(message)
    try:
        yield
    finally:
        _compiling.reset(token)


class _CompileNotice(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self._said: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        if (message := _compiling.get()) not in self._said:
            self._said.add(message)
            note(message)


@contextmanager
def announcing_waits() -> Iterator[None]:
    """Say once that compilation is under way, and show warnings without their source lines."""
    log, notice = logging.getLogger("emu.compile"), _CompileNotice()
    log.setLevel(logging.INFO)
    log.addHandler(notice)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: warn(str(message))
            yield
    finally:
        log.removeHandler(notice)
