// HIP's half, as the compiler's own type. See hip_runtime.h.
#pragma once
#include <hip/hip_runtime.h>

using __half = _Float16;
using half = __half;
WAVEMU_INLINE half __float2half(float x) { return x; }
WAVEMU_INLINE float __half2float(half x) { return x; }
