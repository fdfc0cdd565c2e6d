"""The Triton kernels of the study: a configurable GEMM, and one with planted bugs."""

import triton
import triton.language as tl


@triton.jit
def load_tile(matrix, rows, columns, height, width, row_stride, column_stride):
    inside = (rows[:, None] < height) & (columns[None, :] < width)
    return tl.load(matrix + rows[:, None] * row_stride + columns[None, :] * column_stride, mask=inside, other=0.0)


@triton.jit
def store_tile(matrix, tile, rows, columns, height, width):
    inside = (rows[:, None] < height) & (columns[None, :] < width)
    tl.store(matrix + rows[:, None] * width + columns[None, :], tile.to(matrix.dtype.element_ty), mask=inside)


@triton.jit
def gemm(
    a, b, d, scale_a, scale_b, bias, M, N, K,
    BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr,
    SUM: tl.constexpr, SPLIT: tl.constexpr, INTERLEAVED: tl.constexpr, IMPRECISE: tl.constexpr,
):  # fmt: skip
    """With SPLIT above 1, d is [SPLIT, M, N] and `add_parts` finishes the job."""
    rows, columns = tl.program_id(0) * BM + tl.arange(0, BM), tl.program_id(1) * BN + tl.arange(0, BN)
    part, steps = tl.program_id(2), tl.cdiv(K, BK * SPLIT)
    total = tl.zeros((BM, BN), SUM)
    for step in range(steps):
        ks = (step * SPLIT + part if INTERLEAVED else part * steps + step) * BK + tl.arange(0, BK)
        a_tile, b_tile = load_tile(a, rows, ks, M, K, K, 1), load_tile(b, ks, columns, K, N, N, 1)
        total = tl.dot(a_tile, b_tile, total, max_num_imprecise_acc=IMPRECISE, out_dtype=SUM)
    if scale_a is not None:
        total = total * tl.load(scale_a + rows, rows < M)[:, None] * tl.load(scale_b + columns, columns < N)[None, :]
    if bias is not None:
        total = total + tl.load(bias + columns, columns < N)[None, :]
    store_tile(d + part * M * N, total, rows, columns, M, N)


@triton.jit
def add_parts(parts, d, size, SPLIT: tl.constexpr, BLOCK: tl.constexpr):
    places = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    total = tl.load(parts + places, places < size)
    for part in tl.static_range(1, SPLIT):
        total += tl.load(parts + part * size + places, places < size)
    tl.store(d + places, total.to(d.dtype.element_ty), places < size)


@triton.jit
def faulty_gemm(a, b, d, M, N, K, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr, FAULT: tl.constexpr):
    """Each program works along one row of tiles."""
    rows = tl.program_id(0) * BM + tl.arange(0, BM)
    total = tl.zeros((BM, BN), tl.float32)
    for first in range(0, N, BN):
        columns = first + tl.arange(0, BN)
        if FAULT != "sum_not_reset":
            total = tl.zeros((BM, BN), tl.float32)
        for step in range(K // BK if FAULT == "ragged_tail_dropped" else tl.cdiv(K, BK)):
            ks = step * BK + tl.arange(0, BK)
            if FAULT == "b_strides_swapped":
                b_tile = load_tile(b, ks, columns, K, N, 1, K)
            else:
                b_tile = load_tile(b, ks, columns, K, N, N, 1)
            total = tl.dot(load_tile(a, rows, ks, M, K, K, 1), b_tile, total)
            if FAULT == "sum_kept_in_f16":
                total = total.to(tl.float16).to(tl.float32)
        store_tile(d, total, rows, columns, M, N)
