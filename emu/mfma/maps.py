"""Lane maps of MFMA and SMFMAC. M = N = `size` throughout, and a wave has 64 lanes."""

from typing import Any

import numpy as np

from emu.evidence import Evidence
from emu.layout import Layout

LANES = 64
CALCULATOR = Evidence("documented", "equals every entry of the tables of AMD's Matrix Instruction Calculator 1.3.2")
GUIDE = Evidence(
    "documented", "AMD's CDNA4 ISA guide, chapter 7, and the source of AMD's rocjitsu; no table to compare with"
)


def factor(side: str, size: int, k: int, blocks: int, evidence: Evidence, halves: int = 1) -> Layout:
    """A or B. With two halves, a lane has one run of k from each half of K."""
    slots = k * size * blocks // LANES
    run = slots // halves

    def formula(lane: np.ndarray, slot: np.ndarray) -> tuple[Any, ...]:
        depth = k // halves * (slot // run) + run * (lane // (size * blocks)) + slot % run
        return lane // size % blocks, *((lane % size, depth) if side == "a" else (depth, lane % size))

    return Layout.from_formula(LANES, slots, formula, evidence)


def accumulator(size: int, blocks: int, is_f64: bool, evidence: Evidence) -> Layout:
    height = 1 if is_f64 else 4  # adjacent rows in a lane

    def formula(lane: np.ndarray, slot: np.ndarray) -> tuple[Any, ...]:
        if is_f64 and blocks > 1:
            return lane // 4 % 4, lane // 16, lane % 4
        block, band = np.divmod(slot // height * (LANES // size) + lane // size, size // height)
        return block, height * band + slot % height, lane % size

    return Layout.from_formula(LANES, size * size * blocks // LANES, formula, evidence)


def shifted(layout: Layout, slots: int, by: int) -> Layout:
    """The same elements, `by` slots further up in a register of `slots` slots."""

    def formula(lane: np.ndarray, slot: np.ndarray) -> tuple[Any, ...]:
        inside = (slot >= by) & (slot < by + layout.slots)
        table = np.where(inside[..., None], layout.table[lane, np.clip(slot - by, 0, layout.slots - 1)], -1)
        return tuple(np.moveaxis(table, 2, 0))

    return Layout.from_formula(layout.lanes, slots, formula, layout.evidence)


def scale(side: str, size: int, byte: int = 0) -> Layout:
    """One byte of a register: lane l scales row (or column) l % size, for block l // size of k."""

    def formula(lane: np.ndarray, slot: np.ndarray) -> tuple[Any, ...]:
        line, block = np.where(slot == byte, lane % size, -1), lane // size
        return (line, block) if side == "a" else (block, line)

    return Layout.from_formula(LANES, 4, formula, GUIDE)
