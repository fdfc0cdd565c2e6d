"""The one place where a kernel's address becomes the host's."""

from emu.compiled.compiler import addressed, call, inlined, subroutine
from emu.compiled.pointers import Record, copy_bytes, fill_bytes, int32s, int64s, uint8s
from emu.machine.bytecode import codes
from emu.machine.interpreter import state
from emu.machine.interpreter.shadow import observe
from emu.machine.interpreter.state import REGION_BYTES, checker_at, machine_at, region_at, report, step_at, wave_at

OFFSET_MASK = 0xFFFFFFFF
NOWHERE = 1 << 62  # added to an address that its space cannot have


@inlined
def region_of(address: int) -> int:
    """Negative for a host address."""
    return (address >> codes.REGION_SHIFT) - codes.FIRST_REGION


@inlined
def is_global(address: int) -> bool:
    return region_of(address) != codes.SHARED_REGION and region_of(address) != codes.LOCAL_REGION


@inlined
def generic(wave: Record, space: int, address: int) -> int:
    if space == codes.GENERIC:
        return address
    if space == codes.GLOBAL:
        return address if is_global(address) else address + NOWHERE
    offset = address & OFFSET_MASK
    if space == codes.SHARED and not offset >> codes.RANK_SHIFT:
        offset |= wave.rank << codes.RANK_SHIFT
    if space == codes.LOCAL:
        return codes.LOCAL_WINDOW + offset
    return (codes.CONSTANT_WINDOW if space == codes.CONSTANT else codes.SHARED_WINDOW) + offset


@subroutine
def _locate(m: Record, address: int, lane: int) -> tuple[int, int, int, int]:
    """(its Region's place, the address of offset 0 there, the first address that may be reached, and the end)"""
    number = region_of(address)
    if codes.CONSTANT_REGION <= number < m.region_count:
        region = region_at(m.regions, number)
        return m.regions + number * REGION_BYTES, region.start, region.start, region.start + region.size
    rank = (address - codes.SHARED_WINDOW) >> codes.RANK_SHIFT
    if number == codes.SHARED_REGION and 0 <= rank < m.groups:
        region = region_at(m.shared, rank)
        return m.shared + rank * REGION_BYTES, region.start, region.start, region.start + region.size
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
def _mark(region: Record, offset: int, size: int, mark: int) -> None:
    marks = uint8s(region.marks + offset)
    for at in range(size):
        marks[at] |= mark


@inlined
def _reach(m: Record, count: int, size: int, align: int, kind: int, data: int) -> None:
    addresses, owners, site = int64s(m.addresses), int32s(m.owners), step_at(m.step, 0).site
    is_store = kind >= state.WRITE
    is_observed = kind != state.PEEK and kind != state.POKE
    region, origin, low, high = region_at(m.local, 0), 0, 0, 0
    outside = first_outside = misaligned = first_misaligned = 0
    for at in range(count):
        address, lane, mine = addresses[at], owners[at], data + at * size
        if not low <= address <= high - size or low == codes.LOCAL_WINDOW:  # each lane has its own local memory
            place, origin, low, high = _locate(m, address, lane)
            region = region_at(place, 0)
            if not low <= address <= high - size or not _admit(m, region, kind, address, lane):
                first_outside = first_outside if outside else address
                outside |= 0 if low <= address <= high - size else 1 << lane
                low = high = 0
                if not is_store:
                    fill_bytes(mine, 0, size)
                continue
        offset = address - origin
        if offset & (align - 1):
            first_misaligned = first_misaligned if misaligned else address
            misaligned |= 1 << lane
        if region.cells and is_observed:
            observe(m, region, offset, size, kind, mine, lane)
        if region.marks:
            _mark(region, offset, size, state.WAS_WRITTEN if is_store else state.WAS_READ)
        if is_store:
            copy_bytes(region.host + offset, mine, size)
        else:
            copy_bytes(mine, region.host + offset, size)
    if outside:
        report(m, state.OUT_OF_BOUNDS, site, first_outside, outside, size)
    if misaligned:
        report(m, state.MISALIGNED, site, first_misaligned, misaligned, align)


@subroutine
def _admit(m: Record, region: Record, kind: int, address: int, lane: int) -> bool:
    """Whether an access within a region may go ahead. Arrays are watched only from their first write."""
    if not is_global(address):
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
def _log_banks(m: Record, count: int, size: int) -> None:
    row = int32s(m.bank_log + 4 * (state.BANK_LOG_HEAD + m.lanes) * m.bank_log_count)
    row[0], row[1] = step_at(m.step, 0).site, size
    for lane in range(m.lanes):
        row[state.BANK_LOG_HEAD + lane] = -1
    is_shared = False
    for at in range(count):
        address = int64s(m.addresses)[at]
        if region_of(address) == codes.SHARED_REGION:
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
    if m.bank_log and kind != state.POKE and codes.LOAD <= step_at(m.step, 0).op <= codes.COPY:
        _log_banks(m, count, size)
    # The usual sizes are spelt out, so that their loops are compiled with a constant.
    if size == codes.PIECE:
        _reach(m, count, codes.PIECE, align, kind, data)
    elif size == 4:
        _reach(m, count, 4, align, kind, data)
    else:
        _reach(m, count, size, align, kind, data)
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
    given, addresses, owners, count = int64s(row), int64s(m.addresses), int32s(m.owners), 0
    for lane in range(m.lanes):
        addresses[count], owners[count] = generic(wave, space, given[lane] + offset), lane
        count += mask >> lane & 1
    return count
