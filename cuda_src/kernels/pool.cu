// Pool: a thread makes up to eight channels of one result pixel. Overlapping windows meet in the cache.
// Bound by memory.

#include "base/text.h"
#include "host/launch.h"
#include "kernels/dependent_launch.cuh"
#include "kernels/numbers.cuh"
#include "kernels/select.h"
#include "kernels/window.cuh"

namespace hotgraph::cuda {
namespace {

constexpr int kVector = 8;

struct PoolTask {
  WindowLoop loop;
  DType dtype;
  Ranking rank;
  bool average, count_padding;
};

__device__ __forceinline__ int64_t averaged_taps(const PoolTask& task, const WindowPlace& place) {
  int64_t product = 1;
#pragma unroll
  for (int i = 0; i < 3; ++i) {
    const WindowAxis& axis = task.loop.axes[i];
    const int64_t begin = task.count_padding ? -axis.pad_before : 0;
    const int64_t end = axis.in + (task.count_padding ? axis.pad_after : 0);
    int64_t count = 0;
    for (int64_t tap = 0, at = place.origin[i]; tap < axis.size; ++tap, at += axis.dilation)
      count += at >= begin && at < end;
    product *= count;
  }
  return product;
}

template <class Number, int N>
__global__ void pool(const void* x, void* result, PoolTask task) {
  begin_kernel();
  for (int64_t item = thread_in_grid(); item < task.loop.items; item += threads_in_grid()) {
    const WindowPlace place(task.loop, item);
    Number pooled[N];
#pragma unroll
    for (int c = 0; c < N; ++c) pooled[c] = task.average ? Number{0} : lowest<Number>();

    for_each_tap_group(task.loop, place, [&](const TapGroup& taps) {
      Number values[TapGroup::kSize][N] = {};
      with_stored_type<Number>(task.dtype, [&](auto dtype) {
#pragma unroll
        for (int i = 0; i < TapGroup::kSize; ++i)
          load_numbers(x, dtype, taps.offset[i] + place.channel_item * N, values[i]);
      });
#pragma unroll
      for (int i = 0; i < TapGroup::kSize; ++i) {
        if (!taps.inside[i]) continue;
#pragma unroll
        for (int c = 0; c < N; ++c) {
          pooled[c] = task.average ? add(pooled[c], values[i][c]) : maximum(pooled[c], task.rank(values[i][c]));
        }
      }
    });

    const auto count = static_cast<Number>(task.average ? averaged_taps(task, place) : 1);
#pragma unroll
    for (int c = 0; c < N; ++c) pooled[c] = task.average ? pooled[c] / count : task.rank(pooled[c]);
    store_numbers(result, task.dtype, item * N, pooled);
  }
}

}  // namespace

Selection select_pool(const Context&, const Problem& problem) {
  const auto& attributes = std::get<op::Pool>(problem.op);
  const WindowGeometry geometry = window_geometry(problem, attributes.window);
  const DType dtype = problem.result.dtype;
  const bool vectorised = is_float(dtype) && dtype != DType::F64 && geometry.in_channels % kVector == 0 &&
                          aligned_for(problem.inputs[0], kVector) && aligned_for(problem.result, kVector);
  const int width = vectorised ? kVector : 1;
  const PoolTask task{WindowLoop(geometry, width), dtype, Ranking(dtype, false),
                      attributes.kind == op::Pool::Kind::Average, attributes.count_padding};
  const auto kernel =
      vectorised ? pool<float, kVector> : with_number(dtype, []<class Number>(Number) { return pool<Number, 1>; });
  return accept(cat("pool x", width), [=](CudaStream& stream, const Arguments& arguments) {
    launch(stream, kernel, flat_launch(task.loop.items), arguments.inputs[0].as(), arguments.result.as(), task);
  });
}

}  // namespace hotgraph::cuda
