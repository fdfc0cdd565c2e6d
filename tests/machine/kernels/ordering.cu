// Kernels that order their threads correctly, unless `bug` is set. `out` and `state` start as zeros.
#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>
#include <cuda/atomic>
namespace cg = cooperative_groups;
#define KERNEL(name) extern "C" __global__ void name(int *out, int *state, int bug)
#define T threadIdx.x
#define B blockIdx.x

KERNEL(exchange) {
    __shared__ int tile[64];
    for (int round = 0; round < 2; round++) {
        tile[T] = T + round;
        if (bug != 1) __syncthreads();
        out[T] += tile[63 - T];
        if (bug != 2) __syncthreads();
    }
}

KERNEL(exchange_in_global) {
    state[T] = T + 1;
    if (!bug) __syncthreads();
    out[T] = state[63 - T];
}

KERNEL(histogram) {
    __shared__ int bins[4];
    if (T < 4) bins[T] = 0;
    if (bug != 1) __syncthreads();
    if (bug == 2) bins[T % 4]++; else atomicAdd(&bins[T % 4], 1);
    if (bug != 3) __syncthreads();
    if (T < 4) { if (bug == 4) out[T] += bins[T]; else atomicAdd(&out[T], bins[T]); }
}

KERNEL(lock) {
    if (T % 32) return;
    if (bug != 1) while (atomicCAS(state, 0, 1)) {}
    __threadfence();
    out[0] += 1;
    if (bug != 2) __threadfence();
    atomicExch(state, 0);
}

KERNEL(lock_for_each_lane) {
    while (atomicCAS(state, 0, 1)) {}
    __threadfence();
    out[0] += 1;
    __threadfence();
    if (!bug) atomicExch(state, 0);
}

KERNEL(lock_in_shared) {
    __shared__ int held, total;
    if (!T) held = total = 0;
    __syncthreads();
    for (bool done = false; !done;)
        if (bug || !atomicCAS_block(&held, 0, 1)) {
            __threadfence_block();
            total += 1;
            __threadfence_block();
            atomicExch_block(&held, 0);
            done = true;
        }
    __syncthreads();
    out[0] = total;
}

// Each workgroup waits for the one after it, so they cannot simply run in order.
KERNEL(flags) {
    volatile int *ready = state;
    if (!T && B + 1 < gridDim.x && bug != 1) while (!ready[B + 1]) {}
    __syncthreads();
    out[B * 64 + T] = 1 + (B + 1 < gridDim.x ? __ldcg(&out[(B + 1) * 64 + T]) : 0);
    if (bug != 2) __syncthreads();
    if (T) return;
    if (bug == 3) __threadfence_block(); else __threadfence();
    if (bug != 4) ready[B] = 1;
}

KERNEL(release_and_acquire) {
    cuda::atomic_ref<int, cuda::thread_scope_device> ready(*state);
    if (T) return;
    if (B == 1) {
        state[1] = 7;
        if (bug == 1) ready.store(1, cuda::memory_order_relaxed); else ready.store(1, cuda::memory_order_release);
    } else {
        if (bug == 2) while (!ready.load(cuda::memory_order_relaxed)) {}
        else while (!ready.load(cuda::memory_order_acquire)) {}
        out[B] = __ldcg(&state[1]);
    }
}

KERNEL(last_workgroup_sums) {
    __shared__ bool is_last;
    if (!T) {
        state[1 + B] = B + 1;
        if (!bug) __threadfence();
        is_last = atomicInc((unsigned *)state, gridDim.x) == gridDim.x - 1;
    }
    __syncthreads();
    if (is_last && T < gridDim.x) atomicAdd(out, __ldcg(&state[1 + T]));
    if (is_last && !T) state[0] = 0;
}

KERNEL(grid_sync) {
    cg::grid_group grid = cg::this_grid();
    for (int round = 1; round <= 2; round++) {
        state[grid.thread_rank()] = round;
        if (bug != 1) grid.sync();
        out[grid.thread_rank()] += __ldcg(&state[grid.size() - 1 - grid.thread_rank()]);
        if (bug != 2) grid.sync();
    }
}

KERNEL(warp_synchronous_sum) {
    __shared__ volatile int sums[64];
    sums[T] = T;
    if (!bug) __syncthreads();
    if (T < 32) for (int step = 32; step; step /= 2) sums[T] += sums[T + step];
    if (!T) out[0] = sums[0];
}

KERNEL(sum_with_syncwarp) {
    __shared__ int sums[64];
    sums[T] = T;
    if (!bug) __syncthreads();
    if (T >= 32) return;
    for (int step = 32; step; step /= 2) {
        int sum = sums[T] + sums[T + step];
        __syncwarp();
        sums[T] = sum;
        __syncwarp();
    }
    if (!T) out[0] = sums[0];
}

KERNEL(tile_sum) {
    auto tile = cg::tiled_partition<8>(cg::this_thread_block());
    int sum = cg::reduce(tile, int(T), cg::plus<int>());
    if (T % 3 == 0) sum += 1000 * cg::reduce(cg::coalesced_threads(), 1, cg::plus<int>());
    out[T] = sum;
}

KERNEL(barriers_in_branches) {
    __shared__ int tile[64];
    if (T % 2) {
        tile[T] = 2 * T;
        asm volatile("barrier.sync 0; // odd" ::: "memory");
        out[T] = tile[63 - T];
    } else {
        tile[T] = 3 * T;
        if (bug) asm volatile("barrier.sync 1;" ::: "memory"); else asm volatile("barrier.sync 0;" ::: "memory");
        out[T] = -tile[63 - T];
    }
}

KERNEL(shuffles_in_branches) {
    int value;
    if (T % 2) asm volatile("shfl.sync.bfly.b32 %0, %1, 1, 31, -1; // odd" : "=r"(value) : "r"(2 * T));
    else if (bug) __syncthreads(), value = 0;
    else asm volatile("shfl.sync.bfly.b32 %0, %1, 1, 31, -1;" : "=r"(value) : "r"(3 * T));
    out[T] = value;
}

KERNEL(votes_in_branches) {
    if (T % 2) out[T] = __ballot_sync(~0u, T % 32 == 1);
    else atomicSub(&out[T], __ballot_sync(~0u, T % 32 <= 10));
}

KERNEL(shuffles_in_halves) {
    if (T % 32 < 16) out[T] = __shfl_xor_sync(0xffff, T, 1);
    else out[T] = -__shfl_xor_sync(0xffff0000, T, 2);
}

KERNEL(producer_and_consumer) {
    __shared__ int tile[32];
    for (int round = 0; round < 3; round++)
        if (T < 32) {
            if (round && bug != 1) asm volatile("bar.sync 2, 64;" ::: "memory");
            tile[T] = round + 1;
            if (bug != 2) asm volatile("bar.arrive 1, 64;" ::: "memory");
        } else {
            asm volatile("bar.sync 1, 64;" ::: "memory");
            out[T - 32] += tile[T - 32];
            if (round < 2) asm volatile("bar.arrive 2, 64;" ::: "memory");
        }
}

KERNEL(__cluster_dims__(2) across_a_cluster) {
    __shared__ int tile[64];
    cg::cluster_group cluster = cg::this_cluster();
    tile[T] = B + 1;
    if (bug != 1) cluster.sync();
    out[B * 64 + T] = cluster.map_shared_rank(tile, cluster.block_rank() ^ 1)[T];
    if (bug != 2) cluster.sync();
}

KERNEL(same_value) { out[0] = bug ? B + 1 : 1; }
