"""How many passes an access to NVIDIA's shared memory takes. See docs/running/ptx.md."""

import numpy as np

from emu.machine.launching.bank_conflicts import passes_in_groups
from emu.machine.ptx.context import LANES

BANKS, BANK_BYTES = 32, 4
ROW_BYTES = BANKS * BANK_BYTES


def bank_passes(offsets: np.ndarray, size: int, opcode: str) -> tuple[np.ndarray, np.ndarray]:
    """A BankRule. Lanes go in groups of 128 bytes, and a group takes a pass for each word of its busiest bank."""
    if opcode.startswith("ldmatrix"):  # a row takes up 16 bytes, padding and all
        size = 16
    name, *modifiers = opcode.split(".")
    if name in ("atom", "red", "cp"):  # these serve lanes one by one, even those that name the same word
        offsets = np.where(offsets < 0, -1, offsets % ROW_BYTES + np.arange(LANES) * ROW_BYTES)
    group_count = max(1, size // BANK_BYTES)
    passes, least = _in_groups(offsets, size, group_count)
    if "cg" in modifiers and name == "cp":  # it bypasses the pipe in which passes are counted
        return least, least
    if group_count > 1 and name == "ld":
        # A load whose lanes pair up on their addresses takes twice as many lanes at a time.
        pairs_up = _pair_up(offsets, 1) | _pair_up(offsets, 2)
        merged_passes, merged_least = _in_groups(offsets, size, group_count // 2)
        return np.where(pairs_up, merged_passes, passes), np.where(pairs_up, merged_least, least)
    return passes, least


def _in_groups(offsets: np.ndarray, size: int, count: int) -> tuple[np.ndarray, np.ndarray]:
    passes = passes_in_groups(offsets, size, np.arange(LANES).reshape(count, -1), BANKS, BANK_BYTES)
    return passes.sum(axis=1), (passes > 0).sum(axis=1)


def _pair_up(offsets: np.ndarray, distance: int) -> np.ndarray:
    partners = offsets[:, np.arange(LANES) ^ distance]
    return np.asarray(((offsets == partners) | (offsets < 0) | (partners < 0)).all(axis=1))
