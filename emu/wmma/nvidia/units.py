"""The dot-product units of NVIDIA's tensor cores. See docs/hardware/nvidia.md."""

from functools import cache
from typing import Any, NamedTuple

from emu.arithmetic import (
    Family,
    IntegerSum,
    RoundedNetwork,
    ScaledGroupSum,
    ScaledTruncatingSum,
    TruncatingSum,
    WidenedSum,
)
from emu.formats import F16, F32, F64
from emu.wmma.nvidia import grades
from emu.wmma.nvidia.kinds import DOUBLE, FP8, HALF, MXF8F6F4, Form


class Core(NamedTuple):
    fraction_bits: int
    input_bits: int  # of A in one step, which fixes its depth
    floor: int  # for an f32 result; for f16 it is FLOOR_GAP higher
    result_bits: int | None = None  # of an f32 result


FLOOR_GAP = F16.min_exponent - F32.min_exponent
VOLTA = Core(23, 64, -131)
AMPERE = Core(24, 128, -132)
HOPPER = Core(25, 256, -133)  # Blackwell's too
ADA_FP8 = Core(13, 128, -132, result_bits=13)
HOPPER_FP8 = Core(13, 256, -133, result_bits=13)
BLACKWELL_FP4 = Core(35, 256, -139)


@cache
def unit(sm: int, opcode: str, form: Form, k: int) -> Family:
    """`k` counts the stored products. A sparse instruction is the dense one on those."""
    return _ungraded(sm, opcode, form, k).graded(grades.of_unit(sm, opcode, form.kind, k))


def _ungraded(sm: int, opcode: str, form: Form, k: int) -> Family:
    kind, a, b, c, saturate = form
    if not a.is_float:
        return IntegerSum(a=a, b=b, depth=k, saturate=saturate)
    if kind == DOUBLE:
        nan = F64.sign_bit | F64.exponent_mask | F64.quiet_bit
        return RoundedNetwork(a=a, b=b, accumulator=c, depth=1, order="c + p0", fused=True, nan=nan, passes_nan=True)
    if kind == HALF and k == 4:
        if sm < 80:
            return _truncating(VOLTA, form, k)
        # No tensor core has this shape any more: the assembler builds it from f32 steps.
        order = "0 + p0 + p1 + p2 + p3 + c" if c == F32 else "(c + (p0 + p1)) + (p2 + p3)"
        return RoundedNetwork(a=a, b=b, accumulator=c, depth=4, order=order, nan=c.sign_bit - 1)
    if kind == FP8 and sm < 120:
        if sm == 89:
            return _truncating(ADA_FP8, form, k)
        if opcode in ("mma", "mma.sp"):  # the assembler widens these to f16
            return _truncating(HOPPER, form, k, WidenedSum)
        return _truncating(HOPPER_FP8 if sm == 90 else HOPPER, form, k)
    if kind == MXF8F6F4:
        return _truncating(HOPPER, form, k, ScaledTruncatingSum)
    if kind.scales:
        return _truncating(BLACKWELL_FP4, form, k, ScaledGroupSum, scales=kind.scales)
    return _truncating(HOPPER if sm >= 90 else AMPERE, form, k)


def _truncating(core: Core, form: Form, k: int, family: type[TruncatingSum] = TruncatingSum, **rest: Any) -> Family:
    return family(
        a=form.a,
        b=form.b,
        accumulator=form.c,
        depth=min(k, core.input_bits // form.kind.slot_bits),
        fraction_bits=core.fraction_bits,
        floor=core.floor + FLOOR_GAP if form.c == F16 else core.floor,
        result_bits=core.result_bits if form.c == F32 else None,
        rounding="toward_zero" if form.c == F32 else "nearest_even",
        **rest,
    )
