"""Phase barriers. A phase ends when its arrivals and its bytes have all come, and the next then begins.

They are named by an address in shared memory, but their state is kept apart. The checker sees one being set up as a
write of its eight bytes, and each use as a read, so using one too early is found like any other race.
"""

from emu.compiled.compiler import inlined, subroutine
from emu.compiled.pointers import Record, fill_bytes, int64s, write
from emu.machine.bytecode import codes
from emu.machine.interpreter import state
from emu.machine.interpreter.clocks import act_as_wave, learn, next_time, own_agent, publish
from emu.machine.interpreter.lanes import destination, source
from emu.machine.interpreter.memory import generic, reach_one
from emu.machine.interpreter.state import phase_at, queue_at, report, step_at

SIZE = 8
MOST_ARRIVALS = (1 << 20) - 1


@subroutine
def find_phase(m: Record, wave: Record, address: int, lane: int, kind: int) -> Record:
    """A store of `kind` writes the word at m.scratch. Past the limit, a spare record stands in and the launch ends."""
    act_as_wave(m, wave)
    reach_one(m, address, lane, SIZE, SIZE, kind, m.scratch)
    for number in range(m.phase_count):
        if phase_at(m.phases, number).address == address:
            return phase_at(m.phases, number)
    phase = phase_at(m.phases, m.phase_count)
    if m.phase_count == m.phase_limit:
        report(m, state.TOO_MANY_PHASES, step_at(m.step, 0).site, address, 1 << lane, 0)
        return phase
    m.phase_count += 1
    phase.address = address
    phase.expected = phase.pending = phase.bytes = phase.number = 0
    if m.checker:
        phase.time = next_time(m)
        fill_bytes(phase.gathered, 0, 8 * m.clock_length)
        fill_bytes(phase.published, 0, 8 * m.clock_length)
    return phase


@inlined
def _address(wave: Record, step: Record, lane: int) -> int:
    return generic(wave, step.space, source(wave, step, 0)[lane] + step.immediate)


@subroutine
def initialise(m: Record, wave: Record, step: Record, mask: int) -> None:
    for lane in range(m.lanes):
        if mask >> lane & 1:
            arrivals = source(wave, step, 1)[lane]
            write(m.scratch, SIZE, arrivals)
            phase = find_phase(m, wave, _address(wave, step, lane), lane, state.WRITE)
            phase.expected = phase.pending = arrivals
            phase.bytes = phase.number = 0
            if not 0 < arrivals <= MOST_ARRIVALS:
                report(m, state.BAD_BARRIER, step.site, phase.address, 1 << lane, arrivals)


@subroutine
def count_towards(m: Record, phase: Record, arrivals: int, bytes_expected: int) -> None:
    phase.pending -= arrivals
    phase.bytes += bytes_expected
    if phase.expected and not phase.pending and not phase.bytes:
        phase.number += 1
        phase.pending = phase.expected
        m.idle = 0
        if m.checker:
            int64s(phase.gathered)[phase.agent] = phase.time
            phase.time = next_time(m)
            learn(m, phase.published, phase.gathered)


@subroutine
def arrive_at_phase(m: Record, wave: Record, step: Record, mask: int) -> None:
    phase, last_address = phase_at(m.phases, 0), -1
    for lane in range(m.lanes):
        if not mask >> lane & 1:
            continue
        address, arrivals = _address(wave, step, lane), source(wave, step, 1)[lane]
        if address != last_address:
            phase, last_address = find_phase(m, wave, address, lane, state.ATOMIC_READ), address
            publish(m, wave, phase.gathered)
            if step.flags & codes.AFTER_QUEUE and m.checker:
                queue = queue_at(wave.queues, step.size)
                int64s(phase.gathered)[own_agent(wave) + step.size] = queue.time
                queue.time = next_time(m)
        if arrivals > phase.pending and phase.expected:
            report(m, state.BAD_BARRIER, step.site, address, 1 << lane, arrivals)
        if step.flags & codes.DROPS_OUT:
            phase.expected -= arrivals
        number = phase.number
        count_towards(m, phase, arrivals, source(wave, step, 2)[lane])
        destination(wave, step, 0)[lane] = number


@subroutine
def test_phase(m: Record, wave: Record, step: Record, mask: int) -> int:
    """Return the lanes whose phase has not ended."""
    phase, last_address, waiting = phase_at(m.phases, 0), -1, 0
    for lane in range(m.lanes):
        if not mask >> lane & 1:
            continue
        address = _address(wave, step, lane)
        is_new = address != last_address
        if is_new:
            phase, last_address = find_phase(m, wave, address, lane, state.ATOMIC_READ), address
        has_ended = (phase.number ^ source(wave, step, 1)[lane]) & 1
        destination(wave, step, 0)[lane] = has_ended
        if not has_ended:
            waiting |= 1 << lane
        elif is_new:
            learn(m, wave.clock, phase.published)
    return waiting
