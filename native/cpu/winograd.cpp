// A 3 x 3 Conv by Winograd's F(4 x 4, 3 x 3), which takes a quarter of the multiply-adds and four times the weights.
//
// The result is cut into tiles of 4 x 4 pixels. For a chunk of them that fits the cache, the 6 x 6 input pixels of each
// become one row in each of 36 planes; each plane is multiplied by its own matrix of weights; and the 36 products turn
// back into pixels. An infinity or a NaN in the input spoils all of the tiles that read it.

#include "base/text.h"
#include "cpu/conv.h"
#include "cpu/product.h"

namespace hotgraph::cpu {
namespace {

constexpr int64_t kTile = 4;
constexpr int64_t kSide = 6;
constexpr int64_t kPlanes = kSide * kSide;
constexpr int64_t kTaps = 9;

/// With fewer channels the transforms cost more than they save. With more weights, reading them does, because such
/// layers tend to have small images. The image itself has no say, or a new shape could mean packing anew.
constexpr int64_t kFewestChannels = 32;
constexpr int64_t kMostFilters = int64_t{256} * 256;

constexpr int64_t kChunkFloatsPerWorker = 256 << 10;
constexpr int64_t kFewestChunkTiles = 64;

/// The distance between planes of this many floats: an odd number of cache lines, so that they fall into different
/// sets.
int64_t plane_stride(int64_t count) { return (ceil_div(count, ScratchLayout::kLine) | 1) * ScratchLayout::kLine; }

/// For each plane, the panels of a matrix [inputs, outputs].
void transform_filters(Context context, const Filters& filters, float* packed) {
  const Routines& simd = context.simd;
  const int64_t width = simd.panel_width;
  const int64_t outputs = filters.shape[0];
  const int64_t inputs = filters.shape[1];
  const int64_t plane = plane_stride(packed_count(simd, inputs, outputs));
  const int workers = context.pool.workers_for(kPlanes * inputs * outputs);
  context.pool.run(ceil_div(outputs, width), workers, [&](int64_t panel, int) {
    constexpr int64_t kBandFloats = 512;
    std::array<float, kTaps * kBandFloats> taps;
    for (int64_t row = 0; row < inputs; row += kBandFloats / width) {
      const int64_t rows = std::min(kBandFloats / width, inputs - row);
      for (int64_t tap = 0; tap < kTaps; ++tap) {
        pack_panels(simd, taps.data() + tap * rows * width, 0,
                    corner_of(filters.tap(tap), filters.dtype, row, panel * width), filters.dtype, rows,
                    std::min(width, outputs - panel * width));
      }
      simd.winograd_filters(taps.data(), packed + (panel * inputs + row) * width, plane, rows * width);
    }
  });
}

class WinogradConv final : public ConvKernel {
 public:
  WinogradConv(Context context, const Problem& problem, const op::Conv& conv, const WindowGeometry& window)
      : ConvKernel(context, problem, conv, window),
        tiles_down_(ceil_div(window.out[1], kTile)),
        tiles_across_(ceil_div(window.out[2], kTile)),
        tiles_(window.batch * tiles_down_ * tiles_across_),
        workers_(context.pool.workers_for(tiles_ * kPlanes * window.in_channels)),
        chunk_(chunk_tiles()),
        input_plane_(plane_stride(chunk_ * window.in_channels)),
        output_plane_(plane_stride(chunk_ * window.out_channels)),
        weight_plane_(plane_stride(packed_count(context.simd, window.in_channels, window.out_channels))),
        zeros_(static_cast<size_t>(window.in_channels)),
        product_(context, {.batch = kPlanes,
                           .rows = {{1, 1, 1, chunk_}, {0, 0, 0, window.in_channels}},
                           .runs = {{0, window.in_channels}},
                           .columns = window.out_channels}) {
    name = "conv_winograd";
    scratch_.add(kPlanes * (input_plane_ + output_plane_));
    pack_weights_as(cat("winograd", context.simd.panel_width), kPlanes * weight_plane_,
                    [context](const Filters& filters, float* packed) { transform_filters(context, filters, packed); });
  }

 private:
  /// The first pixel of a tile in the result.
  struct Corner {
    int64_t image, row, column;
  };

  int64_t chunk_tiles() const {
    const int64_t fitting = workers_ * kChunkFloatsPerWorker / (kPlanes * (window_.in_channels + window_.out_channels));
    return ceil_div(tiles_, ceil_div(tiles_, std::max(fitting, kFewestChunkTiles)));
  }

  Corner corner_of_tile(int64_t tile) const {
    return {tile / (tiles_down_ * tiles_across_), tile / tiles_across_ % tiles_down_ * kTile,
            tile % tiles_across_ * kTile};
  }

  void spread(const float* x, Corner corner, float* planes) const {
    std::array<const float*, kPlanes> pixels{};
    for (int64_t i = 0; i < kPlanes; ++i) {
      const int64_t row = corner.row + i / kSide - window_.pad_before[1];
      const int64_t column = corner.column + i % kSide - window_.pad_before[2];
      const bool inside = row >= 0 && row < window_.in[1] && column >= 0 && column < window_.in[2];
      const int64_t pixel = (corner.image * window_.in[1] + row) * window_.in[2] + column;
      pixels[static_cast<size_t>(i)] = inside ? x + pixel * window_.in_channels : zeros_.data();
    }
    context_.simd.winograd_input(pixels.data(), planes, input_plane_, window_.in_channels);
  }

  void collect(const float* planes, Corner corner, const Output& output) const {
    const int64_t rows = std::min(kTile, window_.out[1] - corner.row);
    const int64_t columns = std::min(kTile, window_.out[2] - corner.column);
    const auto line = [&](int64_t row) {
      return corner_of(output, (corner.image * window_.out[1] + corner.row + row) * window_.out[2] + corner.column, 0);
    };
    std::array<float*, kTile * kTile> pixels{};
    for (int64_t row = 0; row < rows; ++row) {
      for (int64_t i = 0; i < columns; ++i)
        pixels[static_cast<size_t>(row * kTile + i)] = line(row).data + i * output.stride;
    }
    context_.simd.winograd_output(planes, output_plane_, pixels.data(), window_.out_channels);
    for (int64_t row = 0; row < rows; ++row) {
      context_.simd.finish(line(row), line(row).data, output.stride, columns, window_.out_channels);
    }
  }

  void convolve(const float* x, const float* weights, const Output& output, float* scratch) const override {
    float* inputs = scratch;
    float* products = scratch + kPlanes * input_plane_;
    // If the last chunk is short, the rows that the one before left are multiplied again, and ignored.
    for (int64_t start = 0; start < tiles_; start += chunk_) {
      const int64_t count = std::min(chunk_, tiles_ - start);
      context_.pool.run_ranges(count, workers_, [&](int64_t first, int64_t last, int) {
        for (int64_t i = first; i < last; ++i) spread(x, corner_of_tile(start + i), inputs + i * window_.in_channels);
      });
      product_.run(nullptr, [&](int64_t plane) {
        return BlockedProduct::Operands{inputs + plane * input_plane_,
                                        {weights + plane * weight_plane_, 0, 0},
                                        {products + plane * output_plane_, window_.out_channels, nullptr, nullptr, {}}};
      });
      context_.pool.run_ranges(count, workers_, [&](int64_t first, int64_t last, int) {
        for (int64_t i = first; i < last; ++i)
          collect(products + i * window_.out_channels, corner_of_tile(start + i), output);
      });
    }
  }

  int64_t tiles_down_, tiles_across_, tiles_;
  int workers_;
  int64_t chunk_;
  int64_t input_plane_, output_plane_, weight_plane_;
  std::vector<float> zeros_;  ///< A pixel of padding.
  BlockedProduct product_;
};

}  // namespace

std::unique_ptr<Kernel> winograd_conv(Context context, const Problem& problem, const op::Conv& conv,
                                      const WindowGeometry& window) {
  using Axes = WindowGeometry::Axes;
  const bool applies = conv.groups == 1 && conv.window.size.size() == 2 && window.size == Axes{1, 3, 3} &&
                       window.strides == Axes{1, 1, 1} && window.dilations == Axes{1, 1, 1};
  const bool pays = problem.inputs[op::kWeight].constant &&
                    std::min(window.in_channels, window.out_channels) >= kFewestChannels &&
                    window.in_channels * window.out_channels <= kMostFilters;
  return applies && pays ? std::make_unique<WinogradConv>(context, problem, conv, window) : nullptr;
}

}  // namespace hotgraph::cpu
