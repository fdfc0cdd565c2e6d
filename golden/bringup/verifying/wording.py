"""Outputs and inputs as a verification shows them: in hex, with their values and their places."""

from dataclasses import replace

import numpy as np

from emu import Format, Instruction
from emu.integers import ceil_div
from emu.internal import exact, to_float64
from golden.bringup.cases.vectors import Case, Vectors
from golden.bringup.reporting.findings import Example, Failure
from golden.bringup.stimulus.outputs import Dot
from golden.bringup.verifying.device import SeenOutput
from golden.bringup.verifying.slots import place_of


def _hex(format: Format, bits: int, unknown: int = 0) -> str:
    width = ceil_div(format.bits, 4)
    digits = zip(f"{bits:0{width}x}", f"{unknown:0{width}x}", strict=True)
    return "0x" + "".join(digit if mask == "0" else "x" for digit, mask in digits)


def _decimal_digits(format: Format) -> int:
    """Enough to tell any two of its values apart."""
    if format.bits > 32:
        return 17
    return 9 if format.is_float else 10


def _shown(format: Format, bits: int, unknown: int = 0) -> str:
    """As in "0x3c00 (1)"."""
    if unknown:
        return _hex(format, bits, unknown)
    read = np.array(bits >> format.ignored_bits << format.ignored_bits, format.bits_dtype)
    with np.errstate(invalid="ignore"):  # a signalling NaN
        value = float(to_float64(read.view(format.dtype)))
    return f"{_hex(format, bits)} ({value:.{_decimal_digits(format)}g})"


def _place(case: Vectors, seen: SeenOutput) -> str:
    op, place = case.instruction, place_of(case, seen.vector)
    if isinstance(case, Case):
        block, row, column = seen.place
        if op.blocks > 1:
            place += f", block {block}"
        place += f", row {row}, column {column}"
        if op.d.layout:
            lane, slot = op.d.layout.locate(row, column, block)[0]
            place += f" (lane {lane}, register {slot * op.d.width // 32})"
    return place


def as_failure(case: Vectors, seen: SeenOutput) -> Failure:
    format = case.instruction.d.format
    expected, actual = _shown(format, seen.expected), _shown(format, seen.actual, seen.unknown)
    return Failure(place=_place(case, seen), expected=expected, actual=actual)


def terms_in(op: Instruction, dot: Dot) -> list[int]:
    """The k of each product with no zero factor and, as one more after the last, c unless it is zero."""
    terms = [
        k
        for k, (a, b) in enumerate(zip(dot.a, dot.b, strict=True))
        if not exact.decode(op.a.format, a).is_zero and not exact.decode(op.b.format, b).is_zero
    ]
    if not exact.decode(op.c.format, dot.c).is_zero:
        terms.append(len(dot.a))
    return terms


def as_example(op: Instruction, seen: SeenOutput) -> Example:
    dot = seen.dot
    inputs = {"a": dot.a, "b": dot.b, "c": [dot.c]} | dot.factors
    terms = terms_in(op, dot)
    bits_of_terms = [*(a | b for a, b in zip(dot.a, dot.b, strict=True)), dot.c]

    def term(k: int) -> str:
        if k == len(dot.a):
            return f"c = {_shown(op.c.format, dot.c)}"
        return f"p{k} = " + " * ".join(_shown(op.operands[name].format, bits[k]) for name, bits in dot.factors.items())

    return Example(
        terms=[term(k) for k in terms],
        zero_terms=[term(k) for k, bits in enumerate(bits_of_terms) if bits and k not in terms],
        inputs={name: [_hex(op.operands[name].format, each) for each in bits] for name, bits in inputs.items()},
        expected=_shown(op.d.format, seen.expected),
        actual=_shown(op.d.format, seen.actual, seen.unknown),
    )


def as_examples(case: Vectors, failures: list[tuple[str, SeenOutput]]) -> list[Example]:
    """The first failure of each class."""
    firsts: dict[str, SeenOutput] = {}
    for kind, seen in failures:
        firsts.setdefault(kind, seen)
    op = case.instruction
    return [replace(as_example(op, seen), kind=kind, place=_place(case, seen)) for kind, seen in firsts.items()]
