"""Dot-product units, by family. Each has a plain definition and a compiled twin. See docs/architecture.md."""

from emu.arithmetic.families.block_scaled import ScaledGroupSum, ScaledTruncatingSum
from emu.arithmetic.families.coded_nan import FlooredSum, OnesComplementSum
from emu.arithmetic.families.exact_sum import ExactSum
from emu.arithmetic.families.grouped import GroupedSum
from emu.arithmetic.families.integer import IntegerSum
from emu.arithmetic.families.network import RoundedNetwork
from emu.arithmetic.families.truncating import TruncatingSum, WidenedSum
from emu.arithmetic.families.wrapping import WrappingSum
from emu.arithmetic.family import Arithmetic, Family
from emu.arithmetic.trace import Event, Trace

FAMILIES: dict[str, type[Family]] = {
    family.__name__: family
    for family in (
        *(TruncatingSum, WidenedSum, ScaledTruncatingSum, ScaledGroupSum),
        *(GroupedSum, OnesComplementSum, FlooredSum),
        *(ExactSum, RoundedNetwork, WrappingSum, IntegerSum),
    )
}

__all__ = [
    "FAMILIES",
    "Arithmetic",
    "Event",
    "ExactSum",
    "Family",
    "FlooredSum",
    "GroupedSum",
    "IntegerSum",
    "OnesComplementSum",
    "RoundedNetwork",
    "ScaledGroupSum",
    "ScaledTruncatingSum",
    "Trace",
    "TruncatingSum",
    "WidenedSum",
    "WrappingSum",
]
