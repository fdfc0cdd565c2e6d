"""What is wrong with one operand's index map."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from emu import Instruction
from emu.errors import listing
from emu.internal import get_target
from golden.checking import wording
from golden.checking.index_maps.claims import Claim
from golden.checking.index_maps.index_bits import Bit, Feed, bit_name, bit_names, feeds, inverted_words
from golden.checking.report import Cause
from golden.checking.schedules.candidates import catalogue

AXES = {"a": ("block", "row", "k"), "b": ("block", "k", "column"), "d": ("block", "row", "column")}
MOST_LISTED_SLOTS = 16


@dataclass(frozen=True, eq=False)
class MapComparison:
    """A claim beside the hardware's table [lanes, slots, (block, row, column)]."""

    op: Instruction
    name: str
    claim: Claim
    truth: np.ndarray

    @cached_property
    def shape(self) -> tuple[int, ...]:
        blocks, rows, columns = (self.truth.max(axis=(0, 1)) + 1).tolist()
        covers_blocks = self.claim.lanes or self.claim.elements[:, 0].any()
        return (blocks if covers_blocks else 1), rows, columns

    @cached_property
    def held(self) -> np.ndarray:
        """For each entry, the element that the hardware has in its slot, or -1."""
        exists = np.asarray(((self.claim.places >= 0) & (self.claim.places < self.truth.shape[:2])).all(axis=1))
        lanes, slots = self.claim.places[exists].T
        held = np.full(self.claim.elements.shape, -1)
        held[exists] = self.truth[lanes, slots]
        return held

    @cached_property
    def differing(self) -> np.ndarray:
        return np.asarray((self.held != self.claim.elements).any(axis=1))

    @cached_property
    def flaws(self) -> list[Cause]:
        """Reasons why it is no lane map of this operand at all."""
        return list(self._wave_size()) or [*self._outside(), *self._collisions(), *self._holes()]

    @property
    def mismatches(self) -> int:
        return int(self.differing.sum()) or sum(flaw.outputs for flaw in self.flaws)

    def relabelling(self) -> list[np.ndarray] | None:
        """For each axis, the claim's index for each of the hardware's, if it only renumbers each axis on its own."""
        if self.flaws:
            return None
        tables = [np.zeros(size, int) for size in self.shape]
        for table, ours, theirs in zip(tables, self.held.T, self.claim.elements.T, strict=True):
            if ours.max() >= len(table):
                return None
            table[ours] = theirs
            if (table[ours] != theirs).any():
                return None
        return tables

    def element(self, indices: np.ndarray) -> str:
        named = [f"{axis} {index}" for axis, index in zip(AXES[self.name], indices.tolist(), strict=True)]
        return ", ".join(named if self.op.blocks > 1 else named[1:])

    def first_difference(self) -> str:
        at = int(self.differing.argmax())
        (lane, slot), ours, theirs = self.claim.places[at], self.held[at], self.claim.elements[at]
        words = (
            f"lane {lane}, slot {slot} is given {self.element(theirs)}, but the hardware has {self.element(ours)} there"
        )
        return "; ".join([words, *self._crossed_bits()])

    def _crossed_bits(self) -> Iterator[str]:
        places = dict(zip(("lane", "slot"), self.claim.places.T, strict=True))
        theirs, ours = (
            feeds(places, dict(zip(AXES[self.name], elements.T, strict=True)))
            for elements in (self.claim.elements, self.held)
        )
        if theirs is None or ours is None:
            return

        def fed(found: dict[Bit, Feed], source: Bit) -> str:
            return bit_names([bit for bit, feed in found.items() if source in feed.sources]) or "nothing"

        for source in sorted({bit for found in (theirs, ours) for feed in found.values() for bit in feed.sources}):
            if fed(theirs, source) != fed(ours, source):
                yield f"{bit_name(source)} feeds {fed(theirs, source)}, but the hardware feeds {fed(ours, source)}"
        if inverted := [bit for bit in theirs if bit in ours and theirs[bit].is_inverted != ours[bit].is_inverted]:
            yield inverted_words(inverted)

    def cause(self, kind: str, words: str, outputs: int | None = None) -> Cause:
        count = int(self.differing.sum()) if outputs is None else outputs
        return Cause(kind=kind, message=f"{self.name.upper()}: {words}.", outputs=count)

    def _claimed_lanes(self) -> int:
        """A function from elements does not say its wave size, so the lanes and slots that it uses must."""
        if self.claim.lanes:
            return self.claim.lanes
        lanes, slots = (self.claim.places.max(axis=0) + 1).tolist()
        our_lanes, our_slots = self.truth.shape[:2]
        is_wider = lanes >= 1.5 * our_lanes  # nearer to twice our wave than to ours, so no slip by a few lanes
        is_halved = 2 * lanes == our_lanes and slots > our_slots
        if not (is_wider or is_halved):
            return int(our_lanes)
        return 1 << int(lanes - 1).bit_length()  # the next power of two

    def _wave_size(self) -> Iterator[Cause]:
        ours, theirs = len(self.truth), self._claimed_lanes()
        if theirs == ours:
            return
        words = f"the wave size is wrong: the map is for {theirs} lanes, but a wave has {ours} here (wave{ours})"
        if catalogue(self.op.target) and theirs in get_target(self.op.target).wave_sizes:
            words += f". If the kernel is built for wave{theirs}, look the instruction up with lanes={theirs}"
        yield self.cause("other-target", words, len(self.held))

    def _outside(self) -> Iterator[Cause]:
        empty, beyond = self.held[:, 0] < 0, (self.claim.elements >= self.shape).any(axis=1)
        if empty.any():
            lanes, slots = self.claim.places[empty].T
            which = _slot_names(np.unique(slots))
            if len(set(lanes)) < len(self.truth):
                which = f"{wording.numbered('lane', lanes)}, {which}"
            words = f"the map uses {which}, which hold nothing on the hardware"
            if self.op.keeps_unused and self.name == "d":
                words += ": it writes only one half of each register, which OPSEL chooses"
            yield self.cause("unwritten" if self.name == "d" else "missing-k", words, int(empty.sum()))
        if (beyond := beyond & ~empty).any():
            (lane, slot), element = self.claim.places[beyond][0], self.element(self.claim.elements[beyond][0])
            words = f"lane {lane}, slot {slot} is given {element}, outside the {self.shape[1]}x{self.shape[2]} tile"
            yield self.cause("permuted", words, int(beyond.sum()))

    def _collisions(self) -> Iterator[Cause]:
        places = self.claim.places  # sorted, so entries that share a slot are adjacent
        again = np.flatnonzero((places[1:] == places[:-1]).all(axis=1))
        if len(again):
            (lane, slot), both = places[again[0]], self.claim.elements[again[0] : again[0] + 2]
            first, second = map(self.element, both)
            words = f"a collision: lane {lane}, slot {slot} is given both ({first}) and ({second})"
            if len(again) > 1:
                words += f", and {len(again) - 1} more collide"
            yield self.cause("permuted", words, len(again))

    def _holes(self) -> Iterator[Cause]:
        kind = "unwritten" if self.name == "d" else "missing-k"
        elements = self.claim.elements[(self.claim.elements < self.shape).all(axis=1)]
        missing = np.ones(self.shape, bool)  # elements that the map puts nowhere
        missing[tuple(elements.T)] = False
        idle = self.truth[..., 0] >= 0  # slots that the hardware reads, and the map does not fill
        idle[tuple(self.claim.places[self.held[:, 0] >= 0].T)] = False
        if missing.any():
            count = int(missing.sum())
            words = f"a hole: no slot holds {self.element(np.argwhere(missing)[0])}"
            if count > 1:
                words += f", nor {count - 1} more elements"
            yield self.cause(kind, words, count)
        elif self.claim.lanes and idle.any():
            lane, slot = np.argwhere(idle)[0]
            twin = np.argwhere((self.truth == self.truth[lane, slot]).all(axis=2))[0, 0]
            words = (
                f"the map leaves {wording.numbered('lane', np.flatnonzero(idle.any(axis=1)))} without a copy, "
                f"but the hardware needs replicated lanes: lane {lane}, slot {slot} must repeat lane {twin}"
            )
            yield self.cause(kind, words, int(idle.sum()))


def _slot_names(slots: np.ndarray) -> str:
    """Scattered slots, such as every other one, are listed in full so that the pattern shows."""
    is_scattered = len(wording.ranges(slots)) == len(slots)
    if is_scattered and wording.MOST_RANGES < len(slots) <= MOST_LISTED_SLOTS:
        return f"slots {listing(slots, 'and')}"
    return wording.numbered("slot", slots)
