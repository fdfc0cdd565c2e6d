"""The RDNA targets, and the names that they go by."""

from functools import partial

from emu.mfma import names
from emu.target import KIB, Target, instruction_order, unscaled
from emu.wmma import rdna


def _target(name: str, generation: int, products: str, aliases: str) -> Target:
    return Target(
        name=name,
        description=f"AMD RDNA{generation}: {products}",
        aliases=(f"rdna{generation}", *aliases.split()),
        brand=names.BRAND,
        wave_sizes=(32, 64),
        rows=partial(rdna.rows, name, generation),
        mnemonic=names.mnemonic,
        modifiers=rdna.MODIFIERS,
        value_of_true=rdna.value_of_true,
        modify=partial(rdna.modify, generation),
        selectors=rdna.sign_selectors,
        conventions={"instruction": instruction_order},
        spellings=unscaled(rdna.EIGHT_BIT),
        shared_memory=64 * KIB,
    )


TARGETS = (
    _target(
        "gfx1100",
        3,
        "Radeon 7000, W7900, and RDNA3.5",
        "gfx1101 gfx1102 gfx1103 gfx1150 gfx1151 gfx1152 gfx1153 rdna3.5 w7900 rx7900xt rx7900xtx",
    ),
    _target("gfx1201", 4, "Radeon 9000, R9700", "gfx1200 r9700 rx9070 rx9070xt"),
)
