// IntegerProduct. A task takes a band of rows through some of the weights' panels. It reads the rows where they lie, or
// copies the patches of a band of pixels into its scratch memory. The multipliers bound it from about 8 rows up.

#include "cpu/integer_product.h"

#include <array>
#include <cmath>
#include <cstring>
#include <limits>
#include <numeric>

#include "base/text.h"
#include "cpu/packed_input.h"
#include "cpu/window.h"

namespace hotgraph::cpu {
namespace {

using op::IntegerProduct;

/// A band's rows, with a cache line of results each, fit the first-level cache if they are short.
constexpr int64_t kBandBytes = 20 << 10;
/// Enough to hide the wait for weights that come from memory.
constexpr int64_t kFewestBandRows = 72;
/// A whole number of register tiles of any instruction set.
constexpr int64_t kRowMultiple = 12;
/// The epilogue follows this many columns while they are in the cache.
constexpr int64_t kBlockColumns = 128;

/// The weights as words: a line whose first word says if any quad must be widened, and then each matrix's panels.
struct IntegerPanels {
  static constexpr int64_t kHeader = ScratchLayout::kLine;

  IntegerPanels(const Routines& simd, const Shape& w)
      : matrices(w[0]), columns(w[1]), depth(w[2]), width(simd.panel_width), count(ceil_div(columns, width)) {
    layout.quads = ceil_div(depth, 4);
    layout.sums = layout.quads * width;
    layout.counts = layout.sums + width;
    layout.order = layout.counts + 2;
    layout.words = round_up(layout.order + layout.quads, ScratchLayout::kLine);
  }

  int64_t start_of(int64_t matrix, int64_t panel) const { return kHeader + (matrix * count + panel) * layout.words; }

  void fill(const int8_t* column, int64_t present, uint32_t* panel) const {
    std::fill_n(panel, layout.words, 0);
    for (int64_t i = 0; i < present; ++i, column += depth, ++panel) {
      for (int64_t quad = 0; quad < depth / 4; ++quad) std::memcpy(panel + quad * width, column + 4 * quad, 4);
      std::memcpy(panel + layout.sums - width, column + depth / 4 * 4, static_cast<size_t>(depth % 4));
      panel[layout.sums] = static_cast<uint32_t>(std::accumulate(column, column + depth, 0));
    }
  }

  /// Gives whether any quad must be widened.
  bool order_quads(const IntegerRoutines& simd, uint32_t* panel) const {
    constexpr int64_t kPartnersTried = 6;
    uint32_t *first = panel + layout.order, *end = first + layout.quads, *wide = first, *last = end;
    for (uint32_t quad = 0; quad < layout.quads; ++quad) {
      *(simd.fits_bytes(panel + quad * width, nullptr) ? wide++ : --last) = quad;
    }
    uint32_t* alone = first;
    for (uint32_t* next = first; next < wide; ++next) {
      for (int64_t back = 1; back <= std::min<int64_t>(kPartnersTried, next - alone); ++back) {
        if (!simd.fits_bytes(panel + *next * width, panel + next[-back] * width)) continue;
        std::swap(*alone++, next[-back]);
        std::swap(*alone++, *next);
        break;
      }
    }
    std::sort(alone, wide);
    std::reverse(wide, end);
    panel[layout.counts] = static_cast<uint32_t>(alone - first);
    panel[layout.counts + 1] = static_cast<uint32_t>(wide - first);
    return wide != end;
  }

  Packing packing(Context context) const {
    const auto write = [*this, context](const HostTensor& source, std::byte* destination) {
      const HostTensor w = source.dense();
      auto* words = reinterpret_cast<uint32_t*>(destination);
      std::atomic<bool> widens = false;
      context.pool.run(matrices * count, context.pool.workers_for(2 * w.count()), [&](int64_t task, int) {
        const int64_t first = task % count * width;
        uint32_t* panel = words + start_of(0, task);
        fill(w.as<int8_t>() + (task / count * columns + first) * depth, std::min(width, columns - first), panel);
        if (order_quads(context.simd.integer(), panel)) widens = true;
      });
      std::fill_n(words, kHeader, widens ? 1 : 0);
    };
    return {op::kWeight, cat("quad panels of ", width), static_cast<size_t>(start_of(matrices, 0)) * 4, write};
  }

  int64_t matrices, columns, depth, width, count;
  QuadPanel layout{};
};

/// Copies `count` runs of bytes. A short one takes two moves that may overlap.
template <int64_t kMove = 16>
void copy_runs(uint8_t* to, int64_t to_step, const uint8_t* from, int64_t from_step, int64_t count, int64_t bytes) {
  if constexpr (kMove > 1) {
    if (bytes < kMove) return copy_runs<kMove / 2>(to, to_step, from, from_step, count, bytes);
  }
  for (; count > 0; --count, to += to_step, from += from_step) {
    if (bytes > 2 * kMove) {
      std::memcpy(to, from, static_cast<size_t>(bytes));
    } else {
      std::memcpy(to, from, kMove);
      std::memcpy(to + bytes - kMove, from + bytes - kMove, kMove);
    }
  }
}

/// Copies what output pixels' windows cover of some channels into rows, with `zero` for the padding.
struct PatchCopier {
  const WindowGeometry& window;
  const uint8_t* x;
  int64_t channels, stride;
  uint8_t zero;

  void copy(int64_t pixel, int64_t count, uint8_t* to) const {
    const int64_t last_origin = window.in[2] - 1 - (window.size[2] - 1) * window.dilations[2] + window.pad_before[2];
    for (const int64_t end = pixel + count; pixel < end; pixel += count, to += count * stride) {
      const int64_t line = pixel / window.out[2], w = pixel % window.out[2];
      const TapRange planes = taps_within(window, 0, line / window.out[1] % window.out[0], 0, window.in[0]);
      const TapRange lines = taps_within(window, 1, line % window.out[1], 0, window.in[1]);
      const TapRange pixels = taps_within(window, 2, w, 0, window.in[2]);
      // The windows that lie wholly inside a line are all alike.
      count = pixels.count < window.size[2] ? 1 : std::min(window.out[2], last_origin / window.strides[2] + 1) - w;
      count = std::min(count, end - pixel);
      const uint8_t* image = x + line / (window.out[0] * window.out[1]) * window.in_pixels() * window.in_channels;
      copy_alike(image, planes, lines, pixels, count, to);
    }
  }

  void copy_alike(const uint8_t* image, TapRange planes, TapRange lines, TapRange pixels, int64_t count,
                  uint8_t* rows) const {
    if (planes.count * lines.count * pixels.count < window.taps()) std::fill_n(rows, count * stride, zero);
    const int64_t pixel_step = window.in_channels;
    const int64_t run = channels == pixel_step && window.dilations[2] == 1 ? pixels.count : 1;
    for (int64_t i = 0, d = planes.position; i < planes.count; ++i, d += window.dilations[0]) {
      for (int64_t j = 0, h = lines.position; j < lines.count; ++j, h += window.dilations[1]) {
        const uint8_t* from = image + ((d * window.in[1] + h) * window.in[2] + pixels.position) * pixel_step;
        const int64_t tap = ((planes.first + i) * window.size[1] + lines.first + j) * window.size[2] + pixels.first;
        for (int64_t k = 0; k < pixels.count; k += run, from += window.dilations[2] * pixel_step) {
          copy_runs(rows + (tap + k) * channels, stride, from, window.strides[2] * pixel_step, count, run * channels);
        }
      }
    }
  }
};

/// Whether the patches are the pixels themselves, which are then the rows of a matrix.
bool is_pointwise(const WindowGeometry& window) {
  return window.taps() == 1 && window.out == window.in && window.strides == WindowGeometry::Axes{1, 1, 1};
}

class IntegerKernel final : public Kernel {
 public:
  IntegerKernel(Context context, const Problem& problem, const IntegerProduct& product)
      : context_(context),
        result_(problem, product),
        panels_(context.simd, problem.inputs[op::kWeight].shape),

        rows_(problem.result.count() / (panels_.matrices * panels_.columns)) {
    name = product.window ? "conv_int8" : "gemm_int8";
    if (product.window) window_ = window_geometry(problem, *product.window);
    if (window_ && panels_.matrices == 1 && is_pointwise(*window_)) window_.reset();
    copies_ = window_ || panels_.depth % 4 != 0;
    cut_result();
    ScratchLayout band, scratch;
    band.add(sizeof(int64_t) / 4);
    copy_offset_ = band.add(copies_ ? band_rows_ * panels_.layout.quads : 0);
    halves_offset_ = band.add(band_rows_ * 2 * panels_.layout.quads);
    sums_offset_ = band.add(band_rows_);
    band_words_ = band.count();
    scratch.add(workers_ * band_words_);
    weights_ = PackedInput(*this, scratch, problem, panels_.packing(context));
    scratch_bytes = scratch.bytes();
  }

  void launch(Stream&, const Arguments& arguments) const override {
    const auto* weights = weights_.prepare<uint32_t>(arguments);
    const IntegerOutput output = result_.output(arguments);
    // A worker's memory starts with the number of the band that it holds.
    const auto memory_of = [&](int worker) { return arguments.scratch.as<uint32_t>() + worker * band_words_; };
    const auto held_by = [&](int worker) -> int64_t& { return *reinterpret_cast<int64_t*>(memory_of(worker)); };
    for (int worker = 0; worker < workers_; ++worker) held_by(worker) = -1;

    context_.pool.run(panels_.matrices * bands_ * parts_, workers_, [&](int64_t task, int worker) {
      const int64_t band = task / parts_, matrix = band / bands_;
      const bool is_held = std::exchange(held_by(worker), band) == band;
      IntegerBlock block = rows_of(input<uint8_t>(arguments, op::kData), band, memory_of(worker));
      if (!is_held) prepare(arguments, output, block, matrix, weights[0] != 0, memory_of(worker));
      const int64_t first = task % parts_ * part_columns_, end = std::min(panels_.columns, first + part_columns_);
      for (int64_t column = first; column < end; column += kBlockColumns) {
        block.panels = weights + panels_.start_of(matrix, column / panels_.width);
        block.column = column + (window_ ? matrix * panels_.columns : 0);
        block.columns = std::min(kBlockColumns, end - column);
        context_.simd.integer().multiply(block, output);
        result_.finish(context_.simd, arguments, block.row, block.rows, block.column, block.columns);
      }
    });
  }

 private:
  /// Threads divide the rows first, so that each finds its own again in the next step.
  void cut_result() {
    const int64_t products = panels_.matrices * (rows_ + 4) * panels_.count * panels_.layout.words;
    workers_ = context_.pool.workers_for(products / 8);
    const int64_t wanted =
        ceil_div<int64_t>(workers_ == 1 ? 1 : workers_ * ThreadPool::kTasksPerWorker, panels_.matrices);
    bands_ = ceil_div(rows_, std::max(kFewestBandRows, kBandBytes / (panels_.depth + 64)));
    bands_ = std::max(bands_, std::min(ceil_div(wanted, panels_.count), ceil_div(rows_, kRowMultiple)));
    band_rows_ = std::min(rows_, round_up(ceil_div(rows_, bands_), kRowMultiple));
    bands_ = ceil_div(rows_, band_rows_);
    part_columns_ = ceil_div(panels_.count, ceil_div(wanted, bands_)) * panels_.width;
    parts_ = ceil_div(panels_.columns, part_columns_);
  }

  /// Groups lie side by side in the result, and the matrices of a batch one below the other.
  IntegerBlock rows_of(const uint8_t* x, int64_t band, const uint32_t* memory) const {
    const int64_t first = band % bands_ * band_rows_;
    IntegerBlock block{};
    block.row = first + (window_ ? 0 : band / bands_ * rows_);
    block.rows = std::min(band_rows_, rows_ - first);
    block.x = copies_ ? reinterpret_cast<const uint8_t*>(memory + copy_offset_) : x + block.row * panels_.depth;

    block.halves = memory + halves_offset_;
    block.row_sums = reinterpret_cast<const int32_t*>(memory + sums_offset_);
    block.layout = panels_.layout;
    return block;
  }

  /// Writes what the block reads of the worker's memory. The bytes that fill up a row's last quad meet weights of 0.
  void prepare(const Arguments& arguments, const IntegerOutput& output, const IntegerBlock& block, int64_t matrix,
               bool widens, uint32_t* memory) const {
    const auto* x = input<uint8_t>(arguments, op::kData);
    auto* copy = reinterpret_cast<uint8_t*>(memory + copy_offset_);
    const int64_t depth = panels_.depth, quads = panels_.layout.quads;
    if (window_) {
      const int64_t channels = window_->in_channels / panels_.matrices;
      const PatchCopier copier{*window_, x + matrix * channels, channels, 4 * quads,
                               static_cast<uint8_t>(output.x_zero)};
      copier.copy(block.row, block.rows, copy);
    } else if (copies_) {
      copy_runs(copy, 4 * quads, x + block.row * depth, depth, block.rows, depth);
    }
    if (widens) context_.simd.integer().split(block.x, block.rows * quads, memory + halves_offset_);
    for (int64_t row = 0; output.w_zero && row < block.rows; ++row) {
      const uint8_t* bytes = block.x + row * 4 * quads;
      memory[sums_offset_ + row] = std::accumulate(bytes, bytes + depth, static_cast<uint32_t>(-depth * output.x_zero));
    }
  }

  Context context_;
  IntegerResult result_;
  IntegerPanels panels_;
  std::optional<WindowGeometry> window_;
  PackedInput weights_;

  int64_t rows_;  ///< Of each matrix.
  bool copies_ = false;
  int64_t band_rows_ = 0, bands_ = 0, part_columns_ = 0, parts_ = 0;
  int64_t copy_offset_ = 0, halves_offset_ = 0, sums_offset_ = 0, band_words_ = 0;
  int workers_ = 1;
};

}  // namespace

double repeat_integer_block(const Routines& simd) {
  constexpr int64_t kDepth = 384, kWidest = 64, kRounds = 1000;
  const IntegerPanels panels(simd, {1, simd.panel_width, kDepth});
  alignas(64) std::array<uint32_t, (kDepth / 4 + 4) * kWidest> panel{};
  alignas(64) std::array<uint32_t, kRowMultiple * kDepth / 2> x{};
  alignas(64) std::array<int32_t, kRowMultiple * kWidest> sums;
  panels.order_quads(simd.integer(), panel.data());
  const IntegerBlock block{reinterpret_cast<uint8_t*>(x.data()),
                           x.data(),
                           nullptr,
                           panel.data(),
                           panels.layout,
                           0,
                           kRowMultiple,
                           0,
                           panels.width};
  IntegerOutput output{};
  output.data = sums.data();
  output.stride = panels.width;
  for (int64_t round = 0; round < kRounds; ++round) simd.integer().multiply(block, output);
  return static_cast<double>(2 * kRounds * kRowMultiple * kDepth * panels.width);
}

IntegerResult::IntegerResult(const Problem& problem, const IntegerProduct& product)
    : epilogue_(product.epilogue),
      stride_(problem.result.shape[product.window ? 1 : -1]),
      calibrated_(problem.inputs[IntegerProduct::kDataZero].dtype == DType::F32),
      rounds_(problem.result.dtype == DType::U8) {
  constexpr float kInfinity = std::numeric_limits<float>::infinity();
  if (!rounds_ || epilogue_.activation == op::Activation::Clamp) return;
  epilogue_.low = epilogue_.activation == op::Activation::Relu ? 0 : -kInfinity;
  epilogue_.high = kInfinity;
}

IntegerOutput IntegerResult::output(const Arguments& arguments) const {
  const Address zero = arguments.inputs[IntegerProduct::kDataZero];
  const int32_t y_zero = rounds_ ? *input<uint8_t>(arguments, IntegerProduct::kResultZero) : 0;
  const auto saturated = [&](float bound) {
    return std::clamp(bound, static_cast<float>(-y_zero), static_cast<float>(255 - y_zero));
  };
  return {.x_zero = calibrated_ ? static_cast<int32_t>(zero.as<float>()[1]) : *zero.as<uint8_t>(),
          .w_zero = input<int8_t>(arguments, IntegerProduct::kWeightZero),
          .offset = input<int32_t>(arguments, IntegerProduct::kOffset),
          .scale = input<float>(arguments, IntegerProduct::kScale),
          .factor = epilogue_.scale * (calibrated_ ? zero.as<float>()[0] : 1),
          .bias = input<float>(arguments, op::kBias),
          .rounds = rounds_,
          .rounding = {saturated(epilogue_.low), saturated(epilogue_.high), y_zero},
          .data = arguments.result.as(),
          .stride = stride_};
}

void IntegerResult::finish(const Routines& simd, const Arguments& arguments, int64_t row, int64_t rows, int64_t column,
                           int64_t columns) const {
  Output rest = output_of(arguments, stride_, epilogue_);
  if (rounds_ || (!rest.residual && epilogue_.activation == op::Activation::None)) return;
  rest.bias = nullptr;
  rest.epilogue.scale = 1;
  rest = corner_of(rest, row, column);
  simd.finish(rest, rest.data, rest.stride, rows, columns);
}

Selection select(Context context, const Problem& problem, const IntegerProduct& product) {
  if (Selection depthwise = select_integer_depthwise(context, problem, product); depthwise.kernel) return depthwise;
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
