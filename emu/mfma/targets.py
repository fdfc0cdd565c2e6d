"""The CDNA targets, and the names that they go by."""

from functools import partial

from emu.formats import XF32
from emu.mfma import modifiers, names, rocwmma, rows
from emu.target import KIB, Target, instruction_order, unscaled

PRODUCTS = {
    "gfx908": r"mi ?100",
    "gfx90a": r"mi ?2(?:00|10|50x?)",
    "gfx942": r"mi ?3(?:00[ax]?|08x?|25x?)",
    "gfx950": r"mi ?35(?:0[xp]?|5x?)",
}


def _target(name: str, generation: int, products: str, aliases: str, shared_kib: int) -> Target:
    return Target(
        name=name,
        description=f"AMD CDNA{generation}: {products}",
        aliases=(f"cdna{generation}", *aliases.split()),
        brand=names.BRAND,
        products={name: PRODUCTS[name]},
        wave_sizes=(64,),
        rows=lambda lanes: rows.rows(name, generation),
        mnemonic=names.mnemonic,
        has_types=names.has_types,
        preference=lambda op: (op.blocks == 1, op.m == 16, op.k),
        modifiers=modifiers.NAMES,
        modify=partial(modifiers.modify, generation),
        selectors=modifiers.format_selectors,
        conventions={
            "rocwmma-2": rocwmma.version_2,
            "rocwmma-1.6": rocwmma.version_1,
            "instruction": instruction_order,
        },
        spellings=unscaled(rows.eight_bit(generation) | {"tf32": XF32}) if generation >= 3 else {},
        shared_memory=shared_kib * KIB,
    )


TARGETS = (
    _target("gfx908", 1, "MI100", "mi100", shared_kib=64),
    _target("gfx90a", 2, "MI210, MI250", "mi200 mi210 mi250 mi250x", shared_kib=64),
    _target("gfx942", 3, "MI300, MI325", "gfx940 gfx941 mi300 mi300a mi300x mi308x mi325 mi325x", shared_kib=64),
    _target("gfx950", 4, "MI350, MI355", "mi350 mi350x mi355 mi355x", shared_kib=160),
)
