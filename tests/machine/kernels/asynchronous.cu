// Kernels that wait for their asynchronous work, unless `bug` is set. `in` counts from 0, and `out` starts as zeros.
#include <cuda.h>
#include <cuda/barrier>
#include <cuda/pipeline>
#include <cooperative_groups.h>
#include <cooperative_groups/memcpy_async.h>
#include <cuda_pipeline_primitives.h>
namespace cg = cooperative_groups;
namespace bulk = cuda::device::experimental;
using Barrier = cuda::barrier<cuda::thread_scope_block>;
#pragma nv_diag_suppress static_var_with_dynamic_init
#define KERNEL(name) extern "C" __global__ void name(int *out, int *in, int bug)
#define T threadIdx.x

KERNEL(two_stages) {
    __shared__ int tiles[2][64];
    for (int k = 0; k <= 4; k++) {
        if (k < 4) __pipeline_memcpy_async(&tiles[k % 2][T], &in[64 * k + T], 4);
        __pipeline_commit();
        if (!k) continue;
        if (bug == 1) __pipeline_wait_prior(2); else __pipeline_wait_prior(1);
        if (bug != 2) __syncthreads();
        out[T] += tiles[(k - 1) % 2][63 - T];
        if (bug != 3) __syncthreads();
    }
}

KERNEL(pipeline) {
    __shared__ int tiles[2][64];
    __shared__ cuda::pipeline_shared_state<cuda::thread_scope_block, 2> stages;
    auto block = cg::this_thread_block();
    auto pipe = cuda::make_pipeline(block, &stages);
    for (int k = 0, fetched = 0; k < 4; k++) {
        for (; fetched < 4 && fetched < k + 2; fetched++) {
            pipe.producer_acquire();
            cuda::memcpy_async(block, tiles[fetched % 2], in + 64 * fetched, 256, pipe);
            pipe.producer_commit();
        }
        if (bug == 1) out[T] += tiles[k % 2][63 - T];
        pipe.consumer_wait();
        if (!bug) out[T] += tiles[k % 2][63 - T];
        pipe.consumer_release();
        if (bug == 2) out[T] += tiles[k % 2][63 - T];
    }
}

KERNEL(group_copy) {
    __shared__ int tile[64];
    auto block = cg::this_thread_block();
    for (int k = 0; k < 4; k++) {
        cg::memcpy_async(block, tile, in + 64 * k, 256);
        if (!bug) cg::wait(block);
        out[T] += tile[63 - T];
        block.sync();
    }
}

KERNEL(barrier_copy) {
    __shared__ alignas(16) int tile[64];
    __shared__ Barrier barrier;
    if (!T) init(&barrier, 64 + (bug == 3)), bulk::fence_proxy_async_shared_cta();
    if (bug != 4) __syncthreads();
    for (int k = 0; k < 4; k++) {
        cuda::memcpy_async(cg::this_thread_block(), tile, in + 64 * k, cuda::aligned_size_t<16>(256), barrier);
        if (bug != 1) barrier.arrive_and_wait();
        out[T] += tile[63 - T];
        if (bug != 2) barrier.arrive_and_wait();
    }
}

KERNEL(bulk_store) {
    __shared__ alignas(16) int tile[64];
    for (int k = 0; k < 4; k++) {
        tile[T] = in[64 * k + T];
        if (bug != 3) bulk::fence_proxy_async_shared_cta();
        if (bug != 2) __syncthreads();
        if (!T) {
            bulk::cp_async_bulk_shared_to_global(out + 64 * k, tile, 256);
            bulk::cp_async_bulk_commit_group();
            if (bug != 1) bulk::cp_async_bulk_wait_group_read<0>();
        }
        __syncthreads();
    }
}

extern "C" __global__ void box_copy(int *out, const __grid_constant__ CUtensorMap map, int bug) {
    __shared__ alignas(128) int tile[64];
    __shared__ Barrier barrier;
    if (!T) init(&barrier, 64), bulk::fence_proxy_async_shared_cta();
    __syncthreads();
    if (!T) bulk::cp_async_bulk_tensor_2d_global_to_shared(tile, &map, 12, 1, barrier);
    auto token = T ? barrier.arrive() : cuda::device::barrier_arrive_tx(barrier, 1, bug == 2 ? 512 : 256);
    if (bug != 1) barrier.wait(cuda::std::move(token));
    out[T] = tile[T];
}

// Ones times ones, with K = 16.
KERNEL(product) {
    __shared__ alignas(128) int ones[512];
    for (int i = T; i < 512; i += 128) ones[i] = 0x3c003c00;
    asm volatile("fence.proxy.async;" ::: "memory");
    if (bug != 1) __syncthreads();
    unsigned long long tile = __cvta_generic_to_shared(ones) >> 4 | 8ull << 16 | 16ull << 32;
    float d[4] = {};
    asm volatile("wgmma.fence.sync.aligned;\n"
                 "wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {%0, %1, %2, %3}, %4, %4, 1, 1, 1, 0, 0;\n"
                 "wgmma.commit_group.sync.aligned;"
                 : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3]) : "l"(tile) : "memory");
    if (bug == 2) out[T] = d[0];
    if (bug == 3) __syncthreads(), ones[T] = 0;
    asm volatile("wgmma.wait_group.sync.aligned 0;" : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3]) :: "memory");
    out[T] = d[0] + d[1] + d[2] + d[3];
}
