"""Barriers for a warp, a block and a cluster, and mbarriers."""

from typing import Any

from emu.machine.bytecode import codes
from emu.machine.bytecode.codes import ZERO
from emu.machine.ptx.context import PtxContext
from emu.machine.ptx.form import Opcode, lowers
from emu.machine.ptx.instructions.memory import ORDERS, SCOPES, space_of

BARRIERS = range(codes.CLUSTER_BARRIER)


@lowers("bar.warp")
def warp_barrier(c: PtxContext, form: Opcode) -> None:
    form.required(("sync",))
    c.code.emit(codes.CONVERGE, reads=(c.read(form.operands(1)[0], "b32"),), flags=codes.ANYWHERE)


@lowers("bar", "barrier")
def block_barrier(c: PtxContext, form: Opcode) -> None:
    form.skip(("cta", "aligned"))
    action = form.required(("sync", "arrive", "red"))
    if action == "red":
        d, *counted, vote = (each for each in form.operands(3, 4) if each is not None)
        number, threads = [*counted, None][:2]
    else:
        d, (number, threads), vote = None, form.operands(1 + (action == "arrive"), 2), 0
    barrier = c.constant(c.number(number, BARRIERS)) if isinstance(number, int) else c.field(c.read(number), 0, 4)
    c.code.emit(codes.ARRIVE, reads=(barrier, c.read(threads or 0, "u32"), c.read(vote, "pred")))
    if action == "sync":
        c.code.emit(codes.WAIT, reads=(barrier,))
    elif action == "red":
        votes, voters = c.code.temporary(), c.code.temporary()
        c.code.emit(codes.WAIT, (votes, voters), (barrier,))
        operation = form.required(("popc", "and", "or"))
        form.required(("u32",) if operation == "popc" else ("pred",))
        outcome = c.compute("equal", votes, voters) if operation == "and" else c.compute("unequal", votes, ZERO)
        c.write(d, votes if operation == "popc" else outcome)


@lowers("barrier.cluster", since=90)
def cluster_barrier(c: PtxContext, form: Opcode) -> None:
    form.skip((*ORDERS, "aligned"))
    barrier = c.constant(codes.CLUSTER_BARRIER)
    if form.required(("arrive", "wait")) == "arrive":
        c.code.emit(codes.ARRIVE, reads=(barrier, ZERO, ZERO))
    else:
        c.code.emit(codes.WAIT, reads=(barrier,))


def at_mbarrier(c: PtxContext, form: Opcode, op: int, address: Any, *reads: int, **fields: int) -> int:
    """One of the steps on a phase barrier. Return its result, if it has one."""
    form.skip((*ORDERS, *SCOPES, "b64"))
    register, offset, space = c.memory_operand(address, space_of(c, form))
    result = c.code.temporary()
    c.code.emit(op, (result,), (register, *reads), space=space, immediate=offset, **fields)
    return result


@lowers("mbarrier.init", since=80)
def initialise(c: PtxContext, form: Opcode) -> None:
    address, count = form.operands(2)
    at_mbarrier(c, form, codes.PHASE_INIT, address, c.read(count, "u32"))


@lowers("mbarrier.inval", since=80)
def invalidate(c: PtxContext, form: Opcode) -> None:
    form.skip(("shared", "shared::cta", "b64"))


@lowers("mbarrier.arrive", "mbarrier.arrive_drop", since=80)
def arrive(c: PtxContext, form: Opcode) -> None:
    """The state that it gives is the number of the phase."""
    form.skip(("noComplete",))
    d, address, amount = form.operands(2, 3)
    given = c.read(1 if amount is None else amount, "u32")
    arrivals, expected = (c.constant(1), given) if form.has("expect_tx") else (given, ZERO)
    flags = codes.DROPS_OUT if form.name == "mbarrier.arrive_drop" else 0
    c.write_all([d], [at_mbarrier(c, form, codes.PHASE_ARRIVE, address, arrivals, expected, flags=flags)])


@lowers("mbarrier.expect_tx", "mbarrier.complete_tx", since=90)
def count_bytes(c: PtxContext, form: Opcode) -> None:
    address, amount = form.operands(2)
    given = c.read(amount, "u32")
    expected = given if form.name == "mbarrier.expect_tx" else c.compute("subtract", ZERO, given)
    at_mbarrier(c, form, codes.PHASE_ARRIVE, address, ZERO, expected)


@lowers("mbarrier.test_wait", "mbarrier.try_wait", since=80)
def wait(c: PtxContext, form: Opcode) -> None:
    """A state's low bit is its phase's parity. The last operand only limits the time spent."""
    form.skip(("parity",))
    d, address, phase, _ = form.operands(3, 4)
    c.write(d, at_mbarrier(c, form, codes.PHASE_TEST, address, c.read(phase)))


@lowers("cp.async.mbarrier.arrive", since=80)
def arrive_after_copies(c: PtxContext, form: Opcode) -> None:
    """Without .noinc it also raises the count that it waits for, so the two cancel."""
    arrivals = c.constant(form.has("noinc"))
    (address,) = form.operands(1)
    at_mbarrier(c, form, codes.PHASE_ARRIVE, address, arrivals, ZERO, flags=codes.AFTER_QUEUE, size=codes.COPIES)
