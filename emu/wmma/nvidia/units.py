"""The dot-product units of NVIDIA's tensor cores, and the evidence for each. See docs/nvidia.md."""

from functools import cache
from typing import NamedTuple

from emu.arithmetic import Family, IntegerSum, RoundedNetwork, TruncatingSum, WidenedSum
from emu.evidence import NAN_BITS, Evidence
from emu.formats import F16, F32, F64, Format


class Core(NamedTuple):
    fraction_bits: int
    input_bits: int  # of A in one step, which fixes its depth
    floor: int  # for an f32 result; for f16 it is FLOOR_GAP higher
    result_bits: int | None = None  # of an f32 result


FLOOR_GAP = F16.min_exponent - F32.min_exponent
VOLTA = Core(23, 64, -131)
AMPERE = Core(24, 128, -132)
HOPPER = Core(25, 256, -133)
ADA_FP8 = Core(13, 128, -132, result_bits=13)
HOPPER_FP8 = Core(13, 256, -133, result_bits=13)

OWN = Evidence("recorded", "directed vectors through every form, run on an H100 with CUDA 13.0")
MODEL = Evidence("modelled", "MMA-Sim 2.1.1, checked on silicon by its authors; no recording was found")
PTX_INTEGER = Evidence("documented", "the PTX ISA: exact sums that wrap or saturate; recorded only on an H100")
PTX_F64 = Evidence(
    "documented", "the PTX ISA: IEEE fused multiply-adds; the order is recorded only on an H100", [NAN_BITS]
)
BUILT_ELSEWHERE = Evidence(
    "assumed", "taken to be what CUDA 13.0 builds for sm_90; not recorded on this target", [NAN_BITS]
)


def published(device: str, rest: str = "") -> Evidence:
    source = f"Khattak and Mikaitis's recordings on {device}: 2,500 dot products for each format, at one k"
    return Evidence("recorded", source + rest)


EVIDENCE = {
    70: published("a V100"),
    75: MODEL,
    80: published("an A100", "; other k follow MMA-Sim"),
    86: Evidence("recorded", "the A100's unit, which Khattak and Mikaitis's A2 recordings show; we have not run those"),
    89: published("an Ada GPU", "; other k and mixed 8-bit inputs follow MMA-Sim"),
    90: OWN,
    100: published("a B200", "; other k follow MMA-Sim"),
    120: MODEL,
}
WIDENED = {
    90: OWN,
    100: published("a B200", "; k = 16 and mixed inputs follow the H100"),
}


def truncating(
    core: Core, a: Format, b: Format, c: Format, k: int, family: type[TruncatingSum] = TruncatingSum
) -> Family:
    return family(
        a=a,
        b=b,
        accumulator=c,
        depth=min(k, core.input_bits // a.bits),
        fraction_bits=core.fraction_bits,
        floor=core.floor + FLOOR_GAP if c == F16 else core.floor,
        result_bits=core.result_bits if c == F32 else None,
        rounding="toward_zero" if c == F32 else "nearest_even",
    )


@cache
def unit(sm: int, opcode: str, a: Format, b: Format, c: Format, k: int, saturate: bool) -> Family:
    """`k` counts the stored products."""
    grade = MODEL if opcode == "tcgen05" else EVIDENCE[sm]
    if not a.is_float:
        return IntegerSum(a=a, b=b, depth=k, saturate=saturate).graded(OWN if sm == 90 else PTX_INTEGER)
    if a == F64:
        nan = F64.sign_bit | F64.exponent_mask | F64.quiet_bit
        chain = RoundedNetwork(a=a, b=b, accumulator=c, depth=1, order="c + p0", fused=True, nan=nan, passes_nan=True)
        return chain.graded(OWN if sm == 90 else PTX_F64)
    if a == F16 and k == 4 and sm >= 80:
        # No tensor core has this shape any more: the assembler builds it from f32 steps.
        order = "0 + p0 + p1 + p2 + p3 + c" if c == F32 else "(c + (p0 + p1)) + (p2 + p3)"
        built = RoundedNetwork(a=a, b=b, accumulator=c, depth=4, order=order, nan=c.sign_bit - 1)
        return built.graded(OWN if sm == 90 else BUILT_ELSEWHERE)
    if a.bits > 8:
        core = HOPPER if sm >= 90 else VOLTA if a == F16 and k == 4 else AMPERE
        return truncating(core, a, b, c, k).graded(grade)
    if opcode == "mma" and sm in WIDENED:  # the assembler widens these to f16
        return truncating(HOPPER, a, b, c, k, WidenedSum).graded(WIDENED[sm])
    return truncating({89: ADA_FP8, 90: HOPPER_FP8}.get(sm, HOPPER), a, b, c, k).graded(grade)
