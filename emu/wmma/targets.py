"""The RDNA targets, and the names that they go by."""

from functools import partial

from emu.mfma import names
from emu.target import KIB, Target, instruction_order, unscaled
from emu.wmma import rdna

_RADEON = r"(?: ?(?:xtx|xt|gre|m|s))*"
PRODUCTS = {
    3: {
        "gfx1100": rf"(?:rx ?)?7900{_RADEON}|w7[89]00d?",
        "gfx1102": rf"(?:rx ?)?(?:7(?:400|600|650){_RADEON}|7700s)|w7[456]00",
        "gfx1101": rf"(?:rx ?)?7[78]00{_RADEON}|w7700|v710",
        "gfx1103": r"7[468]0m",
        "gfx1150": r"8[89]0m",
        "gfx1151": r"80[456]0s",
        "gfx1152": r"8[46]0m",
        "gfx1153": r"820m",
    },
    4: {"gfx1200": rf"(?:rx ?)?9060{_RADEON}", "gfx1201": rf"(?:rx ?)?9070{_RADEON}|r9[67]00[ds]?"},
}


def _target(name: str, generation: int, products: str, aliases: str) -> Target:
    return Target(
        name=name,
        description=f"AMD RDNA{generation}: {products}",
        aliases=(f"rdna{generation}", *aliases.split()),
        brand=names.BRAND,
        products=PRODUCTS[generation],
        wave_sizes=(32, 64),
        rows=partial(rdna.rows, name, generation),
        mnemonic=names.mnemonic,
        has_types=names.has_types,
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
        "gfx1101 gfx1102 gfx1103 gfx1150 gfx1151 gfx1152 gfx1153 gfx11-generic rdna3.5 w7900 rx7900xt rx7900xtx",
    ),
    _target("gfx1201", 4, "Radeon 9000, R9700", "gfx1200 gfx12-generic r9700 rx9070 rx9070xt"),
)
