"""A kernel, right or faulty, that can be emulated on any of its outputs.

A fault is a changed copy. This one skips k 32 to 63, and is run on two outputs only:

    kernel.at(points).visiting(np.r_[0:32, 64:128]).compute()
"""

import math
from collections.abc import Callable, Mapping
from copy import copy
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, NamedTuple, Self

import numpy as np

from emu import Epilogue, Format, Instruction, Schedule, cast
from emu.integers import round_up
from emu.internal import ArrayOrder, Block, Ending, Gemm, block_cuts, completed, compute_in_blocks, float_mode
from golden.checking.emulation.outcome import Outcome
from golden.checking.emulation.tilewise import Values, Window, by_tiles, indices

Points = tuple[np.ndarray, ...]  # items, rows and columns, which broadcast together
Move = Callable[[np.ndarray, np.ndarray, np.ndarray], Points]  # from a place in a matrix to the place that was used


class Load(NamedTuple):
    """An array that a kernel saw in the place of one of its own, given by what it holds at each place."""

    shape: tuple[int, ...]
    values: Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]

    @classmethod
    def of(cls, array: np.ndarray) -> Self:
        return cls(array.shape, lambda *points: array[points])


Reads = Mapping[str, Move | Load]  # by the name of the array
Rounder = Callable[[np.ndarray], np.ndarray]


class Narrowing(NamedTuple):
    """After `every` k, the accumulator's values go through `rounded`."""

    every: int
    rounded: Rounder
    at_end: bool = True  # after the last k too


@dataclass(frozen=True, kw_only=True, eq=False)
class EmulatedKernel(Block):
    k: int
    ks: np.ndarray | None = None  # the k that its loop visits, if not each of them once
    narrowing: Narrowing | None = None
    adds_c_again: bool = False  # to the finished sum
    c_in_each_part: bool = False
    before_writing: Rounder | None = None  # done to the finished values, before they are rounded to the output
    after_writing: Rounder | None = None  # and to the rounded ones, which are then rounded again

    @classmethod
    def of(cls, whole: Gemm) -> Self:
        return cls(**vars(whole.block(range(math.prod(whole.batch)))), k=whole.k)

    def holding(self, **arrays: np.ndarray | None) -> Self:
        """With these arrays replaced, or where None, left out."""
        return replace(self, arrays={name: x for name, x in (self.arrays | arrays).items() if x is not None})

    def scheduled(self, schedule: Schedule) -> Self:
        if self.ks is None:
            return replace(self, schedule=schedule, runs=schedule.runs(self.op, self.k))
        # The schedule cuts up the loop's turns, and each turn stands for the k that it visits.
        visited, count = np.append(self.ks, -1), len(self.ks)  # `take` refuses an empty array
        past_k = round_up(self.k, self.op.k)

        def visited_in(turns: np.ndarray) -> np.ndarray:
            return np.where(turns < count, visited.take(turns, mode="clip"), past_k + turns)

        runs = [[visited_in(turns) for turns in part] for part in schedule.runs(self.op, count)]
        return replace(self, schedule=schedule, runs=runs)

    def visiting(self, ks: np.ndarray) -> Self:
        """With a loop that takes these k in turn. Those from K up are zeros."""
        return replace(self, ks=ks).scheduled(self.schedule)

    def running(self, op: Instruction, schedule: Schedule | None = None) -> Self:
        """On another instruction, with the operands' values converted to its formats."""
        arrays = {
            name: converted(self.arrays[name], self.op.operands[name].format, op.operands[name].format)
            for name in ("abc" if self.sums_c else "ab")
        }
        return replace(self.holding(**arrays), op=op).scheduled(schedule or self.schedule)

    def unrounded(self) -> Self:
        """Without the activation, and the last conversion to the output's format."""
        plain = replace(self, output=self.working, before_writing=None, after_writing=None)
        return plain.finishing(saturate=False, activation=None)

    def finishing(self, **settings: Any) -> Self:
        """With these settings of the epilogue changed."""
        return replace(self, epilogue=replace(self.epilogue, **settings))

    def bare(self) -> Self:
        """Giving the finished sums, before the epilogue."""
        left_out: dict[str, None] = {} if self.scales_each_run else {"scale_a": None, "scale_b": None}
        if not self.epilogue.bias_first:
            left_out["bias"] = None
        if not self.sums_c:
            left_out["c"] = None
        own = self.epilogue
        epilogue = Epilogue(scale_order=own.scale_order, fused=own.fused, bias_first=own.bias_first)
        return replace(self.holding(**left_out), output=self.op.d.format, epilogue=epilogue, scaled_c_format=None)

    def at(self, points: Points, reads: Reads | None = None) -> Self:
        """A batch of 1 x 1 products, one for each point. Arrays in `reads` are read from other places."""
        arrays = {name: self.read_at(points, name, how) for name, how in (reads or {}).items()}
        for name in self.arrays.keys() - arrays.keys():
            array = self.arrays[name]
            if name not in self.FOLLOW_COLUMNS:
                arrays[name] = array[points[0], points[1]][:, None, :]
            elif name not in self.FOLLOW_ROWS:
                arrays[name] = array[points[0], :, points[2]][:, :, None]
            else:
                arrays[name] = array[points][:, None, None]
        return replace(self, arrays=arrays)

    def read_at(self, points: Points, name: str, how: Move | Load) -> np.ndarray:
        """What `at` holds for an array that is read in this way."""
        load = how if isinstance(how, Load) else _moving(self.arrays[name], how)
        item, row, column = (np.reshape(index, (-1, 1, 1)) for index in points)
        rows = row if name in self.FOLLOW_ROWS else np.arange(load.shape[1])[:, None]
        columns = column if name in self.FOLLOW_COLUMNS else np.arange(load.shape[2])
        return np.broadcast_to(load.values(item, rows, columns), np.broadcast(item, rows, columns).shape)

    def reading(self, reads: Reads) -> Self:
        """With these arrays read from other places."""
        loads = {name: how if isinstance(how, Load) else _moving(self.arrays[name], how) for name, how in reads.items()}
        return self.holding(**{name: _loaded(load) for name, load in loads.items()})

    def cut(self, items: Any = slice(None), rows: Any = slice(None), columns: Any = slice(None)) -> Self:
        """Each is a slice or an array of indices."""
        arrays = {}
        for name, array in self.arrays.items():
            array = array[items][:, rows] if name in self.FOLLOW_ROWS else array[items]
            arrays[name] = array[:, :, columns] if name in self.FOLLOW_COLUMNS else array
        return replace(self, arrays=arrays)

    def compute(self) -> np.ndarray:
        return _FaultyOrder.compute(self)

    def compute_all(self) -> np.ndarray:
        """`compute`, in blocks and on every core."""
        d = np.empty(self.shape, self.output.dtype)
        compute_in_blocks(d, self.k, self.cut, EmulatedKernel.compute, device=self.device)
        return d

    def disagreeing(
        self, outcome: Outcome, span: Points | None = None, inject: Callable[[Self], Self] = copy
    ) -> np.ndarray:
        """Where the result, with a fault injected, is not the outcome. It is never held whole.

        With `span`, only those items, rows and columns are computed, and the rest count as agreeing.
        """
        span = span or tuple(map(np.arange, self.shape))
        differs = np.zeros(self.shape, bool)

        def compare(window: Window) -> tuple[Any, np.ndarray]:
            places = [index[cut] for index, cut in zip(span, window, strict=True)]
            cuts = [slice(x[0], x[-1] + 1) if x[-1] - x[0] < len(x) else x for x in places]  # a slice copies nothing
            where = tuple(cuts) if all(isinstance(cut, slice) for cut in cuts) else np.ix_(*places)
            return where, ~outcome[where].agrees(inject(self.cut(*cuts)).compute())

        windows = block_cuts(tuple(map(len, span)), self.k, self.device)
        for _, (where, found) in completed(compare, enumerate(windows), len(windows)):
            differs[where] = found
        return differs

    @property
    def has_scales_or_bias(self) -> bool:
        """In its epilogue."""
        is_scaled = any(scale is not None for scale in self.final_scales())
        return is_scaled or "bias" in self.arrays or self.epilogue.beta is not None

    @property
    def inseparable_k(self) -> int:
        """How many k the hardware takes as one: those under one block scale, or a sparse group."""
        if self.op.scale_block:
            return self.op.scale_block
        return self.op.sparsity.group if self.op.sparsity else 1

    @property
    def is_ordinary(self) -> bool:
        """Whether its schedule and its arrays say all that it does."""
        return not (
            self.narrowing or self.adds_c_again or self.c_in_each_part or self.before_writing or self.after_writing
        )

    @property
    def is_one_chain(self) -> bool:
        return super().is_one_chain and not (self.adds_c_again or self.before_writing or self.after_writing)

    def finish(self, total: np.ndarray) -> np.ndarray:
        """The epilogue alone."""
        with float_mode.ieee_mode():
            return _FaultyOrder(self).finish(total)

    def finish_serially(self, parts: np.ndarray, ending: Ending) -> np.ndarray:
        """The same for the parts of a serial split K."""
        order = _FaultyOrder(self)
        order.ending = ending
        with float_mode.ieee_mode():
            return order.store(order.serial_total(parts))

    def chained(self, ks: np.ndarray, start: np.ndarray | None) -> np.ndarray:
        if self.narrowing is None or not len(ks):
            return super().chained(ks, start)
        every, rounded, at_end = self.narrowing
        for at in range(0, len(ks), every):
            values = super().chained(ks[at : at + every], start)
            values = rounded(values) if at_end or at + every < len(ks) else values
            start = values.view(self.op.d.format.bits_dtype)
        return values


class _FaultyOrder(ArrayOrder):
    """The order of work, with the ways in which a kernel may add C too often, or change what it writes."""

    block: EmulatedKernel

    def starts_from_c(self, number: int) -> bool:
        return self.block.c_in_each_part or super().starts_from_c(number)

    def finish(self, total: np.ndarray) -> np.ndarray:
        if self.block.adds_c_again and self.c is not None:
            total = total + self.c.astype(total.dtype)
        return super().finish(total)

    def write(self, x: np.ndarray) -> np.ndarray:
        before, after = self.block.before_writing, self.block.after_writing
        written = super().write(before(x) if before else x)
        return super().write(after(written.astype(x.dtype))) if after else written


def inside(points: Points, shape: tuple[int, ...]) -> np.ndarray:
    item, row, column = ((index >= 0) & (index < size) for index, size in zip(points, shape, strict=True))
    return np.asarray(item & row & column)


def gathered(array: Values, points: Points) -> np.ndarray:
    """array[points], with zero bits outside the array, as a kernel that pads its tiles has."""
    if all(
        index.min(initial=0) >= 0 and index.max(initial=-1) < size
        for index, size in zip(points, array.shape, strict=True)
    ):
        return np.asarray(array[points])
    taken = array[tuple(index.clip(0, size - 1) for index, size in zip(points, array.shape, strict=True))]
    taken.view(f"u{taken.itemsize}")[~inside(points, array.shape)] = 0
    return np.asarray(taken)


def _moving(array: np.ndarray, move: Move) -> Load:
    return Load(array.shape, lambda *points: gathered(array, move(*points)))


def _loaded(load: Load) -> np.ndarray:
    """The whole array. An axis that the load ignores, as a bias ignores the row, is broadcast."""
    corner = load.values(*indices(tuple(slice(0, min(size, 2)) for size in load.shape)))
    shape = tuple(size if held > 1 else 1 for size, held in zip(load.shape, corner.shape, strict=True))
    return np.broadcast_to(by_tiles(shape, lambda window: load.values(*indices(window)), corner.dtype), load.shape)


def converted(bits: np.ndarray, source: Format, target: Format) -> np.ndarray:
    """The bits of the same values, rounded to another format."""
    if source == target:
        return bits
    values = bits.view(source.dtype)
    return cast(values, target, saturate=not target.is_float).view(target.bits_dtype)


@cache
def every_value(format: Format) -> np.ndarray:
    """The values of a format of at most 16 bits, in the order of their bits."""
    codes = np.arange(1 << format.bits, dtype=format.bits_dtype)
    return (codes & format.magnitude_mask if format.unread_sign else codes).view(format.dtype)
