"""How many passes an access to LDS takes, where AMD has published that. See docs/running/amdgpu.md."""

from functools import partial
from typing import NamedTuple

import numpy as np

from emu.machine.bytecode.kernel import BankRule
from emu.machine.launching.bank_conflicts import passes_in_groups

BANK_BYTES, QUAD = 4, 4


class LdsBanks(NamedTuple):
    """Lanes are served in phases, as many neighbours at a time as the banks could serve with no conflict."""

    lanes: int
    banks: int
    wide_reads: tuple[tuple[int, ...], ...]  # but a read of 16 bytes groups these quads of each 32 lanes
    opcodes: tuple[str, ...] = ("load",)  # that the rule is published for


_CROSSED = ((0, 5), (1, 4), (2, 7), (3, 6))
PUBLISHED = {
    "gfx942": LdsBanks(lanes=64, banks=32, wide_reads=_CROSSED, opcodes=("load", "store")),
    "gfx950": LdsBanks(lanes=64, banks=64, wide_reads=((0, 3, 5, 6), (1, 2, 4, 7))),
    "gfx1100": LdsBanks(lanes=32, banks=32, wide_reads=_CROSSED),
    "gfx1201": LdsBanks(lanes=32, banks=32, wide_reads=((0, 1), (2, 3), (4, 5), (6, 7))),
}


def bank_rule(target: str, lanes: int) -> BankRule | None:
    rule = PUBLISHED.get(target)
    return partial(_passes, rule) if rule and rule.lanes == lanes else None


def _passes(rule: LdsBanks, offsets: np.ndarray, size: int, opcode: str) -> tuple[np.ndarray, np.ndarray]:
    if opcode not in rule.opcodes or size not in (1, 2, 4, 8, 16):
        return np.ones(len(offsets), int), np.ones(len(offsets), int)
    groups = np.arange(rule.lanes).reshape(-1, rule.banks // max(1, size // BANK_BYTES))
    if (opcode, size) == ("load", 16):
        quads = np.arange(rule.lanes).reshape(-1, 8, QUAD)
        groups = quads[:, np.array(rule.wide_reads)].reshape(groups.shape)
    passes = passes_in_groups(offsets, size, groups, rule.banks, BANK_BYTES)
    return passes.sum(axis=1), (passes > 0).sum(axis=1)
