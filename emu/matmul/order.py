"""The order of work: every rounding of a product, in turn. `gemm`, `explain` and the schedule search all follow it.

With K = 128 and Schedule(split_k=2, promote_every=32), where a run is one chain of instructions from zero:

    part 0 = (C + run(k 0..31)) + run(k 32..63)       then rounded to partial_format
    part 1 = (0 + run(k 64..95)) + run(k 96..127)     likewise
    total  = part 0 + part 1                          then rounded to total_format
    D      = output(activation(total * scale_a * scale_b + bias))

`OrderOfWork` says what comes when, and a subclass says how one step is done: on arrays here, on all parts at once in
stacked.py, on a GPU in tensor_order.py, and with every value written down in golden/explaining/walk.py.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from emu.compiled.deferred import float_mode
from emu.formats import BF16, F16, F32, F64, Format, get_format
from emu.matmul.activations import Activation, activated
from emu.matmul.block import Block
from emu.matmul.epilogue import multiply_add
from emu.matmul.schedule import Schedule
from emu.values import cast

Value = TypeVar("Value")
# NumPy's own conversion between these rounds as `cast` does, and is far quicker on the search's tiny arrays.
DIRECT_ROUNDINGS = {(wide.dtype, narrow.name) for wide, narrow in ((F32, F16), (F32, BF16), (F64, F32), (F64, F16))}


class Ending(NamedTuple):
    """The fields of a `Schedule` that say how its parts and C are added up, and do not change how K is cut."""

    c_last: bool
    partial_format: str | None
    total_format: str | None
    split_order: str
    split_serial: bool = False


def first_part(count: int, split_order: str) -> int:
    """The part that all the others end up added to."""
    return count - 1 if split_order == "reverse" else 0


def additions(count: int, split_order: str) -> list[tuple[int, int]]:
    """Each (i, j), in turn, means `part[i] += part[j]`. A tree of five is (0, 1), (2, 3), (0, 2), (0, 4)."""
    if split_order == "tree":
        return list(_tree(0, count))
    numbers = range(count)[::-1] if split_order == "reverse" else range(count)
    return [(numbers[0], other) for other in numbers[1:]]


def _tree(first: int, count: int) -> Iterator[tuple[int, int]]:
    if count > 1:
        left = 1 << ((count - 1).bit_length() - 1)  # the largest power of two below the count
        yield from _tree(first, left)
        yield from _tree(first + left, count - left)
        yield first, first + left


class OrderOfWork(ABC, Generic[Value]):
    """Use it inside `float_mode.ieee_mode()`. Each step is told `what` it is, in the words that `explain` shows."""

    def __init__(self, block: Block) -> None:
        self.block = block
        self.ending: Schedule | Ending = block.schedule
        c = block.arrays.get("c")
        c = None if c is None else self.values_of(c, block.c_format)
        self.c = self._optional(c if block.sums_c else None)
        self.scaled_c = self._optional(c if block.epilogue.beta else None)  # as in BLAS, a beta of 0 never reads C
        bias = self._optional(block.arrays.get("bias"))
        self.first_bias: Value | None = bias if block.epilogue.bias_first else None
        self.last_bias: Value | None = None if block.epilogue.bias_first else bias

    def result(self) -> Value:
        if self.ending.split_serial:
            return self.store(self.serial_total(map(self.part, range(len(self.block.runs)))))
        return self.finish(self.total())

    def total(self) -> Value:
        """The finished sum, before the epilogue."""
        total = self.sum_of_parts()
        if self.c is not None and self.ending.c_last:
            total = self.operate("add C", total, None, self.convert(None, self.c, self.block.sum_format))
        return total

    def serial_total(self, parts: Iterable[Value]) -> Value:
        """As CUTLASS's serial split K: the first part's epilogue writes D, and each later one adds to that."""
        parts = iter(parts)
        total = self.round_total(self._with_addends(next(parts)))
        for part in parts:
            total = self.round_total(self._scaled_plus(part, total, "add the part"))
        return total

    def sum_of_parts(self) -> Value:
        return self.add_up(self.part)

    def add_up(self, part: Callable[[int], Value]) -> Value:
        """Each part is asked for only when it is needed, so that few exist at once."""
        count, order = len(self.block.runs), self.ending.split_order
        sums: dict[int, Value] = {}

        def take(number: int) -> Value:
            return sums.pop(number) if number in sums else part(number)

        first = first_part(count, order)
        if order != "tree":
            sums[first] = self.round_total(part(first))
        for into, other in additions(count, order):
            sums[into] = self.round_total(self.operate("add parts", take(into), None, take(other)))
        return take(first)

    def round_total(self, total: Value) -> Value:
        name = self.ending.total_format
        return self.round_through("round the total", total, get_format(name)) if name else total

    def starts_from_c(self, number: int) -> bool:
        return number == 0 and not self.ending.c_last

    def start(self, number: int) -> Value | None:
        """What a part's accumulator holds at first, if not zero."""
        c = self.c if self.starts_from_c(number) else None
        if number > 0 or self.first_bias is None:
            return c
        start = self.first_bias
        if c is not None:
            start = self.operate("add the bias to C", self.convert(None, c, self.block.working), None, start)
        return self.convert("convert the bias", start, self.block.op.d.format)

    def part(self, number: int) -> Value:
        runs, start = self.block.runs[number], self.start(number)
        if self.block.schedule.promote_every:
            total = self._promoted(runs, start)
        else:
            total = self.convert(None, self.chain(runs[0], start), self.block.sum_format)
        return self.round_part(number, total)

    def round_part(self, number: int, total: Value) -> Value:
        name = self.ending.partial_format
        return self.round_through(f"round part {number + 1}", total, get_format(name)) if name else total

    def _promoted(self, runs: list[np.ndarray], start: Value | None) -> Value:
        block = self.block
        total = self.convert("convert C", self.zero() if start is None else start, block.sum_format)
        for ks in runs:
            if len(ks):
                run = self.convert("convert", self.chain(ks, None), block.sum_format)
                scale_a, scale_b = map(self._optional, block.run_scales(ks))
                total = block.epilogue.scale_and_add(run, scale_a, scale_b, total, "promote", self.operate)
        return total

    def finish(self, total: Value) -> Value:
        """The epilogue."""
        return self.store(self._with_addends(total))

    def store(self, x: Value) -> Value:
        activation = self.block.epilogue.activation
        return self.write(self.activate(activation, x) if activation else x)

    def _with_addends(self, total: Value) -> Value:
        """total * scale_a * scale_b + beta * C + bias"""
        bias, rounds_first = self.last_bias, self.block.epilogue.round_before_bias
        if self.scaled_c is None and not rounds_first:
            return self._scaled_plus(total, bias, "add the bias")
        total = self._scaled_plus_c(total)
        if bias is None:
            return total
        if rounds_first:
            total = self.round_through("round before the bias", total, self.block.output)
        return self.operate("add the bias", total, None, bias)

    def _scaled_plus_c(self, total: Value) -> Value:
        if self.scaled_c is None:
            return self._scaled_plus(total, None)
        block, epilogue = self.block, self.block.epilogue
        c = self.convert(None, self.scaled_c, block.working)
        beta = self.given(cast(np.full((1, 1, 1), epilogue.beta), block.working))
        beta_is_only_scale = all(scale is None for scale in block.final_scales())
        if epilogue.fused_beta or (epilogue.fused and beta_is_only_scale):
            return self.operate("apply beta and add C", c, beta, self._scaled_plus(total, None))
        return self._scaled_plus(total, self.operate("apply beta", c, beta, None), "add C")

    def _scaled_plus(self, total: Value, addend: Value | None, what: str = "add") -> Value:
        block = self.block
        scale_a, scale_b = map(self._optional, block.final_scales())
        total = self.convert("convert", total, block.working)
        scaled: Value = block.epilogue.scale_and_add(total, scale_a, scale_b, addend, what, self.operate)
        return scaled

    def zero(self) -> Value:
        return self.given(np.zeros(self.block.shape, self.block.op.d.format.dtype))

    @staticmethod
    def values_of(bits: np.ndarray, format: Format) -> np.ndarray:
        return bits.view(format.dtype)

    def _optional(self, array: np.ndarray | None) -> Value | None:
        return None if array is None else self.given(array)

    @abstractmethod
    def given(self, array: np.ndarray) -> Value:
        """An input: C, a scale or the bias."""

    @abstractmethod
    def chain(self, ks: np.ndarray, start: Value | None) -> Value:
        """The accumulator after the instructions for these k, from `start` or from zero."""

    @abstractmethod
    def operate(self, what: str, x: Value, scale: Value | None, addend: Value | None) -> Value:
        """x * scale + addend, rounded once, leaving out what is None."""

    @abstractmethod
    def convert(self, what: str | None, x: Value, format: Format) -> Value:
        """To the format that the next steps work in. `what` is None where that is not worth showing."""

    @abstractmethod
    def round_through(self, what: str, x: Value, format: Format) -> Value:
        """Rounded to a format, and brought back to the one that it had."""

    @abstractmethod
    def activate(self, activation: Activation, x: Value) -> Value:
        """In the format that it has."""

    @abstractmethod
    def write(self, x: Value) -> Value:
        """Rounded to the output's format."""


class ArrayOrder(OrderOfWork[np.ndarray]):
    """The order of work on all the outputs of a block. `finish` also takes arrays with more leading axes."""

    @classmethod
    def compute(cls, block: Block) -> np.ndarray:
        if block.is_one_chain:  # and then even a NaN's bits are the matrix unit's own
            return block.chained(block.runs[0][0], block.arrays.get("c"))
        with float_mode.ieee_mode():
            return cls(block).result()

    def given(self, array: np.ndarray) -> np.ndarray:
        return array

    def chain(self, ks: np.ndarray, start: np.ndarray | None) -> np.ndarray:
        return self.block.chained(ks, None if start is None else start.view(self.block.op.d.format.bits_dtype))

    operate = staticmethod(multiply_add)

    def convert(self, what: str | None, x: np.ndarray, format: Format) -> np.ndarray:
        return x.astype(format.dtype, copy=False)

    def round_through(self, what: str, x: np.ndarray, format: Format) -> np.ndarray:
        rounded = x.astype(format.dtype) if (x.dtype, format.name) in DIRECT_ROUNDINGS else cast(x, format)
        return rounded.astype(x.dtype)

    def activate(self, activation: Activation, x: np.ndarray) -> np.ndarray:
        return activated(activation, x)

    def write(self, x: np.ndarray) -> np.ndarray:
        working = self.block.working
        if working.is_float:  # which NaN comes out of an addition depends on the processor
            x = np.where(np.isnan(x), working.dtype.type("nan"), x)
        return cast(x, self.block.output, saturate=self.block.epilogue.saturate)
