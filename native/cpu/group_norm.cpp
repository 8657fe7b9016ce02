// GroupNorm of channels-last data, with vectors along the channels. It takes each channel's moments in chunks of pixels
// that stay in the cache, merges them in float64, and reads the image again to apply them. Memory bounds it.

#include <cmath>

#include "cpu/loops.h"
#include "cpu/norms.h"

namespace hotgraph::cpu {
namespace {

constexpr int64_t kChunkPixels = 64;

class GroupNorm final : public Kernel {
 public:
  GroupNorm(Context context, const Problem& problem, const op::Norm& norm)
      : context_(context),
        norm_(norm),
        from_(problem.inputs[0].dtype),
        to_(problem.result.dtype),
        samples_(problem.result.shape[0]),
        channels_(problem.result.shape[-1]),
        pixels_(problem.result.count() / (samples_ * channels_)),
        chunks_(ceil_div(pixels_, kChunkPixels)),
        workers_(context.pool.workers_for(problem.result.count())) {
    name = "group_norm";
    ScratchLayout scratch;
    scratch.add(samples_ * chunks_ * 2 * channels_);
    affines_ = scratch.add(samples_ * 3 * channels_);
    rooms_ = scratch.add(is_half(from_) || is_half(to_) ? workers_ * kChunkPixels * channels_ : 0);
    scratch_bytes = scratch.bytes();
  }

  void launch(Stream&, const Arguments& arguments) const override {
    const auto in_parallel = [&](int64_t count, auto step) {
      context_.pool.run_ranges(count, workers_, [&](int64_t first, int64_t last, int worker) {
        float* room = arguments.scratch.as<float>() + rooms_ + worker * kChunkPixels * channels_;
        for (int64_t i = first; i < last; ++i) step(i, room);
      });
    };
    in_parallel(samples_ * chunks_, [&](int64_t chunk, float* room) { measure(arguments, chunk, room); });
    in_parallel(samples_ * norm_.groups, [&](int64_t group, float*) { merge(arguments, group); });
    in_parallel(samples_ * chunks_, [&](int64_t chunk, float* room) { apply(arguments, chunk, room); });
  }

 private:
  int64_t pixels_in(int64_t chunk) const { return std::min(kChunkPixels, pixels_ - chunk % chunks_ * kChunkPixels); }
  int64_t start_of(int64_t chunk) const {
    return (chunk / chunks_ * pixels_ + chunk % chunks_ * kChunkPixels) * channels_;
  }
  /// The channels' means, and then their sums of squares about them.
  float* moments_of(const Arguments& arguments, int64_t chunk) const {
    return arguments.scratch.as<float>() + chunk * 2 * channels_;
  }
  /// The channels' means, then their factors, then their biases.
  float* affine_of(const Arguments& arguments, int64_t sample) const {
    return arguments.scratch.as<float>() + affines_ + sample * 3 * channels_;
  }

  const float* read(const Arguments& arguments, int64_t chunk, float* room) const {
    if (!is_half(from_)) return input<float>(arguments, 0) + start_of(chunk);
    convert(context_.simd, room, DType::F32, input<uint16_t>(arguments, 0) + start_of(chunk), from_,
            pixels_in(chunk) * channels_);
    return room;
  }

  void measure(const Arguments& arguments, int64_t chunk, float* room) const {
    const int64_t pixels = pixels_in(chunk);
    const float* x = read(arguments, chunk, room);
    float* mean = moments_of(arguments, chunk);
    float* squares = mean + channels_;
    std::fill_n(mean, 2 * channels_, 0.0F);
    for (const float* pixel = x; pixel < x + pixels * channels_; pixel += channels_) {
      for (int64_t c = 0; c < channels_; ++c) mean[c] += pixel[c];
    }
    for (int64_t c = 0; c < channels_; ++c) mean[c] /= static_cast<float>(pixels);
    for (const float* pixel = x; pixel < x + pixels * channels_; pixel += channels_) {
      for (int64_t c = 0; c < channels_; ++c) squares[c] += (pixel[c] - mean[c]) * (pixel[c] - mean[c]);
    }
  }

  void merge(const Arguments& arguments, int64_t group) const {
    const int64_t sample = group / norm_.groups;
    const int64_t width = channels_ / norm_.groups;
    const int64_t first = group % norm_.groups * width;
    const auto average = [&](auto term) {
      double total = 0;
      for (int64_t chunk = 0; chunk < chunks_; ++chunk) {
        const float* moments = moments_of(arguments, sample * chunks_ + chunk);
        const auto count = static_cast<double>(pixels_in(chunk));
        for (int64_t c = first; c < first + width; ++c) total += term(count, moments[c], moments[channels_ + c]);
      }
      return total / static_cast<double>(pixels_ * width);
    };
    const double mean = norm_.centre ? average([](double count, double own, double) { return count * own; }) : 0;
    const double variance = average(
        [&](double count, double own, double squares) { return squares + count * (own - mean) * (own - mean); });
    const auto factor = static_cast<float>(1 / std::sqrt(variance + norm_.epsilon));

    const auto* gain = input<float>(arguments, 1);
    const auto* bias = input<float>(arguments, 2);
    float* affine = affine_of(arguments, sample);
    for (int64_t c = first; c < first + width; ++c) {
      affine[c] = static_cast<float>(mean);
      affine[channels_ + c] = gain ? factor * gain[c] : factor;
      affine[2 * channels_ + c] = bias ? bias[c] : 0;
    }
  }

  void apply(const Arguments& arguments, int64_t chunk, float* room) const {
    const int64_t count = pixels_in(chunk) * channels_;
    const float* x = read(arguments, chunk, room);
    float* y = is_half(to_) ? room : arguments.result.as<float>() + start_of(chunk);
    const float* mean = affine_of(arguments, chunk / chunks_);
    const float* factor = mean + channels_;
    const float* bias = factor + channels_;
    for (int64_t pixel = 0; pixel < count; pixel += channels_) {
      for (int64_t c = 0; c < channels_; ++c) y[pixel + c] = (x[pixel + c] - mean[c]) * factor[c] + bias[c];
    }
    activate(context_.simd, norm_.activation, y, count);
    if (is_half(to_))
      convert(context_.simd, arguments.result.as<uint16_t>() + start_of(chunk), to_, y, DType::F32, count);
  }

  Context context_;
  op::Norm norm_;
  DType from_, to_;
  int64_t samples_, channels_, pixels_;
  int64_t chunks_;  ///< Of one sample.
  int workers_;
  int64_t affines_ = 0, rooms_ = 0;  ///< Offsets in the scratch memory.
};

}  // namespace

std::unique_ptr<Kernel> group_norm(Context context, const Problem& problem, const op::Norm& norm) {
  return std::make_unique<GroupNorm>(context, problem, norm);
}

}  // namespace hotgraph::cpu
