"""Which instructions each CDNA generation has, and how they are spelt.

A name is v_OPCODE_RESULT_MxNxK_INPUTS, with a block count such as _4b before the inputs if there are several. So
v_mfma_f32_16x16x16_f16 comes from Group("f16", 4, ALL): 64 lanes of 4 elements fill an A of 16 rows to K = 16.
"""

from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

from emu.formats import (
    BF16,
    E2M1,
    E2M3,
    E3M2,
    E4M3,
    E4M3FNUZ,
    E5M2,
    E5M2FNUZ,
    E8M0,
    F16,
    F32,
    F64,
    INDEX,
    S8,
    S32,
    XF32,
    Format,
)
from emu.isa import Instruction
from emu.mfma import maps, units
from emu.operand import Operand
from emu.sparsity import Sparsity

MIXED_FORMATS = (E4M3, E5M2, E2M3, E3M2, E2M1)  # of f8f6f4, in the order of their CBSZ and BLGP codes
SCALE_BLOCK = 32


class Group(NamedTuple):
    """Instructions that differ only in size. Each lane holds `lane_elements` of the stored A, which fixes K."""

    inputs: str  # as the mnemonic spells them
    lane_elements: int
    generations: range
    multi_block: bool = False
    sparse: bool = False
    old_suffix: str | None = None  # before CDNA3, and in the builtins to this day
    scaled: bool = False


ALL, FROM_3, ONLY_4 = range(1, 5), range(3, 5), range(4, 5)
PAIRS = ("fp8_fp8", "fp8_bf8", "bf8_fp8", "bf8_bf8")
GROUPS = (
    Group("f32", 1, ALL, multi_block=True, old_suffix="f32"),
    Group("f32", 1, ALL, old_suffix="f32"),
    Group("f16", 4, ALL, multi_block=True, old_suffix="f16"),
    Group("f16", 4, ALL, old_suffix="f16"),
    Group("bf16", 4, range(2, 5), multi_block=True, old_suffix="bf16_1k"),
    Group("bf16", 4, range(2, 5), old_suffix="bf16_1k"),
    Group("bf16", 2, range(1, 3), multi_block=True, old_suffix="bf16"),
    Group("bf16", 2, range(1, 3), old_suffix="bf16"),
    Group("i8", 4, ALL, multi_block=True, old_suffix="i8"),
    Group("i8", 4, range(1, 3), old_suffix="i8"),
    Group("f64", 1, range(2, 5), old_suffix="f64"),
    Group("xf32", 2, range(3, 4)),
    *(Group(inputs, 8, FROM_3) for inputs in ("i8", *PAIRS)),
    *(Group(inputs, 4, FROM_3, sparse=True) for inputs in ("f16", "bf16")),
    *(Group(inputs, 8, FROM_3, sparse=True) for inputs in ("i8", *PAIRS)),
    *(Group(inputs, 8, ONLY_4, sparse=sparse) for inputs in ("f16", "bf16") for sparse in (False, True)),
    Group("i8", 16, ONLY_4),
    *(Group(inputs, 16, ONLY_4, sparse=True) for inputs in ("i8", *PAIRS)),
    Group("f8f6f4", 32, ONLY_4),
    Group("f8f6f4", 32, ONLY_4, scaled=True),
)


def eight_bit(generation: int) -> dict[str, Format]:
    """The same mnemonics mean FNUZ on CDNA3 and OCP on CDNA4."""
    return {"fp8": E4M3FNUZ, "bf8": E5M2FNUZ} if generation == 3 else {"fp8": E4M3, "bf8": E5M2}


def input_formats(generation: int) -> dict[str, list[tuple[Format, Format]]]:
    alike = {"f64": F64, "f32": F32, "xf32": XF32, "f16": F16, "bf16": BF16, "i8": S8}
    pairs = product(eight_bit(generation).items(), repeat=2)
    return (
        {name: [(format, format)] for name, format in alike.items()}
        | {f"{a_name}_{b_name}": [(a, b)] for (a_name, a), (b_name, b) in pairs}
        | {"f8f6f4": list(product(MIXED_FORMATS, MIXED_FORMATS))}
    )


def rows(target: str, generation: int) -> Iterator[Instruction]:
    formats = input_formats(generation)
    for group in GROUPS:
        if generation not in group.generations:
            continue
        for a, b in formats[group.inputs]:
            if a == F64:
                sizes = [(16, 1), (4, 4)]
            else:
                sizes = [(32, 2), (16, 4), (4, 16)] if group.multi_block else [(32, 1), (16, 1)]
            for size, blocks in sizes:
                yield _row(target, generation, group, a, b, size, blocks, mixed=len(formats[group.inputs]) > 1)


def _row(
    target: str, generation: int, group: Group, a: Format, b: Format, size: int, blocks: int, mixed: bool
) -> Instruction:
    stored_k = group.lane_elements * maps.LANES // (size * blocks)
    k = 2 * stored_k if group.sparse else stored_k
    result = F64 if a == F64 else F32 if a.is_float else S32
    opcode = "smfmac" if group.sparse else "mfma_scale" if group.scaled else "mfma"
    stem = f"{opcode}_{'i32' if result == S32 else result}_{size}x{size}x{k}"
    new = f"{stem}_{blocks}b_{group.inputs}" if blocks > 1 else f"{stem}_{group.inputs}"
    old = stem + group.old_suffix if group.old_suffix else new

    # Where a lane has 32 bytes of an operand, it takes half of them from each half of K.
    a_is_halved = mixed and a.bits == 8
    b_is_halved = (mixed and b.bits == 8) or (group.sparse and group.generations == ONLY_4)
    source = maps.GUIDE if generation == 4 else maps.CALCULATOR
    a_map = maps.factor("a", size, stored_k, blocks, source, halves=2 if a_is_halved else 1)
    b_map = maps.factor("b", size, k, blocks, source, halves=2 if b_is_halved else 1)
    d_map = maps.accumulator(size, blocks, a == F64, source)
    lead = (blocks,) if blocks > 1 else ()
    unit = units.unit(generation, a, b, stored_k, lane_elements=group.lane_elements, mixed=mixed, scaled=group.scaled)
    extras: dict[str, object] = {}
    if group.sparse:
        index = Operand(name="index", format=INDEX, shape=(size, stored_k), layout=maps.shifted(a_map, 16, 0))
        extras = {"index": index, "sparsity": Sparsity(2, 4)}
    if group.scaled:
        extras = {
            "a_scale": Operand(
                name="a_scale", format=E8M0, shape=(size, k // SCALE_BLOCK), layout=maps.scale("a", size)
            ),
            "b_scale": Operand(
                name="b_scale", format=E8M0, shape=(k // SCALE_BLOCK, size), layout=maps.scale("b", size)
            ),
            "scale_block": SCALE_BLOCK,
        }
    return Instruction(
        name=f"v_{new if generation >= 3 else old}",
        aliases=(f"__builtin_amdgcn_{old}", f"v_{new}") if group.scaled or not mixed else (),
        opcode=f"{opcode}_f8f6f4" if mixed else opcode,
        target=target,
        a=Operand(name="a", format=a, shape=(*lead, size, stored_k), layout=a_map),
        b=Operand(name="b", format=b, shape=(*lead, k, size), layout=b_map),
        c=Operand(name="c", format=result, shape=(*lead, size, size), layout=d_map),
        d=Operand(name="d", format=result, shape=(*lead, size, size), layout=d_map),
        arithmetic=unit.graded(units.SPARSE) if group.sparse and a.is_float else unit,
        **extras,  # type: ignore[arg-type]
    )
