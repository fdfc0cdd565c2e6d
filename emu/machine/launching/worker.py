"""One thread's part in a launch: its view of the arrays, and its answers to what the interpreter asks of Python."""

import ctypes
from collections.abc import Iterator
from functools import cache
from typing import Any

import numpy as np

from emu.integers import ceil_div
from emu.machine.bytecode import codes
from emu.machine.interpreter import loop, memory, shadow, state, steps
from emu.machine.launching.address_space import Allocation
from emu.machine.launching.bank_conflicts import BankTally
from emu.machine.launching.job import Job, LaunchFinding
from emu.machine.launching.node_pool import BEFORE_LAUNCH, NO_NODE, NodePool
from emu.machine.launching.reports import Reporter
from emu.machine.launching.resident import Arena, Resident, wave_agents
from emu.machine.scalar.dispatch import lanewise_routine

HostCallback = ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_int64] * 6)
NO_LIMIT = 1 << 62
STEPS_AFTER_FAULT = 1 << 24  # enough to find its companions. A kernel that has gone wrong may never end
LEAST_SCRATCH = 2 * codes.MAP_BYTES


@cache
def routines() -> tuple[Any, dict[str, int]]:
    """The interpreter as a function, and the fields of a MachineState that name its parts. This compiles them."""
    parts = {
        "lanewise": lanewise_routine(),
        "perform": steps.perform(),
        "access": memory.access(),
        "transition": shadow.transition(),
    }
    return ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64)(loop.run()), parts


class Worker:
    def __init__(self, job: Job, stop: np.ndarray) -> None:
        """`stop` is a word that all the workers of an attempt share."""
        self.job, self._stop, self._arena = job, stop, Arena()
        self.residents: list[Resident] = []
        self.steps, self.step_limit = 0, NO_LIMIT if job.max_steps is None else job.max_steps
        self.is_alone = True
        self.must_restart = self.has_failed = self.has_called_host = False
        self.findings: dict[tuple[int, int], LaunchFinding] = {}  # by site and what the interpreter calls it
        self.contended_sites: set[int] = set()
        self.output: list[str] = []
        self.marks: dict[Allocation, np.ndarray] = {}
        self._shadows: list[tuple[np.void, np.ndarray]] = []  # each Region that has cells, with them
        self._problem: BaseException | None = None
        kernel, code = job.kernel, job.kernel.code
        self.executed = self._arena.array(len(code.steps), np.uint8)
        self.counts = self._arena.array((len(code.sites), state.FINDINGS))
        self.banks = BankTally(kernel) if job.bank_conflicts and kernel.bank_rule else None
        self._pool = NodePool(wave_agents(kernel, job.shape)) if job.check else None
        self._callback = HostCallback(self._answer)
        self._interpreter, parts = routines()
        self._common = {
            **parts,
            **self._lay_out_regions(),
            "host": ctypes.cast(self._callback, ctypes.c_void_p).value or 0,
            "stop": stop.ctypes.data,
            "executed": self.executed.ctypes.data,
            "counts": self.counts.ctypes.data,
            "fill": job.fill,
            "addresses": self._arena.address(state.MOST_PLACES),
            "owners": self._arena.address(state.MOST_PLACES, np.int32),
            "buffer": self._arena.address(state.BUFFER_BYTES, np.uint8),
            "staging": self._arena.address(codes.SLOTS * codes.SLOT_PITCH, np.uint8),
            "scratch": self._arena.address(max(code.scratch_bytes, LEAST_SCRATCH), np.uint8),
            "bank_log": self.banks.log.ctypes.data if self.banks else 0,
            "checker": self._pool.address if self._pool else 0,
        }

    def _lay_out_regions(self) -> dict[str, int]:
        """Allocations with no region of their own follow the others."""
        arrays = self.job.memory.arrays
        self._regions = self._arena.array(codes.MOST_REGIONS + len(arrays), state.Region)
        spare = iter(range(codes.MOST_REGIONS, len(self._regions)))
        self._numbers = {each: next(spare) if each.region is None else each.region for each in self.job.memory}
        for allocation, number in self._numbers.items():
            region = self._regions[number]
            region["start"], region["host"], region["size"] = allocation.start, allocation.host, allocation.size
            region["is_writable"] = allocation.is_writable
            if allocation.saved is not None:
                self._watch(allocation)
        by_host = self._arena.array(len(arrays))
        by_host[:] = [self._numbers[each] for each in arrays]
        return {
            "regions": self._regions.ctypes.data,
            "region_count": codes.MOST_REGIONS,
            "by_host": by_host.ctypes.data,
            "host_count": len(arrays),
        }

    def _watch(self, allocation: Allocation) -> None:
        region = self._regions[self._numbers[allocation]]
        self.marks[allocation] = np.zeros(allocation.size, np.uint8)
        region["is_watched"], region["marks"] = 1, self.marks[allocation].ctypes.data
        if not self.job.check:
            return
        cells = np.zeros(allocation.size, np.int32)
        region["cells"], region["grain"] = cells.ctypes.data, state.COARSEST_GRAIN
        region["starts_blank"] = bool(allocation.outputs)
        if allocation.outputs and not (blank := _blank_bytes(allocation)).all():
            cells[:], region["grain"] = np.where(blank, np.int32(NO_NODE), np.int32(BEFORE_LAUNCH)), 0
        self._shadows.append((region, cells))

    def new_resident(self) -> Resident:
        self.residents.append(Resident(self.job.kernel, self.job.shape, self._common))
        return self.residents[-1]

    def run(self, resident: Resident) -> int:
        """Until the resident has run its clusters, or cannot go on. Return which of those it was."""
        self._running = resident
        resident.state["steps"], resident.state["step_limit"] = self.steps, self.step_limit
        resident.state["last_finding"] = -1
        status = int(self._interpreter(resident.address))
        self.steps = int(resident.state["steps"])
        if self._problem:
            raise self._problem
        self._flush_bank_log()
        return status

    def _answer(self, request: int, *arguments: int) -> int:
        try:
            if request == state.REPORT:
                self._report(*arguments)
            elif request == state.WATCH:
                self._first_write(arguments[0])
            elif request == state.COLLECT:
                self._collect()
            elif request == state.CALL:
                self.has_called_host = True
                self.job.kernel.code.host_functions[arguments[0]](_CallingWave(self, self._running, arguments[1]))
            else:
                self._flush_bank_log()
        except BaseException as problem:  # which could not pass through compiled code
            self._problem = problem
            self._stop[0] = 1
        return 0

    def _report(self, kind: int, site: int, address: int, lanes: int, other: int) -> None:
        nodes = self._pool.nodes if self._pool else None
        if kind == state.CONTENDED:
            assert nodes is not None
            self.contended_sites |= {site, int(nodes[other]["site"])}
        else:
            self.note((site, kind), Reporter(self.job, self._running, nodes).finding(kind, site, address, lanes, other))

    def note(self, key: tuple[int, int], finding: LaunchFinding) -> None:
        if self._stop[0]:  # the kernel is only running on to the next place where it can be stopped
            return
        self.findings.setdefault(key, finding)
        if finding.fails(self.job) and not self.has_failed:
            self.has_failed = True
            self.step_limit = min(self.step_limit, int(self._running.state["steps"]) + STEPS_AFTER_FAULT)
            self._running.state["step_limit"] = self.step_limit
            if not self.is_alone:
                self.restart()

    def trap(self, finding: LaunchFinding, site: int) -> None:
        self.counts[site, state.TRAPPED] += 1
        self.note((site, state.TRAPPED), finding)
        if finding.fails(self.job):
            self._stop[0] = 1

    def restart(self) -> None:
        self.must_restart = True
        self._stop[0] = 1

    def _first_write(self, host: int) -> None:
        """Reads of an array are noted only once it is known to be written, so any earlier ones must be run again."""
        allocation = next(each for each in self._numbers if each.host == host and each.size)
        if allocation.saved is None:
            allocation.saved = allocation.contents.copy()
        if self._regions[self._numbers[allocation]]["was_read"] or not self.is_alone:
            self.restart()
        else:
            self._watch(allocation)

    def _collect(self) -> None:
        assert self._pool
        shadows = [*self._shadows, *(shadow for each in self.residents for shadow in each.shadows)]
        self._pool.collect(cells[: ceil_div(len(cells), 1 << int(region["grain"]))] for region, cells in shadows)

    def _flush_bank_log(self) -> None:
        if self.banks:
            self.banks.take(int(self._running.state["bank_log_count"]))
            self._running.state["bank_log_count"] = 0


def _blank_bytes(allocation: Allocation) -> np.ndarray:
    """Those that belong to an output, and to no array that was given with its contents."""
    blank = np.zeros(allocation.size, bool)
    for view in allocation.outputs:
        allocation.by_element(view, blank)[view.must_write] = True
    for view in allocation.views:
        if view.must_write is None and 0 not in view.shape:
            allocation.by_element(view, blank)[...] = False
    return blank


class _CallingWave:
    """A WaveView."""

    def __init__(self, worker: Worker, resident: Resident, mask: int) -> None:
        self._worker, self._resident, self._mask = worker, resident, mask
        self._step = worker.job.kernel.code.steps[resident.step]
        self.lanes = [lane for lane in range(worker.job.kernel.lanes) if mask >> lane & 1]
        self.output, self.steps = worker.output, int(resident.state["steps"])

    def _row(self, field: str, index: int) -> np.ndarray:
        offset = ctypes.c_int32.from_address(int(self._step[field]) + 4 * index).value
        file = self._resident.registers[self._resident.wave]
        return np.asarray(file[offset // file.strides[0]].view(np.uint64))

    def argument(self, index: int, lane: int) -> int:
        return int(self._row("reads", index)[lane])

    def set_result(self, lane: int, value: int) -> None:
        self._row("writes", 0)[lane] = value % (1 << 64)

    def read(self, address: int, count: int, lane: int) -> bytes:
        for start, data in self._memories(lane):
            if 0 <= address - start < len(data):
                return data[address - start : address - start + count].tobytes()
        return b""

    def _memories(self, lane: int) -> Iterator[tuple[int, np.ndarray]]:
        kernel, resident = self._worker.job.kernel, self._resident
        frame = (resident.wave * kernel.lanes + lane) * kernel.local_bytes
        yield codes.LOCAL_WINDOW, resident.local[0, frame : frame + kernel.local_bytes]
        for rank, shared in enumerate(resident.shared):
            yield codes.SHARED_WINDOW + kernel.shared_start + (rank << codes.RANK_SHIFT), shared
        for allocation in self._worker.job.memory:
            yield allocation.start, allocation.contents
            yield allocation.host, allocation.contents

    def trap(self, message: str) -> None:
        site = int(self._step["site"])
        self._worker.trap(Reporter(self._worker.job, self._resident).trap(message, site, self._mask), site)

    def warn(self, kind: str, message: str) -> None:
        site = int(self._step["site"])
        finding = Reporter(self._worker.job, self._resident).warning(kind, message, site, self._mask)
        self._worker.trap(finding, site)
