"""Checking one instruction's registers, and one dot-product unit. Neither has a schedule to search."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from emu import Error, Instruction, Operand
from emu.integers import ceil_div
from emu.internal import Gemm, as_array, bits_of
from golden.checking import wording
from golden.checking.emulation.kernel import EmulatedKernel
from golden.checking.emulation.outcome import Outcome
from golden.checking.emulation.tilewise import Recomputable
from golden.checking.engine.investigation import Investigation
from golden.checking.report import Report
from golden.checking.tally import by_index, tally
from golden.checking.verdicts import judge


def check_registers(
    op: Instruction,
    a_regs: Any,
    b_regs: Any,
    c_regs: Any,
    d_regs: Any,
    *,
    index: Any = None,
    a_scale: Any = None,
    b_scale: Any = None,
) -> Report:
    """Whether `d_regs` is what `op.execute` gives, and if not, why. Slots that hold nothing are not compared."""
    require_instruction(op)
    expected = op.execute(a_regs, b_regs, c_regs, index=index, a_scale=a_scale, b_scale=b_scale)
    words = op.d.words(_plain(d_regs))
    if words.shape != expected.shape:
        raise Error(f"d_regs has shape {words.shape}, but these operands give {expected.shape}.")
    if not expected.size:
        return _empty_report(op, expected)
    tiles, flat = op.register_tiles(a=a_regs, b=b_regs, c=c_regs, index=index, a_scale=a_scale, b_scale=b_scale)
    batch = tiles + op.d.shape[:-2]

    def as_matrices(registers: np.ndarray) -> np.ndarray:
        return op.d.unpack_bits(registers.reshape(math.prod(tiles), -1)).reshape(-1, op.m, op.n)

    unknown = getattr(d_regs, "unknown", None)
    if unknown is not None:  # from registers that have an x or z digit to the elements in them
        unknown = as_matrices(np.where(unknown, ~words.dtype.type(0), 0)) != 0
    outcome = Outcome(
        bits=as_matrices(words),
        format=op.d.format,
        open_bits=op.evidence.arithmetic.unknown,
        unknown=unknown,
    )
    kernel = _tile_kernel(op, flat)
    values = as_matrices(expected).view(op.d.format.dtype)
    case = Investigation(
        kernel=kernel,
        outcome=outcome,
        reference=Recomputable(lambda: values),
        batch=batch,
        unit="tile",
        may_reorder=False,
    )
    fields = judge(case, strict=True)[0]
    layout = op.d.storage

    def in_slots(array: np.ndarray) -> np.ndarray:
        taken = array.reshape(-1, op.d.size)[:, layout.elements].reshape(*tiles, layout.lanes, layout.slots)
        return np.where(layout.used, taken, array.dtype.type(0))

    def name_of(item: int, row: int, column: int) -> tuple[tuple[int, ...], str]:
        tile, block = divmod(item, op.blocks)
        lane, slot = op.d.sources[block, row, column].tolist()
        place = f"lane {lane}, {register_name(op.d, slot)}"
        if tiles:
            place = f"tile {wording.item_name(tile, tiles)}, {place}"
        element = f"row {row}, column {column}"
        if op.blocks > 1:
            element = f"block {block}, {element}"
        return by_index(tiles)(tile, lane, slot)[0], f"{place} ({element})"

    wrong = in_slots(case.wrong)
    if case.wrong.any():
        fields |= tally(outcome, values, case.wrong, name_of)
        region = wording.region(wrong.reshape(-1, *wrong.shape[-2:]), tiles, "tile", ("lane", "slot"))
        fields |= {"ulps": in_slots(fields["ulps"]), "region": region}
    axes = ("tile", "lane", "slot")
    return Report(instruction=op, outputs=values.size, expected=expected, wrong=wrong, axes=axes, **fields)


def check_dots(op: Instruction, a: Any, b: Any, c: Any, d: Any, *, a_scale: Any = None, b_scale: Any = None) -> Report:
    """Whether `d` is what `op.dot` gives, and if not, why."""
    require_instruction(op)
    expected = op.dot(a, b, c, a_scale=a_scale, b_scale=b_scale)
    bits, batch = bits_of(_plain(d), op.d.format, "d"), expected.shape
    if bits.shape != batch:
        raise Error(f"d has shape {bits.shape}, but these operands give {batch}.")
    if not expected.size:
        return _empty_report(op, expected)
    matrices: dict[str, Any] = {} if c is None else {"c": np.broadcast_to(as_array(c), batch).reshape(-1, 1, 1)}
    for name, given in op.present(a=a, b=b, a_scale=a_scale, b_scale=b_scale).items():
        array = as_array(given)
        rows = np.broadcast_to(array, (*batch, array.shape[-1])).reshape(expected.size, 1, array.shape[-1])
        matrices[name] = rows if name in ("a", "a_scale") else rows.swapaxes(1, 2)
    outcome = Outcome.of(d, bits.reshape(-1, 1, 1), op.d.format, op.evidence.arithmetic.unknown)
    kernel, values = EmulatedKernel.of(Gemm(_one_step(op), **matrices)), expected.reshape(-1, 1, 1)
    case = Investigation(
        kernel=kernel,
        outcome=outcome,
        reference=Recomputable(lambda: values),
        batch=batch,
        unit="dot",
        may_reorder=False,
    )
    fields = judge(case, strict=True)[0]
    if case.wrong.any():
        fields |= tally(outcome, values, case.wrong, by_index(batch, 0)) | {"region": case.region(case.wrong)}
        fields["ulps"] = fields["ulps"].reshape(batch)
    wrong, axes = case.wrong.reshape(batch), ("dots", "", "dot")
    return Report(instruction=op, outputs=values.size, expected=expected, wrong=wrong, axes=axes, **fields)


def require_instruction(op: Any) -> None:
    if not isinstance(op, Instruction):
        raise Error(f"op is a {type(op).__name__}, but must be an emu.Instruction. Get one from emu.instruction.")


def register_name(operand: Operand, slot: int) -> str:
    register, low = divmod(slot * operand.width, 32)
    if operand.width > 32:
        return f"registers {register} and {register + 1}"
    if operand.width < 32:
        return f"register {register} bits {low} to {low + operand.width - 1}"
    return f"register {register}"


def _empty_report(op: Instruction, expected: np.ndarray) -> Report:
    summary = "there are no outputs."
    return Report(ok=True, verdict="exact", summary=summary, instruction=op, outputs=0, expected=expected)


def _tile_kernel(op: Instruction, registers: dict[str, np.ndarray]) -> EmulatedKernel:
    """A batch of plain products. Modifiers are applied here, to the matrices, and left out of the instruction."""
    matrices: dict[str, Any] = {}
    for name, words in registers.items():
        operand = op.operands[name]
        bits = operand.as_read(operand.unpack_bits(words))
        matrices[name] = bits.reshape(-1, *operand.shape[-2:]).view(operand.format.dtype)
    if op.is_modified:
        unmodified: dict[str, Any] = {
            name: replace(operand, route=None, absolute=False, negated=(False, False))
            for name, operand in op.operands.items()
        }
        op = replace(op, **unmodified)
    return EmulatedKernel.of(Gemm(op, **matrices))


def _plain(result: Any) -> Any:
    """Without what `golden.read` says of the bits that a file left open, which is taken separately."""
    return np.asarray(result) if hasattr(result, "interval") else result


def _one_step(op: Instruction) -> Instruction:
    """The unit as an instruction of its own, so that no K that it takes is padded."""
    depth = op.arithmetic.depth
    shapes = {"a": (1, depth), "b": (depth, 1), "c": (1, 1), "d": (1, 1)}
    block = op.scale_block * op.stored_k // op.k if op.scale_block else None
    if block:
        shapes |= {"a_scale": (1, ceil_div(depth, block)), "b_scale": (ceil_div(depth, block), 1)}
    operands: dict[str, Any] = {
        name: Operand(name=name, format=op.operands[name].format, shape=shape) for name, shape in shapes.items()
    }
    return replace(op, **operands, index=None, sparsity=None, scale_block=block)
