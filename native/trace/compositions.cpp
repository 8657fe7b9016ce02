// The rows for the compositions that Python's ops share with the ONNX importer. Python has checked the axes, and that
// sizes, strides and groups are positive.

#include "compose/basics.h"
#include "compose/convolution.h"
#include "compose/einsum.h"
#include "compose/indexing.h"
#include "compose/movement.h"
#include "compose/resize.h"
#include "compose/rotary.h"
#include "compose/statistics.h"
#include "trace/rows.h"

namespace hotgraph::trace {
namespace {

using compose::Interpolation;

int axis_of(Value x, int64_t axis) { return normalize_axis(axis, x->rank()); }

Value repeat(Builder& b, Value x, int64_t axis, int64_t times, bool whole) {
  return compose::repeated(b, x, axis_of(x, axis), times, whole ? compose::Repeat::Whole : compose::Repeat::Elements);
}

Value pad(Builder& b, Value x, int64_t axis, int64_t before, int64_t after, std::string_view mode, Value fill) {
  const auto how = static_cast<compose::PadMode>(choose(mode, {"constant", "reflect", "replicate", "circular"}));
  return compose::pad(b, x, axis_of(x, axis), before, after, how, fill);
}

template <Value (*kMove)(Builder&, Value, int64_t, compose::BlockOrder)>
Value move_blocks(Builder& b, Value x, int64_t block) {
  return kMove(b, x, block, compose::BlockOrder::ChannelsLead);
}

op::Scatter::Kind scatter_kind(std::string_view name) {
  return static_cast<op::Scatter::Kind>(choose(name, {"replace", "add", "mul", "max", "min"}));
}

Value gather_elements(Builder& b, Value data, Value indices, int64_t axis) {
  return compose::gather_elements(b, data, indices, axis_of(data, axis));
}

Value scatter_elements(Builder& b, Value data, Value indices, Value updates, int64_t axis, std::string_view kind) {
  return compose::scatter_elements(b, data, indices, updates, axis_of(data, axis), scatter_kind(kind));
}

Value gather_nd(Builder& b, Value data, Value indices) { return compose::gather_nd(b, data, indices, 0); }

Value scatter_nd(Builder& b, Value data, Value indices, Value updates, std::string_view kind) {
  return compose::scatter_nd(b, data, indices, updates, scatter_kind(kind));
}

Value einsum(Builder& b, std::string_view equation, const std::vector<Value>& operands) {
  return compose::einsum(b, equation, operands);
}

Value log_softmax(Builder& b, Value x, int64_t axis) { return compose::log_softmax(b, x, axis_of(x, axis)); }

Value normalize_groups(Builder& b, Value x, int64_t groups, double epsilon) {
  return compose::normalize_groups(b, x, groups, static_cast<float>(epsilon));
}

op::Window window_of(Value w, const Dims& strides, const Dims& dilations, const Dims& before, const Dims& after) {
  return {w->shape.sub(2, w->rank()), strides, dilations, before, after};
}

Value conv_transpose(Builder& b, Value x, Value w, const Dims& strides, const Dims& dilations, const Dims& before,
                     const Dims& after, int64_t groups) {
  const op::Window window = window_of(w, strides, dilations, before, after);
  return compose::conv_transpose(b, x, compose::transposed_filters(b, w, window, groups), window, groups);
}

Value deform_conv(Builder& b, Value x, Value w, Value offsets, Value mask, const Dims& strides, const Dims& dilations,
                  const Dims& padding, int64_t groups, int64_t offset_groups) {
  return compose::deform_conv(b, x, w, offsets, mask, window_of(w, strides, dilations, padding, padding), groups,
                              offset_groups);
}

Interpolation interpolation_named(std::string_view name) {
  return static_cast<Interpolation>(choose(name, {"nearest", "linear", "cubic"}));
}

/// Resizes the last axes. A step is how far the input moves on for each element of the result.
Value resize(Builder& b, Value x, const Dims& sizes, const std::vector<double>& steps, std::string_view interpolation,
             std::string_view transform, bool antialias) {
  using Transform = compose::ResizeMethod::Transform;
  constexpr double kAntialiasedCubicA = -0.5;
  std::vector<compose::ResizeAxis> axes;
  for (int i = 0; i < sizes.size(); ++i) {
    const int axis = x->rank() - sizes.size() + i;
    axes.push_back({axis, x->shape[axis], compose::resized_extent(static_cast<double>(sizes[i])), 1, steps.at(i)});
  }
  return compose::resize(b, x, std::move(axes),
                         {.interpolation = interpolation_named(interpolation),
                          .transform = compose::named<Transform>("transform", transform,
                                                                 {{"half_pixel", Transform::HalfPixel},
                                                                  {"align_corners", Transform::AlignCorners},
                                                                  {"asymmetric", Transform::Asymmetric},
                                                                  {"centres", Transform::Centres}}),
                          .cubic_a = antialias ? kAntialiasedCubicA : compose::kCubicA,
                          .antialias = antialias,
                          .exclude_outside = antialias});
}

Value grid_sample(Builder& b, Value x, Value grid, std::string_view interpolation, std::string_view border,
                  bool align_corners) {
  return compose::grid_sample(b, x, grid,
                              {interpolation_named(interpolation), compose::border_named(border), align_corners});
}

}  // namespace

std::vector<Row> composition_rows() {
  return {
      row<&repeat>("repeat"),
      row<&pad>("pad"),
      row<&move_blocks<compose::pixel_shuffle>>("pixel_shuffle"),
      row<&move_blocks<compose::pixel_unshuffle>>("pixel_unshuffle"),
      row<&gather_elements>("gather_elements"),
      row<&scatter_elements>("scatter_elements"),
      row<&gather_nd>("gather_nd"),
      row<&scatter_nd>("scatter_nd"),
      row<&einsum>("einsum"),
      row<&log_softmax>("log_softmax"),
      row<&compose::log_sum_exp>("log_sum_exp"),
      row<&normalize_groups>("normalize_groups"),
      row<&conv_transpose>("conv_transpose"),
      row<&deform_conv>("deform_conv"),
      row<&resize>("resize"),
      row<&grid_sample>("grid_sample"),
      row<&compose::rotary>("rotary"),
  };
}

}  // namespace hotgraph::trace
