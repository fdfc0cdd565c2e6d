"""The memory of a cluster that is running: registers, shared and local memory, barriers and clocks."""

import math
import zlib
from typing import Any

import numpy as np

from emu.compiled.pointers import new
from emu.machine.bytecode import codes
from emu.machine.bytecode.kernel import LaunchShape, LoweredKernel
from emu.machine.interpreter import state

CACHE_LINE = 64
MOST_PHASES = 128  # phase barriers in one workgroup


class Arena:
    """Hands out zeroed memory by address, and keeps it alive."""

    def __init__(self) -> None:
        self._arrays: list[np.ndarray] = []

    def array(self, shape: int | tuple[int, ...], dtype: Any = np.int64) -> np.ndarray:
        size = np.dtype(dtype).itemsize * (math.prod(shape) if isinstance(shape, tuple) else shape)
        raw = np.zeros(size + CACHE_LINE, np.uint8)
        skipped = -raw.ctypes.data % CACHE_LINE
        self._arrays.append(raw)
        return np.ndarray(shape, dtype, raw, skipped)

    def address(self, count: int, dtype: Any = np.int64) -> int:
        return int(self.array(count, dtype).ctypes.data)

    def rows(self, count: int, length: int, dtype: Any = np.int64) -> np.ndarray:
        """The address of each of `count` rows."""
        return row_addresses(self.array((count, length), dtype))


def row_addresses(array: np.ndarray) -> np.ndarray:
    return np.asarray(array.ctypes.data + array.strides[0] * np.arange(len(array)))


def waves_in_cluster(kernel: LoweredKernel, shape: LaunchShape) -> int:
    return shape.waves(kernel.lanes) * math.prod(shape.cluster)


def wave_agents(kernel: LoweredKernel, shape: LaunchShape) -> int:
    return state.AGENTS_PER_WAVE * (waves_in_cluster(kernel, shape) + 1)


class Resident:
    """One MachineState and all that is its own. It runs cluster after cluster, so a grid needs no more memory."""

    def __init__(self, kernel: LoweredKernel, shape: LaunchShape, common: dict[str, int]) -> None:
        """`common` has the fields that all the residents of a thread share."""
        self._kernel, self._shape, self._arena = kernel, shape, Arena()
        self._is_checked = bool(common["checker"])
        self.shadows: list[tuple[np.void, np.ndarray]] = []  # each Region that has cells, with them
        code, groups = kernel.code, math.prod(shape.cluster)
        self.wave_count = waves_in_cluster(kernel, shape)
        has_phases = (code.steps["op"] == codes.PHASE_INIT).any()
        phase_limit = MOST_PHASES * groups if has_phases else 1
        agents = wave_agents(kernel, shape)
        self._clock_length = agents + phase_limit + 1 if self._is_checked else 0
        self.registers = self._arena.array((self.wave_count, code.registers, kernel.lanes))
        self._fill_registers()
        self.places = self._arena.array((self.wave_count, kernel.lanes), np.int32)
        self.waves = self._waves()
        self.phases = self._with_clocks(state.PhaseState, phase_limit + 1)
        self.phases["agent"] = agents + np.arange(len(self.phases))
        self.barriers = self._with_clocks(state.BarrierState, groups * state.BARRIERS)
        self.shared = self._arena.array((groups, kernel.static_shared + shape.shared), np.uint8)
        self.local = self._arena.array((1, self.wave_count * kernel.lanes * kernel.local_bytes), np.uint8)
        has_tensor_memory = (code.steps["op"] == codes.RESERVE).any()
        self.tensor = self._arena.array((groups, codes.TENSOR_BYTES if has_tensor_memory else 0), np.uint8)
        ranks = np.arange(groups) << codes.RANK_SHIFT
        self._records = new(
            state.MachineState,
            **common,
            code=code.steps.ctypes.data,
            code_length=len(code.steps),
            start=code.start,
            lanes=kernel.lanes,
            threads=math.prod(shape.block),
            waves_per_group=shape.waves(kernel.lanes),
            groups=groups,
            waves=self.waves.ctypes.data,
            wave_count=self.wave_count,
            live_in_group=self._arena.address(groups),
            variables=self.registers.strides[1] * (codes.FIRST_FREE + len(code.constants)),
            file_bytes=self.registers.strides[0],
            shared=self._regions(self.shared, codes.SHARED_WINDOW + kernel.shared_start + ranks),
            tensor=self._regions(self.tensor, codes.TENSOR_WINDOW + ranks),
            reserved=self._arena.address(groups),
            local=self._regions(self.local, codes.LOCAL_WINDOW),
            frame_bytes=kernel.local_bytes,
            barriers=self.barriers.ctypes.data,
            phases=self.phases.ctypes.data,
            phase_limit=phase_limit,
            clock_length=self._clock_length,
            wave_agents=agents,
            fenced=self._arena.address(self._clock_length),
        )
        self.state = self._records[0]
        self.address = self.state["own_address"] = self._records.ctypes.data

    def _fill_registers(self) -> None:
        shape, lanes, file = self._shape, self._kernel.lanes, self.registers
        rank, wave = np.divmod(np.arange(self.wave_count)[:, None], shape.waves(lanes))
        file[:, codes.LANE], file[:, codes.WAVE], file[:, codes.RANK] = np.arange(lanes), wave, rank
        file[:, codes.DYNAMIC_SHARED] = shape.shared
        thread = wave * lanes + np.arange(lanes)
        for axis in range(3):
            thread, file[:, codes.THREAD_INDEX + axis] = np.divmod(thread, shape.block[axis])
        for first, sizes in (
            (codes.BLOCK_SIZE, shape.block),
            (codes.GRID_SIZE, shape.grid),
            (codes.CLUSTER_SIZE, shape.cluster),
        ):
            file[:, first : first + 3] = np.array(sizes)[:, None]
        constants = self._kernel.code.constants
        file[:, codes.FIRST_FREE : codes.FIRST_FREE + len(constants)] = constants.view(np.int64)

    def _waves(self) -> np.ndarray:
        count, rows = self.wave_count, self._arena.rows
        waves = self._arena.array(count, state.WaveRecord)
        waves["registers"], waves["places"] = row_addresses(self.registers), row_addresses(self.places)
        waves["number"] = np.arange(count)
        waves["rank"] = waves["number"] // self._shape.waves(self._kernel.lanes)
        waves["tickets"], waves["polls"] = rows(count, state.BARRIERS), rows(count, state.POLLS)
        if self._is_checked:
            queues = self._arena.array((count, state.AGENTS_PER_WAVE), state.QueueState)
            queues["history"] = rows(queues.size, state.HISTORY).reshape(queues.shape)
            waves["queues"], waves["clock"] = row_addresses(queues), rows(count, self._clock_length)
            waves["pending"] = rows(count, self._kernel.code.registers, state.PendingRegister)
        return waves

    def _with_clocks(self, layout: Any, count: int) -> np.ndarray:
        records = self._arena.array(count, layout)
        for name in ("gathered", "published"):
            records[name] = self._arena.rows(count, self._clock_length)
        return records

    def _regions(self, memories: np.ndarray, starts: Any) -> int:
        regions = self._arena.array(len(memories), state.Region)
        regions["start"], regions["host"], regions["size"] = starts, row_addresses(memories), memories.shape[1]
        regions["is_writable"] = regions["starts_blank"] = 1
        if self._is_checked:
            cells = self._arena.array(memories.shape, np.int32)
            regions["cells"], regions["grain"] = row_addresses(cells), state.COARSEST_GRAIN
            self.shadows += zip(regions, cells, strict=True)
        return int(regions.ctypes.data)

    @property
    def wave(self) -> int:
        """The number of the one that is running."""
        return int(self.state["wave"] - self.state["waves"]) // state.WAVE_BYTES

    @property
    def step(self) -> int:
        return int(self.state["step"] - self.state["code"]) // codes.STEP_BYTES

    def fingerprint(self) -> tuple[int, ...]:
        """Of all that decides what the cluster does next. Counters that only ever rise are left out."""
        counts = np.array([self.phases["pending"], self.phases["bytes"], self.phases["number"] & 1])
        memories = (self.shared, self.local, self.tensor)
        parts = (self.registers, self.places, *memories, counts, self.barriers["arrived"].copy())
        return int(self.state["cluster"]), int(self.state["changes"]), *(zlib.crc32(part.data) for part in parts)
