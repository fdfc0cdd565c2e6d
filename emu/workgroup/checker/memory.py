"""Global arrays and shared memory. Each notices cheaply which cells are suspect, and leaves those to `examine`."""

from collections import defaultdict
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from emu.errors import Error
from emu.faults.events import WaveEvent, WaveId, merge_waves
from emu.faults.fault import Fault
from emu.faults.findings import Findings
from emu.values import as_array
from emu.workgroup.checker.access import Access
from emu.workgroup.checker.races import examine
from emu.workgroup.checker.source import Site, lines_of

WAVE_BITS = 16  # more than enough to number the waves of a workgroup
NOBODY = 0  # the owner of a cell that no wave has touched


class Writable(NamedTuple):
    array: Any
    is_output: bool
    where: Any = True


def output(array: Any, *, where: Any = True) -> Writable:
    """Declare an array of which the kernel must write every element, or every one that the mask `where` picks."""
    return Writable(array, True, where)


def inout(array: Any) -> Writable:
    """Declare an array that already holds values, which the kernel may read and overwrite."""
    return Writable(array, False)


class Memory:
    """Flat data. Addresses and checks count its elements, which are called cells here."""

    double_write = "two-writers"  # the kind of fault when nothing orders two stores

    def __init__(self, name: str, data: np.ndarray, *, writable: bool, watched: bool) -> None:
        """Only a `watched` memory is told of its accesses."""
        self.name, self.data, self.writable, self.watched = name, data, writable, watched
        self.log: list[Access] = []

    def record(self, access: Access) -> None:
        raise NotImplementedError

    def place(self, cell: int) -> str:
        raise NotImplementedError

    def describe(self, cells: np.ndarray) -> str:
        more = f" (and {len(cells) - 1} more, up to {cells[-1]})" if len(cells) > 1 else ""
        return self.place(int(cells[0])) + more

    def examine(self, suspects: np.ndarray, known: np.ndarray, findings: Findings) -> None:
        examine(
            self.log,
            suspects,
            known,
            name=self.name,
            describe=self.describe,
            double_write=self.double_write,
            findings=findings,
        )


class Shared(Memory):
    """One array of one workgroup, in bytes. Sets of bytes are kept as the bits of integers."""

    double_write = "race"

    def __init__(self, name: str, size: int, *, watched: bool) -> None:
        super().__init__(name, np.zeros(size, np.uint8), writable=True, watched=watched)
        self.known = 0  # written before the last barrier
        self.early = 0  # read since then by a wave that could not count on a value
        self.reads: dict[int, int] = defaultdict(int)  # by wave, since the last barrier
        self.writes: dict[int, int] = defaultdict(int)

    def place(self, cell: int) -> str:
        return f"byte {cell} of shared {self.name}"

    def record(self, access: Access) -> None:
        self.log.append(access)
        wave, touched = access.who.wave, access.pattern.footprint(access.size) << access.first
        if access.writing:
            self.writes[wave] |= touched
        else:
            self.reads[wave] |= touched
            if (touched & self.known) != touched:
                self.early |= touched & ~(self.known | self.writes[wave])

    def settle(self, findings: Findings) -> None:
        """At a barrier, and when the workgroup ends."""
        suspects = self.early
        read = written = 0  # by the waves looked at so far
        for wave in self.reads.keys() | self.writes.keys():
            reads, writes = self.reads.pop(wave, 0), self.writes.pop(wave, 0)
            suspects |= (reads | writes) & written  # this wave touches what another wrote
            suspects |= writes & read  # or writes what another read
            read, written = read | reads, written | writes
        if suspects:
            self.examine(self._flags(suspects), self._flags(self.known), findings)
        self.known, self.early, self.log = self.known | written, 0, []

    def _flags(self, bits: int) -> np.ndarray:
        """A set of bytes as a bool for each."""
        packed = np.frombuffer(bits.to_bytes(len(self.data) // 8 + 1, "little"), np.uint8)
        return np.unpackbits(packed, bitorder="little").view(bool)


class Global(Memory):
    """An argument of the kernel, flattened by rows."""

    def __init__(self, name: str, given: Any, *, check: bool) -> None:
        writable = isinstance(given, Writable)
        self.array = as_array(given.array if writable else given, name)
        if self.array.dtype.hasobject or self.array.dtype.kind in "SU":
            raise Error(f"{name} has dtype {self.array.dtype}, but a global array must hold numbers.")
        if writable and self.array.size and not _is_in_place(given.array, self.array):
            raise Error(f"{name} cannot be written in place. Pass a writable array in this machine's byte order.")
        super().__init__(name, self.array.ravel(), writable=writable, watched=writable and check)
        self.required = None  # for an output, the cells that the kernel must write
        if writable and given.is_output:
            self.required = _required(name, given.where, self.array.shape)
        if self.watched:
            self.owner = np.zeros(self.data.size, np.int64)  # the last wave to touch each cell, or NOBODY
            self.contested = np.zeros(self.data.size, bool)  # touched by more than one wave
            self.written = np.zeros(self.data.size, bool)
            self.early = np.zeros(self.data.size, bool)  # of an output, read before it was written

    def place(self, cell: int) -> str:
        is_matrix = self.array.ndim > 1 and 0 <= cell < self.array.size
        index = f" {[int(at) for at in np.unravel_index(cell, self.array.shape)]}" if is_matrix else ""
        return f"element {cell}{index} of {self.name}"

    def record(self, access: Access) -> None:
        self.log.append(access)
        cells = access.cells()
        wave = NOBODY + 1 + (access.who.group << WAVE_BITS | access.who.wave)  # unique in the launch
        owner = self.owner[cells]
        self.contested[cells[(owner != NOBODY) & (owner != wave)]] = True
        self.owner[cells] = wave
        if access.writing:
            self.written[cells] = True
        elif self.required is not None:
            self.early[cells[~self.written[cells]]] = True

    def write_back(self) -> None:
        """Flattening copies an array that is not contiguous, and the kernel has written to the copy."""
        if self.writable and not self.array.flags.c_contiguous:
            self.array[...] = self.data.reshape(self.array.shape)

    def settle(self, exits: dict[WaveId, Site], findings: Findings) -> None:
        """When every workgroup has ended. `exits` says where each wave returned."""
        suspects = (self.contested & self.written) | self.early
        if suspects.any():
            had_values = self.required is None
            self.examine(suspects, np.full(self.data.size, had_values), findings)
        if self.required is None:
            return
        missed = np.flatnonzero(self.required & ~self.written)
        if len(missed):
            message = f"{self.describe(missed)} is never written. Check the grid, the masks and early returns."
            events = self._idle_waves(exits) or self._nearest_store(int(missed[0]))
            fault = Fault(kind="unwritten", message=message, events=events, memory=self.name, address=int(missed[0]))
            findings.add(fault, min(exits), phase=0)

    def _idle_waves(self, exits: dict[WaveId, Site]) -> tuple[WaveEvent, ...]:
        """The waves that stored nothing, in the workgroup that has most of them."""
        idle = sorted(exits.keys() - {access.who for access in self.log if access.writing})
        by_workgroup = [list(waves) for _, waves in groupby(idle, lambda who: who.group)]
        waves = max(by_workgroup, key=len, default=[])
        return merge_waves(who.event(f"return with no store to {self.name}", lines_of(exits[who])) for who in waves)

    def _nearest_store(self, cell: int) -> tuple[WaveEvent, ...]:
        stores = (access for access in self.log if access.writing)
        nearest = min(stores, key=lambda access: (np.abs(access.cells() - cell).min(), access.who))
        at = np.abs(nearest.cells() - cell).argmin()
        action = f"the nearest store, to element {nearest.cells()[at]},"
        return (nearest.who.event(action, lines_of(nearest.site), nearest.lanes()[at]),)


def _is_in_place(given: Any, array: np.ndarray) -> bool:
    return array.flags.writeable and np.may_share_memory(array, as_array(given))


def _required(name: str, where: Any, shape: tuple[int, ...]) -> np.ndarray:
    mask = as_array(where, "where")
    paired_sizes = zip(reversed(mask.shape), reversed(shape), strict=False)
    broadcasts = mask.ndim <= len(shape) and all(own in (1, wanted) for own, wanted in paired_sizes)
    if mask.dtype != bool or not broadcasts:
        raise Error(
            f"where is {mask.dtype} of shape {mask.shape}, but must be a bool mask for {name}, of shape {shape}."
        )
    return np.broadcast_to(mask, shape).ravel()
