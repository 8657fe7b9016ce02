#pragma once

#include <cstdint>

#include "base/shape.h"
#include "device/fast_divisor.h"

namespace hotgraph::cuda {

/// n must be below 2^31.
__device__ __forceinline__ uint32_t divide(uint32_t n, const FastDivisor& divisor) {
  return (__umulhi(n, divisor.multiplier) + n) >> divisor.shift;
}

/// Divides `n` in place and gives the remainder, which peels the innermost coordinate off a flat index.
__device__ __forceinline__ uint32_t peel(uint32_t& n, const FastDivisor& divisor) {
  const uint32_t before = n;
  n = divide(n, divisor);
  return before - n * divisor.value;
}

/// The size of an axis, for flat indices of any magnitude. Those below 2^31 take the fast way.
struct Extent {
  Extent() = default;
  explicit Extent(int64_t count) : size(count), fast(count < FastDivisor::kLimit ? count : 1) {}

  int64_t size = 1;
  FastDivisor fast;
};

__device__ __noinline__ inline int64_t divide_large(int64_t n, int64_t divisor) { return n / divisor; }

__device__ __forceinline__ int64_t peel(int64_t& n, const Extent& extent) {
  const int64_t before = n;
  n = (n | extent.size) < FastDivisor::kLimit ? divide(static_cast<uint32_t>(n), extent.fast)
                                              : divide_large(n, extent.size);
  return before - n * extent.size;
}

/// Finds the elements of a strided tensor by their row-major positions. Pass it as a __grid_constant__.
struct StridedLoop {
  StridedLoop(const Shape& shape, const Strides& steps) : rank(shape.size()) {
    for (int i = 0; i < rank; ++i) {
      extents[i] = Extent(shape[-1 - i]);
      strides[i] = steps[-1 - i];
    }
  }

  __device__ __forceinline__ int64_t offset(int64_t position) const {
    int64_t sum = 0;
    int axis = 0;
#pragma unroll 1
    for (; axis < rank - 1; ++axis) sum += peel(position, extents[axis]) * strides[axis];
    return sum + position * strides[axis];
  }

  int rank;
  Extent extents[kMaxRank];  ///< Innermost first.
  int64_t strides[kMaxRank] = {};
};

/// For grid-stride loops along x.
__device__ __forceinline__ int64_t thread_in_grid() { return int64_t{blockIdx.x} * blockDim.x + threadIdx.x; }
__device__ __forceinline__ int64_t threads_in_grid() { return int64_t{gridDim.x} * blockDim.x; }

}  // namespace hotgraph::cuda
