"""rocWMMA's fused two-GEMM sample, D = sat8(A B) V, on the CPU.

The kernel follows the steps of samples/community/simple_fusion_gemm.cpp (rocWMMA 2.2, by AMD), and so has its faults.
It is right when m, n and k are multiples of 64. Try --k 96 for a race and an overrun, or --m 96 for an early return.
"""

import argparse
import math
import sys
from itertools import product

import numpy as np

import emu
from emu import fill_fragment, load_matrix_sync, mma_sync, store_matrix_sync, workgroup
from emu.workgroup import Pointer, Wave
from emu.workgroup.rocwmma import apply_data_layout, apply_transpose, coop_row_major_2d, cooperative

ROW, COL = "row_major", "col_major"
M, N, K = 16, 16, 32  # one fragment
WAVE_TILE, TILE = 32, 64  # 2x2 fragments for a wave, and 2x2 waves for a workgroup
QUARTERS = list(product(range(2), range(2)))
LDS_BYTES = 2 * 4 * TILE * TILE
BUFFER = 2 * TILE * K  # bytes of a 128x32 column-major matrix: A above, B transposed below


def accumulators(wave: Wave) -> dict[tuple[int, int], emu.Fragment]:
    totals = {quarter: wave.fragment("accumulator", M, N, K, "s32", ROW) for quarter in QUARTERS}
    for total in totals.values():
        fill_fragment(total, 0)
    return totals


def read_lds(wave: Wave, left: Pointer, right: Pointer, ld: int, order: str) -> tuple[list, list]:
    """Two fragments of the left factor, and two of the right one, which is stored transposed."""
    stored = wave.fragment("matrix_a", M, N, K, "s8", order)
    step = M * ld if order == ROW else M
    lefts, rights = [], []
    for i in range(2):
        load_matrix_sync(stored, left + i * step, ld)
        lefts.append(apply_data_layout(stored, ROW))
    for j in range(2):
        load_matrix_sync(stored, right + j * step, ld)
        rights.append(apply_data_layout(apply_transpose(stored), COL))
    return lefts, rights


def multiply(totals: dict, lefts: list, rights: list) -> None:
    for (i, j), total in totals.items():
        mma_sync(total, lefts[i], rights[j], total)


def fused_gemm(wave: Wave, m: int, n: int, k: int, a: Pointer, b: Pointer, v: Pointer, d: Pointer) -> None:
    row, column = WAVE_TILE * wave.wave_idx.x, WAVE_TILE * wave.wave_idx.y  # of this wave, within a tile
    top = TILE * wave.block_idx.x
    share = coop_row_major_2d(wave)
    a_part = cooperative(wave.fragment("matrix_a", TILE, N, K, "s8", ROW), share)
    b_part = cooperative(wave.fragment("matrix_b", M, TILE, K, "s8", COL), share)
    v_part = cooperative(wave.fragment("matrix_b", M, TILE, K, "s8", COL), share)
    lds = wave.shared("lds", LDS_BYTES).view("s8")
    outputs = [accumulators(wave) for _ in range(0, k, TILE)]

    def fetch(left: int, depth: int) -> None:
        load_matrix_sync(a_part, a + (top * k + depth), k)
        load_matrix_sync(b_part, b + (left * k + depth), k)

    def stage(buffer: Pointer) -> None:
        store_matrix_sync(buffer, apply_data_layout(a_part, COL), 2 * TILE)
        store_matrix_sync(buffer + TILE, apply_data_layout(apply_transpose(b_part), COL), 2 * TILE)

    for left in range(0, n, TILE):
        if top + row + WAVE_TILE > m or left + column + WAVE_TILE > n:
            return  # past the edge

        # S = A B, through two buffers that take turns.
        current, following = lds, lds + BUFFER
        fetch(left, 0)
        stage(current)
        totals = accumulators(wave)
        wave.barrier()
        for depth in range(K, k, K):
            factors = read_lds(wave, current + row, current + (TILE + column), 2 * TILE, COL)
            fetch(left, depth)
            multiply(totals, *factors)
            stage(following)
            wave.barrier()
            current, following = following, current
        multiply(totals, *read_lds(wave, current + row, current + (TILE + column), 2 * TILE, COL))

        # Clamp S, and put it where the first buffer was.
        for (i, j), total in totals.items():
            clamped = wave.fragment("accumulator", M, N, K, "s8", ROW)
            clamped.x = np.minimum(np.maximum(total.x, -128), 127).astype(np.int8)
            store_matrix_sync(lds + ((row + M * i) * TILE + column + N * j), clamped, TILE)
        wave.barrier()

        # D += S V, with V transposed behind S.
        v_tile = lds + TILE * TILE
        for index, totals in enumerate(outputs):
            for depth in range(0, TILE, K):
                load_matrix_sync(v_part, v + (index * TILE * n + left + depth), n)
                store_matrix_sync(v_tile, apply_data_layout(apply_transpose(v_part), ROW), TILE)
                wave.barrier()
                multiply(totals, *read_lds(wave, lds + (row * TILE + depth), v_tile + column * TILE, TILE, ROW))
                wave.barrier()

    for index, totals in enumerate(outputs):
        for (i, j), total in totals.items():
            store_matrix_sync(d + ((top + row + M * i) * k + index * TILE + column + N * j), total, k)


def run(a: np.ndarray, b: np.ndarray, v: np.ndarray, target: str = "gfx942", **options) -> np.ndarray:
    """From a [m, k], b [k, n] and v [n, k]. The kernel takes B and V column-major."""
    (m, k), n = a.shape, b.shape[1]
    d = np.zeros((m, k), np.int32)
    arguments = m, n, k, a, b.T, v.T, workgroup.output(d)
    workgroup.launch(fused_gemm, target, grid=math.ceil(m / TILE), block=(128, 2), args=arguments, **options)
    return d


def inputs(m: int, n: int, k: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A and B are small enough that only some of their product is clamped."""
    if min(m, n) < TILE:
        raise emu.Error(f"m is {m} and n is {n}, but the sample needs at least {TILE} of each.")
    for name, size, step in (("m", m, M), ("n", n, N), ("k", k, K)):  # all that the sample's host code asks
        workgroup.tile_count(size, step, name, "the fragment's size")
    rng = np.random.default_rng(0)
    a, b = (rng.integers(-6, 7, shape, np.int8) for shape in ((m, k), (k, n)))
    return a, b, rng.integers(-128, 128, (n, k), np.int8)


def expected(a: np.ndarray, b: np.ndarray, v: np.ndarray) -> np.ndarray:
    return np.clip(a.astype(np.int64) @ b.astype(np.int64), -128, 127) @ v.astype(np.int64)


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in "mnk":
        parser.add_argument(f"--{name}", f"-{name}", type=int, default=128)
    parser.add_argument("--target", default="gfx942")
    options = parser.parse_args(argv)
    try:
        a, b, v = inputs(options.m, options.n, options.k)
        wrong = np.count_nonzero(run(a, b, v, options.target) != expected(a, b, v))
    except emu.Error as problem:
        print(problem, file=sys.stderr)
        return 1 if isinstance(problem, workgroup.KernelError) else 2
    print(f"m={options.m} n={options.n} k={options.k}: no faults, {wrong} outputs differ from NumPy's int64 result")
    return int(wrong > 0)


if __name__ == "__main__":
    sys.exit(main())
