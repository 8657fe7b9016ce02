// Calibrate, in two launches: each warp of the first finds the range of its share of x, and one warp joins those.
// Memory bounds the first.

#include "host/launch.h"
#include "kernels/dependent_launch.cuh"
#include "kernels/indexing.cuh"
#include "kernels/warp.cuh"
#include "quantized/select.h"

namespace hotgraph::cuda {
namespace {

constexpr int kThreads = 128;
constexpr int kItemsPerThread = 8;
constexpr unsigned kMostBlocks = 256;

/// How far the values reach below and above zero.
struct Reach {
  float below = 0, above = 0;

  __device__ void take(Reach other) { *this = {fmaxf(below, other.below), fmaxf(above, other.above)}; }
  __device__ Reach across_warp() const { return {warp_max(below), warp_max(above)}; }
};

__global__ void __launch_bounds__(kThreads) find_reaches(const float* x, int64_t count, Reach* reaches) {
  begin_kernel();
  Reach reach;
#pragma unroll 8
  for (int64_t i = thread_in_grid(); i < count; i += threads_in_grid()) reach.take({-x[i], x[i]});
  reach = reach.across_warp();
  if (threadIdx.x % kWarpSize == 0) reaches[thread_in_grid() / kWarpSize] = reach;
}

__global__ void __launch_bounds__(kWarpSize) join_reaches(const Reach* reaches, unsigned count, float* result) {
  begin_kernel();
  Reach reach;
#pragma unroll 8
  for (unsigned i = threadIdx.x; i < count; i += kWarpSize) reach.take(reaches[i]);
  reach = reach.across_warp();
  if (threadIdx.x != 0) return;
  const float span = reach.above + reach.below;
  const float scale = span == 0 ? 1 : __fdiv_rn(span, 255);
  result[0] = scale;
  result[1] = rintf(fminf(__fdiv_rn(reach.below, scale), 255));
}

}  // namespace

Selection select_calibrate(const Context&, const Problem& problem) {
  const int64_t count = problem.inputs[0].count();
  const unsigned blocks = std::min(blocks_for(count, kThreads * kItemsPerThread), kMostBlocks);
  const unsigned warps = blocks * (kThreads / kWarpSize);
  Selection selection = accept("calibrate", [=](CudaStream& stream, const Arguments& arguments) {
    auto* reaches = arguments.scratch.as<Reach>();
    launch(stream, find_reaches, {blocks, kThreads}, arguments.inputs[0].as<float>(), count, reaches);
    launch(stream, join_reaches, {1, kWarpSize}, reaches, warps, arguments.result.as<float>());
  });
  selection.kernel->scratch_bytes = warps * sizeof(Reach);
  return selection;
}

}  // namespace hotgraph::cuda
