"""An operand's registers are given to the instruction in another order."""

from collections.abc import Iterator
from functools import partial
from itertools import combinations

import numpy as np

from emu import Operand
from emu.errors import listing
from golden.checking.emulation.kernel import Points
from golden.checking.engine.focus import Focus
from golden.checking.engine.investigation import Investigation
from golden.checking.engine.proposals import ChangedKernel

MOST_REGISTERS = 8


def propose(case: Investigation, focus: Focus) -> Iterator[ChangedKernel]:
    op = case.kernel.op
    if op.blocks > 1 or op.sparse or not case.gross[focus.probe].any():
        return
    for operand in filter(_has_whole_registers, (op.a, op.b)):
        for order in dict.fromkeys(_orders(operand.registers)):
            message = f"{operand.name.upper()}'s registers were given in the order {listing(order, 'and')}"
            yield ChangedKernel(kind="permuted", message=message, reads={operand.name: partial(_read, operand, order)})


def _has_whole_registers(operand: Operand) -> bool:
    """A few, all full, with no element that lies across two."""
    return 1 < operand.registers <= MOST_REGISTERS and 32 % operand.width == 0 and bool(operand.storage.used.all())


def _orders(count: int) -> Iterator[tuple[int, ...]]:
    """Backwards, and with any two exchanged."""
    yield tuple(reversed(range(count)))
    for first, second in combinations(range(count), 2):
        yield tuple({first: second, second: first}.get(register, register) for register in range(count))


def _read(operand: Operand, order: tuple[int, ...], item: np.ndarray, row: np.ndarray, column: np.ndarray) -> Points:
    (height, width), packed = operand.shape, 32 // operand.width
    lane, slot = np.moveaxis(operand.sources[0], 2, 0)
    register, place = np.divmod(slot, packed)
    given_slot = np.array(order)[register] * packed + place
    held = operand.storage.table[lane, given_slot][row % height, column % width]  # (block, row, column)
    return item, row - row % height + held[..., 1], column - column % width + held[..., 2]
