"""MFMA, SMFMAC, WMMA and SWMMAC. The catalogue has their bits, and an operand's bits are its registers."""

from dataclasses import replace
from functools import cache
from typing import Any

from emu.catalog import instruction
from emu.errors import Error
from emu.formats import F64
from emu.isa import Instruction
from emu.machine.amdgpu.context import IrContext
from emu.machine.amdgpu.instructions.floats import OVERFLOW_MODE, is_in
from emu.machine.amdgpu.instructions.lanes import ROW, require_whole_wave
from emu.machine.amdgpu.registry import lowers
from emu.machine.amdgpu.text.syntax import IrInstruction, Typed
from emu.machine.amdgpu.values import Value, cut, known
from emu.machine.bytecode import codes
from emu.machine.scalar.floats import INFINITE, QUIET
from emu.mfma.names import mnemonic
from emu.wmma.rdna import OWN_COPIES

COPIES_DIFFER = (
    "The half-waves give a WMMA different copies of A or B. AMD defines no result for that; each half used its own."
)


@cache
def _from_catalogue(target: str, name: str, lanes: int, **modifiers: Any) -> Instruction:
    op = instruction(target, name, lanes=lanes, **modifiers)
    changed: dict[str, Any] = {}
    if op.d.format == F64:  # one of the machine's registers holds a whole element
        changed = {role: replace(each, word_bits=F64.bits) for role, each in op.operands.items()}
    elif len(op.a.storage.copies[0]):
        # Where the copies agree, this has the same bits, and so the same evidence. `_compare_copies` sees to the rest.
        evidence, op = op.evidence.layout, instruction(target, name, lanes=lanes, own_copies=1, **modifiers)
        changed = {role: replace(each, layout=each.storage.graded(evidence)) for role, each in op.operands.items()}
    return replace(op, **changed)


def _compare_copies(c: IrContext, registers: list[int]) -> None:
    first_copy = c.code.per_lane([lane % ROW for lane in range(c.lanes)])
    for register in registers:
        if (_compare_copies, register) not in c.in_this_block:
            difference = c.compute("xor", register, c.code.across_lanes(codes.PERMUTE, register, first_copy))
            c.in_this_block[_compare_copies, register] = difference
            c.doubt(difference, COPIES_DIFFER, OWN_COPIES)


def _multiply(c: IrContext, given: dict[str, Typed], name: str = "", **modifiers: int) -> Value:
    try:
        op = _from_catalogue(c.target.name, name or c.op.name, c.lanes, **modifiers)
    except Error as refusal:
        raise c.op.unsupported(f" here. {refusal}") from None
    if given.keys() != op.operands.keys() - {"d"} or c.op.type.bits != op.d.registers * op.d.word_bits:
        raise c.op.malformed(f"does not have the operands and the result of {op.name}")
    operands = {}
    for role, operand in given.items():
        count, bits = op.operands[role].registers, op.operands[role].word_bits
        if operand.type.bits <= (count - 1) * bits:
            raise c.op.malformed(f"has {operand.type} for {role}, which takes {count} registers")
        operands[role] = c.registers(c.value(operand), [bits] * count)
    if op.modifiers.get("own_copies"):
        _compare_copies(c, operands["a"] + operands["b"])
    d = [c.code.temporary() for _ in range(op.d.registers)]
    require_whole_wave(c)
    c.code.multiply(op, operands, d)
    if c.modes.sets_overflow_mode and op.d.format.name in ("f32", "f16"):
        for each in c.registers(
            c.from_registers(d, [32] * len(d)), [op.d.format.bits] * (c.op.type.bits // op.d.format.bits)
        ):
            c.doubt(
                c.compute("and", c.overflow_mode, is_in(c, op.d.format.name, each, INFINITE | QUIET)), OVERFLOW_MODE
            )
    return cut(c.from_registers(d, [op.d.word_bits] * len(d)), c.op.type.widths)


def _scaled(c: IrContext, given: dict[str, Typed], rest: tuple[Typed, ...]) -> Value:
    a_format, b_format, a_byte, a_scale, b_byte, b_scale = rest
    formats = {"cbsz": c.number(a_format), "blgp": c.number(b_format)}
    if known(c.one(a_scale)) == known(c.one(b_scale)) == 0:  # the back end then emits the unscaled instruction
        return _multiply(c, given, mnemonic(c.op.name[1:]).replace(".scale", ""), **formats)
    a, b = c.number(a_byte, range(4)), c.number(b_byte, range(4))
    selectors = {"opsel": (a & 1) + 2 * (b & 1), "opsel_hi": (a >> 1) + 2 * (b >> 1)}
    return _multiply(c, given | {"a_scale": a_scale, "b_scale": b_scale}, "", **formats, **selectors)


@lowers("llvm.amdgcn.mfma.*")
def mfma(c: IrContext, op: IrInstruction, a: Typed, b: Typed, addend: Typed, *rest: Typed) -> Value:
    given = {"a": a, "b": b, "c": addend}
    if len(rest) == 6:
        return _scaled(c, given, rest)
    if len(rest) != 3:
        raise op.malformed("takes cbsz, abid and blgp, or two formats and two scales with their bytes")
    cbsz, abid, blgp = map(c.number, rest)
    return _multiply(c, given, cbsz=cbsz, abid=abid, blgp=blgp)


@lowers("llvm.amdgcn.smfmac.*")
def sparse_mfma(
    c: IrContext, op: IrInstruction, a: Typed, b: Typed, addend: Typed, index: Typed, cbsz: Typed, abid: Typed
) -> Value:
    return _multiply(c, {"a": a, "b": b, "c": addend, "index": index}, cbsz=c.number(cbsz), abid=c.number(abid))


@lowers("llvm.amdgcn.wmma.*", "llvm.amdgcn.swmmac.*")
def wmma(c: IrContext, op: IrInstruction, first: Typed, *others: Typed) -> Value:
    """Floats take (a, b, c), and integers (a is signed, a, b is signed, b, c). Any index follows, and then one flag:
    for integers it clamps, and for a 16-bit result it picks the upper half of each register."""
    operands, modifiers, last_flag = [first, *others], {}, "opsel"
    if first.type.bits == 1 and len(operands) > 3:
        modifiers["neg"], last_flag = c.number(operands.pop(0)) + 2 * c.number(operands.pop(1)), "clamp"
    if operands[-1].type.bits == 1:
        modifiers[last_flag] = bool(c.number(operands.pop()))
    if len(operands) > 4:
        raise op.unsupported(" with these operands.")
    return _multiply(c, dict(zip(("a", "b", "c", "index"), operands, strict=False)), "", **modifiers)
