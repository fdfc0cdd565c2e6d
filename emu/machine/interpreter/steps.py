"""From a step's code to what it does. `loop` decides which step runs next."""

from emu.compiled.compiler import addressed, call
from emu.machine.bytecode import codes
from emu.machine.interpreter import barriers, clocks, copies, lanes, loads, phases, staging, state, tensor_memory
from emu.machine.interpreter.lanes import first_lane
from emu.machine.interpreter.state import machine_at, step_at, wave_at


@addressed
def perform(machine: int, mask: int) -> int:
    """The present step, on these lanes. One that may have to wait returns how it fared."""
    m = machine_at(machine, 0)
    wave, step = wave_at(m.wave, 0), step_at(m.step, 0)
    op = step.op
    if op == codes.LOAD:
        loads.load(m, wave, step, mask)
    elif op == codes.STORE:
        loads.store(m, wave, step, mask)
    elif op == codes.STAGE:
        staging.stage(m, wave, step)
    elif op == codes.UNSTAGE:
        staging.unstage(m, wave, step, mask)
    elif op == codes.MULTIPLY:
        staging.multiply(m, step, mask)
    elif op == codes.REARRANGE:
        staging.rearrange(m, step)
    elif op == codes.GATHER:
        staging.gather(m, wave, step, mask)
    elif op == codes.PERMUTE:
        lanes.permute(m, wave, step, mask)
    elif op == codes.BALLOT:
        lanes.ballot(m, wave, step, mask)
    elif op == codes.FOR_EACH_LANE:
        lanes.for_each_lane(m, wave, step, mask)
    elif op == codes.COPY:
        copies.copy(m, wave, step, mask)
    elif op in (codes.BULK_COPY, codes.BOX_COPY):
        while mask:
            if op == codes.BULK_COPY:
                copies.bulk_copy(m, wave, step, first_lane(mask))
            else:
                copies.box_copy(m, wave, step, first_lane(mask))
            mask &= mask - 1
    elif op == codes.ARRIVE:
        barriers.arrive(m, wave, step, mask)
    elif op == codes.PHASE_INIT:
        phases.initialise(m, wave, step, mask)
    elif op == codes.PHASE_ARRIVE:
        phases.arrive_at_phase(m, wave, step, mask)
    elif op in (codes.FETCH, codes.DEPOSIT):
        tensor_memory.move_runs(m, wave, step, mask)
    elif op == codes.RELEASE:
        tensor_memory.release(m, wave, step, mask)
    elif op == codes.RESERVE:
        return tensor_memory.try_to_reserve(m, wave, step, mask)
    elif op == codes.HOST:
        call(m.host, (state.CALL, step.immediate, mask))
    elif op == codes.ATOMIC:
        return loads.atomic(m, wave, step, mask)
    elif op == codes.WAIT:
        return barriers.try_to_pass(m, wave, step, mask)
    elif op == codes.PHASE_TEST:
        return phases.test_phase(m, wave, step, mask)
    elif op == codes.EXIT:
        barriers.leave(m, wave, step, mask)
    elif not m.checker:
        return 0
    elif op == codes.TRACK:
        clocks.track_registers(m, wave, step, mask)
    elif op == codes.COMMIT:
        clocks.commit(m, wave, step.immediate)
    elif op == codes.AWAIT:
        clocks.await_groups(wave, step.immediate, step.size)
    elif op == codes.FENCE:
        clocks.fence(m, wave, step.immediate)
    elif op == codes.PROXY_FENCE:
        clocks.publish(m, wave, m.fenced)
    return 0
