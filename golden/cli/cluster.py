"""Reaching a Dask cluster from the command line."""

import logging
import time
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, Executor, Future
from contextlib import contextmanager
from typing import Annotated, Any

import typer

from emu import Error
from emu.internal import code_identity, require_same_code
from golden.cli.console import note

CONNECT_SECONDS = 10
WORKER_SECONDS = 20  # that a cluster may be without workers, as while they start or restart
POLL_SECONDS = 0.2
PACKAGES = ("emu", "golden")
DASK_LOGS = ("distributed", "tornado", "asyncio")  # these print a traceback for each lost connection
Cluster = Annotated[
    str | None,
    typer.Option(
        "--cluster", metavar="ADDRESS", help="Share the work on the Dask scheduler at ADDRESS, such as tcp://host:8786."
    ),
]


@contextmanager
def executor_at(address: str | None) -> Iterator[Executor | None]:
    """Yield an executor on the Dask scheduler at `address`, or None if there is no address."""
    if address is None:
        yield None
        return
    try:
        from distributed import Client, KilledWorker
    except ImportError:
        raise Error("--cluster needs Dask. Install wavemu's `cluster` extra.") from None
    with _silenced(DASK_LOGS):
        try:
            client = Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
        except (OSError, ValueError) as problem:
            raise Error(
                f"No Dask scheduler answers at {address!r}: {problem}. Give the address that `dask scheduler` prints."
            ) from None
        with client:
            executor = _ClusterExecutor(client, address)
            try:
                executor.require_our_code()
                yield executor
            except KilledWorker:
                raise Error(f"One job made several workers at {address} die. Give them more memory.") from None
            except Exception as problem:
                if isinstance(problem, CancelledError) or client.status != "running":
                    raise _lost(address) from None
                raise


class _ClusterExecutor(Executor):
    def __init__(self, client: Any, address: str) -> None:
        self._client, self._address = client, address
        self._jobs = client.get_executor(pure=False)  # Dask would otherwise hash every job's arrays to name it

    def submit(self, work: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        future: Future[Any] = self._jobs.submit(work, *args, **kwargs)
        return future

    def capacity(self) -> int:
        """The workers' threads. It is asked all through a run, so this is where a wait for nothing ends."""
        threads = self._threads()
        if not threads:
            note(f"the Dask scheduler at {self._address} has no worker; waiting {WORKER_SECONDS} seconds for one")
        deadline = time.monotonic() + WORKER_SECONDS
        while not threads:
            if time.monotonic() > deadline:
                raise Error(f"No worker has joined. Start one with `dask worker {self._address}`, and run this again.")
            time.sleep(POLL_SECONDS)
            threads = self._threads()
        return threads

    def _threads(self) -> int:
        if self._client.status != "running":
            raise _lost(self._address)
        try:
            return sum(self._client.nthreads().values())
        except OSError:
            raise _lost(self._address) from None

    def require_our_code(self) -> None:
        """Before any work. Each job checks its own worker too, since more may join."""
        self.capacity()
        try:
            identities = self._client.run(code_identity, PACKAGES)
        except Exception as problem:  # whatever a worker raises when it cannot import that function
            raise Error(
                f"A worker at {self._address} has no wavemu, or another version ({problem!s:.200}). "
                "Install this one on every worker and on the scheduler, and restart them."
            ) from None
        for worker, identity in identities.items():
            require_same_code(f"The worker {worker}", identity, code_identity(PACKAGES))


def _lost(address: str) -> Error:
    return Error(f"The Dask scheduler at {address} was lost. Run the same command when it is back.")


@contextmanager
def _silenced(names: tuple[str, ...]) -> Iterator[None]:
    """These loggers and all below them, since Dask gives some of those a level of their own."""
    logs = [logging.getLogger(name) for name in list(logging.root.manager.loggerDict) if name.startswith(names)]
    levels = {log: log.level for log in logs}
    for log in levels:
        log.setLevel(logging.CRITICAL + 1)
    try:
        yield
    finally:
        for log, level in levels.items():
            log.setLevel(level)
