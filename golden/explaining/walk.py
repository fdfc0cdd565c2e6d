"""One output's way through the order of work of emu/matmul/order.py, with every step written down."""

from fractions import Fraction
from typing import NamedTuple

import numpy as np

import emu
from emu import Format, Operand
from emu.formats import format_of
from emu.internal import Activation, ArrayOrder, Block, OrderOfWork, Trace, activated, activation_name, plain_steps
from golden.explaining.records import Element, ExplainedProduct, ExplainedStep, Number, Operation, Place, plus, times


class Running(NamedTuple):
    """A value as the kernel has it, and as it would be had nothing been rounded."""

    array: np.ndarray  # one element
    ideal: Number

    @property
    def element(self) -> Element:
        return _element(self.array)


class Walk(OrderOfWork[Running]):
    """`block` holds one output, at (row, column) of a product whose K is `k`."""

    def __init__(self, block: Block, row: int, column: int, k: int) -> None:
        super().__init__(block)
        self.op, self.k = block.op, k
        self.row, self.column = row % self.op.m, column % self.op.n
        self.history: list[ExplainedStep | Operation] = []
        self._steps = 0

    def given(self, array: np.ndarray) -> Running:
        return Running(array, _element(array).value)

    def sum_of_parts(self) -> Running:
        """The history tells of every part before any is added, as they run side by side on a GPU."""
        parts = [self.part(number) for number in range(len(self.block.runs))]
        return self.add_up(parts.__getitem__)

    def chain(self, ks: np.ndarray, start: Running | None) -> Running:
        op = self.op
        start = self.zero() if start is None else start
        if not len(ks):
            return start
        products, inputs = self._products(ks)
        c = Element(op.c.format, start.element.bits, _place(op.c, self.row, self.column))
        ideal = start.ideal
        for step in plain_steps(op.arithmetic, inputs, c.bits, Trace):
            own = products[step.first : step.first + op.arithmetic.depth]
            added = plus(*(product.value for product in own))
            result = Element(op.d.format, step.d, _place(op.d, self.row, self.column))
            self._steps += 1
            self.history.append(
                ExplainedStep(
                    number=self._steps,
                    products=own,
                    c=c,
                    events=step.trace.events,
                    exact=plus(added, c.value),
                    result=result,
                )
            )
            c, ideal = result, plus(ideal, added)
        return Running(np.full((1, 1, 1), c.bits, op.d.format.bits_dtype).view(op.d.format.dtype), ideal)

    def _products(self, ks: np.ndarray) -> tuple[list[ExplainedProduct], dict[str, list[int]]]:
        """The products of these k, as records and as the bits that the unit is given."""
        factors = self.block.factors(ks)
        inputs = factors.of_output(0, 0, 0)
        rows_of_b = list(range(len(ks)))  # that each of A's elements meets
        if self.op.sparsity and factors.index is not None:
            rows_of_b = self.op.sparsity.columns(factors.index[0, 0]).tolist()
        return [self._product(inputs, at, row, int(ks[row])) for at, row in enumerate(rows_of_b)], inputs

    def _product(self, inputs: dict[str, list[int]], at: int, row_of_b: int, k: int) -> ExplainedProduct:
        op = self.op
        a = Element(op.a.format, inputs["a"][at], _place(op.a, self.row, at % op.stored_k))
        b = Element(op.b.format, inputs["b"][at], _place(op.b, row_of_b % op.k, self.column))
        scales = (
            Element(op.operands[name].format, inputs[name][at]) for name in ("a_scale", "b_scale") if name in inputs
        )
        return ExplainedProduct(k if k < self.k else None, a, b, tuple(scales))

    def operate(self, what: str, x: Running, scale: Running | None, addend: Running | None) -> Running:
        formula, operands = "{}", [x.element.value]
        exact, ideal = x.element.value, x.ideal
        if scale:
            formula += " * {}"
            operands.append(scale.element.value)
            exact, ideal = times(exact, scale.element.value), times(ideal, scale.ideal)
        if addend:
            formula += " + {}"
            operands.append(addend.element.value)
            exact, ideal = plus(exact, addend.element.value), plus(ideal, addend.ideal)
        array = ArrayOrder.operate(what, x.array, scale.array if scale else None, addend.array if addend else None)
        result = Running(array, ideal)
        self.history.append(
            Operation(what=what, formula=formula, operands=tuple(operands), exact=exact, result=result.element)
        )
        return result

    def convert(self, what: str | None, x: Running, format: Format) -> Running:
        if what is None:
            return Running(x.array.astype(format.dtype), x.ideal)
        return self._cast(what, x, format)

    def round_through(self, what: str, x: Running, format: Format) -> Running:
        return self.convert(None, self._cast(what, x, format), x.element.format)

    def activate(self, activation: Activation, x: Running) -> Running:
        name, value = activation_name(activation), x.element.value
        result = Running(activated(activation, x.array), _exactly_activated(activation, x.ideal))
        exact = _exactly_activated(activation, value)
        self.history.append(
            Operation(what=f"apply {name}", formula="{}", operands=(value,), exact=exact, result=result.element)
        )
        return result

    def write(self, x: Running) -> Running:
        output = self.block.output
        return self._cast("write", x, output, self.block.epilogue.saturate, even_if_exact=output != self.op.d.format)

    def _cast(
        self, what: str, x: Running, format: Format, saturate: bool = False, even_if_exact: bool = False
    ) -> Running:
        if x.array.dtype == format.dtype and not saturate and not format.ignored_bits:
            return x
        value = x.element.value
        result = Running(emu.cast(x.array, format, saturate=saturate), x.ideal)
        if even_if_exact or result.element.value != value:
            self.history.append(
                Operation(what=what, formula="{}", operands=(value,), exact=value, result=result.element)
            )
        return result


def _exactly_activated(activation: Activation, value: Number) -> Number:
    """But for a ReLU, only as exactly as f64 allows."""
    if activation == "relu":
        return Fraction(0) if value <= 0 else value
    return _element(activated(activation, np.full((1, 1, 1), float(value)))).value


def _element(array: np.ndarray) -> Element:
    format = format_of(array.dtype)
    assert format
    return Element(format, int(emu.to_bits(array).item()))


def _place(operand: Operand, row: int, column: int) -> Place | None:
    if operand.layout is None:  # it is read from memory
        return None
    lane, slot = operand.sources[0, row, column].tolist()
    return Place(lane, *divmod(slot * operand.width + operand.padding_bits, operand.word_bits))
