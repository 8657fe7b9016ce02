#include "base/text.h"
#include "device/backend.h"
#include "device/tiling.h"
#include "host/launch.h"
#include "host/numbers.h"
#include "kernels/indexed_args.h"
#include "kernels/select.h"

namespace hotgraph::metal {

Selection select_gather(const Context& context, const Problem& problem) {
  const auto& gather = std::get<op::Gather>(problem.op);
  const Operand &data = problem.inputs[0], &indices = problem.inputs[1];
  const AxisGeometry axis = axis_geometry(data.shape, gather.axis);
  const size_t unit = gather_unit_bytes(problem);
  const GatherArgs args{extent_of(gather.elementwise ? indices.shape[gather.axis] : indices.count()),
                        extent_of(static_cast<int64_t>(static_cast<size_t>(axis.inner) * size_of(data.dtype) / unit)),
                        static_cast<int64_t>(problem.result.bytes() / unit), gather.elementwise};
  const Pipeline& pipeline = context.pipeline("kernels/gather", cat("gather_", unit));
  return accept(cat("gather ", unit, "-byte"), [=, &pipeline](Encoder& encoder, const Arguments& arguments) {
    encoder.dispatch(pipeline, flat_grid(pipeline, args.units), arguments.inputs[0], arguments.inputs[1],
                     arguments.result, args, IndexCheck{axis.extent, arguments.site}, FaultSlot{});
  });
}

Selection select_scatter(const Context& context, const Problem& problem) {
  // With this many lines, a thread for each fills the GPU.
  constexpr int64_t kManyLines = 2048;
  const auto& scatter = std::get<op::Scatter>(problem.op);
  const Operand &data = problem.inputs[0], &updates = problem.inputs[2];
  if (data.dtype != problem.result.dtype) return refuse("scatter needs its data and its result in one type");
  const AxisGeometry axis = axis_geometry(data.shape, scatter.axis);
  const ScatterArgs args{
      extent_of(axis.inner), axis.outer * axis.inner, updates.shape[scatter.axis], updates.dtype, data.dtype,
      scatter.kind};
  const bool together = args.updates_per_line >= kSimdWidth && args.lines < kManyLines;
  const Pipeline& pipeline = context.pipeline(
      "kernels/scatter", together ? "scatter_by_simdgroup" : "scatter_by_thread", number_defines(data.dtype));
  const Grid grid = together ? Grid{args.lines, kSimdWidth} : flat_grid(pipeline, args.lines);

  const auto launch = [=, &pipeline, bytes = data.bytes()](Encoder& encoder, const Arguments& arguments) {
    // State is updated where it lies.
    if (arguments.inputs[0].as() != arguments.result.as()) encoder.copy(arguments.result, arguments.inputs[0], bytes);
    encoder.dispatch(pipeline, grid, arguments.inputs[1], arguments.inputs[2], arguments.result, args,
                     IndexCheck{axis.extent, arguments.site}, FaultSlot{});
  };
  return accept(together ? "scatter by simdgroup" : "scatter", launch);
}

}  // namespace hotgraph::metal
