#pragma once

#include "kernels/floats.cuh"
#include "kernels/indexing.cuh"
#include "kernels/result_rows.h"

namespace hotgraph::cuda {

// An element's index in the result is the sum of these two.

template <class Index = int64_t>
__device__ __forceinline__ Index row_offset(const ResultRows& rows, uint32_t row) {
  return row * static_cast<Index>(rows.pitch) + divide(row, rows.width) * static_cast<Index>(rows.line_gap);
}

template <class Index = int64_t>
__device__ __forceinline__ Index column_offset(const ResultRows& rows, uint32_t column) {
  const uint32_t within = peel(column, rows.run);
  return column * static_cast<Index>(rows.run_stride) + within;
}

/// Four neighbouring floats of any type as they were loaded, so that nothing waits for the load until they are used.
struct FourFloats {
  __device__ __forceinline__ void load(const void* base, DType dtype, int64_t index) {
    if (dtype == DType::F32) {
      bits = *reinterpret_cast<const uint4*>(static_cast<const float*>(base) + index);
    } else {
      const uint2 pairs = *reinterpret_cast<const uint2*>(static_cast<const uint16_t*>(base) + index);
      bits.x = pairs.x;
      bits.y = pairs.y;
    }
  }

  __device__ __forceinline__ void widen(DType dtype, float* values) const {
    const bool wide = dtype == DType::F32;
    const float2 low = wide ? float2{__uint_as_float(bits.x), __uint_as_float(bits.y)} : widen_pair(bits.x, dtype);
    const float2 high = wide ? float2{__uint_as_float(bits.z), __uint_as_float(bits.w)} : widen_pair(bits.y, dtype);
    values[0] = low.x;
    values[1] = low.y;
    values[2] = high.x;
    values[3] = high.y;
  }

  uint4 bits{};
};

}  // namespace hotgraph::cuda
