// A depthwise IntegerProduct, which has no sum over channels to fill a quad. A task takes a rectangle of pixels and one
// panel of channels. It widens what they cover to floats, padding included, so that every window is the same.

#include "cpu/integer_product.h"
#include "cpu/packed_input.h"

namespace hotgraph::cpu {
namespace {

/// So many products of two bytes sum within float32's 24 bits.
constexpr int64_t kMostTaps = 256;
/// The widened pixels of a task, which with 16 channels fit the first-level cache.
constexpr int64_t kUsualPixels = 384, kUsualWidth = 32;
/// A window that is dilated beyond this is left to the general kernel.
constexpr int64_t kMostPixels = 1 << 15;

/// How the output is cut into rectangles, and what each covers of the input. Axis 1 has the lines, and 2 the pixels.
struct Rectangles {
  explicit Rectangles(const WindowGeometry& window) {
    const auto cut = [&](size_t axis, int64_t usual, int64_t multiple) {
      const int64_t reach = (window.size[axis] - 1) * window.dilations[axis] + 1;
      const int64_t most = std::max({usual - reach, reach, multiple}) / window.strides[axis] + 1;
      size[axis] = round_up(ceil_div(window.out[axis], ceil_div(window.out[axis], most)), multiple);
      count[axis] = ceil_div(window.out[axis], size[axis]);
      covered[axis] = std::min((size[axis] - 1) * window.strides[axis] + reach, kMostPixels + 1);
    };
    cut(2, kUsualWidth, kDepthwisePixels);
    cut(1, kUsualPixels / covered[2], 1);
    covered[0] = window.size[0];
  }

  int64_t pixels() const { return covered[0] * covered[1] * covered[2]; }

  WindowGeometry::Axes size{}, count{}, covered{};
};

/// [channels, 1, taps] of int8 as [taps, channels] of uint8.
Packing taps_first(int64_t channels, int64_t taps) {
  const auto write = [=](const HostTensor& source, std::byte* destination) {
    copy_strided(destination, {1, 0, channels}, source.data, source.strides, source.shape, 1);
    std::for_each_n(destination, channels * taps, [](std::byte& code) { code ^= std::byte{128}; });
  };
  return {op::kWeight, "unsigned taps", static_cast<size_t>(channels * taps), write};
}

class IntegerDepthwise final : public Kernel {
 public:
  IntegerDepthwise(Context context, const Problem& problem, const op::IntegerProduct& product,
                   const WindowGeometry& window, const Rectangles& rectangles)
      : context_(context),
        result_(problem, product),
        window_(window),
        rectangles_(rectangles),
        width_(context.simd.panel_width),
        panels_(ceil_div(window.in_channels, width_)),
        worker_floats_(round_up((rectangles.pixels() + window.taps()) * width_, ScratchLayout::kLine)),
        workers_(context.pool.workers_for(problem.result.count() * window.taps() / 8)) {
    name = "conv_depthwise_int8";
    for (int64_t tap = 0; tap < window.taps(); ++tap) {
      const int64_t row = tap / window.size[2], plane = row / window.size[1];
      const int64_t line = plane * rectangles.covered[1] + row % window.size[1] * window.dilations[1];
      tap_offsets_.push_back((line * rectangles.covered[2] + tap % window.size[2] * window.dilations[2]) * width_);
    }
    ScratchLayout scratch;
    scratch.add(workers_ * worker_floats_);
    filters_ = PackedInput(*this, scratch, problem, taps_first(window.in_channels, window.taps()));
    scratch_bytes = scratch.bytes();
  }

  void launch(Stream&, const Arguments& arguments) const override {
    const auto* filters = filters_.prepare<uint8_t>(arguments);
    const IntegerOutput output = result_.output(arguments);
    const int64_t across = rectangles_.count[2], down = rectangles_.count[1];
    const int64_t tasks = window_.batch * window_.out[0] * down * across * panels_;
    context_.pool.run(tasks, workers_, [&](int64_t task, int worker) {
      const int64_t rectangle = task / panels_, plane = rectangle / (down * across);
      const WindowGeometry::Axes corner{plane % window_.out[0], rectangle / across % down * rectangles_.size[1],
                                        rectangle % across * rectangles_.size[2]};
      float* image = arguments.scratch.as<float>() + worker * worker_floats_;
      float* weights = image + rectangles_.pixels() * width_;
      const int64_t channel = task % panels_ * width_;
      const DepthwiseTile tile{.image = image,
                               .line_step = window_.strides[1] * rectangles_.covered[2] * width_,
                               .pixel_step = window_.strides[2] * width_,
                               .filters = weights,
                               .tap_offsets = tap_offsets_.data(),
                               .taps = window_.taps(),
                               .lines = std::min(rectangles_.size[1], window_.out[1] - corner[1]),
                               .pixels = std::min(rectangles_.size[2], window_.out[2] - corner[2]),
                               .row = (plane * window_.out[1] + corner[1]) * window_.out[2] + corner[2],
                               .rows_per_line = window_.out[2],
                               .column = channel,
                               .columns = std::min(width_, window_.in_channels - channel)};
      const int64_t start = plane / window_.out[0] * window_.in_pixels() * window_.in_channels + channel;
      widen_image(input<uint8_t>(arguments, op::kData) + start, corner, tile.columns, output.x_zero, image);
      widen_filters(filters, output.w_zero, tile, weights);
      context_.simd.integer().depthwise(tile, output);
      for (int64_t line = 0; !output.rounds && line < tile.lines; ++line) {
        result_.finish(context_.simd, arguments, tile.row + line * tile.rows_per_line, tile.pixels, channel,
                       tile.columns);
      }
    });
  }

 private:
  void widen_image(const uint8_t* x, const WindowGeometry::Axes& corner, int64_t channels, int32_t zero,
                   float* to) const {
    const auto origin = [&](size_t axis) { return corner[axis] * window_.strides[axis] - window_.pad_before[axis]; };
    const auto widen = context_.simd.integer().widen_pixels;
    const int64_t covered = rectangles_.covered[2], stride = window_.in_channels;
    const int64_t first = std::clamp<int64_t>(-origin(2), 0, covered);
    const int64_t end = std::clamp(window_.in[2] - origin(2), first, covered);
    float* written = to;
    for (int64_t i = 0, d = origin(0); i < rectangles_.covered[0]; ++i, d += window_.dilations[0]) {
      for (int64_t h = origin(1); h < origin(1) + rectangles_.covered[1]; ++h, to += covered * width_) {
        if (d < 0 || d >= window_.in[0] || h < 0 || h >= window_.in[1] || first == end) continue;
        std::fill(written, to + first * width_, 0.0F);
        const int64_t pixel = (d * window_.in[1] + h) * window_.in[2] + origin(2) + first;
        widen(x + pixel * stride, stride, end - first, channels, zero, to + first * width_);
        written = to + end * width_;
      }
    }
    std::fill(written, to, 0.0F);
  }

  void widen_filters(const uint8_t* filters, const int8_t* zeros, const DepthwiseTile& tile, float* to) const {
    context_.simd.integer().widen_pixels(filters + tile.column, window_.in_channels, tile.taps, tile.columns, 128, to);
    for (int64_t tap = 0; zeros && tap < tile.taps; ++tap, to += width_) {
      std::transform(to, to + tile.columns, zeros + tile.column, to, std::minus<float>());
    }
  }

  Context context_;
  IntegerResult result_;
  WindowGeometry window_;
  Rectangles rectangles_;
  int64_t width_, panels_, worker_floats_;
  int workers_;
  std::vector<int64_t> tap_offsets_;
  PackedInput filters_;
};

}  // namespace

Selection select_integer_depthwise(Context context, const Problem& problem, const op::IntegerProduct& product) {
  const Shape& w = problem.inputs[op::kWeight].shape;
  if (!product.window || w[1] != 1 || w[0] != problem.inputs[op::kData].shape[1] || w[2] > kMostTaps) return {};
  const WindowGeometry window = window_geometry(problem, *product.window);
  const Rectangles rectangles(window);
  if (rectangles.pixels() > kMostPixels) return {};
  return {std::make_unique<IntegerDepthwise>(context, problem, product, window, rectangles)};
}

}  // namespace hotgraph::cpu
