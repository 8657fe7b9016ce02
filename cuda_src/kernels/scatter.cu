// Scatter: a copy, and then the updates without atomics. Updates can collide only within one line along the axis, so a
// line belongs to one thread, or to one warp if lines are few and long. Bound by the latency of walking a line.

#include "device/geometry.h"
#include "host/launch.h"
#include "kernels/dependent_launch.cuh"
#include "kernels/index_check.cuh"
#include "kernels/indexing.cuh"
#include "kernels/numbers.cuh"
#include "kernels/select.h"
#include "kernels/warp.cuh"

namespace hotgraph::cuda {
namespace {

using Kind = op::Scatter::Kind;

struct ScatterTask {
  const int64_t* indices;
  const void* updates;
  void* result;
  DType update_type, result_type;
  Kind kind;
  Ranking rank;
  int64_t lines, updates_per_line;
  Extent inner;
  IndexCheck check;
};

/// Where a line starts in the updates and in the result.
struct Line {
  __device__ Line(const ScatterTask& task, int64_t outer) {
    const int64_t column = peel(outer, task.inner);
    source = outer * task.updates_per_line * task.inner.size + column;
    target = outer * task.check.extent * task.inner.size + column;
  }
  int64_t source, target;
};

template <class Number>
__device__ void apply_update(const ScatterTask& task, int64_t source, int64_t target) {
  Number value = load_number<Number>(task.updates, task.update_type, source);
  if (task.kind != Kind::Replace) {
    const Number old = load_number<Number>(task.result, task.result_type, target);
    if (task.kind == Kind::Add) {
      value = add(old, value);
    } else if (task.kind == Kind::Mul) {
      value = multiply(old, value);
    } else {
      value = task.rank(maximum(task.rank(old), task.rank(value)));
    }
  }
  store_number(task.result, task.result_type, target, value);
}

template <class Unit>
__global__ void copy_units(const void* source, void* destination, int64_t count) {
  begin_kernel();
  for (int64_t i = thread_in_grid(); i < count; i += threads_in_grid()) {
    static_cast<Unit*>(destination)[i] = static_cast<const Unit*>(source)[i];
  }
}

template <class Number>
__global__ void scatter_by_thread(ScatterTask task) {
  begin_kernel();
  for (int64_t number = thread_in_grid(); number < task.lines; number += threads_in_grid()) {
    const Line line(task, number);
    for (int64_t i = 0; i < task.updates_per_line; ++i) {
      const int64_t source = line.source + i * task.inner.size;
      apply_update<Number>(task, source, line.target + task.check(task.indices[source]) * task.inner.size);
    }
  }
}

template <class Number>
__global__ void scatter_by_warp(ScatterTask task) {
  begin_kernel();
  const int lane = threadIdx.x % kWarpSize;
  for (int64_t number = thread_in_grid() / kWarpSize; number < task.lines; number += threads_in_grid() / kWarpSize) {
    const Line line(task, number);
    for (int64_t first = 0; first < task.updates_per_line; first += kWarpSize) {
      const int64_t source = line.source + (first + lane) * task.inner.size;
      const bool active = first + lane < task.updates_per_line;
      const int64_t position = active ? task.check(task.indices[source]) : -1 - lane;
      // Lanes with the same position take turns, the lowest first.
      const int turn = __popc(__match_any_sync(kAllLanes, position) & ((1U << lane) - 1));
      const int last_turn = __reduce_max_sync(kAllLanes, turn);
      for (int now = 0; now <= last_turn; ++now) {
        if (active && turn == now) apply_update<Number>(task, source, line.target + position * task.inner.size);
        __syncwarp();
      }
    }
  }
}

}  // namespace

Selection select_scatter(const Context& context, const Problem& problem) {
  const auto& attributes = std::get<op::Scatter>(problem.op);
  const Operand& data = problem.inputs[0];
  const Operand& updates = problem.inputs[2];
  if (data.dtype != problem.result.dtype) return refuse("scatter needs its data and its result in one type");
  const AxisGeometry axis = axis_geometry(data.shape, attributes.axis);
  const ScatterTask prepared{.update_type = updates.dtype,
                             .result_type = data.dtype,
                             .kind = attributes.kind,
                             .rank = Ranking(data.dtype, attributes.kind == Kind::Min),
                             .lines = axis.outer * axis.inner,
                             .updates_per_line = updates.shape[attributes.axis],
                             .inner = Extent(axis.inner)};

  const bool wide = (data.bytes() | data.alignment | problem.result.alignment) % sizeof(uint4) == 0;
  const auto copy = wide ? copy_units<uint4> : copy_units<uint8_t>;
  const auto units = static_cast<int64_t>(wide ? data.bytes() / sizeof(uint4) : data.bytes());

  const bool by_warp = prepared.updates_per_line >= kWarpSize / 2 &&
                       (axis.inner == 1 || prepared.lines < int64_t{kWarpSize} * context.multiprocessors);
  const auto kernel = with_number(
      data.dtype, [&]<class Number>(Number) { return by_warp ? scatter_by_warp<Number> : scatter_by_thread<Number>; });
  const LaunchShape shape = flat_launch(prepared.lines * (by_warp ? kWarpSize : 1));

  return accept(by_warp ? "scatter by warp" : "scatter", [=](CudaStream& stream, const Arguments& arguments) {
    ScatterTask task = prepared;
    task.indices = arguments.inputs[1].as<int64_t>();
    task.updates = arguments.inputs[2].as();
    task.result = arguments.result.as();
    task.check = {axis.extent, stream.fault_record(), arguments.site};
    const void* before = arguments.inputs[0].as();
    if (before != task.result) launch(stream, copy, flat_launch(units), before, task.result, units);
    launch(stream, kernel, shape, task);
  });
}

}  // namespace hotgraph::cuda
