"""Tensor memory: where a workgroup keeps the operands of products that run in the background.

It is a grid of 32-bit words, stored column after column, and reserved by whole columns. Steps move runs of it to and
from the staging area, through the same checks as shared memory.
"""

from emu.compiled.compiler import inlined, subroutine
from emu.compiled.pointers import Record, fill_bytes, int32s, int64s
from emu.machine.bytecode import codes
from emu.machine.interpreter import state
from emu.machine.interpreter.clocks import act_as_wave, join_pipeline
from emu.machine.interpreter.lanes import destination, first_lane, set_lanes, source
from emu.machine.interpreter.memory import reach, reach_one
from emu.machine.interpreter.state import region_at, report

UNIT_BYTES = codes.TENSOR_UNIT * codes.COLUMN_BYTES
POISON = 0xA5


@inlined
def _units(first_column: int, columns: int) -> int:
    """As a mask, or 0 if such columns cannot be reserved together."""
    is_sound = codes.TENSOR_UNIT <= columns <= codes.TENSOR_COLUMNS - first_column and not columns & (columns - 1)
    if not is_sound or first_column < 0 or first_column % codes.TENSOR_UNIT:
        return 0
    return ((1 << columns // codes.TENSOR_UNIT) - 1) << first_column // codes.TENSOR_UNIT


@subroutine
def try_to_reserve(m: Record, wave: Record, step: Record, mask: int) -> bool:
    columns, reserved = source(wave, step, 0)[first_lane(mask)], int64s(m.reserved)
    if not _units(0, columns) or reserved[wave.rank] & state.RESERVES_NO_MORE:
        report(m, state.BAD_RESERVATION, step.site, 0, mask, columns)
        return True
    for first in range(0, codes.TENSOR_COLUMNS, columns):
        if not reserved[wave.rank] & _units(first, columns):
            reserved[wave.rank] |= _units(first, columns)
            region, start, size = (
                region_at(m.tensor, wave.rank),
                first * codes.COLUMN_BYTES,
                columns * codes.COLUMN_BYTES,
            )
            fill_bytes(region.host + start, m.fill, size)
            if region.cells:
                fill_bytes(region.cells + 4 * (start >> region.grain), 0, 4 * (size >> region.grain))
            set_lanes(m, destination(wave, step, 0), mask, first)
            return True
    return False


@subroutine
def release(m: Record, wave: Record, step: Record, mask: int) -> None:
    lane, reserved = first_lane(mask), int64s(m.reserved)
    if step.flags & codes.DROPS_OUT:
        reserved[wave.rank] |= state.RESERVES_NO_MORE
        return
    first, columns = source(wave, step, 0)[lane], source(wave, step, 1)[lane]
    units = _units(first, columns)
    if not units or units & ~reserved[wave.rank]:
        report(m, state.BAD_RELEASE, step.site, first, mask, columns)
        return
    reserved[wave.rank] &= ~units
    if m.checker:  # the next owner will write there, so every access must be over
        start, size = region_at(m.tensor, wave.rank).start + first * codes.COLUMN_BYTES, columns * codes.COLUMN_BYTES
        fill_bytes(m.buffer, POISON, size)
        act_as_wave(m, wave)
        reach_one(m, start, lane, size, 1, state.WRITE, m.buffer)


@subroutine
def move_runs(m: Record, wave: Record, step: Record, mask: int) -> None:
    lane, count, offsets = first_lane(mask), step.size, int32s(step.table)
    start, data = source(wave, step, 0)[lane], m.staging + step.immediate - (source(wave, step, 1)[lane] & 3)
    window, reserved = region_at(m.tensor, wave.rank).start, int64s(m.reserved)[wave.rank]
    addresses, owners, is_store = int64s(m.addresses), int32s(m.owners), step.op == codes.DEPOSIT
    for at in range(count):
        offset = start + offsets[at]
        addresses[at], owners[at] = window + offset, lane
        if not 0 <= offset < codes.TENSOR_BYTES or not reserved >> offset // UNIT_BYTES & 1:
            report(m, state.NOT_RESERVED, step.site, window + offset, mask, 0)
            fill_bytes(data, 0, 0 if is_store else count * step.align)
            return
    join_pipeline(m, wave, codes.PRODUCTS if step.flags & codes.IN_BACKGROUND else codes.TENSOR_MOVES)
    reach(m, count, step.align, step.align, state.WRITE if is_store else state.READ, data)
    m.is_in_pipeline = 0
