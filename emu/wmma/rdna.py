"""WMMA and SWMMAC on RDNA3 and RDNA4. M = N = 16 throughout. See docs/hardware/amd.md.

A name is v_OPCODE_RESULT_16x16xK_INPUTS, so v_wmma_f32_16x16x16_f16 is Row(F32, "f16", 16).
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from emu.arithmetic import Family, FlooredSum, IntegerSum, OnesComplementSum
from emu.evidence import Evidence
from emu.formats import BF16, E4M3, E5M2, F16, F32, INDEX, S4, S8, S32, U4, U8, Format
from emu.isa import Instruction
from emu.layout import Layout
from emu.mfma.maps import CALCULATOR, shifted
from emu.operand import Operand
from emu.sparsity import Sparsity
from emu.target import require_settings

SIZE = 16
MODIFIERS = ("opsel", "neg", "neg_hi", "clamp", "fp16_ovfl", "own_copies")
HIGH_HALF = 4  # the bit of OPSEL that moves a 16-bit accumulator to the upper halves of its registers
EIGHT_BIT = {"fp8": E4M3, "bf8": E5M2}
INPUTS: dict[str, list[tuple[Format, ...]]] = {
    "f16": [(F16, F16)],
    "bf16": [(BF16, BF16)],
    "iu8": list(product((U8, S8), repeat=2)),  # unsigned unless NEG says otherwise
    "iu4": list(product((U4, S4), repeat=2)),
    **{f"{a}_{b}": [(EIGHT_BIT[a], EIGHT_BIT[b])] for a, b in product(EIGHT_BIT, repeat=2)},
}


class Row(NamedTuple):
    result: Format
    inputs: str
    k: int
    sparse: bool = False


_FLOATS = [(F32, "f16"), (F32, "bf16"), (F16, "f16"), (BF16, "bf16")]
_SHARED = [*_FLOATS, (S32, "iu8"), (S32, "iu4")]
_PAIRS = [(F32, f"{a}_{b}") for a, b in product(EIGHT_BIT, repeat=2)]
ROWS = {
    3: [Row(*kind, 16) for kind in _SHARED],
    4: [
        *(Row(*kind, 16) for kind in _SHARED + _PAIRS),
        Row(S32, "iu4", 32),
        *(Row(*kind, 32, sparse=True) for kind in _SHARED + _PAIRS),
        Row(S32, "iu4", 64, sparse=True),
    ],
}

_MODEL = "and rocjitsu's model"
RDNA3_FLOAT = Evidence(
    "recorded", f"304 dot products recorded on a Radeon Pro W7900 (all float forms together), {_MODEL}"
)
RDNA3_INTEGER = {
    8: Evidence("recorded", f"32 dot products recorded on a Radeon Pro W7900, {_MODEL}"),
    4: Evidence("recorded", f"only 1 dot product recorded on a Radeon Pro W7900, {_MODEL}"),
}
RDNA4_WIDE = Evidence("recorded", f"206 dot products recorded on gfx1201 (all 16-bit forms together), {_MODEL}")
RDNA4_BF16_RESULT = Evidence("recorded", f"only 2 dot products with a bf16 result recorded on gfx1201, {_MODEL}")
RDNA4_NARROW = Evidence("recorded", f"230 dot products recorded on gfx1201 (all 8-bit pairs together), {_MODEL}")
RDNA4_INTEGER = Evidence(
    "recorded", "4,114 dot products from gfx1201 (all integer forms together), most known by their digests"
)
RDNA4_SPARSE = Evidence("recorded", f"64 dot products recorded on gfx1201, {_MODEL}")
RDNA4_SPARSE_UNSEEN = Evidence(
    "modelled", "the dense rule on the stored elements, which is recorded only for f16 and fp8 into f32"
)
SATURATING = Evidence("modelled", "FP16_OVFL as rocjitsu models it; no recording of it was found")
OWN_COPIES = Evidence(
    "assumed",
    "AMD defines no result where copies differ; one report, of a gfx1100 in wave32, has each half use its own",
)
_ALLOW_COPIES = (
    " To let each half-wave use its own copy, as rocWMMA does, look the instruction up with own_copies=True."
)


def unit(generation: int, row: Row, a: Format, b: Format, stored_k: int) -> Family:
    if not a.is_float:
        found: Family = IntegerSum(a=a, b=b, depth=stored_k)
        grade = RDNA3_INTEGER[a.bits] if generation == 3 else RDNA4_INTEGER
    elif generation == 3:
        found, grade = OnesComplementSum(a=a, b=b, accumulator=row.result, depth=2), RDNA3_FLOAT
    else:
        found = FlooredSum(a=a, b=b, accumulator=row.result, depth=64 // a.bits, marks_invalid=a.bits == 8)
        grade = RDNA4_NARROW if a.bits == 8 else RDNA4_BF16_RESULT if row.result == BF16 else RDNA4_WIDE
    if row.sparse:
        grade = RDNA4_SPARSE if row.result == F32 and a == b and a in (F16, E4M3) else RDNA4_SPARSE_UNSEEN
    return found.graded(grade)


def factor_map(generation: int, side: str, format: Format, k: int, lanes: int) -> Layout:
    """On RDNA4 the two half-waves take runs of k in turn, and in wave64 lanes 32 to 63 take over the later slots."""
    half = k // 2  # what a lane holds in wave32 on RDNA4
    is_split = lanes == 64 and half * format.bits > 32  # one register is not shared out further
    slots = k if generation == 3 else half // 2 if is_split else half
    run = half // 2 if format.bits == 16 else half

    def formula(lane: np.ndarray, slot: np.ndarray) -> tuple[Any, ...]:
        depth = slot  # on RDNA3 each half-wave holds a whole copy
        if generation == 4:
            place = slot + lane // 32 * slots
            turn, within = np.divmod(place, run)
            depth = np.where(place < half, run * (2 * turn + lane // 16 % 2) + within, -1)
        return (lane % SIZE, depth) if side == "a" else (depth, lane % SIZE)

    return Layout.from_formula(lanes, slots, formula, CALCULATOR)


def accumulator_map(generation: int, format: Format, lanes: int, high: bool = False) -> Layout:
    spacing = 32 // format.bits if generation == 3 else 1  # on RDNA3 a 16-bit result takes a whole register

    def formula(lane: np.ndarray, slot: np.ndarray) -> tuple[Any, ...]:
        if generation == 4:
            return 8 * (lane // 16 % 2) + 4 * (lane // 32) + slot, lane % SIZE
        return np.where(slot % spacing == high, lanes // 16 * (slot // spacing) + lane // 16, -1), lane % SIZE

    return Layout.from_formula(lanes, spacing * SIZE * SIZE // lanes, formula, CALCULATOR)


def rows(target: str, generation: int, lanes: int) -> Iterator[Instruction]:
    for row in ROWS[generation]:
        stored_k = row.k // 2 if row.sparse else row.k
        opcode = "swmmac" if row.sparse else "wmma"
        stem = f"{opcode}_{'i32' if row.result == S32 else row.result}_16x16x{row.k}_{row.inputs}"
        d_map = accumulator_map(generation, row.result, lanes)
        half_used = generation == 3 and row.result.bits == 16
        advice = _ALLOW_COPIES if generation == 3 else ""
        suffix = "_gfx12" if generation == 4 and not row.sparse else ""
        builtins = [f"__builtin_amdgcn_{stem}_w{lanes}{suffix}"]
        if half_used:
            builtins.append(f"__builtin_amdgcn_{stem}_tied_w{lanes}")
        for a, b in INPUTS[row.inputs]:
            a_map = factor_map(generation, "a", a, stored_k, lanes)
            b_map = factor_map(generation, "b", b, row.k, lanes)
            index = Operand(name="index", format=INDEX, shape=(SIZE, stored_k), layout=shifted(a_map, 16, 0))
            yield Instruction(
                name=f"v_{stem}",
                aliases=tuple(builtins),
                opcode=opcode,
                target=target,
                a=Operand(name="a", format=a, shape=(SIZE, stored_k), layout=a_map, if_copies_differ=advice),
                b=Operand(name="b", format=b, shape=(row.k, SIZE), layout=b_map, if_copies_differ=advice),
                c=Operand(name="c", format=row.result, shape=(SIZE, SIZE), layout=d_map),
                d=Operand(name="d", format=row.result, shape=(SIZE, SIZE), layout=d_map),
                arithmetic=unit(generation, row, a, b, stored_k),
                index=index if row.sparse else None,
                sparsity=Sparsity(2, 4) if row.sparse else None,
                keeps_unused=half_used,
            )


def sign_selectors(op: Instruction) -> dict[str, int]:
    return {} if op.a.format.is_float else {"neg": op.a.format.signed + 2 * op.b.format.signed}


def value_of_true(op: Instruction, modifier: str) -> int:
    """The builtin's boolean `opsel` stands for one bit of the field."""
    return HIGH_HALF if modifier == "opsel" and op.keeps_unused else 1


def legal_settings(generation: int, op: Instruction) -> dict[str, Sequence[int]]:
    legal: dict[str, Sequence[int]] = {}
    if op.sparse:
        legal["opsel"] = range(16 // op.a.storage.slots)
    elif op.keeps_unused:
        legal["opsel"] = (0, HIGH_HALF)
    if not op.a.format.is_float:
        legal["clamp"] = range(2)
    elif op.a.format.bits == 16:
        legal["neg"] = legal["neg_hi"] = range(4 if op.sparse else 8)
    if op.d.format == F16:
        legal["fp16_ovfl"] = range(2)
    if generation == 3:
        legal["own_copies"] = range(2)
    return legal


def modify(generation: int, op: Instruction, settings: dict[str, int]) -> Instruction:
    require_settings(op, settings, legal_settings(generation, op))
    neg, neg_hi, opsel = (settings.get(name, 0) for name in ("neg", "neg_hi", "opsel"))
    # Bits 0, 1 and 2 are for A, B and C. NEG negates a factor's even slots and NEG_HI its odd ones; on C, that is abs.
    a, b = (replace(x, negated=(bool(neg >> bit & 1), bool(neg_hi >> bit & 1))) for bit, x in enumerate((op.a, op.b)))
    op = replace(op, a=a, b=b, c=replace(op.c, negated=(bool(neg & 4),) * 2, absolute=bool(neg_hi & 4)))
    if op.index:
        op = replace(op, index=replace(op.index, layout=shifted(a.storage, 16, opsel * a.storage.slots)))
    elif opsel:
        high = accumulator_map(generation, op.d.format, op.lanes, high=True)
        op = replace(op, c=replace(op.c, layout=high), d=replace(op.d, layout=high))
    if "clamp" in settings:
        depth = 16 // op.a.format.bits if generation == 3 else op.stored_k // 2
        op = replace(op, arithmetic=replace(op.arithmetic, depth=depth, saturate=True).graded(op.arithmetic.evidence))
    if "fp16_ovfl" in settings:
        op = replace(op, arithmetic=replace(op.arithmetic, saturate=True).graded(SATURATING))
    return _with_own_copies(op) if "own_copies" in settings else op


def _with_own_copies(op: Instruction) -> Instruction:
    """Each 16 lanes become a block, which computes the rows of D that they hold from the A and B that they hold."""
    blocks = op.lanes // SIZE

    def split(operand: Operand) -> Operand:
        _, row, column = np.moveaxis(operand.storage.table, -1, 0)
        block, rows = np.indices(row.shape)[0] // SIZE, SIZE
        if operand.name != "b":
            row, rows = np.where((row >= 0) & (row % blocks == block), row // blocks, -1), SIZE // blocks
        layout = Layout(np.stack([block, row, column], axis=-1), OWN_COPIES)
        return replace(operand, shape=(blocks, rows, SIZE), layout=layout)

    return replace(op, a=split(op.a), b=split(op.b), c=split(op.c), d=split(op.d))
