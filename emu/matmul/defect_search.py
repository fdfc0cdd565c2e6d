"""Which outputs a known defect of the hardware has changed."""

from dataclasses import replace
from typing import Any

import numpy as np

from emu.arithmetic.built_in import as_built_in
from emu.isa import Instruction
from emu.matmul.product import gemm
from emu.values import to_bits


def defects(op: Instruction, a: Any, b: Any, c: Any = None, **options: Any) -> dict[str, np.ndarray]:
    """For each known defect of this unit, a bool array of the outputs that would differ if it alone were mended.

    The arguments are those of `emu.gemm`. A unit with no known defect gives an empty dict. See docs/hardware/vortex.md.
    """
    unit = as_built_in(op.arithmetic)
    actual = to_bits(gemm(op, a, b, c, **options))
    if unit is None:
        return {}
    mended = {name: replace(op, arithmetic=replace(unit, **repair)) for name, repair in unit.repairs().items()}
    return {name: to_bits(gemm(twin, a, b, c, **options)) != actual for name, twin in mended.items()}
