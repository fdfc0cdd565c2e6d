"""One output's way through a schedule and an epilogue, in the order of emu/matmul/block.py, with everything kept."""

from functools import reduce
from typing import NamedTuple

import numpy as np

import emu
from emu import Format, Operand
from emu.arithmetic.trace import Trace
from emu.formats import format_of
from emu.internal import is_compiled
from emu.matmul.block import Block, total_format
from golden.explaining.records import Element, ExplainedProduct, ExplainedStep, Number, Operation, Place, plus, times


class Running(NamedTuple):
    """A value as the kernel has it, and as it would be had nothing been rounded."""

    array: np.ndarray  # one element
    ideal: Number

    @property
    def element(self) -> Element:
        format = format_of(self.array.dtype)
        assert format
        return Element(format, int(emu.to_bits(self.array).item()))

    def widened(self, format: Format) -> "Running":
        return Running(self.array.astype(format.dtype), self.ideal)


def given(array: np.ndarray) -> Running:
    return Running(array, Running(array, 0).element.value)


class Walk:
    """`block` holds one output, at (row, column) of a product whose K is `k`."""

    def __init__(self, block: Block, row: int, column: int, k: int) -> None:
        self.block, self.op, self.k = block, block.op, k
        self.row, self.column = row % self.op.m, column % self.op.n
        self.history: list[ExplainedStep | Operation] = []
        self._steps = 0

    def result(self) -> Running:
        block, schedule = self.block, self.block.schedule
        c = given(block.arrays["c"].view(self.op.c.format.dtype)) if "c" in block.arrays else None
        parts = [self._part(at, c if at == 0 and not schedule.c_last else None) for at in range(len(block.runs))]
        total = self._sum(parts[::-1] if schedule.split_order == "reverse" else parts)
        if c and schedule.c_last:
            total = self._operate("add C", total, None, c.widened(total.element.format))
        left = block.arrays.keys() - ({"scale_a", "scale_b"} if block.scales_each_run else set())
        a, b, bias = (given(block.arrays[name]) if name in left else None for name in ("scale_a", "scale_b", "bias"))
        total = self._convert("convert", total, block.working)
        total = self._scale_and_add("add the bias", total, a, b, bias)
        return self._convert("write", total, block.output, block.epilogue.saturate)

    def _part(self, at: int, c: Running | None) -> Running:
        block, accumulator, every = self.block, self.op.d.format, self.block.schedule.promote_every
        wide = block.working if block.scales_each_run else total_format(accumulator)
        zero = given(np.zeros((1, 1, 1), accumulator.dtype))
        if not every:
            total = self._chain(block.runs[at][0], c or zero).widened(wide)
        else:
            total = self._convert("convert C", c or zero, wide)
            for ks in filter(len, block.runs[at]):
                run = self._convert("convert", self._chain(ks, zero), wide)
                a, b = (None if x is None else given(x) for x in block._run_scales(int(ks.min()) // every))
                total = self._scale_and_add("promote", run, a, b, total)
        return self._through(f"round part {at + 1}", total, block.schedule.partial_format)

    def _sum(self, parts: list[Running]) -> Running:
        def add(total: Running, part: Running) -> Running:
            added = self._operate("add parts", total, None, part)
            return self._through("round the total", added, self.block.schedule.total_format)

        if self.block.schedule.split_order != "tree":
            return reduce(add, parts[1:], self._through("round the total", parts[0], self.block.schedule.total_format))
        if len(parts) == 1:
            return parts[0]
        half = 1 << ((len(parts) - 1).bit_length() - 1)
        return add(self._sum(parts[:half]), self._sum(parts[half:]))

    def _chain(self, ks: np.ndarray, start: Running) -> Running:
        op, depth = self.op, self.op.arithmetic.depth
        if not len(ks):
            return start
        factors = self.block.factors(ks)
        inputs = factors.of_output(0, 0, 0)
        rows = op.sparsity.columns(factors.index[0, 0]) if op.sparsity and factors.index is not None else range(len(ks))
        place = _place(op.d, self.row, self.column)
        c, ideal = Element(op.c.format, start.element.bits, _place(op.c, self.row, self.column)), start.ideal
        for first in range(0, len(inputs["a"]), depth):
            products = [
                self._product(inputs, at, int(rows[at]), int(ks[rows[at]])) for at in range(first, first + depth)
            ]
            part, trace = {name: bits[first : first + depth] for name, bits in inputs.items()}, Trace()
            traced = {"trace": trace} if is_compiled(op.arithmetic) else {}
            result = Element(
                op.d.format, int(op.arithmetic.step(part.pop("a"), part.pop("b"), c.bits, **part, **traced)), place
            )
            added = plus(*(product.value for product in products))
            self._steps += 1
            self.history.append(
                ExplainedStep(
                    number=self._steps,
                    products=products,
                    c=c,
                    events=trace.events,
                    exact=plus(added, c.value),
                    result=result,
                )
            )
            c, ideal = result, plus(ideal, added)
        return Running(np.full((1, 1, 1), c.bits, op.d.format.bits_dtype).view(op.d.format.dtype), ideal)

    def _product(self, inputs: dict[str, list[int]], at: int, row_of_b: int, k: int) -> ExplainedProduct:
        op = self.op
        a = Element(op.a.format, inputs["a"][at], _place(op.a, self.row, at % op.stored_k))
        b = Element(op.b.format, inputs["b"][at], _place(op.b, row_of_b % op.k, self.column))
        scales = (
            Element(op.operands[name].format, inputs[name][at]) for name in ("a_scale", "b_scale") if name in inputs
        )
        return ExplainedProduct(k if k < self.k else None, a, b, tuple(scales))

    def _scale_and_add(
        self, what: str, x: Running, a: Running | None, b: Running | None, addend: Running | None
    ) -> Running:
        epilogue = self.block.epilogue
        scales = [(name, scale) for name, scale in (("scale_a", a), ("scale_b", b)) if scale]
        if epilogue.scale_order == "b_first":
            scales.reverse()
        if epilogue.scale_order == "product" and a and b:
            scales = [("the scales", self._operate("multiply the scales", a, b, None))]
        last = scales.pop() if epilogue.fused and scales and addend else None
        for name, scale in scales:
            x = self._operate(f"apply {name}", x, scale, None)
        if last:
            return self._operate(f"apply {last[0]} and {what}", x, last[1], addend)
        return self._operate(what, x, None, addend) if addend else x

    def _operate(self, what: str, x: Running, scale: Running | None, addend: Running | None) -> Running:
        """x * scale + addend, rounded once."""
        array = self.block.epilogue.scale_and_add(x.array, scale and scale.array, None, addend and addend.array)
        factors, terms = [x, scale] if scale else [x], [addend] if addend else []
        result = Running(array, plus(times(*(each.ideal for each in factors)), *(each.ideal for each in terms)))
        values = tuple(each.element.value for each in factors + terms)
        exact = plus(times(*values[: len(factors)]), *values[len(factors) :])
        formula = "{}" + " * {}" * bool(scale) + " + {}" * bool(addend)
        self.history.append(Operation(what=what, formula=formula, operands=values, exact=exact, result=result.element))
        return result

    def _convert(self, what: str, x: Running, format: Format, saturate: bool = False) -> Running:
        if x.array.dtype == format.dtype and not saturate and not format.ignored_bits:
            return x
        result, value = Running(emu.cast(x.array, format, saturate=saturate), x.ideal), x.element.value
        if result.element.value != value or (what == "write" and format != self.op.d.format):
            self.history.append(
                Operation(what=what, formula="{}", operands=(value,), exact=value, result=result.element)
            )
        return result

    def _through(self, what: str, x: Running, format: str | None) -> Running:
        return x if format is None else self._convert(what, x, emu.get_format(format)).widened(x.element.format)


def _place(operand: Operand, row: int, column: int) -> Place | None:
    if operand.layout is None:
        return None
    lane, slot = operand.sources[0, row, column].tolist()
    return Place(lane, *divmod(slot * operand.width, operand.word_bits))
