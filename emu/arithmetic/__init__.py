"""Dot-product units, by family. Each has a plain definition and a compiled twin. See docs/architecture.md."""

from emu.arithmetic.coded_nan import FlooredSum, OnesComplementSum
from emu.arithmetic.exact_sum import ExactSum
from emu.arithmetic.family import Arithmetic, Family
from emu.arithmetic.grouped import GroupedSum
from emu.arithmetic.integer import IntegerSum
from emu.arithmetic.network import RoundedNetwork
from emu.arithmetic.trace import Event, Trace
from emu.arithmetic.truncating import TruncatingSum, WidenedSum
from emu.arithmetic.wrapping import WrappingSum

FAMILIES: dict[str, type[Family]] = {
    family.__name__: family
    for family in (
        *(TruncatingSum, WidenedSum, GroupedSum, OnesComplementSum, FlooredSum),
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
    "Trace",
    "TruncatingSum",
    "WidenedSum",
    "WrappingSum",
]
