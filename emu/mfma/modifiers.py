"""CBSZ, ABID, BLGP, the scale selectors and the FP16_OVFL mode."""

from collections.abc import Sequence
from dataclasses import replace

from emu.arithmetic import GroupedSum, IntegerSum
from emu.errors import Error
from emu.evidence import Evidence
from emu.formats import F32, F64
from emu.isa import Instruction
from emu.mfma import maps
from emu.mfma.rows import MIXED_FORMATS
from emu.operand import Operand
from emu.target import require_settings

NAMES = ("cbsz", "abid", "blgp", "opsel", "opsel_hi", "neg", "fp16_ovfl")
PARTIAL_BROADCAST = Evidence(
    "assumed", "a partial broadcast, on which AMD's tables and prose disagree; this follows the tables"
)
SATURATING_INTEGER = Evidence(
    "assumed", "the ISA guide says that the sum saturates, but not after which k; here, after all"
)
SATURATING = {
    3: Evidence("modelled", "FP16_OVFL as rocjitsu reports it for the MI300X; no recording of it was found"),
    4: Evidence(
        "modelled", "FP16_OVFL as rocjitsu models it; only 4 dot products (bf16 and f8f6f4) are recorded with it"
    ),
}
LANE_PATTERNS = (  # by BLGP: the lane that B is read from
    lambda lane: lane,
    lambda lane: lane % 32,
    lambda lane: 32 + lane % 32,
    lambda lane: (lane + 16) % 64,
    *(lambda lane, quarter=quarter: 16 * quarter + lane % 16 for quarter in range(4)),
)


def is_mixed(op: Instruction) -> bool:
    """Whether CBSZ and BLGP choose its formats."""
    return op.opcode in ("mfma_f8f6f4", "mfma_scale_f8f6f4")


def format_selectors(op: Instruction) -> dict[str, int]:
    return {"cbsz": MIXED_FORMATS.index(op.a.format), "blgp": MIXED_FORMATS.index(op.b.format)} if is_mixed(op) else {}


def legal_settings(generation: int, op: Instruction) -> dict[str, Sequence[int]]:
    legal: dict[str, Sequence[int]] = {}
    if op.sparse:
        legal = {"cbsz": range(4), "abid": range(16 // op.a.storage.slots)}
    elif op.a_scale:
        legal = {"opsel": range(4), "opsel_hi": range(4)}
    elif op.a.format == F64:
        legal = {"blgp": range(8), "neg": range(8)} if generation >= 3 else {}
    else:
        if op.blocks > 1:
            legal = {"cbsz": range(op.blocks.bit_length()), "abid": range(op.blocks)}
        if generation < 3 or op.blocks > 1 or op.a.format == F32:
            legal["blgp"] = range(8)
    if generation >= 3 and isinstance(op.arithmetic, GroupedSum | IntegerSum):
        legal["fp16_ovfl"] = range(2)
    return legal


def modify(generation: int, op: Instruction, settings: dict[str, int]) -> Instruction:
    """The same fields mean one thing on each sort of instruction."""
    require_settings(op, settings, legal_settings(generation, op))
    if op.index:
        chosen = 0 if settings.get("cbsz") else settings.get("abid", 0)
        op = replace(op, index=replace(op.index, layout=maps.shifted(op.a.storage, 16, chosen * op.a.storage.slots)))
    elif op.a_scale:
        op = _with_scale_bytes(op, settings.get("opsel", 0), settings.get("opsel_hi", 0))
    elif op.a.format == F64:
        op = _negated(op, settings)
    else:
        op = _rerouted(op, settings.get("cbsz", 0), settings.get("abid", 0), settings.get("blgp", 0))
    return _saturating(generation, op) if "fp16_ovfl" in settings else op


def _with_scale_bytes(op: Instruction, opsel: int, opsel_hi: int) -> Instruction:
    """Bit 0 of the two fields numbers A's byte, and bit 1 B's."""
    a_byte, b_byte = ((opsel >> bit & 1) + 2 * (opsel_hi >> bit & 1) for bit in (0, 1))
    return replace(
        op,
        a_scale=replace(op.operands["a_scale"], layout=maps.scale("a", op.m, a_byte)),
        b_scale=replace(op.operands["b_scale"], layout=maps.scale("b", op.m, b_byte)),
    )


def _negated(op: Instruction, settings: dict[str, int]) -> Instruction:
    """On f64, BLGP moves no lanes: the field is what assembly spells neg:[a,b,c]."""
    if "blgp" in settings and "neg" in settings:
        raise Error(f"blgp and neg are one field on {op.name}. Give only one of them.")
    field = settings.get("blgp") or settings.get("neg", 0)
    a, b, c = (replace(x, negated=(True, True)) if field >> bit & 1 else x for bit, x in enumerate((op.a, op.b, op.c)))
    return replace(op, a=a, b=b, c=c)


def _rerouted(op: Instruction, cbsz: int, abid: int, blgp: int) -> Instruction:
    if abid >= 1 << cbsz:
        raise Error(f"abid is {abid}, but with cbsz={cbsz} it must be below {1 << cbsz}. Raise cbsz or lower abid.")
    a = _broadcast(op, cbsz, abid) if cbsz else op.a
    b = replace(op.b, route=tuple(map(LANE_PATTERNS[blgp], range(maps.LANES)))) if blgp else op.b
    return replace(op, a=a, b=b)


def _saturating(generation: int, op: Instruction) -> Instruction:
    known = op.arithmetic.evidence
    grade = known if known == "assumed" else SATURATING[generation]
    unit = replace(op.arithmetic, saturate=True).graded(grade if op.d.format.is_float else SATURATING_INTEGER)
    return replace(op, arithmetic=unit)


def _broadcast(op: Instruction, cbsz: int, abid: int) -> Operand:
    """Each block reads the A of one block in its aligned set of 2**cbsz."""
    route = []
    for lane in range(maps.LANES):
        block = lane // op.m % op.blocks
        route.append(lane + op.m * ((block >> cbsz << cbsz) + abid - block))
    layout = op.a.storage if 1 << cbsz == op.blocks else op.a.storage.graded(PARTIAL_BROADCAST)
    return replace(op.a, route=tuple(route), layout=layout)
