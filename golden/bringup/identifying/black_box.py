"""A device that can be asked for dot products."""

from collections.abc import Callable
from typing import Any

import numpy as np

from emu import Error, Instruction
from emu.internal import as_array, bits_of

Dut = Callable[..., Any]  # like op.dot
Bits = dict[str, np.ndarray]  # a and b [count, k], c [count], and any scales [count, blocks]


def selected(inputs: Bits, which: np.ndarray) -> Bits:
    return {name: bits[which] for name, bits in inputs.items()}


def joined(parts: list[Bits]) -> Bits:
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def require_dut(dut: Any) -> None:
    if not callable(dut):
        raise Error(f"dut is {dut!r:.100}, but must be a function dut(a, b, c) that gives d, as op.dot does.")


def ask(op: Instruction, dut: Dut, inputs: Bits) -> np.ndarray:
    """The bits of the device's results. It gets copies, so it may write to them."""
    values = {name: bits.copy().view(op.operands[name].format.dtype) for name, bits in inputs.items()}
    format, count = op.d.format, len(inputs["c"])
    answer = dut(values.pop("a"), values.pop("b"), values.pop("c"), **values)
    if isinstance(answer, list) and all(isinstance(word, int) and 0 <= word < 1 << format.bits for word in answer):
        answer = np.array(answer, format.bits_dtype)
    d = None if answer is None else as_array(answer, "dut's result")
    if d is None or d.shape != (count,):
        gave = "None" if d is None else f"shape {d.shape}"
        raise Error(f"dut gave {gave} for {count:,} dot products, but must give one result for each, as op.dot does.")
    return np.array(d if d.dtype == format.bits_dtype else bits_of(d, format, "dut's result"))


class Interview:
    """All that a device has been asked, and its answers."""

    def __init__(self, op: Instruction, dut: Dut, limit: int) -> None:
        self.op, self.dut, self.limit = op, dut, limit
        self.inputs: Bits = {}
        self.answers = np.zeros(0, op.d.format.bits_dtype)

    @property
    def left(self) -> int:
        return self.limit - len(self.answers)

    def ask(self, inputs: Bits) -> np.ndarray:
        """Only as many as the limit leaves."""
        inputs = {name: bits[: self.left] for name, bits in inputs.items()}
        answers = ask(self.op, self.dut, inputs) if self.left else self.answers[:0]
        self.inputs = {x: np.concatenate([self.inputs.get(x, bits[:0]), bits]) for x, bits in inputs.items()}
        self.answers = np.concatenate([self.answers, answers])
        return answers
