// A 3 x 3 Conv by Winograd's F(4 x 4, 3 x 3), which takes a quarter of the multiply-adds and four times the weights.
//
// The result is cut into tiles of 4 x 4 pixels. For a chunk of them that fits the cache, the 6 x 6 input pixels of each
// become one row in each of 36 planes; each plane is multiplied by its own matrix of weights; and the 36 products turn
// back into pixels. An infinity or a NaN in the input spoils all of the tiles that read it.
//
// A narrow layer's weights are transformed once. A wide one's stay in the usual panels and are transformed in the
// cache, a slab at a time, since four times as many would cost too much memory. Where there are enough tiles,
// each thread takes whole chunks, and otherwise they share each of the three steps.

#include <vector>

#include "base/text.h"
#include "cpu/conv.h"

namespace hotgraph::cpu {
namespace {

constexpr int64_t kTile = 4;
constexpr int64_t kSide = 6;
constexpr int64_t kPlanes = kSide * kSide;
constexpr int64_t kTaps = 9;

// Measured on Zen 3 and on a Xeon with AVX-512.
/// With fewer channels the transforms cost more than they save, and their vectors would not be full.
constexpr int64_t kFewestChannels = kMostLanes;
constexpr int64_t kMostNarrowFilters = int64_t{256} * 256;
/// Transforming a filter at run time takes as long as this many multiply-adds with it.
constexpr int64_t kTransformCost = 512;
constexpr int64_t kSlabDepth = 64;
constexpr int64_t kBlockFloats = 16 << 10;
constexpr int64_t kChunkFloats = 128 << 10;
constexpr int64_t kFewestOwnTiles = 24;
constexpr int64_t kSharedTiles = 96;

bool is_narrow(const WindowGeometry& window) { return window.in_channels * window.out_channels <= kMostNarrowFilters; }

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
      simd.winograd_filters(taps.data(), rows * width, packed + (panel * inputs + row) * width, plane, rows * width);
    }
  });
}

class WinogradConv final : public ConvKernel {
 public:
  WinogradConv(Context context, const Problem& problem, const op::Conv& conv, const WindowGeometry& window)
      : ConvKernel(context, problem, conv, window),
        inputs_(window.in_channels),
        outputs_(window.out_channels),
        tiles_down_(ceil_div(window.out[1], kTile)),
        tiles_across_(ceil_div(window.out[2], kTile)),
        tiles_(window.batch * tiles_down_ * tiles_across_),
        zeros_(static_cast<size_t>(inputs_)) {
    name = "conv_winograd";
    cut_chunks(context.pool.workers_for(tiles_ * kPlanes * inputs_ * ceil_div(outputs_, kFewestChannels)));
    input_plane_ = plane_stride(ceil_div(tiles_, chunks_) * inputs_);
    output_plane_ = plane_stride(ceil_div(tiles_, chunks_) * outputs_);
    scratch_.add(chunk_workers_ * kPlanes * (input_plane_ + output_plane_));
    if (is_narrow(window)) {
      weight_plane_ = plane_stride(packed_count(context.simd, inputs_, outputs_));
      pack_weights_as(
          cat("winograd", context.simd.panel_width), kPlanes * weight_plane_,
          [context](const Filters& filters, float* packed) { transform_filters(context, filters, packed); });
    } else {
      weight_plane_ = plane_stride(kSlabDepth * context.simd.panel_width);
      slabs_offset_ = scratch_.add(step_workers_ * kPlanes * weight_plane_);
      pack_weights_as_panels(1);
    }
  }

 private:
  /// The first pixel of a tile in the result.
  struct Corner {
    int64_t image, row, column;
  };

  /// A chunk's tiles as the rows of the planes, before and after their products.
  struct Planes {
    float* inputs;
    float* products;
    int64_t rows;
  };

  void cut_chunks(int workers) {
    // With chunks of its own, a thread reads all of the weights, but none of the other threads' planes.
    const int64_t repaying = std::max<int64_t>(inputs_ * outputs_ / (3 * (inputs_ + outputs_)), kTileRows);
    if (is_narrow(window_) && tiles_ >= workers * repaying) {
      const int64_t fitting =
          std::max(kChunkFloats / (kPlanes * (inputs_ + outputs_)), std::max(repaying, kFewestOwnTiles));
      chunks_ = std::max<int64_t>(tiles_ / (fitting * workers), 1) * workers;
      chunk_workers_ = workers;
    } else {
      const int64_t bands = ceil_div<int64_t>(workers, ceil_div(outputs_, context_.simd.panel_width));
      chunks_ = ceil_div(tiles_, bands * kSharedTiles);
      bands_ = std::clamp<int64_t>(tiles_ / chunks_ / kTileRows, 1, bands);
      step_workers_ = workers;
    }
  }

  /// Calls visit(corner, i) for each of a chunk's tiles.
  template <class Visit>
  void for_each_tile(int64_t start, int64_t count, const Visit& visit) const {
    context_.pool.run_ranges(count, step_workers_, [&](int64_t first, int64_t last, int) {
      const int64_t line = (start + first) / tiles_across_;
      Corner corner{line / tiles_down_, line % tiles_down_ * kTile, (start + first) % tiles_across_ * kTile};
      for (int64_t i = first; i < last; ++i) {
        visit(corner, i);
        corner.column += kTile;
        if (corner.column >= window_.out[2]) corner = {corner.image, corner.row + kTile, 0};
        if (corner.row >= window_.out[1]) corner = {corner.image + 1, 0, 0};
      }
    });
  }

  void spread(const float* x, Corner corner, float* planes) const {
    const int64_t top = corner.row - window_.pad_before[1];
    const int64_t left = corner.column - window_.pad_before[2];
    const int64_t first = std::max<int64_t>(-left, 0);
    const int64_t last = std::min(kSide, window_.in[2] - left);
    std::array<const float*, kPlanes> pixels;
    pixels.fill(zeros_.data());
    for (int64_t row = std::max<int64_t>(-top, 0); row < std::min(kSide, window_.in[1] - top); ++row) {
      const int64_t pixel = (corner.image * window_.in[1] + top + row) * window_.in[2] + left;
      for (int64_t i = first; i < last; ++i) pixels[static_cast<size_t>(row * kSide + i)] = x + (pixel + i) * inputs_;
    }
    context_.simd.winograd_input(pixels.data(), planes, input_plane_, inputs_);
  }

  void collect(const float* planes, Corner corner, const Output& output) const {
    const int64_t pixel = (corner.image * window_.out[1] + corner.row) * window_.out[2] + corner.column;
    context_.simd.winograd_output(planes, output_plane_,
                                  {corner_of(output, pixel, 0), window_.out[2] * output.stride,
                                   window_.out[1] - corner.row, window_.out[2] - corner.column},
                                  outputs_);
  }

  Output products_of(const Planes& planes, int64_t plane, int64_t column) const {
    return {planes.products + plane * output_plane_ + column, outputs_, nullptr, nullptr, {}};
  }

  void multiply_narrow(const Planes& planes, const float* weights) const {
    const int64_t width = context_.simd.panel_width;
    const int64_t block = std::max<int64_t>(kBlockFloats / (inputs_ * width), 1) * width;
    const int64_t blocks = ceil_div(outputs_, block);
    context_.pool.run(kPlanes * blocks, step_workers_, [&](int64_t task, int) {
      const int64_t plane = task / blocks;
      const int64_t column = task % blocks * block;
      const float* panels = weights + plane * weight_plane_ + column * inputs_;
      const int64_t columns = std::min(block, outputs_ - column);
      multiply(context_.simd,
               {planes.inputs + plane * input_plane_, inputs_, panels, inputs_ * width, planes.rows, inputs_, columns,
                false, products_of(planes, plane, column), panels + round_up(columns, width) * inputs_});
    });
  }

  /// Multiplies all planes by one panel of the filters.
  void multiply_wide(const Planes& planes, const float* panel, int64_t column, float* slab) const {
    const int64_t width = context_.simd.panel_width;
    const int64_t tap_stride = inputs_ * width;
    for (int64_t start = 0; start < inputs_; start += kSlabDepth) {
      const int64_t depth = std::min(kSlabDepth, inputs_ - start);
      context_.simd.winograd_filters(panel + start * width, tap_stride, slab, weight_plane_, depth * width);
      const float* next = panel + (start + depth < inputs_ ? (start + depth) * width : kTaps * tap_stride);
      static_assert(kPlanes == kTaps * kStripsPerFetch, "the planes' first strips fetch the next slab between them");
      for (int64_t plane = 0; plane < kPlanes; ++plane) {
        const int64_t part = plane % kStripsPerFetch * (kSlabDepth / kStripsPerFetch) * width;
        multiply(context_.simd,
                 {planes.inputs + plane * input_plane_ + start, inputs_, slab + plane * weight_plane_, 0, planes.rows,
                  depth, std::min(width, outputs_ - column), start != 0, products_of(planes, plane, column),
                  next + plane / kStripsPerFetch * tap_stride + part});
      }
    }
  }

  void multiply_planes(const Planes& planes, const float* weights, float* scratch) const {
    if (is_narrow(window_)) return multiply_narrow(planes, weights);
    const int64_t width = context_.simd.panel_width;
    const int64_t panels = ceil_div(outputs_, width);
    context_.pool.run(bands_ * panels, step_workers_, [&](int64_t task, int worker) {
      const int64_t first = planes.rows * (task / panels) / bands_;
      const int64_t last = planes.rows * (task / panels + 1) / bands_;
      const int64_t column = task % panels * width;
      multiply_wide({planes.inputs + first * inputs_, planes.products + first * outputs_, last - first},
                    weights + column * kTaps * inputs_, column,
                    scratch + slabs_offset_ + worker * kPlanes * weight_plane_);
    });
  }

  void convolve(const float* x, const float* weights, const Output& output, float* scratch) const override {
    context_.pool.run(chunks_, chunk_workers_, [&](int64_t chunk, int worker) {
      const int64_t start = tiles_ * chunk / chunks_;
      float* room = scratch + worker * kPlanes * (input_plane_ + output_plane_);
      const Planes planes{room, room + kPlanes * input_plane_, tiles_ * (chunk + 1) / chunks_ - start};
      for_each_tile(start, planes.rows, [&](Corner at, int64_t i) { spread(x, at, planes.inputs + i * inputs_); });
      multiply_planes(planes, weights, scratch);
      for_each_tile(start, planes.rows,
                    [&](Corner at, int64_t i) { collect(planes.products + i * outputs_, at, output); });
    });
  }

  int64_t inputs_, outputs_;
  int64_t tiles_down_, tiles_across_, tiles_;
  std::vector<float> zeros_;                  ///< A pixel of padding.
  int chunk_workers_ = 1, step_workers_ = 1;  ///< One of them is 1.
  int64_t chunks_ = 0;
  int64_t bands_ = 1;  ///< The parts of a chunk, where a wide layer has fewer panels than workers.
  int64_t input_plane_ = 0, output_plane_ = 0, weight_plane_ = 0;
  int64_t slabs_offset_ = 0;
};

/// A narrow layer's image has no say, or a new shape could mean packing anew. Neither has the size of the batch.
bool pays(const WindowGeometry& window) {
  const int64_t tiles = ceil_div(window.out[1], kTile) * ceil_div(window.out[2], kTile);
  return std::min(window.in_channels, window.out_channels) >= kFewestChannels &&
         (is_narrow(window) || tiles * kPlanes + kTransformCost < window.out_pixels() * kTaps);
}

}  // namespace

std::unique_ptr<Kernel> winograd_conv(Context context, const Problem& problem, const op::Conv& conv,
                                      const WindowGeometry& window) {
  using Axes = WindowGeometry::Axes;
  const bool applies = conv.groups == 1 && conv.window.size.size() == 2 && window.size == Axes{1, 3, 3} &&
                       window.strides == Axes{1, 1, 1} && window.dilations == Axes{1, 1, 1};
  if (!applies || !problem.inputs[op::kWeight].constant || !pays(window)) return nullptr;
  return std::make_unique<WinogradConv>(context, problem, conv, window);
}

}  // namespace hotgraph::cpu
