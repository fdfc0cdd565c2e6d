"""The checker's record of memory: for every byte, the accesses that a later one could race with.

A byte's cell names a node: the last access, which leads back through earlier reads to the last ordinary write. Bytes
with the same past share their nodes, so a step that touches thousands of bytes judges each distinct past once, in
`transition`, and then only compares and fills cells.

    wave 0 stores             cell -> WRITE 0
    waves 1 and 2 load        cell -> READ 2 -> READ 1 -> WRITE 0      each must come after WRITE 0
    wave 0 stores again       cell -> WRITE 0                          it must come after all three

A cell stands for 16 bytes until some access to its region splits such a group, and then for as many as are never split.

A store that changes no bit cannot disturb anything before it. It is a REWRITE, and counts as a read. If nothing orders
it after the last write it is a CO_WRITE, and a later read may rely on either of the two.
"""

from emu.compiled.compiler import addressed, call, inlined, subroutine
from emu.compiled.pointers import Record, int32s, int64s, read, write
from emu.machine.bytecode import codes
from emu.machine.interpreter import state
from emu.machine.interpreter.clocks import has_begun, is_known, is_over
from emu.machine.interpreter.lanes import first_lane
from emu.machine.interpreter.state import (
    ATOMIC_READ,
    ATOMIC_WRITE,
    CO_WRITE,
    READ,
    REWRITE,
    UPDATE,
    WRITE,
    cell_count,
    checker_at,
    machine_at,
    node_at,
    report,
    step_at,
    wave_at,
)

DEEPEST = 80  # nodes in a chain: more than the waves of any workgroup and their queues need


@inlined
def _node(m: Record, number: int) -> Record:
    return node_at(checker_at(m.checker, 0).nodes, number)


@subroutine
def _report_race(m: Record, earlier: int, address: int, lane: int) -> None:
    """It is `pending` if whoever began the earlier access has not waited for it, and otherwise a lack of a barrier."""
    node, kind = _node(m, earlier), state.RACE
    if node.agent >= m.wave_agents or (
        node.agent % state.AGENTS_PER_WAVE and not is_known(m, wave_at(m.waves, node.wave), node)
    ):
        is_fetch = node.agent % state.AGENTS_PER_WAVE == codes.TENSOR_MOVES and node.agent < m.wave_agents
        is_fetch = is_fetch and node.kind == READ and has_begun(wave_at(m.wave, 0), node)
        kind = state.PENDING_FETCH if is_fetch else state.PENDING
    report(m, kind, step_at(m.step, 0).site, address, 1 << lane, earlier)


@subroutine
def _sees_a_write(m: Record, wave: Record, head: int) -> bool:
    """Whether the last write, or another of the same value, is over."""
    writer = _node(m, head).writer
    if is_over(m, wave, _node(m, writer)):
        return True
    while head != writer:
        node = _node(m, head)
        if node.kind == CO_WRITE and is_over(m, wave, node):
            return True
        head = node.parent
    return False


@subroutine
def _also_loaded(m: Record, wave: Record, head: int, load: Record) -> bool:
    """Whether this wave ran the same load, as every wave of a workgroup does for a value that they all need."""
    writer = _node(m, head).writer
    while head != writer:
        node = _node(m, head)
        if node.kind == READ and node.site == load.site and node.wave == wave.number and node.cluster == m.cluster:
            return load.cluster == m.cluster
        head = node.parent
    return False


@inlined
def _is_atomic(kind: int) -> bool:
    return kind in (ATOMIC_READ, ATOMIC_WRITE)


@inlined
def _writes(kind: int) -> bool:
    return kind in (WRITE, ATOMIC_WRITE)


@subroutine
def _lacks_proxy_fence(m: Record, head: int) -> bool:
    """Not if a bulk copy has since brought the same value."""
    writer = _node(m, _node(m, head).writer)
    is_by_proxy = step_at(m.step, 0).flags & codes.BY_PROXY != 0
    if not is_by_proxy or writer.agent >= m.wave_agents or writer.time <= int64s(m.fenced)[writer.agent]:
        return False
    while head != writer.writer:
        if _node(m, head).agent >= m.wave_agents:
            return False
        head = _node(m, head).parent
    return True


@subroutine
def _check_since_write(m: Record, wave: Record, head: int, kind: int, is_global: int, address: int, lane: int) -> None:
    """Compare an access with the reads and atomics that followed the last write."""
    site, writer, at = step_at(m.step, 0).site, _node(m, head).writer, head
    while at != writer:
        node = _node(m, at)
        if _writes(kind) or node.kind == ATOMIC_WRITE:
            if _is_atomic(kind) and _is_atomic(node.kind):
                is_same_step = node.time == m.time and node.site == site
                if is_same_step or not is_known(m, wave, node):
                    report(m, state.CONTENDED, site, address, 1 << lane, at)
            elif not is_over(m, wave, node):
                if is_global and node.kind == READ and _also_loaded(m, wave, head, node):
                    report(m, state.STALE_LOAD, site, address, 1 << lane, at)
                else:
                    _report_race(m, at, address, lane)
        at = node.parent


@subroutine
def _new_node(m: Record, wave: Record, kind: int, parent: int) -> int:
    checker = checker_at(m.checker, 0)
    if not checker.free_count:  # Python failed to make room, and has stopped the launch
        return 0
    checker.free_count -= 1
    number = int32s(checker.free)[checker.free_count]
    node, before = _node(m, number), _node(m, parent)
    node.kind, node.cluster, node.wave = kind, m.cluster, wave.number
    node.agent, node.time, node.site = m.agent, m.time, step_at(m.step, 0).site
    node.parent, node.depth = parent, before.depth + 1
    node.serial, node.memo_key, node.atomic_time = checker.serial, 0, 0
    node.writer = number if kind == WRITE else before.writer
    return number


@subroutine
def _pushed(m: Record, wave: Record, head: int, kind: int) -> int:
    """A chain with this access in front, less those that it stands in for."""
    first = _node(m, head)
    is_repeat = first.kind == kind and first.agent == m.agent and first.time == m.time
    if head and is_repeat:
        return head
    parent = head
    while parent != first.writer:
        node = _node(m, parent)
        is_earlier_own = node.cluster == m.cluster and node.agent == m.agent
        is_covered = node.kind == kind and kind != CO_WRITE and (is_earlier_own or is_known(m, wave, node))
        # One access from another cluster is enough to show a race with other clusters.
        behind = _node(m, node.parent)
        is_spare = (
            node.parent and node.kind == behind.kind and m.cluster != node.cluster and m.cluster != behind.cluster
        )
        if not (is_covered or is_spare or node.depth >= DEEPEST):
            break
        parent = node.parent
    number = _new_node(m, wave, kind, parent)
    if number:
        _node(m, number).atomic_time = m.time if kind == ATOMIC_WRITE else first.atomic_time
    return number


@addressed
def transition(machine: int, head: int, kind: int, starts_blank: int, address: int, lane: int) -> int:
    """Judge an access to bytes whose cells hold `head`, and return what they are to hold."""
    m = machine_at(machine, 0)
    wave, step, checker = wave_at(m.wave, 0), step_at(m.step, 0), checker_at(m.checker, 0)
    if not checker.free_count:
        call(m.host, (state.COLLECT,))
    first, clock = _node(m, head), int64s(wave.clock)
    writer = _node(m, first.writer)
    is_global = codes.is_global(address)
    is_blank = starts_blank and not first.writer and not first.atomic_time
    if kind == REWRITE and (is_blank or first.atomic_time or not head):
        kind = WRITE
    if kind == ATOMIC_READ or (kind == UPDATE and step.op == codes.ATOMIC and not step.flags & codes.UNSEEN):
        clock[state.HORIZON] = max(clock[state.HORIZON], first.atomic_time)
    if is_blank and kind < WRITE:
        report(m, state.UNINITIALIZED if is_global else state.BLANK_READ, step.site, address, 1 << lane, 0)
    if kind == UPDATE:
        kind = ATOMIC_WRITE
    m.access_kind = kind

    if first.writer:
        if _writes(kind):
            # The same step has just stored another value here, from another lane.
            is_own_step = writer.serial == checker.serial
            if is_own_step or not is_over(m, wave, writer):
                _report_race(m, first.writer, address, lane)
        elif not _sees_a_write(m, wave, head):
            if kind == REWRITE:
                kind = CO_WRITE
            else:
                _report_race(m, first.writer, address, lane)
        elif kind == READ and not is_global and _lacks_proxy_fence(m, head):
            report(m, state.NO_PROXY_FENCE, step.site, address, 1 << lane, first.writer)
    if _writes(kind) or first.atomic_time:
        _check_since_write(m, wave, head, kind, is_global, address, lane)
    return _new_node(m, wave, WRITE, 0) if kind == WRITE else _pushed(m, wave, head, kind)


@inlined
def _next_head(m: Record, region: Record, head: int, kind: int, address: int, lane: int) -> int:
    """`transition`, which each node remembers for the rest of the access."""
    node = _node(m, head)
    key = (checker_at(m.checker, 0).serial * 2 + (kind == REWRITE)) * 2 + region.starts_blank
    if node.memo_key == key:
        return node.memo
    following = call(m.transition, (m.own_address, head, kind, region.starts_blank, address, lane))
    node = _node(m, head)  # the nodes may have moved
    node.memo_key, node.memo = key, following
    return following


@subroutine
def _refine(region: Record, grain: int) -> None:
    """From the end, so that each cell is read before it is overwritten."""
    cells, coarser_by = int32s(region.cells), region.grain - grain
    region.grain = grain
    for cell in range(cell_count(region) - 1, -1, -1):
        cells[cell] = cells[cell >> coarser_by]


@inlined
def _overwrite(place: int, data: int, size: int) -> bool:
    """Return whether that changed anything. `size` is a power of two, up to 16."""
    word = min(size, 8)
    first, last = read(data, word), read(data + size - word, word)
    is_new = (first != read(place, word)) | (last != read(place + size - word, word))
    write(place, word, first)
    write(place + size - word, word, last)
    return is_new


@subroutine
def observe(m: Record, region: Record, origin: int, first: int, end: int, size: int, kind: int, data: int) -> None:
    """Note some of m.addresses before they are reached. An ordinary store is also made, so that later lanes see it."""
    addresses, owners, any_bits = int64s(m.addresses), int32s(m.owners), size
    for at in range(first, end):
        any_bits |= addresses[at] - origin
    if any_bits & ((1 << region.grain) - 1):
        _refine(region, first_lane(any_bits))
    cells, grain, host = int32s(region.cells), region.grain, region.host
    last_head = last_kind = following = -1
    for at in range(first, end):
        offset, within = addresses[at] - origin, 0
        while within < size:
            cell, own_kind = (offset + within) >> grain, kind
            if kind == WRITE and not _overwrite(host + offset + within, data + at * size + within, 1 << grain):
                own_kind = REWRITE
            if cells[cell] != last_head or own_kind != last_kind:
                last_head, last_kind = cells[cell], own_kind
                following = _next_head(m, region, last_head, own_kind, region.start + offset + within, owners[at])
            cells[cell] = following
            within += 1 << grain
