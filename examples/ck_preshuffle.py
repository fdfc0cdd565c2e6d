"""Composable Kernel's weight-preshuffle block GEMM (block_wp_asmem_breg_creg.hpp, by AMD), on the CPU.

A passes through LDS and a ring of two register tiles. B is shuffled by the host, so that it loads straight into the
instructions' operands. The header holds only the block GEMM: the double-buffered loop around it is our own.
"""

import sys
from dataclasses import dataclass
from itertools import product

import numpy as np

import emu
from emu import workgroup
from emu.workgroup import Pointer, Wave, ck, tile_count

PRELOAD = 2  # tiles of A that are read from LDS ahead of their use
VECTOR = 8  # elements that a lane copies at once


@dataclass(frozen=True, kw_only=True)
class Config:
    block: tuple[int, int, int]  # M, N, K
    waves: tuple[int, int]  # along M and N
    warp_k: int
    transposed_c: bool = False

    def iterations(self, size: int) -> tuple[int, ...]:
        """A wave's steps along M, N and K. Upstream divides without checking."""
        steps = size * self.waves[0], size * self.waves[1], self.warp_k
        given = zip(self.block, steps, "MNK", strict=True)
        return tuple(
            tile_count(whole, step, f"The block's {axis}", "one step of all waves") for whole, step, axis in given
        )


def gemm(
    wave: Wave, config: Config, packing: ck.Preshuffle, n: int, k: int, a: Pointer, b: Pointer, c: Pointer
) -> None:
    warp_gemm, op = packing.warp_gemm(transposed_c=config.transposed_c), packing.op
    block_m, block_n, block_k = config.block
    m_waves, n_waves = config.waves
    size = warp_gemm.size
    m_iters, n_iters, k_iters = config.iterations(size)
    top, left = wave.block_idx.x * block_m, wave.block_idx.y * block_n

    # The arguments are those of tile_distribution_encoding: Rs, Hs, the majors and minors of P, and those of Y.
    a_step = ck.Encoding([n_waves], [[1, m_waves], [1]], [[1, 0]], [[1, 0]], [1, 2], [0, 0]).embed(warp_gemm.a)
    b_tile = packing.flat_encoding(waves=config.waves, n_iters=n_iters, k_iters=k_iters)
    c_waves = ck.Encoding([], [[m_iters, m_waves], [n_iters, n_waves]], [[1, 2]], [[1, 1]], [1, 2], [0, 0])
    a_window, b_window = a_step.offsets(block_k, wave=wave.index), b_tile.offsets(k * size, wave=wave.index)

    buffers = [wave.shared(name, block_m * block_k, op.a.format) for name in ("ping", "pong")]
    steps = list(product(range(k_iters), range(m_iters)))
    depth = min(PRELOAD, len(steps))
    ring = wave.registers((depth, warp_gemm.per_lane), op.a.format)
    totals = wave.registers((m_iters, n_iters, op.c.layout.slots), op.c.format)

    def stage_a(lds: Pointer, start: int) -> None:
        for first in range(0, block_m * block_k, VECTOR * wave.block_dim.x):
            flat = first + VECTOR * wave.thread
            row, column = np.divmod(flat, block_k)
            inside = row < block_m
            vectors = a.load((top + row) * k + start + column, width=VECTOR, mask=inside)
            lds.store(flat, vectors, mask=inside)

    def preload(lds: Pointer, step: int) -> None:
        k_iter, m_iter = steps[step]
        ring[:, step % depth] = lds[m_iter * m_waves * size * block_k + k_iter * config.warp_k + a_window]

    def block_gemm(lds: Pointer, weights: np.ndarray) -> None:
        for step, (k_iter, m_iter) in enumerate(steps):
            for n_iter in range(n_iters):
                at = np.s_[:, m_iter, n_iter]
                totals[at] = warp_gemm(wave, totals[at], ring[:, step % depth], weights[:, n_iter, k_iter])
            if step + depth < len(steps):
                preload(lds, step + depth)
            if (k_iter, m_iter) == (k_iters - 1, max(m_iters - 2, 0)):
                wave.barrier()  # this buffer has been read, and the other written

    totals[...] = 0  # a new C tile is not zeroed
    stage_a(buffers[0], 0)
    wave.barrier()
    for start in range(0, k, block_k):
        for step in range(depth):  # LocalPrefetch
            preload(buffers[0], step)
        if start + block_k < k:
            stage_a(buffers[1], start + block_k)
        block_gemm(buffers[0], b[left * k + start * size + b_window].reshape(wave.lanes, n_iters, k_iters, -1))
        buffers.reverse()
    c[top * n + left + c_waves.embed(warp_gemm.c).offsets(n, wave=wave.index)] = totals.reshape(wave.lanes, -1)


def run(config: Config, packing: ck.Preshuffle, a: np.ndarray, flat_b: np.ndarray, **options) -> np.ndarray:
    """`packing` is what the kernel expects of `flat_b`. Nothing can check that it was shuffled that way."""
    (m, k), n = a.shape, len(flat_b) * packing.op.n
    block_m, block_n, block_k = config.block
    grid = tile_count(m, block_m, "M", "the block tile"), tile_count(n, block_n, "N", "the block tile")
    tile_count(k, block_k, "K", "the block tile")
    config.iterations(packing.op.m)  # refuses a block that the waves do not divide
    c = np.zeros((m, n), packing.op.d.format.dtype)
    arguments = config, packing, n, k, a, flat_b, workgroup.output(c)
    threads = 64 * config.waves[0] * config.waves[1]
    workgroup.launch(gemm, packing.op.target, grid=grid, block=threads, args=arguments, **options)
    return c


CASES = [
    ("gfx942", "v_mfma_f32_16x16x16_f16", Config(block=(64, 64, 64), waves=(2, 2), warp_k=32)),
    ("gfx942", "v_mfma_f32_32x32x8_f16", Config(block=(64, 64, 32), waves=(1, 2), warp_k=16, transposed_c=True)),
    ("gfx950", "v_mfma_f32_16x16x32_f16", Config(block=(16, 64, 32), waves=(1, 4), warp_k=32)),
    ("gfx942", "v_mfma_f32_16x16x32_fp8_fp8", Config(block=(32, 64, 128), waves=(1, 4), warp_k=64)),
    ("gfx942", "v_mfma_f32_16x16x32_fp8_fp8", Config(block=(64, 32, 128), waves=(2, 1), warp_k=128)),
    ("gfx950", "v_mfma_f32_16x16x128_f8f6f4", Config(block=(32, 32, 128), waves=(2, 2), warp_k=128)),
]


def main() -> int:
    rng, failures = np.random.default_rng(0), 0
    for target, name, config in CASES:
        op = emu.instruction(target, name)
        packing = ck.Preshuffle(op, k=config.warp_k)
        a, b = (emu.cast(rng.standard_normal(shape), op.a.format) for shape in ((64, 256), (256, 64)))
        expected = emu.gemm(op, a, b, schedule=packing.warp_gemm().schedule)
        same = run(config, packing, a, packing.shuffle(b.T)).tobytes() == expected.tobytes()
        print(f"{'exact' if same else 'WRONG'}: {target} {name} {config}")
        failures += not same
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
