// Suppress: a block for each list. It gathers the candidates in any order, and then in each round keeps the best one,
// strikes out those that overlap it, and finds the next best on the way. Bound by the latency of a round.

#include "device/suppression.h"
#include "host/launch.h"
#include "kernels/dependent_launch.cuh"
#include "kernels/floats.cuh"
#include "kernels/select.h"
#include "kernels/warp.cuh"

namespace hotgraph::cuda {
namespace {

constexpr int kThreads = 512;
constexpr int kWarps = kThreads / kWarpSize;

struct Tensors {
  const void *boxes, *scores, *most_overlap, *least_score;
  uint64_t* candidates;
  int64_t* result;
};

struct Better {
  __device__ uint64_t operator()(uint64_t a, uint64_t b) const { return a > b ? a : b; }
};

/// All threads call it and get the result. What each has written before is visible to all afterwards.
__device__ uint64_t best_in_block(uint64_t own) {
  __shared__ uint64_t by_warp[kWarps];
  own = warp_reduce(own, Better{});
  if (threadIdx.x % kWarpSize == 0) by_warp[threadIdx.x / kWarpSize] = own;
  __syncthreads();
  const uint64_t best = warp_reduce(by_warp[threadIdx.x % kWarps], Better{}, kWarps);
  __syncthreads();
  return best;
}

__device__ void suppress_list(const Suppression& task, const Tensors& tensors, int64_t list) {
  __shared__ int gathered;
  const float most_overlap = load_float(tensors.most_overlap, task.types[2], 0);
  const float least_score = tensors.least_score ? load_float(tensors.least_score, task.types[3], 0) : 0;
  const auto box_of = [&](uint64_t candidate) {
    const int64_t first = (list / task.classes * task.boxes + Suppression::box_of(candidate)) * 4;
    const auto side = [&](int index) { return load_float(tensors.boxes, task.types[0], first + index); };
    return Box{side(0), side(1), side(2), side(3)};
  };
  uint64_t* candidates = tensors.candidates + list * task.boxes;
  int64_t* result = tensors.result + list * task.count;

  if (threadIdx.x == 0) gathered = 0;
  __syncthreads();
  uint64_t best = 0;
  for (int64_t box = threadIdx.x; box < task.boxes; box += kThreads) {
    const float score = load_float(tensors.scores, task.types[1], list * task.boxes + box);
    if (tensors.least_score && !(score > least_score)) continue;
    const uint64_t candidate = task.candidate(__float_as_uint(score), box);
    candidates[atomicAdd(&gathered, 1)] = candidate;
    best = Better{}(best, candidate);
  }

  int64_t count = 0;
  for (best = best_in_block(best); best != 0 && count < task.count; best = best_in_block(best)) {
    const uint64_t kept = best;
    const Box kept_box = box_of(kept);
    if (threadIdx.x == 0) result[count] = Suppression::box_of(kept);
    ++count;
    best = 0;
    for (int64_t i = threadIdx.x; i < gathered; i += kThreads) {
      const uint64_t candidate = candidates[i];
      if (candidate == 0) continue;
      if (candidate == kept || box_of(candidate).overlaps(kept_box, most_overlap)) {
        candidates[i] = 0;
      } else {
        best = Better{}(best, candidate);
      }
    }
  }
  for (int64_t i = count + threadIdx.x; i < task.count; i += kThreads) result[i] = -1;
}

__global__ void __launch_bounds__(kThreads) suppress(Suppression task, Tensors tensors) {
  begin_kernel();
  for (int64_t list = blockIdx.x; list < task.lists; list += gridDim.x) suppress_list(task, tensors, list);
}

}  // namespace

Selection select_suppress(const Context&, const Problem& problem) {
  const Suppression task(problem);
  if (!task.is_supported()) return refuse(Suppression::kRefusal);
  Selection selection = accept("suppress", [=](CudaStream& stream, const Arguments& arguments) {
    const Tensors tensors{arguments.inputs[0].as(),         arguments.inputs[1].as(),
                          arguments.inputs[2].as(),         optional_input(arguments, 3),
                          arguments.scratch.as<uint64_t>(), arguments.result.as<int64_t>()};
    launch(stream, suppress, {blocks_for(task.lists, 1), kThreads}, task, tensors);
  });
  selection.kernel->scratch_bytes = static_cast<size_t>(task.lists * task.boxes) * sizeof(uint64_t);
  return selection;
}

}  // namespace hotgraph::cuda
