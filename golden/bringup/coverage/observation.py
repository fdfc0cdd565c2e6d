"""Which coverage bins one dot product falls in, judged by what the unit's plain definition did with it.

1.0 * 1.0 + 1.0 * 2**-12 + 0 falls in "distance: 12", "input: c is +0", "rounding: exact" and "result: normal".
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

from emu import Format
from emu.arithmetic import Trace
from emu.internal import exact, is_compiled, plain_steps, terms_of
from golden.bringup.stimulus.outputs import Dot
from golden.bringup.stimulus.unit_profile import UnitProfile

Term = exact.Term

SOME_CANCELLED = 3  # leading bits
BEYOND_WIDTH = 2  # distances this far past the unit's widest cut still have a bin each


class _RawEvent(NamedTuple):
    subject: str
    before: Any
    after: Any
    exponent: Any


class _RawTrace(Trace):
    """Keeps the definitions' own integers, which is several times quicker than making fractions of them."""

    def __init__(self) -> None:
        self.of_kind: dict[str, list[_RawEvent]] = {}

    def add(
        self, kind: str, subject: str, before: int | None = None, after: int | None = None, exponent: int | None = None
    ) -> None:
        self.of_kind.setdefault(kind, []).append(_RawEvent(subject, before, after, exponent))

    def __getitem__(self, kind: str) -> list[_RawEvent]:
        return self.of_kind.get(kind, [])


def last_distance(profile: UnitProfile) -> int:
    return max(profile.widths) + BEYOND_WIDTH


def most_carries(profile: UnitProfile) -> int:
    return (profile.depth + 1).bit_length() - 1


def deep_cancellation(profile: UnitProfile) -> int:
    return max(profile.precision // 2, SOME_CANCELLED + 1)


def bins_of(profile: UnitProfile, dot: Dot) -> set[str]:
    op, unit = profile.op, profile.op.arithmetic
    found: set[str] = set()
    for step in plain_steps(unit, dot.factors, dot.c, _RawTrace):
        trace = step.trace
        sides = {"a": step.inputs["a"], "b": step.inputs["b"], "c": [step.c]}
        terms = {side: [exact.decode(op.operands[side].format, x) for x in bits] for side, bits in sides.items()}
        if not is_compiled(unit):  # it traces nothing, but its terms can be worked out from the inputs
            terms_of(terms["a"], terms["b"], terms["c"][0], trace)
        for side, bits in sides.items():
            found.update(_inputs(op.operands[side].format, side, bits, terms[side]))
        found.update(f"event: {kind}" for kind in _EVENTS if trace[kind])
        if op.c.format.is_float:
            scale_bytes = [bits for name, bits in step.inputs.items() if name not in sides]
            scales = [[exact.decode(profile.scale_format, x) for x in bits] for bits in scale_bytes]
            found.update(_float_step(profile, terms, scales, exact.decode(op.c.format, step.d), trace))
        else:
            found.update(_integer_step(op.c.format, step.d, trace))
    return found


_EVENTS = ("flush", "wrap", "saturate")


def _inputs(format: Format, side: str, bits: list[int], terms: list[Term]) -> Iterator[str]:
    most_negative = format.sign_bit | format.largest_bits if format.is_float else format.sign_bit
    for k, (pattern, term) in enumerate(zip(bits, terms, strict=True)):
        sign = "+" if term.sign > 0 else "-"
        if term.kind != "finite":
            value = "NaN" if term.kind == "nan" else f"{sign}Inf"
            place = "c" if side == "c" else f"{side}{k}"
            yield f"special: {value} in {place}"
        elif not term.significand:
            yield f"input: {side} is {sign}0" if format.is_float else f"input: {side} is 0"
        elif term.is_subnormal:
            yield f"input: {side} is subnormal"
        elif pattern == format.largest_bits:
            yield f"input: {side} is the largest"
        elif pattern == most_negative:
            yield f"input: {side} is the most negative"


def _integer_step(format: Format, d: int, trace: _RawTrace) -> Iterator[str]:
    total, limit = sum(term.before for term in trace["term"]), exact.power(format.bits - 1)
    if not -limit <= total < limit:
        yield f"result: past the {'largest' if total > 0 else 'most negative'}"
    elif total == 0:
        yield "result: 0"
    elif total == limit - exact.power(0):
        yield "result: the largest"
    elif total == -limit:
        yield "result: the most negative"
    else:
        yield f"result: {'negative' if d & format.sign_bit else 'positive'}"


def _float_step(
    profile: UnitProfile, inputs: dict[str, list[Term]], scales: list[list[Term]], d: Term, trace: _RawTrace
) -> Iterator[str]:
    given = [term for terms in (*inputs.values(), *scales) for term in terms]
    if any(term.kind == "nan" for terms in scales for term in terms):
        yield "special: NaN in a scale"
    if any(term.kind != "finite" for term in given):
        yield from _special_result(inputs, given, d)
        return
    terms = _scaled_terms(scales, trace)
    total = trace["round"][-1].before if trace["round"] else d.value
    yield from _finite_result(profile.op.c.format, d, total)
    yield from _alignment(profile, [exponent for exponent, _ in terms], trace)
    yield from _rounding(trace)
    if terms and d.kind == "finite":
        yield from _growth(profile, [value for _, value in terms], total)


def _scaled_terms(scales: list[list[Term]], trace: _RawTrace) -> list[tuple[int, int]]:
    """The exponent and value of each non-zero term, moved by the exponents of its scales."""
    terms = []
    for term in trace["term"]:
        own_scales = []
        if term.subject != "c":
            k = int(term.subject.removeprefix("p"))
            own_scales = [side[k] for side in scales]
        if term.before and all(scale.significand for scale in own_scales):
            shift = sum(scale.exponent for scale in own_scales)
            terms.append((term.exponent + shift, exact.scaled(term.before, shift)))
    return terms


def _special_result(inputs: dict[str, list[Term]], given: list[Term], d: Term) -> Iterator[str]:
    if d.kind == "inf":
        yield "result: Inf from Inf"
    elif d.kind == "nan" and any(term.kind == "nan" for term in given):
        yield "result: NaN from NaN"
    elif d.kind == "nan":
        is_invalid = any(a.times(b).kind == "nan" for a, b in zip(inputs["a"], inputs["b"], strict=True))
        yield f"result: NaN from {'0 * Inf' if is_invalid else 'Inf - Inf'}"


def _finite_result(format: Format, d: Term, total: int) -> Iterator[str]:
    if d.kind != "finite":
        yield "result: overflow"
    elif not d.significand:
        yield f"result: {'+' if d.sign > 0 else '-'}0"
        if total:
            yield "result: underflow to 0"
    else:
        yield f"result: {'subnormal' if d.is_subnormal else 'normal'}"
        if d.exponent == format.max_exponent:
            yield "result: in the top binade"


def _alignment(profile: UnitProfile, exponents: list[int], trace: _RawTrace) -> Iterator[str]:
    if not exponents:
        return
    *others, top = sorted(exponents)
    last, floor = last_distance(profile), profile.datapath.floor
    yield from (f"distance: {top - each}" if top - each <= last else f"distance: over {last}" for each in others)
    if floor is not None and top < floor:
        yield "alignment: all terms below the floor"
    for _, before, after, grid in trace["align"]:
        if before == after:
            yield "alignment: kept whole"
        elif before:
            yield f"alignment: {'a positive' if before > 0 else 'a negative'} term is cut"
        if before and (lead := exact.lg(before) - grid) <= 0:  # its leading bit, counted from the last one kept
            where = {0: "just inside", -1: "just outside"}.get(lead, "far outside")
            yield f"alignment: {where} the width"


def _rounding(trace: _RawTrace) -> Iterator[str]:
    for _, before, _, grid in trace["round"]:
        if not before:
            continue
        shift = exact.POINT + grid
        kept, half = abs(before) >> shift, 1 << (shift - 1)
        rest = abs(before) - (kept << shift)
        if not rest:
            yield "rounding: exact"
        elif rest == half:
            yield f"rounding: a tie above an {'odd' if kept & 1 else 'even'} value"
        else:
            yield f"rounding: {'below' if rest < half else 'above'} half"
        is_all_ones = kept and not kept & (kept + 1)
        if rest and is_all_ones:
            yield "rounding: just below a power of two"


def _growth(profile: UnitProfile, values: list[int], total: int) -> Iterator[str]:
    """How far the sum's leading bit is from the largest term's."""
    growth = exact.lg(total) - exact.lg(max(values, key=abs))
    if total and growth > 0:
        yield f"sum: carries {min(growth, most_carries(profile))}"
    elif min(values) < 0 < max(values):
        if not total:
            yield "sum: total cancellation"
        elif growth <= -deep_cancellation(profile):
            yield "sum: deep cancellation"
        elif growth <= -SOME_CANCELLED:
            yield "sum: some cancellation"
