// Resizing is separable. For each axis, the taps and their weights are worked out while tracing; a run gathers the taps
// and takes their weighted sum.

#include "compose/resize.h"

#include <cmath>

#include "compose/basics.h"

namespace hotgraph::compose {
namespace {

using Axis = ResizeAxis;
using Method = ResizeMethod;
using Transform = Method::Transform;
using Rounding = Method::Rounding;

/// Bounds the tables that one axis needs on the host.
constexpr double kMostTaps = 1 << 24;

/// Where an element of the result lies in the input.
double source(const Method& method, const Axis& axis, int64_t index) {
  const auto at = static_cast<double>(index), in = static_cast<double>(axis.in), out = static_cast<double>(axis.out);
  if (method.transform == Transform::Asymmetric) return axis.unscaled(at);
  if (method.transform == Transform::AlignCorners) return out == 1 ? 0 : at * (in - 1) / (out - 1);
  if (method.transform == Transform::Centres) return axis.unscaled(at + 0.5);
  if (method.transform == Transform::HalfPixelOrFirst && out == 1) return 0;
  if (method.transform == Transform::Crop) {
    const double span = (axis.roi_end - axis.roi_start) * (in - 1);
    return axis.roi_start * (in - 1) + (out == 1 ? span / 2 : at * span / (out - 1));
  }
  const double offset = method.transform == Transform::HalfPixelSymmetric ? (in - axis.unscaled(out)) / 2 : 0;
  return offset + axis.unscaled(at + 0.5) - 0.5;
}

double nearest(const Method& method, const Axis& axis, double exact) {
  // A scale such as 0.6 is stored as a float32, and means what float32 arithmetic makes of it.
  const double position = exact < 1 << 20 ? static_cast<float>(exact) : exact;
  if (method.rounding == Rounding::HalfDown) return std::ceil(position - 0.5);
  if (method.rounding == Rounding::HalfUp) return std::floor(position + 0.5);
  const bool up = method.rounding == Rounding::Up || (method.rounding == Rounding::UpIfShrinking && axis.scale() < 1);
  return up ? std::ceil(position) : std::floor(position);
}

double radius(const Method& method) { return method.interpolation == Interpolation::Cubic ? 2 : 1; }

double weight_at(const Method& method, double distance) {
  if (distance >= radius(method)) return 0;
  if (method.interpolation != Interpolation::Cubic) return 1 - distance;
  const double a = method.cubic_a;
  if (distance <= 1) return ((a + 2) * distance - (a + 3)) * distance * distance + 1;
  return a * (((distance - 5) * distance + 8) * distance - 4);
}

double last_of(const Axis& axis) { return static_cast<double>(axis.in - 1); }
bool is_inside(const Axis& axis, double position) { return position >= 0 && position <= last_of(axis); }
int64_t clamped(const Axis& axis, double position) {
  return static_cast<int64_t>(std::clamp(position, 0.0, last_of(axis)));
}

Value take_nearest(Builder& b, Value x, const Axis& axis, const Method& method) {
  const HostTensor table = HostTensor::allocate({DType::I64, {axis.out}});
  auto* const indices = table.as<int64_t>();
  const int64_t factor = axis.out / axis.in;
  bool repeats = axis.out % axis.in == 0;
  for (int64_t i = 0; i < axis.out; ++i) {
    indices[i] = clamped(axis, nearest(method, axis, source(method, axis, i)));
    repeats = repeats && indices[i] == i / factor;
  }
  if (repeats) return repeated(b, x, axis.number, factor, Repeat::Elements);
  return b.gather(x, b.literal(table), axis.number);
}

Value interpolate(Builder& b, Value x, const Axis& axis, const Method& method) {
  const double stretch = method.antialias ? std::max(1 / axis.scale(), 1.0) : 1;
  const double half_width = std::ceil(radius(method) * stretch);
  if (2 * half_width * static_cast<double>(axis.out) > kMostTaps) {
    fail<UnsupportedError>("resizing an axis of ", axis.in, " elements to ", axis.out, " takes too many taps");
  }
  const auto taps = static_cast<int64_t>(2 * half_width);
  const HostTensor indices = HostTensor::allocate({DType::I64, {taps, axis.out}});
  const HostTensor weights =
      HostTensor::allocate({DType::F64, Shape{taps, axis.out} + Shape::filled(x->rank() - 1 - axis.number, 1)});
  for (int64_t i = 0; i < axis.out; ++i) {
    const double centre = source(method, axis, i);
    double total = 0;
    for (int64_t tap = 0; tap < taps; ++tap) {
      const double position = std::floor(centre) + 1 - half_width + static_cast<double>(tap);
      const bool counts = !method.exclude_outside || is_inside(axis, position);
      const double weight = counts ? weight_at(method, std::abs(position - centre) / stretch) : 0;
      indices.as<int64_t>()[tap * axis.out + i] = clamped(axis, position);
      weights.as<double>()[tap * axis.out + i] = weight;
      total += weight;
    }
    for (int64_t tap = 0; total != 0 && tap < taps; ++tap) weights.as<double>()[tap * axis.out + i] /= total;
  }
  return weighted_sum(b, b.gather(x, b.literal(indices), axis.number), b.cast(b.literal(weights), x->dtype),
                      axis.number);
}

bool stays_as_it_is(const Axis& axis, const Method& method) {
  // Half an element off, the images of a batch and their channels would mix.
  if (method.transform == Transform::Centres && axis.scale() == 1) return true;
  const int64_t last = axis.in - 1;
  return axis.out == axis.in && source(method, axis, 0) == 0 && source(method, axis, last) == last_of(axis);
}

/// Overwrites the part of a crop that lies outside the input.
Value extrapolate(Builder& b, Value y, const Axis& axis, const Method& method) {
  const HostTensor inside = HostTensor::allocate({DType::Bool, {axis.out}});
  for (int64_t i = 0; i < axis.out; ++i) inside.as<bool>()[i] = is_inside(axis, source(method, axis, i));
  return b.where(along_axis(b, b.literal(inside), axis.number, y->rank()), y, b.scalar(method.extrapolation, y->dtype));
}

}  // namespace

int64_t resized_extent(double size) {
  if (std::isnan(size) || size < 0) fail<InputError>("cannot resize an axis to ", size, " elements");
  if (size > kMostTaps) fail<UnsupportedError>("an axis of ", size, " elements is too long to resize to");
  return static_cast<int64_t>(size);
}

Value resize(Builder& b, Value x, std::vector<ResizeAxis> axes, const ResizeMethod& method) {
  Value y = x;
  Shape shape = y->shape;
  for (const Axis& axis : axes) shape[axis.number] = axis.out;
  if (element_count(shape) == 0) return filled(b, 0, y->dtype, shape);
  if (y->count() == 0) fail<InputError>("cannot resize the empty ", y->type(), " to ", shape);

  std::erase_if(axes, [&](const Axis& axis) { return stays_as_it_is(axis, method); });
  // Shrinking first keeps the intermediate results small. Inner axes, whose gathers move the shortest runs, go where
  // the tensor is smallest.
  std::ranges::stable_sort(axes, {}, [](const Axis& axis) {
    return std::pair(axis.scale(), axis.scale() > 1 ? -axis.number : axis.number);
  });
  if (method.interpolation == Interpolation::Nearest) {
    for (const Axis& axis : axes) y = take_nearest(b, y, axis, method);
  } else {
    y = is_float(y->dtype) ? widened(b, y) : b.cast(y, DType::F32);
    for (const Axis& axis : axes) y = interpolate(b, y, axis, method);
    if (!is_float(x->dtype)) y = b.map(ScalarOp::Round, {y});
    if (x->dtype == DType::U8) y = clamp(b, y, 0, 255);
    if (x->dtype == DType::I8) y = clamp(b, y, -128, 127);
  }
  if (method.transform == Transform::Crop) {
    for (const Axis& axis : axes) y = extrapolate(b, y, axis, method);
  }
  return b.cast(y, x->dtype);
}

}  // namespace hotgraph::compose
