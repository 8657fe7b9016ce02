#include <array>

#include "compose/convolution.h"
#include "formats/onnx/ops/common.h"
#include "formats/onnx/ops/windows.h"

namespace hotgraph::onnx {
namespace {

/// [windows, taps]: where each tap along one axis reads. One in the padding repeats the nearest tap that is not.
Value tap_positions(Builder& b, const op::Window& window, int axis, int64_t extent, int64_t windows) {
  const auto dilation = static_cast<double>(window.dilations[axis]), last = static_cast<double>(extent - 1);
  Value start = b.sub(b.mul(along_axis(b, b.iota(windows), 0, 2), static_cast<double>(window.strides[axis])),
                      static_cast<double>(window.pad_before[axis]));
  Value position = b.add(start, b.mul(b.iota(window.size[axis]), dilation));
  Value lowest = b.map(ScalarOp::Mod, start, dilation);
  Value highest = b.sub(last, b.map(ScalarOp::Mod, b.sub(last, start), dilation));
  return clamp(b, b.map(ScalarOp::Min, {b.map(ScalarOp::Max, {position, lowest}), highest}), 0, last);
}

/// Where in all of x the first largest element of each window lies. Only the spatial axes can be column-major.
Value max_pool_indices(Builder& b, Value x, const op::Window& window, const Shape& pooled, bool column_major) {
  const int rank = window.size.size();
  const int64_t planes = extent_of(x, 0, 2), area = extent_of(x, 2, x->rank());
  const Shape table{element_count(pooled.sub(2, pooled.size())), element_count(window.size)};
  const auto offsets = [&](bool reversed) {
    Value sum = b.scalar(0, DType::I64);
    for (int axis = 0; axis < rank; ++axis) {
      const int64_t stride = reversed ? extent_of(x, 2, 2 + axis) : extent_of(x, 3 + axis, x->rank());
      const Shape shape = with_extent(Shape::filled(rank, 1), axis, pooled[2 + axis]) +
                          with_extent(Shape::filled(rank, 1), axis, window.size[axis]);
      Value positions = tap_positions(b, window, axis, x->shape[2 + axis], pooled[2 + axis]);
      sum = b.add(sum, b.reshape(b.mul(positions, static_cast<double>(stride)), shape));
    }
    return b.reshape(sum, table);
  };
  Value best = b.reduce(Reduction::ArgMax, b.gather(b.reshape(x, {planes, area}), offsets(false), 1), {2});
  Value entry = b.add(b.reshape(best, {planes, table[0]}), b.mul(b.iota(table[0]), static_cast<double>(table[1])));
  Value within_plane = b.gather(b.reshape(offsets(column_major), {element_count(table)}), entry, 0);
  return b.reshape(b.add(within_plane, b.mul(along_axis(b, b.iota(planes), 0, 2), static_cast<double>(area))), pooled);
}

Value max_pool(Builder& b, const Call& c) {
  // The only integers that it takes have 8 bits.
  Value x = is_float(c[0]->dtype) ? c[0] : b.cast(c[0], DType::F32);
  const op::Pool pool = pool_over(x, c.node, op::Pool::Kind::Max);
  Value y = b.pool(x, pool);
  if (c.node.has_output(1)) c.give(1, max_pool_indices(b, x, pool.window, y->shape, c.node.flag("storage_order")));
  return b.cast(y, c[0]->dtype);
}

Value max_unpool(Builder& b, const Call& c) {
  Value x = c[0];
  if (c[1]->shape != x->shape) fail<InputError>("the indices ", c[1]->type(), " do not fit ", x->type());
  require_rank(x, 2);
  const op::Window window = written_window(c.node, list_of(c.node, "kernel_shape", x->rank() - 2, 1));
  Shape shape = x->shape;
  for (int axis = 0; axis < window.size.size(); ++axis) {
    const int64_t steps = bounded(shape[2 + axis], 0, "a spatial size") - 1;
    shape[2 + axis] =
        steps * window.strides[axis] + window.size[axis] - window.pad_before[axis] - window.pad_after[axis];
  }
  if (c.optional(2)) shape = Shape(c.integers(2));
  Value zeros = filled(b, 0, x->dtype, {element_count(shape)});
  return b.reshape(b.scatter(zeros, b.reshape(c[1], {x->count()}), b.reshape(x, {x->count()}), 0), shape);
}

Value average_pool(Builder& b, const Call& c) { return b.pool(c[0], pool_over(c[0], c.node, op::Pool::Kind::Average)); }

/// The node's norm of its input, given how to sum.
template <class Sum>
Value lp_norm(Builder& b, const Call& c, Sum sum) {
  const auto order = static_cast<double>(bounded(c.node.integer("p", 2), 1, "p"));
  Value powers = b.map(ScalarOp::Pow, b.map(ScalarOp::Abs, {widened(b, c[0])}), order);
  return b.cast(b.map(ScalarOp::Pow, sum(powers), 1 / order), c[0]->dtype);
}

Value lp_pool(Builder& b, const Call& c) {
  // A sum is a mean over whole windows, so what the last one overhangs becomes padding.
  op::Pool pool = pool_over(c[0], c.node, op::Pool::Kind::Average);
  const Shape pooled = b.pool(c[0], pool)->shape;
  op::Window& window = pool.window;
  for (int axis = 0; axis < window.size.size(); ++axis) {
    const int64_t end = (pooled[2 + axis] - 1) * window.strides[axis] + compose::reach(window, axis);
    window.pad_after[axis] = std::max<int64_t>(end - window.pad_before[axis] - c[0]->shape[2 + axis], 0);
  }
  return lp_norm(b, c, [&](Value powers) {
    return b.mul(b.pool(powers, {pool.kind, window, false, true}), static_cast<double>(element_count(window.size)));
  });
}

Dims spatial_axes(Value x) {
  require_rank(x, 2);
  return Dims::axes(x->rank()).sub(2, x->rank());
}

template <Reduction kKind>
Value global_pool(Builder& b, const Call& c) {
  return b.reduce(kKind, c[0], spatial_axes(c[0]));
}

Value global_lp_pool(Builder& b, const Call& c) {
  return lp_norm(b, c, [&](Value powers) { return b.reduce(Reduction::Sum, powers, spatial_axes(powers)); });
}

// ---- Regions

Value pooled_regions(Builder& b, const Call& c, Value boxes, Value images, op::RegionPool pool) {
  Value x = widened(b, c[0]);
  bounded(pool.height, 1, "the height of the result");
  bounded(pool.width, 1, "the width of the result");
  pool.scale = c.node.real("spatial_scale", 1);
  return b.cast(b.emit(pool, {x, b.cast(boxes, x->dtype), b.cast(images, DType::I64)}), c[0]->dtype);
}

Value roi_align(Builder& b, const Call& c) {
  using enum op::RegionPool::Kind;
  const std::string_view shift = c.opset < 16 ? "output_half_pixel" : "half_pixel";
  return pooled_regions(b, c, c[1], c[2],
                        {.kind = c.node.text("mode", "avg") == "max" ? LargestTerm : Average,
                         .half_pixel = c.node.text("coordinate_transformation_mode", shift) == "half_pixel",
                         .height = c.node.integer("output_height", 1),
                         .width = c.node.integer("output_width", 1),
                         .samples = std::max<int64_t>(c.node.integer("sampling_ratio", 0), 0)});
}

Value max_roi_pool(Builder& b, const Call& c) {
  Value regions = c[1];
  if (regions->rank() != 2 || regions->shape[1] != 5) {
    fail<InputError>("expected regions of shape [R, 5], found ", regions->type());
  }
  const Dims size = list_of(c.node, "pooled_shape", 2, 1);
  return pooled_regions(b, c, b.slice(regions, 1, 1, 4), b.reshape(b.slice(regions, 1, 0, 1), {regions->shape[0]}),
                        {.kind = op::RegionPool::Kind::Max, .height = size[0], .width = size[1]});
}

std::string lacking_in_align(const NodeProto& node) {
  constexpr int64_t kMostSamples = 256;
  if (node.integer("sampling_ratio", 0) > kMostSamples) return cat("a sampling_ratio over ", kMostSamples);
  const std::string mode = unless_one_of(node, "mode", {"avg", "max"});
  return mode.empty() ? unless_one_of(node, "coordinate_transformation_mode", {"half_pixel", "output_half_pixel"})
                      : mode;
}

constexpr auto kOperators = std::to_array<Operator>({
    {.name = "MaxPool", .lower = max_pool, .most_outputs = 2, .lacking = lacking_in_window},
    {.name = "AveragePool", .lower = average_pool, .lacking = lacking_in_window},
    {.name = "LpPool", .lower = lp_pool, .lacking = lacking_in_window},
    {.name = "MaxUnpool", .lower = max_unpool, .inputs = {2, 3}, .by_value = {2}},
    {"GlobalAveragePool", global_pool<Reduction::Mean>},
    {"GlobalMaxPool", global_pool<Reduction::Max>},
    {"GlobalLpPool", global_lp_pool},
    {.name = "RoiAlign", .lower = roi_align, .inputs = {3}, .lacking = lacking_in_align},
    {"MaxRoiPool", max_roi_pool, {2}},
});

}  // namespace

std::span<const Operator> pool_operators() { return kOperators; }

}  // namespace hotgraph::onnx
