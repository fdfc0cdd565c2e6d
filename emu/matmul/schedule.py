"""The order in which a kernel works through K."""

import math
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from emu.errors import Error, flag, require_choice, whole_number
from emu.formats import get_format
from emu.integers import ceil_div, round_up
from emu.isa import Instruction

SPLIT_ORDERS = ("forward", "reverse", "tree")
LIMIT = 1 << 24  # on counts of k


@dataclass(frozen=True, kw_only=True, repr=False)
class Schedule:
    """K is cut into `split_k` parts, each part into runs of `promote_every`, and each run is one chain of instructions.

    Runs, and then parts, are added in f32 (s32 for integers, f64 for f64), to nearest even. See docs/checking/gemm.md.
    """

    k_order: Any = None  # one chunk's k, in the order in which the instructions consume them; repeats along K
    promote_every: int | None = None  # elements of k after which the accumulator is added to a total and restarts
    split_k: int = 1
    split_unit: int | None = None  # parts are made of whole units of this many k; by default, the least that fits
    split_interleaved: bool = False  # parts take the units in turn, not a consecutive share each
    split_order: str = "forward"  # parts are added first to last, last to first, or as a tree of neighbours
    partial_format: str | None = None  # each part is rounded to this before it is added
    total_format: str | None = None  # the running total is rounded to this after each part (in a tree, each sum)
    remainder_first: int | None = None  # each part begins with the k that do not fill a block of this many
    c_last: bool = False  # C is added to the finished sum, instead of being what the first part starts from
    split_serial: bool = False  # each part is scaled by itself, and added to a total that starts from the bias

    def __post_init__(self) -> None:
        for name in ("promote_every", "split_k", "split_unit", "remainder_first"):
            if getattr(self, name) is not None or name == "split_k":
                object.__setattr__(self, name, whole_number(name, getattr(self, name), 1, LIMIT))
        for name in ("partial_format", "total_format"):
            if getattr(self, name) is not None:
                object.__setattr__(self, name, get_format(getattr(self, name)).name)
        for name in ("split_interleaved", "c_last", "split_serial"):
            object.__setattr__(self, name, flag(name, getattr(self, name)))
        require_choice("split_order", self.split_order, SPLIT_ORDERS)
        if self.split_serial and (self.c_last or self.split_order != "forward"):
            raise Error("split_serial adds the parts forward and C with the first. Leave out c_last and split_order.")
        if self.k_order is not None:
            order = tuple(self.k_order) if np.iterable(self.k_order) else ()
            order = tuple(k if type(k) is int else whole_number("An entry of k_order", k, 0, LIMIT) for k in order)
            if not order or sorted(order) != list(range(len(order))):
                raise Error(
                    f"k_order is {self.k_order!r:.200}, but must list each k of one chunk once, counting from 0."
                )
            object.__setattr__(self, "k_order", order)

    @property
    def settings(self) -> dict[str, Any]:
        """The fields that differ from their defaults."""
        return {
            each.name: getattr(self, each.name) for each in fields(self) if getattr(self, each.name) != each.default
        }

    def __repr__(self) -> str:
        return f"Schedule({', '.join(f'{name}={value!r}' for name, value in self.settings.items())})"

    def runs(self, op: Instruction, k: int) -> list[list[np.ndarray]]:
        """For each part that is not empty, for each of its runs, the k in order. Those from K up are zero padding.

        With K = 40, instructions of 16 k, and split_k=2, that is [[0..31], [32..47]].
        """
        order = np.array(self.k_order or [0])
        chunk = math.lcm(op.k, len(order))  # the fewest k that make whole instructions and whole repeats of k_order
        self._require_whole(op, chunk)
        if self.remainder_first:
            parts = self._parts(np.arange(k), chunk)
            parts = [_ordered(_remainder_padded(part, self.remainder_first, chunk, k), order) for part in parts]
        else:
            parts = self._parts(_ordered(np.arange(round_up(k, chunk)), order), chunk)
        return [_cut(part, self.promote_every) if self.promote_every and len(part) else [part] for part in parts]

    def _require_whole(self, op: Instruction, chunk: int) -> None:
        lengths = [("promote_every", self.promote_every, op.k)]
        if not self.remainder_first:  # which pads each part for itself
            lengths.append(("split_unit", self.split_unit, chunk))
        for name, count, least in lengths:
            if count and count % least:
                raise Error(
                    f"{name} is {count}, but must be a multiple of {least}: it cannot cut an instruction or a chunk."
                )
        if self.remainder_first and (op.sparsity or op.scale_block):
            raise Error(f"remainder_first would part the sparse groups or scale blocks of {op.name}. Leave it out.")

    def _parts(self, ks: np.ndarray, chunk: int) -> list[np.ndarray]:
        if self.split_k == 1 or not len(ks):
            return [ks]
        unit = self.split_unit or math.lcm(chunk, self.promote_every or 1)
        if self.split_interleaved:
            owners = np.arange(len(ks)) // unit % self.split_k
            by_owner, lengths = ks[np.argsort(owners, kind="stable")], np.bincount(owners)
            return np.split(by_owner, np.cumsum(lengths)[:-1])
        units_each = ceil_div(ceil_div(len(ks), unit), self.split_k)
        return _cut(ks, units_each * unit)


def _remainder_padded(part: np.ndarray, block: int, chunk: int, k: int) -> np.ndarray:
    """The k that do not fill a block and then the rest, each padded to whole chunks."""
    pieces = []
    for piece in np.split(part, [len(part) % block]):
        pieces += [piece, k + np.arange(-len(piece) % chunk)]
    return np.concatenate(pieces)


def _ordered(ks: np.ndarray, order: np.ndarray) -> np.ndarray:
    return ks.reshape(-1, len(order))[:, order].ravel() if len(order) > 1 else ks


def _cut(ks: np.ndarray, length: int) -> list[np.ndarray]:
    return [ks[start : start + length] for start in range(0, len(ks), length)]
