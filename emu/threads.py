"""Running independent pieces of work on all cores, or on a user's executor."""

import hashlib
import importlib
import os
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, CancelledError, Executor, Future, ThreadPoolExecutor, wait
from functools import cache, partial
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

from emu.errors import Error, whole_number

Key = TypeVar("Key")
MAX_THREADS = 1024
JOBS_A_THREAD = 2  # in flight, so that the next is there when one ends
LEAST_IN_FLIGHT = 64  # on a user's executor, which may grow only if work is waiting
RECOUNT_SECONDS = 1  # between looks at how much an executor can take
_chosen: int | None = None
_worker = threading.local()


def set_threads(count: int | None) -> None:
    """Use this many threads from now on. None goes back to WAVEMU_THREADS, or failing that to every core."""
    global _chosen
    _chosen = None if count is None else whole_number("The thread count", count, 1, MAX_THREADS)


def get_threads() -> int:
    if _chosen:
        return _chosen
    if setting := os.environ.get("WAVEMU_THREADS", "").strip():
        return whole_number("WAVEMU_THREADS", int(setting) if setting.isdecimal() else setting, 1, MAX_THREADS)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def checkpoint() -> None:
    """Called between slices of long work: gives up if whoever asked for it has been interrupted."""
    abandoned = getattr(_worker, "abandoned", None)
    if abandoned is not None and abandoned.is_set():
        raise CancelledError


def completed(
    work: Callable[[Any], Any], jobs: Iterable[tuple[Key, Any]], count: int, executor: Executor | None = None
) -> Iterator[tuple[Key, Any]]:
    """Yield (key, work(job)) as each of `count` jobs ends. Only a few are in flight, so memory stays flat."""
    if executor is not None:
        packages = ("emu", "golden") if str(getattr(work, "__module__", None)).startswith("golden.") else ("emu",)
        checked = partial(_on_same_code, packages, code_identity(packages), work)
        yield from _in_flight(checked, iter(jobs), executor, LEAST_IN_FLIGHT)
    elif count < 2 or (threads := min(count, get_threads())) == 1:
        yield from ((key, work(job)) for key, job in jobs)
    else:
        # A pool for each call: a shared one would not survive a fork.
        abandoned = threading.Event()
        with ThreadPoolExecutor(threads, "wavemu", setattr, (_worker, "abandoned", abandoned)) as pool:
            try:
                yield from _in_flight(work, iter(jobs), pool, 1)
            finally:
                abandoned.set()


def _in_flight(
    work: Callable[[Any], Any], jobs: Iterator[tuple[Key, Any]], executor: Executor, least: int
) -> Iterator[tuple[Key, Any]]:
    running: dict[Future[Any], Key] = {}
    recount_at = time.monotonic()
    try:
        while True:
            if time.monotonic() >= recount_at:
                limit = max(least, JOBS_A_THREAD * _capacity(executor))
                recount_at = time.monotonic() + RECOUNT_SECONDS
            running |= {executor.submit(work, job): key for key, job in islice(jobs, max(0, limit - len(running)))}
            if not running:
                return
            for future in wait(running, RECOUNT_SECONDS, FIRST_COMPLETED).done:
                yield running.pop(future), future.result()
    finally:
        for future in running:
            future.cancel()


def _capacity(executor: Any) -> int:
    """How many jobs it runs at once. `Executor` has no standard way to ask, so Dask's and Python's own are known."""
    if hasattr(executor, "capacity"):
        return int(executor.capacity())
    if type(executor).__module__.startswith("distributed."):
        return sum(executor._client.nthreads().values())
    return int(getattr(executor, "_max_workers", None) or get_threads())


@cache
def code_identity(packages: tuple[str, ...]) -> str:
    """The version, and a digest of the source, which two checkouts of one version need not share."""
    digest = hashlib.sha256()
    for package in packages:
        for path in sorted((Path(__file__).parents[1] / package).rglob("[!.]*.py")):
            digest.update(path.read_bytes().replace(b"\r\n", b"\n"))
    return f"wavemu {importlib.import_module('emu').__version__}, source {digest.hexdigest()[:12]}"


def require_same_code(worker: str, theirs: str, ours: str) -> None:
    if theirs != ours:
        raise Error(
            f"{worker} has {theirs}, but this process has {ours}, so their bits may differ. "
            "Install the same wavemu on every worker, and restart them."
        )


def _on_same_code(packages: tuple[str, ...], identity: str, work: Callable[[Any], Any], job: Any) -> Any:
    require_same_code("A worker", code_identity(packages), identity)
    return work(job)
