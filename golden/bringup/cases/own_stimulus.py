"""A user's own inputs as golden vectors, which can then be measured, exported, verified and shrunk like any others."""

import hashlib
import math
from typing import Any

import numpy as np

from emu import Error, Instruction
from emu.internal import bits_of
from golden.bringup.cases.archive import Header, require_size
from golden.bringup.cases.generation import Run, checked_k, require_instruction
from golden.bringup.cases.vectors import Case, Dots


def _header(run: Run, arrays: dict[str, np.ndarray]) -> Header:
    """With no seed to say which vectors these are, a digest does."""
    digest = hashlib.sha256()
    for array in arrays.values():
        digest.update(np.ascontiguousarray(array, array.dtype.newbyteorder("<")).tobytes())
    return run.header() | {"generator": None, "seed": None, "stimulus_sha256": digest.hexdigest()}


def dots_of_bits(op: Instruction, bits: dict[str, np.ndarray]) -> Dots:
    """From a and b [count, k], c [count], and any scales [count, blocks]."""
    run = Run(op, 0, 0, *bits["a"].shape)
    return Dots(_header(run, bits), run.with_results(bits), op)


def tiles_of_bits(op: Instruction, matrices: dict[str, np.ndarray]) -> Case:
    """From each input operand as [count, *operand.shape]."""
    run = Run(op, 0, 0, len(matrices["a"]), None)
    return Case(_header(run, matrices), run.with_results(matrices), op)


def dots_from(op: Instruction, a: Any, b: Any, c: Any = None, *, a_scale: Any = None, b_scale: Any = None) -> Dots:
    """The arguments of `op.dot`, with its results. All axes but k are flattened into one of vectors."""
    require_instruction(op)
    batch = op.dot(a, b, c, a_scale=a_scale, b_scale=b_scale).shape  # which also refuses bad arguments
    given = op.present(a=a, b=b, a_scale=a_scale, b_scale=b_scale)
    bits = {name: bits_of(x, op.operands[name].format, name) for name, x in given.items()}
    k, count = checked_k(op, bits["a"].shape[-1]), math.prod(batch)
    if op.scale_block and bits["a_scale"].shape[-1] != bits["b_scale"].shape[-1]:
        raise Error("a_scale and b_scale must have the same number of scales along k. Repeat the fewer.")
    require_size(count * k * (bits["a"].itemsize + bits["b"].itemsize), f"A batch of {count:,}")
    rows = {
        name: np.broadcast_to(x, (*batch, x.shape[-1])).copy().reshape(count, x.shape[-1]) for name, x in bits.items()
    }
    start = np.zeros((), op.c.format.bits_dtype) if c is None else bits_of(c, op.c.format, "c")
    return dots_of_bits(op, rows | {"c": np.broadcast_to(start, batch).flatten()})


def tiles_from(
    op: Instruction,
    a_regs: Any,
    b_regs: Any,
    c_regs: Any,
    *,
    index: Any = None,
    a_scale: Any = None,
    b_scale: Any = None,
) -> Case:
    """The arguments of `op.execute`, with its results. Any batch axes are flattened into one of tiles."""
    require_instruction(op)
    batch, words = op.register_tiles(a=a_regs, b=b_regs, c=c_regs, index=index, a_scale=a_scale, b_scale=b_scale)
    count = math.prod(batch)
    if not count:
        raise Error(f"The registers have the batch shape {batch}, so there are no tiles. Give at least one.")
    registers = {name: x.reshape(count, *op.operands[name].packed_shape).copy() for name, x in words.items()}
    extras = {name: x for name, x in registers.items() if name not in ("a", "b", "c")}
    d = op.execute(registers["a"], registers["b"], registers["c"], **extras)
    defined = op.d.pack_bits(op.defined_bits(op.d.unpack(d)).reshape(count, -1)).reshape(d.shape)
    return Case(_header(Run(op, 0, 0, count, None), registers), registers | {"d": d, "defined": defined}, op)
