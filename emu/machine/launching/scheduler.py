"""The order in which a grid's clusters run.

By definition they run one after another, and a later one starts early only when those before it wait on global memory.
Threads are a shortcut: if what they did could have depended on the order, the arrays are put back and the launch is
run again on one thread. So the number of threads changes neither the result nor the report.

A worker asks for that restart when it meets a fault beside other threads, or when the kernel first writes an array
whose earlier reads went unrecorded. In the second case the array is watched from the start of the next attempt, threads
and all.
"""

import math
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from functools import partial

import numpy as np

from emu.integers import ceil_div
from emu.machine.bytecode import codes
from emu.machine.interpreter import state
from emu.machine.launching.job import Job
from emu.machine.launching.reports import Reporter
from emu.machine.launching.resident import Resident
from emu.machine.launching.worker import Worker
from emu.threads import get_threads

Progress = Callable[[int, int], object]
POLL_SECONDS = 0.05  # between looks at Ctrl-C and calls of `progress`
STEPS_PER_THREAD = 1 << 17  # the least work that pays for a thread
BYTES_PER_STEP = 16  # of written arrays, whose marks each thread adds to the final comparison
SHARES_PER_THREAD = 8
MOST_RESIDENTS = 4096  # about as many workgroups as the largest GPU holds at once
PATIENT_ROUNDS = 16  # of polling, before more clusters start although those that wait are not quite still


class Attempt:
    """One run through the grid."""

    def __init__(self, job: Job, threads: int) -> None:
        self.job, self._threads = job, threads
        self._stop = np.zeros(1, np.int64)
        self.workers = [Worker(job, self._stop)]
        self.cluster_count = math.prod(job.shape.grid) // math.prod(job.shape.cluster)
        self.is_complete = False
        self._next_share, self._lock = 1, threading.Lock()

    @property
    def must_restart(self) -> bool:
        return any(worker.must_restart for worker in self.workers)

    def run(self, progress: Progress | None) -> None:
        first = self.workers[0]
        with ThreadPoolExecutor(self._threads, "wavemu") as pool:
            together = partial(self._together, pool, progress)
            if self._threads == 1 or self.cluster_count < 3:
                self.is_complete = together([partial(_run_in_order, first, 0, self.cluster_count)])
                return
            # The first cluster shows which arrays are written, and how much work there is.
            if not together([partial(_run_in_order, first, 0, 1)]):
                return
            self.workers += [Worker(self.job, self._stop) for _ in range(self._useful_threads() - 1)]
            for worker in self.workers:
                worker.is_alone = len(self.workers) == 1
            self.is_complete = together([partial(self._take_shares, worker) for worker in self.workers])
        has_called_host = any(worker.has_called_host for worker in self.workers)  # which may print, or tell the time
        if len(self.workers) > 1 and (not self.is_complete or has_called_host or _have_met(self.workers)):
            first.restart()

    def _together(self, pool: ThreadPoolExecutor, progress: Progress | None, tasks: list[Callable[[], bool]]) -> bool:
        """This thread only waits, so that it can take Ctrl-C at once."""
        try:
            futures = [pool.submit(task) for task in tasks]
            while wait(futures, POLL_SECONDS).not_done:
                if progress:
                    progress(self._groups_done(), math.prod(self.job.shape.grid))
            return all([future.result() for future in futures])  # noqa: C419 - each may have raised
        except BaseException:
            self._stop[0] = 1
            raise

    def _groups_done(self) -> int:
        ended = sum(int(each.state["clusters_ended"]) for worker in self.workers for each in worker.residents)
        return ended * math.prod(self.job.shape.cluster)

    def _useful_threads(self) -> int:
        first = self.workers[0]
        if first.has_failed or first.has_called_host:
            return 1
        cost = max(STEPS_PER_THREAD, sum(each.size for each in first.marks) // BYTES_PER_STEP)
        return max(1, min(self._threads, self.cluster_count - 1, first.steps * self.cluster_count // cost))

    def _take_shares(self, worker: Worker) -> bool:
        size = ceil_div(self.cluster_count, SHARES_PER_THREAD * len(self.workers))
        while True:
            with self._lock:
                first, self._next_share = self._next_share, self._next_share + size
            if first >= self.cluster_count:
                return True
            if not _run_in_order(worker, first, min(first + size, self.cluster_count)):
                self._stop[0] = 1
                return False


def _have_met(workers: list[Worker]) -> bool:
    """Whether one thread wrote a byte that another touched."""
    for allocation in workers[0].marks:
        so_far = workers[0].marks[allocation].copy()
        for marks in (worker.marks[allocation] for worker in workers[1:]):
            if (np.logical_and(so_far, marks) & ((so_far | marks) >= state.WAS_WRITTEN)).any():
                return True
            so_far |= marks
    return False


def _run_in_order(worker: Worker, first: int, end: int) -> bool:
    """Return whether all these clusters ran to their end."""
    waiting: list[Resident] = []
    seen: set[tuple[tuple[int, ...], ...]] = set()
    newcomers = 1
    while waiting or first < end:
        idle = [each for each in worker.residents if each not in waiting]
        starting = (idle.pop() if idle else worker.new_resident() for _ in range(min(newcomers, end - first)))
        turn, waiting = [*waiting, *starting], []
        for resident in turn:
            resident.state["next_cluster"], resident.state["end_cluster"] = first, end
            status = worker.run(resident)
            first = int(resident.state["next_cluster"])
            if status == state.POLLING:
                waiting.append(resident)
            elif status != state.FINISHED:
                _explain_halt(worker, [resident], status)
                return False
        now = tuple(resident.fingerprint() for resident in waiting)
        is_still = bool(waiting) and now in seen
        seen.add(now)
        others_could_help = first < end and any(resident.state["polled_global"] for resident in waiting)
        newcomers = 0 if waiting else 1
        if others_could_help and len(waiting) < MOST_RESIDENTS and (is_still or len(seen) > PATIENT_ROUNDS):
            newcomers = min(len(waiting), MOST_RESIDENTS - len(waiting))
            seen.clear()
        elif is_still:
            _explain_halt(worker, waiting, state.DEADLOCKED)
            return False
        elif len(seen) > MOST_RESIDENTS:  # a cycle of states is far shorter
            seen.clear()
    return True


def _explain_halt(worker: Worker, residents: list[Resident], status: int) -> None:
    if status == state.STOPPED or (status == state.OUT_OF_STEPS and worker.has_failed):
        return
    finding = Reporter(worker.job, residents[0]).halt(is_deadlock=status == state.DEADLOCKED)
    worker.note((0, state.HALTED), finding)


def _may_use_threads(job: Job) -> bool:
    """Not if clusters may talk to each other, or if steps are counted."""
    steps = job.kernel.code.steps
    reduces = np.isin(steps["op"], (codes.BULK_COPY, codes.BOX_COPY)) & (steps["body_count"] > 0)
    is_atomic = (steps["op"] == codes.ATOMIC) | ((steps["flags"] & codes.VOLATILE) != 0)
    is_global = np.isin(steps["space"], (codes.GENERIC, codes.GLOBAL))
    return job.max_steps is None and not (reduces | (is_atomic & is_global)).any()


def run_grid(job: Job, progress: Progress | None = None) -> Attempt:
    """The attempt that stands."""
    for allocation in job.memory:
        if allocation.outputs and allocation.saved is None:
            allocation.saved = allocation.contents.copy()
    threads = get_threads() if _may_use_threads(job) else 1
    while True:
        attempt = Attempt(job, threads)
        attempt.run(progress)
        if not attempt.must_restart:
            return attempt
        job.memory.restore()
        has_new_array = any(each.saved is not None and each not in attempt.workers[0].marks for each in job.memory)
        if not has_new_array:
            threads = 1
