"""A progress bar that appears only once a launch has turned out to be long."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from rich.console import Console
from rich.progress import Progress

PATIENCE_SECONDS = 1


@contextmanager
def progress_if_long(description: str) -> Iterator[Callable[[int, int], None] | None]:
    """Yield a function to call with (done, total), or None if there is no terminal to draw on."""
    if not (sys.stderr and sys.stderr.isatty()):
        yield None
        return
    due = time.monotonic() + PATIENCE_SECONDS
    bars: list[Progress] = []

    def update(done: int, total: int) -> None:
        if not bars and done < total and time.monotonic() > due:
            bar = Progress(console=Console(stderr=True), transient=True, redirect_stdout=False, redirect_stderr=False)
            bars.append(shown.enter_context(bar))
            bar.add_task(description)
        for bar in bars:
            bar.update(bar.task_ids[0], completed=done, total=total)

    with ExitStack() as shown:
        yield update
