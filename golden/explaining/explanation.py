"""The explanation of one output, as an object and as JSON."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any

import numpy as np

import emu
from emu import Epilogue, Error, Instruction, Schedule
from emu.errors import whole_number
from emu.internal import ArrayOrder, Gemm, float_mode
from golden.bringup.cases.vectors import Vectors
from golden.explaining import prose
from golden.explaining.case_output import one_output
from golden.explaining.records import Element, ExplainedStep, Number, Operation, floor_log2, is_nan
from golden.explaining.walk import Walk

JSON_VERSION = 1
MAX_K = 1 << 18


def explain(
    op: Instruction | Vectors,
    a: Any,
    b: Any = None,
    c: Any = None,
    *,
    at: tuple[int, ...] | None = None,
    schedule: Schedule | None = None,
    epilogue: Epilogue | None = None,
    index: Any = None,
    a_scale: Any = None,
    b_scale: Any = None,
) -> "Explanation":
    """How the output `at` (row, column), after any batch indices, comes about. The rest is as for `emu.gemm`.

    `explain(case, number)` is for a vector of golden ones. A tile also needs `at`: (row, column), after any block.
    """
    if isinstance(op, Vectors):
        if any(given is not None for given in (b, c, schedule, epilogue, index, a_scale, b_scale)):
            raise Error("A case holds its own operands. Give only a vector's number, and for a tile `at`.")
        unit, operands, place = one_output(op, a, at)
        explanation = explain(unit, **operands)
        return replace(explanation, at=place)
    if b is None:
        raise Error("b is missing. Give an instruction, a and b, or a case and a vector's number.")
    whole = Gemm(op, a, b, c, schedule=schedule, epilogue=epilogue, index=index, a_scale=a_scale, b_scale=b_scale)
    axes = (*("batch index" for _ in whole.batch), "row", "column")
    if not isinstance(at, tuple | list) or len(at) != len(axes) or 0 in whole.shape:
        raise Error(f"at is {at!r}, but the result has shape {whole.shape}, so it must be ({', '.join(axes)}).")
    at = tuple(whole_number(f"The {axis}", i, 0, size - 1) for axis, i, size in zip(axes, at, whole.shape, strict=True))
    if whole.k > MAX_K:
        raise Error(f"K is {whole.k:,}, past the limit of {MAX_K:,} for an explanation. Explain a part of K.")
    op.warn_if_assumed(*op.evidence)
    item = int(np.ravel_multi_index(at[:-2], whole.batch)) if whole.batch else 0
    block = whole.block(range(item, item + 1), [at[-2]], [at[-1]])
    result = Element(whole.output, int(emu.to_bits(ArrayOrder.compute(block)).item()))
    walk = Walk(block, at[-2], at[-1], whole.k)
    with float_mode.ieee_mode():
        walked = walk.result()
    both_nan = is_nan(walked.element.value) and is_nan(result.value)  # the epilogue picks its own NaN
    if walked.element.bits != result.bits and not both_nan:
        raise RuntimeError(f"The steps give {walked.element.bits:#x} but gemm gives {result.bits:#x}: a bug in wavemu.")
    return Explanation(instruction=op, at=at, history=walk.history, result=result, exact=walked.ideal)


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Explanation:
    instruction: Instruction
    at: tuple[int, ...]
    history: list[ExplainedStep | Operation]  # in the order in which they happen
    result: Element  # .bits, .value and .format
    exact: Number  # what the output would be had nothing been rounded

    @property
    def steps(self) -> list[ExplainedStep]:
        return [each for each in self.history if isinstance(each, ExplainedStep)]

    @property
    def error_ulps(self) -> Fraction | None:
        """result - exact, in units of the result's last place. None if either is not finite."""
        value, format = self.result.value, self.result.format
        if isinstance(value, float) or isinstance(self.exact, float):
            return None
        exponent = max(floor_log2(value), format.min_exponent) if value else format.min_exponent
        return (value - self.exact) / Fraction(2) ** (exponent - format.fraction_bits if format.is_float else 0)

    def __repr__(self) -> str:
        return f"<Explanation of {list(self.at)}: {prose.element(self.result)} in {len(self.steps)} steps>"

    def __str__(self) -> str:
        return self.text()

    def text(self, *, steps: Iterable[int] | None = None) -> str:
        """These steps, counted from 1, in full. By default all if they are few, otherwise the one that lost most."""
        if steps is None:
            chosen = prose.steps_worth_showing(self.steps)
        else:
            chosen = {whole_number("The step", number, 1, len(self.steps)) for number in steps}
        lines = [
            *prose.heading(self.instruction, self.at, self.steps),
            *prose.history(self.history, self.instruction, chosen),
            *prose.conclusion(self.result, self.exact, self.error_ulps, self.instruction),
        ]
        if len(chosen) < len(self.steps):
            lines.append("To see other steps in full, give --step N or --all (in Python, .text(steps=...)).")
        return "\n".join(lines)

    def to_json(self) -> dict[str, Any]:
        """Plain values that `json.dumps` takes. Numbers are exact hex floats, of any length, as text."""
        op, ulps = self.instruction, self.error_ulps
        return {
            "version": JSON_VERSION,
            "target": op.target,
            "instruction": op.name,
            "evidence": {part: str(grade) for part, grade in op.evidence._asdict().items()},
            "at": list(self.at),
            "result": _element(self.result),
            "exact": _hex(self.exact),
            "error_ulps": None if ulps is None else prose.decimal(ulps),
            "history": [_step(each) if isinstance(each, ExplainedStep) else _operation(each) for each in self.history],
        }


def _hex(value: Number | None) -> str | None:
    if not isinstance(value, Fraction):
        return None if value is None else str(value)
    return f"{value.numerator:#x}p{1 - value.denominator.bit_length()}"


def _element(element: Element) -> dict[str, Any]:
    about = {"format": element.format.name, "bits": prose.bits(element), "value": _hex(element.value)}
    return about | {"decimal": prose.decimal(element.value), "place": element.place and element.place._asdict()}


def _step(step: ExplainedStep) -> dict[str, Any]:
    return {
        "type": "step",
        "number": step.number,
        "c": _element(step.c),
        "products": [
            {
                "k": p.k,
                "a": _element(p.a),
                "b": _element(p.b),
                "scales": [*map(_element, p.scales)],
                "value": _hex(p.value),
            }
            for p in step.products
        ],
        "events": [each._asdict() | {"before": _hex(each.before), "after": _hex(each.after)} for each in step.events],
        "exact": _hex(step.exact),
        "result": _element(step.result),
    }


def _operation(operation: Operation) -> dict[str, Any]:
    about = {"type": "operation", "what": operation.what, "operands": list(map(_hex, operation.operands))}
    return about | {"exact": _hex(operation.exact), "result": _element(operation.result)}
