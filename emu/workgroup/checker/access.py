"""One load or store by one wave: which elements its lanes touch.

If four lanes load the elements 100, 102, 104 and 106, the `Pattern` is 0, 2, 4, 6, and the `Access` is that pattern at
100. Memories count in cells, and shared memory's are bytes: as f16, each of those elements covers two cells.
"""

import sys
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from emu.faults.events import WaveId
from emu.fragments import FragmentType, checked_addresses
from emu.workgroup.checker.source import Site


class Pattern:
    """The offsets of an access from its lowest one. Kernels repeat a few patterns at many addresses."""

    def __init__(self, offsets: np.ndarray, active: np.ndarray | None = None, has_copies: bool = False) -> None:
        """Both arrays are [lanes, ...]. With `has_copies`, lanes are meant to share elements."""
        self.shape, self.has_copies = offsets.shape, has_copies
        self.active = None if active is None or active.all() else active
        touched = offsets if self.active is None else offsets[self.active]
        self.low = int(touched.min()) if touched.size else 0
        self.offsets = touched - self.low
        self.span = int(self.offsets.max(initial=-1)) + 1
        self._footprints: dict[int, int] = {}

    @cached_property
    def lanes(self) -> np.ndarray:
        """The lane of each of `offsets`, flattened."""
        return np.nonzero(np.ones(self.shape, bool) if self.active is None else self.active)[0]

    @cached_property
    def contested(self) -> int | None:
        """The lowest offset that two lanes name."""
        if self.has_copies:
            return None
        order = np.argsort(self.offsets, axis=None, kind="stable")
        offsets, lanes = self.offsets.ravel()[order], self.lanes[order]
        repeats_another_lane = (offsets[1:] == offsets[:-1]) & (lanes[1:] != lanes[:-1])
        shared = offsets[1:][repeats_another_lane]
        return int(shared[0]) if len(shared) else None

    def cells(self, size: int) -> np.ndarray:
        """What is touched, flattened, if each element covers `size` cells."""
        if size == 1:
            return self.offsets.ravel()
        return (self.offsets.reshape(-1, 1) * size + np.arange(size)).ravel()

    def footprint(self, size: int) -> int:
        """The same cells as the bits of an integer."""
        if size not in self._footprints:
            flags = np.zeros(self.span * size, bool)
            flags[self.cells(size)] = True
            self._footprints[size] = int.from_bytes(np.packbits(flags, bitorder="little").tobytes(), "little")
        return self._footprints[size]

    def keeping(self, kept: np.ndarray) -> "Pattern":
        """Only some of `offsets`. The result's `low` counts from this pattern's."""
        offsets, active = np.zeros(self.shape, np.int64), np.zeros(self.shape, bool)
        where = ... if self.active is None else self.active
        offsets[where], active[where] = self.offsets, kept
        return Pattern(offsets, active, self.has_copies)


class Access(NamedTuple):
    who: WaveId
    phase: int  # the barriers that its workgroup had passed
    site: Site
    writing: bool
    pattern: Pattern
    first: int  # the cell of the pattern's lowest offset
    size: int  # cells in an element

    def cells(self) -> np.ndarray:
        return self.first + self.pattern.cells(self.size)

    def lanes(self) -> np.ndarray:
        return np.repeat(self.pattern.lanes, self.size)


@lru_cache(maxsize=4096)
def fragment_pattern(kind: FragmentType, ldm: int, layout: str | None, storing: bool) -> Pattern:
    """Bounds are left to the pointer, so the memory's size is given here as endless."""
    addresses, stride = checked_addresses(kind, sys.maxsize, ldm, layout, storing)
    held = kind.layout.elements[kind.layout.used.ravel()]
    has_copies = len(np.unique(held)) < len(held)
    return Pattern(addresses.major * stride + addresses.minor, addresses.major >= 0, has_copies)


def lane_pattern(offsets: np.ndarray, active: np.ndarray | None) -> tuple[Pattern, int]:
    """The pattern of int64 `offsets`, and the offset from which its `low` counts."""
    origin = int(offsets.flat[0])
    mask = b"" if active is None else active.tobytes()
    return _lane_pattern((offsets - origin).tobytes(), offsets.shape, mask), origin


@lru_cache(maxsize=1024)
def _lane_pattern(offsets: bytes, shape: tuple[int, ...], active: bytes) -> Pattern:
    """The arrays come as bytes, which can be a cache's key."""
    mask = np.frombuffer(active, bool).reshape(shape) if active else None
    return Pattern(np.frombuffer(offsets, np.int64).reshape(shape), mask)
