"""The matrix instructions, and the moves that feed them. The catalogue has their bits."""

from emu.machine.ptx.instructions.matrix import (  # noqa: F401 - importing them registers their opcodes
    moves,
    tensor_memory,
    tensor_products,
    warpgroups,
    warps,
)
