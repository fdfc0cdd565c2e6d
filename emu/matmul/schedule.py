"""The order in which a kernel works through K."""

import math
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from emu.errors import Error, flag, require_choice, whole_number
from emu.formats import get_format
from emu.isa import Instruction

SPLIT_ORDERS = ("forward", "reverse", "tree")
LIMIT = 1 << 24  # on counts of k


@dataclass(frozen=True, kw_only=True, repr=False)
class Schedule:
    """K is cut into `split_k` parts, each part into runs of `promote_every`, and each run is one chain of instructions.

    Runs, and then parts, are added in f32 (s32 for integers, f64 for f64), to nearest even. See docs/gemm.md.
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

    def __post_init__(self) -> None:
        for name in ("promote_every", "split_k", "split_unit", "remainder_first"):
            if getattr(self, name) is not None or name == "split_k":
                object.__setattr__(self, name, whole_number(name, getattr(self, name), 1, LIMIT))
        for name in ("partial_format", "total_format"):
            if getattr(self, name) is not None:
                object.__setattr__(self, name, get_format(getattr(self, name)).name)
        for name in ("split_interleaved", "c_last"):
            object.__setattr__(self, name, flag(name, getattr(self, name)))
        require_choice("split_order", self.split_order, SPLIT_ORDERS)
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
        """For each part that is not empty, for each of its runs, the k in order. Those from K up are zero padding."""
        order = np.array(self.k_order or [0])
        chunk = math.lcm(op.k, len(order))
        for name, count, least in (("promote_every", self.promote_every, op.k), ("split_unit", self.split_unit, chunk)):
            if count and count % least and not (name == "split_unit" and self.remainder_first):
                raise Error(
                    f"{name} is {count}, but must be a multiple of {least}: it cannot cut an instruction or a chunk."
                )
        if self.remainder_first and (op.sparsity or op.scale_block):
            raise Error(f"remainder_first would part the sparse groups or scale blocks of {op.name}. Leave it out.")
        ks = np.arange(k) if self.remainder_first else _ordered(np.arange(k + -k % chunk), order)
        unit = self.split_unit or math.lcm(chunk, self.promote_every or 1)
        units = -(-len(ks) // unit)
        if self.split_k == 1 or not units:
            parts = [ks]
        elif self.split_interleaved:
            owners = np.arange(len(ks)) // unit % self.split_k
            parts = np.split(ks[np.argsort(owners, kind="stable")], np.cumsum(np.bincount(owners))[:-1])
        else:
            parts = _cut(ks, -(-units // self.split_k) * unit)
        if block := self.remainder_first:
            pieces = (np.split(part, [len(part) % block]) for part in parts)
            padded = ([np.append(piece, k + np.arange(-len(piece) % chunk)) for piece in pair] for pair in pieces)
            parts = [_ordered(np.concatenate(pair), order) for pair in padded]
        return [_cut(part, self.promote_every) if self.promote_every and len(part) else [part] for part in parts]


def _ordered(ks: np.ndarray, order: np.ndarray) -> np.ndarray:
    return ks.reshape(-1, len(order))[:, order].ravel() if len(order) > 1 else ks


def _cut(ks: np.ndarray, length: int) -> list[np.ndarray]:
    return [ks[start : start + length] for start in range(0, len(ks), length)]
