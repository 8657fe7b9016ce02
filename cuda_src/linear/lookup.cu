// Lookup: a thread decodes one run of a packed row, or widens one float. Bound by two dependent reads.

#include "base/text.h"
#include "host/launch.h"
#include "kernels/dependent_launch.cuh"
#include "kernels/floats.cuh"
#include "kernels/index_check.cuh"
#include "linear/formats.cuh"
#include "linear/select.h"

namespace hotgraph::cuda {
namespace {

constexpr int kThreads = 128;
constexpr int kVector = 8;

/// The grid is [tokens, items of a row / threads].
__global__ void lookup(const std::byte* table, Weight weight, const int64_t* ids, float* result, IndexCheck check) {
  begin_kernel();
  const int item = blockIdx.y * kThreads + threadIdx.x;
  const int64_t row = check(ids[blockIdx.x], item == 0);
  result += blockIdx.x * weight.columns;
  if (weight.format == Quant::None) {
    if (item < weight.columns) result[item] = load_float(table, weight.dtype, row * weight.columns + item);
    return;
  }
  if (item * kRunColumns >= weight.columns) return;

  const std::byte* group = table + row / kGroupRows * kGroupRows * weight.row_stride;
  Run run;
  with_format(weight.format, [&](auto format) {
    constexpr Quant kFormat = decltype(format)::value;
    run = decode_run<kFormat>(group + item / kTileRuns * Layout<kFormat>::kTileBytes, row % kGroupRows,
                              item % kTileRuns / 2, item % 2);
  });
#pragma unroll
  for (int i = 0; i < kRunColumns / kVector; ++i) {
    float values[kVector];
    expand(run, i, values);
    store_floats(result, DType::F32, item * kRunColumns + i * kVector, values);
  }
}

}  // namespace

Selection select_lookup(const Context&, const Problem& problem) {
  const Weight weight(problem, 0, std::get<op::Lookup>(problem.op).format);
  if (weight.packed() && !aligned_for(problem.result, kVector)) return refuse("the result is not aligned");
  const int64_t items = weight.packed() ? weight.columns / kRunColumns : weight.columns;
  const LaunchShape shape{dim3(problem.inputs[1].count(), ceil_div(items, kThreads)), kThreads};
  Selection selection =
      accept(cat("lookup ", format_names({weight})), [=](CudaStream& stream, const Arguments& arguments) {
        launch(stream, lookup, shape, arguments.inputs[0].as<std::byte>(), weight, arguments.inputs[1].as<int64_t>(),
               arguments.result.as<float>(), {weight.rows, stream.fault_record(), arguments.site});
      });
  weight.request_packing(*selection.kernel);
  return selection;
}

}  // namespace hotgraph::cuda
