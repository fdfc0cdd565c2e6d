"""Which PTX matrix instructions each NVIDIA target has. See docs/nvidia.md.

Names are PTX's own: mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 is the row (HALF, 16, 16, 80) of MMA_SYNC.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from typing import NamedTuple

from emu.evidence import Evidence
from emu.formats import BF16, E4M3, E5M2, F16, F32, F64, INDEX, S4, S8, S32, TF32, U4, U8, Format
from emu.isa import Instruction
from emu.layout import Layout
from emu.operand import Operand
from emu.sparsity import Sparsity
from emu.target import require_settings
from emu.wmma.nvidia import maps
from emu.wmma.nvidia.units import unit

PTX_MAP = Evidence("documented", "the PTX ISA; recorded only on an H100")
RECORDED_MAP = Evidence("recorded", "the PTX ISA, and the registers of every form, run on an H100")


class Kind(NamedTuple):
    """A and B are each any of `inputs`."""

    inputs: tuple[Format, ...]
    accumulators: tuple[Format, ...]

    def forms(self) -> Iterator[tuple[Format, Format, Format, bool]]:
        """(a, b, accumulator, whether it saturates)"""
        saturations = (False,) if self.inputs[0].is_float else (False, True)
        return product(self.inputs, self.inputs, self.accumulators, saturations)


HALF = Kind((F16,), (F32, F16))
BRAIN = Kind((BF16,), (F32,))
TENSOR = Kind((TF32,), (F32,))
DOUBLE = Kind((F64,), (F64,))
FP8 = Kind((E4M3, E5M2), (F32, F16))
INT8 = Kind((S8, U8), (S32,))
INT4 = Kind((S4, U4), (S32,))

MMA_SYNC = (  # kind, m, k, and the first target that has it
    *((HALF, 8, 4, 70), (HALF, 16, 8, 75), (HALF, 16, 16, 80)),
    *((BRAIN, 16, 8, 80), (BRAIN, 16, 16, 80), (TENSOR, 16, 4, 80), (TENSOR, 16, 8, 80)),
    *((FP8, 16, 16, 89), (FP8, 16, 32, 89)),
    *((INT8, 8, 16, 75), (INT8, 16, 16, 80), (INT8, 16, 32, 80)),
    *((INT4, 8, 32, 75), (INT4, 16, 32, 80), (INT4, 16, 64, 80)),
    *((DOUBLE, 8, 4, 80), (DOUBLE, 16, 4, 90), (DOUBLE, 16, 8, 90), (DOUBLE, 16, 16, 90)),
)
MMA_SP = ((HALF, 16), (HALF, 32), (BRAIN, 16), (BRAIN, 32), (INT8, 32), (INT8, 64))  # kind and k; m is 16
WIDE_KINDS = (HALF, BRAIN, TENSOR, FP8, INT8)  # of wgmma and tcgen05, whose K is 256 bits


def rows(sm: int, lanes: int) -> Iterator[Instruction]:
    for kind, m, k, since in MMA_SYNC:
        if sm >= since:
            yield from (_mma_sync(sm, m, k, *form) for form in kind.forms())
    if sm == 90:
        for kind, k in MMA_SP:  # other targets have it too, but nothing records their arithmetic
            yield from (_mma_sp(k, *form) for form in kind.forms())
    for kind, n in product(WIDE_KINDS, range(8, 257, 8)):
        if sm == 90 and (kind != INT8 or n <= 32 or n % 16 == 0):
            yield from (_wgmma(n, *form) for form in kind.forms())
        if sm == 100 and kind != INT8:
            yield from (_tcgen05(m, n, a, b, c) for m in (64, 128) for a, b, c, _ in kind.forms())


def preference(op: Instruction) -> tuple[bool, int]:
    """The deepest mma.sync, unless the assembler only builds it from f16 steps and the target has a real unit."""
    is_mma_sync = op.opcode in ("mma", "mma.sp")
    is_built = op.a.format.is_float and op.a.format.bits == 8
    return is_mma_sync != is_built, op.k


def selectors(op: Instruction) -> range:
    """mma.sp's last operand selects the lanes, of each four, that supply the indices."""
    return range(32 // op.stored_k)


def modify(op: Instruction, settings: dict[str, int]) -> Instruction:
    require_settings(op, settings, {"selector": selectors(op)} if op.index else {})
    assert op.index
    layout = maps.index_map(op.a.format, op.stored_k, settings["selector"], op.index.storage.evidence)
    return replace(op, index=replace(op.index, layout=layout))


def instruction(
    name: str,
    sm: int,
    opcode: str,
    shape: tuple[int, ...],
    formats: tuple[Format, ...],
    saturate: bool,
    **layouts: Layout,
) -> Instruction:
    """`shape` is (m, n, k) after any block count, and `layouts` has those of a, b, b_memory and d that exist."""
    (*lead, m, n, k), (a, b, c) = shape, formats
    return Instruction(
        name=name,
        opcode=opcode,
        target=f"sm_{sm}",
        a=Operand(name="a", format=a, shape=(*lead, m, k), layout=layouts.get("a")),
        b=Operand(name="b", format=b, shape=(*lead, k, n), layout=layouts.get("b"), memory=layouts.get("b_memory")),
        c=Operand(name="c", format=c, shape=(*lead, m, n), layout=layouts.get("d")),
        d=Operand(name="d", format=c, shape=(*lead, m, n), layout=layouts.get("d")),
        arithmetic=unit(sm, opcode, a, b, c, k, saturate),
    )


def _satfinite(saturate: bool) -> str:
    return ".satfinite" if saturate else ""


def _mma_sync(sm: int, m: int, k: int, a: Format, b: Format, c: Format, saturate: bool) -> Instruction:
    name = f"mma.sync.aligned.m{m}n8k{k}.row.col{_satfinite(saturate)}.{c}.{a}.{b}.{c}"
    evidence = RECORDED_MAP if sm == 90 else PTX_MAP
    if a == F16 and m == 8:
        shape: tuple[int, ...] = (4, m, 8, k)
        a_map, b_map, d_map = maps.quad_pair_maps(c, evidence)
    else:
        shape = (m, 8, k)
        a_map, b_map = maps.a_map(a, m, k, evidence), maps.b_map(b, k, evidence)
        d_map = maps.accumulator_map(m, 8, evidence)
    return instruction(name, sm, "mma", shape, (a, b, c), saturate, a=a_map, b=b_map, d=d_map)


def _mma_sp(k: int, a: Format, b: Format, c: Format, saturate: bool) -> Instruction:
    """A is stored as the dense instruction of half the k stores it."""
    dense = _mma_sync(90, 16, k // 2, a, b, c, saturate)
    form = f"sync.aligned.m16n8k{k}.row.col{_satfinite(saturate)}.{c}.{a}.{b}.{c}"
    indices = maps.index_map(a, k // 2, 0, RECORDED_MAP)
    return replace(
        dense,
        name=f"mma.sp.{form}",
        opcode="mma.sp",
        aliases=(f"mma.sp::ordered_metadata.{form}",),
        b=replace(dense.b, shape=(k, 8), layout=maps.b_map(b, k, RECORDED_MAP)),
        index=Operand(name="index", format=INDEX, shape=dense.a.shape, layout=indices),
        sparsity=Sparsity(2, 4),
    )


def _wgmma(n: int, a: Format, b: Format, c: Format, saturate: bool) -> Instruction:
    k = 256 // a.bits
    name = f"wgmma.mma_async.sync.aligned.m64n{n}k{k}{_satfinite(saturate)}.{c}.{a}.{b}"
    layouts = {
        "a": maps.a_map(a, 64, k, RECORDED_MAP),
        "b_memory": maps.b_in_memory(n, k, RECORDED_MAP),
        "d": maps.accumulator_map(64, n, RECORDED_MAP),
    }
    return instruction(name, 90, "wgmma", (64, n, k), (a, b, c), saturate, **layouts)


def _tcgen05(m: int, n: int, a: Format, b: Format, c: Format) -> Instruction:
    """PTX puts the shape and formats in a descriptor. This name spells them as wgmma's does."""
    k = 256 // a.bits
    return instruction(f"tcgen05.mma.m{m}n{n}k{k}.{c}.{a}.{b}", 100, "tcgen05", (m, n, k), (a, b, c), False)
