// Linear. Each row of x is first normalised, and rounded to 8 bits if a matrix has a block format. A task then takes a
// band of rows through one wide panel, or through one of each matrix if there is a gate, and finishes those outputs.
// One row is prepared by the caller alone, so the threads meet once, and reading the weights bounds it.

#include "cpu/panels.h"
#include "cpu/wide_panels.h"

namespace hotgraph::cpu {
namespace {

using op::Linear;

/// Enough that decoding a weight is a small part of its use, and a whole number of register tiles.
constexpr int64_t kMostBandRows = 48;
/// From this many rows on, writing out the forms of Q8_0 codes pays.
constexpr int64_t kFewestOpposedRows = 6;
/// This much of a panel of floats stays in the first-level cache while all of a band's tiles pass.
constexpr int64_t kPieceBytes = 16 << 10;

class LinearKernel final : public Kernel {
 public:
  LinearKernel(Context context, const Problem& problem, const Linear& linear)
      : context_(context),
        linear_(linear),
        rows_(problem.result.shape[0]),
        depth_(problem.inputs[Linear::kData].shape[1]),
        outputs_(problem.result.shape[1]),
        bands_(ceil_div(rows_, kMostBandRows)),
        band_rows_(std::min(rows_, round_up(ceil_div(rows_, bands_), kTileRows))) {
    int64_t weights = 0;
    for (size_t i = Linear::kFirstPart; i < problem.inputs.size() && problem.inputs[i].present; ++i) {
      const WidePanels& part = parts_.emplace_back(context.simd, problem.inputs[i], linear.formats[parts_.size()]);
      packings.push_back(part.packing(context, static_cast<int>(i)));
      rounds_ |= part.format != Quant::None;
      opposes_ |= part.format == Quant::Q8_0 && rows_ >= kFewestOpposedRows && context.simd.decoding().oppose_row;
      weights += part.rows * depth_;
      panels_ += part.count;
    }
    if (linear.gate != op::Activation::None) panels_ = parts_[0].count;
    name = rounds_ ? "linear_quantized" : "linear";
    workers_ = context.pool.workers_for(weights * (rows_ + 4) / 32);

    ScratchLayout layout;
    layout.add(problem.inputs[Linear::kGain].present ? rows_ * depth_ : 0);
    rounded_offset_ = layout.add(rounds_ ? rows_ * blocks() * int64_t{sizeof(RoundedBlock) / sizeof(float)} : 0);
    opposed_offset_ = layout.add(opposes_ ? rows_ * blocks() * int64_t{sizeof(OpposedBlock) / sizeof(float)} : 0);
    scratch_bytes = layout.bytes();
  }

  void launch(Stream&, const Arguments& arguments) const override {
    ThreadPool& pool = context_.pool;
    pool.run_ranges(rows_, pool.workers_for(2 * rows_ * depth_), [&](int64_t first, int64_t last, int) {
      for (int64_t row = first; row < last; ++row) prepare(arguments, row);
    });
    pool.run(bands_ * panels_, workers_,
             [&](int64_t task, int) { compute(arguments, band_of(task / panels_ * band_rows_), task % panels_); });
  }

 private:
  struct Band {
    int64_t first, rows;
  };
  using Sums = std::array<float, kMostBandRows * kWidestPanel>;

  int64_t blocks() const { return depth_ / kBlockColumns; }

  Band band_of(int64_t row) const {
    const int64_t first = row / band_rows_ * band_rows_;
    return {first, std::min(band_rows_, rows_ - first)};
  }

  const float* normalised(const Arguments& arguments, int64_t row) const {
    const bool has_norm = input<float>(arguments, Linear::kGain) != nullptr;
    return (has_norm ? arguments.scratch.as<float>() : input<float>(arguments, Linear::kData)) + row * depth_;
  }

  RoundedBlock* rounded(const Arguments& arguments, Band band) const {
    return reinterpret_cast<RoundedBlock*>(arguments.scratch.as<float>() + rounded_offset_) + band.first * blocks();
  }

  OpposedBlock* opposed(const Arguments& arguments, Band band) const {
    return reinterpret_cast<OpposedBlock*>(arguments.scratch.as<float>() + opposed_offset_) + band.first * blocks();
  }

  void prepare(const Arguments& arguments, int64_t row) const {
    const Routines& simd = context_.simd;
    if (const auto* gain = input<float>(arguments, Linear::kGain)) {
      simd.norm({.centre = false, .epsilon = linear_.epsilon}, input<float>(arguments, Linear::kData) + row * depth_,
                gain, nullptr, arguments.scratch.as<float>() + row * depth_, depth_);
    }
    if (!rounds_) return;
    const Band band = band_of(row);
    RoundedBlock* codes = rounded(arguments, band) + (row - band.first);
    simd.decoding().round_row(normalised(arguments, row), codes, band.rows, blocks());
    if (opposes_) simd.decoding().oppose_row(codes, opposed(arguments, band) + (row - band.first), band.rows, blocks());
  }

  void multiply_panel(const Arguments& arguments, Band band, size_t part, int64_t panel, float* sums) const {
    const WidePanels& matrix = parts_[part];
    const std::byte* weights = input<std::byte>(arguments, Linear::kFirstPart + part) + panel * matrix.panel_bytes;
    if (matrix.format != Quant::None) {
      const DecodingRoutines& simd = context_.simd.decoding();
      const QuantProduct product{rounded(arguments, band), band.rows, blocks(), weights, sums,
                                 opposed(arguments, band)};
      return opposes_ && matrix.format == Quant::Q8_0 ? simd.multiply_opposed(product)
                                                      : simd.multiply_quantized(matrix.format, product);
    }
    const int64_t step_bytes = matrix.panel_bytes / depth_;
    const int64_t piece = kPieceBytes / step_bytes;
    for (int64_t k = 0; k < depth_; k += piece) {
      multiply(context_.simd, matrix.dtype,
               {normalised(arguments, band.first) + k, depth_, weights + k * step_bytes, matrix.width, band.rows,
                std::min(piece, depth_ - k), sums, matrix.width, k != 0});
    }
  }

  void compute(const Arguments& arguments, Band band, int64_t panel) const {
    const Routines& simd = context_.simd;
    size_t part = 0;
    int64_t column = 0;
    for (; panel >= parts_[part].count; ++part) {
      panel -= parts_[part].count;
      column += parts_[part].rows;
    }
    const int64_t width = parts_[part].width;
    alignas(64) Sums sums;
    multiply_panel(arguments, band, part, panel, sums.data());
    if (linear_.gate != op::Activation::None) {
      alignas(64) Sums second;
      multiply_panel(arguments, band, 1, panel, second.data());
      const int64_t count = band.rows * width;
      simd.finish({sums.data(), 0, nullptr, nullptr, {.activation = linear_.gate}}, sums.data(), 0, 1, count);
      std::transform(sums.begin(), sums.begin() + count, second.begin(), sums.begin(), std::multiplies<>());
    }
    const Output output{arguments.result.as<float>(),
                        outputs_,
                        input<float>(arguments, Linear::kBias),
                        input<float>(arguments, Linear::kResidual),
                        {}};
    simd.finish(corner_of(output, band.first, column + panel * width), sums.data(), width, band.rows,
                std::min(width, parts_[part].rows - panel * width));
  }

  Context context_;
  Linear linear_;
  int64_t rows_, depth_, outputs_, bands_, band_rows_;
  std::vector<WidePanels> parts_;
  int64_t panels_ = 0;
  bool rounds_ = false, opposes_ = false;
  int workers_ = 1;
  int64_t rounded_offset_ = 0, opposed_offset_ = 0;
};

}  // namespace

Selection select(Context context, const Problem& problem, const Linear& linear) {
  for (const Operand& matrix : problem.inputs.subspan(Linear::kFirstPart)) {
    if (matrix.present && !matrix.constant) return {nullptr, "the weights must be constant"};
  }
  return {std::make_unique<LinearKernel>(context, problem, linear)};
}

}  // namespace hotgraph::cpu
