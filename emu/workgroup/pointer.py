"""A kernel's view of global or shared memory."""

import operator
from typing import Any

import numpy as np

from emu.errors import Error, whole_number
from emu.faults.fault import Fault
from emu.formats import format_of, get_format
from emu.fragments import CheckedMemory, Fragment
from emu.values import as_array, cast
from emu.workgroup.checker.access import Access, Pattern, fragment_pattern, lane_pattern
from emu.workgroup.checker.memory import Memory
from emu.workgroup.checker.registers import Origin, Registers, values_of
from emu.workgroup.checker.source import here, lines_of
from emu.workgroup.checker.state import WaveState

MAX_WIDTH = 4096  # elements for each lane in one access
MAX_POLLS = 100_000  # a wave that repeats one load so often, with no store or barrier, is spinning on a flag


class Pointer(CheckedMemory):
    """As in C: add an integer to move it, and index it to load or store. An index array has one row for each lane."""

    __slots__ = ("_elements", "_memory", "_start", "_wave")

    def __init__(self, wave: WaveState, memory: Memory, elements: np.ndarray, start: int = 0) -> None:
        self._wave, self._memory, self._elements, self._start = wave, memory, elements, start

    def __repr__(self) -> str:
        return f"<Pointer to element {self._start} of {self._memory.name}, as {self.dtype}>"

    @property
    def dtype(self) -> np.dtype:
        return self._elements.dtype

    def __add__(self, offset: Any) -> "Pointer":
        try:
            return Pointer(self._wave, self._memory, self._elements, self._start + operator.index(offset))
        except TypeError:
            raise Error(
                f"A pointer moves by one integer, not by {offset!r:.60}. For one in each lane, write p[offsets]."
            ) from None

    __radd__ = __add__
    __array_ufunc__ = None  # so that NumPy's integers defer to __radd__
    __iter__ = None  # it has no end

    def __sub__(self, offset: Any) -> "Pointer":
        return self + -offset

    def __getitem__(self, offsets: Any) -> Any:
        if isinstance(offsets, slice) and offsets.stop is None and offsets.step is None:  # p[8:] is C's &p[8]
            return self + (offsets.start or 0)
        return self.load(offsets)

    def __setitem__(self, offsets: Any, values: Any) -> None:
        self.store(offsets, values)

    def view(self, format: Any) -> "Pointer":
        """The same address as a pointer to another format or dtype, like a reinterpret_cast."""
        dtype, memory = dtype_of(format), self._memory
        if _is_below_a_byte(dtype) or _is_below_a_byte(self.dtype):
            raise Error(f"{self.dtype} cannot be viewed as {dtype}: elements below a byte are not stored packed here.")
        if memory.writable and dtype.itemsize < memory.data.itemsize:
            raise Error(f"{memory.name} is {memory.data.dtype}, which is wider than {dtype}. Pass it in as {dtype}.")
        start, misaligned = divmod(self._start * self.dtype.itemsize, dtype.itemsize)
        if misaligned:
            raise Error(f"{self} is not aligned to the {dtype.itemsize} bytes of {dtype}. Move it to a multiple.")
        count = memory.data.nbytes // dtype.itemsize
        whole = memory.data.view(np.uint8)[: count * dtype.itemsize]
        return Pointer(self._wave, memory, whole.view(dtype), start)

    def load(self, offsets: Any, *, width: int | None = None, mask: Any = None, other: Any = None) -> Any:
        """The elements at `offsets` [lanes, ...] or, with `width`, that many from each offset on, in a new last axis.

        Where `mask` is false nothing is read, and the result is `other`; with no `other` it counts as unwritten.
        """
        is_uniform = np.ndim(offsets) == 0 and mask is None
        pattern, origin, active = self._lane_pattern(offsets, width, mask)
        values = np.zeros(pattern.shape, self.dtype)
        if other is not None:
            values[...] = self._values(other, "other")
        self._read(pattern, origin, values)
        leaves_gaps = mask is not None and other is None and pattern.active is not None
        if leaves_gaps and self._wave.checked:
            return Registers(values, self._wave, Origin("masked load with no other=", here()), active.copy())
        return values[0] if is_uniform else values

    def store(self, offsets: Any, values: Any, *, mask: Any = None) -> None:
        """Store where `mask` is true. If `values` has one axis more than `offsets` [lanes, ...], it holds vectors."""
        array = self._values(values_of(values), "values")
        if np.ndim(offsets) == array.ndim == 0 and mask is None:
            mask = np.arange(self._wave.lanes) == 0  # all lanes agree, so one can speak for them
        width = array.shape[-1] if array.ndim > max(1, np.ndim(offsets)) else None
        pattern, origin, _ = self._lane_pattern(offsets, width, mask)
        array = _by_lane(array, pattern.shape, "values")
        _require_written(values, array, pattern.active)
        self._write(pattern, origin, array)

    def load_fragment(self, frag: Fragment, ldm: int, layout: str | None) -> None:
        self._read(self._fragment_pattern(frag, ldm, layout, storing=False), 0, frag.raw)

    def store_fragment(self, frag: Fragment, ldm: int, layout: str | None) -> None:
        self._write(self._fragment_pattern(frag, ldm, layout, storing=True), 0, frag.raw)

    def _fragment_pattern(self, frag: Fragment, ldm: int, layout: str | None, storing: bool) -> Pattern:
        kind, wave = frag.type, self._wave
        if frag.raw.dtype != self._elements.dtype:
            raise Error(
                f"{self._memory.name} holds {self.dtype} here, but the fragment is {kind}. "
                f"Pass an array of that format, or reinterpret the pointer with .view({kind.format.name!r})."
            )
        if kind.target != wave.target or kind.layout.lanes != wave.lanes or wave.active is not None:
            running = wave.lanes if wave.active is None else wave.active.sum()
            raise Error(
                f"The fragment is {kind}, for {kind.layout.lanes} lanes, but this wave has {running} on {wave.target}. "
                "Declare it with wave.fragment, and launch whole waves."
            )
        return fragment_pattern(kind, ldm if type(ldm) is int else whole_number("ldm", ldm, 0), layout, storing)

    def _lane_pattern(self, offsets: Any, width: int | None, mask: Any) -> tuple[Pattern, int, Any]:
        """The pattern, the offset from which it counts, and the mask of what takes part (None for all)."""
        wave, array = self._wave, as_array(values_of(offsets), "offsets")
        if array.dtype.kind not in "iu" or isinstance(offsets, tuple) or not array.size:
            raise Error(
                f"The offsets are {offsets!r:.60}, but must be integers: one, or an array [lanes, ...]. "
                "Memory is flat, so write p[row * stride + column]."
            )
        array = _by_lane(array.astype(np.int64, copy=False), (wave.lanes, *array.shape[1:]), "offsets")
        if width is not None:
            array = array[..., None] + np.arange(whole_number("width", width, 1, MAX_WIDTH))
        active = None
        if mask is not None:
            flags = as_array(mask, "mask")
            if flags.dtype != bool:
                raise Error(f"mask has dtype {flags.dtype}, but must be bool. Write a comparison.")
            active = _by_lane(flags, array.shape, "mask")
        if wave.active is not None:
            existing = _by_lane(wave.active, array.shape, "mask")
            active = existing if active is None else active & existing
        _require_written(offsets, array, active)
        return *lane_pattern(array, active), active

    def _values(self, values: Any, name: str) -> np.ndarray:
        """A Python number takes the pointer's type. An array must have it already."""
        format = format_of(self.dtype)
        if format and format.is_float and type(values) in (int, float):
            return cast(values, format)
        if type(values) is int or (type(values) is float and self.dtype.kind == "c"):
            return np.array(values, self.dtype)
        array = as_array(values, name)
        if array.dtype != self.dtype:
            raise Error(
                f"{name} has dtype {array.dtype}, but {self._memory.name} holds {self.dtype} here. "
                "Convert with emu.cast or .astype, or reinterpret the pointer with .view."
            )
        return array

    def _read(self, pattern: Pattern, origin: int, into: np.ndarray) -> None:
        pattern, first = self._admit(pattern, origin, writing=False)
        taking_part = ... if pattern.active is None else pattern.active
        into[taking_part] = self._elements[first:][pattern.offsets]

    def _write(self, pattern: Pattern, origin: int, values: np.ndarray) -> None:
        if not self._memory.writable:
            name = self._memory.name
            raise Error(f"{name} is read-only. Launch with workgroup.output({name}) or workgroup.inout({name}).")
        pattern, first = self._admit(pattern, origin, writing=True)
        self._elements[first:][pattern.offsets] = values if pattern.active is None else values[pattern.active]

    def _admit(self, pattern: Pattern, origin: int, writing: bool) -> tuple[Pattern, int]:
        """Check and log an access. Gives the part of it that is in bounds, and its lowest element."""
        wave, memory, first = self._wave, self._memory, self._start + origin + pattern.low
        is_inside = 0 <= first <= len(self._elements) - pattern.span
        if pattern.span and not is_inside:
            pattern = self._clipped(pattern, first, writing)
            first += pattern.low
        if not memory.writable:
            return pattern, first
        if writing:
            wave.polls.clear()
        else:
            self._count_poll(pattern, first)
        if memory.watched and pattern.span:
            size = self._elements.itemsize // memory.data.itemsize
            access = Access(wave.who, wave.phase, here(), writing, pattern, first * size, size)
            memory.record(access)
            if writing and pattern.contested is not None:
                self._report_lanes(access, pattern.contested)
        return pattern, first

    def _count_poll(self, pattern: Pattern, first: int) -> None:
        polls, load = self._wave.polls, (self._memory, pattern, first)
        polls[load] = polls.get(load, 0) + 1
        if polls[load] > MAX_POLLS:
            raise Error(
                f"The wave has loaded the same elements of {self._memory.name} {MAX_POLLS} times. Waves take turns "
                "only at barriers, so it would wait for ever. Use a barrier instead of a flag."
            )

    def _clipped(self, pattern: Pattern, first: int, writing: bool) -> Pattern:
        """Report what is out of bounds, and give the rest, so that the kernel can go on."""
        memory, touched = self._memory, first + pattern.offsets
        outside = (touched < 0) | (touched >= len(self._elements))
        cells = np.unique(touched[outside] * self.dtype.itemsize // memory.data.itemsize)
        event = self._wave.who.event("store" if writing else "load", lines_of(here()), pattern.lanes[outside.ravel()])
        message = f"{memory.describe(cells)} is out of range: its size is {len(memory.data)}. Check offsets and masks."
        self._wave.report(
            Fault(kind="out-of-bounds", message=message, events=(event,), memory=memory.name, address=int(cells[0]))
        )
        return pattern.keeping(~outside)

    def _report_lanes(self, access: Access, offset: int) -> None:
        memory, pattern, cell = self._memory, access.pattern, access.first + offset * access.size
        event = access.who.event("store", lines_of(access.site), pattern.lanes[pattern.offsets.ravel() == offset])
        message = f"{memory.place(cell)} is written by several lanes at once. Mask all but one of them."
        self._wave.report(
            Fault(kind=memory.double_write, message=message, events=(event,), memory=memory.name, address=cell)
        )


def dtype_of(format: Any) -> np.dtype:
    """A format's dtype. NumPy's own integer types, such as uint32 for whole words, stand for themselves."""
    if (isinstance(format, type) and issubclass(format, np.integer)) or isinstance(format, np.dtype):
        return np.dtype(format)
    return get_format(format).dtype


def _is_below_a_byte(dtype: np.dtype) -> bool:
    format = format_of(dtype)
    return format is not None and format.bits < 8


def _require_written(given: Any, spread: np.ndarray, active: np.ndarray | None) -> None:
    """Registers need values only in the lanes that take part. `spread` is `given` in the shape of the access."""
    if isinstance(given, Registers):
        written = _by_lane(given.written, spread.shape, "values")
        Registers(spread, given.wave, given.origin, written).read(active)


def _by_lane(array: np.ndarray, shape: tuple[int, ...], name: str) -> np.ndarray:
    """Broadcast, lining the axes up from the first, which is the lane."""
    if array.shape == shape:
        return array
    try:
        return np.broadcast_to(array.reshape(array.shape + (1,) * (len(shape) - array.ndim)), shape)
    except ValueError:
        raise Error(f"{name} has shape {array.shape}, but must fit {shape}, whose first axis is the lane.") from None
