"""The kernel that BitBLAS's MFMA schedule (bitblas/gpu/matmul_mfma.py, by Microsoft) describes, on the CPU.

Upstream's 8-bit path names intrinsics that it never registers, so s8 here is the same schedule with the index maps
that the target's instruction needs. Likewise A's tile shape goes with A, where upstream passes B's.
"""

import sys
from dataclasses import dataclass
from itertools import product

import numpy as np

import emu
from emu import workgroup
from emu.workgroup import Pointer, Wave, bitblas, tile_count

SIZE, VECTOR = 16, 8  # rows and columns of the instruction; elements that a lane copies at once


@dataclass(frozen=True, kw_only=True)
class Config:
    block: tuple[int, int]
    warp: tuple[int, int]
    rstep: int  # instructions along one k tile: upstream multiplies it by their depth
    trans_b: bool = False  # B is stored [N, K]
    pretiled: bool = False  # inter_transform: B is stored as the instruction's tiles


def fetch(wave: Wave, shared: Pointer, source: Pointer, rows: int, columns: int, stride: int) -> None:
    """Copy a tile, with its flat index split as (step, z, y, lane, 8)."""
    threads = wave.block_dim.x * wave.block_dim.y * wave.block_dim.z
    for start in range(0, rows * columns, threads * VECTOR):
        flat = start + VECTOR * wave.thread
        inside = flat < rows * columns
        vectors = source.load(flat // columns * stride + flat % columns, width=VECTOR, mask=inside)
        shared.store(flat, vectors, mask=inside)


def matmul(wave: Wave, op: emu.Instruction, config: Config, n: int, k: int, a: Pointer, b: Pointer, c: Pointer) -> None:
    block_m, block_n = config.block
    block_k = config.rstep * op.k
    rows, columns = (size // SIZE for size in config.warp)  # instruction tiles in this wave
    top, left = wave.block_idx.y * block_m, wave.block_idx.x * block_n
    first_row, first_column = wave.wave_idx.z * rows, wave.wave_idx.y * columns
    a_map, c_map = bitblas.index_map(op, "a"), bitblas.index_map(op, "c")
    b_map = bitblas.index_map(op, "b", transposed=config.trans_b)

    def as_stored(along_k: int, along_n: int) -> tuple[int, int]:
        return (along_n, along_k) if config.trans_b else (along_k, along_n)

    b_rows, b_columns = as_stored(block_k, block_n)
    _, b_stride = as_stored(k, n)
    band = b_map.shape[0] if config.pretiled else 1  # rows of B that lie together in memory
    a_shared = wave.shared("A_shared", block_m * block_k, op.a.format)
    b_shared = wave.shared("B_shared", block_k * block_n, op.b.format)
    c_warp = wave.registers((rows, columns, c_map.slots), op.c.format)
    c_warp[...] = 0
    steps = list(product(range(rows), range(columns), range(config.rstep)))
    if config.trans_b:
        steps.sort(key=lambda step: step[2])  # k outermost

    for depth in range(0, k, block_k):
        b_top, b_left = as_stored(depth, left)
        wave.barrier()
        fetch(wave, a_shared, a + (top * k + depth), block_m, block_k, k)
        fetch(wave, b_shared, b + (b_top * b_stride + b_left * band), b_rows // band, b_columns * band, b_stride * band)
        wave.barrier()
        for i, j, step in steps:
            b_tile = as_stored(step, first_column + j)
            a_warp = a_shared[a_map.offsets(first_row + i, step, block_k)]
            b_warp = b_shared[b_map.offsets(*b_tile, b_columns, inter_transform=config.pretiled)]
            c_warp[:, i, j] = wave.mma(op, a_warp, b_warp, c_warp[:, i, j])

    for i, j in product(range(rows), range(columns)):
        c[top * n + left + c_map.offsets(first_row + i, first_column + j, n)] = c_warp[:, i, j]


def run(op: emu.Instruction, config: Config, a: np.ndarray, b: np.ndarray, **options) -> np.ndarray:
    (m, k), n = a.shape, b.shape[1]
    grid = tile_count(n, config.block[1], "N", "the block tile"), tile_count(m, config.block[0], "M", "the block tile")
    tile_count(k, config.rstep * op.k, "K", "the k tile")
    for size in config.warp:
        tile_count(size, SIZE, "The warp tile", "the instruction")
    z = tile_count(config.block[0], config.warp[0], "The block tile", "the warp tile")  # waves along M
    y = tile_count(config.block[1], config.warp[1], "The block tile", "the warp tile")  # and along N
    weights = b.T if config.trans_b else b
    if config.pretiled:
        weights = bitblas.pretile(weights, bitblas.index_map(op, "b", transposed=config.trans_b).shape)
    c = np.zeros((m, n), op.d.format.dtype)
    arguments = op, config, n, k, a, weights, workgroup.output(c)
    workgroup.launch(matmul, op.target, grid=grid, block=(64, y, z), args=arguments, **options)
    return c


CONFIGS = [
    Config(block=(32, 32), warp=(16, 16), rstep=1),
    Config(block=(64, 32), warp=(32, 16), rstep=2, trans_b=True),
    Config(block=(32, 64), warp=(32, 32), rstep=4, pretiled=True),
    Config(block=(64, 64), warp=(16, 32), rstep=2, trans_b=True, pretiled=True),
]


def main() -> int:
    rng, failures = np.random.default_rng(0), 0
    for target, format in (("gfx90a", "f16"), ("gfx942", "f16"), ("gfx90a", "s8"), ("gfx942", "s8")):
        op = emu.instruction(target, inputs=format)
        a, b = (emu.cast(40 * rng.standard_normal(shape), format, saturate=True) for shape in ((64, 128), (128, 64)))
        # Each output takes its k in ascending order, which is the default schedule.
        expected = emu.gemm(op, a, b) if format == "f16" else a.astype(np.int64) @ b.astype(np.int64)
        for config in CONFIGS:
            c = run(op, config, a, b)
            same = c.astype(expected.dtype).tobytes() == expected.tobytes()
            print(f"{'exact' if same else 'WRONG'}: {target} {format} {config}")
            failures += not same
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
