"""Running a program so that it, and every Python process that it starts, has the virtual GPU.

The settings travel in the environment. Each process appends what it does to a file of its own as it goes, so that the
summary is whole however the process ends.
"""

import atexit
import json
import logging
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import cache
from pathlib import Path
from typing import Any

from golden.virtual.block import install, require_libraries
from golden.virtual.gpu import VirtualGPU
from golden.virtual.summary import LogEntry, RunSummary

SETTINGS, LOG_FOLDER = "WAVEMU_VIRTUAL_GPU", "WAVEMU_VIRTUAL_GPU_LOGS"
STARTUP = Path(__file__).with_name("startup")
COMPILING = "compiling for this processor, which can take a minute; the result is cached"
KILLED = 128  # a shell adds this to the number of the signal that ended a program


class InheritedGPU(VirtualGPU):
    """Sends each entry of its summary to the command, as a line of JSON."""

    def __init__(self, settings: str, send: Callable[[str], None]) -> None:
        super().__init__(**json.loads(settings))
        self._send = send

    def _record(self, event: LogEntry) -> None:
        super()._record(event)
        self._send(json.dumps(event) + "\n")

    def _warn(self, message: str) -> None:
        """Not through `warnings`, which the program may have told to raise."""
        print(f"wavemu: warning: {message}", file=sys.stderr)


def start_inherited() -> None:
    folder = Path(os.environ[LOG_FOLDER])

    def append(line: str) -> None:
        # A process may outlive the command, and so the folder.
        with suppress(FileNotFoundError), open(folder / f"{os.getpid()}.jsonl", "a") as log:
            log.write(line)

    _install_until_exit(InheritedGPU(os.environ[SETTINGS], append))


def start_remote(settings: str, send: Callable[[str], None]) -> None:
    """In a worker on another machine."""
    _install_until_exit(InheritedGPU(settings, send))


@cache
def _say_once(message: str) -> bool:
    print(f"wavemu: note: {message}", file=sys.stderr)
    return False


def _install_until_exit(gpu: VirtualGPU) -> None:
    undo = ExitStack()
    install(gpu, undo)
    compiling = logging.getLogger("emu.compile")
    compiling.setLevel(logging.INFO)
    compiling.addFilter(lambda record: _say_once(COMPILING))  # which also keeps it from the program's own log
    atexit.register(undo.close)  # left to the collector, it would run when the libraries are half gone


def run_python(words: list[str], settings: dict[str, Any]) -> tuple[int, RunSummary]:
    """Run `python WORDS`, and give its exit status. `settings` are the arguments of `virtual_gpu`."""
    summary = RunSummary(VirtualGPU(**settings).device)
    require_libraries()
    with tempfile.TemporaryDirectory(prefix="wavemu-") as logs:
        environment = os.environ | {
            SETTINGS: json.dumps(settings),
            LOG_FOLDER: logs,
            "PYTHONPATH": os.pathsep.join(filter(None, [str(STARTUP), os.environ.get("PYTHONPATH")])),
            "PYTEST_PLUGINS": ",".join(filter(None, ["wavemu_xdist", os.environ.get("PYTEST_PLUGINS")])),
        }
        status = _waited_for(subprocess.Popen([sys.executable, *words], env=environment))
        for log in sorted(Path(logs).iterdir()):
            with log.open() as lines:
                for line in lines:
                    if line.endswith("\n"):  # or its process was killed while writing it
                        summary.add(json.loads(line))
    return status, summary


def _waited_for(program: subprocess.Popen[bytes]) -> int:
    """The terminal sends Ctrl-C to the program too, and it is the program's to handle."""
    handlers = {signal.SIGINT: lambda *_: None, signal.SIGTERM: lambda *_: program.terminate()}
    with ExitStack() as undo:
        for number, handler in handlers.items():
            undo.callback(signal.signal, number, signal.signal(number, handler))
        status = program.wait()
    return KILLED - status if status < 0 else status
