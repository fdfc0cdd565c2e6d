"""The staging area, where registers and tiles of shared memory are laid out for a matrix instruction's entry."""

from emu.compiled.compiler import call, inlined, subroutine
from emu.compiled.pointers import Record, int32s, int64s
from emu.compiled.transfers import transfer
from emu.machine.bytecode import codes
from emu.machine.interpreter import state
from emu.machine.interpreter.clocks import act_as_queue, act_as_wave
from emu.machine.interpreter.lanes import destination, first_lane, row_from_words, source, words_from_row
from emu.machine.interpreter.memory import generic, reach
from emu.machine.interpreter.state import report

LINE_SHIFT, PIECE_SHIFT = 7, 4  # a swizzle moves pieces of 16 bytes within lines of 128


@inlined
def swizzled(address: int, mask: int, first_line: int) -> int:
    """The number of the line, within the mask, is XORed into the number of the piece. Mask 6 moves pairs."""
    return address ^ (((address >> LINE_SHIFT) - first_line) * (mask & -mask) & mask & 7) << PIECE_SHIFT


@subroutine
def stage(m: Record, wave: Record, step: Record) -> None:
    slot, lanes, count = m.staging + step.immediate, m.lanes, step.read_count
    if step.size == 4 and not step.flags & codes.BY_LANE:
        registers, offsets = wave.registers, int32s(step.reads)
        for register in range(count):
            words_from_row(slot + 4 * lanes * register, registers + offsets[register], lanes)
        return
    for at in range(count * lanes):
        if step.size == 8:
            int64s(slot)[at] = source(wave, step, at // lanes)[at % lanes]
        else:
            int32s(slot)[at] = source(wave, step, at % count)[at // count]


@subroutine
def unstage(m: Record, wave: Record, step: Record, mask: int) -> None:
    slot, lanes, count = m.staging + step.immediate, m.lanes, step.write_count
    if step.size == 4:
        registers, offsets = wave.registers, int32s(step.writes)
        for register in range(count):
            row_from_words(registers + offsets[register], slot + 4 * lanes * register, lanes, mask)
        return
    for at in range(count * lanes):
        if mask >> at % lanes & 1:
            destination(wave, step, at // lanes)[at % lanes] = int64s(slot)[at]


@subroutine
def gather(m: Record, wave: Record, step: Record, mask: int) -> None:
    """Piece i lies at start + t[0, i] + t[1, i] * one stride + t[2, i] * the other, swizzled. t is table[which]."""
    lane, count = first_lane(mask), step.size
    start = source(wave, step, 0)[lane]
    first_stride, second_stride = source(wave, step, 1)[lane], source(wave, step, 2)[lane]
    table = int32s(step.table + 12 * count * source(wave, step, 3)[lane])
    swizzle_mask, first_line = source(wave, step, 4)[lane], source(wave, step, 5)[lane]
    addresses, owners, window = int64s(m.addresses), int32s(m.owners), generic(wave, codes.SHARED, 0)
    for at in range(count):
        offset = start + table[at] + table[count + at] * first_stride + table[2 * count + at] * second_stride
        addresses[at] = window + swizzled(offset, swizzle_mask, first_line)
    for at in range(count):
        owners[at] = lane
    act_as_wave(m, wave)
    if step.flags & codes.IN_BACKGROUND:
        act_as_queue(m, wave, codes.PRODUCTS)
    reach(m, count, step.align, codes.PIECE, state.READ, m.staging + step.immediate)


@subroutine
def rearrange(m: Record, step: Record) -> None:
    transfer(step.table, m.staging + codes.REARRANGED, m.staging + codes.UNARRANGED)


@subroutine
def multiply(m: Record, step: Record, mask: int) -> None:
    at = m.staging
    operands = (at + codes.A, at + codes.B, at + codes.C, at + codes.D)
    extras = (at + codes.INDEX, at + codes.A_SCALE, at + codes.B_SCALE)
    if call(step.immediate, (step.table, m.scratch, *operands, *extras)):
        report(m, state.UNDEFINED_PRODUCT, step.site, 0, mask, 0)
