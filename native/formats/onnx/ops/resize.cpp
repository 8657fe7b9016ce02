#include <array>
#include <cmath>

#include "formats/onnx/ops/common.h"

// Resizing is separable. For each axis, the taps and their weights are worked out while tracing; a run gathers the taps
// and takes their weighted sum.

namespace hotgraph::onnx {
namespace {

/// Bounds the tables that one axis needs on the host.
constexpr double kMostTaps = 1 << 24;

struct Axis {
  int number = 0;
  int64_t in = 0, out = 0;
  /// The scale, as a fraction so that one that comes from two sizes is exact.
  double numerator = 1, denominator = 1;
  double roi_start = 0, roi_end = 1;

  double scale() const { return numerator / denominator; }
  double unscaled(double position) const { return position * denominator / numerator; }
};

struct Method {
  std::string_view mode, transform, rounding;
  double cubic_a;
  bool antialias, exclude_outside;

  /// Upsample, and Resize before opset 11, have only `mode`.
  Method(const NodeProto& node, bool early)
      : mode(node.text("mode", "nearest")),
        transform(node.text("coordinate_transformation_mode", early ? "asymmetric" : "half_pixel")),
        rounding(node.text("nearest_mode", early ? "by_direction" : "round_prefer_floor")),
        cubic_a(node.real("cubic_coeff_a", -0.75F)),
        antialias(node.flag("antialias")),
        exclude_outside(node.flag("exclude_outside")) {}

  bool crops() const { return transform == "tf_crop_and_resize"; }

  /// Where an element of the result lies in the input.
  double source(const Axis& axis, int64_t index) const {
    const auto at = static_cast<double>(index), in = static_cast<double>(axis.in), out = static_cast<double>(axis.out);
    if (transform == "asymmetric") return axis.unscaled(at);
    if (transform == "align_corners") return out == 1 ? 0 : at * (in - 1) / (out - 1);
    if (transform == "tf_half_pixel_for_nn") return axis.unscaled(at + 0.5);
    if (transform == "pytorch_half_pixel" && out == 1) return 0;
    if (crops()) {
      const double span = (axis.roi_end - axis.roi_start) * (in - 1);
      return axis.roi_start * (in - 1) + (out == 1 ? span / 2 : at * span / (out - 1));
    }
    const double offset = transform == "half_pixel_symmetric" ? (in - axis.unscaled(out)) / 2 : 0;
    return offset + axis.unscaled(at + 0.5) - 0.5;
  }

  double nearest(const Axis& axis, double exact) const {
    // A scale such as 0.6 is stored as a float32, and means what float32 arithmetic makes of it.
    const double position = exact < 1 << 20 ? static_cast<float>(exact) : exact;
    if (rounding == "round_prefer_floor") return std::ceil(position - 0.5);
    if (rounding == "round_prefer_ceil") return std::floor(position + 0.5);
    const bool up = rounding == "ceil" || (rounding == "by_direction" && axis.scale() < 1);
    return up ? std::ceil(position) : std::floor(position);
  }

  double radius() const { return mode == "cubic" ? 2 : 1; }

  double weight(double distance) const {
    if (distance >= radius()) return 0;
    if (mode != "cubic") return 1 - distance;
    if (distance <= 1) return ((cubic_a + 2) * distance - (cubic_a + 3)) * distance * distance + 1;
    return cubic_a * (((distance - 5) * distance + 8) * distance - 4);
  }
};

double last_of(const Axis& axis) { return static_cast<double>(axis.in - 1); }
bool is_inside(const Axis& axis, double position) { return position >= 0 && position <= last_of(axis); }
int64_t clamped(const Axis& axis, double position) {
  return static_cast<int64_t>(std::clamp(position, 0.0, last_of(axis)));
}

Value take_nearest(Builder& b, Value x, const Axis& axis, const Method& method) {
  std::vector<int64_t> indices(axis.out);
  const int64_t factor = axis.out / axis.in;
  bool repeats = axis.out % axis.in == 0;
  for (int64_t i = 0; i < axis.out; ++i) {
    indices[i] = clamped(axis, method.nearest(axis, method.source(axis, i)));
    repeats = repeats && indices[i] == i / factor;
  }
  if (repeats) return repeated(b, x, axis.number, factor, Repeat::Elements);
  return b.gather(x, b.integers(indices), axis.number);
}

Value interpolate(Builder& b, Value x, const Axis& axis, const Method& method) {
  const double stretch = method.antialias ? std::max(1 / axis.scale(), 1.0) : 1;
  const double half_width = std::ceil(method.radius() * stretch);
  if (2 * half_width * static_cast<double>(axis.out) > kMostTaps) {
    fail<UnsupportedError>("resizing an axis of ", axis.in, " elements to ", axis.out, " takes too many taps");
  }
  const auto taps = static_cast<int64_t>(2 * half_width);
  const HostTensor indices = HostTensor::allocate({DType::I64, {taps, axis.out}});
  const HostTensor weights =
      HostTensor::allocate({DType::F64, Shape{taps, axis.out} + Shape::filled(x->rank() - 1 - axis.number, 1)});
  for (int64_t i = 0; i < axis.out; ++i) {
    const double centre = method.source(axis, i);
    double total = 0;
    for (int64_t tap = 0; tap < taps; ++tap) {
      const double position = std::floor(centre) + 1 - half_width + static_cast<double>(tap);
      const bool counts = !method.exclude_outside || is_inside(axis, position);
      const double weight = counts ? method.weight(std::abs(position - centre) / stretch) : 0;
      indices.as<int64_t>()[tap * axis.out + i] = clamped(axis, position);
      weights.as<double>()[tap * axis.out + i] = weight;
      total += weight;
    }
    for (int64_t tap = 0; total != 0 && tap < taps; ++tap) weights.as<double>()[tap * axis.out + i] /= total;
  }
  Value terms = b.mul(b.gather(x, b.literal(indices), axis.number), b.cast(b.literal(weights), x->dtype));
  return b.reshape(b.reduce(Reduction::Sum, terms, {axis.number}), with_extent(x->shape, axis.number, axis.out));
}

bool stays_as_it_is(const Axis& axis, const Method& method) {
  const int64_t last = axis.in - 1;
  return axis.out == axis.in && method.source(axis, 0) == 0 && method.source(axis, last) == last_of(axis);
}

/// Overwrites the part of a crop that lies outside the input.
Value extrapolate(Builder& b, Value y, const Axis& axis, const Method& method, float value) {
  const HostTensor inside = HostTensor::allocate({DType::Bool, {axis.out}});
  for (int64_t i = 0; i < axis.out; ++i) inside.as<bool>()[i] = is_inside(axis, method.source(axis, i));
  return b.where(along_axis(b, b.literal(inside), axis.number, y->rank()), y, b.scalar(value, y->dtype));
}

Value resample(Builder& b, const Call& c, std::vector<Axis> axes, const Method& method) {
  Value y = c[0];
  Shape shape = y->shape;
  for (const Axis& axis : axes) shape[axis.number] = axis.out;
  if (element_count(shape) == 0) return filled(b, 0, y->dtype, shape);
  if (y->count() == 0) fail<InputError>("cannot resize the empty ", y->type(), " to ", shape);

  std::erase_if(axes, [&](const Axis& axis) { return stays_as_it_is(axis, method); });
  // Shrinking first keeps the intermediate results small.
  std::ranges::stable_sort(axes, {}, &Axis::scale);
  if (method.mode == "nearest") {
    for (const Axis& axis : axes) y = take_nearest(b, y, axis, method);
  } else {
    y = is_float(y->dtype) ? widened(b, y) : b.cast(y, DType::F32);
    for (const Axis& axis : axes) y = interpolate(b, y, axis, method);
    if (!is_float(c[0]->dtype)) y = b.map(ScalarOp::Round, {y});
    if (c[0]->dtype == DType::U8) y = clamp(b, y, 0, 255);
    if (c[0]->dtype == DType::I8) y = clamp(b, y, -128, 127);
  }
  if (method.crops()) {
    for (const Axis& axis : axes) y = extrapolate(b, y, axis, method, c.node.real("extrapolation_value", 0));
  }
  return b.cast(y, c[0]->dtype);
}

int64_t checked_size(double size) {
  if (std::isnan(size) || size < 0) fail<InputError>("cannot resize an axis to ", size, " elements");
  if (size > kMostTaps) fail<UnsupportedError>("an axis of ", size, " elements is too long to resize to");
  return static_cast<int64_t>(size);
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
    axes[i].out = checked_size(size < 1 << 24 ? static_cast<float>(size) : size);
  }
  return axes;
}

std::vector<Axis> axes_from_sizes(const Call& c, std::span<const double> sizes) {
  std::vector<Axis> axes = axes_of(c, sizes.size());
  for (size_t i = 0; i < axes.size(); ++i) {
    axes[i].out = checked_size(sizes[i]);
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
    axis.out = checked_size(std::round(static_cast<double>(axis.in) * axis.scale()));
  }
  return axes;
}

Value upsample(Builder& b, const Call& c) {
  const std::span<const float> written = c.node.reals("scales");
  const std::vector<double> scales = c.optional(1) ? c.reals(1) : std::vector<double>(written.begin(), written.end());
  return resample(b, c, axes_from_scales(c, scales), Method(c.node, true));
}

Value resize(Builder& b, const Call& c) {
  if (c.opset < 11) return upsample(b, c);
  const Method method(c.node, false);
  const std::vector<double> sizes = c.reals(3);
  std::vector<Axis> axes = sizes.empty() ? axes_from_scales(c, c.reals(2)) : axes_from_sizes(c, sizes);
  if (const std::vector<double> roi = method.crops() ? c.reals(1) : std::vector<double>(); !roi.empty()) {
    if (roi.size() != 2 * axes.size() || !std::ranges::all_of(roi, [](double edge) { return std::abs(edge) < 1e30; })) {
      fail<InputError>("roi must hold ", 2 * axes.size(), " finite numbers");
    }
    for (size_t i = 0; i < axes.size(); ++i) {
      axes[i].roi_start = roi[i];
      axes[i].roi_end = roi[axes.size() + i];
    }
  }
  return resample(b, c, std::move(axes), method);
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
});

}  // namespace

std::span<const Operator> resize_operators() { return kOperators; }

}  // namespace hotgraph::onnx
