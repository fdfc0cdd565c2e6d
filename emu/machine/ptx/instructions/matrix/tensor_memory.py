"""tcgen05, but for its products: allocating tensor memory, moving data, and waiting. See docs/running/tcgen05.md.

An address has the lane in its upper 16 bits, and the column in its lower. The machine stores column after column.
"""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from emu.compiled.transfers import Transfer
from emu.evidence import Evidence
from emu.machine.bytecode import codes
from emu.machine.bytecode.codes import ZERO
from emu.machine.ptx.context import LANES, PtxContext
from emu.machine.ptx.form import Opcode, lowers
from emu.machine.ptx.instructions.matrix.descriptors import ATOMS, MatrixDescriptor, decoded, piece_table
from emu.machine.ptx.instructions.matrix.moves import PADDED_FORMATS
from emu.machine.ptx.instructions.memory import space_of

TARGETS = ("sm_100", "sm_103", "sm_110")
QUARTERS = codes.TENSOR_LANES // LANES  # each warp of four has one
HALF = LANES // 2
LAYOUTS = Evidence("documented", "the PTX ISA, CUTLASS's layouts and what Triton emits; not run on a GPU")
NARROW_PLACE = Evidence("assumed", "a 4-bit element is taken to lie in bits 5:2 of its byte, as in sm_120's registers")
UNCHECKED = "tcgen05 is modelled from the PTX ISA, CUTLASS and Triton's output. No B200 has checked that model."
OTHER_QUARTER = (
    "A tcgen05.ld or tcgen05.st names another warp's lanes, which PTX does not allow. It reached the warp's own, as "
    "DeepGEMM's authors report of the hardware."
)
BAD_DESCRIPTOR = (
    "The shared memory descriptor is not one that wavemu takes for this operand. Bits 46 to 48 must be 0b001, bits 52 "
    "to 60 zero, and the swizzle 0, 2, 4 or 6, or 1 if and only if 32-bit elements are transposed."
)
MOST_RANKS = 16


class TensorAccess(NamedTuple):
    """A shape of tcgen05.ld and tcgen05.st. `place(thread, register)` gives the lane and the column."""

    lanes: int
    registers: int  # for each repeat
    place: Callable[[Any, Any], tuple[Any, Any]]


SPLIT = "16x32bx2"  # its second sixteen threads have an offset of their own
ACCESSES = {
    "32x32b": TensorAccess(32, 1, lambda t, r: (t, r)),
    "16x64b": TensorAccess(16, 1, lambda t, r: (t // 4 + t % 2 * 8, 2 * r + t // 2 % 2)),
    "16x128b": TensorAccess(16, 2, lambda t, r: (t // 4 + r % 2 * 8, r // 2 * 4 + t % 4)),
    "16x256b": TensorAccess(16, 4, lambda t, r: (t // 4 + r // 2 % 2 * 8, r // 4 * 8 + t % 4 * 2 + r % 2)),
    SPLIT: TensorAccess(16, 1, lambda t, r: (t % 16, t // 16 * len(r) + r)),
}
MOST_REGISTERS = 128
COPIES = {  # by shape and multicast: which 32 rows of the source each quarter gets
    ("128x256b", None): (0, 1, 2, 3),
    ("128x128b", None): (0, 1, 2, 3),
    ("64x128b", "warpx2::02_13"): (0, 1, 0, 1),
    ("64x128b", "warpx2::01_23"): (0, 0, 1, 1),
    ("32x128b", "warpx4"): (0, 0, 0, 0),
}


def take_common_modifiers(c: PtxContext, form: Opcode) -> None:
    if c.target.name not in TARGETS:
        raise form.malformed(f"needs sm_100, sm_103 or sm_110, but the target is {c.target.name}")
    if form.has("cta_group::2"):
        raise form.unsupported("It models tcgen05 for one block, cta_group::1. In Triton, use num_ctas=1.")
    form.skip(("cta_group::1", "sync", "aligned", "b32"))


def trap_where(c: PtxContext, condition: int, message: str) -> None:
    with c.code.where(condition):
        c.code.call_host(lambda wave: wave.trap(message))


def require_one_thread(c: PtxContext, form: Opcode) -> None:
    threads = c.code.across_lanes(codes.BALLOT, c.constant(1))
    message = f"Several threads of a warp run {form.name} at once, and each would begin its own. Elect one of them."
    trap_where(c, c.compute("and", threads, c.sum(threads, -1)), message)


def tensor_address(c: PtxContext, operand: Any) -> int:
    return c.address(operand, codes.GLOBAL)


def byte_offset(c: PtxContext, address: int, lane: int) -> int:
    """Of the address's column, at the lane in this register."""
    within = c.compute("shift_left", lane, c.constant(2))
    return c.compute("multiply_add", c.field(address, 0, 16), c.constant(codes.COLUMN_BYTES), within)


def start_of_matrix(c: PtxContext, operand: Any, may_be_half: bool = False) -> int:
    """The byte offset of a matrix that spans the quarters. CUTLASS keeps a scale's byte in the top two bits."""
    address = tensor_address(c, operand)
    lane, allowed = c.field(address, 16, 14), HALF if may_be_half else 0
    message = f"A matrix of this shape in tensor memory must start at lane {'0 or 16' if may_be_half else 0}."
    trap_where(c, c.compute("and", lane, c.constant(~allowed)), message)
    return byte_offset(c, address, c.compute("and", lane, c.constant(allowed)))


@cache
def runs(columns: int, starts: tuple[int, ...] = (0,)) -> np.ndarray:
    """For a FETCH or a DEPOSIT: so many columns from each of these byte offsets."""
    return np.add.outer(starts, codes.COLUMN_BYTES * np.arange(columns)).ravel().astype(np.int32)


def move(
    c: PtxContext, op: int, start: int, table: np.ndarray, lanes: int, slot: int, flags: int = 0, skipped: int = ZERO
) -> None:
    c.code.emit(op, (), (start, skipped), table=table, size=len(table), align=4 * lanes, immediate=slot, flags=flags)


def shared_matrix(c: PtxContext, operand: Any, has_wide_atoms: bool = False) -> MatrixDescriptor:
    descriptor = c.read(operand)
    checked = 7 << 46 | 0x3FF << 52 | (3 << 62 if has_wide_atoms else 0)
    found, wanted = c.compute("and", descriptor, c.constant(checked)), 1 << 46 | has_wide_atoms << 61
    trap_where(c, c.compute("unequal", found, c.constant(wanted)), BAD_DESCRIPTOR)
    return decoded(c, descriptor, c.constant(len(ATOMS) - 1) if has_wide_atoms else None)


def gather(c: PtxContext, matrix: MatrixDescriptor, table: np.ndarray, slot: int, piece_bytes: int) -> None:
    flags = codes.IN_BACKGROUND | codes.BY_PROXY
    c.code.emit(
        codes.GATHER, (), matrix, table=table, size=table.shape[-1], align=piece_bytes, immediate=slot, flags=flags
    )


@lowers("tcgen05.alloc", since=100)
def allocate(c: PtxContext, form: Opcode) -> None:
    take_common_modifiers(c, form)
    (to, columns), first = form.operands(2), c.code.temporary()
    c.converge()
    c.code.emit(codes.RESERVE, (first,), (c.read(columns, "u32"),))
    c.code.remark(UNCHECKED, LAYOUTS)
    register, offset, space = c.memory_operand(to, space_of(c, form))
    c.code.emit(codes.STORE, (), (register, first), space=space, immediate=offset, size=4, align=4)


@lowers("tcgen05.dealloc", since=100)
def deallocate(c: PtxContext, form: Opcode) -> None:
    take_common_modifiers(c, form)
    c.converge()
    c.code.emit(codes.RELEASE, reads=c.read_all(form.operands(2), "u32"))


@lowers("tcgen05.relinquish_alloc_permit", since=100)
def relinquish(c: PtxContext, form: Opcode) -> None:
    take_common_modifiers(c, form)
    c.code.emit(codes.RELEASE, flags=codes.DROPS_OUT)


@cache
def _between_registers_and_columns(shape: str, registers: int, is_packed: bool, is_store: bool) -> Transfer | None:
    """If it is packed, a register's halves are the low halves of two neighbouring columns."""
    access = ACCESSES[shape]
    if access.lanes == LANES and not is_packed:
        return None
    register, thread, half = np.indices((registers, LANES, 1 + is_packed))
    lane, column = access.place(thread, register)
    in_columns = (((1 + is_packed) * column + half) * access.lanes + lane) * 32
    in_registers, bits = (register * LANES + thread) * 32 + 16 * half, 16 if is_packed else 32
    if is_store:
        return Transfer(in_registers, in_columns, bits=bits, size=4)
    return Transfer(in_columns, in_registers, bits=bits, size=bits // 8)


def _start_in_own_quarter(c: PtxContext, operand: Any, lanes: int) -> int:
    """`lanes` is how many the access spans."""
    address, quarter = tensor_address(c, operand), c.field(codes.WAVE, 0, 2)
    within, allowed = c.field(address, 16, 5), LANES - lanes
    message = f"An access to {lanes} lanes of tensor memory must start at a multiple of {lanes}."
    trap_where(c, c.compute("and", within, c.constant(~allowed)), message)
    c.code.caveat_where(c.compute("unequal", c.field(address, 21, 11), quarter), OTHER_QUARTER)
    lane = c.compute("multiply_add", quarter, c.constant(LANES), c.compute("and", within, c.constant(allowed)))
    return byte_offset(c, address, lane)


@lowers("tcgen05.ld", "tcgen05.st", since=100)
def load_or_store(c: PtxContext, form: Opcode) -> None:
    take_common_modifiers(c, form)
    shape, is_store = form.required(ACCESSES), form.name == "tcgen05.st"
    access, is_packed = ACCESSES[shape], form.has("unpack::16b" if is_store else "pack::16b")
    count = access.registers * int(form.required([f"x{1 << power}" for power in range(8)])[1:])
    if form.left or count > MOST_REGISTERS:
        raise form.unsupported()
    given = form.operands(2 + (shape == SPLIT))
    values = c.vector(given.pop(-1 if is_store else 0), count)
    columns, span = count * LANES // access.lanes * (1 + is_packed), access.lanes
    if shape == SPLIT:
        lane, column = divmod(given[1], 1 << 16) if isinstance(given[1], int) else (-1, 0)
        if lane not in (0, HALF):
            raise form.malformed("needs a number of columns as the offset of its second half")
        table, span = runs(columns // 2, (0, column * codes.COLUMN_BYTES + 4 * lane)), span + lane
    else:
        table = runs(columns)
    transfer = _between_registers_and_columns(shape, count, is_packed, is_store)
    c.converge()
    start = _start_in_own_quarter(c, given[0], span)
    if is_store:
        c.code.rearrange(transfer, c.read_all(values, "b32"), ())
        move(c, codes.DEPOSIT, start, table, access.lanes, codes.REARRANGED if transfer else codes.UNARRANGED)
    else:
        move(c, codes.FETCH, start, table, access.lanes, codes.UNARRANGED)
        c.code.rearrange(transfer, (), [c.destination(each) for each in values])


@cache
def _rows_to_columns(quarters: tuple[int, ...], columns: int, bits: int) -> Transfer:
    """Each element of so many bits gets a byte. One of 4 bits goes to bits 5:2."""
    column, quarter, lane, byte = np.indices((columns, QUARTERS, LANES, 4))
    sources = ((np.array(quarters)[quarter] * LANES + lane) * columns + column) * 4 + byte
    return Transfer(bits * sources, 8 * np.arange(sources.size), bits=bits, size=1, shift=2 if bits == 4 else 0)


@lowers("tcgen05.cp", since=100)
def copy_from_shared(c: PtxContext, form: Opcode) -> None:
    take_common_modifiers(c, form)
    shape = form.required({shape for shape, _ in COPIES})
    quarters = COPIES.get((shape, form.one_of({multicast for _, multicast in COPIES if multicast})))
    if quarters is None:
        raise form.unsupported()
    bits = PADDED_FORMATS[form.required(PADDED_FORMATS)] if form.has("b8x16") else 8
    (rows, row_bits), (to, descriptor) = map(int, shape[:-1].split("x")), form.operands(2)
    require_one_thread(c, form)
    start, source, columns = start_of_matrix(c, to), shared_matrix(c, descriptor), row_bits // 32
    gather(c, source, piece_table(rows, row_bits // 8, 1, False, 1), codes.UNARRANGED, codes.PIECE * bits // 8)
    c.code.rearrange(_rows_to_columns(quarters, columns, bits), (), ())
    move(c, codes.DEPOSIT, start, runs(columns), codes.TENSOR_LANES, codes.REARRANGED, codes.IN_BACKGROUND)
    if bits == 4:
        c.code.remark(f"The result of tcgen05.cp is only assumed: {NARROW_PLACE.source}.", NARROW_PLACE)


@lowers("tcgen05.commit", since=100)
def commit(c: PtxContext, form: Opcode) -> None:
    take_common_modifiers(c, form)
    form.required(("mbarrier::arrive::one",))
    form.skip(("b64",))
    space, is_multicast = space_of(c, form), form.has("multicast::cluster")
    mbarrier, *receivers = form.operands(1 + is_multicast)
    address = c.address(mbarrier, space)

    def arrive(address: int, space: int) -> None:
        reads, fields = (address, c.constant(1), ZERO), {"flags": codes.AFTER_QUEUE, "size": codes.PRODUCTS}
        c.code.emit(codes.PHASE_ARRIVE, (c.code.temporary(),), reads, space=space, **fields)

    if not is_multicast:
        arrive(address, space)
        return
    offset = c.field(address, 0, codes.RANK_SHIFT)
    for rank in range(MOST_RANKS):
        with c.code.where(c.field(c.read(receivers[0], "b16"), rank, 1)):
            arrive(c.sum(offset, rank << codes.RANK_SHIFT), codes.CLUSTER)


@lowers("tcgen05.wait::ld", "tcgen05.wait::st", since=100)
def wait(c: PtxContext, form: Opcode) -> None:
    """A warp's loads and stores keep their order, so they share a queue."""
    take_common_modifiers(c, form)
    c.converge()
    c.code.emit(codes.COMMIT, immediate=codes.TENSOR_MOVES)
    c.code.emit(codes.AWAIT, immediate=codes.TENSOR_MOVES, size=0)


@lowers("tcgen05.fence::before_thread_sync", "tcgen05.fence::after_thread_sync", since=100)
def fence(c: PtxContext, form: Opcode) -> None:
    """Triton leaves these out, so the checker takes a barrier alone to order what it has waited for."""
    take_common_modifiers(c, form)
