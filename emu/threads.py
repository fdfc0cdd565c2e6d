"""Running independent pieces of work on all cores, or on a user's executor."""

import os
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, CancelledError, Executor, Future, ThreadPoolExecutor, wait
from itertools import islice
from typing import Any, TypeVar

from emu.errors import whole_number

Key = TypeVar("Key")
MAX_THREADS = 1024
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
        yield from _in_flight(work, iter(jobs), executor, max(64, 2 * get_threads()))
    elif count < 2 or (threads := min(count, get_threads())) == 1:
        yield from ((key, work(job)) for key, job in jobs)
    else:
        # A pool for each call: a shared one would not survive a fork.
        abandoned = threading.Event()
        with ThreadPoolExecutor(threads, "wavemu", setattr, (_worker, "abandoned", abandoned)) as pool:
            try:
                yield from _in_flight(work, iter(jobs), pool, 2 * threads)
            finally:
                abandoned.set()


def _in_flight(
    work: Callable[[Any], Any], jobs: Iterator[tuple[Key, Any]], executor: Executor, limit: int
) -> Iterator[tuple[Key, Any]]:
    running: dict[Future[Any], Key] = {}
    try:
        while True:
            running |= {executor.submit(work, job): key for key, job in islice(jobs, limit - len(running))}
            if not running:
                return
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                yield running.pop(future), future.result()
    finally:
        for future in running:
            future.cancel()
