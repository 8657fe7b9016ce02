#include <array>
#include <cmath>

#include "compose/resize.h"
#include "formats/onnx/ops/common.h"

namespace hotgraph::onnx {
namespace {

using Axis = compose::ResizeAxis;
using Method = compose::ResizeMethod;
using compose::Interpolation;

/// Later opsets dropped the "bi".
Interpolation interpolation_of(const NodeProto& node, std::string_view otherwise) {
  const std::string_view mode = node.text("mode", otherwise);
  if (mode == "nearest") return Interpolation::Nearest;
  return mode.ends_with("cubic") ? Interpolation::Cubic : Interpolation::Linear;
}

/// Upsample, and Resize before opset 11, have only `mode`.
Method method_of(const NodeProto& node, bool early) {
  using enum Method::Transform;
  using enum Method::Rounding;
  return {.interpolation = interpolation_of(node, "nearest"),
          .transform = compose::named<Method::Transform>(
              "coordinate_transformation_mode",
              node.text("coordinate_transformation_mode", early ? "asymmetric" : "half_pixel"),
              {{"half_pixel", HalfPixel},
               {"half_pixel_symmetric", HalfPixelSymmetric},
               {"pytorch_half_pixel", HalfPixelOrFirst},
               {"align_corners", AlignCorners},
               {"asymmetric", Asymmetric},
               {"tf_half_pixel_for_nn", Centres},
               {"tf_crop_and_resize", Crop}}),
          .rounding = compose::named<Method::Rounding>(
              "nearest_mode", node.text("nearest_mode", early ? "by_direction" : "round_prefer_floor"),
              {{"round_prefer_floor", HalfDown},
               {"round_prefer_ceil", HalfUp},
               {"floor", Down},
               {"ceil", Up},
               {"by_direction", UpIfShrinking}}),
          .cubic_a = node.real("cubic_coeff_a", -0.75F),
          .antialias = node.flag("antialias"),
          .exclude_outside = node.flag("exclude_outside"),
          .extrapolation = node.real("extrapolation_value", 0)};
}

std::vector<Axis> axes_of(const Call& c, size_t entries) {
  std::vector<Axis> axes;
  for (const int64_t number : axes_or_all(c.node.integers("axes"), c[0]->rank())) {
    axes.push_back({static_cast<int>(number), c[0]->shape[number]});
  }
  if (entries != axes.size()) fail<InputError>("expected ", axes.size(), " scales or sizes, found ", entries);
  return axes;
}

std::vector<Axis> axes_from_scales(const Call& c, std::span<const double> scales) {
  std::vector<Axis> axes = axes_of(c, scales.size());
  for (size_t i = 0; i < axes.size(); ++i) {
    if (scales[i] <= 0) fail<InputError>("a scale must be positive, not ", scales[i]);
    axes[i].numerator = scales[i];
    // The product is rounded to float32, so that 10 times the float32 nearest to 0.7 is 7.
    const double size = static_cast<double>(axes[i].in) * scales[i];
    axes[i].out = compose::resized_extent(size < 1 << 24 ? static_cast<float>(size) : size);
  }
  return axes;
}

std::vector<Axis> axes_from_sizes(const Call& c, std::span<const double> sizes) {
  std::vector<Axis> axes = axes_of(c, sizes.size());
  for (size_t i = 0; i < axes.size(); ++i) {
    axes[i].out = compose::resized_extent(sizes[i]);
    axes[i].numerator = sizes[i];
    axes[i].denominator = static_cast<double>(axes[i].in);
  }
  const std::string_view policy = c.node.text("keep_aspect_ratio_policy", "stretch");
  if (policy == "stretch") return axes;
  const Axis ruling =
      policy == "not_larger" ? std::ranges::min(axes, {}, &Axis::scale) : std::ranges::max(axes, {}, &Axis::scale);
  for (Axis& axis : axes) {
    axis.numerator = ruling.numerator;
    axis.denominator = ruling.denominator;
    axis.out = compose::resized_extent(std::round(static_cast<double>(axis.in) * axis.scale()));
  }
  return axes;
}

Value upsample(Builder& b, const Call& c) {
  const std::span<const float> written = c.node.reals("scales");
  const std::vector<double> scales = c.optional(1) ? c.reals(1) : std::vector<double>(written.begin(), written.end());
  return compose::resize(b, c[0], axes_from_scales(c, scales), method_of(c.node, true));
}

Value resize(Builder& b, const Call& c) {
  if (c.opset < 11) return upsample(b, c);
  const Method method = method_of(c.node, false);
  const std::vector<double> sizes = c.reals(3);
  std::vector<Axis> axes = sizes.empty() ? axes_from_scales(c, c.reals(2)) : axes_from_sizes(c, sizes);
  if (const std::vector<double> roi = method.transform == Method::Transform::Crop ? c.reals(1) : std::vector<double>();
      !roi.empty()) {
    if (roi.size() != 2 * axes.size() || !std::ranges::all_of(roi, [](double edge) { return std::abs(edge) < 1e30; })) {
      fail<InputError>("roi must hold ", 2 * axes.size(), " finite numbers");
    }
    for (size_t i = 0; i < axes.size(); ++i) {
      axes[i].roi_start = roi[i];
      axes[i].roi_end = roi[axes.size() + i];
    }
  }
  return compose::resize(b, c[0], std::move(axes), method);
}

Value grid_sample(Builder& b, const Call& c) {
  const compose::Border border = compose::border_named(c.node.text("padding_mode", "zeros"));
  return compose::grid_sample(b, c[0], c[1],
                              {interpolation_of(c.node, "linear"), border, c.node.flag("align_corners")});
}

std::string lacking_in_grid_sample(const NodeProto& node) {
  const std::string mode = unless_one_of(node, "mode", {"nearest", "linear", "bilinear", "cubic", "bicubic"});
  return mode.empty() ? unless_one_of(node, "padding_mode", {"zeros", "border", "reflection"}) : mode;
}

std::string lacking_in_resize(const NodeProto& node) {
  for (const std::string& lacking : {
           unless_one_of(node, "mode", {"nearest", "linear", "bilinear", "cubic"}),
           unless_one_of(node, "nearest_mode", {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"}),
           unless_one_of(node, "keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"}),
           unless_one_of(node, "coordinate_transformation_mode",
                         {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric",
                          "tf_half_pixel_for_nn", "tf_crop_and_resize"}),
       }) {
    if (!lacking.empty()) return lacking;
  }
  return {};
}

constexpr auto kOperators = std::to_array<Operator>({
    {.name = "Resize", .lower = resize, .inputs = {1, 4}, .by_value = {1, 2, 3}, .lacking = lacking_in_resize},
    {.name = "Upsample", .lower = upsample, .inputs = {1, 2}, .by_value = {1}, .lacking = lacking_in_resize},
    {.name = "GridSample", .lower = grid_sample, .inputs = {2}, .lacking = lacking_in_grid_sample},
});

}  // namespace

std::span<const Operator> resize_operators() { return kOperators; }

}  // namespace hotgraph::onnx
