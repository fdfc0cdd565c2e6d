"""The evidence for each of NVIDIA's units. See docs/hardware/nvidia.md."""

from emu.evidence import NAN_BITS, Evidence
from emu.wmma.nvidia.kinds import DOUBLE, F8F6F4, FP8, HALF, MXF4, MXF4_AS_NVF4, MXF8F6F4, NVF4, NVF4_E8M0, Kind

RELATIVES = {87: 80, 103: 100, 110: 100, 121: 120}  # a target, and the better known one whose instructions it has

PTX_MAP = Evidence("documented", "the PTX ISA; recorded only on an H100, for the forms that it has")
RECORDED_MAP = Evidence("recorded", "the PTX ISA, and the registers of every form, run on an H100")

OWN = Evidence("recorded", "directed vectors through every form, run on an H100 with CUDA 13.0")
MODEL = Evidence("modelled", "MMA-Sim 2.1.1, checked on silicon by its authors; no recording was found")
PTX_INTEGER = Evidence("documented", "the PTX ISA: exact sums that wrap or saturate; recorded only on an H100")
PTX_F64 = Evidence(
    "documented", "the PTX ISA: IEEE fused multiply-adds; the order is recorded only on an H100", [NAN_BITS]
)
BUILT_ELSEWHERE = Evidence(
    "assumed", "taken to be what CUDA builds for sm_80 and sm_90; not recorded on this target", [NAN_BITS]
)
SPARSE = Evidence("assumed", "the dense rule on the stored elements, as on an H100; not recorded on this target")
SPARSE_FP4 = Evidence(
    "modelled", "Verity's model, which gave 2 million outputs of an RTX PRO 6000 for each scale format"
)
B200_FP4 = Evidence("modelled", "MMA-Sim 2.1.1, and Verity's model, which gave 29 million outputs of a B200 (one CTA)")


def _published(device: str, rest: str = "") -> Evidence:
    source = f"Khattak and Mikaitis's recordings on {device}: 2,500 dot products for each format, at one k"
    return Evidence("recorded", source + rest)


def _mirrored(device: str, what: str) -> Evidence:
    return Evidence("recorded", f"Soage's tensor-mirror runs on {device}: {what}")


DENSE = {
    70: _published("a V100"),
    75: _mirrored("an RTX 2060", "all four f16 forms"),
    80: _published("an A100", "; other k follow MMA-Sim"),
    86: Evidence("recorded", "the A100's unit, which Khattak and Mikaitis's A2 recordings show; we have not run those"),
    89: _published("an Ada GPU", "; other k and mixed 8-bit inputs follow MMA-Sim"),
    90: OWN,
    100: _published("a B200", "; other k follow MMA-Sim"),
    120: _mirrored("an RTX 5070 Ti", "7 forms of f16, bf16, tf32 and fp8; the others follow MMA-Sim"),
}
WIDENED_ON_B200 = _published("a B200", "; k = 16 and mixed inputs follow the H100")
BUILT_M8N8K4 = {80: _mirrored("an A100", "both forms of m8n8k4"), 90: OWN}
_FP4 = _mirrored("an RTX 5070 Ti", "one for MXFP4 and one for NVFP4; the floor follows MMA-Sim and Verity")
SM_120_KINDS = {
    F8F6F4: _mirrored("an RTX 5070 Ti", "2 pairs of formats; the others, and the floors, follow MMA-Sim"),
    MXF8F6F4: _mirrored("an RTX 5070 Ti", "3 pairs of formats; the others, and the floor, follow MMA-Sim"),
    MXF4: _FP4,
    MXF4_AS_NVF4: _FP4,
    NVF4: _FP4,
    NVF4_E8M0: MODEL,
}
RUN_BY_VERITY = (MXF4, MXF4_AS_NVF4, NVF4)


def of_maps(sm: int) -> Evidence:
    return RECORDED_MAP if sm == 90 else PTX_MAP


def of_unit(sm: int, opcode: str, kind: Kind, k: int) -> Evidence:
    if sm == 90:
        return OWN
    if not kind.inputs[0].is_float:
        return PTX_INTEGER
    if kind == DOUBLE:
        return PTX_F64
    if kind == HALF and k == 4 and sm >= 80:
        return BUILT_M8N8K4.get(sm, BUILT_ELSEWHERE)
    if sm in RELATIVES:
        return Evidence("assumed", f"taken to be as on sm_{RELATIVES[sm]}; no model or recording covers this target")
    if opcode == "mma.sp":
        return SPARSE_FP4 if kind in RUN_BY_VERITY else SPARSE
    if opcode == "tcgen05":
        return B200_FP4 if kind in RUN_BY_VERITY else MODEL
    if kind == FP8 and sm == 100:
        return WIDENED_ON_B200
    return SM_120_KINDS.get(kind, DENSE[sm])
