"""Which PTX matrix instructions each NVIDIA target has. See docs/nvidia.md.

Names are PTX's own: mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 is a form of the row (HALF, 16, 16, 80) of
MMA_SYNC. A sparse row stores its A as the dense row of half the k does.
"""

import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from typing import Any

from emu.formats import E2M1, E2M3, F16, Format
from emu.isa import Instruction
from emu.layout import Layout
from emu.operand import Operand
from emu.wmma.nvidia import grades, maps, metadata, names
from emu.wmma.nvidia.kinds import BLACKWELL_KINDS, BRAIN, DOUBLE, FP8, HALF, INT4, INT8, TENSOR, Form, Kind
from emu.wmma.nvidia.units import unit

DEEPEST = 256  # bits of a row of A in most instructions, which fixes their k
MMA_SYNC = (  # kind, m, k, and the first target that has it
    *((HALF, 8, 4, 70), (HALF, 16, 8, 75), (HALF, 16, 16, 80)),
    *((BRAIN, 16, 8, 80), (BRAIN, 16, 16, 80), (TENSOR, 16, 4, 80), (TENSOR, 16, 8, 80)),
    *((FP8, 16, 16, 89), (FP8, 16, 32, 89)),
    *((INT8, 8, 16, 75), (INT8, 16, 16, 80), (INT8, 16, 32, 80)),
    *((INT4, 8, 32, 75), (INT4, 16, 32, 80), (INT4, 16, 64, 80)),
    *((DOUBLE, 8, 4, 80), (DOUBLE, 16, 4, 90), (DOUBLE, 16, 8, 90), (DOUBLE, 16, 16, 90)),
    *((kind, 16, DEEPEST // kind.slot_bits, 120) for kind in BLACKWELL_KINDS),
)
MMA_SP = (  # kind, k, and the first target that has it; m is 16
    *((HALF, 16, 80), (HALF, 32, 80), (BRAIN, 16, 80), (BRAIN, 32, 80), (TENSOR, 8, 80), (TENSOR, 16, 80)),
    *((INT8, 32, 80), (INT8, 64, 80), (INT4, 64, 80), (INT4, 128, 80)),
    (FP8, 64, 89),  # with an f16 result, only from sm_120 on
    *((kind, 2 * DEEPEST // kind.slot_bits, 120) for kind in BLACKWELL_KINDS),
)
WGMMA_KINDS = (HALF, BRAIN, TENSOR, FP8, INT8)
EVERY_N = range(8, 257, 8)


def rows(sm: int, lanes: int) -> Iterator[Instruction]:
    for kind, m, k, since in MMA_SYNC:
        if sm >= since:
            yield from (_mma(sm, m, k, form, sparse=False) for form in kind.forms())
    for kind, k, since in MMA_SP:
        for form in kind.forms():
            if sm >= (120 if kind == FP8 and form.c == F16 else since):
                yield _mma(sm, 16, k, form, sparse=True)
    if sm == 90:
        for sparse, kind, n in product((False, True), WGMMA_KINDS, EVERY_N):
            if _has_n(kind, n):
                yield from (_wgmma(n, form, sparse) for form in kind.forms())
    yield from _tcgen05_rows(sm)


def _tcgen05_rows(sm: int) -> Iterator[Instruction]:
    """With no lane maps, M and N change no bit. Every shape would be 14,000 rows to build, so most are `unlisted`."""
    for kind in _tcgen05_kinds(sm):
        if kind in (HALF, BRAIN, TENSOR, FP8):
            shapes = list(product(EVERY_N if sm == 100 else [8], (64, 128)))
        else:
            shapes = [(8, 128)]
        yield from (_tcgen05(sm, m, n, form) for n, m in shapes for form in kind.forms())


def unlisted(sm: int, mnemonic: str) -> list[Instruction]:
    """tcgen05 at any shape that one CTA can have."""
    shape = re.match(r"tcgen05\.mma\.m(64|128)n(\d{1,3})k(\d{1,2})\.", mnemonic)
    if not shape:
        return []
    m, n, k = map(int, shape.groups())
    kinds = [kind for kind in _tcgen05_kinds(sm) if k == DEEPEST // kind.slot_bits and _has_n(kind, n)]
    forms = [form for kind in kinds if m == 128 or not kind.scales for form in kind.forms()]
    return [_tcgen05(sm, m, n, form) for form in forms if names.mnemonic(names.tcgen05_name(m, n, k, form)) == mnemonic]


def _tcgen05_kinds(sm: int) -> tuple[Kind, ...]:
    floats = (HALF, BRAIN, TENSOR, FP8, *BLACKWELL_KINDS)
    return {100: (*floats, INT8), 103: floats, 110: (*floats, INT8)}.get(sm, ())


def _has_n(kind: Kind, n: int) -> bool:
    return n in EVERY_N and (kind != INT8 or n <= 32 or n % 16 == 0)


def preference(op: Instruction) -> tuple[bool, int]:
    """The deepest mma.sync, unless the assembler only builds it from f16 steps and the target has a real unit."""
    is_mma_sync = op.opcode in ("mma", "mma.sp")
    is_built = op.a.format in FP8.inputs
    return is_mma_sync != is_built, op.k


def _mma(sm: int, m: int, k: int, form: Form, sparse: bool) -> Instruction:
    evidence, bits, count = grades.of_maps(sm), form.kind.slot_bits, form.kind.scale_count
    if form.kind == HALF and m == 8:
        shape: tuple[int, ...] = (4, m, 8, k)
        layouts = dict(zip("abd", maps.quad_pair_maps(form.c, evidence), strict=True))
    else:
        shape = (m, 8, k)
        layouts = {
            "a": maps.a_map(bits, m, k // 2 if sparse else k, evidence),
            "b": maps.b_map(bits, k, evidence),
            "d": maps.accumulator_map(m, 8, evidence),
        }
    if count:
        layouts["a_scale"] = maps.a_scale_map(count, byte_id=0, thread_id=0, evidence=evidence)
        layouts["b_scale"] = maps.b_scale_map(count, byte_id=0, thread_id=0, evidence=evidence)
    opcode = "mma.sp" if sparse else "mma"
    return _instruction(names.mma_names(sm, m, k, form, sparse), sm, opcode, shape, form, layouts, sparse)


def _wgmma(n: int, form: Form, sparse: bool) -> Instruction:
    evidence, stored_k = grades.RECORDED_MAP, DEEPEST // form.kind.slot_bits
    k = 2 * stored_k if sparse else stored_k
    layouts = {
        "a": maps.a_map(form.kind.slot_bits, 64, stored_k, evidence),
        "b_memory": maps.b_in_memory(n, k, evidence),
        "d": maps.accumulator_map(64, n, evidence),
    }
    return _instruction([names.wgmma_name(n, k, form, sparse)], 90, "wgmma", (64, n, k), form, layouts, sparse)


def _tcgen05(sm: int, m: int, n: int, form: Form) -> Instruction:
    k = DEEPEST // form.kind.slot_bits
    return _instruction([names.tcgen05_name(m, n, k, form)], sm, "tcgen05", (m, n, k), form, {}, sparse=False)


def _instruction(
    spellings: list[str],
    sm: int,
    opcode: str,
    shape: tuple[int, ...],
    form: Form,
    layouts: dict[str, Layout],
    sparse: bool,
) -> Instruction:
    """`shape` is (m, n, k) after any block count. `layouts` has the maps that exist, with "d" for C too."""
    (*lead, m, n, k), kind = shape, form.kind
    stored_k = k // 2 if sparse else k

    def operand(name: str, format: Format, rows: int, columns: int) -> Operand:
        layout, memory = layouts.get("d" if name == "c" else name), layouts.get(f"{name}_memory")
        return Operand(name=name, format=format, shape=(*lead, rows, columns), layout=layout, memory=memory)

    extras: dict[str, Any] = {}
    if sparse:
        extras["sparsity"] = metadata.sparsity_of(kind.slot_bits)
        extras["index"] = metadata.index_operand(kind.slot_bits, m, stored_k, 0, grades.of_maps(sm))
    if kind.scales:
        extras["a_scale"] = operand("a_scale", kind.scales, m, kind.scale_count)
        extras["b_scale"] = operand("b_scale", kind.scales, kind.scale_count, n)
        extras["scale_block"] = k // kind.scale_count
    return Instruction(
        name=spellings[0],
        aliases=tuple(spellings[1:]),
        opcode=opcode,
        target=f"sm_{sm}",
        a=_in_slots(operand("a", form.a, m, stored_k), kind.slot_bits),
        b=_in_slots(operand("b", form.b, k, n), kind.slot_bits),
        c=operand("c", form.c, m, n),
        d=operand("d", form.c, m, n),
        arithmetic=unit(sm, opcode, form, stored_k),
        **extras,
    )


def _in_slots(factor: Operand, slot_bits: int) -> Operand:
    """In a byte, a 6-bit float has bits 5:0. So in effect has e2m1, which sits in bits 5:2 and is read as e2m3."""
    if factor.format.bits == slot_bits or not factor.layout:
        return factor
    return replace(factor, slot_bits=slot_bits, read_as=E2M3 if factor.format == E2M1 else None)
