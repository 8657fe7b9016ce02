#include <array>
#include <cmath>
#include <numbers>
#include <numeric>

#include "compose/fourier.h"
#include "formats/onnx/ops/common.h"

// Fourier transforms, and the windows and filters that go with them.

namespace hotgraph::onnx {
namespace {

int64_t count_at(const Call& c, size_t index, int64_t least, std::string_view what) {
  return bounded(c.scalar(index).integer, least, what);
}

/// The last axis of a signal has its real part, and then any imaginary one.
void require_signal(Value x, int most_rank) {
  require_rank(x, std::min(most_rank, 2), most_rank);
  if (!is_float(x->dtype) || (x->shape[-1] != 1 && x->shape[-1] != 2)) {
    fail<InputError>("expected floats with a last axis of 1 (real) or 2 (complex), found ", x->type());
  }
}

Value transformed(Builder& b, Value x, int axis, const compose::Fourier& transform) {
  Value planes = b.move_axis(x, axis, -1);
  const Shape others = planes->shape.sub(0, x->rank() - 2);
  Value rows = b.reshape(planes, {element_count(others), planes->shape[-2], planes->shape[-1]});
  Value y = compose::fourier(b, rows, transform);
  return b.move_axis(b.reshape(y, others + y->shape.sub(1, 3)), -1, axis);
}

/// The bins of a real signal that say all, each doubled if it also stands for its mirror image.
Value with_mirror_images(Builder& b, Value x, int axis, int64_t length) {
  const int64_t bins = length / 2 + 1;
  Value twice = b.mul(along_axis(b, b.iota(bins), axis, x->rank()), 2);
  Value is_mirrored = b.cast(b.map(ScalarOp::Rem, twice, static_cast<double>(length)), DType::Bool);
  return b.mul(padded(b, x, axis, 0, bins - x->shape[axis]), b.add(b.cast(is_mirrored, x->dtype), 1));
}

Value dft(Builder& b, const Call& c) {
  require_signal(c[0], kMaxRank);
  Value x = widened(b, c[0]);
  const int64_t unless_given = c.opset < 20 ? c.node.integer("axis", 1) : -2;
  const int axis = normalize_axis(c.optional(2) ? c.scalar(2).integer : unless_given, x->rank());
  if (axis == x->rank() - 1) fail<InputError>("the last axis holds the parts of a number, and cannot be transformed");

  const bool inverse = c.node.flag("inverse"), onesided = c.node.flag("onesided"), to_real = inverse && onesided;
  const int64_t implied = to_real ? 2 * (x->shape[axis] - 1) : x->shape[axis];
  const int64_t length = bounded(c.optional(1) ? c.scalar(1).integer : implied, 1, "the length of the transform");
  if (to_real) x = with_mirror_images(b, x, axis, length);
  const int64_t bins = onesided && !inverse ? length / 2 + 1 : length;
  Value y = transformed(b, x, axis, {length, bins, inverse, to_real, c.optional(1) && c.is_weight(1)});
  return b.cast(inverse ? b.div(y, static_cast<double>(length)) : y, c[0]->dtype);
}

/// From [batch, samples, parts] to [batch, frames, length, parts], gathered in the longest runs that all frames share.
Value frames_of(Builder& b, Value x, int64_t length, int64_t step) {
  const int64_t batch = x->shape[0], parts = x->shape[2], run = std::gcd(length, step), runs = x->shape[1] / run;
  if (x->shape[1] < length) fail<InputError>("the signal ", x->type(), " is shorter than a frame of ", length);
  const int64_t frames = (x->shape[1] - length) / step + 1, runs_per_step = step / run;
  Value starts = b.mul(along_axis(b, b.iota(frames), 0, 2), static_cast<double>(runs_per_step));
  Value table = b.reshape(b.slice(x, 1, 0, runs * run), {batch, runs, run * parts});
  return b.reshape(b.gather(table, b.add(starts, b.iota(length / run)), 1), {batch, frames, length, parts});
}

Value stft(Builder& b, const Call& c) {
  // PyTorch's exporter leaves out the last axis of a real signal.
  Value x = widened(b, c[0]->rank() == 2 ? b.reshape(c[0], c[0]->shape + Shape{1}) : c[0]);
  require_signal(x, 3);
  Value window = c.optional(2);
  const int64_t implied = window ? window->count() : x->shape[1];
  const int64_t length = bounded(c.optional(3) ? c.scalar(3).integer : implied, 1, "frame_length");
  if (window && window->shape != Shape{length}) {
    fail<InputError>("the window ", window->type(), " does not fit frames of ", length);
  }
  Value frames = frames_of(b, x, length, count_at(c, 1, 1, "frame_step"));
  if (window) frames = b.mul(frames, along_axis(b, b.cast(window, x->dtype), 0, 2));
  const compose::Fourier transform{.length = length,
                                   .bins = c.node.flag("onesided", true) ? length / 2 + 1 : length,
                                   .fixed_length = (c.optional(3) && c.is_weight(3)) || (window && c.is_weight(2))};
  return b.cast(transformed(b, frames, 2, transform), c[0]->dtype);
}

DType output_type(const Call& c) {
  return c.node.has("output_datatype") ? type_attribute(c.node, "output_datatype") : DType::F32;
}

/// The sum over i of terms[i] * cos(i * angle), for an angle that goes once round. A window of one element is 1.
Value cosine_window(Builder& b, const Call& c, std::initializer_list<double> terms) {
  const int64_t size = count_at(c, 0, 0, "size"), period = c.node.flag("periodic", true) ? size : size - 1;
  if (period <= 0) return filled(b, 1, output_type(c), {size});
  Value positions = b.cast(b.iota(size), DType::F64), sum = b.scalar(0, DType::F64);
  double frequency = 0;
  for (const double term : terms) {
    sum = b.add(sum, b.mul(b.map(ScalarOp::Cos, {b.mul(positions, frequency)}), term));
    frequency += 2 * std::numbers::pi / static_cast<double>(period);
  }
  return b.cast(sum, output_type(c));
}

Value hann_window(Builder& b, const Call& c) { return cosine_window(b, c, {0.5, -0.5}); }
Value blackman_window(Builder& b, const Call& c) { return cosine_window(b, c, {0.42, -0.5, 0.08}); }

Value hamming_window(Builder& b, const Call& c) {
  if (c.opset < 29) return cosine_window(b, c, {25.0 / 46, -21.0 / 46});
  return cosine_window(b, c, {c.node.real("alpha", 0.54F), -c.node.real("beta", 0.46F)});
}

/// Triangles whose corners lie on whole bins. The mel scale is log(1 + hertz / 700), times a factor that cancels.
Value mel_weight_matrix(Builder& b, const Call& c) {
  constexpr double kKneeHertz = 700;
  const int64_t bands = count_at(c, 0, 0, "num_mel_bins"), length = count_at(c, 1, 1, "dft_length");
  const auto rate = static_cast<double>(count_at(c, 2, 1, "sample_rate"));
  const double low = std::log1p(c.scalar(3).real / kKneeHertz), high = std::log1p(c.scalar(4).real / kKneeHertz);
  // The standard divides by the number of corners and not of gaps, so the last corner is short of the upper edge.
  Value mels = b.add(b.mul(b.cast(b.iota(bands + 2), DType::F64), (high - low) / static_cast<double>(bands + 2)), low);
  Value hertz = b.mul(b.map(ScalarOp::Expm1, {mels}), kKneeHertz);
  Value corners = b.map(ScalarOp::Floor, {b.div(b.mul(hertz, static_cast<double>(length + 1)), rate)});

  Value bin = along_axis(b, b.cast(b.iota(length / 2 + 1), DType::F64), 0, 2), peak = b.slice(corners, 0, 1, bands);
  Value foot = b.where(less(b, bin, peak), b.slice(corners, 0, 0, bands), b.slice(corners, 0, 2, bands));
  Value drop = b.div(b.map(ScalarOp::Abs, {b.sub(bin, peak)}), b.map(ScalarOp::Abs, {b.sub(foot, peak)}));
  Value slope = b.map(ScalarOp::Relu, {b.sub(1, drop)});
  return b.cast(b.where(b.map(ScalarOp::Equal, {bin, peak}), b.scalar(1, DType::F64), slope), output_type(c));
}

std::string lacking_in_table(const NodeProto& node) { return unless_known_type(node, "output_datatype"); }

constexpr auto kOperators = std::to_array<Operator>({
    {.name = "DFT", .lower = dft, .inputs = {1, 3}, .by_value = {1, 2}},
    {.name = "STFT", .lower = stft, .inputs = {2, 4}, .by_value = {1, 3}},
    {.name = "HannWindow", .lower = hann_window, .by_value = {0}, .lacking = lacking_in_table},
    {.name = "HammingWindow", .lower = hamming_window, .by_value = {0}, .lacking = lacking_in_table},
    {.name = "BlackmanWindow", .lower = blackman_window, .by_value = {0}, .lacking = lacking_in_table},
    {.name = "MelWeightMatrix",
     .lower = mel_weight_matrix,
     .inputs = {5},
     .by_value = {0, 1, 2, 3, 4},
     .lacking = lacking_in_table},
});

}  // namespace

std::span<const Operator> signal_operators() { return kOperators; }

}  // namespace hotgraph::onnx
