"""Asynchronous copies between global and shared memory. Each goes through m.buffer.

The checker takes the global side for an ordinary access by the wave. The shared side belongs to a queue, or to the
phase barrier that the copy ends on.
"""

from emu.compiled.compiler import inlined, subroutine
from emu.compiled.pointers import Record, fill_bytes, int32s, int64s, read, write
from emu.machine.bytecode import codes
from emu.machine.interpreter import state
from emu.machine.interpreter.clocks import act_as_queue, act_as_wave
from emu.machine.interpreter.lanes import destination, run_body, source
from emu.machine.interpreter.memory import generic, list_addresses, reach, reach_one
from emu.machine.interpreter.phases import count_towards, find_phase
from emu.machine.interpreter.staging import swizzled
from emu.machine.interpreter.state import report

# What a bulk or box copy reads. With a body, which reduces, it also writes old, given and type, and reads new last.
SHARED_ADDRESS, OTHER_ADDRESS, BYTES, PHASE, RECEIVERS, COORDINATES = range(6)
BOX_ALIGN = 128
RANK_MASK = 0xFF << codes.RANK_SHIFT


@subroutine
def copy(m: Record, wave: Record, step: Record, mask: int) -> None:
    lengths, size = source(wave, step, 2), step.size
    any_short = 0
    for lane in range(m.lanes):
        any_short |= lengths[lane] ^ size if mask >> lane & 1 else 0
    act_as_wave(m, wave)
    if not any_short:
        count = list_addresses(m, wave, wave.registers + int32s(step.reads)[1], step.space, 0, mask)
        reach(m, count, size, step.align, state.READ, m.buffer)
    else:
        fill_bytes(m.buffer, 0, size * m.lanes)
        data = m.buffer
        for lane in range(m.lanes):
            if mask >> lane & 1:
                if not 0 <= lengths[lane] <= size:
                    report(m, state.BAD_COPY, step.site, lengths[lane], 1 << lane, 0)
                elif lengths[lane]:  # with nothing to read, the address is often far out of bounds
                    address = generic(wave, step.space, source(wave, step, 1)[lane])
                    reach_one(m, address, lane, lengths[lane], step.align, state.READ, data)
                data += size
    count = list_addresses(m, wave, wave.registers + int32s(step.reads)[0], codes.SHARED, 0, mask)
    act_as_queue(m, wave, codes.COPIES)
    reach(m, count, size, step.align, state.WRITE, m.buffer)


@subroutine
def _reach_pieces(m: Record, start: int, total: int, swizzle_mask: int, gap: int, lane: int, kind: int) -> None:
    addresses, owners, count = int64s(m.addresses), int32s(m.owners), total // (codes.PIECE - gap)
    for at in range(count):
        addresses[at], owners[at] = swizzled(start + at * codes.PIECE, swizzle_mask, 0), lane
    reach(m, count, codes.PIECE - gap, codes.PIECE, kind, m.buffer)


@subroutine
def _deliver(m: Record, wave: Record, step: Record, lane: int, total: int, swizzle_mask: int, gap: int) -> None:
    """Write the buffer to the shared memory of each receiver, and tell its phase barrier."""
    start = generic(wave, step.space, source(wave, step, SHARED_ADDRESS)[lane])
    barrier = generic(wave, step.space, source(wave, step, PHASE)[lane])
    receivers = source(wave, step, RECEIVERS)[lane]
    if receivers >> m.groups:
        report(m, state.BAD_COPY, step.site, receivers, 1 << lane, 0)
    for rank in range(m.groups if receivers else 1):
        if receivers:
            if not receivers >> rank & 1:
                continue
            start = start & ~RANK_MASK | rank << codes.RANK_SHIFT
            barrier = barrier & ~RANK_MASK | rank << codes.RANK_SHIFT
        phase = find_phase(m, wave, barrier, lane, state.ATOMIC_READ)
        m.agent, m.time = phase.agent, phase.time
        _reach_pieces(m, start, total, swizzle_mask, gap, lane, state.WRITE)
        count_towards(m, phase, 0, -total)


@subroutine
def _collect(m: Record, wave: Record, address: int, lane: int, total: int, swizzle_mask: int) -> None:
    act_as_queue(m, wave, codes.BULK_STORES)
    if m.checker:
        queue = state.queue_at(wave.queues, codes.BULK_STORES)
        queue.last_time, queue.last_site = m.time, state.step_at(m.step, 0).site
    _reach_pieces(m, generic(wave, codes.SHARED, address), total, swizzle_mask, 0, lane, state.READ)


@subroutine
def _write_out(
    m: Record, wave: Record, step: Record, address: int, lane: int, total: int, data: int, size: int
) -> None:
    """Store to global memory, or with a body, reduce into it in elements of `size` bytes."""
    act_as_wave(m, wave)
    if not step.body_count:
        reach_one(m, address, lane, total, 1, state.WRITE, data)
        return
    old, given, new = destination(wave, step, 0), destination(wave, step, 1), source(wave, step, step.read_count - 1)
    for first in range(0, total, size * m.lanes):
        count = min(m.lanes, (total - first) // size)
        reach_one(m, address + first, lane, count * size, 1, state.UPDATE, m.staging)
        for at in range(count):
            old[at], given[at] = read(m.staging + at * size, size), read(data + first + at * size, size)
        run_body(m, wave, step, -1)
        for at in range(count):
            write(m.staging + at * size, size, new[at])
        reach_one(m, address + first, lane, count * size, 1, state.POKE, m.staging)


@subroutine
def bulk_copy(m: Record, wave: Record, step: Record, lane: int) -> None:
    """`immediate` is the space of the other address, which is the source unless the step has FROM_SHARED."""
    total, other = (
        source(wave, step, BYTES)[lane],
        generic(wave, step.immediate, source(wave, step, OTHER_ADDRESS)[lane]),
    )
    if total % codes.PIECE or not 0 <= total <= state.BUFFER_BYTES:
        report(m, state.BAD_COPY, step.site, total, 1 << lane, 0)
    elif step.flags & codes.FROM_SHARED:
        _collect(m, wave, source(wave, step, SHARED_ADDRESS)[lane], lane, total, 0)
        if other % codes.PIECE and codes.region_of(other) >= 0:
            report(m, state.MISALIGNED, step.site, other, 1 << lane, codes.PIECE)
        if total:
            _write_out(m, wave, step, other, lane, total, m.buffer, step.size)
    else:
        act_as_wave(m, wave)
        _reach_pieces(m, other, total, 0, 0, lane, state.READ)
        _deliver(m, wave, step, lane, total, 0, 0)


@inlined
def _field(box_map: int, offset: int, dimension: int) -> int:
    return read(box_map + offset + 4 * dimension, 4)


@inlined
def _rows_along(box_map: int, dimension: int) -> int:
    """A step takes every n-th row, and the box shrinks to match."""
    step = _field(box_map, codes.MAP_STEPS, dimension)
    return (_field(box_map, codes.MAP_BOX, dimension) + step - 1) // step


@subroutine
def _count_rows(box_map: int, dimensions: int) -> int:
    """The rows of a box, or 0 if the map is not sound."""
    bits, gap = _field(box_map, codes.MAP_ELEMENT_BITS, 0), _field(box_map, codes.MAP_GAP, 0)
    if _field(box_map, codes.MAP_LAST_DIMENSION, 0) != dimensions - 1 or bits not in (4, 6, 8, 16, 32, 64):
        return 0
    pieces, left_over = divmod(bits * _field(box_map, codes.MAP_BOX, 0), 8 * (codes.PIECE - (gap & 15)))
    rows = 1
    for dimension in range(dimensions):
        side, step = _field(box_map, codes.MAP_BOX, dimension), _field(box_map, codes.MAP_STEPS, dimension)
        if not 0 < side <= codes.LONGEST_SIDE or not 0 < step <= codes.LONGEST_STEP:
            return 0
        if dimension:
            rows *= _rows_along(box_map, dimension)
    return rows if gap < codes.PIECE and not left_over and rows * pieces <= state.MOST_PLACES else 0


@inlined
def _coordinate(wave: Record, step: Record, lane: int, dimension: int) -> int:
    return source(wave, step, COORDINATES + dimension)[lane] << 32 >> 32


@subroutine
def _row_address(wave: Record, step: Record, lane: int, box_map: int, row: int) -> int:
    """Of the first element of the tensor's row that this row of the box lies in, or -1 if there is none."""
    address = read(box_map + codes.MAP_ADDRESS, 8)
    for dimension in range(1, step.size):
        rows = _rows_along(box_map, dimension)
        index = _coordinate(wave, step, lane, dimension) + row % rows * _field(box_map, codes.MAP_STEPS, dimension)
        if step.flags & codes.LISTED_ROWS:
            index = _coordinate(wave, step, lane, dimension + row)
        if not 0 <= index < _field(box_map, codes.MAP_SIZES, dimension):
            return -1
        address += index * read(box_map + codes.MAP_STRIDES + 8 * (dimension - 1), 8)
        row //= rows
    return generic(wave, codes.GLOBAL, address)


@subroutine
def _round_words(data: int, total: int, dropped: int) -> None:
    """Each f32 to nearest even, and a NaN to the one with every remaining bit set."""
    for address in range(data, data + total, 4):
        word = read(address, 4)
        is_nan = word & 0x7FFFFFFF > 0x7F800000
        word = 0x7FFFFFFF if is_nan else word + (1 << dropped - 1) - 1 + (word >> dropped & 1)
        write(address, 4, word >> dropped << dropped)


@subroutine
def box_copy(m: Record, wave: Record, step: Record, lane: int) -> None:
    """`size` counts the dimensions. What lies outside the tensor is filled by a load, and dropped by a store."""
    box_map = m.scratch + codes.MAP_BYTES  # the first bytes are for phase barriers
    act_as_wave(m, wave)
    reach_one(m, source(wave, step, OTHER_ADDRESS)[lane], lane, codes.MAP_BYTES, 64, state.READ, box_map)
    rows, bits = _count_rows(box_map, step.size), _field(box_map, codes.MAP_ELEMENT_BITS, 0)
    is_store, gap = step.flags & codes.FROM_SHARED, _field(box_map, codes.MAP_GAP, 0)
    if step.flags & codes.LISTED_ROWS:
        rows = step.read_count - COORDINATES - 1 if rows == 1 else 0
    if not rows or (is_store and gap) or (step.body_count and bits < 8):
        report(m, state.BAD_MAP, step.site, 0, 1 << lane, 0)
        return
    shared, width = source(wave, step, SHARED_ADDRESS)[lane], _field(box_map, codes.MAP_BOX, 0)
    if shared % BOX_ALIGN:
        report(m, state.MISALIGNED, step.site, generic(wave, step.space, shared), 1 << lane, BOX_ALIGN)
    total, swizzle_mask = rows * width * bits // 8, _field(box_map, codes.MAP_SWIZZLE_MASK, 0)
    dropped = _field(box_map, codes.MAP_DROPPED_BITS, 0) & 15
    if is_store:
        _collect(m, wave, shared, lane, total, swizzle_mask)
    else:
        for data in range(m.buffer, m.buffer + total, 2):
            write(data, 2, _field(box_map, codes.MAP_FILL, 0))
    if step.body_count:
        for each in range(m.lanes):
            destination(wave, step, 2)[each] = _field(box_map, codes.MAP_ELEMENT_TYPE, 0)
    origin = _coordinate(wave, step, lane, 0)
    first, end = max(origin, 0), min(origin + width, _field(box_map, codes.MAP_SIZES, 0))
    length = (end - first) * bits // 8
    if origin * bits % (8 * codes.PIECE):
        report(m, state.BAD_ORIGIN, step.site, origin, 1 << lane, 0)
    for row in range(rows if first < end else 0):
        address = _row_address(wave, step, lane, box_map, row)
        if address == -1:
            continue
        address, data = address + first * bits // 8, m.buffer + (row * width + first - origin) * bits // 8
        if is_store:
            _write_out(m, wave, step, address, lane, length, data, bits // 8)
        else:
            reach_one(m, address, lane, length, codes.PIECE, state.READ, data)
            if dropped:
                _round_words(data, length, dropped)
    if not is_store:
        _deliver(m, wave, step, lane, total, swizzle_mask, gap)
