"""Lane maps: which element of a matrix each slot of each lane holds."""

from collections.abc import Callable
from functools import cached_property, lru_cache
from typing import Any, Self

import numpy as np

from emu.compiled.deferred import moves
from emu.errors import Error, whole_number
from emu.evidence import CUSTOM, Evidence

Formula = Callable[[np.ndarray, np.ndarray], tuple[Any, ...]]
AXES = ("block", "row", "column")
FEW_TILES = 64  # for which merging moves would cost more than it saves


class Layout:
    """A table from (lane, slot) to (block, row, column), with -1 in unused slots.

    It runs from slot to element because that way it is always a function: several lanes may hold copies of one element.
    """

    lanes: int
    slots: int

    def __init__(self, table: Any, evidence: Evidence = CUSTOM) -> None:
        """`table` is [lanes, slots, 3], or [lanes, slots, 2] for (row, column) in a single block."""
        array = np.array(table)
        if array.ndim != 3 or array.shape[2] not in (2, 3) or array.dtype.kind not in "iu" or not array.size:
            raise Error(
                f"A lane map must be integers [lanes, slots, 3] for (block, row, column), or [lanes, slots, 2], "
                f"but this is {array.dtype} of shape {array.shape}."
            )
        self._define(array.shape[0], array.shape[1], lambda lane, slot: tuple(np.moveaxis(array, 2, 0)), evidence)

    def _define(self, lanes: int, slots: int, formula: Formula, evidence: Evidence) -> None:
        self.lanes, self.slots, self._formula, self.evidence = lanes, slots, formula, evidence

    @classmethod
    def from_formula(cls, lanes: int, slots: int, formula: Formula, evidence: Evidence = CUSTOM) -> Self:
        """`formula(lane, slot)` takes arrays and gives (row, column) or (block, row, column), negative where unused."""
        layout = cls.__new__(cls)
        layout._define(lanes, slots, formula, evidence)
        return layout

    @classmethod
    def from_bits(cls, *, lane: str, slot: str, evidence: Evidence = CUSTOM) -> Self:
        """Name the index bit that each bit of lane and slot feeds, from bit 0 up.

        lane="r0 r1 c1", slot="c0" is a 4x4 matrix in which lane 5 holds row 1, columns 2 and 3. `b` is the block, and
        `.` feeds nothing, so it makes copies.
        """

        def formula(lanes: np.ndarray, slots: np.ndarray) -> tuple[Any, ...]:
            index: dict[str, Any] = {"b": 0, "r": 0, "c": 0}
            for number, names in ((lanes, lane), (slots, slot)):
                for bit, name in enumerate(names.split()):
                    if name != ".":
                        axis, place = name[0], int(name[1:])
                        index[axis] = index[axis] ^ (((number >> bit) & 1) << place)
            return tuple(index.values())

        for name in (lane + " " + slot).split():
            if name != "." and not (name[0] in "brc" and name[1:].isdecimal()):
                raise Error(f"{name!r} is no index bit. Write b, r or c and a bit number, such as r2, or '.' for none.")
        return cls.from_formula(1 << len(lane.split()), 1 << len(slot.split()), formula, evidence)

    def graded(self, evidence: Evidence) -> "Layout":
        return Layout.from_formula(self.lanes, self.slots, self._formula, evidence)

    def __reduce__(self) -> tuple[Any, ...]:
        return Layout, (self.table, self.evidence)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Layout) and np.array_equal(self.table, other.table)

    def __hash__(self) -> int:
        return hash((self.lanes, self.slots))

    def __repr__(self) -> str:
        return f"<Layout of {self.lanes} lanes x {self.slots} slots, {self.evidence}>"

    @cached_property
    def table(self) -> np.ndarray:
        lane, slot = np.indices((self.lanes, self.slots))
        columns = (0, *self._formula(lane, slot))[-3:]  # block 0, unless the formula gives one
        table = np.stack([np.broadcast_to(column, lane.shape) for column in columns], axis=-1).astype(np.int64)
        table[(table < 0).any(axis=-1)] = -1
        table.flags.writeable = False
        return table

    @cached_property
    def used(self) -> np.ndarray:
        """bool [lanes, slots]"""
        return np.asarray(self.table[..., 0] >= 0)

    @cached_property
    def shape(self) -> tuple[int, int, int]:
        """(blocks, rows, columns) of the smallest matrix that holds every element named."""
        blocks, rows, columns = (self.table.max(axis=(0, 1)) + 1).tolist()
        return blocks, rows, columns

    def locate(self, row: int, column: int, block: int = 0) -> list[tuple[int, int]]:
        """Every (lane, slot) that holds this element."""
        given = zip(AXES, (block, row, column), self.shape, strict=True)
        element = [whole_number(f"The {axis}", index, 0, size - 1) for axis, index, size in given]
        return [(lane, slot) for lane, slot in np.argwhere((self.table == element).all(axis=-1)).tolist()]

    @cached_property
    def elements(self) -> np.ndarray:
        """For each slot, flattened, the row-major number of its element; 0 where unused."""
        return np.ravel_multi_index(tuple(np.maximum(self.table, 0).reshape(-1, 3).T), self.shape).astype(np.uint32)

    @cached_property
    def places(self) -> np.ndarray:
        """For each element, row-major, lane * slots + slot of its first copy."""
        used = np.flatnonzero(self.used)
        held, first = np.unique(self.elements[used], return_index=True)
        missing = np.setdiff1d(np.arange(np.prod(self.shape)), held)
        if missing.size:
            block, row, column = np.unravel_index(missing[0], self.shape)
            raise Error(f"The lane map has a hole: no slot holds row {row}, column {column} of block {block}.")
        return used[first].astype(np.uint32)

    @cached_property
    def copies(self) -> tuple[np.ndarray, np.ndarray]:
        """As lane * slots + slot: the slots that repeat an element, and for each the slot that holds it first."""
        used = np.flatnonzero(self.used).astype(np.uint32)
        first = self.places[self.elements[used]]
        return used[used != first], first[used != first]

    @cached_property
    def _unused(self) -> np.ndarray:
        return np.flatnonzero(~self.used)

    def spread(self, matrices: np.ndarray) -> np.ndarray:
        """Bits [tiles, elements] to bits [tiles, lanes * slots], with zero in unused slots."""
        slots = _gathered(matrices, self.elements)
        if len(self._unused):
            slots[:, self._unused] = 0
        return slots

    def collect(self, slots: np.ndarray, name: str, advice: str) -> np.ndarray:
        """The inverse of `spread`. Copies that disagree have no defined result, so they are refused."""
        copies, originals = self.copies
        if len(copies) and (found := moves.first_difference(slots, copies, originals)) >= 0:
            tile, copy = divmod(found, len(copies))
            (lane, slot), (twin, twin_slot) = (divmod(int(at[copy]), self.slots) for at in (copies, originals))
            in_tile = f"in tile {tile}, " if len(slots) > 1 else ""
            raise Error(
                f"{name}: {in_tile}lane {lane} (slot {slot}) differs from "
                f"lane {twin} (slot {twin_slot}), but the hardware needs the same bits in both. {advice}"
            )
        return _gathered(slots, self.places)


@lru_cache(maxsize=256)
def _merged(places: bytes, itemsize: int, length: int) -> tuple[np.ndarray, np.dtype]:
    """The same moves in the widest words that hold only neighbours that stay together."""
    merged = np.frombuffer(places, np.uint32).copy()
    while itemsize < 8 and len(merged) % 2 == length % 2 == 0:
        if (merged[::2] % 2).any() or (merged[1::2] != merged[::2] + 1).any():
            break
        merged, itemsize, length = merged[::2] // 2, 2 * itemsize, length // 2
    return merged, np.dtype(f"u{itemsize}")


def _gathered(source: np.ndarray, places: np.ndarray) -> np.ndarray:
    """source[:, places]"""
    dtype = source.dtype
    if len(source) > FEW_TILES:
        places, word = _merged(places.tobytes(), source.itemsize, source.shape[1])
        source = source.view(word)
    result = np.empty((len(source), len(places)), source.dtype)
    moves.gather(source, places, result)
    return result if dtype is source.dtype else result.view(dtype)
