// A depthwise Conv, which has no sum over channels. A task is a stretch of one line of the result. It lists the input
// pixels that each row of the window passes, with a pixel of zeros for the padding, so that borders cost nothing extra.
// Where each input channel has several outputs, a copy of the image first repeats it for each. An image with
// less than a vector of channels is copied too, to where its end can be overrun.

#include <algorithm>
#include <vector>

#include "cpu/conv.h"
#include "cpu/window.h"

namespace hotgraph::cpu {
namespace {

/// The most tiles in a task, so that a signal, which is a single line, is shared between the threads.
constexpr int64_t kMostTiles = 16;
/// A very large window takes fewer, or its lists would outgrow the cache.
constexpr int64_t kListedTiles = 4096;
/// An image of fewer floats is likely to be in the cache.
constexpr int64_t kFewestToFetch = 128 << 10;

class DepthwiseConv final : public ConvKernel {
 public:
  DepthwiseConv(Context context, const Problem& problem, const op::Conv& conv, const WindowGeometry& window)
      : ConvKernel(context, problem, conv, window),
        workers_(context.pool.workers_for(problem.result.count() * window.taps() / 4)),
        fetches_(problem.inputs[op::kData].count() >= kFewestToFetch),
        stretch_(std::clamp<int64_t>(kListedTiles / window.taps(), 1, kMostTiles) * kTilePixels),
        zeros_(static_cast<size_t>(window.out_channels + kMostLanes)) {
    name = "conv_depthwise";
    const int64_t channels = window.out_channels;
    const int64_t taps = window.taps();
    if (window.dilations[2] == 1) slide_ = context.simd.depthwise(window.size[2], window.strides[2]);
    if (slide_) {
      width_ = window.size[2];
    } else {
      slide_ = context.simd.depthwise(1, 1);
      step_ = window.strides[2];
    }
    const int64_t row_bytes =
        listed_for(std::min(stretch_, window.out[2])) * int64_t{sizeof(const float*)} + int64_t{sizeof(WindowRow)};
    room_ = round_up(taps / width_ * row_bytes / int64_t{sizeof(float)}, ScratchLayout::kLine);
    scratch_.add(workers_ * room_);
    if (copies()) copy_offset_ = scratch_.add(window.batch * window.in_pixels() * channels + kMostLanes);
    pack_weights_as("depthwise", taps * channels + kMostLanes, [=](const Filters& filters, float* packed) {
      std::fill_n(packed + taps * channels, kMostLanes, 0.0F);
      for (int64_t tap = 0; tap < taps; ++tap) {
        read_floats(context.simd, packed + tap * channels, channels, filters.tap(tap), filters.dtype, 1, channels);
      }
    });
  }

 private:
  int64_t repeats() const { return window_.out_channels / window_.in_channels; }
  bool copies() const { return repeats() > 1 || window_.out_channels < kMostLanes; }

  void copy_image(const float* x, float* copy) const {
    constexpr int64_t kPiece = 1024;
    const int64_t count = window_.batch * window_.in_pixels() * window_.in_channels;
    context_.pool.run(ceil_div(count, kPiece), workers_, [&](int64_t piece, int) {
      const int64_t first = piece * kPiece;
      copy_block({copy + first * repeats(), 1, repeats()}, {x + first, 0, 1}, repeats(),
                 std::min(kPiece, count - first), sizeof(float));
    });
    std::fill_n(copy + count * repeats(), kMostLanes, 0.0F);
  }

  int64_t listed_for(int64_t pixels) const {
    return (round_up(pixels, kTilePixels) - 1) * (window_.strides[2] / step_) + width_;
  }

  /// Lists pixels of one line of the input, from a column that may lie in the padding.
  void list(const float** pixels, int64_t count, const float* line, int64_t column) const {
    const int64_t channels = window_.out_channels;
    int64_t first = 0;
    while (first < count && column + first * step_ < 0) pixels[first++] = zeros_.data();
    while (count > first && column + (count - 1) * step_ >= window_.in[2]) pixels[--count] = zeros_.data();
    const int64_t step = step_ * channels;
    for (int64_t offset = column * channels + first * step; first < count; offset += step)
      pixels[first++] = line + offset;
  }

  /// Leaves out the rows of the window that lie in the padding.
  void convolve_stretch(const float* x, const float* weights, const Output& output, int64_t line, int64_t first,
                        float* room) const {
    const int64_t channels = window_.out_channels;
    const int64_t pixels = std::min(stretch_, window_.out[2] - first);
    const int64_t listed = listed_for(pixels);
    auto* const rows = reinterpret_cast<WindowRow*>(room);
    auto* lists = reinterpret_cast<const float**>(rows + window_.taps() / width_);
    const int64_t slice = line / window_.out[1];
    const int64_t image = slice / window_.out[0];
    const TapRange deep = taps_within(window_, 0, slice % window_.out[0], 0, window_.in[0]);
    const TapRange down = taps_within(window_, 1, line % window_.out[1], 0, window_.in[1]);
    const int64_t column = first * window_.strides[2] - window_.pad_before[2];
    // Taps that pass mostly the same pixels share one list.
    const bool overlaps = step_ == 1 && window_.dilations[2] <= listed;
    const int64_t spacing = overlaps ? window_.dilations[2] : listed;
    int64_t count = 0, source = 0;
    for (int64_t d = 0; d < deep.count; ++d) {
      for (int64_t h = 0; h < down.count; ++h) {
        source = (image * window_.in[0] + deep.position + d * window_.dilations[0]) * window_.in[1] + down.position +
                 h * window_.dilations[1];
        const int64_t tap = ((deep.first + d) * window_.size[1] + down.first + h) * window_.size[2];
        const float* pixel = x + source * window_.in[2] * channels;
        if (overlaps) list(lists, listed + (window_.size[2] - width_) * spacing, pixel, column);
        for (int64_t w = 0; w < window_.size[2]; w += width_) {
          if (!overlaps) list(lists + w * spacing, listed, pixel, column + w * window_.dilations[2]);
          rows[count++] = {lists + w * spacing, weights + (tap + w) * channels};
        }
        lists += window_.size[2] / width_ * listed;
      }
    }
    WindowLine task{rows, count, pixels, channels, corner_of(output, line * window_.out[2] + first, 0), {}, nullptr};
    if (fetches_ && count > 0) {
      // In a signal the next stretch comes next, and in an image the line below.
      const bool signal = window_.in[1] == 1;
      const int64_t step = (signal ? pixels * window_.strides[2] : window_.in[2]) * channels;
      const float* latest = x + (source * window_.in[2] + first * window_.strides[2]) * channels;
      task.inputs_ahead[0] = latest + step;
      task.inputs_ahead[1] = latest + (signal ? step : 2 * step);
      task.output_ahead = task.output.data + (signal ? pixels : window_.out[2]) * channels;
    }
    slide_(task);
  }

  void convolve(const float* x, const float* weights, const Output& output, float* scratch) const override {
    if (copies()) {
      copy_image(x, scratch + copy_offset_);
      x = scratch + copy_offset_;
    }
    const int64_t stretches = ceil_div(window_.out[2], stretch_);
    context_.pool.run_ranges(line_count(window_) * stretches, workers_, [&](int64_t first, int64_t last, int worker) {
      for (int64_t i = first; i < last; ++i) {
        convolve_stretch(x, weights, output, i / stretches, i % stretches * stretch_, scratch + worker * room_);
      }
    });
  }

  int workers_;
  bool fetches_;
  int64_t stretch_;  ///< The pixels in a task.
  std::vector<float> zeros_;
  Slide slide_ = nullptr;
  int64_t width_ = 1;  ///< The taps in a WindowRow. Without a loop for the window's own width, each tap is a row.
  int64_t step_ = 1;   ///< The columns from one listed pixel to the next.
  int64_t room_ = 0;   ///< A worker's scratch memory, in floats.
  int64_t copy_offset_ = 0;
};

}  // namespace

std::unique_ptr<Kernel> depthwise_conv(Context context, const Problem& problem, const op::Conv& conv,
                                       const WindowGeometry& window) {
  return std::make_unique<DepthwiseConv>(context, problem, conv, window);
}

}  // namespace hotgraph::cpu
