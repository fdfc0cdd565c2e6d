"""Moving elements between two blocks of memory by a table, such as from registers into a matrix.

`Transfer([0, 16], [64, 80], bits=16, size=2)` takes two 16-bit fields from the start of the source, and writes them at
bytes 8 and 10 of the destination. They are neighbours on both sides, so it runs as one move of four bytes.
"""

import numpy as np

from emu.compiled.compiler import inlined, subroutine
from emu.compiled.pointers import Record, accessor, copy_bytes, int32s, int64s, new, read, record, write

WIDEST_MOVE = 32  # bytes


@record
class TransferPlan:
    count: int
    sources: int  # the address of int32 offsets: in bytes for plain moves, and in bits for fields
    destinations: int  # likewise, always in bytes
    is_dense: int  # the destinations follow each other from 0, so they need not be looked up
    size: int  # bytes written by each move
    field_bits: int  # 0 for plain moves, which use nothing below
    shift: int  # to the left; negative to the right
    keep: int  # a mask of the bits that stay
    flips: int  # the address of an int64 for each field, of the bits to invert


transfer_at = accessor(TransferPlan)


class Transfer:
    """Offsets count bits. A field is shifted, masked with `keep` and XORed with its flip, and fills `size` bytes."""

    def __init__(
        self,
        sources: np.ndarray,
        destinations: np.ndarray,
        *,
        bits: int,
        size: int,
        shift: int = 0,
        keep: int = -1,
        flips: np.ndarray | None = None,
    ) -> None:
        sources, destinations = np.ravel(sources), np.ravel(destinations) // 8
        flips = np.zeros(len(sources), np.int64) if flips is None else np.ravel(flips)
        if bits == 8 * size and not shift and keep == -1 and not flips.any():
            sources, destinations, size = _merged(sources // 8, destinations, size)
            bits = 0
        self._tables = sources.astype(np.int32), destinations.astype(np.int32), flips.astype(np.int64)
        addresses = dict(zip(("sources", "destinations", "flips"), (x.ctypes.data for x in self._tables), strict=True))
        self._plan = new(
            TransferPlan, count=len(sources), size=size, field_bits=bits, shift=shift, keep=keep, **addresses
        )
        self._plan["is_dense"] = np.array_equal(destinations, size * np.arange(len(sources)))
        self.address: int = self._plan.ctypes.data


def _merged(sources: np.ndarray, destinations: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray, int]:
    """The same moves, as wide as neighbours that stay together allow."""
    order = np.argsort(destinations)
    sources, destinations = sources[order], destinations[order]
    while size < WIDEST_MOVE and len(sources) % 2 == 0:
        if any((offsets[1::2] != offsets[::2] + size).any() for offsets in (sources, destinations)):
            break
        sources, destinations, size = sources[::2], destinations[::2], 2 * size
    return sources, destinations, size


@inlined
def _move_each(plan: Record, destination: int, source: int, size: int) -> None:
    sources, destinations = int32s(plan.sources), int32s(plan.destinations)
    if plan.is_dense:
        for at in range(plan.count):
            copy_bytes(destination + at * size, source + sources[at], size)
    else:
        for at in range(plan.count):
            copy_bytes(destination + destinations[at], source + sources[at], size)


@inlined
def _field(source: int, offset: int, bits: int) -> int:
    """A field is whole bytes, or lies within two."""
    address, skipped = source + (offset >> 3), offset & 7
    if bits >= 8:
        return read(address, bits >> 3)
    return read(address, 2 if skipped + bits > 8 else 1) >> skipped & ((1 << bits) - 1)


@subroutine
def transfer(plan_address: int, destination: int, source: int) -> None:
    plan = transfer_at(plan_address, 0)
    if plan.field_bits:
        for at in range(plan.count):
            value = _field(source, int32s(plan.sources)[at], plan.field_bits)
            value = value << plan.shift if plan.shift >= 0 else value >> -plan.shift
            write(destination + int32s(plan.destinations)[at], plan.size, value & plan.keep ^ int64s(plan.flips)[at])
    # Each size is spelt out, so that its loop is compiled with a constant.
    elif plan.size == 1:
        _move_each(plan, destination, source, 1)
    elif plan.size == 2:
        _move_each(plan, destination, source, 2)
    elif plan.size == 4:
        _move_each(plan, destination, source, 4)
    elif plan.size == 8:
        _move_each(plan, destination, source, 8)
    elif plan.size == 16:
        _move_each(plan, destination, source, 16)
    else:
        _move_each(plan, destination, source, WIDEST_MOVE)
