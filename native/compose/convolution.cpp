#include "compose/convolution.h"

#include "compose/basics.h"
#include "compose/sampling.h"

namespace hotgraph::compose {
namespace {

/// Bounds the tables that one axis needs on the host.
constexpr int64_t kMostTaps = 1 << 20;

/// Replaces the weight's axis for one spatial axis by [taps, phases], with the taps reversed, and zeros in the gaps of
/// a dilation and beyond the end. It reads only constants, so it folds wherever the weight is one.
Value split_into_phases(Builder& b, Value w, const op::Window& window, int spatial_axis) {
  const int axis = w->rank() - window.size.size() + spatial_axis;
  const int64_t stride = window.strides[spatial_axis], dilation = window.dilations[spatial_axis];
  const int64_t span = reach(window, spatial_axis), taps = ceil_div(span, stride);
  if (taps * stride > kMostTaps) fail<UnsupportedError>("a kernel that spans ", taps * stride, " elements is too long");
  const HostTensor sources = HostTensor::allocate({DType::I64, {taps, stride}});
  const HostTensor exists = HostTensor::allocate({DType::Bool, sources.shape + Shape::filled(w->rank() - 1 - axis, 1)});
  for (int64_t i = 0; i < taps * stride; ++i) {
    const int64_t position = (taps - 1 - i / stride) * stride + i % stride;
    sources.as<int64_t>()[i] = std::min(position, span - 1) / dilation;
    exists.as<bool>()[i] = position < span && position % dilation == 0;
  }
  return b.where(b.literal(exists), b.gather(w, b.literal(sources), axis), b.scalar(0, w->dtype));
}

/// From [N, groups * phases * O, positions...] to [N, groups * O, positions * phases...]. With one group and one
/// spatial axis, that is only a view of channels-last memory.
Value interleave_phases(Builder& b, Value y, const Dims& phases, int64_t groups) {
  const int rank = phases.size();
  Shape shape{y->shape[0], y->shape[1] / element_count(phases)};
  const Shape positions = y->shape.sub(2, 2 + rank);
  Dims order{0, 1, 2 + rank};
  for (int axis = 0; axis < rank; ++axis) {
    order = order + Dims{3 + rank + axis, 2 + axis};
    shape.push_back(positions[axis] * phases[axis]);
  }
  y = b.reshape(y, Shape{shape[0], groups} + phases + Shape{shape[1] / groups} + positions);
  return b.reshape(b.permute(y, order), shape);
}

/// Where each tap of each window lies on one spatial axis: [out..., taps, 1], with size 1 for the other axes.
Value tap_positions(Builder& b, const op::Window& window, const Shape& out, int axis) {
  const int rank = out.size();
  std::vector<int64_t> within(element_count(window.size));
  const int64_t period = row_major(window.size)[axis];
  for (int64_t tap = 0; tap < std::ssize(within); ++tap) {
    within[tap] = tap / period % window.size[axis] * window.dilations[axis] - window.pad_before[axis];
  }
  Value starts = b.mul(b.iota(out[axis]), static_cast<double>(window.strides[axis]));
  return b.add(along_axis(b, starts, axis, rank + 2), along_axis(b, b.integers(within), 0, 2));
}

}  // namespace

// With stride s, output i * s + r of a transposed convolution is the sum over j of x[i - j] w[j * s + r]. So it is an
// ordinary convolution with one filter for each phase r, whose results are then interleaved. No inserted zero is
// multiplied. The filters are [phases * O, C / groups, taps...].
Value transposed_filters(Builder& b, Value w, const op::Window& window, int64_t groups) {
  if (w->shape[0] % groups != 0) fail<InputError>("the weight ", w->type(), " does not make ", groups, " groups");
  const int rank = window.size.size();
  const int64_t inputs = w->shape[0] / groups, outputs = w->shape[1];
  w = b.reshape(w, Shape{groups, inputs, outputs} + window.size);
  Dims taps, tap_axes, phase_axes;
  for (int axis = 0; axis < rank; ++axis) {
    w = split_into_phases(b, w, window, axis);
    tap_axes.push_back(3 + 2 * axis);
    phase_axes.push_back(4 + 2 * axis);
    taps.push_back(w->shape[tap_axes[axis]]);
  }
  w = b.permute(w, Dims{0} + phase_axes + Dims{2, 1} + tap_axes);
  return b.reshape(w, Shape{extent_of(w, 0, 2 + rank), inputs} + taps);
}

Value conv_transpose(Builder& b, Value x, Value filters, const op::Window& window, int64_t groups) {
  if (filters->shape[1] * groups != x->shape[1]) {
    fail<InputError>("a weight for ", filters->shape[1] * groups, " channels does not fit ", x->type());
  }
  const int rank = window.size.size();
  const Dims taps = filters->shape.sub(2, 2 + rank), ones = Dims::filled(rank, 1);
  Dims margins = taps;
  for (int64_t& margin : margins) --margin;
  Value y =
      interleave_phases(b, b.conv(x, filters, {taps, ones, ones, margins, margins}, groups), window.strides, groups);
  for (int axis = 0; axis < rank; ++axis) {
    const int64_t end = (x->shape[2 + axis] - 1) * window.strides[axis] + reach(window, axis) - window.pad_after[axis];
    y = padded(b, y, 2 + axis, -window.pad_before[axis], end - y->shape[2 + axis]);
  }
  return y;
}

// The samples of each window are laid side by side along the last axis, where a convolution whose stride is its size
// multiplies them, with its groups and its epilogue.
Value deform_conv(Builder& b, Value x, Value w, Value offsets, Value mask, const op::Window& window, int64_t groups,
                  int64_t offset_groups) {
  const int rank = window.size.size();
  const Shape out = b.conv(x, w, window, groups)->shape.sub(2, 2 + rank);
  const int64_t batch = x->shape[0], channels = x->shape[1], taps = element_count(window.size);
  if (channels % offset_groups != 0)
    fail<InputError>("the channels of ", x->type(), " do not make ", offset_groups, " offset groups");

  const DType real = x->dtype == DType::F64 ? DType::F64 : DType::F32;
  // From [N, offset_groups * taps * components, out...] to one component as [N, out..., taps, offset_groups].
  const auto component = [&](Value field, std::string_view what, int components, int index) {
    const Shape expected = Shape{batch, offset_groups * taps * components} + out;
    if (field->shape != expected) fail<InputError>(what, " must have shape ", expected, ", not ", field->shape);
    field = b.slice(b.reshape(field, Shape{batch, offset_groups, taps, components} + out), 3, index, 1);
    field = b.reshape(field, Shape{batch, offset_groups, taps} + out);
    return b.cast(b.move_axis(b.move_axis(field, 2, -1), 1, -1), real);
  };
  Points points;
  for (int axis = 0; axis < rank; ++axis) {
    points.coordinates.push_back(
        b.add(component(offsets, "the offsets", rank, axis), b.cast(tap_positions(b, window, out, axis), real)));
  }
  points.image =
      b.reshape(b.iota(batch * offset_groups), Shape{batch} + Shape::filled(rank + 1, 1) + Shape{offset_groups});
  points.gain = mask ? component(mask, "the mask", 1, 0) : nullptr;

  Value images = b.reshape(x, Shape{batch * offset_groups, channels / offset_groups} + x->shape.sub(2, 2 + rank));
  Value columns =
      b.reshape(sample(b, images, points, {}), Shape{batch} + with_extent(out, -1, out[-1] * taps) + Shape{channels});
  const Dims ones = Dims::filled(rank, 1), zeros = Dims::filled(rank, 0), size = with_extent(ones, -1, taps);
  return b.conv(b.move_axis(columns, -1, 1), b.reshape(w, w->shape.sub(0, 2) + size), {size, size, ones, zeros, zeros},
                groups);
}

}  // namespace hotgraph::compose
