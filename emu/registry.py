"""Every target: its names, its instructions and its fragment conventions."""

from functools import partial

from emu.formats import BF16, E4M3, E5M2, F16, TF32, XF32, Format
from emu.mfma import modifiers as cdna_modifiers
from emu.mfma import rows as cdna
from emu.target import Target, instruction_order
from emu.vortex import hmma844
from emu.vortex import rows as vortex
from emu.wmma import rdna, rocwmma
from emu.wmma.nvidia import cuda_wmma
from emu.wmma.nvidia import rows as ptx

KIB = 1024


def _unscaled(formats: dict[str, Format]) -> dict[str, tuple[Format, None]]:
    return {name: (format, None) for name, format in formats.items()}


def _cdna(name: str, generation: int, description: str, aliases: str, shared_kib: int) -> Target:
    return Target(
        name=name,
        description=f"AMD CDNA{generation}: {description}",
        aliases=(f"cdna{generation}", *aliases.split()),
        wave_sizes=(64,),
        rows=lambda lanes: cdna.rows(name, generation),
        preference=lambda op: (op.blocks == 1, op.m == 16, op.k),
        modify=partial(cdna_modifiers.modify, generation),
        selectors=cdna_modifiers.format_selectors,
        conventions={
            "rocwmma-2": rocwmma.version_2,
            "rocwmma-1.6": rocwmma.version_1,
            "instruction": instruction_order,
        },
        spellings=_unscaled(cdna.eight_bit(generation) | {"tf32": XF32}) if generation >= 3 else {},
        shared_memory=shared_kib * KIB,
    )


def _rdna(name: str, generation: int, description: str, aliases: str) -> Target:
    return Target(
        name=name,
        description=f"AMD RDNA{generation}: {description}",
        aliases=(f"rdna{generation}", *aliases.split()),
        wave_sizes=(32, 64),
        rows=partial(rdna.rows, name, generation),
        modify=partial(rdna.modify, generation),
        selectors=rdna.sign_selectors,
        conventions={"instruction": instruction_order},
        spellings=_unscaled(rdna.EIGHT_BIT),
        shared_memory=64 * KIB,
    )


def _nvidia(sm: int, description: str, aliases: str, shared_kib: int) -> Target:
    library = {"cuda": cuda_wmma.fragment_type} if sm > 70 else {}  # sm_70's order is known to differ, but not how
    return Target(
        name=f"sm_{sm}",
        description=f"NVIDIA {description}",
        aliases=(*aliases.split(), f"compute_{sm}", *[f"sm_{sm}a"] * (sm >= 90), *[f"sm_{sm}f"] * (sm >= 100)),
        wave_sizes=(32,),
        rows=partial(ptx.rows, sm),
        preference=ptx.preference,
        modify=ptx.modify,
        conventions=library | {"instruction": instruction_order},
        spellings=_unscaled({"fp8": E4M3, "bf8": E5M2}),
        shared_memory=shared_kib * KIB,
    )


def _vortex(name: str, back_end: vortex.BackEnd) -> Target:
    simx = "vortex-simx" if back_end.generation == 3 else "vortex2-simx"
    hint = f"The RTL always returns f32, whatever the instruction asks for; only SimX ({simx}) has narrower outputs."
    return Target(
        name=name,
        description=f"Vortex {back_end.description}",
        aliases=(name.replace("vortex-", "vortex3-"),),
        wave_sizes=(4, 8, 16, 32),
        rows=partial(vortex.rows, name),
        conventions={"vortex": vortex.fragment_type},
        spellings={word: (encoding.format, encoding.scales) for word, encoding in vortex.ENCODINGS.items()},
        hints={} if back_end.narrow else dict.fromkeys((TF32, F16, BF16, E4M3, E5M2), hint),
        shared_memory=16 * KIB,
    )


TARGETS = {
    target.name: target
    for target in (
        _cdna("gfx908", 1, "MI100", "mi100", 64),
        _cdna("gfx90a", 2, "MI210, MI250", "mi200 mi210 mi250 mi250x", 64),
        _cdna("gfx942", 3, "MI300, MI325", "gfx940 gfx941 mi300 mi300a mi300x mi308x mi325 mi325x", 64),
        _cdna("gfx950", 4, "MI350, MI355", "mi350 mi350x mi355 mi355x", 160),
        _rdna(
            "gfx1100",
            3,
            "Radeon 7000, W7900, and RDNA3.5",
            "gfx1101 gfx1102 gfx1103 gfx1150 gfx1151 gfx1152 gfx1153 rdna3.5 w7900 rx7900xt rx7900xtx",
        ),
        _rdna("gfx1201", 4, "Radeon 9000, R9700", "gfx1200 r9700 rx9070 rx9070xt"),
        _nvidia(70, "Volta: V100", "volta v100", 96),
        _nvidia(75, "Turing: T4", "turing t4", 64),
        _nvidia(80, "Ampere: A100", "ampere a100 a30 a800", 163),
        _nvidia(86, "Ampere: A10, RTX 30", "a2 a10 a40 rtx3080 rtx3090", 99),
        _nvidia(89, "Ada: L40, RTX 40", "ada l4 l40 l40s rtx4080 rtx4090", 99),
        _nvidia(90, "Hopper: H100, H200", "hopper h100 h200 h800 gh200", 227),
        _nvidia(100, "Blackwell: B200", "b100 b200 gb200", 227),
        _nvidia(120, "Blackwell: RTX 50", "rtx5080 rtx5090", 99),
        *(_vortex(name, back_end) for name, back_end in vortex.BACK_ENDS.items()),
        Target(
            name=hmma844.TARGET,
            description="Vortex's early hmma_844 interface",
            aliases=("hmma844",),
            wave_sizes=(8, 32),
            rows=hmma844.rows,
            conventions={"as-written": hmma844.as_written, "repaired": hmma844.repaired},
            uses=("matrix_a", "matrix_b", "matrix_c", "matrix_d", "accumulator"),
            shared_memory=16 * KIB,
        ),
    )
}
