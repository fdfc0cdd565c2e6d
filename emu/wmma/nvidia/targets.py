"""The NVIDIA targets, and the names that they and their instructions go by."""

from functools import partial

from emu.formats import E4M3, E5M2, ONE_BIT
from emu.target import KIB, Convention, Target, instruction_order, unscaled
from emu.wmma.nvidia import cuda_wmma, modifiers, names, rows
from emu.wmma.nvidia.products import PRODUCTS

BRAND = r"(nvidia)?(geforce|jetson|tesla|quadro|grid|drive)?"
WARPGROUP = 128  # lanes
OMISSIONS = {
    r"\.b1\.": ONE_BIT,
    r"m8n8k4\.(col\.|row\.row)|m8n8k4\..*f32\.f16\.f16\.f16": (
        "wavemu models m8n8k4 only as .row.col, with one format for C and D."
    ),
    r"wmma\.": "It acts on CUDA's fragments. Choose by the inputs instead (in Python, see emu.fragment).",
    r"^tcgen05": (
        "It models the dense tcgen05.mma of one CTA on sm_100, sm_103 and sm_110, and names it by the shape and "
        "formats that PTX keeps in a descriptor, as in tcgen05.mma.m128n256k16.f32.f16.f16. Or give only its inputs."
    ),
}


def _target(sm: int, products: str, aliases: str, shared_kib: int) -> Target:
    architectures = [f"compute_{sm}"]
    if sm >= 90:
        architectures.append(f"sm_{sm}a")
    if sm >= 100:
        architectures.append(f"sm_{sm}f")
    conventions: dict[str, Convention] = {"cuda": cuda_wmma.fragment_type, "instruction": instruction_order}
    if sm == 70:  # its order is known to differ, but not how
        del conventions["cuda"]
    return Target(
        name=f"sm_{sm}",
        description=f"NVIDIA {products}",
        aliases=(*aliases.split(), *architectures),
        brand=BRAND,
        products={f"sm_{sm}": PRODUCTS[sm]},
        wave_sizes=(32,),
        group_sizes=(WARPGROUP,),
        rows=partial(rows.rows, sm),
        unlisted=partial(rows.unlisted, sm),
        mnemonic=names.mnemonic,
        preference=rows.preference,
        modifiers=modifiers.NAMES,
        modify=modifiers.modify,
        conventions=conventions,
        spellings=unscaled({"fp8": E4M3, "bf8": E5M2}),
        omissions=OMISSIONS,
        shared_memory=shared_kib * KIB,
    )


TARGETS = (
    _target(70, "Volta: V100", "volta v100", shared_kib=96),
    _target(75, "Turing: T4", "turing t4", shared_kib=64),
    _target(80, "Ampere: A100", "ampere a100 a30 a800", shared_kib=163),
    _target(86, "Ampere: A10, RTX 30", "a2 a10 a40 rtx3080 rtx3090", shared_kib=99),
    _target(87, "Ampere: Jetson Orin", "orin agxorin", shared_kib=163),
    _target(89, "Ada: L40, RTX 40", "ada l4 l40 l40s rtx4080 rtx4090", shared_kib=99),
    _target(90, "Hopper: H100, H200", "hopper h100 h200 h800 gh200", shared_kib=227),
    _target(100, "Blackwell: B200", "b100 b200 gb200", shared_kib=227),
    _target(103, "Blackwell: B300", "b300 gb300", shared_kib=227),
    _target(110, "Blackwell: Jetson Thor", "thor agxthor", shared_kib=227),
    _target(120, "Blackwell: RTX 50", "rtx5070 rtx5070ti rtx5080 rtx5090 rtxpro6000", shared_kib=99),
    _target(121, "Blackwell: GB10", "gb10 dgxspark", shared_kib=99),
)
