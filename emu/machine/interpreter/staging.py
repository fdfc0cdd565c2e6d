"""The staging area, where registers and tiles of shared memory are laid out for a matrix instruction's entry."""

from emu.compiled.compiler import call, inlined, subroutine
from emu.compiled.pointers import Record, int32s, int64s
from emu.compiled.transfers import transfer
from emu.machine.bytecode import codes
from emu.machine.interpreter import state
from emu.machine.interpreter.clocks import act_as_queue, act_as_wave
from emu.machine.interpreter.lanes import destination, first_lane, source
from emu.machine.interpreter.memory import generic, reach
from emu.machine.interpreter.state import report

LINE_SHIFT, PIECE_SHIFT = 7, 4  # a swizzle moves pieces of 16 bytes within lines of 128


@inlined
def _slot(m: Record, number: int) -> int:
    return m.staging + number * codes.SLOT_BYTES


@inlined
def swizzled(address: int, mask: int, first_line: int) -> int:
    """The number of the line, within the mask, is XORed into the number of the piece."""
    return address ^ (((address >> LINE_SHIFT) - first_line) & mask & 7) << PIECE_SHIFT


@subroutine
def stage(m: Record, wave: Record, step: Record) -> None:
    slot, lanes, count = _slot(m, step.immediate), m.lanes, step.read_count
    for register in range(count):
        row = source(wave, step, register)
        if step.size == 8:
            for lane in range(lanes):
                int64s(slot)[register * lanes + lane] = row[lane]
        elif step.flags & codes.BY_LANE:
            for lane in range(lanes):
                int32s(slot)[lane * count + register] = row[lane]
        else:
            for lane in range(lanes):
                int32s(slot)[register * lanes + lane] = row[lane]


@subroutine
def unstage(m: Record, wave: Record, step: Record, mask: int) -> None:
    slot, lanes = _slot(m, step.immediate), m.lanes
    for register in range(step.write_count):
        row, first = destination(wave, step, register), register * lanes
        for lane in range(lanes):
            if mask >> lane & 1:
                row[lane] = int64s(slot)[first + lane] if step.size == 8 else int32s(slot)[first + lane] & 0xFFFFFFFF


@subroutine
def gather(m: Record, wave: Record, step: Record, mask: int) -> None:
    """Piece i lies at start + t[0] + t[1] * first stride + t[2] * second stride, swizzled, for t = table[which, i]."""
    lane = first_lane(mask)
    start, first_stride, second_stride = (
        source(wave, step, 0)[lane],
        source(wave, step, 1)[lane],
        source(wave, step, 2)[lane],
    )
    table = int32s(step.table + 12 * step.size * source(wave, step, 3)[lane])
    swizzle_mask, first_line = source(wave, step, 4)[lane], source(wave, step, 5)[lane]
    addresses, owners, window = int64s(m.addresses), int32s(m.owners), generic(wave, codes.SHARED, 0)
    for at in range(step.size):
        offset = start + table[3 * at] + table[3 * at + 1] * first_stride + table[3 * at + 2] * second_stride
        addresses[at], owners[at] = window + swizzled(offset, swizzle_mask, first_line), lane
    act_as_wave(m, wave)
    if step.flags & codes.IN_BACKGROUND:
        act_as_queue(m, wave, codes.PRODUCTS)
    reach(m, step.size, codes.PIECE, codes.PIECE, state.READ, _slot(m, step.immediate))


@subroutine
def rearrange(m: Record, step: Record) -> None:
    transfer(step.table, _slot(m, 1), _slot(m, 0))


@subroutine
def multiply(m: Record, step: Record, mask: int) -> None:
    operands = (_slot(m, codes.A), _slot(m, codes.B), _slot(m, codes.C), _slot(m, codes.D))
    extras = (_slot(m, codes.INDEX), _slot(m, codes.A_SCALE), _slot(m, codes.B_SCALE))
    if call(step.immediate, (step.table, m.scratch, *operands, *extras)):
        report(m, state.UNDEFINED_PRODUCT, step.site, 0, mask, 0)
