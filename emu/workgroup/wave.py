"""What a kernel is given: its wave, and through that its workgroup."""

import math
from typing import Any, NamedTuple

import numpy as np

from emu.catalog import fragment
from emu.errors import Error, whole_number
from emu.faults.events import Dim3, WaveId, merge_waves
from emu.faults.fault import Fault
from emu.faults.findings import Findings
from emu.formats import format_of
from emu.fragments import Fragment
from emu.integers import ceil_div
from emu.isa import Instruction
from emu.target import Target
from emu.values import bits_of
from emu.workgroup.checker.memory import Shared
from emu.workgroup.checker.registers import Origin, Registers
from emu.workgroup.checker.source import Site, here, lines_of
from emu.workgroup.checker.state import WaveState
from emu.workgroup.pointer import Pointer, dtype_of
from emu.workgroup.turns import Stopped, Turns


class Setup(NamedTuple):
    """What all the workgroups of a launch have in common."""

    target: Target
    lanes: int
    grid: Dim3
    block: Dim3
    check: bool
    turns: Turns
    findings: Findings


class Workgroup:
    def __init__(self, setup: Setup, number: int) -> None:
        self.setup, self.number = setup, number
        self.block_idx = unflatten(number, setup.grid)
        self.shared: dict[str, Shared] = {}
        self.shared_bytes = 0
        self.waves: dict[int, WaveState] = {}
        self.exits: dict[WaveId, Site] = {}  # where each wave returned, in the order in which they did
        self._exits_reported = 0  # how many of `exits` an earlier barrier has reported

    def end_phase(self, waiting: list[int]) -> None:
        """Every wave has reached a barrier or returned. Those that wait go on without the others, as on AMD's GPUs."""
        for memory in self.shared.values():
            if memory.log:
                memory.settle(self.setup.findings)
        if waiting and len(self.exits) > self._exits_reported:
            newly_left = list(self.exits)[self._exits_reported :]
            self._report_early_exit(newly_left, [self.waves[index] for index in waiting])
            self._exits_reported = len(self.exits)
        for index in waiting:
            self.waves[index].phase += 1

    def _report_early_exit(self, left: list[WaveId], stayed: list[WaveState]) -> None:
        returns = merge_waves(who.event("return", lines_of(self.exits[who])) for who in left)
        barriers = merge_waves(wave.who.event("barrier", lines_of(wave.barrier_site)) for wave in stayed)
        message = "a wave returns while others wait at a barrier. Keep it running, and mask its loads and stores."
        fault = Fault(kind="early-exit", message=message, events=returns + barriers)
        self.setup.findings.add(fault, min(left), stayed[0].phase)


def unflatten(number: Any, sizes: Dim3) -> Dim3:
    return Dim3(number % sizes.x, number // sizes.x % sizes.y, number // (sizes.x * sizes.y))


class Wave:
    """The first argument of a kernel. What differs between lanes is an array whose first axis is the lane."""

    def __init__(self, group: Workgroup, index: int) -> None:
        setup = group.setup
        self.target, self.lanes, self.index = setup.target.name, setup.lanes, index
        self.grid_dim, self.block_dim, self.block_idx = setup.grid, setup.block, group.block_idx
        self.lane = np.arange(self.lanes)
        self.thread = index * self.lanes + self.lane  # the flat thread index, x fastest
        self.thread_idx = unflatten(self.thread, setup.block)
        first = unflatten(index * self.lanes, setup.block)
        self.wave_idx = first._replace(x=first.x // self.lanes)
        self.active = self.thread < math.prod(setup.block)  # the last wave of a workgroup may be short of threads
        for array in (self.lane, self.thread, self.active, *self.thread_idx):
            array.flags.writeable = False  # `offset = wave.lane; offset += 1` must not renumber the lanes
        self._state = group.waves[index] = WaveState(
            who=WaveId(group.number, index, group.block_idx),
            target=self.target,
            lanes=self.lanes,
            active=None if self.active.all() else self.active,
            checked=setup.check,
            findings=setup.findings,
        )
        self._group = group

    def __repr__(self) -> str:
        return f"<Wave {self.index} of workgroup {tuple(self.block_idx)} on {self.target}>"

    def barrier(self) -> None:
        """Wait for every wave of the workgroup: `__syncthreads()`."""
        self._state.barrier_site = here()
        self._state.polls.clear()
        self._group.setup.turns.barrier(self.index)

    def shared(self, name: str, count: int, format: Any = "u8") -> Pointer:
        """The workgroup's shared array of this name, with `count` elements. Nothing has written it at first."""
        group, dtype = self._group, dtype_of(format)
        size = whole_number("count", count, 0) * dtype.itemsize
        if name not in group.shared:
            element = format_of(dtype)  # a GPU packs elements below a byte, though we do not
            self._reserve_shared(name, ceil_div(count * element.bits, 8) if element else size)
            group.shared[name] = Shared(name, size, watched=self._state.checked)
        memory = group.shared[name]
        if len(memory.data) != size:
            raise Error(
                f"Shared {name} was declared with {len(memory.data)} bytes, not {size}. Give each its own name."
            )
        return Pointer(self._state, memory, memory.data.view(dtype))

    def _reserve_shared(self, name: str, size: int) -> None:
        group, limit = self._group, self._group.setup.target.shared_memory
        group.shared_bytes += size
        if group.shared_bytes > limit:
            message = (
                f"shared {name} brings the workgroup to {group.shared_bytes} bytes, but {self.target} has {limit}. "
                "Use smaller tiles or fewer buffers."
            )
            event = self._state.who.event("declaration", lines_of(here()))
            self._state.report(Fault(kind="shared-limit", message=message, events=(event,), memory=name, address=limit))
            raise Stopped

    def registers(self, shape: int | tuple[int, ...], format: Any) -> Any:
        """A local array [lanes, *shape] that nothing has written."""
        sizes = [whole_number("A size in shape", size, 1) for size in (shape if isinstance(shape, tuple) else (shape,))]
        values = np.zeros((self.lanes, *sizes), dtype_of(format))
        return Registers(values, self._state, Origin("declaration", here())) if self._state.checked else values

    def fragment(
        self, use: str, m: int, n: int, k: int, format: Any, layout: str | None = None, *, convention: str | None = None
    ) -> Fragment:
        """`emu.fragment` for this wave's target and size."""
        return fragment(self.target, use, m, n, k, format, layout, lanes=self.lanes, convention=convention)

    def mma(self, op: Instruction, a: Any, b: Any, c: Any, **others: Any) -> np.ndarray:
        """One instruction, as its builtin: each operand and the result are values [lanes, slots], in register order.

        `index`, `a_scale` and `b_scale` are passed as `op.execute` takes them.
        """
        if not isinstance(op, Instruction) or (op.target, op.lanes) != (self.target, self.lanes):
            raise Error(f"op is {op!r}, but must be an instruction of {self.target} with {self.lanes} lanes.")
        words = []
        for operand, given in ((op.a, a), (op.b, b), (op.c, c)):
            is_shifted = operand.right_aligned or operand.padding_bits
            fills_its_slots = operand.width == 8 * operand.format.dtype.itemsize and not is_shifted
            if not (operand.layout and fills_its_slots):
                raise Error(f"{op.name} does not hold {operand.name} as plain {operand.format} values. Use op.execute.")
            bits = bits_of(given, operand.format, operand.name)
            shape = self.lanes, operand.layout.slots
            if bits.shape != shape:
                raise Error(f"{operand.name} has shape {bits.shape}, but {op.name} takes {shape}: lanes, slots.")
            words.append(np.ascontiguousarray(bits).view(np.uint32))
        return op.execute(*words, **others).view(op.d.format.dtype)
