// The parts of CUDA C++ that need more than arithmetic. `out` starts as zeros.
#include <assert.h>
#define KERNEL(name) extern "C" __global__ void name(int *out, int n)
#define T threadIdx.x

__device__ __noinline__ int fibonacci(int n) { return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2); }
KERNEL(recursion) { out[T] = fibonacci(T % n); }

__device__ __noinline__ int depth(int n, int *out) { return n ? depth(n - 1, out) ^ out[n % 4] ^ n : 0; }
KERNEL(deep_recursion) { out[4] = depth(n, out); }

__device__ int twice(int x) { return 2 * x; }
__device__ int square(int x) { return x * x; }
__device__ int (*functions[3])(int) = {twice, square, nullptr};
KERNEL(function_pointers) { out[T] = functions[T % n](T); }

struct Shape { __device__ virtual int area(int side) = 0; };
struct Square : Shape { __device__ int area(int side) override { return side * side; } };
struct Triangle : Shape { __device__ int area(int side) override { return side * side / 2; } };
KERNEL(virtual_calls) { Square a; Triangle b; out[T] = (T % n ? (Shape *)&a : &b)->area(T); }

struct Odd { char a; double b; short c[3]; };
__device__ __noinline__ Odd changed(Odd x, char by) { x.a += by; x.b *= by; x.c[by % 3] = by; return x; }
KERNEL(structures) { Odd x = changed({1, 0.5, {0, 0, 0}}, T); out[T] = x.a + 2 * x.b + x.c[n]; }

KERNEL(switch_table) {
    switch (T % n) {
        case 0: out[T] = 10; break;
        case 1: out[T] = 5;
        case 2: atomicAdd(&out[T], 7); break;
        case 3: out[T] = T * T; break;
        case 4: return;
        case 5: atomicSub(&out[T], 1); break;
        default: out[T] = -T;
    }
}

KERNEL(local_array) {
    int values[16];
    for (int i = 0; i < 16; i++) values[(i + T) % 16] = i;
    out[T] = values[n];
}

KERNEL(prints) {
    if (T < 2) printf("%d|%5.2f|%s|%#x|%lld|%c|%-3u|%e|%%\n", -int(T), 1.5 + T, "hi", 255, 1ll << 40, 'a' + T, n, 1e-3f);
    assert(T < n);
}

KERNEL(traps) { if (T == n) __trap(); out[T] = 1; }
KERNEL(endless) { for (unsigned i = 0; n; i++) out[T] += __brev(i) + *(volatile int *)&out[T]; }
KERNEL(stores_at) { out[T + n] = 1; }
KERNEL(loads_at) { out[T] = out[T + n]; }
KERNEL(loads_vector) { int4 x = *(int4 *)(out + n); if (x.x + x.y + x.z + x.w) out[0] = 1; }
KERNEL(leaves_early) { if (T >= n) return; __syncthreads(); out[T] = 1; }
KERNEL(heap) { int *p = (int *)malloc(n); out[T] = p != nullptr; }

KERNEL(dynamic_shared) {
    extern __shared__ int tile[];
    if (T < n) tile[T] = T;
    __syncthreads();
    out[T] = tile[blockDim.x - 1 - T];
}

__constant__ int table[4] = {1, 2, 3, 4};
__device__ int launches;
namespace tuning { __device__ int offset = 100; }
KERNEL(variables) { out[T] = table[T % n] + tuning::offset; if (!T) launches++; }

struct Span { int count; const int *data; float factor; };
extern "C" __global__ void scales(int *out, Span span) { if (T < span.count) out[T] = span.data[T] * span.factor; }
extern "C" __global__ void gathers(int *out, int **rows) { out[T] = rows[T][0]; }
extern "C" __global__ void numbers(double *out, signed char a, unsigned short b, long long c, float d, double e, bool f) {
    out[0] = a, out[1] = b, out[2] = c, out[3] = d, out[4] = e, out[5] = f;
}
extern "C" __global__ void __launch_bounds__(64) bounded() {}
extern "C" __global__ void divides(float *out) { int i = blockIdx.x * blockDim.x + T; out[i] = 1.f / i; }
KERNEL(tells_time) { out[0] = clock64(); }
KERNEL(waits_a_while) {
    unsigned long long start, now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(start));
    do { __nanosleep(10); asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now)); } while (now - start < n);
    out[T] = 1;
}
KERNEL(hashes) {
    unsigned x = blockIdx.x * blockDim.x + T, at = x;
    for (int i = 0; i < 400; i++) x = x * 2654435761u ^ x >> 13;
    out[at % n] = x;
}
KERNEL(idles) { __shared__ int tile[64]; tile[T] = out[T]; __syncthreads(); if (tile[63 - T]) out[n] = 1; }
