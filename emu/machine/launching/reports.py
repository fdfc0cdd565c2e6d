"""What the interpreter found, in words: who did what, to which memory, at which line of the source and of the text."""

import linecache
import math
from typing import NamedTuple

import numpy as np

from emu.faults.events import Dim3, WaveEvent, merge_waves
from emu.faults.fault import Fault
from emu.machine.bytecode import codes
from emu.machine.interpreter import state
from emu.machine.launching.job import Job, LaunchFinding
from emu.machine.launching.resident import Resident

NEAR_NULL = 1 << 20
ACTIONS = {
    codes.LOAD: "load",
    codes.STORE: "store",
    codes.ATOMIC: "atomic",
    codes.COPY: "asynchronous copy",
    codes.BULK_COPY: "bulk copy",
    codes.BOX_COPY: "tensor copy",
    codes.MULTIPLY: "matrix product",
    codes.GATHER: "matrix product",
    codes.ARRIVE: "barrier",
    codes.PHASE_INIT: "barrier set-up",
    codes.PHASE_ARRIVE: "arrival",
    codes.PHASE_TEST: "wait",
    codes.FETCH: "load",
    codes.DEPOSIT: "store",
    codes.RESERVE: "allocation",
    codes.RELEASE: "deallocation",
    codes.EXIT: "exit",
}


class Wording(NamedTuple):
    kind: str
    message: str  # with {place}, {address} and {number}, as the interpreter gave them
    is_warning: bool = False
    caveat: str = ""  # of a warning that may change the bits


# The findings that concern two accesses. `other` is the earlier one's node.
OF_TWO_ACCESSES = {
    state.RACE: Wording("race", "{place} is {conflict}, in no set order. {cure}"),
    state.PENDING: Wording(
        "pending",
        "{place} is touched while asynchronous work may still be {doing} it. Wait for that work first, "
        "and put a barrier after the wait if another wave began it.",
    ),
    state.PENDING_FETCH: Wording(
        "pending",
        "{place} is overwritten or freed with no wait for an earlier load of it. Wait for the load first.",
        is_warning=True,  # using the loaded registers also waits, and that is not tracked
    ),
    state.STALE_LOAD: Wording(
        "race",
        "{place} is loaded by every wave and then stored by one, with no barrier between. A slow wave would load "
        "the new value.",
        is_warning=True,
        caveat="One wave stores a value that others may not have loaded yet.",
    ),
    state.NO_PROXY_FENCE: Wording(
        "proxy-fence",
        "{place} is read by asynchronous work with no proxy fence after the ordinary store that wrote it, so the old "
        "value may be read.",
        is_warning=True,
    ),
}
# From 3.9, every lane stores Triton's partial sum. With a fused multiply-add in it, the lanes round it differently.
LANES_OF_A_REDUCTION = Wording(
    "race",
    "{place} is given different values by the lanes of one of the compiler's own stores, as when a sum of "
    "products is fused.",
    is_warning=True,
    caveat="Lanes store different values to one place in shared memory, and a GPU may keep any of them.",
)
# Those that concern a register. `other` is the site of the product.
OF_REGISTERS = {
    state.PENDING_RESULT: Wording(
        "pending", "A register is touched while a matrix product may still be writing it. Wait for the product first."
    ),
    state.PENDING_SOURCE: Wording(
        "pending", "A register is overwritten while a matrix product may still be reading it.", is_warning=True
    ),
}
OF_ONE_STEP = {
    state.OUT_OF_BOUNDS: Wording("out-of-bounds", "{number} bytes are accessed at {place}, {bounds}."),
    state.READ_ONLY: Wording("out-of-bounds", "{place} is written, but is read-only."),
    state.MISALIGNED: Wording("misaligned", "{place} is not at a multiple of {number} bytes, as this access needs."),
    state.UNINITIALIZED: Wording(
        "uninitialized",
        "{place} is read before it is written. If it holds values already, do not declare it an output.",
    ),
    state.BLANK_READ: Wording("uninitialized", "{place} is read before it is written.", is_warning=True),
    state.PARTIAL_WAVE: Wording(
        "early-exit",
        "An instruction that needs the whole wave is run by only some lanes.",
        is_warning=True,
        caveat="An instruction that needs the whole wave was run by only some lanes.",
    ),
    state.OWNER_ENDED: Wording(
        "early-exit",
        "{place} is accessed after that workgroup has ended. Put a cluster barrier before the kernel's end.",
        is_warning=True,
        caveat="The shared memory of a workgroup was accessed after it had ended.",
    ),
    state.STORE_LEFT_PENDING: Wording(
        "pending",
        "A wave ends while its bulk store may still be reading shared memory. Wait for the store before the end.",
        is_warning=True,
    ),
    state.UNDEFINED_PRODUCT: Wording(
        "trap",
        "The matrix product has no defined result: its sparse indices do not rise, or copies of an input differ.",
    ),
    state.BAD_JUMP: Wording("trap", "A call or a jump goes where there is no code. Is a function pointer null?"),
    state.BAD_BARRIER: Wording("trap", "A barrier's number is out of range, or it cannot take a count of {number}."),
    state.BAD_COPY: Wording("trap", "A copy has a size or a mask of {address}, which the hardware does not take."),
    state.BAD_MAP: Wording(
        "trap",
        "The tensor map is not sound, or its rank or box does not suit the copy, or it has a padded type, whose stores "
        "wavemu does not model.",
    ),
    state.BAD_RESERVATION: Wording(
        "trap",
        "{number} columns of tensor memory cannot be allocated: the count must be a power of two from 32 to 512, and "
        "the workgroup must not have given up its permit.",
    ),
    state.BAD_RELEASE: Wording(
        "trap", "{number} columns of tensor memory are freed from column {address}, but are not an allocation."
    ),
    state.NOT_RESERVED: Wording("out-of-bounds", "{place} is accessed, but is not allocated."),
    state.NOT_RELEASED: Wording("trap", "The workgroup ends without freeing all its tensor memory."),
    state.BAD_ORIGIN: Wording(
        "misaligned", "A tensor copy starts at element {address}, not at a multiple of 16 bytes."
    ),
    state.TOO_MANY_PHASES: Wording("trap", "The kernel uses more barriers in shared memory than wavemu has room for."),
}


class CompiledEvent(WaveEvent):
    """Its last line is that of the compiler's text, with the instruction in the place of a function's name."""

    __slots__ = ()

    def __str__(self) -> str:
        *source, text = self.lines
        quoted = [linecache.getline(line.file, line.number).strip() for line in source[1:][-1:]]
        quoted.append(f"{text.file} line {text.number}: {text.function}")
        return "\n        ".join([str(WaveEvent(*self)._replace(lines=tuple(source))), *filter(None, quoted)])


class _Whereabouts(NamedTuple):
    memory: str | None
    address: int | None  # as in a Fault
    words: str
    bounds: str


def _signed(offset: int) -> int:
    """Shared and local addresses have 32 bits."""
    return (offset + (1 << 31)) % (1 << 32) - (1 << 31)


class Reporter:
    """Describes what is happening in a cluster just now."""

    def __init__(self, job: Job, resident: Resident, nodes: np.ndarray | None = None) -> None:
        self._job, self._kernel, self._resident, self._nodes = job, job.kernel, resident, nodes
        self._cluster = int(resident.state["cluster"])

    def finding(self, kind: int, site: int, address: int, lanes: int, other: int) -> LaunchFinding:
        if kind == state.EARLY_EXIT:
            return self._early_exit(site, rank=address)
        mine = self._event(self._cluster, self._resident.wave, site, lanes)
        if kind in OF_REGISTERS:
            product = self._event(self._cluster, self._resident.wave, other)
            return self._worded(OF_REGISTERS[kind], (product, mine._replace(action="use")))
        place = self._place(address)
        if kind in OF_TWO_ACCESSES:
            return self._of_two_accesses(kind, place, mine, other)
        wording = OF_ONE_STEP[kind]
        where = place if "{place}" in wording.message else None
        found = self._worded(wording, (mine,), where, address=address, number=other, bounds=place.bounds)
        return found._replace(needs_proof=kind == state.BLANK_READ)

    def _of_two_accesses(self, kind: int, place: _Whereabouts, mine: WaveEvent, other: int) -> LaunchFinding:
        assert self._nodes is not None
        node = self._nodes[other]
        theirs = self._event(int(node["cluster"]), int(node["wave"]), int(node["site"]))
        they_wrote = node["kind"] not in (state.READ, state.ATOMIC_READ)
        both_wrote = they_wrote and self._resident.state["access_kind"] in (state.WRITE, state.ATOMIC_WRITE)
        who, cure = "wave", "Put a barrier between the two."
        if theirs.workgroup != mine.workgroup:
            who, cure = "workgroup", "Give each workgroup its own, or use atomics."
        elif theirs.waves == mine.waves and node["agent"] % state.AGENTS_PER_WAVE == 0:
            who, cure = "lane", "Let only one lane store there."
        is_one_store = who == "lane" and both_wrote and theirs.lines == mine.lines
        if is_one_store and place.memory == "shared" and self._kernel.compiler_owns_shared:
            return self._worded(LANES_OF_A_REDUCTION, (theirs, mine), place)
        conflict = (
            f"given different values by two {who}s" if both_wrote else f"written by one {who} and read by another"
        )
        doing = "writing" if they_wrote else "reading"
        return self._worded(OF_TWO_ACCESSES[kind], (theirs, mine), place, conflict=conflict, cure=cure, doing=doing)

    def _worded(
        self, wording: Wording, events: tuple[WaveEvent, ...], place: _Whereabouts | None = None, **words: object
    ) -> LaunchFinding:
        message = wording.message.format(place=place and place.words, **words)
        memory, address = (place.memory, place.address) if place else (None, None)
        fault = Fault(kind=wording.kind, message=message, events=events, memory=memory, address=address)
        return LaunchFinding(fault, self._cluster, wording.is_warning, caveat=wording.caveat)

    def trap(self, message: str, site: int, lanes: int) -> LaunchFinding:
        event = self._event(self._cluster, self._resident.wave, site, lanes)._replace(action="trap")
        return LaunchFinding(Fault(kind="trap", message=message, events=(event,)), self._cluster)

    def warning(self, kind: str, message: str, site: int, lanes: int) -> LaunchFinding:
        event = self._event(self._cluster, self._resident.wave, site, lanes)
        return LaunchFinding(Fault(kind=kind, message=message, events=(event,)), self._cluster, is_warning=True)

    def _early_exit(self, site: int, rank: int) -> LaunchFinding:
        waves = self._resident.waves[self._resident.waves["rank"] == rank]
        events = [
            self._event(self._cluster, int(wave["number"]), site if wave["alive"] else int(wave["exit_site"]))
            for wave in waves
        ]
        message = "Some waves end while others wait at a barrier. Today's GPUs count them as arrived."
        return self._worded(Wording("early-exit", message, is_warning=True), merge_waves(events))

    def halt(self, *, is_deadlock: bool) -> LaunchFinding:
        steps, events = self._kernel.code.steps, []
        for wave, places in zip(self._resident.waves, self._resident.places, strict=True):
            living = [lane for lane in range(len(places)) if wave["alive"] >> lane & 1]
            for place in sorted(set(places[living].tolist())):
                # Lanes stop before a wait, and after a poll.
                polled = place and steps[place - 1]["op"] in (codes.PHASE_TEST, codes.ATOMIC, codes.LOAD)
                waits = steps[place]["op"] in (codes.WAIT, codes.CONVERGE, codes.RESERVE)
                site = int(steps[place - 1 if polled and not waits else place]["site"])
                lanes = sum(1 << lane for lane in living if places[lane] == place)
                event = self._event(self._cluster, int(wave["number"]), site, lanes)
                events.append(event._replace(action="waiting" if waits or polled else "running"))
        message = "No wave can go on: each waits for something that will never come."
        if not is_deadlock:
            message = f"The launch did not end within its limit of {self._job.max_steps:,} steps."
        return self._worded(Wording("deadlock", message), merge_waves(events))

    def _event(self, cluster: int, wave: int, site: int, lanes: int = 0) -> WaveEvent:
        shape, steps = self._job.shape, self._kernel.code.steps
        rank, wave = divmod(wave, shape.waves(self._kernel.lanes))
        index = []
        for groups, size in zip(shape.grid, shape.cluster, strict=True):
            cluster, across = divmod(cluster, groups // size)
            rank, within = divmod(rank, size)
            index.append(across * size + within)
        ops = steps["op"][steps["site"] == site].tolist()
        action = next((ACTIONS[op] for op in reversed(ops) if op in ACTIONS), "instruction")
        if codes.DEPOSIT in ops and codes.GATHER in ops:
            action = ACTIONS[codes.MULTIPLY if codes.MULTIPLY in ops else codes.COPY]
        chosen = tuple(lane for lane in range(self._kernel.lanes) if lanes >> lane & 1)
        return CompiledEvent(Dim3(*index), (wave,), chosen, action, self._kernel.lines_of(site))

    def _place(self, address: int) -> _Whereabouts:
        kernel, region = self._kernel, codes.region_of(address)
        if region == codes.SHARED_REGION:
            rank, offset = divmod(address - codes.SHARED_WINDOW, 1 << codes.RANK_SHIFT)
            if rank >= math.prod(self._job.shape.cluster) == 1:  # an index gone wrong, not another workgroup
                rank, offset = 0, _signed(address - codes.SHARED_WINDOW)
            offset -= kernel.shared_start
            whose = f" of workgroup {rank} of the cluster" if rank or math.prod(self._job.shape.cluster) > 1 else ""
            size = self._resident.shared.shape[1]
            bounds = f"which has {size} bytes" + ("" if size else ". Give the launch more shared memory")
            return _Whereabouts("shared", offset, f"byte {offset} of shared memory{whose}", bounds)
        if region == codes.TENSOR_REGION:
            rank = int(self._resident.waves[self._resident.wave]["rank"])
            word = (address - codes.TENSOR_WINDOW - (rank << codes.RANK_SHIFT)) // 4
            column, lane = divmod(word, codes.TENSOR_LANES)
            return _Whereabouts("tensor", lane << 16 | column, f"lane {lane}, column {column} of tensor memory", "")
        if region == codes.LOCAL_REGION:
            offset = _signed(address - codes.LOCAL_WINDOW)
            bounds = f"which has {kernel.local_bytes} bytes for a thread's arrays and its stack of calls"
            return _Whereabouts("local", offset, f"byte {offset} of local memory", bounds)
        if not (found := self._job.memory.near(address)):
            bounds = "which is in no array that the kernel was given (in Python, list any others in `memory`)"
            if abs(address) < NEAR_NULL:
                bounds = "through a null pointer"
            return _Whereabouts(None, address, f"address {address % (1 << 64):#x}", bounds)
        allocation, offset = found
        before = [view for view in allocation.views if view.first <= allocation.host + offset]
        view = max(before, key=lambda view: view.first, default=allocation.views[0])
        byte = allocation.host + offset - view.first
        words = f"byte {byte} of {view.name}" + (f" (element {byte // view.itemsize})" if view.itemsize > 1 else "")
        first = allocation.host - view.first
        bounds = f"whose allocation covers bytes {first} to {first + allocation.size - 1}"
        bounds = bounds if first else f"which has {allocation.size} bytes"
        return _Whereabouts(view.name, byte // view.itemsize, words, bounds if allocation.size else "which is empty")
