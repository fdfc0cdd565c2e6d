"""Loads, stores and atomics."""

from typing import Any

from emu.compiled.compiler import inlined, subroutine
from emu.compiled.pointers import Record, int32s, int64s, read, write
from emu.machine.bytecode import codes
from emu.machine.interpreter import state
from emu.machine.interpreter.clocks import act_as_wave, tick
from emu.machine.interpreter.lanes import destination, first_lane, run_body, source
from emu.machine.interpreter.memory import list_addresses, log_banks, reach


@inlined
def _list_addresses(m: Record, wave: Record, step: Record, mask: int) -> int:
    return list_addresses(m, wave, wave.registers + int32s(step.reads)[0], step.space, step.immediate, mask)


@inlined
def _load_column(row: Any, owners: Any, count: int, data: int, pitch: int, size: int) -> None:
    for at in range(count):
        row[owners[at]] = read(data + at * pitch, size)


@inlined
def _store_column(row: Any, owners: Any, count: int, data: int, pitch: int, size: int) -> None:
    for at in range(count):
        write(data + at * pitch, size, row[owners[at]])


@subroutine
def load(m: Record, wave: Record, step: Record, mask: int) -> None:
    count, size, elements = _list_addresses(m, wave, step, mask), step.size, step.write_count
    whole, data = (size * elements, m.buffer) if elements else (size, m.staging + codes.UNARRANGED)
    kind = state.ATOMIC_READ if step.flags & codes.VOLATILE else state.READ
    act_as_wave(m, wave)
    reach(m, count, whole, step.align, state.PEEK if step.flags & codes.UNCHECKED else kind, data)
    for element in range(elements):
        # The usual size is spelt out, so that its loop is compiled with a constant.
        if size == 4:
            _load_column(destination(wave, step, element), int32s(m.owners), count, data + 4 * element, whole, 4)
        else:
            _load_column(destination(wave, step, element), int32s(m.owners), count, data + size * element, whole, size)


@subroutine
def store(m: Record, wave: Record, step: Record, mask: int) -> None:
    count, size, whole = _list_addresses(m, wave, step, mask), step.size, step.size * (step.read_count - 1)
    for element in range(step.read_count - 1):
        row, data = source(wave, step, element + 1), m.buffer + element * size
        if size == 4:
            _store_column(row, int32s(m.owners), count, data, whole, 4)
        else:
            _store_column(row, int32s(m.owners), count, data, whole, size)
    kind = state.WRITE
    if step.flags & codes.VOLATILE and m.checker:
        kind = state.ATOMIC_WRITE
        tick(m, wave)
    act_as_wave(m, wave)
    reach(m, count, whole, step.align, state.POKE if step.flags & codes.UNCHECKED else kind, m.buffer)


@inlined
def _apart(addresses: int, mask: int) -> int:
    """The first lanes of the mask, for as long as their addresses rise: those can go together."""
    row = int64s(addresses)
    together, last = mask & -mask, row[first_lane(mask)]
    while mask != together and row[first_lane(mask ^ together)] > last:
        last = row[first_lane(mask ^ together)]
        together |= (mask ^ together) & -(mask ^ together)
    return together


@subroutine
def atomic(m: Record, wave: Record, step: Record, mask: int) -> bool:
    """Return whether it changed anything."""
    old, new, owners, size = destination(wave, step, 0), source(wave, step, 1), int32s(m.owners), step.size
    has_changed = False
    if m.checker:
        tick(m, wave)
    act_as_wave(m, wave)
    if m.bank_log:
        log_banks(m, _list_addresses(m, wave, step, mask), size)
    while mask:
        together = _apart(wave.registers + int32s(step.reads)[0], mask)
        mask ^= together
        count = _list_addresses(m, wave, step, together)
        reach(m, count, size, step.align, state.UPDATE, m.buffer)
        for at in range(count):
            old[owners[at]] = read(m.buffer + at * size, size)
        run_body(m, wave, step, together)
        for at in range(count):
            write(m.buffer + at * size, size, new[owners[at]])
            has_changed |= read(m.buffer + at * size, size) != old[owners[at]]
        changes = m.changes
        reach(m, count, size, step.align, state.POKE, m.buffer)
        if not has_changed:  # a failed attempt at a lock must not look like progress
            m.changes = changes
    return has_changed
