"""The one place where a kernel's address becomes the host's."""

from typing import Any

from emu.compiled.compiler import addressed, call, inlined, subroutine
from emu.compiled.pointers import Record, copy_bytes, fill_bytes, int32s, int64s, uint8s
from emu.machine.bytecode import codes
from emu.machine.interpreter import state
from emu.machine.interpreter.lanes import is_whole
from emu.machine.interpreter.shadow import observe
from emu.machine.interpreter.state import REGION_BYTES, checker_at, machine_at, region_at, report, step_at, wave_at

OFFSET_MASK = 0xFFFFFFFF
NOWHERE = 1 << 62  # added to an address that its space cannot have


@inlined
def _generic(rank: int, space: int, address: int) -> int:
    """It only selects, so that a loop over lanes can be done in vectors."""
    offset, is_whole_address = address & OFFSET_MASK, (space == codes.GENERIC) | (space == codes.GLOBAL)
    own_rank = rank << codes.RANK_SHIFT if (space == codes.SHARED) & (offset >> codes.RANK_SHIFT == 0) else 0
    window = codes.LOCAL_WINDOW if space == codes.LOCAL else codes.SHARED_WINDOW
    window = codes.CONSTANT_WINDOW if space == codes.CONSTANT else window
    astray = NOWHERE if (space == codes.GLOBAL) & ~codes.is_global(address) else 0
    return address + astray if is_whole_address else window + offset + own_rank


@inlined
def generic(wave: Record, space: int, address: int) -> int:
    return _generic(wave.rank, space, address)


@subroutine
def _locate(m: Record, address: int, lane: int) -> tuple[int, int, int, int]:
    """(its Region's place, the address of offset 0 there, the first address that may be reached, and the end)"""
    number = codes.region_of(address)
    if codes.CONSTANT_REGION <= number < m.region_count:
        region = region_at(m.regions, number)
        return m.regions + number * REGION_BYTES, region.start, region.start, region.start + region.size
    is_tensor = number == codes.TENSOR_REGION
    rank = (address - (codes.TENSOR_WINDOW if is_tensor else codes.SHARED_WINDOW)) >> codes.RANK_SHIFT
    if (number == codes.SHARED_REGION or is_tensor) and 0 <= rank < m.groups:
        regions = m.tensor if is_tensor else m.shared
        region = region_at(regions, rank)
        return regions + rank * REGION_BYTES, region.start, region.start, region.start + region.size
    if number == codes.LOCAL_REGION:
        frame = (wave_at(m.wave, 0).number * m.lanes + lane) * m.frame_bytes
        return m.local, codes.LOCAL_WINDOW - frame, codes.LOCAL_WINDOW, codes.LOCAL_WINDOW + m.frame_bytes
    low, high = 0, m.host_count if number < 0 else 0
    while low < high:
        middle = (low + high) // 2
        number = int64s(m.by_host)[middle]
        region = region_at(m.regions, number)
        if address < region.host:
            high = middle
        elif address >= region.host + region.size:
            low = middle + 1
        else:
            return m.regions + number * REGION_BYTES, region.host, region.host, region.host + region.size
    return m.local, 0, 0, 0


@inlined
def _move_each(addresses: Any, first: int, end: int, to_host: int, data: int, size: int, is_store: bool) -> None:
    if is_store:
        for at in range(end - 1, first - 1, -1):  # of lanes that store to one place, a GPU keeps the lowest
            copy_bytes(addresses[at] + to_host, data + at * size, size)
    else:
        for at in range(first, end):
            copy_bytes(data + at * size, addresses[at] + to_host, size)


@inlined
def _mark_each(addresses: Any, first: int, end: int, to_marks: int, size: int, mark: int) -> None:
    for at in range(first, end):
        marks = uint8s(addresses[at] + to_marks)
        for byte in range(size):
            marks[byte] |= mark


@subroutine
def _reach_region(
    m: Record, region: Record, origin: int, first: int, end: int, size: int, kind: int, data: int
) -> None:
    """Those of m.addresses from `first` to before `end`, which are all known to lie inside the region."""
    addresses, to_host, is_store = int64s(m.addresses), region.host - origin, kind >= state.WRITE
    if not _admit(m, region, kind, addresses[first], int32s(m.owners)[first]):
        if not is_store:
            fill_bytes(data + first * size, 0, (end - first) * size)
        return
    if region.cells and kind != state.PEEK and kind != state.POKE:
        observe(m, region, origin, first, end, size, kind, data)
    to_marks, mark = region.marks - origin, state.WAS_WRITTEN if is_store else state.WAS_READ
    # The usual sizes are spelt out, so that their loops are compiled with a constant.
    if region.marks and size == codes.PIECE:
        _mark_each(addresses, first, end, to_marks, codes.PIECE, mark)
    elif region.marks:
        _mark_each(addresses, first, end, to_marks, size, mark)
    if size == codes.PIECE:
        _move_each(addresses, first, end, to_host, data, codes.PIECE, is_store)
    elif size == 8:
        _move_each(addresses, first, end, to_host, data, 8, is_store)
    elif size == 4:
        _move_each(addresses, first, end, to_host, data, 4, is_store)
    elif size == 2:
        _move_each(addresses, first, end, to_host, data, 2, is_store)
    else:
        _move_each(addresses, first, end, to_host, data, size, is_store)


@subroutine
def _reach_one_by_one(m: Record, count: int, size: int, align: int, kind: int, data: int) -> None:
    addresses, owners, site = int64s(m.addresses), int32s(m.owners), step_at(m.step, 0).site
    outside = first_outside = misaligned = first_misaligned = 0
    for at in range(count):
        address, lane = addresses[at], owners[at]
        place, origin, low, high = _locate(m, address, lane)
        if not low <= address <= high - size:
            first_outside = first_outside if outside else address
            outside |= 1 << lane
            if kind < state.WRITE:
                fill_bytes(data + at * size, 0, size)
            continue
        if (address - origin) & (align - 1):
            first_misaligned = first_misaligned if misaligned else address
            misaligned |= 1 << lane
        _reach_region(m, region_at(place, 0), origin, at, at + 1, size, kind, data)
    if outside:
        report(m, state.OUT_OF_BOUNDS, site, first_outside, outside, size)
    if misaligned:
        report(m, state.MISALIGNED, site, first_misaligned, misaligned, align)


@subroutine
def _admit(m: Record, region: Record, kind: int, address: int, lane: int) -> bool:
    """Whether an access within a region may go ahead. Arrays are watched only from their first write."""
    if not codes.is_global(address):
        rank = (address - codes.SHARED_WINDOW) >> codes.RANK_SHIFT
        if codes.region_of(address) == codes.SHARED_REGION and not int64s(m.live_in_group)[rank]:
            report(m, state.OWNER_ENDED, step_at(m.step, 0).site, address, 1 << lane, 0)
        return True
    if kind < state.WRITE and kind != state.UPDATE:
        region.was_read = 1
        wave_at(m.wave, 0).has_loaded |= region.is_watched
        return True
    if not region.is_writable:
        report(m, state.READ_ONLY, step_at(m.step, 0).site, address, 1 << lane, 0)
        return False
    if not region.is_watched:
        call(m.host, (state.WATCH, region.host))
    m.changes += kind != state.UPDATE
    return region.is_watched != 0


@subroutine
def log_banks(m: Record, count: int, size: int) -> None:
    row = int32s(m.bank_log + 4 * (state.BANK_LOG_HEAD + m.lanes) * m.bank_log_count)
    row[0], row[1] = step_at(m.step, 0).site, size
    for lane in range(m.lanes):
        row[state.BANK_LOG_HEAD + lane] = -1
    is_shared = False
    for at in range(count):
        address = int64s(m.addresses)[at]
        if codes.region_of(address) == codes.SHARED_REGION:
            row[state.BANK_LOG_HEAD + int32s(m.owners)[at]] = address & ((1 << codes.RANK_SHIFT) - 1)
            is_shared = True
    m.bank_log_count += is_shared
    if m.bank_log_count == state.BANK_LOG_ROWS:
        call(m.host, (state.FLUSH_BANK_LOG,))
        m.bank_log_count = 0


@addressed
def access(machine: int, count: int, size: int, align: int, kind: int, data: int) -> int:
    """Load or store `size` bytes at each of the first `count` of m.addresses, to or from consecutive places at `data`.

    A load that is out of bounds gives zeros, and a store is dropped.
    """
    m = machine_at(machine, 0)
    if m.checker:
        checker_at(m.checker, 0).serial += 1
    if m.bank_log and kind not in (state.POKE, state.UPDATE) and codes.LOAD <= step_at(m.step, 0).op <= codes.COPY:
        log_banks(m, count, size)
    addresses = int64s(m.addresses)
    lowest = highest = any_bits = addresses[0]
    for at in range(count):
        lowest, highest, any_bits = min(lowest, addresses[at]), max(highest, addresses[at]), any_bits | addresses[at]
    place, origin, low, high = _locate(m, lowest, 0)
    is_sound = low <= lowest and highest <= high - size and not (any_bits | origin) & (align - 1)
    if count and is_sound and low != codes.LOCAL_WINDOW:  # each lane has its own local memory
        _reach_region(m, region_at(place, 0), origin, 0, count, size, kind, data)
    else:
        _reach_one_by_one(m, count, size, align, kind, data)
    return 0


@inlined
def reach(m: Record, count: int, size: int, align: int, kind: int, data: int) -> None:
    call(m.access, (m.own_address, count, size, align, kind, data))


@inlined
def reach_one(m: Record, address: int, lane: int, size: int, align: int, kind: int, data: int) -> None:
    int64s(m.addresses)[0], int32s(m.owners)[0] = address, lane
    reach(m, 1, size, align, kind, data)


@subroutine
def list_addresses(m: Record, wave: Record, row: int, space: int, offset: int, mask: int) -> int:
    """Fill m.addresses and m.owners from the register at `row`, for the lanes of the mask. Return how many they are."""
    given, addresses, owners, lanes = int64s(row), int64s(m.addresses), int32s(m.owners), m.lanes
    rank = wave.rank
    for lane in range(lanes):
        addresses[lane], owners[lane] = _generic(rank, space, given[lane] + offset), lane
    if is_whole(m, mask):
        return lanes
    count = 0
    for lane in range(lanes):
        addresses[count], owners[count] = addresses[lane], lane
        count += mask >> lane & 1
    return count
