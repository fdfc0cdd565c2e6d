"""Composable Kernel's warp GEMMs and its weight preshuffle. See docs/running/libraries.md."""

from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from typing import Any

import numpy as np

from emu.errors import Error, whole_number
from emu.isa import Instruction
from emu.matmul import Schedule
from emu.values import as_array
from emu.workgroup.grid import tile_count
from emu.workgroup.tile_distribution import Encoding, from_digits, parse_encoding
from emu.workgroup.wave import Wave

__all__ = ["Encoding", "Preshuffle", "WarpGemm", "parse_encoding"]

LANES = 64
ACCESS_BITS = 128  # the most that a lane loads at once
ADJACENT_ROWS = 4  # of an accumulator, in one lane


@dataclass(frozen=True)
class WarpGemm:
    """One wave's product of depth `k`, made of as many of the instruction as that takes (IterateK)."""

    op: Instruction
    _: KW_ONLY
    k: int
    accesses: int = 1  # a lane's k come in this many runs
    transposed_c: bool = False  # the instruction is given B first, so a lane holds adjacent columns

    def __post_init__(self) -> None:
        op = self.op
        if not isinstance(op, Instruction) or op.m not in (16, 32) or op.sparse or op.a_scale or op.is_modified:
            raise Error(f"op is {op!r}, but a warp GEMM needs a plain 16x16 or 32x32 MFMA instruction.")
        if op.c.layout != self._accumulator(transposed=False).layout() or op.a.format.bits < 8:
            raise Error(f"{op!r} is not laid out as a warp GEMM needs: one block, on CDNA, of 8 to 32 bits an input.")
        if self.transposed_c and op.a.format != op.b.format:
            raise Error(
                f"transposed_c exchanges A and B, so they need one format, not {op.a.format} and {op.b.format}."
            )
        tile_count(self.k, op.k, "k", f"the depth of {op.name}")
        tile_count(self.per_lane, self.accesses, "A lane's share of k", "accesses")

    @property
    def size(self) -> int:
        """Rows and columns of C."""
        return self.op.m

    @property
    def per_lane(self) -> int:
        """Elements of A, and of B, in a lane."""
        return self.k * self.size // LANES

    @cached_property
    def a(self) -> Encoding:
        groups = LANES // self.size
        if self.accesses == 1:
            # The lane sets k's group and the row; the slot sets k within the group.
            return from_digits(hs=((self.size,), (groups, self.per_lane)), ps=[[(2, 0), (1, 0)]], ys=[(2, 1)])
        depth = self.accesses, groups, self.per_lane // self.accesses
        return from_digits(hs=((self.size,), depth), ps=[[(2, 1), (1, 0)]], ys=[(2, 0), (2, 2)])

    @property
    def b(self) -> Encoding:
        """Indexed (n, k)."""
        return self.a

    @cached_property
    def c(self) -> Encoding:
        return self._accumulator(self.transposed_c)

    def _accumulator(self, transposed: bool) -> Encoding:
        """One axis is (band, group of lanes, adjacent rows), and the other goes along the lanes of a group."""
        banded = self.size**2 // (ADJACENT_ROWS * LANES), LANES // self.size, ADJACENT_ROWS
        if transposed:
            return from_digits(hs=((self.size,), banded), ps=[[(2, 1), (1, 0)]], ys=[(2, 0), (2, 2)])
        return from_digits(hs=(banded, (self.size,)), ps=[[(1, 1), (2, 0)]], ys=[(1, 0), (1, 2)])

    @cached_property
    def schedule(self) -> Schedule:
        """The order in which it sums k, for `emu.gemm`."""
        # Both are in register order, so they pair the k that an instruction expects with the k that it gets.
        expected = self.op.a.storage.table[..., 2]  # [lanes, slots]
        held = self.a.coordinates[..., 1].reshape(LANES, -1, expected.shape[1])  # [lanes, instructions, slots]
        order = np.empty((held.shape[1], self.op.k), int)
        order[:, expected] = held.swapaxes(0, 1)
        return Schedule(k_order=order.ravel())

    def __call__(self, wave: Wave, c: Any, a: Any, b: Any) -> np.ndarray:
        """c + a b, on thread buffers [lanes, slots]. Each instruction takes the next slice of every lane's a and b."""
        for name, given in (("a", a), ("b", b)):
            if np.shape(given) != (LANES, self.per_lane):
                raise Error(f"{name} has shape {np.shape(given)}, but must be {(LANES, self.per_lane)}: lanes, slots.")
        first, second = (b, a) if self.transposed_c else (a, b)
        slots = self.op.a.storage.slots
        for start in range(0, self.per_lane, slots):
            c = wave.mma(self.op, first[:, start : start + slots], second[:, start : start + slots], c)
        return np.asarray(c)


@dataclass(frozen=True)
class Preshuffle:
    """An order of B in memory in which a wave's contiguous loads are already the operands of a warp GEMM of depth `k`.

    A lane's run of k is cut into pieces of 16 bytes. In older CK (`old=True`) it was left whole.
    """

    op: Instruction
    _: KW_ONLY
    k: int
    old: bool = False

    def __post_init__(self) -> None:
        tile_count(WarpGemm(self.op, k=self.k).per_lane, self.run, "A lane's share of k", "one access")

    @property
    def run(self) -> int:
        """Adjacent k that stay together."""
        per_lane = self.k * self.op.m // LANES
        return per_lane if self.old else min(ACCESS_BITS // self.op.b.format.bits, per_lane)

    def warp_gemm(self, *, transposed_c: bool = False) -> WarpGemm:
        """The one that expects this order."""
        accesses = self.k * self.op.m // LANES // self.run
        return WarpGemm(self.op, k=self.k, accesses=accesses, transposed_c=transposed_c)

    def shuffle(self, weights: Any) -> np.ndarray:
        """From [N, K] to the flat [N / size, K * size]."""
        array, size = _matrix(weights, "weights"), self.op.m
        rows = tile_count(array.shape[0], size, "N", "the warp tile's width")
        tile_count(array.shape[1], self.k, "K", "the warp tile's depth")
        return array.reshape(rows, size, -1, self.run).swapaxes(1, 2).copy().reshape(rows, -1)

    def unshuffle(self, flat: Any) -> np.ndarray:
        """The inverse of `shuffle`."""
        array, size = _matrix(flat, "flat"), self.op.m
        tile_count(array.shape[1], self.k * size, "The length of a flat row", "a warp tile")
        return array.reshape(len(array), -1, size, self.run).swapaxes(1, 2).copy().reshape(len(array) * size, -1)

    def flat_encoding(self, *, waves: tuple[int, int], n_iters: int, k_iters: int) -> Encoding:
        """A block tile of flat B for (M, N) waves. A thread's buffer starts with the axes (n_iters, k_iters)."""
        m_waves, n_waves = (whole_number("A count in waves", count, 1) for count in waves)
        return from_digits(
            rs=(m_waves, 1),
            hs=((n_iters, n_waves, 1, 1), (k_iters, self.warp_gemm().accesses, 1, LANES, self.run)),
            ps=[[(0, 0), (1, 1), (2, 2)], [(0, 1), (1, 2), (2, 3)]],  # the wave, and the lane
            ys=[(1, 0), (2, 0), (1, 3), (2, 1), (2, 4)],
        )


def _matrix(given: Any, name: str) -> np.ndarray:
    array = as_array(given, name)
    if array.ndim != 2 or not array.size:
        raise Error(f"{name} has shape {array.shape}, but must be a matrix that is not empty.")
    return array
