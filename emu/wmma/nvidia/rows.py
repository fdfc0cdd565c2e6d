"""Which PTX matrix instructions each NVIDIA target has. See docs/hardware/nvidia.md.

Names are PTX's own: mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 is a form of the row (HALF, 16, 16, 80) of
MMA_SYNC. A sparse row stores its A as the dense row of half the k does.
"""

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from itertools import product

from emu.formats import E2M1, E2M3, F16, Format
from emu.isa import Instruction
from emu.layout import Layout
from emu.operand import Operand
from emu.wmma.nvidia import grades, maps, metadata, names
from emu.wmma.nvidia.grades import RECORDED_MAP
from emu.wmma.nvidia.kinds import BLACKWELL_KINDS, BRAIN, DOUBLE, FP8, HALF, INT4, INT8, TENSOR, Form, Kind
from emu.wmma.nvidia.units import unit

Operands = dict[str, Operand]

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
    evidence, bits = grades.of_maps(sm), form.kind.slot_bits
    stored_k = k // 2 if sparse else k
    if form.kind == HALF and m == 8:
        lead: tuple[int, ...] = (4,)
        a_map, b_map, d_map = maps.quad_pair_maps(form.c, evidence)
    else:
        lead = ()
        a_map, b_map = maps.a_map(bits, m, stored_k, evidence), maps.b_map(bits, k, evidence)
        d_map = maps.accumulator_map(m, 8, evidence)
    operands = {
        "a": _in_slots(Operand(name="a", format=form.a, shape=(*lead, m, stored_k), layout=a_map), bits),
        "b": _in_slots(Operand(name="b", format=form.b, shape=(*lead, k, 8), layout=b_map), bits),
        **_accumulators(form.c, (*lead, m, 8), d_map),
    }
    if sparse:
        operands["index"] = metadata.index_operand(bits, m, stored_k, selector=0, evidence=evidence)
    if count := form.kind.scale_count:
        a_scale_map = maps.a_scale_map(count, byte_id=0, thread_id=0, evidence=evidence)
        b_scale_map = maps.b_scale_map(count, byte_id=0, thread_id=0, evidence=evidence)
        operands |= _scales(form.kind, m, 8, a_scale_map, b_scale_map)
    return _instruction(names.mma_names(sm, m, k, form, sparse), sm, "mma.sp" if sparse else "mma", form, operands)


def _wgmma(n: int, form: Form, sparse: bool) -> Instruction:
    k = (2 * DEEPEST if sparse else DEEPEST) // form.kind.slot_bits
    operands = {**_wgmma_a(form.a, sparse), "b": _wgmma_b(form.b, k, n), **_wgmma_accumulators(form.c, n)}
    return _instruction([names.wgmma_name(n, k, form, sparse)], 90, "wgmma", form, operands)


# A thousand rows share these, and every look-up on sm_90 first builds them all.
@cache
def _wgmma_a(format: Format, sparse: bool) -> Operands:
    k = DEEPEST // format.bits
    a = Operand(name="a", format=format, shape=(64, k), layout=maps.a_map(format.bits, 64, k, RECORDED_MAP))
    if not sparse:
        return {"a": a}
    return {"a": a, "index": metadata.index_operand(format.bits, 64, k, selector=0, evidence=RECORDED_MAP)}


@cache
def _wgmma_b(format: Format, k: int, n: int) -> Operand:
    return Operand(name="b", format=format, shape=(k, n), memory=maps.b_in_memory(n, k, RECORDED_MAP))


@cache
def _wgmma_accumulators(format: Format, n: int) -> Operands:
    return _accumulators(format, (64, n), maps.accumulator_map(64, n, RECORDED_MAP))


def _tcgen05(sm: int, m: int, n: int, form: Form) -> Instruction:
    k = DEEPEST // form.kind.slot_bits
    operands = {
        "a": Operand(name="a", format=form.a, shape=(m, k)),
        "b": Operand(name="b", format=form.b, shape=(k, n)),
        **_accumulators(form.c, (m, n), layout=None),
        **_scales(form.kind, m, n, a_map=None, b_map=None),
    }
    return _instruction([names.tcgen05_name(m, n, k, form)], sm, "tcgen05", form, operands)


def _instruction(spellings: list[str], sm: int, opcode: str, form: Form, operands: Operands) -> Instruction:
    stored_k, k = operands["a"].shape[-1], operands["b"].shape[-2]
    return Instruction(
        name=spellings[0],
        aliases=tuple(spellings[1:]),
        opcode=opcode,
        target=f"sm_{sm}",
        arithmetic=unit(sm, opcode, form, stored_k),
        sparsity=metadata.sparsity_of(form.kind.slot_bits) if "index" in operands else None,
        scale_block=k // form.kind.scale_count if form.kind.scales else None,
        **operands,  # type: ignore[arg-type]
    )


def _accumulators(format: Format, shape: tuple[int, ...], layout: Layout | None) -> Operands:
    return {name: Operand(name=name, format=format, shape=shape, layout=layout) for name in ("c", "d")}


def _scales(kind: Kind, m: int, n: int, a_map: Layout | None, b_map: Layout | None) -> Operands:
    if kind.scales is None:
        return {}
    return {
        "a_scale": Operand(name="a_scale", format=kind.scales, shape=(m, kind.scale_count), layout=a_map),
        "b_scale": Operand(name="b_scale", format=kind.scales, shape=(kind.scale_count, n), layout=b_map),
    }


def _in_slots(factor: Operand, slot_bits: int) -> Operand:
    """In a byte, a 6-bit float has bits 5:0. e2m1 has bits 5:2, and the hardware reads bits 5:0 of it as e2m3."""
    if factor.format.bits == slot_bits:
        return factor
    return replace(factor, slot_bits=slot_bits, read_as=E2M3 if factor.format == E2M1 else None)
