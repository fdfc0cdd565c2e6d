"""Each way to read what a user gave for one operand, set beside the hardware's map for it."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from emu import Error, Instruction, Layout
from emu.internal import get_target
from golden.checking.index_maps import cute, tiling
from golden.checking.index_maps.claims import Claim, claims, of_table
from golden.checking.index_maps.linear import LinearLayout, linear_layout
from golden.checking.index_maps.map_faults import AXES, MapComparison
from golden.checking.schedules.candidates import catalogue


@dataclass(frozen=True, kw_only=True, eq=False)
class MapReader:
    op: Instruction
    name: str
    hardware: np.ndarray  # one instruction's table
    count: int  # of instructions whose k a function covers
    is_count_stated: bool
    b_indexed: str | None

    @classmethod
    def of(cls, op: Instruction, name: str, swapped: bool, **rest: Any) -> "MapReader":
        """With the operands swapped, the instruction computes the transposed product, of transposed operands."""
        operand = op.operands[{"a": "b", "b": "a"}.get(name, name) if swapped else name]
        if operand.layout is None:
            raise Error(f"{op.name} does not keep {operand.name.upper()} in registers, so it has no lane map to check.")
        return cls(op=op, name=name, hardware=operand.layout.table[..., [0, 2, 1] if swapped else [0, 1, 2]], **rest)

    @property
    def along_k(self) -> np.ndarray:
        """The table of `count` instructions, whose slots follow each other."""
        table = self.hardware
        if self.name == "d":
            return table
        step = (np.array(AXES[self.name]) == "k") * (table.max(axis=(0, 1)) + 1)
        return np.concatenate([np.where(table < 0, -1, table + at * step) for at in range(self.count)], axis=1)

    def readings(self, given: Any) -> list[MapComparison]:
        """The plainest first. It is refused if no reading can be judged."""
        if linear := linear_layout(given):
            if not self._is_a_wave(linear.lanes):  # one wave of it shows that
                first_wave = self._as_indexed(of_table(Layout(linear.table()[: linear.lanes]).table), "kn")
                return [MapComparison(self.op, self.name, first_wave, self.hardware)]
            found = [self._of_linear(linear)]
        elif isinstance(given, str) and cute.is_cute(given):
            found = [self._of_cute(given)]
        else:
            found = claims(self.name, given, self.along_k, self.b_indexed)
        comparisons, refusals = [], []
        for claim in self._with_dealt_out(found):
            try:
                comparisons.append(self.compared(claim))
            except Error as refusal:
                refusals.append(refusal)
        if not comparisons:
            raise refusals[0]
        return comparisons

    def compared(self, claim: Claim) -> MapComparison:
        truth = self.along_k
        has_its_slots = (claim.lanes, claim.slots) == truth.shape[:2]
        is_inside = (claim.elements.max(axis=0) <= truth.max(axis=(0, 1))).all()
        if tiling.is_larger(claim, self.hardware) and not (has_its_slots and (is_inside or self.is_count_stated)):
            truth = tiling.tiled(self.name, claim, self.hardware)
        return MapComparison(self.op, self.name, claim, truth)

    def _with_dealt_out(self, found: list[Claim]) -> Iterator[Claim]:
        yield from found
        if not self.is_count_stated:
            for claim in found:
                yield from tiling.dealt_out(self.name, claim, self.hardware)

    def _is_a_wave(self, lanes: int) -> bool:
        """Some instructions are issued by a group of waves."""
        own = len(self.hardware)
        if catalogue(self.op.target) and own in get_target(self.op.target).group_sizes:
            return lanes in get_target(self.op.target).wave_sizes
        return lanes == own

    def _as_indexed(self, claim: Claim, usual: str) -> Claim:
        """Triton indexes B as (k, n), and CuTe as (n, k)."""
        return claim.transposed() if self.name == "b" and (self.b_indexed or usual) == "nk" else claim

    def _of_linear(self, linear: LinearLayout) -> Claim:
        """Triton counts only the slots that hold something, so its registers are spread over those."""
        table, used = Layout(linear.table()).table, self.hardware[0, :, 0] >= 0
        claim = self._as_indexed(of_table(table), "kn")
        # A basis of zeros makes copies. Triton has more than the hardware needs if the tensor is too small.
        copies = 1 << int(np.count_nonzero(~np.concatenate([linear.register, linear.lane]).any(axis=1)))
        is_broadcast = copies > tiling.copies_in(self.hardware)
        if is_broadcast or table.shape[1] % used.sum() or len(table) < len(self.hardware):
            raise Error(
                f"{self.name} cannot be judged: its tensor or its warps do not fill one {self.op.name}, and the layout "
                "does not say how the rest is filled. Check the instruction, or give the layout of a larger tensor."
            )
        if self.op.sparse and self.name == "a" and claim.elements[:, 2].max() >= self.op.stored_k:
            raise Error("a cannot be judged: for a sparse A, give the stored elements of one tile.")
        is_used = np.tile(used, table.shape[1] // used.sum())
        spread = np.full((len(table), len(is_used), 3), -1)
        spread[:, is_used] = claim.table()
        return of_table(spread)

    def _of_cute(self, text: str) -> Claim:
        offsets, truth = cute.offsets_of(text), self.along_k
        if offsets.size != (truth[..., 0] >= 0).sum() or self.op.blocks > 1:
            raise Error(
                f"{self.name} cannot be judged: it has {len(offsets)} threads of {offsets.shape[1]} values, but "
                f"{self.op.name} has {len(truth)} of {truth.shape[1]}, and a CuTe layout does not say the shape of its "
                "tile. Give the atom's own layout, from its MMA_Traits."
            )
        is_flipped = self.name == "b" and self.b_indexed != "kn"
        rows = truth[..., 2 if is_flipped else 1].max() + 1
        return self._as_indexed(of_table(Layout(cute.table_of(offsets, rows)).table), "nk")
