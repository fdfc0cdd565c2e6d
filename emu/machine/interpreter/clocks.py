"""Vector clocks: which accesses are sure to come before which.

Every access has an agent and a time. An agent is a wave, one of a wave's queues of asynchronous work, or a phase
barrier. A wave's clock holds, for each agent, the latest time that the wave knows to be over. Barriers merge clocks,
and a wait for a queue moves that queue's entry. So "pending" and "racing" are one test: time <= clock[agent] does not
hold.

Other clusters have no entries. A fence publishes the wave's clock, and an atomic or volatile read moves the reader's
horizon to the time of the write that it saw. An access is then known to be over if it has been published and lies
within the horizon. That takes any acquire to see every earlier release, so it can miss the use of a wrong lock, but it
raises no false alarm, and it needs no memory for each workgroup.
"""

from emu.compiled.compiler import inlined, subroutine
from emu.compiled.pointers import Record, int32s, int64s
from emu.machine.bytecode import codes
from emu.machine.interpreter import state
from emu.machine.interpreter.state import checker_at, pending_at, queue_at, report


@inlined
def own_agent(wave: Record) -> int:
    return state.AGENTS_PER_WAVE * (wave.number + 1)


@inlined
def next_time(m: Record) -> int:
    """Times come from one counter, so that those of different agents can be compared with a horizon."""
    checker = checker_at(m.checker, 0)
    checker.now += 1
    return checker.now


@inlined
def tick(m: Record, wave: Record) -> None:
    """What the wave does next is not covered by anything that it has published."""
    int64s(wave.clock)[own_agent(wave)] = next_time(m)


@inlined
def act_as_wave(m: Record, wave: Record) -> None:
    if m.checker:
        m.agent = own_agent(wave)
        m.time = int64s(wave.clock)[m.agent]


@inlined
def act_as_queue(m: Record, wave: Record, queue: int) -> None:
    if m.checker:
        m.agent, m.time = own_agent(wave) + queue, queue_at(wave.queues, queue).time


@inlined
def join_pipeline(m: Record, wave: Record, queue: int) -> None:
    """Act as a queue that works in order. Products also follow those that other waves are known to have begun."""
    if m.checker:
        queue_at(wave.queues, queue).time = next_time(m)
        tick(m, wave)  # so the wave's own entry in a clock tells whether this had begun
        act_as_queue(m, wave, queue)
        m.is_in_pipeline = 1


@inlined
def has_begun(wave: Record, node: Record) -> bool:
    """For an access in a pipeline."""
    return node.time <= int64s(wave.clock)[state.AGENTS_PER_WAVE * (node.wave + 1)]


@subroutine
def merge(into: int, clock: int, length: int) -> None:
    target, given = int64s(into), int64s(clock)
    for agent in range(length):
        target[agent] = max(target[agent], given[agent])


@inlined
def learn(m: Record, into: int, clock: int) -> None:
    if m.checker:
        merge(into, clock, m.wave_agents + m.phase_count)


@inlined
def publish(m: Record, wave: Record, into: int) -> None:
    if m.checker:
        merge(into, wave.clock, m.wave_agents + m.phase_count)
        tick(m, wave)


@inlined
def _released(m: Record, cluster: int, scope: int) -> int:
    return checker_at(m.checker, 0).released + 8 * m.wave_agents * (2 * (cluster % state.RELEASES) + scope)


@subroutine
def fence(m: Record, wave: Record, widest_scope: int) -> None:
    for scope in range(widest_scope + 1):
        merge(_released(m, m.cluster, scope), wave.clock, m.wave_agents)
    tick(m, wave)


@inlined
def is_known(m: Record, wave: Record, node: Record) -> bool:
    """Whether barriers and waits alone put this access before the wave's present."""
    if m.is_in_pipeline:
        are_products = node.agent % state.AGENTS_PER_WAVE == m.agent % state.AGENTS_PER_WAVE == codes.PRODUCTS
        if node.agent == m.agent or (are_products and has_begun(wave, node)):
            return True
    return node.cluster == m.cluster and node.time <= int64s(wave.clock)[node.agent]


@subroutine
def is_over(m: Record, wave: Record, node: Record) -> bool:
    if is_known(m, wave, node):
        return True
    if node.time > int64s(wave.clock)[state.HORIZON] or node.agent >= m.wave_agents:
        return False
    scope = codes.GROUP if node.cluster == m.cluster else codes.DEVICE
    return node.kind == state.ATOMIC_WRITE or node.time <= int64s(_released(m, node.cluster, scope))[node.agent]


@subroutine
def commit(m: Record, wave: Record, number: int) -> None:
    queue = queue_at(wave.queues, number)
    int64s(queue.history)[queue.commits % state.HISTORY] = queue.time
    queue.commits += 1
    queue.time = next_time(m)


@subroutine
def await_groups(wave: Record, number: int, left_pending: int) -> None:
    queue, clock, agent = queue_at(wave.queues, number), int64s(wave.clock), own_agent(wave) + number
    newest = queue.commits - 1 - min(left_pending, state.HISTORY - 1)
    if newest >= 0:
        clock[agent] = max(clock[agent], int64s(queue.history)[newest % state.HISTORY])


@subroutine
def track_registers(m: Record, wave: Record, step: Record, mask: int) -> None:
    done = int64s(wave.clock)[own_agent(wave) + codes.PRODUCTS]
    now = queue_at(wave.queues, codes.PRODUCTS).time
    for at in range(step.size):
        entry = int32s(step.table + 16 * at)
        use, register, other, site = entry[0], pending_at(wave.pending, entry[1]), entry[2], entry[3]
        if use == codes.BEGIN_WRITE:
            register.written_until, register.written_at = now, site
        elif use == codes.BEGIN_READ:
            register.read_until, register.read_at = now, site
        elif use == codes.RENAME or use == codes.MERGE:
            origin = pending_at(wave.pending, other)
            if use == codes.RENAME or origin.written_until > register.written_until:
                register.written_until, register.written_at = origin.written_until, origin.written_at
        elif register.written_until > done:
            report(m, state.PENDING_RESULT, site, use, mask, register.written_at)
        elif use == codes.OVERWRITE and register.read_until > done:
            report(m, state.PENDING_SOURCE, site, use, mask, register.read_at)
