"""Checking the output of a whole product."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

import emu
from emu import Epilogue, Error, Format, Instruction, Schedule
from emu.errors import require_choice
from emu.evidence import NAN_BITS, NEGATIVE_ZERO, ZERO_SIGN
from emu.formats import format_of
from emu.internal import Gemm, as_array, bits_of
from golden.checking import wording
from golden.checking.emulation.kernel import EmulatedKernel
from golden.checking.emulation.outcome import Outcome
from golden.checking.emulation.tilewise import Recomputable
from golden.checking.engine.investigation import Investigation
from golden.checking.report import Report
from golden.checking.schedules.search import Way
from golden.checking.tally import by_index, tally
from golden.checking.verdicts import judge


def check(
    op: Instruction,
    a: Any,
    b: Any,
    actual: Any,
    c: Any = None,
    *,
    schedule: Schedule | None = None,
    epilogue: Epilogue | None = None,
    index: Any = None,
    a_scale: Any = None,
    b_scale: Any = None,
    accept: str = "bits",
    device: str = "cpu",
    progress: Callable[[int, int], None] | None = None,
) -> Report:
    """Whether `actual` is what a kernel built from `op` gives, and if not, why. The rest is as for `emu.gemm`.

    With accept="rounding", a result that no schedule gives is `close`, and ok, if its errors are a reordering's.
    """
    require_choice("accept", accept, ("bits", "rounding"))
    options: dict[str, Any] = {"schedule": schedule, "epilogue": epilogue}
    options |= {"index": index, "a_scale": a_scale, "b_scale": b_scale}
    whole = Gemm(op, a, b, c, **options)
    shape = (math.prod(whole.batch), whole.m, whole.n)
    bits = result_bits(actual, whole.output, whole.shape).reshape(shape)
    reference = Recomputable(
        lambda: whole.compute(device=device).reshape(shape),
        emu.gemm(op, a, b, c, **options, device=device, progress=progress).reshape(shape),
    )
    asked = whole.schedule
    fields: dict[str, Any] = {"instruction": op, "schedule": asked, "epilogue": epilogue}
    if not bits.size:
        fields["expected"] = reference.values.reshape(whole.shape)
        return Report(ok=True, verdict="exact", summary="there are no outputs.", outputs=0, **fields)
    outcome = Outcome.of(actual, bits, whole.output, _open_bits(op, asked, epilogue))
    case = Investigation(
        kernel=EmulatedKernel.of(whole),
        outcome=outcome,
        reference=reference,
        batch=whole.batch,
        arguments={"a": a, "b": b, "c": c},
    )

    def rebuild(way: Way) -> EmulatedKernel:
        """As the user would, so that what the report says to paste gives these bits."""
        x, y = _in_format(a, way.op.a.format), _in_format(b, way.op.b.format)
        found: dict[str, Any] = options | {
            "schedule": way.schedule,
            "epilogue": epilogue and replace(epilogue, **way.scaling),
        }
        return replace(EmulatedKernel.of(Gemm(way.op, x, y, c, **found)), device=device)

    wrong = case.wrong
    verdict, way = judge(case, strict=schedule is not None, accept=accept, rebuild=rebuild)
    if way:
        found = epilogue and replace(epilogue, **way.scaling)
        changes = wording.changes(epilogue, found) if epilogue and found else {}
        fields |= {"instruction": way.op, "schedule": way.schedule, "epilogue": found}
        fields |= {"reproduce": wording.recipe(op, way.op, way.schedule, changes)}
    if wrong.any():
        fields["region"] = case.region(wrong)
        del case  # and its masks, before the errors are measured
        fields |= tally(outcome, reference.values, wrong, by_index(whole.batch))
        fields["ulps"] = fields["ulps"].reshape(whole.shape)
    fields["expected"] = reference.values.reshape(whole.shape)
    return Report(outputs=wrong.size, wrong=wrong.reshape(whole.shape), **fields, **verdict)


def assert_matches(op: Instruction, a: Any, b: Any, actual: Any, c: Any = None, **options: Any) -> Report:
    """`check`, raising AssertionError with the report's text unless it is ok."""
    __tracebackhide__ = True  # pytest then points at the caller
    report = check(op, a, b, actual, c, **options)
    if not report.ok:
        raise AssertionError(str(report))
    return report


def result_bits(actual: Any, output: Format, shape: tuple[int, ...]) -> np.ndarray:
    array = as_array(np.asarray(actual) if hasattr(actual, "interval") else actual, "actual")
    if array.shape != shape:
        message = f"actual has shape {array.shape}, but a times b has shape {shape}."
        if array.shape == (*shape[:-2], shape[-1], shape[-2]):
            message += " If it is stored as [N, M], pass its transpose."
        raise Error(message)
    if array.dtype != output.dtype and (given := format_of(array.dtype)):
        raise Error(
            f"actual is {given}, but this product gives {output}. If the kernel converts its result, pass "
            f"epilogue=emu.Epilogue(output={given.name!r}). Otherwise pass the array as the kernel wrote it."
        )
    return bits_of(array, output, "actual")


def _in_format(operand: Any, format: Format) -> Any:
    return operand if as_array(operand).dtype == format.dtype else emu.cast(operand, format)


def _open_bits(op: Instruction, schedule: Schedule, epilogue: Epilogue | None) -> frozenset[str]:
    """Which NaN comes out of arithmetic outside the matrix unit is not established, and a scale may flip a zero."""
    unknown = op.evidence.arithmetic.unknown
    scaled = epilogue is not None and any(
        x is not None for x in (epilogue.scale_a, epilogue.scale_b, epilogue.bias, epilogue.beta)
    )
    converted = epilogue is not None and epilogue.output_format(op.d.format) != op.d.format
    if scaled or converted or schedule.promote_every or schedule.split_k > 1 or schedule.c_last:
        unknown |= {NAN_BITS}
    if epilogue is not None and epilogue.activation:  # which of the zeros a ReLU gives depends on how it is written
        return unknown | {NAN_BITS, ZERO_SIGN}
    return unknown | {ZERO_SIGN} if scaled and NEGATIVE_ZERO in unknown else unknown
