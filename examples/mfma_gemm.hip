// D = A B on a CDNA GPU, with one wave for each 16x16 tile of a 32x32 block. A is [m, k] and B is [k, n], both f16.
// m and n are multiples of 32, and k of 16. With -DFORGET_BARRIER it has a race.
//
//     wavemu launch MI300X mfma_gemm.hip --grid 2,2 --block 256 a.npy b.npy out=d.npy:shape=64x64,format=f32 64 48
#include <hip/hip_runtime.h>

constexpr int TILE = 32, DEPTH = 16;
using Halves = _Float16 __attribute__((ext_vector_type(4)));
using Floats = float __attribute__((ext_vector_type(4)));

extern "C" __global__ void gemm(const _Float16 *a, const _Float16 *b, float *d, int n, int k) {
    __shared__ _Float16 a_tile[TILE][DEPTH], b_tile[TILE][DEPTH];  // B is kept transposed
    const int top = blockIdx.x * TILE, left = blockIdx.y * TILE;
    const int wave = threadIdx.x / 64, lane = threadIdx.x % 64;
    const int row = wave / 2 * 16, column = wave % 2 * 16, quarter = lane / 16 * 4;
    Floats total = {};
    for (int start = 0; start < k; start += DEPTH) {
        for (int at = threadIdx.x; at < TILE * DEPTH; at += blockDim.x) {
            a_tile[at / DEPTH][at % DEPTH] = a[(top + at / DEPTH) * k + start + at % DEPTH];
            b_tile[at % TILE][at / TILE] = b[(start + at / TILE) * n + left + at % TILE];
        }
        __syncthreads();
        const Halves a_part = *(Halves *)&a_tile[row + lane % 16][quarter];
        const Halves b_part = *(Halves *)&b_tile[column + lane % 16][quarter];
        total = __builtin_amdgcn_mfma_f32_16x16x16f16(a_part, b_part, total, 0, 0, 0);
#ifndef FORGET_BARRIER
        __syncthreads();
#endif
    }
    for (int i = 0; i < 4; i++) d[(top + row + quarter + i) * n + left + column + lane % 16] = total[i];
}
