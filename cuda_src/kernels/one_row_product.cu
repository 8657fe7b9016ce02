// One row times a constant matrix, as in a classifier or a decoder's step. A block makes a few results, and its threads
// read neighbouring chunks of their weights. Bound by that reading, which starts before the wait.

#include "device/fast_divisor.h"
#include "device/geometry.h"
#include "device/packing.h"
#include "kernels/dependent_launch.cuh"
#include "kernels/heavy_output.cuh"
#include "kernels/select.h"
#include "kernels/warp.cuh"

namespace hotgraph::cuda {
namespace {

constexpr int kResults = 4;
constexpr int kVector = 8;
constexpr int kMostWarps = 4;

struct OneRowTask {
  const void *x, *weights;
  int n, k;
  HeavyOutput output;
};

template <DType kType>
__global__ void __launch_bounds__(kMostWarps* kWarpSize) multiply_row(const __grid_constant__ OneRowTask task) {
  using Stored = Vector<std::conditional_t<kType == DType::F32, float, uint32_t>, kType == DType::F32 ? 8 : 4>;
  __shared__ float warp_sums[kMostWarps][kResults];
  launch_dependents();
  const int first = blockIdx.x * kResults;
  const int vectors = task.k / kVector;
  Stored stored[kResults];
  const auto fetch = [&](int vector) {
#pragma unroll
    for (int i = 0; i < kResults; ++i)
      stored[i] = static_cast<const Stored*>(task.weights)[int64_t{min(first + i, task.n - 1)} * vectors + vector];
  };
  if (threadIdx.x < vectors) fetch(threadIdx.x);
  wait_for_inputs();

  float sums[kResults] = {};
  for (int vector = threadIdx.x; vector < vectors; vector += blockDim.x) {
    float x[kVector], weights[kResults][kVector];
    load_floats(task.x, kType, vector * kVector, x);
#pragma unroll
    for (int i = 0; i < kResults; ++i) load_floats(&stored[i], kType, 0, weights[i]);
    if (vector + blockDim.x < vectors) fetch(vector + blockDim.x);
#pragma unroll
    for (int i = 0; i < kResults * kVector; ++i)
      sums[i % kResults] = fmaf(weights[i % kResults][i / kResults], x[i / kResults], sums[i % kResults]);
  }
#pragma unroll
  for (int i = 0; i < kResults; ++i) {
    const float sum = warp_sum(sums[i]);
    if (threadIdx.x % kWarpSize == 0) warp_sums[threadIdx.x / kWarpSize][i] = sum;
  }
  __syncthreads();
  const int column = first + threadIdx.x;
  if (threadIdx.x >= kResults || column >= task.n) return;
  float total[1] = {};
  for (unsigned warp = 0; warp < blockDim.x / kWarpSize; ++warp) total[0] += warp_sums[warp][threadIdx.x];
  task.output.store(column, column, total);
}

}  // namespace

Selection select_one_row_product(const Context&, const Problem& problem) {
  const GemmGeometry g = gemm_geometry(problem);
  const Operand& x = problem.inputs[op::kData];
  const bool floats = x.dtype == DType::F32 || is_half(x.dtype);
  if (g.m != 1 || !floats || !has_packed_weight(problem) || g.a_inner != 1 || !aligned_for(x, kVector) ||
      g.k % kVector != 0 || g.k < kVector * kWarpSize || std::max(g.k, g.n) >= FastDivisor::kLimit / 2) {
    return refuse("not one long row by a constant");
  }
  const OneRowTask prepared{nullptr, nullptr, static_cast<int>(g.n), static_cast<int>(g.k),
                            HeavyOutput::of(problem, std::get<op::MatMul>(problem.op).epilogue)};
  const auto kernel = x.dtype == DType::F32   ? multiply_row<DType::F32>
                      : x.dtype == DType::F16 ? multiply_row<DType::F16>
                                              : multiply_row<DType::BF16>;
  const LaunchShape shape{dim3(ceil_div(prepared.n, kResults)),
                          dim3(std::min(ceil_div(prepared.k, kVector * kWarpSize), kMostWarps) * kWarpSize)};
  Selection selection = accept("one row", [=](CudaStream& stream, const Arguments& given) {
    OneRowTask task = prepared;
    task.x = given.inputs[op::kData].as();
    task.weights = given.inputs[op::kWeight].as();
    task.output = prepared.output.at(given);
    launch(stream, kernel, shape, task);
  });
  selection.kernel->packings.push_back(pack_matmul_weight(problem.inputs[op::kWeight]));
  return selection;
}

}  // namespace hotgraph::cuda
