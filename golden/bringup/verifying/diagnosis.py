"""An account of a device's wrong results: where they are, what they have in common, and what would cause them."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np

from emu import Format
from emu.arithmetic import Arithmetic
from emu.internal import is_compiled, to_float64
from golden.bringup.cases.vectors import Case, Vectors
from golden.bringup.coverage.observation import bins_of
from golden.bringup.coverage.report import aim_at
from golden.bringup.verifying import slots, unit_search
from golden.bringup.verifying.findings import Example, Explanation, FailingBin, Failure
from golden.bringup.verifying.results_file import Results
from golden.bringup.verifying.unit_search import Device, Seen
from golden.checking import check_registers

SAMPLE_STEPS = 400  # of wrong outputs, and of right ones, whose bins are counted
SCREEN = 24  # of each, that a candidate must get right before it is compiled
SHOWN = 6
MAX_LAG = 16
CHECKED_OUTPUTS = 1 << 12


def diagnose(case: Vectors, results: Results, failing: np.ndarray) -> dict[str, Any]:
    """The fields of a Verification that say why."""
    device = Device(case, results)
    op, unit = device.op, device.op.arithmetic
    count = max(SCREEN, SAMPLE_STEPS * unit.depth // case.outputs(slice(1)).factors.a.shape[2])
    failures = device.sample(failing, count, wrong=True)
    others = np.arange(len(case)) if case.outputs_each > 1 else np.setdiff1d(np.arange(len(case)), failing)
    passes = device.sample(others, count, wrong=False)
    found: dict[str, Any] = {"failures": [_failure(case, seen) for seen in failures[:SHOWN]]}
    screened = [sample[:: -(-len(sample) // SCREEN) or 1] for sample in (failures, passes)]
    if any(device.differ_once(seen.expected, seen.dot.through(unit)) for seen in screened[0]):
        return found | {"notes": ["The saved results are not those that this unit now gives. Generate the case again."]}
    if slips := list(_slips(case, results)):
        return found | {"explanations": slips}
    found["bins"] = _failing_bins(device, failures, passes)
    if results.unknown is not None and (results.unknown & case.defined).any():
        return found | {"notes": ["No arithmetic gives x or z. Look for a register that is not reset or not driven."]}
    suspects = unit_search.explanations(device, *screened) if is_compiled(unit) else []
    if suspects:
        explanations = [
            Explanation(message=f"the device {each.behaviour}", changes=each.changes, arithmetic=each.unit)
            for each in suspects
        ]
        found |= {"explanations": explanations, "smallest": _example(device, suspects[0].unit, failures)}
        caution = "These vectors cannot tell the explanations apart; they may be one behaviour, or more vectors may."
        return found | {"notes": [caution] * (len(suspects) > 1)}
    searched = (
        "No neighbouring arithmetic gives every result." if is_compiled(unit) else "A Python unit has no neighbours."
    )
    notes = [f"{searched} The bins show what the failures have in common."]
    if isinstance(case, Case) and op.lanes:
        notes += _register_faults(case, results, failing)
    return found | {"notes": notes}


def _slips(case: Vectors, results: Results) -> Iterator[Explanation]:
    """Faults of the testbench, in which the results are right but not as the case holds them."""
    expected, defined, bits = case.arrays["d"], case.defined, results.bits
    unknown = np.zeros_like(bits) if results.unknown is None else results.unknown

    def match(ours: slice, theirs: slice, actual: np.ndarray) -> bool:
        return not (((expected[ours] ^ actual[theirs]) | unknown[theirs]) & defined[ours]).any()

    if match(slice(None), slice(None), bits.byteswap()):
        yield Explanation(message="each word of the results has its bytes in the other order")
    for lag in range(1, min(MAX_LAG, len(case) // 4) + 1):
        for ours, theirs, when in ((slice(-lag), slice(lag, None), "late"), (slice(lag, None), slice(-lag), "early")):
            if match(ours, theirs, bits):
                vectors = f"{lag} vector{'s' * (lag > 1)}"
                yield Explanation(message=f"the results are right but {vectors} {when}; check the pipeline's latency")


def _register_faults(case: Case, results: Results, failing: np.ndarray) -> list[str]:
    """Misplaced lanes and misread formats, as `check_registers` finds them in the first failing tiles."""
    part = case.take(failing[: max(1, CHECKED_OUTPUTS // case.outputs_each)])
    registers = (part.a_regs, part.b_regs, part.c_regs, results.bits[failing[: len(part)]])
    report = check_registers(case.instruction, *registers, **part.extras)
    return [f"In the first {len(part):,} failing tiles ({cause.kind}): {cause.message}" for cause in report.causes]


def _failing_bins(device: Device, failures: list[Seen], passes: list[Seen]) -> list[FailingBin]:
    """The bins that hold the most of the failures and the least of the rest."""
    aim = aim_at(device.op)
    failing, passing = (Counter(x for seen in sample for x in bins_of(aim, seen.dot)) for sample in (failures, passes))
    bins = [
        FailingBin(name=name, failing=hits / len(failures), passing=passing[name] / max(len(passes), 1))
        for name, hits in sorted(failing.items())
    ]
    ranked = sorted(bins, key=lambda each: each.passing - each.failing)
    return [each for each in ranked[:SHOWN] if each.failing > each.passing]


def _hex(format: Format, bits: int, unknown: int = 0) -> str:
    width = -(-format.bits // 4)
    digits = zip(f"{bits:0{width}x}", f"{unknown:0{width}x}", strict=True)
    return "0x" + "".join(digit if mask == "0" else "x" for digit, mask in digits)


def _shown(format: Format, bits: int, unknown: int = 0) -> str:
    if unknown:
        return _hex(format, bits, unknown)
    with np.errstate(invalid="ignore"):
        value = float(
            to_float64(
                np.array(bits >> format.ignored_bits << format.ignored_bits, format.bits_dtype).view(format.dtype)
            )
        )
    return f"{_hex(format, bits)} ({value:.{17 if format.bits > 32 else 9 if format.is_float else 10}g})"


def _failure(case: Vectors, seen: Seen) -> Failure:
    op, place = case.instruction, slots.place_of(case, seen.vector)
    if isinstance(case, Case):
        block, row, column = seen.place
        place += f", block {block}" * (op.blocks > 1) + f", row {row}, column {column}"
        if op.d.layout:
            lane, slot = op.d.layout.locate(row, column, block)[0]
            place += f" (lane {lane}, register {slot * op.d.width // 32})"
    format = op.d.format
    return Failure(
        place=place, expected=_shown(format, seen.expected), actual=_shown(format, seen.actual, seen.unknown)
    )


def _example(device: Device, model: Arithmetic, failures: list[Seen]) -> Example:
    op, dot = device.op, unit_search.smallest(device, model, failures)
    given = {
        name: bits if isinstance(bits, list) else [bits] for name, bits in dot._asdict().items() if bits is not None
    }
    formats = {name: op.operands[name].format for name in given}

    def product(k: int) -> str:
        return f"p{k} = " + " * ".join(_shown(formats[name], bits[k]) for name, bits in given.items() if name != "c")

    terms = [
        product(k) if k < len(dot.a) else f"c = {_shown(op.c.format, dot.c)}" for k in unit_search.terms_in(device, dot)
    ]
    return Example(
        terms=terms,
        inputs={name: [_hex(formats[name], each) for each in bits] for name, bits in given.items()},
        expected=_shown(op.d.format, dot.through(op.arithmetic)),
        actual=_shown(op.d.format, dot.through(model)),
    )
