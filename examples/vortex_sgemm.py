"""A tiled GEMM on Vortex's tensor interface: the early hmma_844 (vx_tensor.h) at 8 and 32 lanes, and Vortex 3.0.

hmma_844 never computed a product upstream, so its arithmetic is this project's own definition. Its loads are upstream's
under the convention "as-written", and at 32 lanes they fetch the wrong columns of B.
"""

import sys
import warnings
from itertools import product

import numpy as np

import emu
from emu import fill_fragment, load_matrix_sync, mma_sync, store_matrix_sync, workgroup
from emu.workgroup import Pointer, Wave, tile_count

EARLY = "vortex-hmma844"


def sgemm(wave: Wave, op: emu.Instruction, convention: str | None, n: int, k: int, a: Pointer, b: Pointer, c: Pointer):
    """Each wave computes one tile of C, from a row-major A and a column-major B."""
    shape = op.m, op.n, op.k
    frag_a = wave.fragment("matrix_a", *shape, op.a.format, "row_major", convention=convention)
    frag_b = wave.fragment("matrix_b", *shape, op.b.format, "col_major", convention=convention)
    frag_c = wave.fragment("accumulator", *shape, op.c.format, "row_major", convention=convention)
    top = op.m * (wave.block_idx.y * wave.block_dim.y + wave.wave_idx.y)
    left = op.n * wave.block_idx.x
    ldm = k * a.dtype.itemsize // 4 if convention == "as-written" else k  # that header counts 32-bit words
    fill_fragment(frag_c, 0)
    for depth in range(0, k, op.k):
        load_matrix_sync(frag_a, a + (top * k + depth), ldm)
        load_matrix_sync(frag_b, b + (left * k + depth), ldm)
        mma_sync(frag_c, frag_a, frag_b, frag_c)
    store_matrix_sync(c + (top * n + left), frag_c, n)


def run(op: emu.Instruction, a: np.ndarray, b: np.ndarray, convention: str | None = None, waves: int = 2) -> np.ndarray:
    (m, k), n = a.shape, b.shape[1]
    grid = tile_count(n, op.n, "N"), tile_count(m, waves * op.m, "M", "a workgroup's rows")
    tile_count(k, op.k, "K")
    c = np.zeros((m, n), op.d.format.dtype)
    arguments = op, convention, n, k, a, b.T, workgroup.output(c)
    workgroup.launch(sgemm, op.target, grid=grid, block=(op.lanes, waves), lanes=op.lanes, args=arguments)
    return c


CASES = [  # target, lanes, format, convention
    (EARLY, 8, "f16", "as-written"),
    (EARLY, 8, "f16", "repaired"),
    (EARLY, 32, "f16", "repaired"),
    *((target, lanes, "f16", None) for target, lanes in product(("vortex-simx", "vortex-tfr"), (4, 8, 16, 32))),
    ("vortex-tfr", 8, "s8", None),
]


def operands(format: str) -> list[np.ndarray]:
    rng = np.random.default_rng(0)
    return [emu.cast(40 * rng.standard_normal(shape), format, saturate=True) for shape in ((32, 64), (64, 32))]


def main() -> int:
    warnings.simplefilter("ignore", emu.AssumedWarning)  # the grade is printed instead
    failures = 0
    for target, lanes, format, convention in CASES:
        op, (a, b) = emu.instruction(target, inputs=format, lanes=lanes), operands(format)
        expected = emu.gemm(op, a, b) if format == "f16" else a.astype(np.int64) @ b.astype(np.int64)
        same = run(op, a, b, convention).astype(expected.dtype).tobytes() == expected.tobytes()
        loads = f", {convention} loads" if convention else ""
        print(f"{'exact' if same else 'WRONG'}: {target}, {lanes} lanes, {format}{loads} ({op.evidence.arithmetic})")
        failures += not same

    op, (a, b) = emu.instruction(EARLY, inputs="f16", lanes=32), operands("f16")
    wrong = run(op, a, b, "as-written") != emu.gemm(op, a, b)
    rows, columns = np.indices(wrong.shape)
    off_diagonal = np.array_equal(wrong, rows // 8 % 2 != columns // 8 % 2)
    where = "each tile's two off-diagonal 8x8 blocks" if off_diagonal else "NOT THE EXPECTED ONES"
    print(f"as written, {EARLY} at 32 lanes gets {wrong.sum()} of {wrong.size} outputs wrong: {where}")
    return int(failures > 0 or not off_diagonal)


if __name__ == "__main__":
    sys.exit(main())
