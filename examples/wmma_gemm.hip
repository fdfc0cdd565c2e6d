// D = A B on RDNA3 or RDNA4, with one wave for each 16x16 tile. A is [m, k] and B is [k, n], both f16.
// All three sizes are multiples of 16.
//
//     wavemu launch gfx1100 wmma_gemm.hip --grid 4,4 --block 32 a.npy b.npy out=d.npy:shape=64x64,format=f32 64 48
#include <hip/hip_runtime.h>

#ifdef __GFX12__
constexpr int HELD = 8;  // of the 16 k. The half-waves take runs of four in turn
__device__ int depth(int half, int slot) { return slot / 4 * 8 + half * 4 + slot % 4; }
__device__ int row(int half, int slot) { return 8 * half + slot; }
#define WMMA __builtin_amdgcn_wmma_f32_16x16x16_f16_w32_gfx12
#else
constexpr int HELD = 16;  // each half-wave has a whole copy
__device__ int depth(int half, int slot) { return slot; }
__device__ int row(int half, int slot) { return 2 * slot + half; }
#define WMMA __builtin_amdgcn_wmma_f32_16x16x16_f16_w32
#endif

using Halves = _Float16 __attribute__((ext_vector_type(HELD)));
using Floats = float __attribute__((ext_vector_type(8)));

extern "C" __global__ void gemm(const _Float16 *a, const _Float16 *b, float *d, int n, int k) {
    const int top = blockIdx.x * 16, left = blockIdx.y * 16, half = threadIdx.x / 16, line = threadIdx.x % 16;
    Floats total = {};
    for (int start = 0; start < k; start += 16) {
        Halves a_part, b_part;
        for (int slot = 0; slot < HELD; slot++) {
            a_part[slot] = a[(top + line) * k + start + depth(half, slot)];
            b_part[slot] = b[(start + depth(half, slot)) * n + left + line];
        }
        total = WMMA(a_part, b_part, total);
    }
    for (int slot = 0; slot < 8; slot++) d[(top + row(half, slot)) * n + left + line] = total[slot];
}
