"""An explanation as text."""

from collections.abc import Iterator
from decimal import Context, Decimal
from fractions import Fraction
from typing import TYPE_CHECKING

from emu.arithmetic.trace import Event
from golden.explaining.records import Element, ExplainedStep, Number, Operation, lg

if TYPE_CHECKING:
    from golden.explaining.explanation import Explanation

FEW_PRODUCTS = 128  # up to this many, every step is shown in full
SHOWN_BITS = 16


def decimal(value: Number, digits: int = 12) -> str:
    if isinstance(value, float):
        return str(value)
    context = Context(prec=digits)
    rounded = context.divide(Decimal(value.numerator), Decimal(value.denominator)).normalize(context)
    return format(rounded, "f" if -5 <= rounded.adjusted() < max(digits, 10) else "e")


def bits(element: Element) -> str:
    return f"0x{element.bits:0{-(-element.format.bits // 4)}x}"


def element(given: Element, digits: int = 12) -> str:
    minus_zero = given.value == 0 and given.bits & given.format.sign_bit
    return f"{'-0' if minus_zero else decimal(given.value, 19 if given.format.bits == 64 else digits)} ({bits(given)})"


def lines(explanation: "Explanation", chosen: set[int] | None) -> Iterator[str]:
    op, steps = explanation.instruction, explanation.steps
    yield f"D{list(explanation.at)} on {op.target} {op.name}"
    yield f"  arithmetic: {op.evidence.arithmetic}; lane maps: {op.evidence.layout}"
    if steps and (place := steps[-1].result.place):
        row, column = explanation.at[-2] % op.m, explanation.at[-1] % op.n
        yield f"  row {row}, column {column} of its {op.m}x{op.n} tile: lane {place.lane}, register {place.register}"
        yield "  L5 r2.16 means lane 5, register 2 of that operand, from bit 16"
    if chosen is None:
        few = sum(len(step.products) for step in steps) <= FEW_PRODUCTS
        chosen = {step.number for step in steps} if few else {max(steps, key=_loss).number}
    digits, spaced = 22 if op.d.format.bits == 64 else 12, True
    for each in explanation.history:
        in_full = isinstance(each, ExplainedStep) and each.number in chosen
        yield from [""] * (spaced or in_full)
        spaced = in_full
        if isinstance(each, Operation):
            formula = each.formula.format(*(decimal(operand, digits) for operand in each.operands))
            formula += f" = {decimal(each.exact, digits)}" * (len(each.operands) > 1)
            yield f"{each.what[0].upper()}{each.what[1:]}: {formula} -> {each.result.format} {element(each.result)}"
        elif in_full:
            yield f"Step {each.number} of {len(steps)}: {_ks(each)}"
            yield from (f"  {line}" for line in _step(each, digits))
        else:
            yield f"Step {each.number}: {_ks(each)}: exact {decimal(each.exact, digits)} -> {element(each.result)}"
    yield ""
    yield f"Result: {explanation.result.format} {element(explanation.result)}"
    yield f"Exact:  {decimal(explanation.exact, digits + 5)}"
    if (ulps := explanation.error_ulps) is not None:
        yield f"Error:  {decimal(ulps, 3)}{' ulps' * explanation.result.format.is_float}"
    if len(chosen) < len(steps):
        yield "To see other steps in full, give --step N or --all (in Python, .text(steps=...))."


def _loss(step: ExplainedStep) -> Number:
    """The step at which an Inf or a NaN first appears has lost most."""
    if isinstance(step.result.value, float) or isinstance(step.exact, float):
        return float("inf")
    return abs(step.result.value - step.exact)


def _ks(step: ExplainedStep) -> str:
    ks = [product.k for product in step.products if product.k is not None]
    if not ks:
        return "padding"
    whole = ks == list(range(ks[0], ks[-1] + 1))
    return (
        f"k {ks[0]}"
        if len(ks) == 1
        else f"k {ks[0]} to {ks[-1]}"
        if whole
        else f"{len(ks)} of k {min(ks)} to {max(ks)}"
    )


def _step(step: ExplainedStep, digits: int) -> Iterator[str]:
    terms = [f"p{at}" for at in range(len(step.products))] + ["c"]
    cuts: dict[str, Event] = {}  # the first alignment of each term goes in the table
    later = []
    for event in step.events:
        if event.kind == "align" and event.subject in terms and event.subject not in cuts:
            cuts[event.subject] = event
        elif event.kind != "term":
            later.append(event)
    exponents = {event.subject: str(event.exponent) for event in step.events if event.kind == "term" and event.before}
    rows = [
        [
            "pad" if product.k is None else str(product.k),
            *(text for factor in (product.a, product.b) for text in (element(factor, 6), _source(factor))),
            " * ".join(decimal(scale.value, 6) for scale in product.scales),
            decimal(product.value, digits - 3),
        ]
        for product in step.products
    ] + [["", "", "", "", "", "", element(step.c)]]
    table = [["term", "k", "a", "from", "b", "from", "scales", "value", "exponent", "cut at", "bits dropped"]]
    for name, row in zip(terms, rows, strict=True):
        cut = cuts.get(name)
        exponent = exponents.get(name, "") if cuts else ""
        table.append([name, *row, exponent, *((f"2^{cut.exponent}", _dropped(cut)) if cut else ("", ""))])
    columns = [column for column in zip(*table, strict=True) if any(column[1:])]
    widths = [max(map(len, column)) for column in columns]
    yield from ("  ".join(map(str.ljust, row, widths)).rstrip() for row in zip(*columns, strict=True))
    yield from (_event(event, digits) for event in later)
    yield f"result {element(step.result)}; the exact sum is {decimal(step.exact, digits + 5)}"


def _source(factor: Element) -> str:
    return "memory" if factor.place is None else "L{} r{}.{}".format(*factor.place)


def _dropped(event: Event) -> str:
    """The magnitude's bits below the cut, and which way the rest went."""
    before, after = event.before, event.after
    if before is None or after is None or event.exponent is None or before == after:
        return ""
    below = abs(before) / Fraction(2) ** event.exponent % 1
    length = below.denominator.bit_length() - 1
    digits = f"{below.numerator:0{length}b}"
    if length > SHOWN_BITS:
        digits = (
            f"{digits[:SHOWN_BITS]}... ({length} bits)"
            if lg(below) >= -SHOWN_BITS
            else f"all, from 2^{lg(below) + event.exponent}"
        )
    return digits * bool(below) + f"{', ' * bool(below)}magnitude up" * (abs(after) > abs(before))


def _event(event: Event, digits: int) -> str:
    before, after = (None if value is None else decimal(value, digits) for value in (event.before, event.after))
    if event.kind == "special":
        return event.subject
    if event.kind == "sum":
        return f"sum of {event.subject}: {after}"
    change = f": {before} -> {after}" if before and after else f": {after}" if after else ""
    if event.kind not in ("align", "round"):
        return f"{event.kind} {event.subject}{change}"
    if event.before == event.after:
        return f"{event.kind} {event.subject}: {after}, exact"
    return f"{event.kind} {event.subject} at 2^{event.exponent}{change}, dropping {_dropped(event)}"
