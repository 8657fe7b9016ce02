#include <algorithm>

#include "device/suppression.h"
#include "host/launch.h"
#include "kernels/detection_args.h"
#include "kernels/select.h"

namespace hotgraph::metal {

Selection select_region_pool(const Context& context, const Problem& problem) {
  const auto& pool = std::get<op::RegionPool>(problem.op);
  const Shape& in = problem.inputs[0].shape;
  const RegionArgs args{.channels = extent_of(in[1]),
                        .columns = extent_of(pool.width),
                        .rows = extent_of(pool.height),
                        .elements = problem.result.count(),
                        .image_height = in[2],
                        .image_width = in[3],
                        .samples = pool.samples,
                        .scale = pool.scale,
                        .kind = pool.kind,
                        .half_pixel = pool.half_pixel};
  const Pipeline& pipeline = context.pipeline("kernels/regions", "pool_regions");
  return accept("region pool", [&pipeline, args, images = in[0]](Encoder& encoder, const Arguments& arguments) {
    encoder.dispatch(pipeline, flat_grid(pipeline, args.elements), arguments.inputs[0], arguments.inputs[1],
                     arguments.inputs[2], arguments.result, args, IndexCheck{images, arguments.site}, FaultSlot{});
  });
}

Selection select_suppress(const Context& context, const Problem& problem) {
  const Suppression task(problem);
  if (!task.is_supported()) return refuse(Suppression::kRefusal);
  const SuppressArgs args{task.classes,  task.lists,    task.boxes,
                          task.count,    task.types[0], task.types[1],
                          task.types[2], task.types[3], optional_input(problem, 3) != nullptr};
  const Pipeline& pipeline = context.pipeline("kernels/suppress", "suppress");
  const Grid grid{groups_for(task.lists, 1),
                  std::min<int64_t>(pipeline.threads(512), round_up(task.boxes, kSimdWidth))};
  Selection selection = accept("suppress", [=, &pipeline](Encoder& encoder, const Arguments& arguments) {
    encoder.dispatch(pipeline, grid, arguments.inputs[0], arguments.inputs[1], arguments.inputs[2],
                     optional_input(arguments, 3), arguments.scratch, arguments.result, args, task.score_key);
  });
  selection.kernel->scratch_bytes = static_cast<size_t>(task.lists * task.boxes) * sizeof(uint64_t);
  return selection;
}

}  // namespace hotgraph::metal
