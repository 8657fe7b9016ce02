#include "device/geometry.h"

namespace hotgraph {
namespace {

WindowGeometry::Axes three_axes(const Dims& dims, int64_t missing) {
  WindowGeometry::Axes axes{missing, missing, missing};
  std::copy_backward(dims.begin(), dims.end(), axes.end());
  return axes;
}

}  // namespace

GemmGeometry gemm_geometry(const Problem& problem) {
  const Operand& a = problem.inputs[op::kData];
  const Operand& b = problem.inputs[op::kWeight];
  GemmGeometry geometry;
  geometry.k = a.shape[-1];
  geometry.n = b.shape[-1];
  Strides a_strides = a.strides;
  if (b.rank() == 2) {
    geometry.m = a.count() / geometry.k;
    a_strides = reshaped_strides(a.shape, a.strides, {geometry.m, geometry.k}).value_or(Strides{0, 0});
  } else {
    geometry.m = a.shape[-2];
    geometry.batch = a.shape.sub(0, a.rank() - 2);
    geometry.a_batch = a.strides.sub(0, a.rank() - 2);
    geometry.b_batch = b.strides.sub(0, b.rank() - 2);
  }
  geometry.a_inner = geometry.k == 1 ? 1 : a_strides[-1];
  geometry.a_row = geometry.m == 1 ? geometry.k : a_strides[-2];
  geometry.b_inner = b.strides[-2];
  geometry.b_column = b.strides[-1];
  return geometry;
}

WindowGeometry window_geometry(const Problem& problem, const op::Window& window) {
  const Shape& in = problem.inputs[op::kData].shape;
  Shape out = problem.result.shape;
  if (const auto* conv = std::get_if<op::Conv>(&problem.op); conv != nullptr && conv->shuffle > 1) {
    out = {out[0], out[1] * conv->shuffle * conv->shuffle, out[2] / conv->shuffle, out[3] / conv->shuffle};
  }
  return {.batch = in[0],
          .in_channels = in[1],
          .out_channels = out[1],
          .in = three_axes(in.sub(2, in.size()), 1),
          .out = three_axes(out.sub(2, out.size()), 1),
          .size = three_axes(window.size, 1),
          .strides = three_axes(window.strides, 1),
          .dilations = three_axes(window.dilations, 1),
          .pad_before = three_axes(window.pad_before, 0),
          .pad_after = three_axes(window.pad_after, 0)};
}

AxisGeometry axis_geometry(const Shape& shape, int axis) {
  axis = normalize_axis(axis, shape.size());
  return {element_count(shape.sub(0, axis)), shape[axis], element_count(shape.sub(axis + 1, shape.size()))};
}

MapGeometry map_geometry(const Problem& problem) {
  MapGeometry geometry{problem.result.shape, {}};
  geometry.strides.reserve(problem.inputs.size() + 1);
  geometry.strides.push_back(problem.result.strides);
  for (const Operand& input : problem.inputs) geometry.strides.push_back(input.strides);
  simplify_loop(geometry.shape, geometry.strides);
  return geometry;
}

ReduceGeometry reduce_geometry(const Problem& problem) {
  const Operand& x = problem.inputs[0];
  const uint32_t axes = std::get<op::Reduce>(problem.op).axes;
  ReduceGeometry geometry;
  for (int axis = 0; axis < x.rank(); ++axis) {
    const bool reduced = (axes >> axis & 1) != 0;
    (reduced ? geometry.reduced : geometry.kept).push_back(x.shape[axis]);
    (reduced ? geometry.reduced_strides : geometry.kept_strides).push_back(x.strides[axis]);
  }
  std::array<Strides, 2> kept{row_major(geometry.kept), geometry.kept_strides};
  simplify_loop(geometry.kept, kept);
  geometry.kept_strides = kept[1];
  simplify_loop(geometry.reduced, std::span(&geometry.reduced_strides, 1));
  return geometry;
}

}  // namespace hotgraph
