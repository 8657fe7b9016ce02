#pragma once

namespace hotgraph::cuda {

inline constexpr int kWarpSize = 32;
inline constexpr unsigned kAllLanes = 0xffffffffU;

struct Plus {
  template <class T>
  __device__ T operator()(T a, T b) const {
    return a + b;
  }
};

/// Passes over NaN, as fmaxf does.
struct Larger {
  __device__ float operator()(float a, float b) const { return fmaxf(a, b); }
};

/// Combines within each aligned group of `lanes` lanes, a power of two, and gives all of them the result.
/// The whole warp must call it.
template <class T, class Combine>
__device__ __forceinline__ T warp_reduce(T value, Combine combine, int lanes = kWarpSize) {
#pragma unroll
  for (int distance = kWarpSize / 2; distance > 0; distance /= 2) {
    if (distance < lanes) value = combine(value, __shfl_xor_sync(kAllLanes, value, distance));
  }
  return value;
}

__device__ __forceinline__ float warp_sum(float value, int lanes = kWarpSize) {
  return warp_reduce(value, Plus{}, lanes);
}
__device__ __forceinline__ float warp_max(float value, int lanes = kWarpSize) {
  return warp_reduce(value, Larger{}, lanes);
}

}  // namespace hotgraph::cuda
