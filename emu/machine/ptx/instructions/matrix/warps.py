"""The matrix instructions of one warp: mma and wmma."""

import re
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from emu.catalog import fragment_type, instruction
from emu.errors import Error
from emu.formats import F16, F64, FORMATS, Format
from emu.isa import Instruction
from emu.layout import Layout
from emu.machine.bytecode import codes
from emu.machine.ptx.context import LANES, PtxContext
from emu.machine.ptx.form import Opcode, lowers
from emu.machine.ptx.instructions.memory import space_of
from emu.operand import Operand
from emu.wmma.nvidia.cuda_wmma import ELSEWHERE

SHAPE = re.compile(r"m(\d{1,3})n(\d{1,3})k(\d{1,3})")
ORDERS = {"row": "row_major", "col": "col_major"}
USES = {"a": "matrix_a", "b": "matrix_b", "c": "accumulator", "d": "accumulator"}
# m8n8k4 alone can take A by columns and B by rows.
OTHER_ORDERS = {"a": {"lane": "c0 c1 b0 b1 r2", "slot": "r0 r1"}, "b": {"lane": "r0 r1 b0 b1 c2", "slot": "c0 c1"}}


def from_catalogue(form: Opcode, look_up: Any, *arguments: Any, **settings: Any) -> Any:
    try:
        return look_up(*arguments, **settings)
    except Error as refusal:
        raise form.unsupported(str(refusal)) from None


def registers_of(c: PtxContext, operand: Operand, given: Any) -> list[int]:
    type = "f64" if operand.word_bits == 64 else "f32" if operand.format.name == "f32" else "b32"
    return c.read_all(c.vector(given, operand.registers), type)


def _multiply(c: PtxContext, op: Instruction, d: Any, given: dict[str, Any]) -> None:
    operands = {name: registers_of(c, op.operands[name], each) for name, each in given.items()}
    c.code.multiply(op, operands, [c.destination(each) for each in c.vector(d, op.d.registers)], flags=codes.WHOLE_WAVE)


def _with_whole_doubles(op: Instruction) -> Instruction:
    """The catalogue counts 32-bit registers, but one of PTX's holds an f64."""
    if op.d.format != F64:
        return op
    operands: dict[str, Any] = {name: replace(each, word_bits=F64.bits) for name, each in op.operands.items()}
    return replace(op, **operands)


@cache
def _mma(target: str, opcode: str, **modifiers: Any) -> Instruction:
    orders = re.search(r"\.(row|col)\.(row|col)", opcode)
    if not orders or orders[0] == ".row.col":
        return _with_whole_doubles(instruction(target, opcode.replace(".rn.f64", ".f64"), **modifiers))
    op = instruction(target, opcode.replace(orders[0], ".row.col"))
    if op.blocks == 1:
        raise Error("Only m8n8k4 with f16 takes those orders.")
    changed = [name for name, order, usual in zip("ab", orders.groups(), ORDERS, strict=True) if order != usual]
    evidence = op.evidence.layout
    layouts = {name: Layout.from_bits(**OTHER_ORDERS[name], evidence=evidence) for name in changed}
    operands: dict[str, Any] = {name: replace(op.operands[name], layout=each) for name, each in layouts.items()}
    return replace(op, **operands)


@lowers("mma")
def mma(c: PtxContext, form: Opcode) -> None:
    form.left.clear()
    op = from_catalogue(form, _mma, c.target.name, form.statement.opcode)
    d, a, b, addend, *rest = form.operands(4 + 2 * op.sparse + 4 * bool(op.a_scale))
    given, modifiers = {"a": a, "b": b, "c": addend}, {}
    if op.sparse:
        given["index"], modifiers["selector"] = rest[0], c.number(rest[1], range(4))
    if op.a_scale:
        for name, (scale, selectors) in zip("ab", (rest[-4:-2], rest[-2:]), strict=True):
            byte, thread = (c.number(each, range(4)) for each in c.vector(selectors, 2))
            given[f"{name}_scale"], modifiers[f"byte_id_{name}"], modifiers[f"thread_id_{name}"] = scale, byte, thread
    _multiply(c, from_catalogue(form, _mma, c.target.name, form.statement.opcode, **modifiers), d, given)


def shape_of(form: Opcode) -> tuple[int, int, int]:
    m, n, k = map(int, SHAPE.findall(form.required([each for each in form.left if SHAPE.fullmatch(each)]))[0])
    return m, n, k


@cache
def _fragment(target: str, role: str, shape: tuple[int, int, int], format: Format) -> Operand:
    if format.bits == 4 or shape == (8, 8, 32):  # the experimental shape, which is one instruction
        inputs = format if role in "ab" else "s4"
        return instruction(target, "mma.m{}n{}k{}.row.col.s32.{x}.{x}.s32".format(*shape, x=inputs)).operands[role]
    order = "row_major" if role in "ab" else None
    # Volta's order is not known. Code that treats fragments as opaque works with any.
    found = fragment_type("sm_90" if target == "sm_70" else target, USES[role], *shape, format, order, None, "cuda")
    layout = found.layout.graded(ELSEWHERE) if target == "sm_70" else found.layout
    return Operand(name=role, format=format, shape=found.shape, layout=layout, word_bits=max(32, format.bits))


@lowers("wmma.load", "wmma.store")
def move_fragment(c: PtxContext, form: Opcode) -> None:
    form.skip(("sync", "aligned"))
    role, is_by_rows, shape = form.required(USES), form.required(ORDERS) == "row", shape_of(form)
    operand = from_catalogue(form, _fragment, c.target.name, role, shape, FORMATS[form.required(FORMATS)])
    is_store, space, (first, second, stride) = form.name == "wmma.store", space_of(c, form), form.operands(2, 3)
    address, fragment = (first, second) if is_store else (second, first)
    start, bits = c.address(address, space), operand.width
    stride = c.read(operand.shape[is_by_rows] if stride is None else stride, "u32")
    line_bytes = c.field(c.compute("multiply_wide.signed", stride, c.constant(bits), bits=32), 3, 61)
    rows, columns = (operand.storage.table[..., axis].reshape(LANES, operand.registers, -1) for axis in (1, 2))
    major, minor = (rows, columns) if is_by_rows else (columns, rows)
    is_contiguous = (np.diff(minor) == 1).all() and not np.diff(major).any()
    pieces = 1 if is_contiguous else minor.shape[-1]  # that a register is moved in
    size = operand.word_bits // 8 // pieces
    if not size:
        raise form.unsupported()
    c.converge()
    for at, register in enumerate(c.vector(fragment, operand.registers)):
        parts = []
        for piece in range(pieces):
            line = c.compute("multiply_add", c.code.per_lane(major[:, at, piece]), line_bytes, start)
            place = c.compute("add", line, c.code.per_lane(minor[:, at, piece] * bits // 8))
            if is_store:
                value = c.field(registers_of(c, operand, fragment)[at], 8 * size * piece, 8 * size)
                c.code.emit(codes.STORE, (), (place, value), space=space, size=size, align=size)
            else:
                parts.append(c.code.temporary())
                c.code.emit(codes.LOAD, parts[-1:], (place,), space=space, size=size, align=size)
        if parts:
            c.write(register, c.joined(parts, 8 * size))


def _without_copies(operand: Operand) -> Operand:
    """The hardware reads only the first copy of an element."""
    layout = operand.storage
    table = layout.table.copy()
    table.reshape(-1, 3)[layout.copies[0]] = -1
    return replace(operand, layout=Layout(table, layout.evidence))


@cache
def _wmma(target: str, shape: tuple[int, int, int], formats: tuple[Format, ...], saturates: bool) -> Instruction:
    """The whole product of three fragments, as one instruction. `formats` are those of D, A, B and C."""
    d, a, b, addend = formats
    operands: dict[str, Any] = {
        role: _without_copies(_fragment(target, role, shape, format))
        for role, format in zip("dabc", formats, strict=True)
    }
    if d != addend or (saturates and d.is_float):
        raise Error("C and D must have one format, and only integers saturate.")
    if target == "sm_70" or a.bits == 4:
        step = instruction(target, inputs=(a, b), accumulator=d)
    else:
        step = fragment_type(target, "accumulator", *shape, d, None, None, "cuda").product(a, b, d).instruction
    unit = step.arithmetic
    if not d.is_float:
        unit = replace(unit, depth=shape[2], saturate=saturates).graded(unit.evidence)
    return Instruction(name="wmma.mma.m{}n{}k{}".format(*shape), target=target, arithmetic=unit, **operands)


@lowers("wmma.mma")
def wmma(c: PtxContext, form: Opcode) -> None:
    """A fragment is the same whichever order it was loaded in."""
    form.skip(("sync", "aligned", "rn", *ORDERS))
    shape, saturates, formats = shape_of(form), form.has("satfinite"), []
    while name := form.one_of(FORMATS):
        formats.append(FORMATS[name])
    if len(formats) == 2:  # f16 inputs go without saying
        formats[1:1] = F16, F16
    if len(formats) != 4:
        raise form.unsupported()
    d, a, b, addend = form.operands(4)
    op = from_catalogue(form, _wmma, c.target.name, shape, tuple(formats), saturates)
    _multiply(c, op, d, {"a": a, "b": b, "c": addend})
