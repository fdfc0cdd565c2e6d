"""One output of a case of golden vectors, as the arguments of a product."""

from typing import Any

import numpy as np

from emu import Error, Instruction
from emu.errors import whole_number
from golden.bringup.cases.vectors import Case, Vectors
from golden.bringup.units.bare_unit import without_lane_maps


def one_output(case: Vectors, number: Any, at: Any) -> tuple[Instruction, dict[str, Any], tuple[int, ...]]:
    """The instruction and the other arguments of `explain`, and the place to name: the vector, and `at` in a tile."""
    number = whole_number("The vector's number", number, 0, len(case) - 1)
    op, one = case.instruction, case.take([number])
    shape = op.d.shape if isinstance(one, Case) else ()
    at = (0,) * len(shape) if at is None and case.outputs_each == 1 else at
    if not isinstance(at, tuple | list) or len(at) != len(shape):
        axes = ", ".join(("block", "row", "column")[-len(shape) :])
        raise Error(
            f"at is {at!r}, but " + (f"a tile's output is ({axes})." if shape else "a dot product has no rows.")
        )
    at = tuple(whole_number("An index of the output", i, 0, size - 1) for i, size in zip(at, shape, strict=True))
    if isinstance(one, Case) and op.blocks == 1 and not op.is_modified:  # then the lanes can be named too
        return op, {name: x[0] for name, x in one.matrices.items() if name != "d"} | {"at": at}, (number, *at)
    dot = one.outputs().dot(int(np.ravel_multi_index(at, shape)) if shape else 0)
    step = without_lane_maps(op)
    operands: dict[str, Any] = {"at": (0, 0)}
    for name, bits in (dot.factors | {"c": [dot.c]}).items():
        format = step.operands[name].format
        values = np.array(bits[:: step.scale_block] if "scale" in name else bits, format.bits_dtype).view(format.dtype)
        operands[name] = values[:, None] if name.startswith("b") else values[None]
    return step, operands, (number, *at)
