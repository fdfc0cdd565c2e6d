"""The instruction word, and the micro-ops that it is sequenced into."""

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

Binding = dict[str, tuple[int, ...]]
# The float register of each fragment register, by generation, whether B has 8 registers, and sparsity.
BINDINGS: dict[tuple[int, bool, bool], tuple[Any, Any, Any]] = {
    (3, False, False): ((12, 13, 16, 17, 10, 11, 14, 15), (29, 31, 30, 28), (3, 2, 7, 6, 0, 1, 4, 5)),
    (3, True, False): ((12, 16, 13, 17, 11, 15, 10, 14), (25, 26, 29, 30, 27, 24, 31, 28), (2, 6, 3, 7, 0, 4, 1, 5)),
    (3, False, True): (range(10, 14), range(28, 32), range(8)),
    (3, True, True): (range(10, 14), (27, 25, 31, 29, 24, 26, 28, 30), (1, 0, 5, 4, 2, 3, 6, 7)),
    (2, False, False): (range(8), range(28, 32), range(10, 18)),
    (2, True, False): (range(8), range(10, 18), range(24, 32)),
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
        return [OPCODE | step << 15 | use_d << 20 for step in range(32)]
    generation = _back_end(op).generation
    if use_d:
        raise Error(f"On {op.target} D always overwrites C. use_d exists only on {hmma844.TARGET}.")
    ids = {(each.format, each.scales): each.id_3 if generation == 3 else each.id_2 or 0 for each in ENCODINGS.values()}
    inputs, result = ids[op.a.format, op.a_scale.format if op.a_scale else None], ids[op.d.format, None]
    return [OPCODE | result << 7 | inputs << 15 | op.sparse << 20]


def register_binding(op: Instruction) -> Binding:
    """For "a", "b" and "c", the float register that each fragment register is bound to."""
    registers = BINDINGS[_back_end(op).generation, op.b.registers == 8, op.sparse]
    return dict(zip("abc", map(tuple, registers), strict=True))


def micro_ops(op: Instruction) -> list[MicroOp]:
    """In the order of issue."""
    binding, tile = register_binding(op), Geometry(op.lanes)
    k_steps = op.stored_k * op.a.format.bits // (32 * tile.words)
    columns = tile.lanes // (tile.words * op.k // op.stored_k)  # in one register of B
    found = []
    for k, m, n in product(range(k_steps), range(tile.m // tile.rows), range(tile.steps)):
        # Where a register of B has too few columns for a register of C, each micro-op writes only some lanes.
        for first in range(0, tile.words, min(columns, tile.words)):
            b = (k * tile.n + n * tile.words + first) // columns
            mask = sum(1 << lane for lane in range(tile.lanes) if 0 <= lane % tile.words - first < columns)
            found.append(
                MicroOp(m, n, k, binding["a"][m * k_steps + k], binding["b"][b], binding["c"][m * tile.steps + n], mask)
            )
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
    given = op.present(a=a_regs, b=b_regs, c=c_regs, index=index, a_scale=a_scale, b_scale=b_scale)
    batch, words = op.tiles({name: op.operands[name].words(x) for name, x in given.items()}, "packed_shape")
    bits = {name: op.operands[name].unpack_bits(x) for name, x in words.items()}
    a, b, state = (words[name].reshape(batch + op.operands[name].packed_shape).copy() for name in "abc")
    factors, k_steps = op.factors(bits), sequence[-1].k + 1
    total, after_step = bits["c"].reshape(-1, op.m, op.n), []
    for step in range(k_steps):
        total = chain(op.arithmetic, _k_step(factors, step, k_steps), total)
        after_step.append(op.d.pack_bits(total.reshape(-1, op.d.size)).reshape(state.shape))
    results = []
    for micro in sequence:
        at_a, at_b, at_c = (binding[side].index(register) for side, register in zip("abc", micro[3:6], strict=True))
        before, written = state[..., at_c].copy(), (micro.lane_mask >> np.arange(op.lanes) & 1).astype(bool)
        state[..., written, at_c] = after_step[micro.k][..., written, at_c]
        results.append(MicroResult(micro, a[..., at_a], b[..., at_b], before, state[..., at_c].copy()))
    return results


def _k_step(factors: Factors, step: int, steps: int) -> Factors:
    arrays = (
        x if x is None else np.split(x, steps, axis)[step] for x, axis in zip(factors, (2, 1, 2, 1, 2), strict=False)
    )
    return Factors(*arrays, factors.sparsity)  # type: ignore[arg-type, call-arg]
