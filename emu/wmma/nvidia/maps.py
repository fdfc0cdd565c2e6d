"""Lane maps of NVIDIA's mma.sync and wgmma."""

from typing import Any

import numpy as np

from emu.evidence import Evidence
from emu.formats import Format
from emu.layout import Layout


def lanes_of(m: int) -> int:
    return 128 if m == 64 else 32


def a_map(slot_bits: int, m: int, k: int, evidence: Evidence) -> Layout:
    packed, halves = max(32 // slot_bits, 1), 1 if m == 8 else 2

    def formula(lane: np.ndarray, slot: np.ndarray) -> tuple[Any, ...]:
        word = slot // packed
        row = 16 * (lane // 32) + lane % 32 // 4 + 8 * (word % halves)
        return row, packed * (4 * (word // halves) + lane % 4) + slot % packed

    return Layout.from_formula(lanes_of(m), m * k // lanes_of(m), formula, evidence)


def b_map(slot_bits: int, k: int, evidence: Evidence) -> Layout:
    packed = max(32 // slot_bits, 1)
    return Layout.from_formula(
        32, k // 4, lambda lane, slot: (packed * (4 * (slot // packed) + lane % 4) + slot % packed, lane // 4), evidence
    )


def a_scale_map(count: int, byte_id: int, thread_id: int, evidence: Evidence) -> Layout:
    """Of each four lanes, one pair is read: the first for row g, and the second for row g + 8."""

    def formula(lane: np.ndarray, byte: np.ndarray) -> tuple[Any, ...]:
        is_read = (lane % 4 // 2 == thread_id) & (byte // count == byte_id // count)
        return np.where(is_read, lane // 4 + 8 * (lane % 2), -1), byte % count

    return Layout.from_formula(32, 4, formula, evidence)


def b_scale_map(count: int, byte_id: int, thread_id: int, evidence: Evidence) -> Layout:
    """Of each four lanes, one is read."""

    def formula(lane: np.ndarray, byte: np.ndarray) -> tuple[Any, ...]:
        is_read = (lane % 4 == thread_id) & (byte // count == byte_id // count)
        return byte % count, np.where(is_read, lane // 4, -1)

    return Layout.from_formula(32, 4, formula, evidence)


def b_in_memory(n: int, k: int, evidence: Evidence) -> Layout:
    """wgmma's B: one row of words for each column, along k."""
    return Layout.from_formula(n, k, lambda column, depth: (depth, column), evidence)


def accumulator_map(m: int, n: int, evidence: Evidence) -> Layout:
    def formula(lane: np.ndarray, slot: np.ndarray) -> tuple[Any, ...]:
        return 16 * (lane // 32) + lane % 32 // 4 + 8 * (slot // 2 % 2), 8 * (slot // 4) + 2 * (lane % 4) + slot % 2

    return Layout.from_formula(lanes_of(m), m * n // lanes_of(m), formula, evidence)


def quad_pair_maps(accumulator: Format, evidence: Evidence) -> tuple[Layout, Layout, Layout]:
    """A, B and the accumulator of m8n8k4 f16, which is four independent blocks."""
    by_row = "r0 r1 b0 b1 r2"
    lane, slot = (by_row, "c0 c1 c2") if accumulator.bits == 16 else ("r0 c1 b0 b1 r2", "c0 r1 c2")
    return (
        Layout.from_bits(lane=by_row, slot="c0 c1", evidence=evidence),
        Layout.from_bits(lane="c0 c1 b0 b1 c2", slot="r0 r1", evidence=evidence),
        Layout.from_bits(lane=lane, slot=slot, evidence=evidence),
    )
