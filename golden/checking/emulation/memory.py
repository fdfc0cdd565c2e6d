"""An argument as it lies in memory, which is what a kernel with a wrong stride or origin reads from.

`buffer[:, 8:24]` of a 4 x 32 buffer has the origin 8 and the strides (32, 1), in a memory of 128 elements.
"""

from typing import Any, NamedTuple, Self

import numpy as np

from emu.internal import as_array


class Addressing(NamedTuple):
    """In elements. An axis along which the argument is broadcast has a stride of 0."""

    origins: np.ndarray  # one for each item of the batch
    row_stride: int
    column_stride: int

    @property
    def runs_along_rows(self) -> bool:
        """Whether a row's elements lie closer together than a column's."""
        return 0 < abs(self.column_stride) <= (abs(self.row_stride) or np.inf)

    def __call__(self, item: np.ndarray, row: np.ndarray, column: np.ndarray) -> np.ndarray:
        address = self.origins[item] if self.origins.any() else np.zeros((1, 1, 1), np.int64)
        if self.row_stride:
            address = address + row * np.int64(self.row_stride)
        if self.column_stride:
            address = address + column * np.int64(self.column_stride)
        return address


class StoredArray(NamedTuple):
    memory: np.ndarray  # the whole allocation, in one axis
    addressing: Addressing
    shape: tuple[int, ...]  # items, rows and columns

    @classmethod
    def of(cls, array: np.ndarray, given: Any = None, batch: tuple[int, ...] = ()) -> Self:
        """`array` is a kernel's own. `given` is the user's, which may be a view that knows its allocation."""
        view = None if given is None else as_array(given)
        if view is None or view.shape[-2:] != array.shape[1:] or view.itemsize != array.itemsize:
            given, view, batch = None, array, array.shape[:1]
        memory, origin, strides = _in_storage(given) if hasattr(given, "untyped_storage") else _in_base(view)
        strides = [stride if size > 1 else 0 for stride, size in zip(strides, view.shape, strict=True)]
        origins = origin + np.tensordot(np.array(strides[:-2], np.int64), np.indices(view.shape[:-2]), 1)
        addressing = Addressing(np.broadcast_to(origins, batch or (1,)).ravel(), *strides[-2:])
        return cls(memory.view(array.dtype), addressing, array.shape)

    def load(self, addresses: np.ndarray) -> np.ndarray:
        """With zero bits outside the allocation, about which nothing is known."""
        values = self.memory.take(addresses, mode="clip")
        values[(addresses < 0) | (addresses >= len(self.memory))] = 0
        return np.asarray(values)


def _in_storage(tensor: Any) -> tuple[np.ndarray, int, list[int]]:
    """The allocation of a PyTorch tensor, and its origin and strides there."""
    length = tensor.untyped_storage().nbytes() // tensor.element_size()
    return as_array(tensor.as_strided((length,), (1,), 0)), tensor.storage_offset(), list(tensor.stride())


def _in_base(view: np.ndarray) -> tuple[np.ndarray, int, list[int]]:
    """The same for a NumPy array."""
    base, owner = None, view
    while owner is not None:
        if isinstance(owner, np.ndarray) and owner.flags.forc:
            base = owner
        owner = getattr(owner, "base", None)  # type: ignore[assignment]
    size = view.itemsize
    if base is None or any(stride % size for stride in view.strides):
        return _in_base(view.copy())
    offset = view.ctypes.data - base.ctypes.data
    raw = np.asarray(base).ravel("K").view(np.uint8)[offset % size :]
    return raw[: len(raw) // size * size].view(view.dtype), offset // size, [each // size for each in view.strides]
