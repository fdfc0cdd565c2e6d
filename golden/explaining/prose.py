"""An explanation as text."""

from collections.abc import Iterator
from decimal import Context, Decimal
from fractions import Fraction

from emu import Instruction
from emu.integers import ceil_div
from emu.internal import Event
from golden.explaining.records import Element, ExplainedProduct, ExplainedStep, Number, Operation, floor_log2

FEW_PRODUCTS = 128  # up to this many, every step is shown in full
SHOWN_BITS = 16  # of those that a term loses
COLUMNS = ["term", "k", "a", "from", "b", "from", "scales", "value", "exponent", "cut at", "bits dropped"]


def decimal(value: Number, digits: int = 12) -> str:
    if isinstance(value, float):
        return str(value)
    context = Context(prec=digits)
    rounded = context.divide(Decimal(value.numerator), Decimal(value.denominator)).normalize(context)
    return format(rounded, "f" if -5 <= rounded.adjusted() < max(digits, 10) else "e")


def bits(element: Element) -> str:
    return f"0x{element.bits:0{ceil_div(element.format.bits, 4)}x}"


def element(given: Element, digits: int = 12) -> str:
    if given.value == 0 and given.bits & given.format.sign_bit:
        return f"-0 ({bits(given)})"
    if given.format.bits == 64:
        digits = 19  # enough to tell it from its neighbours
    return f"{decimal(given.value, digits)} ({bits(given)})"


def heading(op: Instruction, at: tuple[int, ...], steps: list[ExplainedStep]) -> Iterator[str]:
    yield f"D{list(at)} on {op.target} {op.name}"
    yield f"  arithmetic: {op.evidence.arithmetic}; lane maps: {op.evidence.layout}"
    if steps and len(at) > 1 and (place := steps[-1].result.place):
        row, column = at[-2] % op.m, at[-1] % op.n
        yield f"  row {row}, column {column} of its {op.m}x{op.n} tile: lane {place.lane}, register {place.register}"
        yield "  L5 r2.16 means lane 5, register 2 of that operand, from bit 16"


def steps_worth_showing(steps: list[ExplainedStep]) -> set[int]:
    if sum(len(step.products) for step in steps) <= FEW_PRODUCTS:
        return {step.number for step in steps}
    return {max(steps, key=_loss).number}


def history(entries: list[ExplainedStep | Operation], op: Instruction, chosen: set[int]) -> Iterator[str]:
    """The steps whose numbers are chosen in full, between blank lines, and everything else on a line each."""
    digits = _digits(op)
    count = sum(isinstance(each, ExplainedStep) for each in entries)
    needs_gap = True
    for each in entries:
        in_full = isinstance(each, ExplainedStep) and each.number in chosen
        if needs_gap or in_full:
            yield ""
        needs_gap = in_full
        if isinstance(each, Operation):
            yield _operation(each, digits)
        elif in_full:
            yield f"Step {each.number} of {count}: {_ks(each)}"
            yield from (f"  {line}" for line in _step(each, digits))
        else:
            yield f"Step {each.number}: {_ks(each)}: exact {decimal(each.exact, digits)} -> {element(each.result)}"


def conclusion(result: Element, exact: Number, error: Fraction | None, op: Instruction) -> Iterator[str]:
    yield ""
    yield f"Result: {result.format} {element(result)}"
    yield f"Exact:  {decimal(exact, _digits(op) + 5)}"
    if error is not None:
        unit = " ulps" if result.format.is_float else ""
        yield f"Error:  {decimal(error, 3)}{unit}"


def _digits(op: Instruction) -> int:
    """A few more than the accumulator holds, so that what a rounding loses shows."""
    return 22 if op.d.format.bits == 64 else 12


def _operation(operation: Operation, digits: int) -> str:
    formula = operation.formula.format(*(decimal(operand, digits) for operand in operation.operands))
    if len(operation.operands) > 1:
        formula += f" = {decimal(operation.exact, digits)}"
    what = operation.what[0].upper() + operation.what[1:]
    return f"{what}: {formula} -> {operation.result.format} {element(operation.result)}"


def _loss(step: ExplainedStep) -> Number:
    """The step at which an Inf or a NaN first appears has lost most."""
    if isinstance(step.result.value, float) or isinstance(step.exact, float):
        return float("inf")
    return abs(step.result.value - step.exact)


def _ks(step: ExplainedStep) -> str:
    ks = [product.k for product in step.products if product.k is not None]
    if not ks:
        return "padding"
    if len(ks) == 1:
        return f"k {ks[0]}"
    if ks == list(range(ks[0], ks[-1] + 1)):
        return f"k {ks[0]} to {ks[-1]}"
    return f"{len(ks)} of k {min(ks)} to {max(ks)}"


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
    rows = [_product_cells(product, digits) for product in step.products]
    rows.append(["", "", "", "", "", "", element(step.c)])
    table = [COLUMNS]
    for name, row in zip(terms, rows, strict=True):
        exponent = exponents.get(name, "") if cuts else ""
        cut = [f"2^{cuts[name].exponent}", _dropped(cuts[name])] if name in cuts else ["", ""]
        table.append([name, *row, exponent, *cut])
    yield from _aligned(table)
    yield from (_event(event, digits) for event in later)
    yield f"result {element(step.result)}; the exact sum is {decimal(step.exact, digits + 5)}"


def _product_cells(product: ExplainedProduct, digits: int) -> list[str]:
    cells = ["pad" if product.k is None else str(product.k)]
    for factor in (product.a, product.b):
        cells += [element(factor, 6), _source(factor)]
    scales = " * ".join(decimal(scale.value, 6) for scale in product.scales)
    return [*cells, scales, decimal(product.value, digits - 3)]


def _aligned(table: list[list[str]]) -> Iterator[str]:
    """Without the columns that have nothing under their heading."""
    columns = [column for column in zip(*table, strict=True) if any(column[1:])]
    widths = [max(map(len, column)) for column in columns]
    for row in zip(*columns, strict=True):
        yield "  ".join(map(str.ljust, row, widths)).rstrip()


def _source(factor: Element) -> str:
    return "memory" if factor.place is None else "L{} r{}.{}".format(*factor.place)


def _dropped(event: Event) -> str:
    """The magnitude's bits below the cut, and which way the rest went."""
    before, after = event.before, event.after
    if before is None or after is None or event.exponent is None or before == after:
        return ""
    below = abs(before) / Fraction(2) ** event.exponent % 1
    clauses = [_bits_below(below, event.exponent)] if below else []
    if abs(after) > abs(before):
        clauses.append("magnitude up")
    return ", ".join(clauses)


def _bits_below(fraction: Fraction, exponent: int) -> str:
    """The binary digits of a fraction of 2**exponent."""
    length = fraction.denominator.bit_length() - 1
    digits = f"{fraction.numerator:0{length}b}"
    if length <= SHOWN_BITS:
        return digits
    if floor_log2(fraction) >= -SHOWN_BITS:
        return f"{digits[:SHOWN_BITS]}... ({length} bits)"
    return f"all, from 2^{floor_log2(fraction) + exponent}"


def _event(event: Event, digits: int) -> str:
    before, after = (None if value is None else decimal(value, digits) for value in (event.before, event.after))
    if event.kind == "special":
        return event.subject
    if event.kind == "sum":
        return f"sum of {event.subject}: {after}"
    change = ""
    if after:
        change = f": {before} -> {after}" if before else f": {after}"
    if event.kind not in ("align", "round"):
        return f"{event.kind} {event.subject}{change}"
    if event.before == event.after:
        return f"{event.kind} {event.subject}: {after}, exact"
    return f"{event.kind} {event.subject} at 2^{event.exponent}{change}, dropping {_dropped(event)}"
