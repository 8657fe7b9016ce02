// Scan: a block walks along a row with one element for each thread, and carries the total from one stretch to the next.
// Short rows take one thread each. Bound by the latency of that walk.

#include <algorithm>

#include "host/launch.h"
#include "kernels/dependent_launch.cuh"
#include "kernels/indexing.cuh"
#include "kernels/numbers.cuh"
#include "kernels/select.h"
#include "kernels/warp.cuh"

namespace hotgraph::cuda {
namespace {

constexpr int kMaxThreads = 1024;
constexpr int64_t kShortRow = 8;

template <class Number>
__device__ Number warp_running_sum(Number value, int lane) {
#pragma unroll
  for (int distance = 1; distance < kWarpSize; distance *= 2) {
    const Number before = __shfl_up_sync(kAllLanes, value, distance);
    if (lane >= distance) value = add(before, value);
  }
  return value;
}

template <class Number>
__global__ void __launch_bounds__(kMaxThreads)
    scan_by_block(const void* x, void* result, DType dtype, int64_t rows, int64_t width) {
  __shared__ Number warp_totals[kMaxThreads / kWarpSize];
  const int lane = threadIdx.x % kWarpSize;
  const int warp = threadIdx.x / kWarpSize;
  const int warps = blockDim.x / kWarpSize;
  begin_kernel();
  for (int64_t row = blockIdx.x; row < rows; row += gridDim.x) {
    Number carry = 0;
    for (int64_t first = 0; first < width; first += blockDim.x) {
      const int64_t column = first + threadIdx.x;
      Number value = column < width ? load_number<Number>(x, dtype, row * width + column) : Number{0};
      value = warp_running_sum(value, lane);
      if (lane == kWarpSize - 1) warp_totals[warp] = value;
      __syncthreads();
      const Number totals = warp_running_sum(lane < warps ? warp_totals[lane] : Number{0}, lane);
      __syncthreads();
      const Number earlier_warps = __shfl_sync(kAllLanes, totals, max(warp - 1, 0));
      if (warp > 0) value = add(earlier_warps, value);
      if (column < width) store_number(result, dtype, row * width + column, add(carry, value));
      carry = add(carry, __shfl_sync(kAllLanes, totals, warps - 1));
    }
  }
}

template <class Number>
__global__ void scan_by_thread(const void* x, void* result, DType dtype, int64_t rows, int64_t width) {
  begin_kernel();
  for (int64_t row = thread_in_grid(); row < rows; row += threads_in_grid()) {
    Number sum = 0;
    for (int64_t i = row * width; i < (row + 1) * width; ++i) {
      sum = add(sum, load_number<Number>(x, dtype, i));
      store_number(result, dtype, i, sum);
    }
  }
}

}  // namespace

Selection select_scan(const Context&, const Problem& problem) {
  const DType dtype = problem.result.dtype;
  const int64_t width = problem.result.shape[-1];
  const int64_t rows = problem.result.count() / width;
  const bool is_short = width <= kShortRow;
  const auto kernel = with_number(
      dtype, [&]<class Number>(Number) { return is_short ? scan_by_thread<Number> : scan_by_block<Number>; });
  const auto threads = static_cast<unsigned>(std::min<int64_t>(round_up(width, kWarpSize), kMaxThreads));
  const LaunchShape shape = is_short ? flat_launch(rows) : LaunchShape{blocks_for(rows, 1), threads};
  return accept("scan", [=](CudaStream& stream, const Arguments& arguments) {
    launch(stream, kernel, shape, arguments.inputs[0].as(), arguments.result.as(), dtype, rows, width);
  });
}

}  // namespace hotgraph::cuda
