"""What each PTX instruction means, in bytecode. To find one, search for its name in quotes, such as "shfl"."""

from emu.machine.ptx.instructions import (  # noqa: F401 - importing them registers their opcodes
    approximate,
    barriers,
    bits,
    calls,
    comparisons,
    conversions,
    copies,
    floats,
    integers,
    matrix,
    memory,
    video,
    warp,
)
