"""ldmatrix, stmatrix and movmatrix. A matrix has rows of 16 bytes, and one lane gives the address of each row."""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from emu.compiled.transfers import Transfer
from emu.machine.bytecode import codes
from emu.machine.ptx.context import LANES, PtxContext
from emu.machine.ptx.form import Opcode, lowers
from emu.machine.ptx.instructions.memory import space_of

PADDED_FORMATS = {"b4x16_p64": 4, "b6x16_p32": 6}  # the bits of each of 16 elements, packed at the start of 16 bytes
FIRST_WITH_BYTES = 100


class MatrixMove(NamedTuple):
    """Register j of lane 4g + t has, in its slot i, the element `place(j, g, t, i)`: a row, and a place in that row."""

    slot_bits: int
    registers: int  # for each matrix
    place: Callable[[Any, Any, Any, Any], tuple[Any, Any]]


PLAIN = MatrixMove(16, 1, lambda j, g, t, i: (8 * j + g, 2 * t + i))
TRANSPOSED = MatrixMove(16, 1, lambda j, g, t, i: (8 * j + 2 * t + i, g))
MOVES = {  # by opcode, shape and .trans
    **{(name, "m8n8", False): PLAIN for name in ("ldmatrix", "stmatrix")},
    **{(name, "m8n8", True): TRANSPOSED for name in ("ldmatrix", "stmatrix")},
    ("ldmatrix", "m8n16", False): MatrixMove(8, 1, lambda j, g, t, i: (8 * j + g, 4 * t + i)),
    ("ldmatrix", "m16n16", True): MatrixMove(8, 2, lambda j, g, t, i: (j // 2 * 16 + 4 * t + i, j % 2 * 8 + g)),
    ("stmatrix", "m16n8", True): MatrixMove(8, 1, lambda j, g, t, i: (8 * j + 2 * t + i % 2, i // 2 * 8 + g)),
}


def _places(move: MatrixMove, registers: int) -> tuple[np.ndarray, np.ndarray]:
    return move.place(*np.indices((registers, 8, 4, 32 // move.slot_bits)))


@cache
def _from_rows(move: MatrixMove, registers: int, bits: int) -> Transfer:
    """The rows follow each other without their padding. A narrow element goes to the low bits of its byte."""
    row, within = _places(move, registers)
    sources = (row * (8 * codes.PIECE // move.slot_bits) + within) * bits
    return Transfer(sources, move.slot_bits * np.arange(row.size), bits=bits, size=move.slot_bits // 8)


@cache
def _to_rows(move: MatrixMove, registers: int) -> Transfer:
    """Lane r gets row r, in four registers."""
    (row, within), bits = _places(move, registers), move.slot_bits
    word, skipped = np.divmod(within * bits, 32)
    return Transfer(bits * np.arange(row.size), (word * LANES + row) * 32 + skipped, bits=bits, size=bits // 8)


def _element_bits(c: PtxContext, form: Opcode, move: MatrixMove) -> int:
    if move.slot_bits == 16:
        form.skip(("b16",))
        return 16
    if c.architecture < FIRST_WITH_BYTES:
        raise form.malformed(f"needs sm_{FIRST_WITH_BYTES}, but the target is {c.target.name}")
    if form.name == "ldmatrix" and form.has("b8x16"):
        return PADDED_FORMATS[form.required(PADDED_FORMATS)]
    form.required(("b8",))
    return 8


@lowers("ldmatrix", since=75)
@lowers("stmatrix", since=90)
def move_matrices(c: PtxContext, form: Opcode) -> None:
    form.skip(("sync", "aligned"))
    move = MOVES.get((form.name, form.required({shape for _, shape, _ in MOVES}), form.has("trans")))
    if move is None or (count := move.registers * int(form.required(("x1", "x2", "x4"))[1])) > 4:
        raise form.unsupported()
    bits, is_store = _element_bits(c, form, move), form.name == "stmatrix"
    fragments, address = form.operands(2)[:: -1 if is_store else 1]
    register, offset, space = c.memory_operand(address, space_of(c, form))
    fields = {"space": space, "immediate": offset, "align": codes.PIECE}
    has_a_row = c.code.per_lane([lane < 8 * count for lane in range(LANES)])
    c.converge()
    if is_store:
        rows = [c.code.temporary() for _ in range(4)]
        c.code.rearrange(_to_rows(move, count), c.read_all(c.vector(fragments, count), "b32"), rows)
        with c.code.where(has_a_row):
            c.code.emit(codes.STORE, (), (register, *rows), size=4, **fields)
    else:
        with c.code.where(has_a_row):
            c.code.emit(codes.LOAD, (), (register,), size=codes.PIECE * bits // move.slot_bits, **fields)
        results = [c.destination(each) for each in c.vector(fragments, count)]
        # Rows that are loaded one after another already lie as a plain fragment does.
        c.code.rearrange(None if move is PLAIN else _from_rows(move, count, bits), (), results)


@lowers("movmatrix", since=75)
def transpose(c: PtxContext, form: Opcode) -> None:
    form.skip(("sync", "aligned", "m8n8", "trans", "b16"))
    d, a = form.operands(2)
    c.converge()
    c.code.rearrange(_from_rows(TRANSPOSED, 1, 16), [c.read(a, "b32")], [c.destination(d)])
