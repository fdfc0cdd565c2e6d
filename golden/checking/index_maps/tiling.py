"""Maps that cover several waves and several of an instruction's tiles.

Such a map is cut into pieces: one wave's lanes, and as many adjacent slots as one instruction takes. Each piece should
be the hardware's map, moved to some tile. For a 16x8 D in 32 lanes of 4 slots, a 32x16 map may have these:

                 slots 0-3       slots 4-7
    wave 0       tile (0, 0)     tile (0, 1)
    wave 1       tile (1, 0)     tile (1, 1)

Which piece has which tile is the compiler's choice, so it is read from the map. The hardware's map is laid out in the
same way, and the two are then compared as for a single tile.
"""

from collections.abc import Iterator

import numpy as np

from emu import Error
from emu.errors import listing
from golden.checking.index_maps.claims import Claim, of_table
from golden.checking.index_maps.map_faults import AXES, MapComparison
from golden.checking.report import Cause


def is_larger(claim: Claim, hardware: np.ndarray) -> bool:
    """Whether it has more slots in all than one instruction. The same tile over another wave size has not."""
    lanes, slots = hardware.shape[:2]
    return claim.lanes is not None and claim.slots is not None and claim.lanes * claim.slots > lanes * slots


def tiled(name: str, claim: Claim, hardware: np.ndarray) -> np.ndarray:
    """The hardware's table, repeated for each piece of the claim."""
    table, (lanes, slots) = claim.table(), hardware.shape[:2]
    tile, whole = hardware.max(axis=(0, 1)) + 1, table.max(axis=(0, 1)) + 1
    is_whole_pieces = len(table) % lanes == table.shape[1] % slots == 0
    is_whole_tiles = whole[0] == 1 and not (whole % tile).any()
    if not (is_whole_pieces and is_whole_tiles) or copies_in(table[:lanes]) > copies_in(hardware):
        raise Error(
            f"{name} cannot be judged: it has {whole[1]}x{whole[2]} elements in {len(table)} lanes of {table.shape[1]} "
            f"slots, which is no whole number of this instruction's {tile[1]}x{tile[2]} in {lanes} lanes of {slots}. "
            "Check the instruction, or give the map of one tile."
        )
    pieces = table.reshape(-1, lanes, table.shape[1] // slots, slots, 3)
    corners = np.where(pieces < 0, whole - 1, pieces).min(axis=(1, 3))  # [waves, groups of slots, axes]
    numbers = [
        _tile_numbers(corners[..., at], tile[at], whole[at], in_turn=axis == "k") for at, axis in enumerate(AXES[name])
    ]
    origins = (np.stack(numbers, axis=-1) * tile)[:, None, :, None]
    own = hardware[None, :, None]
    return np.where(own < 0, -1, own + origins).reshape(table.shape)


def copies_in(table: np.ndarray) -> int:
    """Of each element that it holds."""
    held = table[table[..., 0] >= 0]
    return len(held) // max(1, len(np.unique(held, axis=0)))


def _tile_numbers(corners: np.ndarray, size: int, extent: int, *, in_turn: bool) -> np.ndarray:
    """Along one axis. Tiles may be interleaved, so they are counted; those of k `in_turn`, as they are summed."""
    distinct, first_seen, numbers = np.unique(corners, return_index=True, return_inverse=True)
    if len(distinct) * size != extent:  # the map is wrong, and the nearest tile shows best how
        return corners // size
    if in_turn:
        numbers = first_seen.argsort().argsort()[numbers]
    return numbers.reshape(corners.shape)


def adjacent_k(name: str, table: np.ndarray) -> int:
    """How many of lane 0's first slots hold adjacent k: Triton's kWidth."""
    step = np.array(AXES[name]) == "k"
    is_adjacent = (table[0] == table[0, 0] + np.arange(table.shape[1])[:, None] * step).all(axis=1)
    return int(np.cumprod(is_adjacent).sum())


def dealt_out(name: str, claim: Claim, hardware: np.ndarray) -> Iterator[Claim]:
    """Triton deals a run of k that is longer than the hardware's to several instructions, a short run to each."""
    if name == "d" or not is_larger(claim, hardware):
        return
    table, slots = claim.table(), hardware.shape[1]
    theirs, ours = adjacent_k(name, table), adjacent_k(name, hardware)
    runs = theirs // ours
    if runs < 2 or theirs % ours or slots % ours or table.shape[1] % (runs * slots):
        return
    dealt = table.reshape(len(table), -1, slots // ours, runs, ours, 3).swapaxes(2, 3).reshape(table.shape)
    reading = f"each {theirs} adjacent k dealt to {runs} instructions, as Triton does for kWidth={theirs}"
    if claim.reading:
        reading = f"{claim.reading}, with {reading}"
    yield of_table(dealt)._replace(reading=reading, is_dealt_out=True)


def require_one_product(found: dict[str, MapComparison]) -> None:
    """Maps of different tensors, or for different numbers of waves, say nothing about each other."""
    sizes: dict[str, dict[str, int]] = {}
    for name, each in found.items():
        own = {"lane": len(each.truth), **dict(zip(AXES[name][1:], each.shape[1:], strict=True))}
        if each.op.sparse:  # A counts only its stored k
            own.pop("k", None)
        for axis, size in own.items():
            sizes.setdefault(axis, {})[name] = size
    for axis, by_name in sizes.items():
        if len(set(by_name.values())) > 1:
            has = listing((f"{size} in {name}" for name, size in by_name.items()), "and")
            raise Error(
                f"The maps cannot be judged together: their {axis} counts are {has}. Give those of one product."
            )


def in_the_wrong_waves(found: dict[str, MapComparison], lanes: int) -> Iterator[Cause]:
    """Each wave must hold the rows of A and the columns of B that its own D needs, and the same k of both."""
    for axis, needs, has in (("row", "d", "a"), ("column", "d", "b"), ("k", "a", "b"), ("k", "b", "a")):
        if needs not in found or has not in found or (axis == "k" and found[has].op.sparse):
            continue
        needed, held = (_held_by_waves(found[name], axis, lanes) for name in (needs, has))
        if (lacking := needed & ~held).any():
            wave, index = np.argwhere(lacking)[0]
            words = f"wave {wave} does not hold {axis} {index}, which it has of {needs.upper()}"
            yield found[has].cause("k-mismatch" if axis == "k" else "permuted", words, int(lacking.sum()))


def _held_by_waves(each: MapComparison, axis: str, lanes: int) -> np.ndarray:
    """bool [waves, the axis]"""
    at = AXES[each.name].index(axis)
    held = np.zeros((len(each.truth) // lanes, each.shape[at]), bool)
    held[each.claim.places[:, 0] // lanes, each.claim.elements[:, at]] = True
    return held
