#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cstddef>
#include <cstdint>

#include "base/dtype.h"

// Loads and stores of f16, bf16 and float32 tensors whose type is an argument. The branch is the same for all threads,
// and costs far less than a copy of each kernel for each type would to build.

namespace hotgraph::cuda {

/// N elements that move in accesses of up to 16 bytes, and whose address must be aligned for those.
template <class T, int N>
struct alignas(sizeof(T) * N < 16 ? sizeof(T) * N : 16) Vector {
  T values[N];
};

__device__ __forceinline__ float widen(uint16_t bits, DType dtype) {
  return dtype == DType::F16 ? __half2float(__ushort_as_half(bits)) : __uint_as_float(uint32_t{bits} << 16);
}

__device__ __forceinline__ uint16_t narrow(float value, DType dtype) {
  return dtype == DType::F16 ? __half_as_ushort(__float2half_rn(value))
                             : __bfloat16_as_ushort(__float2bfloat16_rn(value));
}

/// Two 16-bit floats in a word, the first in its low half.
__device__ __forceinline__ float2 widen_pair(uint32_t bits, DType dtype) {
  return {widen(static_cast<uint16_t>(bits), dtype), widen(static_cast<uint16_t>(bits >> 16), dtype)};
}

__device__ __forceinline__ uint32_t narrow_pair(float first, float second, DType dtype) {
  uint32_t bits;
  if (dtype == DType::F16) {
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(bits) : "f"(second), "f"(first));
  } else {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(bits) : "f"(second), "f"(first));
  }
  return bits;
}

__device__ __forceinline__ float load_float(const void* base, DType dtype, int64_t index) {
  if (dtype == DType::F32) return static_cast<const float*>(base)[index];
  return widen(static_cast<const uint16_t*>(base)[index], dtype);
}

__device__ __forceinline__ void store_float(void* base, DType dtype, int64_t index, float value) {
  if (dtype == DType::F32) {
    static_cast<float*>(base)[index] = value;
  } else {
    static_cast<uint16_t*>(base)[index] = narrow(value, dtype);
  }
}

/// Starts to bring an element's line into L1. It counts as a read in the rules of dependent_launch.cuh.
__device__ __forceinline__ void prefetch_line(const void* base, DType dtype, int64_t index) {
  const std::byte* address = static_cast<const std::byte*>(base) + index * (dtype == DType::F32 ? 4 : 2);
  asm volatile("prefetch.global.L1 [%0];" ::"l"(__cvta_generic_to_global(address)) : "memory");
}

/// Reads the N elements from `index` on as one Vector. N is 1, 2, 4 or 8.
template <int N>
__device__ __forceinline__ void load_floats(const void* base, DType dtype, int64_t index, float (&values)[N]) {
  if constexpr (N == 1) {
    values[0] = load_float(base, dtype, index);
  } else if (dtype == DType::F32) {
    const auto vector = *reinterpret_cast<const Vector<float, N>*>(static_cast<const float*>(base) + index);
#pragma unroll
    for (int i = 0; i < N; ++i) values[i] = vector.values[i];
  } else {
    const auto pairs = *reinterpret_cast<const Vector<uint32_t, N / 2>*>(static_cast<const uint16_t*>(base) + index);
#pragma unroll
    for (int i = 0; i < N / 2; ++i) {
      const float2 pair = widen_pair(pairs.values[i], dtype);
      values[2 * i] = pair.x;
      values[2 * i + 1] = pair.y;
    }
  }
}

template <int N>
__device__ __forceinline__ void store_floats(void* base, DType dtype, int64_t index, const float (&values)[N]) {
  if constexpr (N == 1) {
    store_float(base, dtype, index, values[0]);
  } else if (dtype == DType::F32) {
    Vector<float, N> vector;
#pragma unroll
    for (int i = 0; i < N; ++i) vector.values[i] = values[i];
    *reinterpret_cast<Vector<float, N>*>(static_cast<float*>(base) + index) = vector;
  } else {
    Vector<uint32_t, N / 2> pairs;
#pragma unroll
    for (int i = 0; i < N / 2; ++i) pairs.values[i] = narrow_pair(values[2 * i], values[2 * i + 1], dtype);
    *reinterpret_cast<Vector<uint32_t, N / 2>*>(static_cast<uint16_t*>(base) + index) = pairs;
  }
}

}  // namespace hotgraph::cuda
