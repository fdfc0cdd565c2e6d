"""The arrays that a kernel may reach, and the addresses that it knows them by.

A view stands for its whole allocation, and each allocation gets a region of the address space to itself. An overrun
therefore never lands in a neighbour, wherever the host happened to put the two.
"""

import bisect
import ctypes
import sys
import threading
from collections import OrderedDict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from emu.errors import Error
from emu.machine.bytecode import codes
from emu.workgroup.checker.memory import Writable

LARGEST_ALLOCATION = 2 * codes.MARGIN
MOST_ARRAYS = codes.MOST_REGIONS - codes.FIRST_ARRAY


class HostView(NamedTuple):
    """An array or a tensor, by its addresses on the host."""

    name: str
    first: int  # of its first element
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # in bytes
    itemsize: int
    low: int  # the bounds of its allocation
    high: int
    is_writable: bool
    owner: Any  # keeps the memory alive
    must_write: Any = None  # of an output: True, or a mask of elements


def is_array(given: Any) -> bool:
    return isinstance(given, np.ndarray | Writable) or hasattr(given, "__dlpack__")


def host_view(name: str, given: Any) -> HostView:
    if isinstance(given, Writable):
        return _declared(host_view(name, given.array), given)
    if _is_tensor(given):
        return _tensor_view(name, given)
    if not is_array(given):
        raise Error(f"{name} is a {type(given).__name__}, but must be a NumPy array or a CPU tensor.")
    try:
        array = given if isinstance(given, np.ndarray) else np.from_dlpack(given)
    except (BufferError, RuntimeError, TypeError, ValueError) as problem:
        raise Error(f"{name} is a {type(given).__name__} whose memory cannot be shared: {problem}") from None
    if array.dtype.hasobject or not array.dtype.isnative:
        raise Error(f"{name} has dtype {array.dtype}, but a kernel needs plain numbers in this machine's byte order.")
    low, high = _allocation_of(array)
    layout = array.ctypes.data, array.shape, array.strides, array.itemsize
    return HostView(name, *layout, low, high, array.flags.writeable, array)


def _is_tensor(given: Any) -> bool:
    return "torch" in sys.modules and isinstance(given, sys.modules["torch"].Tensor)


def _tensor_view(name: str, tensor: Any) -> HostView:
    try:
        storage = tensor.untyped_storage()
        low, size = storage.data_ptr(), tensor.element_size()
    except RuntimeError as problem:
        raise Error(f"{name} is a tensor with no plain memory: {problem}") from None
    if storage.device.type != "cpu":
        raise Error(f"{name} is on {storage.device}, but the kernel runs on the processor. Pass its .cpu().")
    strides = tuple(size * stride for stride in tensor.stride())
    first = low + size * tensor.storage_offset()
    return HostView(name, first, tuple(tensor.shape), strides, size, low, low + storage.nbytes(), True, storage)


def _allocation_of(array: np.ndarray) -> tuple[int, int]:
    root: Any = array
    owner: Any = array
    while owner is not None and not _is_tensor(owner):
        if isinstance(owner, np.ndarray):
            root = owner
        owner = getattr(owner, "base", None)
    if owner is not None:
        storage = owner.untyped_storage()
        return storage.data_ptr(), storage.data_ptr() + storage.nbytes()
    return np.lib.array_utils.byte_bounds(root) if root.size else (array.ctypes.data, array.ctypes.data)


def _declared(view: HostView, declaration: Writable) -> HostView:
    if not view.is_writable:
        raise Error(f"{view.name} is read-only, so the kernel cannot write it. Pass a copy.")
    if not declaration.is_output:
        return view
    try:
        return view._replace(must_write=np.broadcast_to(np.asarray(declaration.where, bool), view.shape))
    except ValueError:
        shape = np.shape(declaration.where)
        raise Error(f"where has shape {shape}, which does not fit {view.name}, of shape {view.shape}.") from None


@dataclass(eq=False)
class Allocation:
    name: str
    host: int
    size: int
    is_writable: bool
    views: list[HostView] = field(default_factory=list)
    region: int | None = None  # without one, it is reached only by its host address
    saved: np.ndarray | None = None  # its contents before the launch, once the kernel is known to write it

    @property
    def start(self) -> int:
        return self.host if self.region is None else codes.start_of(self.region)

    @property
    def contents(self) -> np.ndarray:
        if not self.size:
            return np.zeros(0, np.uint8)
        return np.ctypeslib.as_array(ctypes.cast(self.host, ctypes.POINTER(ctypes.c_uint8)), (self.size,))

    @property
    def outputs(self) -> list[HostView]:
        return [view for view in self.views if view.must_write is not None and 0 not in view.shape]

    def by_element(self, view: HostView, per_byte: np.ndarray) -> np.ndarray:
        """From one byte for each of the allocation's, a view [*shape, byte of the element]."""
        shape, strides = (*view.shape, view.itemsize), (*view.strides, 1)
        return np.ndarray(shape, per_byte.dtype, per_byte, view.first - self.host, strides)


_regions: OrderedDict[int, int] = OrderedDict()  # by host address, with the one used last at the end
_regions_lock = threading.Lock()


def _region_for(host: int) -> int:
    """An allocation keeps its address from launch to launch, so that one kernel can leave a pointer for the next."""
    with _regions_lock:
        if host not in _regions:
            is_full = len(_regions) == MOST_ARRAYS
            _regions[host] = _regions.popitem(last=False)[1] if is_full else codes.FIRST_ARRAY + len(_regions)
        _regions.move_to_end(host)
        return _regions[host]


class AddressSpace:
    def __init__(self, arguments: Iterable[HostView], others: Iterable[HostView]) -> None:
        """The arguments get addresses. The others are reached by those that they have on the host, or once had here."""
        arguments = list(arguments)
        self.arrays = list(_allocations([*arguments, *others]))
        self._hosts = [each.host for each in self.arrays]
        self.fixed: list[Allocation] = []
        addressed = {self._holding(view): None for view in arguments}
        if len(addressed) > MOST_ARRAYS:
            raise Error(f"The arguments name {len(addressed)} arrays, past wavemu's limit of {MOST_ARRAYS}.")
        for allocation in addressed:
            allocation.region = _region_for(allocation.host)
        for allocation in self.arrays:
            if allocation.region is None:
                allocation.region = _regions.get(allocation.host)

    def _holding(self, view: HostView) -> Allocation:
        return self.arrays[bisect.bisect_right(self._hosts, view.low) - 1]

    def address_of(self, view: HostView) -> int:
        allocation = self._holding(view)
        return allocation.start + view.first - allocation.host

    def add(self, name: str, data: np.ndarray, region: int, *, is_writable: bool) -> None:
        """Memory of the program's own, at the place that its code expects."""
        view = host_view(name, data)
        self.fixed.append(Allocation(name, view.first, data.nbytes, is_writable, [view], region))

    def __iter__(self) -> Iterator[Allocation]:
        return iter([*self.fixed, *self.arrays])

    def near(self, address: int) -> tuple[Allocation, int] | None:
        """The allocation that an address lies in or has strayed from, and the offset from its start."""
        region = codes.region_of(address)
        for each in self:
            if each.region == region:
                return each, address - each.start
            if each.host <= address <= each.host + each.size:
                return each, address - each.host
        return None

    def restore(self) -> None:
        for each in self:
            if each.saved is not None:
                each.contents[:] = each.saved


def _allocations(views: list[HostView]) -> Iterator[Allocation]:
    """In the order of their addresses. Views that share bytes have one between them."""
    merged: list[Allocation] = []
    for view in sorted(views, key=lambda view: view.low):
        if not merged or (view.low > merged[-1].host and view.low >= merged[-1].host + merged[-1].size):
            merged.append(Allocation(view.name, view.low, 0, False))
        last = merged[-1]
        last.size = max(last.size, view.high - last.host)
        last.is_writable |= view.is_writable
        last.views.append(view)
    for each in merged:
        if each.size > LARGEST_ALLOCATION:
            raise Error(f"{each.name} has {each.size:,} bytes, past wavemu's limit of {LARGEST_ALLOCATION:,}.")
        yield each
