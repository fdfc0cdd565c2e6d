"""An operand's registers are given to the instruction in another order."""

from collections.abc import Iterator
from functools import partial
from itertools import combinations

import numpy as np

from emu import Operand
from emu.errors import listing
from golden.checking.emulation.kernel import Points
from golden.checking.engine.investigation import Focus, Investigation
from golden.checking.engine.proposals import ChangedKernel

MOST_REGISTERS = 8


def propose(case: Investigation, focus: Focus) -> Iterator[ChangedKernel]:
    op = case.kernel.op
    for operand in (op.a, op.b) if op.blocks == 1 and not op.sparse and case.gross[focus.probe].any() else ():
        count = operand.registers
        if 1 < count <= MOST_REGISTERS and 32 % operand.width == 0 and operand.storage.used.all():
            for order in dict.fromkeys(_orders(count)):
                message = f"{operand.name.upper()}'s registers were given in the order {listing(order, 'and')}"
                yield ChangedKernel(
                    kind="permuted", message=message, reads={operand.name: partial(_read, operand, order)}
                )


def _orders(count: int) -> Iterator[tuple[int, ...]]:
    yield tuple(reversed(range(count)))
    for first, second in combinations(range(count), 2):
        yield tuple({first: second, second: first}.get(register, register) for register in range(count))


def _read(operand: Operand, order: tuple[int, ...], item: np.ndarray, row: np.ndarray, column: np.ndarray) -> Points:
    (height, width), packed = operand.shape, 32 // operand.width
    lane, slot = np.moveaxis(operand.sources[0], 2, 0)
    held = operand.storage.table[lane, np.array(order)[slot // packed] * packed + slot % packed][
        row % height, column % width
    ]
    return item, row - row % height + held[..., 1], column - column % width + held[..., 2]
