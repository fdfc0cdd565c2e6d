"""tcgen05.mma. Each quarter of tensor memory computes its own rows, from its own copy of the scales."""

from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from emu.catalog import instruction
from emu.errors import Error
from emu.formats import E2M1, E2M3
from emu.integers import ceil_div
from emu.isa import Instruction
from emu.layout import Layout
from emu.machine.bytecode import codes
from emu.machine.bytecode.products import multiplication
from emu.machine.ptx.context import LANES, PtxContext
from emu.machine.ptx.form import Opcode, lowers
from emu.machine.ptx.instructions.matrix import tensor_memory as tensor
from emu.machine.ptx.instructions.matrix.descriptors import in_memory, piece_table
from emu.machine.ptx.instructions.matrix.known_bits import known_bits
from emu.machine.ptx.instructions.matrix.tensor_memory import LAYOUTS, NARROW_PLACE, QUARTERS
from emu.machine.ptx.instructions.matrix.warps import from_catalogue
from emu.machine.ptx.syntax import Bracketed
from emu.operand import Operand

ROW_BYTES = 32  # of A in one instruction, which fixes K
WORD = 0xFFFFFFFF


class ProductKind(NamedTuple):
    slot_bits: int  # that an element of A or B takes up
    formats: dict[int, str]  # by their numbers in the instruction descriptor
    scales: int = 0  # for each row, unless the opcode says otherwise


_NARROW = {0: "e4m3", 1: "e5m2", 3: "e2m3", 4: "e3m2", 5: "e2m1"}
KINDS = {
    "kind::f16": ProductKind(16, {0: "f16", 1: "bf16"}),
    "kind::tf32": ProductKind(32, {2: "tf32"}),
    "kind::f8f6f4": ProductKind(8, _NARROW),
    "kind::i8": ProductKind(8, {0: "u8", 1: "s8"}),
    "kind::mxf8f6f4": ProductKind(8, _NARROW, scales=1),
    "kind::mxf4": ProductKind(4, {1: "e2m1"}, scales=2),
    "kind::mxf4nvf4": ProductKind(4, {1: "e2m1"}, scales=2),
}
ACCUMULATORS = {0: "f16", 1: "f32", 2: "s32"}
COLLECTORS = [f"collector::a::{use}" for use in ("fill", "use", "lastuse", "discard")]  # hints for a cache
# The first bit and the length of each field of the instruction descriptor.
FIELDS = {"a": (7, 3), "b": (10, 3), "negated": (13, 2), "transposed": (15, 2), "n": (17, 6), "m": (24, 5)}
UNSCALED_FIELDS = {**FIELDS, "saturates": (3, 1), "d": (4, 2)}
SCALED_FIELDS = {**FIELDS, "scale": (23, 1)}
SCALE_BYTES = {"a_scale": 29, "b_scale": 4}  # two bits each, which may change at run time


class TensorProduct(NamedTuple):
    """What the opcode and the instruction descriptor say."""

    quarter: Instruction  # on the staged operands of a quarter of the rows
    slot_bits: int
    is_transposed: dict[str, bool]


@cache
def _product(target: str, kind_name: str, scales: int, descriptor: int, a_is_shared: bool) -> TensorProduct:
    kind, places = KINDS[kind_name], SCALED_FIELDS if scales else UNSCALED_FIELDS
    fields = {name: descriptor >> first & (1 << length) - 1 for name, (first, length) in places.items()}
    if other := descriptor - sum(fields[name] << first for name, (first, _) in places.items()):
        raise Error(f"Its descriptor has the bits {other:#x}, which are reserved, or for sparsity, .ws or K = 96.")
    whole = instruction(target, _name(kind_name, scales, fields))
    is_transposed = {name: bool(fields["transposed"] >> at & 1) for at, name in enumerate("ab")}
    if kind.slot_bits == 4 and fields["transposed"]:
        raise Error("Its descriptor transposes an operand, which this kind cannot.")
    if (is_transposed["a"] and not a_is_shared) or (is_transposed["b"] and whole.n * kind.slot_bits % 128):
        raise Error("Its descriptor transposes an A that is in tensor memory, or a B whose N is not whole 16 bytes.")
    if fields["negated"] and not whole.a.format.is_float:
        raise Error("Its descriptor negates integers.")

    rows = whole.m // QUARTERS
    operands: dict[str, Any] = {
        name: replace(each, shape=(rows, each.shape[1])) if name in ("a", "c", "d", "a_scale") else each
        for name, each in whole.operands.items()
    }
    a = operands["a"]
    operands["a"] = in_memory(a, 1, is_transposed["a"], LAYOUTS) if a_is_shared else _in_columns(a, kind.slot_bits)
    operands["b"] = in_memory(whole.b, 0, is_transposed["b"], LAYOUTS)
    for at, name in enumerate("ab"):
        operands[name] = replace(operands[name], negated=(bool(fields["negated"] >> at & 1),) * 2)
    operands |= {name: _in_columns(operands[name], 32) for name in "cd"}
    if scales:
        operands |= {"a_scale": _scales(operands["a_scale"], 1), "b_scale": _scales(operands["b_scale"], 0)}
    return TensorProduct(replace(whole, **operands), kind.slot_bits, is_transposed)


def _name(kind_name: str, scales: int, fields: dict[str, int]) -> str:
    """As the catalogue spells it."""
    kind = KINDS[kind_name]
    a, b, d = kind.formats.get(fields["a"]), kind.formats.get(fields["b"]), ACCUMULATORS.get(fields.get("d", 1))
    if not (a and b and d):
        raise Error(f"Its descriptor has a format that {kind_name} does not.")
    shape = f"tcgen05.mma.m{16 * fields['m']}n{8 * fields['n']}k{8 * ROW_BYTES // kind.slot_bits}"
    if scales:
        return f"{shape}.{kind_name}.scale_vec::{scales}X.{d}.{a}.{b}.{('ue4m3', 'ue8m0')[fields['scale']]}"
    qualifiers = [kind_name] if {a, b} & {"e2m3", "e3m2", "e2m1"} else []
    return ".".join([shape, *qualifiers, *(["satfinite"] if fields["saturates"] else []), d, a, b])


def _in_columns(operand: Operand, slot_bits: int) -> Operand:
    """A row has a lane, and fills its 32-bit columns from their low bits."""
    (rows, length), per_word = operand.shape, 32 // slot_bits
    read_as = E2M3 if operand.format == E2M1 and slot_bits == 8 else None

    def formula(column: np.ndarray, slot: np.ndarray) -> tuple[Any, ...]:
        return slot // per_word, column * per_word + slot % per_word

    memory = Layout.from_formula(length // per_word, rows * per_word, formula, NARROW_PLACE if read_as else LAYOUTS)
    return replace(operand, memory=memory, slot_bits=slot_bits, read_as=read_as)


def _scales(operand: Operand, along_k: int) -> Operand:
    """Each row of A or column of B has a word, which its scales begin."""
    count, lines = operand.shape[along_k], operand.shape[1 - along_k]

    def formula(line: np.ndarray, byte: np.ndarray) -> tuple[Any, ...]:
        scale = np.where(byte < count, byte, -1)
        return (line, scale) if along_k else (scale, line)

    return replace(operand, memory=Layout.from_formula(lines, 4, formula, LAYOUTS), slot_bits=8)


def _scale_count(form: Opcode, kind: ProductKind) -> int:
    if not kind.scales:
        return 0
    form.required(("block_scale",))
    counts = {f"scale_vec::{count}X": count for count in (1, 2, 4)}
    counts |= {f"block{size}": 8 * ROW_BYTES // kind.slot_bits // size for size in (16, 32)}
    return counts.get(form.one_of(counts) or "", kind.scales)


def _constant_descriptor(c: PtxContext, form: Opcode, operand: Any, is_scaled: bool) -> int:
    changing = sum(3 << first for first in SCALE_BYTES.values()) if is_scaled else 0
    if (descriptor := known_bits(c.flow, operand).value(WORD - changing)) is None:
        raise form.unsupported("Its instruction descriptor must be a constant, but is worked out at run time.")
    return descriptor


def _enable_operand(c: PtxContext, form: Opcode, rest: list[Any]) -> Any:
    """Without scales, a mask of lanes to leave alone may come before it, and a power of two for D after it."""
    if isinstance(rest[0], list) and len(rest) > 1:
        if any(known_bits(c.flow, each).value(WORD) != 0 for each in c.vector(rest[0], QUARTERS)):
            raise form.unsupported("Its disable-output-lane mask must be zero.")
        rest = rest[1:]
    if rest[1:] not in ([], [0]):
        raise form.unsupported("Its scale-input-d must be 0: how that rounds is not published.")
    return rest[0]


class _SharedFactor:
    """A or B, read through a descriptor. Elements that are narrower than their slots are gathered without padding."""

    def __init__(self, c: PtxContext, product: TensorProduct, name: str, operand: Any) -> None:
        op, is_transposed, size = product.quarter, product.is_transposed[name], max(1, product.slot_bits // 8)
        self._c, self._slot = c, codes.A if name == "a" else codes.B
        self._matrix = tensor.shared_matrix(c, operand, has_wide_atoms=is_transposed and size == 4)
        rows, self._shares = (op.m, QUARTERS) if name == "a" else (op.n, 1)
        self._table = piece_table(rows, ROW_BYTES // size, size, is_transposed, self._shares)
        self._piece_bytes = codes.PIECE * op.operands[name].width // product.slot_bits

    def gather(self, share: int = 0) -> None:
        matrix = self._matrix.share(self._c, self._shares, self._c.constant(share))
        tensor.gather(self._c, matrix, self._table, self._slot, self._piece_bytes)


def _scale_places(c: PtxContext, descriptor: Any, count: int, addresses: list[Any]) -> list[tuple[int, int]]:
    """For A and for B, the start in tensor memory and the first byte of each word."""
    first_bytes = [c.field(c.read(descriptor, "b32"), first, 2) for first in SCALE_BYTES.values()]
    is_misplaced = c.compute("and", c.compute("or", *first_bytes), c.constant(count - 1))
    tensor.trap_where(c, is_misplaced, f"With {count} scales in a row, a scale factor ID must be a multiple of that.")
    return [(tensor.start_of_matrix(c, address), byte) for address, byte in zip(addresses, first_bytes, strict=False)]


@lowers("tcgen05.mma", since=100)
def multiply(c: PtxContext, form: Opcode) -> None:
    tensor.take_common_modifiers(c, form)
    form.skip(COLLECTORS)
    kind_name = form.required(KINDS)
    scales = _scale_count(form, KINDS[kind_name])
    if form.left:
        raise form.unsupported()
    d, a, b, descriptor, *rest = (each for each in form.operands(7 if scales else 5, 7) if each is not None)
    enable, a_is_shared = rest[-1] if scales else _enable_operand(c, form, rest), not isinstance(a, Bracketed)
    constant = _constant_descriptor(c, form, descriptor, bool(scales))
    product = from_catalogue(form, _product, c.target.name, kind_name, scales, constant, a_is_shared)
    op, accumulates = product.quarter, c.read(enable, "pred")

    # Whatever may trap comes first, since nothing may wait while the slots are in use.
    tensor.require_one_thread(c, form)
    d_start = tensor.start_of_matrix(c, d, may_be_half=op.m < LANES)
    if a_is_shared:
        shared_a = _SharedFactor(c, product, "a", a)
    else:
        a_start = tensor.start_of_matrix(c, a, may_be_half=op.m < LANES)
        is_apart = c.compute("unequal", a_start, d_start, bits=codes.COLUMN_BYTES.bit_length() - 1)
        tensor.trap_where(c, is_apart, "A and D must start at the same lane of tensor memory.")
    shared_b = _SharedFactor(c, product, "b", b)
    scale_places = _scale_places(c, descriptor, scales, rest) if scales else []

    shared_b.gather()
    with c.code.where(c.compute("equal", accumulates, codes.ZERO)):
        c.code.emit(codes.STAGE, (), [codes.ZERO] * ceil_div(op.c.size, LANES), immediate=codes.C, size=4)
    for quarter in range(QUARTERS):
        part = _Quarter(c, quarter, op.m)
        if a_is_shared:
            shared_a.gather(quarter)
        else:
            part.move(codes.FETCH, a_start, ROW_BYTES // 4, codes.A)
        if scales:  # the scales of rows or columns 32i to 32i + 31 are in column i
            (a_scales, a_byte), (b_scales, b_byte) = scale_places
            part.move(codes.FETCH, c.sum(a_scales, quarter * codes.COLUMN_BYTES), 1, codes.A_SCALE, a_byte)
            part.move(codes.FETCH, b_scales, ceil_div(op.n, LANES), codes.B_SCALE, b_byte)
        with c.code.where(accumulates):
            part.move(codes.FETCH, d_start, op.n, codes.C)
        c.code.emit(codes.MULTIPLY, **multiplication(c.code, op))
        part.move(codes.DEPOSIT, d_start, op.n, codes.D)


class _Quarter(NamedTuple):
    c: PtxContext
    number: int
    rows: int

    def move(self, op: int, start: int, columns: int, slot: int, skipped: int = codes.ZERO) -> None:
        table = tensor.runs(columns, (4 * LANES * self.number,))
        tensor.move(self.c, op, start, table, self.rows, slot, codes.IN_BACKGROUND, skipped)
