// The common part of HIP's device language, for a clang that has no ROCm beside it. See docs/running/amdgpu.md.
#pragma once
#include <stddef.h>
#include <stdint.h>

#define __global__ __attribute__((global))
#define __device__ __attribute__((device))
#define __host__ __attribute__((host))
#define __shared__ __attribute__((shared))
#define __constant__ __attribute__((constant))
#define __forceinline__ inline __attribute__((always_inline))
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __launch_bounds__(threads, ...) __attribute__((amdgpu_flat_work_group_size(1, threads)))
#define WAVEMU_INLINE static __device__ __forceinline__ __attribute__((nodebug))

extern "C" __device__ int printf(const char *, ...);
extern "C" __device__ void __assert_fail(const char *, const char *, unsigned, const char *);
#ifndef NDEBUG
#define assert(condition) ((condition) ? (void)0 : __assert_fail(#condition, __FILE__, __LINE__, __func__))
#else
#define assert(condition) ((void)0)
#endif

// Vectors, such as float4.
#define WAVEMU_VECTORS(name, T)                                                          \
    struct alignas(2 * sizeof(T)) name##2 { T x, y; };                                   \
    struct name##3 { T x, y, z; };                                                       \
    struct alignas(4 * sizeof(T)) name##4 { T x, y, z, w; };                             \
    WAVEMU_INLINE name##2 make_##name##2(T x, T y) { return {x, y}; }                    \
    WAVEMU_INLINE name##3 make_##name##3(T x, T y, T z) { return {x, y, z}; }            \
    WAVEMU_INLINE name##4 make_##name##4(T x, T y, T z, T w) { return {x, y, z, w}; }
WAVEMU_VECTORS(char, signed char)
WAVEMU_VECTORS(uchar, unsigned char)
WAVEMU_VECTORS(short, short)
WAVEMU_VECTORS(ushort, unsigned short)
WAVEMU_VECTORS(int, int)
WAVEMU_VECTORS(uint, unsigned)
WAVEMU_VECTORS(float, float)
WAVEMU_VECTORS(double, double)
using dim3 = uint3;

// A thread's place.
#define WAVEMU_AXES(name, builtin) \
    WAVEMU_INLINE dim3 name() { return {unsigned(builtin##_x()), unsigned(builtin##_y()), unsigned(builtin##_z())}; }
WAVEMU_AXES(wavemu_thread, __builtin_amdgcn_workitem_id)
WAVEMU_AXES(wavemu_group, __builtin_amdgcn_workgroup_id)
WAVEMU_AXES(wavemu_block, __builtin_amdgcn_workgroup_size)
WAVEMU_INLINE dim3 wavemu_grid() { return *(const dim3 *)__builtin_amdgcn_implicitarg_ptr(); }
#define threadIdx wavemu_thread()
#define blockIdx wavemu_group()
#define blockDim wavemu_block()
#define gridDim wavemu_grid()
#define warpSize int(__builtin_amdgcn_wavefrontsize())
WAVEMU_INLINE int __lane_id() { return __builtin_amdgcn_mbcnt_hi(~0u, __builtin_amdgcn_mbcnt_lo(~0u, 0)); }

// Barriers and fences.
WAVEMU_INLINE void __syncthreads() {
    __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
    __builtin_amdgcn_s_barrier();
    __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");
}
WAVEMU_INLINE void __threadfence_block() { __builtin_amdgcn_fence(__ATOMIC_SEQ_CST, "workgroup"); }
WAVEMU_INLINE void __threadfence() { __builtin_amdgcn_fence(__ATOMIC_SEQ_CST, "agent"); }
WAVEMU_INLINE void __threadfence_system() { __builtin_amdgcn_fence(__ATOMIC_SEQ_CST, ""); }

// Between lanes. A shuffle that would leave its `width` lanes gives a lane its own value.
WAVEMU_INLINE unsigned long long __ballot(int vote) { return __builtin_amdgcn_ballot_w64(vote); }
WAVEMU_INLINE int __any(int vote) { return __ballot(vote) != 0; }
WAVEMU_INLINE int __all(int vote) { return __ballot(!vote) == 0; }
template <class T> WAVEMU_INLINE T wavemu_from_lane(T value, int lane) {
    int words[(sizeof(T) + 3) / 4] = {};
    __builtin_memcpy(words, &value, sizeof(T));
    for (int &word : words) word = __builtin_amdgcn_ds_bpermute(4 * lane, word);
    __builtin_memcpy(&value, words, sizeof(T));
    return value;
}
template <class T> WAVEMU_INLINE T __shfl(T value, int lane, int width = warpSize) {
    return wavemu_from_lane(value, (__lane_id() & -width) + (lane & (width - 1)));
}
template <class T> WAVEMU_INLINE T __shfl_up(T value, unsigned distance, int width = warpSize) {
    return wavemu_from_lane(value, __lane_id() - (__lane_id() % width >= int(distance) ? distance : 0));
}
template <class T> WAVEMU_INLINE T __shfl_down(T value, unsigned distance, int width = warpSize) {
    return wavemu_from_lane(value, __lane_id() + (__lane_id() % width + int(distance) < width ? distance : 0));
}
template <class T> WAVEMU_INLINE T __shfl_xor(T value, int mask, int width = warpSize) {
    int other = __lane_id() ^ mask;
    return wavemu_from_lane(value, other < (__lane_id() & -width) + width ? other : __lane_id());
}

// Atomics, which are relaxed.
#define WAVEMU_ATOMIC(name, builtin)                                                           \
    template <class T, class U> WAVEMU_INLINE T name(T *address, U value) {                    \
        return builtin(address, T(value), __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_AGENT);         \
    }
WAVEMU_ATOMIC(atomicAdd, __hip_atomic_fetch_add)
WAVEMU_ATOMIC(atomicMin, __hip_atomic_fetch_min)
WAVEMU_ATOMIC(atomicMax, __hip_atomic_fetch_max)
WAVEMU_ATOMIC(atomicAnd, __hip_atomic_fetch_and)
WAVEMU_ATOMIC(atomicOr, __hip_atomic_fetch_or)
WAVEMU_ATOMIC(atomicXor, __hip_atomic_fetch_xor)
WAVEMU_ATOMIC(atomicExch, __hip_atomic_exchange)
template <class T, class U> WAVEMU_INLINE T atomicSub(T *address, U value) { return atomicAdd(address, -T(value)); }
template <class T, class U, class V> WAVEMU_INLINE T atomicCAS(T *address, U expected, V value) {
    T old = expected;
    __hip_atomic_compare_exchange_strong(
        address, &old, T(value), __ATOMIC_RELAXED, __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_AGENT);
    return old;
}

// The functions that the compiler has built in. The others are in ROCm's device libraries.
#define WAVEMU_EXACT(name)                                                                             \
    template <class... T> WAVEMU_INLINE float name##f(T... x) { return __builtin_##name##f(x...); }    \
    template <class... T> WAVEMU_INLINE auto name(T... x) -> decltype((x + ... + 0.0f)) {              \
        if constexpr (sizeof((x + ... + 0.0f)) == sizeof(float)) return __builtin_##name##f(x...);     \
        else return __builtin_##name(x...);                                                            \
    }
WAVEMU_EXACT(fabs) WAVEMU_EXACT(fmin) WAVEMU_EXACT(fmax) WAVEMU_EXACT(fma) WAVEMU_EXACT(sqrt) WAVEMU_EXACT(copysign)
WAVEMU_EXACT(floor) WAVEMU_EXACT(ceil) WAVEMU_EXACT(trunc) WAVEMU_EXACT(rint) WAVEMU_EXACT(round)
#define WAVEMU_APPROXIMATE(name)                                               \
    WAVEMU_INLINE float name(float x) { return __builtin_##name(x); }          \
    WAVEMU_INLINE float __##name(float x) { return __builtin_##name(x); }
WAVEMU_APPROXIMATE(expf) WAVEMU_APPROXIMATE(exp2f) WAVEMU_APPROXIMATE(logf) WAVEMU_APPROXIMATE(log2f)
WAVEMU_APPROXIMATE(sinf) WAVEMU_APPROXIMATE(cosf)
WAVEMU_INLINE float rsqrtf(float x) { return __builtin_amdgcn_rsqf(x); }
template <class T, class U> WAVEMU_INLINE auto min(T a, U b) { return b < a || a != a ? b : a; }
template <class T, class U> WAVEMU_INLINE auto max(T a, U b) { return a < b || a != a ? b : a; }
WAVEMU_INLINE int __popc(unsigned x) { return __builtin_popcount(x); }
WAVEMU_INLINE int __popcll(unsigned long long x) { return __builtin_popcountll(x); }
WAVEMU_INLINE int __clz(int x) { return x ? __builtin_clz(x) : 32; }
WAVEMU_INLINE int __ffs(int x) { return __builtin_ffs(x); }
WAVEMU_INLINE int __ffsll(long long x) { return __builtin_ffsll(x); }
WAVEMU_INLINE int __float_as_int(float x) { return __builtin_bit_cast(int, x); }
WAVEMU_INLINE unsigned __float_as_uint(float x) { return __builtin_bit_cast(unsigned, x); }
WAVEMU_INLINE float __int_as_float(int x) { return __builtin_bit_cast(float, x); }
WAVEMU_INLINE float __uint_as_float(unsigned x) { return __builtin_bit_cast(float, x); }
#ifndef INFINITY
#define INFINITY __builtin_inff()
#endif
