"""Barriers that count waves. A wave arrives when all its living lanes have, wherever in the code each of them is."""

from emu.compiled.compiler import inlined, subroutine
from emu.compiled.pointers import Record, int32s, int64s
from emu.machine.bytecode import codes
from emu.machine.interpreter import state
from emu.machine.interpreter.clocks import learn, own_agent, publish
from emu.machine.interpreter.lanes import count_lanes, destination, first_lane, nonzero_lanes, set_lanes, source
from emu.machine.interpreter.state import barrier_at, report


@inlined
def _barrier(m: Record, rank: int, number: int) -> Record:
    return barrier_at(m.barriers, number if number == codes.CLUSTER_BARRIER else rank * state.BARRIERS + number)


@subroutine
def _open_if_full(m: Record, rank: int, number: int) -> None:
    """Waves that have ended count as arrived, unless the barrier was told how many to expect."""
    barrier, is_for_cluster = _barrier(m, rank, number), number == codes.CLUSTER_BARRIER
    living = m.live_waves if is_for_cluster else int64s(m.live_in_group)[rank]
    if not barrier.arrived or barrier.arrived < (barrier.expected or living):
        return
    if not barrier.expected and not is_for_cluster and living < m.waves_per_group:
        report(m, state.EARLY_EXIT, barrier.site, rank, 0, 0)
    barrier.final_votes, barrier.final_voters = barrier.votes, barrier.voters
    barrier.arrived = barrier.votes = barrier.voters = 0
    barrier.generation += 1
    learn(m, barrier.published, barrier.gathered)


@subroutine
def _arrive_if_whole(m: Record, wave: Record) -> None:
    if wave.arriving and not wave.alive & ~wave.arriving:
        barrier = _barrier(m, wave.rank, wave.arriving_at)
        wave.arriving = 0
        int64s(wave.tickets)[wave.arriving_at] = barrier.generation
        barrier.arrived += 1
        publish(m, wave, barrier.gathered)
        _open_if_full(m, wave.rank, wave.arriving_at)


@subroutine
def arrive(m: Record, wave: Record, step: Record, mask: int) -> None:
    number, threads = source(wave, step, 0)[first_lane(mask)], source(wave, step, 1)[first_lane(mask)]
    if not 0 <= number < state.BARRIERS or threads % m.lanes:
        report(m, state.BAD_BARRIER, step.site, number, mask, threads)
        return
    barrier = _barrier(m, wave.rank, number)
    barrier.expected, barrier.site = threads // m.lanes, step.site
    barrier.votes += count_lanes(nonzero_lanes(m, wave.registers + int32s(step.reads)[2]) & mask)
    barrier.voters += count_lanes(mask)
    wave.arriving |= mask
    wave.arriving_at = number
    _arrive_if_whole(m, wave)


@subroutine
def try_to_pass(m: Record, wave: Record, step: Record, mask: int) -> bool:
    number = source(wave, step, 0)[first_lane(mask)]
    if not 0 <= number < state.BARRIERS:  # the arrival has reported it
        return True
    barrier = _barrier(m, wave.rank, number)
    if wave.arriving & mask or barrier.generation <= int64s(wave.tickets)[number]:
        return False
    learn(m, wave.clock, barrier.published)
    if step.write_count:
        set_lanes(m, destination(wave, step, 0), mask, barrier.final_votes)
        set_lanes(m, destination(wave, step, 1), mask, barrier.final_voters)
    return True


@subroutine
def leave(m: Record, wave: Record, step: Record, mask: int) -> None:
    """These lanes end, which may be all that others were waiting for."""
    wave.alive &= ~mask
    wave.exit_site = step.site
    _arrive_if_whole(m, wave)
    if not wave.alive:
        if m.checker:
            stores = state.queue_at(wave.queues, codes.BULK_STORES)
            if stores.last_time > int64s(wave.clock)[own_agent(wave) + codes.BULK_STORES]:
                report(m, state.STORE_LEFT_PENDING, stores.last_site, 0, 0, 0)
        m.live_waves -= 1
        m.clusters_ended += not m.live_waves
        int64s(m.live_in_group)[wave.rank] -= 1
        if not int64s(m.live_in_group)[wave.rank] and int64s(m.reserved)[wave.rank] & ~state.RESERVES_NO_MORE:
            report(m, state.NOT_RELEASED, step.site, 0, mask, 0)
        for number in range(state.BARRIERS):
            _open_if_full(m, wave.rank, number)
