"""The instruction word, and the micro-ops that it is sequenced into.

One instruction multiplies a whole tile, which fills several registers of each operand. The core splits it into
micro-ops that each read one register of A, one of B and one of C, and write that C back. They go along n first, then m,
and k last, so each register of C is updated once in every step along k.
"""

from collections.abc import Iterable, Iterator
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from emu.arithmetic.chain import Factors, chain
from emu.errors import Error
from emu.isa import Instruction
from emu.vortex import hmma844
from emu.vortex.geometry import Geometry
from emu.vortex.rows import BACK_ENDS, ENCODINGS, BackEnd

OPCODE = 0x0400000B  # custom-0, funct7 2, funct3 0
RD, RS1, RS2 = 7, 15, 20  # where these fields start in the word. They hold settings here, not registers.
HMMA844_STEPS = 32
WORD_BITS = 32

Binding = dict[str, tuple[int, ...]]


class _BindingKey(NamedTuple):
    """All that the choice of registers depends on."""

    generation: int
    b_registers: int
    sparse: bool


def _bound(*, a: Iterable[int], b: Iterable[int], c: Iterable[int]) -> Binding:
    return {"a": tuple(a), "b": tuple(b), "c": tuple(c)}


# The float register of each fragment register.
BINDINGS = {
    _BindingKey(generation=3, b_registers=4, sparse=False): _bound(
        a=(12, 13, 16, 17, 10, 11, 14, 15), b=(29, 31, 30, 28), c=(3, 2, 7, 6, 0, 1, 4, 5)
    ),
    _BindingKey(generation=3, b_registers=8, sparse=False): _bound(
        a=(12, 16, 13, 17, 11, 15, 10, 14), b=(25, 26, 29, 30, 27, 24, 31, 28), c=(2, 6, 3, 7, 0, 4, 1, 5)
    ),
    _BindingKey(generation=3, b_registers=4, sparse=True): _bound(a=range(10, 14), b=range(28, 32), c=range(8)),
    _BindingKey(generation=3, b_registers=8, sparse=True): _bound(
        a=range(10, 14), b=(27, 25, 31, 29, 24, 26, 28, 30), c=(1, 0, 5, 4, 2, 3, 6, 7)
    ),
    _BindingKey(generation=2, b_registers=4, sparse=False): _bound(a=range(8), b=range(28, 32), c=range(10, 18)),
    _BindingKey(generation=2, b_registers=8, sparse=False): _bound(a=range(8), b=range(10, 18), c=range(24, 32)),
}


class MicroOp(NamedTuple):
    """Its steps along m, n and k; the float registers that it reads (and, for c, writes); and the lanes written."""

    m: int
    n: int
    k: int
    a_register: int
    b_register: int
    c_register: int
    lane_mask: int


class MicroResult(NamedTuple):
    """The contents, uint32 [..., lanes], of the registers that a micro-op read, and of c's after it."""

    micro_op: MicroOp
    a: np.ndarray
    b: np.ndarray
    c: np.ndarray
    d: np.ndarray


def _back_end(op: Instruction) -> BackEnd:
    if op.target not in BACK_ENDS:
        raise Error(
            f"{op.target} has no Vortex micro-ops. Pass an instruction of Vortex 2.3 or 3.0, such as vortex-tfr's."
        )
    return BACK_ENDS[op.target]


def instruction_words(op: Instruction, *, use_d: bool = False) -> list[int]:
    """What a kernel issues: one word, or on hmma_844 thirty-two, which write D instead of C with `use_d`."""
    if op.target == hmma844.TARGET:
        return [OPCODE | step << RS1 | use_d << RS2 for step in range(HMMA844_STEPS)]
    generation = _back_end(op).generation
    if use_d:
        raise Error(f"On {op.target} D always overwrites C. use_d exists only on {hmma844.TARGET}.")
    ids = {(each.format, each.scales): each.id_3 if generation == 3 else each.id_2 or 0 for each in ENCODINGS.values()}
    scales = op.a_scale.format if op.a_scale else None
    return [OPCODE | ids[op.d.format, None] << RD | ids[op.a.format, scales] << RS1 | op.sparse << RS2]


def register_binding(op: Instruction) -> Binding:
    """For "a", "b" and "c", the float register that each fragment register is bound to."""
    return dict(BINDINGS[_BindingKey(_back_end(op).generation, op.b.registers, op.sparse)])


def micro_ops(op: Instruction) -> list[MicroOp]:
    """In the order of issue."""
    binding, tile = register_binding(op), Geometry(op.lanes)
    k_steps = op.stored_k * op.a.format.bits // (WORD_BITS * tile.words)
    columns = tile.lanes // (tile.words * op.k // op.stored_k)  # in one register of B
    found = []
    for k, m, n in product(range(k_steps), range(tile.m // tile.rows), range(tile.steps)):
        a_register, c_register = binding["a"][m * k_steps + k], binding["c"][m * tile.steps + n]
        # Where a register of B has too few columns for a register of C, each micro-op writes only some lanes.
        for first in range(0, tile.words, min(columns, tile.words)):
            b_register = binding["b"][(k * tile.n + n * tile.words + first) // columns]
            lanes = (lane for lane in range(tile.lanes) if first <= lane % tile.words < first + columns)
            found.append(MicroOp(m, n, k, a_register, b_register, c_register, sum(1 << lane for lane in lanes)))
    return found


def run_micro_ops(
    op: Instruction,
    a_regs: Any,
    b_regs: Any,
    c_regs: Any,
    *,
    index: Any = None,
    a_scale: Any = None,
    b_scale: Any = None,
) -> list[MicroResult]:
    """`op.execute`, one micro-op at a time. Registers are given in fragment order, as to `execute`."""
    sequence, binding = micro_ops(op), register_binding(op)
    batch, words = op.register_tiles(a=a_regs, b=b_regs, c=c_regs, index=index, a_scale=a_scale, b_scale=b_scale)
    a, b, c = (words[name].reshape(batch + op.operands[name].packed_shape).copy() for name in "abc")
    # The arithmetic is done for the whole tile, and each micro-op then takes its own part of its step's result.
    after_step = [d.reshape(c.shape) for d in _after_each_k_step(op, words, steps=sequence[-1].k + 1)]
    results = []
    for micro in sequence:
        at_a = binding["a"].index(micro.a_register)
        at_b = binding["b"].index(micro.b_register)
        at_c = binding["c"].index(micro.c_register)
        written = (micro.lane_mask >> np.arange(op.lanes) & 1).astype(bool)
        before = c[..., at_c].copy()
        c[..., written, at_c] = after_step[micro.k][..., written, at_c]
        results.append(MicroResult(micro, a[..., at_a], b[..., at_b], before, c[..., at_c].copy()))
    return results


def _after_each_k_step(op: Instruction, words: dict[str, np.ndarray], steps: int) -> Iterator[np.ndarray]:
    """All the accumulator's registers."""
    bits = {name: op.operands[name].unpack_bits(registers) for name, registers in words.items()}
    factors, total = op.factors(bits), bits["c"].reshape(-1, op.m, op.n)
    for step in range(steps):
        total = chain(op.arithmetic, _k_step(factors, step, steps), total)
        yield op.d.pack_bits(total.reshape(-1, op.d.size))


def _k_step(factors: Factors, step: int, steps: int) -> Factors:
    k_axes = {"a": 2, "a_scale": 2, "index": 2, "b": 1, "b_scale": 1}
    parts: dict[str, Any] = {
        name: np.split(getattr(factors, name), steps, axis)[step]
        for name, axis in k_axes.items()
        if getattr(factors, name) is not None
    }
    return factors._replace(**parts)
