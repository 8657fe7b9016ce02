// IntegerProduct. A task copies a band of rows, or the patches of a band of pixels, into its scratch memory, and takes
// it through some of the weights' panels, a block at a time that stays in the second-level cache. The epilogue follows
// each strip while that is in the first. The multipliers bound it from about 8 rows up.
//
// A depthwise convolution has no sum over channels to fill a quad. Its short sums are exact in float32, so it borrows
// the float kernel.

#include <bit>
#include <cmath>
#include <cstring>
#include <numeric>

#include "base/text.h"
#include "cpu/packed_input.h"
#include "cpu/panels.h"
#include "cpu/simd/integer.h"
#include "cpu/window.h"

namespace hotgraph::cpu {
namespace {

using op::IntegerProduct;

// In bytes. With the next block on its way, they fit 512 KiB of second-level cache.
constexpr int64_t kBlockBytes = 96 << 10;
constexpr int64_t kBandBytes = 96 << 10;
constexpr int64_t kFewestBandRows = 16;

bool is_calibrated(const Problem& problem) { return problem.inputs[IntegerProduct::kDataZero].dtype == DType::F32; }

IntegerColumns terms_of(const Arguments& arguments, bool calibrated, int64_t column = 0) {
  const auto from_column = [column](const auto* vector) { return vector ? vector + column : nullptr; };
  const Address zero = arguments.inputs[IntegerProduct::kDataZero];
  return {calibrated ? static_cast<int32_t>(zero.as<float>()[1]) : *zero.as<uint8_t>(),
          calibrated ? zero.as<float>()[0] : 1, from_column(input<int8_t>(arguments, IntegerProduct::kWeightZero)),
          from_column(input<int32_t>(arguments, IntegerProduct::kOffset)),
          from_column(input<float>(arguments, IntegerProduct::kScale))};
}

void finish_in_place(const Routines& simd, const Output& output, int64_t rows, int64_t columns) {
  if (output.bias || output.residual || output.epilogue.scale != 1 ||
      output.epilogue.activation != op::Activation::None) {
    simd.finish(output, output.data, output.stride, rows, columns);
  }
}

/// The weights as words: a line whose first word says if all pairs fit 16 bits, and then each matrix's panels.
struct IntegerPanels {
  static constexpr int64_t kHeader = ScratchLayout::kLine;

  IntegerPanels(const Routines& simd, const Shape& w)
      : matrices(w[0]),
        columns(w[1]),
        depth(w[2]),
        width(simd.panel_width),
        quads(ceil_div(depth, 4)),
        count(ceil_div(columns, width)) {}

  int64_t panel_words() const { return (quads + 1) * width; }
  int64_t start_of(int64_t matrix, int64_t panel) const { return kHeader + (matrix * count + panel) * panel_words(); }

  /// Whether two neighbouring weights times any uint8 always sum within int16.
  bool pairs_fit(const int8_t* column) const {
    int largest = 0;
    for (int64_t k = 0; k + 1 < depth; k += 2) largest = std::max(largest, std::abs(column[k] + column[k + 1]));
    return largest <= 128;
  }

  bool fill(const int8_t* column, int64_t present, uint32_t* panel) const {
    bool fits = true;
    std::fill_n(panel, panel_words(), 0);
    for (int64_t i = 0; i < present; ++i, column += depth, ++panel) {
      fits = fits && pairs_fit(column);
      panel[0] = static_cast<uint32_t>(std::accumulate(column, column + depth, 0));
      for (int64_t quad = 0; quad < depth / 4; ++quad) std::memcpy(panel + (quad + 1) * width, column + 4 * quad, 4);
      std::memcpy(panel + quads * width, column + depth / 4 * 4, static_cast<size_t>(depth % 4));
    }
    return fits;
  }

  Packing packing(ThreadPool& pool) const {
    const auto write = [*this, &pool](const HostTensor& source, std::byte* destination) {
      const HostTensor w = source.dense();
      auto* words = reinterpret_cast<uint32_t*>(destination);
      std::atomic<bool> fits = true;
      pool.run(matrices * count, pool.workers_for(2 * w.count()), [&](int64_t task, int) {
        const int64_t first = task % count * width;
        const int8_t* column = w.as<int8_t>() + (task / count * columns + first) * depth;
        if (!fill(column, std::min(width, columns - first), words + start_of(0, task))) fits = false;
      });
      std::fill_n(words, kHeader, fits ? 1 : 0);
    };
    return {op::kWeight, cat("quad panels of ", width), static_cast<size_t>(start_of(matrices, 0)) * 4, write};
  }

  int64_t matrices, columns, depth, width, quads, count;
};

/// Copies what one output pixel's window covers of `channels` channels, with `zero` for the padding.
void copy_patch(const WindowGeometry& window, const uint8_t* x, int64_t pixel, int64_t channels, uint8_t zero,
                uint8_t* to) {
  WindowGeometry::Axes origin{};
  for (size_t axis = origin.size(); axis-- > 0; pixel /= window.out[axis]) {
    origin[axis] = pixel % window.out[axis] * window.strides[axis] - window.pad_before[axis];
  }
  const auto inside = [&](size_t axis, int64_t position) { return position >= 0 && position < window.in[axis]; };
  const bool adjacent = channels == window.in_channels && window.dilations[2] == 1 && inside(2, origin[2]) &&
                        inside(2, origin[2] + window.size[2] - 1);
  const int64_t run = adjacent ? window.size[2] : 1;
  for (int64_t i = 0, d = origin[0]; i < window.size[0]; ++i, d += window.dilations[0]) {
    for (int64_t j = 0, h = origin[1]; j < window.size[1]; ++j, h += window.dilations[1]) {
      const int64_t line = ((pixel * window.in[0] + d) * window.in[1] + h) * window.in[2];
      for (int64_t k = 0, w = origin[2]; k < window.size[2]; k += run, w += window.dilations[2]) {
        to = inside(0, d) && inside(1, h) && inside(2, w)
                 ? std::copy_n(x + (line + w) * window.in_channels, run * channels, to)
                 : std::fill_n(to, run * channels, zero);
      }
    }
  }
}

/// Whether the patches are the pixels themselves, which are then the rows of a matrix.
bool is_pointwise(const WindowGeometry& window) {
  return window.taps() == 1 && window.out == window.in && window.strides == WindowGeometry::Axes{1, 1, 1};
}

class IntegerKernel final : public Kernel {
 public:
  IntegerKernel(Context context, const Problem& problem, const IntegerProduct& product)
      : context_(context),
        epilogue_(product.epilogue),
        calibrated_(is_calibrated(problem)),
        panels_(context.simd, problem.inputs[op::kWeight].shape) {
    name = product.window ? "conv_int8" : "gemm_int8";
    if (product.window) window_ = window_geometry(problem, *product.window);
    if (window_ && panels_.matrices == 1 && is_pointwise(*window_)) window_.reset();
    rows_ = problem.result.count() / (panels_.matrices * panels_.columns);
    cut_result();
    ScratchLayout scratch;
    scratch.add(workers_ * band_words());
    weights_ = PackedInput(*this, scratch, problem, panels_.packing(context.pool));
    scratch_bytes = scratch.bytes();
  }

  void launch(Stream&, const Arguments& arguments) const override {
    const auto* weights = weights_.prepare<uint32_t>(arguments);
    const bool split = context_.simd.integer().needs_split(weights[0] != 0);
    context_.pool.run(panels_.matrices * bands_ * parts_, workers_, [&](int64_t task, int worker) {
      const int64_t first = task / parts_ % bands_ * band_rows_;
      uint32_t* words = arguments.scratch.as<uint32_t>() + worker * band_words();
      const Band band{task / (parts_ * bands_),
                      first,
                      std::min(band_rows_, rows_ - first),
                      split,
                      words,
                      reinterpret_cast<int32_t*>(words + band_rows_ * row_words(true))};
      gather(arguments, band);
      const int64_t end = std::min(panels_.count, (task % parts_ + 1) * part_panels_);
      for (int64_t panel = task % parts_ * part_panels_; panel < end; panel += block_panels_) {
        multiply(arguments, band, weights, panel, std::min(end, panel + block_panels_));
      }
    });
  }

 private:
  struct Band {
    int64_t matrix, first, rows;
    bool split;
    uint32_t* words;
    int32_t* sums;
  };

  int64_t row_words(bool split) const { return panels_.quads * (split ? 2 : 1); }
  int64_t band_words() const { return round_up(band_rows_ * (row_words(true) + 1), ScratchLayout::kLine); }

  /// Threads divide the rows first, since each part of the columns copies them again.
  void cut_result() {
    const int64_t products = panels_.matrices * (rows_ + kIntegerTileRows) * panels_.count * panels_.panel_words();
    workers_ = context_.pool.workers_for(products / 8);
    const int64_t wanted =
        ceil_div<int64_t>(workers_ == 1 ? 1 : workers_ * ThreadPool::kTasksPerWorker, panels_.matrices);
    const int64_t most_rows = std::max(kFewestBandRows, kBandBytes / (4 * panels_.quads));
    bands_ =
        std::max(ceil_div(rows_, most_rows), rows_ > panels_.columns ? std::min(wanted, rows_ / kFewestBandRows) : 1);
    band_rows_ = round_up(ceil_div(rows_, bands_), kIntegerTileRows);
    bands_ = ceil_div(rows_, band_rows_);
    part_panels_ = ceil_div(panels_.count, ceil_div(wanted, bands_));
    parts_ = ceil_div(panels_.count, part_panels_);
    block_panels_ = std::max<int64_t>(kBlockBytes / (4 * panels_.panel_words()), 1);
  }

  void gather(const Arguments& arguments, const Band& band) const {
    const auto* x = input<uint8_t>(arguments, op::kData);
    const IntegerColumns terms = terms_of(arguments, calibrated_);
    const int64_t depth = panels_.depth, quads = panels_.quads;
    for (int64_t row = 0; row < band.rows; ++row) {
      uint32_t* words = band.words + row * row_words(band.split);
      auto* bytes = reinterpret_cast<uint8_t*>(words);
      words[quads - 1] = 0;
      if (window_) {
        const int64_t channels = window_->in_channels / panels_.matrices;
        copy_patch(*window_, x + band.matrix * channels, band.first + row, channels, static_cast<uint8_t>(terms.x_zero),
                   bytes);
      } else {
        std::copy_n(x + (band.matrix * rows_ + band.first + row) * depth, depth, bytes);
      }
      if (terms.w_zero)
        band.sums[row] = std::accumulate(bytes, bytes + depth, static_cast<int32_t>(-depth * terms.x_zero));
      if (!band.split) continue;
      constexpr uint32_t kEvenBytes = 0x00FF00FF;
      std::transform(words, words + quads, words + quads, [](uint32_t quad) { return quad >> 8 & kEvenBytes; });
      std::transform(words, words + quads, words, [](uint32_t quad) { return quad & kEvenBytes; });
    }
  }

  void multiply(const Arguments& arguments, const Band& band, const uint32_t* weights, int64_t first_panel,
                int64_t last_panel) const {
    // Groups lie side by side in the result, and the matrices of a batch one below the other.
    const int64_t column = first_panel * panels_.width + (window_ ? band.matrix * panels_.columns : 0);
    const Output whole = output_of(arguments, window_ ? window_->out_channels : panels_.columns, epilogue_);
    const Output corner = corner_of(whole, band.first + (window_ ? 0 : band.matrix * rows_), column);
    IntegerStrip strip{};
    strip.a_stride = row_words(band.split);
    strip.split = band.split;
    strip.quads = panels_.quads;
    strip.panels = weights + panels_.start_of(band.matrix, first_panel);
    strip.columns = std::min(panels_.columns, last_panel * panels_.width) - first_panel * panels_.width;
    strip.terms = terms_of(arguments, calibrated_, column);
    strip.result_stride = whole.stride;
    const auto multiply_strip = context_.simd.integer().multiply;
    for (int64_t row = 0; row < band.rows; row += kIntegerTileRows) {
      const Output output = corner_of(corner, row, 0);
      strip.a = band.words + row * strip.a_stride;
      strip.rows = std::min<int64_t>(kIntegerTileRows, band.rows - row);
      strip.row_sums = band.sums + row;
      strip.result = output.data;
      multiply_strip(strip);
      finish_in_place(context_.simd, output, strip.rows, strip.columns);
    }
  }

  Context context_;
  op::Epilogue epilogue_;
  bool calibrated_;
  IntegerPanels panels_;
  std::optional<WindowGeometry> window_;
  PackedInput weights_;
  int64_t rows_ = 0;  ///< Of each matrix.
  int64_t band_rows_ = 0, bands_ = 0, part_panels_ = 0, parts_ = 0, block_panels_ = 0;
  int workers_ = 1;
};

class IntegerDepthwise final : public Kernel {
 public:
  /// So many products of two bytes sum within float32's 24 bits.
  static constexpr int64_t kMostTaps = 256;

  IntegerDepthwise(Context context, const Problem& problem, const IntegerProduct& product, const op::Window& window)
      : context_(context),
        epilogue_(product.epilogue),
        calibrated_(is_calibrated(problem)),
        window_(window_geometry(problem, window)),
        count_(problem.inputs[op::kData].count()),
        workers_(context.pool.workers_for(problem.result.count() * window_.taps() / 4)) {
    name = "conv_depthwise_int8";
    ScratchLayout scratch;
    scratch.add(count_);
    filters_offset_ = scratch.add(window_.taps() * window_.in_channels);
    scratch_bytes = scratch.bytes();
  }

  void launch(Stream&, const Arguments& arguments) const override {
    const IntegerColumns terms = terms_of(arguments, calibrated_);
    const int64_t channels = window_.in_channels, taps = window_.taps();
    auto* image = arguments.scratch.as<float>();
    float* filters = image + filters_offset_;
    const auto* w = input<int8_t>(arguments, op::kWeight);
    for (int64_t c = 0; c < channels; ++c) {
      for (int64_t tap = 0; tap < taps; ++tap)
        filters[tap * channels + c] = static_cast<float>(w[c * taps + tap] - (terms.w_zero ? terms.w_zero[c] : 0));
    }
    const auto* x = input<uint8_t>(arguments, op::kData);
    context_.pool.run_ranges(count_, context_.pool.workers_for(count_ / 2), [&](int64_t first, int64_t last, int) {
      std::transform(x + first, x + last, image + first,
                     [zero = terms.x_zero](uint8_t code) { return static_cast<float>(code - zero); });
    });
    context_.pool.run(line_count(window_), workers_, [&](int64_t line, int) {
      const Output y = corner_of(output_of(arguments, channels, epilogue_), line * window_.out[2], 0);
      for_each_patch<float>(window_, image, filters, line, [&](const Patch<float>& patch, const auto& out) {
        context_.simd.patch_dot(patch, y.data + out[2] * channels);
      });
      for (int64_t pixel = 0; pixel < window_.out[2]; ++pixel) apply(terms, y.data + pixel * channels, channels);
      finish_in_place(context_.simd, y, window_.out[2], channels);
    });
  }

 private:
  static void apply(IntegerColumns terms, float* sums, int64_t channels) {
    // Loops without branches, which the compiler vectorises. In between, each float holds the bits of an integer.
    const auto bits = [](int32_t sum) { return std::bit_cast<float>(sum); };
    const auto whole = [](float sum) { return std::bit_cast<int32_t>(sum); };
    float* end = sums + channels;
    std::transform(sums, end, sums, [&](float sum) { return bits(static_cast<int32_t>(sum)); });
    if (terms.offset) {
      std::transform(sums, end, terms.offset, sums,
                     [&](float sum, int32_t offset) { return bits(whole(sum) + offset); });
    }
    if (terms.scale) {
      std::transform(sums, end, terms.scale, sums,
                     [&](float sum, float scale) { return static_cast<float>(whole(sum)) * (scale * terms.x_scale); });
    }
  }

  Context context_;
  op::Epilogue epilogue_;
  bool calibrated_;
  WindowGeometry window_;
  int64_t count_;
  int workers_;
  int64_t filters_offset_ = 0;
};

}  // namespace

Selection select(Context context, const Problem& problem, const IntegerProduct& product) {
  const Shape& w = problem.inputs[op::kWeight].shape;
  if (product.window && w[1] == 1 && w[0] == problem.inputs[op::kData].shape[1] &&
      w[2] <= IntegerDepthwise::kMostTaps) {
    return {std::make_unique<IntegerDepthwise>(context, problem, product, *product.window)};
  }
  return {std::make_unique<IntegerKernel>(context, problem, product)};
}

Selection select(Context context, const Problem& problem, const op::Calibrate&) {
  const int64_t count = problem.inputs[0].count();
  const int workers = context.pool.workers_for(count / 2);
  const auto body = [=](Stream&, const Arguments& arguments) {
    auto* ranges = arguments.scratch.as<FloatRange>();
    std::fill_n(ranges, workers, FloatRange{});
    const auto joined = [](FloatRange a, FloatRange b) {
      return FloatRange{std::min(a.least, b.least), std::max(a.most, b.most)};
    };
    context.pool.run_ranges(count, workers, [&](int64_t first, int64_t last, int worker) {
      ranges[worker] =
          joined(ranges[worker], context.simd.integer().range(input<float>(arguments, 0) + first, last - first));
    });
    const auto [least, most] = std::accumulate(ranges, ranges + workers, FloatRange{}, joined);
    auto* result = arguments.result.as<float>();
    result[0] = least == most ? 1 : (most - least) / 255;
    result[1] = std::nearbyint(std::fmin(0 - least / result[0], 255.0F));
  };
  return kernel_of("calibrate", body, static_cast<size_t>(workers) * sizeof(FloatRange));
}

}  // namespace hotgraph::cpu
