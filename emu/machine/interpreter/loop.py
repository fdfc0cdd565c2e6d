"""Running clusters: waves take turns, and within a wave the lanes that are furthest behind run first.

Each lane has its own place in the code. The lanes at the earliest place are active, and they run until they catch up
with others, split at a jump, or must wait. Lanes that must wait sit out the rest of the wave's turn, and try again in
the next.
"""

from emu.compiled.compiler import addressed, call, inlined, subroutine
from emu.compiled.float_mode import IEEE, ROUNDING_MODES, exchange_mode
from emu.compiled.pointers import Record, fill_bytes, int32s, int64s, uint8s
from emu.machine.bytecode import codes
from emu.machine.interpreter import clocks, lanes, state
from emu.machine.interpreter.lanes import nonzero_lanes, source
from emu.machine.interpreter.state import cell_count, is_stopped, machine_at, report, step_at, wave_at

TURN = 1 << 16  # steps after which a wave gives way at its next backward jump
PATIENCE = 256  # idle polls after which Python is asked whether anything else can run
TRIES = 32  # polls after which the other lanes of the wave go on, in case it is they that are waited for
NO_PLACE = 1 << 30
ALL_LANES = -1


@inlined
def _move(m: Record, wave: Record, mask: int, place: int) -> None:
    places = int32s(wave.places)
    for lane in range(m.lanes):
        if mask >> lane & 1:
            places[lane] = place


@subroutine
def _furthest_behind(m: Record, wave: Record, waiting: int) -> tuple[int, int, int]:
    """(the earliest place of a lane that is not waiting, all the lanes there, the next place of any other)"""
    places, ready = int32s(wave.places), wave.alive & ~waiting
    earliest, active, following = NO_PLACE, 0, NO_PLACE
    for lane in range(m.lanes):
        earliest = min(earliest, places[lane] if ready >> lane & 1 else NO_PLACE)
    for lane in range(m.lanes):
        active |= (places[lane] == earliest) << lane
        following = min(following, places[lane] if wave.alive >> lane & 1 and places[lane] > earliest else NO_PLACE)
    return earliest, active & wave.alive, following


@subroutine
def _have_converged(m: Record, wave: Record, step: Record, mask: int, active: int) -> bool:
    """Whether the members of the mask are all here or, with ANYWHERE, at such steps of their own.

    `wave.met` has the lanes that wait at one of those. The last to come moves the others past theirs.
    """
    if active == wave.alive and not wave.met:
        return True
    members = 0
    for lane in range(m.lanes):
        members |= source(wave, step, 0)[lane] if mask >> lane & 1 else 0
    if step.flags & codes.ANYWHERE:
        wave.met |= active
    elsewhere = members & wave.alive & ~active
    if elsewhere and (elsewhere & ~wave.met or not step.flags & codes.ANYWHERE):
        return False
    wave.met &= ~(active | elsewhere)
    for lane in range(m.lanes):
        int32s(wave.places)[lane] += elsewhere >> lane & 1
    return True


@subroutine
def _is_repeated_poll(m: Record, wave: Record, place: int) -> bool:
    """After a volatile load, or an atomic that changed nothing: whether this step last looked at the same address."""
    address, polls = int64s(m.addresses)[0], int64s(wave.polls)
    is_repeat = polls[place % state.POLLS] == address
    polls[place % state.POLLS] = address
    if is_repeat:
        m.idle += 1
        m.polled_global |= codes.is_global(address)
    return is_repeat


@inlined
def _sit_out(wave: Record, polling: int) -> int:
    """The lanes that give way after a poll. At first the whole wave does, so that its lanes meet where they would."""
    wave.tries += 1
    return polling if wave.tries % TRIES == 0 else ALL_LANES


@subroutine
def _jump_to(m: Record, wave: Record, step: Record, mask: int) -> None:
    for lane in range(m.lanes):
        if mask >> lane & 1:
            place = source(wave, step, 0)[lane]
            if not 0 <= place < m.code_length:
                report(m, state.BAD_JUMP, step.site, place, 1 << lane, 0)
                place = m.code_length - 1
            int32s(wave.places)[lane] = place


@inlined
def _perform(m: Record, mask: int) -> int:
    return call(m.perform, (m.own_address, mask))


@inlined
def _run_lanes(m: Record, wave: Record, place: int, active: int, following: int, turn_ends: int) -> int:
    """Run the active lanes until others should be looked at. Return those of them that now wait."""
    waiting = 0
    while place < following and not waiting:
        step = step_at(m.code, place)
        mask = active & nonzero_lanes(m, wave.registers + step.guard) if step.guard else active
        m.steps += max(step.body_count, 1)
        if not mask:
            place += 1
            continue
        m.step, op = m.code + place * codes.STEP_BYTES, step.op
        uint8s(m.executed)[place] = 1
        place += 1
        if op == codes.LANEWISE:
            if step.immediate:
                exchange_mode(ROUNDING_MODES[step.immediate])
            lanes.run_body(m, wave, step, mask)
            if step.immediate:
                exchange_mode(IEEE)
        elif op == codes.LOAD:
            _perform(m, mask)
            if step.flags & codes.VOLATILE and _is_repeated_poll(m, wave, place):
                waiting = _sit_out(wave, active)
        elif op in (codes.STORE, codes.ATOMIC) and wave.has_loaded and step.space != codes.SHARED:
            # The others load first, as they would on a GPU, in case they load what this wave is about to change.
            wave.has_loaded, waiting = 0, ALL_LANES
            place -= 1
        elif op == codes.STORE:
            wave.tries = 0
            _perform(m, mask)
        elif op == codes.JUMP:
            is_backward = step.immediate < place
            if mask == active and (active == wave.alive or not is_backward):
                place = step.immediate
                if is_backward and m.steps >= turn_ends:
                    break
            else:
                _move(m, wave, active, place)
                _move(m, wave, mask, step.immediate)
                return 0
        elif op in (codes.CONVERGE, codes.WAIT, codes.RESERVE):
            had_met, is_barrier = wave.met, op != codes.CONVERGE
            may_pass = _perform(m, mask) != 0 if is_barrier else _have_converged(m, wave, step, mask, active)
            if not may_pass:
                m.steps -= 1  # so that a round in which nothing moves can be told
                place, waiting = place - 1, active
            elif step.flags & codes.WHOLE_WAVE and not lanes.is_whole(m, mask):
                report(m, state.PARTIAL_WAVE, step.site, 0, mask, 0)
            elif had_met:
                break
        elif op == codes.ATOMIC:
            if not _perform(m, mask) and _is_repeated_poll(m, wave, place):
                waiting = _sit_out(wave, active)
        elif op == codes.PHASE_TEST:
            failed = _perform(m, mask)
            if failed:
                waiting = _sit_out(wave, failed)
                m.idle += 1
        elif op == codes.EXIT:
            _perform(m, mask)
            active &= ~mask
            break
        elif op == codes.JUMP_TO:
            _move(m, wave, active, place)
            _jump_to(m, wave, step, mask)
            return 0
        else:
            _perform(m, mask)
            if op == codes.HOST:
                break
    _move(m, wave, active, place)
    return waiting


@inlined
def _take_turn(m: Record, wave: Record) -> None:
    waiting, turn_ends = 0, min(m.steps + TURN, m.step_limit + 1)
    while wave.alive & ~waiting and m.steps < turn_ends and not is_stopped(m):
        place, active, following = _furthest_behind(m, wave, waiting)
        waiting = waiting & ~active | _run_lanes(m, wave, place, active, following, turn_ends)


@subroutine
def _clear(m: Record, region: Record) -> None:
    fill_bytes(region.host, m.fill, region.size)
    if region.cells:
        region.grain = state.COARSEST_GRAIN
        fill_bytes(region.cells, 0, 4 * cell_count(region))


@subroutine
def _start_wave(m: Record, wave: Record) -> None:
    threads = min(m.lanes, m.threads - wave.number % m.waves_per_group * m.lanes)
    wave.alive = -1 if threads == 64 else (1 << threads) - 1
    wave.met = wave.arriving = wave.has_loaded = wave.tries = 0
    _move(m, wave, ALL_LANES, m.start)
    fill_bytes(wave.registers + m.variables, 0, m.file_bytes - m.variables)
    fill_bytes(wave.tickets, 0, 8 * state.BARRIERS)
    fill_bytes(wave.polls, 0, 8 * state.POLLS)
    rank, cluster = wave.rank, m.cluster
    for axis in range(3):
        size = int64s(wave.registers)[(codes.CLUSTER_SIZE + axis) * m.lanes]
        across = int64s(wave.registers)[(codes.GRID_SIZE + axis) * m.lanes] // size
        row = int64s(wave.registers + 8 * (codes.GROUP_INDEX + axis) * m.lanes)
        lanes.set_lanes(m, row, -1, cluster % across * size + rank % size)
        rank, cluster = rank // size, cluster // across
    if m.checker:
        fill_bytes(wave.clock, 0, 8 * m.clock_length)
        clocks.tick(m, wave)
        for number in range(1, state.AGENTS_PER_WAVE):
            # Whatever the last cluster left in the queue, or in pending registers, is over.
            int64s(wave.clock)[clocks.own_agent(wave) + number] = clocks.next_time(m)
            queue = state.queue_at(wave.queues, number)
            queue.time, queue.commits = clocks.next_time(m), 0


@subroutine
def _start_cluster(m: Record) -> None:
    m.cluster = m.next_cluster
    m.next_cluster += 1
    m.live_waves, m.phase_count, m.idle, m.polled_global = m.wave_count, 0, 0, 0
    _clear(m, state.region_at(m.local, 0))
    for rank in range(m.groups):
        int64s(m.live_in_group)[rank], int64s(m.reserved)[rank] = m.waves_per_group, 0
        _clear(m, state.region_at(m.shared, rank))
    for number in range(m.groups * state.BARRIERS):
        barrier = state.barrier_at(m.barriers, number)
        barrier.arrived = barrier.generation = barrier.votes = barrier.voters = 0
        if m.checker:  # the other entries are earlier than any time to come
            int64s(barrier.gathered)[state.HORIZON] = int64s(barrier.published)[state.HORIZON] = 0
    for number in range(m.wave_count):
        _start_wave(m, wave_at(m.waves, number))


@inlined
def _run_clusters(m: Record) -> int:
    while m.live_waves or m.next_cluster < m.end_cluster:
        if not m.live_waves:
            _start_cluster(m)
        before = m.steps
        for number in range(m.wave_count):
            m.wave = m.waves + number * state.WAVE_BYTES
            _take_turn(m, wave_at(m.waves, number))
        if is_stopped(m):
            return state.STOPPED
        if m.steps > m.step_limit:
            return state.OUT_OF_STEPS
        if m.steps == before:
            return state.DEADLOCKED
        if m.idle >= PATIENCE and m.live_waves:
            m.idle = 0
            return state.POLLING
    return state.FINISHED


@addressed
def run(machine: int) -> int:
    theirs = exchange_mode(IEEE)
    status = _run_clusters(machine_at(machine, 0))
    exchange_mode(theirs)
    return status
