"""Checking a compiler's index maps against an instruction's lane maps. See docs/checking/index-maps.md.

A map that differs from the hardware's need not be wrong. If A's and B's maps both exchange k 4 and k 8, every product
still meets its partner, and only the order of the sum changes. So each map is first read as a renumbering of each of
its axes, and a renumbering is a fault only if the other operands that have that axis do not share it.
"""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np

from emu import Error, Instruction, Layout, Schedule
from emu.errors import listing, require_choice, whole_number
from golden.checking import wording
from golden.checking.index_maps import tiling
from golden.checking.index_maps.linear import linear_layout
from golden.checking.index_maps.map_faults import AXES, MapComparison
from golden.checking.index_maps.readings import MapReader
from golden.checking.report import Cause, Report
from golden.checking.units import require_instruction

MOST_INSTRUCTIONS = 64  # whose k one map may cover
SHARED = {"k": "ab", "row": "ad", "column": "bd", "block": "abd"}  # the operands that have each axis


def check_layouts(
    op: Instruction,
    a: Any = None,
    b: Any = None,
    d: Any = None,
    *,
    swapped: bool = False,
    b_indexed: str | None = None,
    k: int | None = None,
) -> Report:
    """Whether a kernel that fills and reads registers by these maps gets A times B.

    Each is an `emu.Layout` or its table, a function from (row, column) to (lane, slot) or the other way, the text of a
    CuTe layout, or a Triton linear layout. `swapped` says that the kernel passes B first and A second, `b_indexed` that
    B's map is in "kn" or "nk" order, and `k` that the maps of A and B cover several instructions' k, whose slots follow
    each other in a lane.
    """
    require_instruction(op)
    if b_indexed is not None:
        require_choice("b_indexed", b_indexed, ("kn", "nk"))
    given = {name: each for name, each in zip("abd", (a, b, d), strict=True) if each is not None}
    if not given:
        raise Error("No map was given. Pass at least one of a=, b= and d=.")
    settings = {"count": _instruction_count(op, given, k), "is_count_stated": k is not None, "b_indexed": b_indexed}
    readers = {name: MapReader.of(op, name, swapped, **settings) for name in given}
    found = _best_readings({name: readers[name].readings(each) for name, each in given.items()})
    tables = {name: each.relabelling() for name, each in found.items()}
    renumbered = {axis: _renumbering(axis, tables) for axis in SHARED}
    if all(tables.values()):  # each is a lane map, so what remains is whether they fit each other
        tiling.require_one_product(found)
        _require_both_factors(given, readers)
    causes = []
    for name, each in found.items():
        if each.mismatches and _is_transposed(readers[name], each):
            causes.append(each.cause("transposed", _transposed_words(name, swapped), each.mismatches))
        else:
            causes += _causes(each, tables[name], renumbered, found)
    mismatches = sum(each.mismatches for each in found.values())
    if all(tables.values()) and not causes:
        causes = list(tiling.in_the_wrong_waves(found, op.lanes))
        mismatches += sum(cause.outputs for cause in causes)
    outputs = sum(len(each.held) for each in found.values())
    fields: dict[str, Any] = {"instruction": op, "outputs": outputs, "mismatches": mismatches, "max_ulps": None}
    fields["notes"] = [note for each in found.values() for note in _notes(each, b_indexed)]
    names = listing(map(str.upper, found), "and")
    if causes:
        summary = f"{mismatches:,} of {outputs:,} slots of {names} differ from the hardware's lane maps."
        return Report(ok=False, verdict="mismatch", summary=summary, causes=causes, **fields)
    if not mismatches:
        return Report(ok=True, verdict="exact", summary=f"every slot of {names} is the hardware's.", **fields)
    moved = [axis for axis, table in renumbered.items() if table is not None and (np.diff(table) != 1).any()]
    summary = listing(map(_shared_permutation, moved), "and") + ", so the product is right"
    if "k" in moved:
        schedule = Schedule(k_order=renumbered["k"])
        fields |= {"schedule": schedule, "reproduce": wording.recipe(op, op, schedule, {})}
        summary += ", but floats are summed in another order"
    return Report(ok=True, verdict="reordered", summary=f"{summary}.", **fields)


def _shared_permutation(axis: str) -> str:
    return f"{listing(SHARED[axis].upper(), 'and')} share a permutation of {wording.plural(axis, 2)}"


def _instruction_count(op: Instruction, given: dict[str, Any], k: int | None) -> int:
    """How many instructions' k the maps of A and B cover."""
    if k is not None:
        if whole_number("k", k, op.k, MOST_INSTRUCTIONS * op.k) % op.k:
            raise Error(f"k is {k}, but must be a multiple of the instruction's {op.k}.")
        return k // op.k
    for name, axis in (("a", 2), ("b", 1)):
        layout, operand = given.get(name), op.operands[name]
        if isinstance(layout, Layout) and operand.layout and layout.lanes == operand.layout.lanes:
            count = layout.slots // operand.layout.slots
            depths = layout.shape[2:] if name == "a" else layout.shape[1:]  # B may be indexed either way
            is_one_tile_wide = np.prod(layout.shape) == count * np.prod(operand.layout.shape)
            if 1 < count <= MOST_INSTRUCTIONS and is_one_tile_wide and count * operand.layout.shape[axis] in depths:
                return count
    return 1


def _require_both_factors(given: dict[str, Any], readers: dict[str, MapReader]) -> None:
    """A wider run of k than the hardware's is usual in Triton, and is right or wrong only beside the other factor."""
    for name, other in ("ab", "ba"):
        own = linear_layout(given.get(name))
        if own is None or other in given:
            continue
        width = tiling.adjacent_k(name, Layout(own.table()).table)
        if width > tiling.adjacent_k(name, readers[name].hardware):
            raise Error(
                f"{name} cannot be judged alone: with {width} adjacent k in a lane, it is right only if {other} orders "
                f"k in the same way. Pass {other} too."
            )


def _is_transposed(reader: MapReader, each: MapComparison) -> bool:
    with suppress(Error):  # transposed, it may be no whole number of tiles
        return not reader.compared(each.claim.transposed()).mismatches
    return False


def _best_readings(readings: dict[str, list[MapComparison]]) -> dict[str, MapComparison]:
    """Those that make the most sense. One that makes none never displaces the plainest."""
    best = {name: max(own, key=_sense) for name, own in readings.items()}
    if any(each.claim.is_dealt_out for each in best.values()):  # a compiler deals out both factors or neither
        for name, own in readings.items():
            best[name] = max((each for each in own if each.claim.is_dealt_out), key=_sense, default=best[name])
    return best


def _sense(each: MapComparison) -> tuple[bool, bool, bool, int]:
    """Best is the hardware's own map, then a renumbering of it, then the near one with the most axes right."""
    is_exact = not each.flaws and not each.differing.any()
    is_near = _is_near(each)
    right_axes = int((each.held == each.claim.elements).all(axis=0).sum()) if is_near else 0
    return is_exact, each.relabelling() is not None, is_near, right_axes


def _is_near(each: MapComparison) -> bool:
    """Whether it is a whole map, for this wave size or another, or is right in at least half of its slots."""
    if not each.flaws or each.claim.lanes not in (None, len(each.truth)):
        return True
    if any(flaw.kind == "other-target" for flaw in each.flaws):
        return False
    return bool(2 * each.differing.sum() <= len(each.held))


def _renumbering(axis: str, tables: dict[str, list[np.ndarray] | None]) -> np.ndarray | None:
    """How the kernel renumbers an axis, if every operand that has it is known to do so alike."""
    found = [table[AXES[name].index(axis)] for name in SHARED[axis] if (table := tables.get(name))]
    return found[0] if len(found) == len(SHARED[axis]) and all(np.array_equal(x, found[0]) for x in found) else None


def _causes(
    each: MapComparison,
    tables: list[np.ndarray] | None,
    renumbered: dict[str, np.ndarray | None],
    found: dict[str, MapComparison],
) -> Iterator[Cause]:
    if each.flaws:
        yield from each.flaws
        return
    differs = (each.held != each.claim.elements).any(axis=0)
    axes = [axis for axis, flag in zip(AXES[each.name], differs, strict=True) if flag]
    if tables:  # a renumbering that the other operands share is no fault
        axes = [axis for axis in axes if renumbered[axis] is None]
    if axes == ["k"]:
        words = each.first_difference()
        other = "B" if each.name == "a" else "A"
        if tables and other.lower() in found:
            words += f". {other} does not order k in the same way"
        elif tables:
            words += f". That is right only if {other} orders k in the same way: pass both"
        yield each.cause("k-mismatch", words)
    elif axes:
        yield each.cause("permuted", each.first_difference())


def _transposed_words(name: str, swapped: bool) -> str:
    words = "the map is the hardware's transposed"
    if name != "d":
        return words
    order = (
        "A first, so leave out swapped=True" if swapped else "B first, as in mfma(B, A); if it does, pass swapped=True"
    )
    return f"{words}, with its operands swapped. That is right only if the kernel passes {order}"


def _notes(each: MapComparison, b_indexed: str | None) -> Iterator[str]:
    name, claim = each.name.upper(), each.claim
    if claim.reading:
        note = f"The map of {name} was read as {claim.reading}."
        if "(n, k)" in claim.reading and not b_indexed:
            note += ' If it is meant as (k, n), it is transposed: pass b_indexed="kn".'
        yield note
    used = int((each.truth[..., 0] >= 0).sum())
    if each.shape[0] < each.op.blocks:
        yield f"Only block 0 of {name} was checked. For all {each.op.blocks}, give a function of (block, row, column)."
    elif not claim.lanes and not each.flaws and len(claim.places) < used:
        copies = used // int(np.prod(each.shape))
        yield (
            f"The hardware needs {copies} copies of each element of {name}, in replicated lanes, and the function "
            "names only some. The kernel must fill the others alike."
        )
