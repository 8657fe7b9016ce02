// States a MatMul or a Conv as Hopper's GEMM.

#include "hopper/gemm.h"

#include <algorithm>
#include <limits>
#include <tuple>

#include "base/text.h"
#include "device/packing.h"
#include "hopper/select.h"
#include "host/spreading.h"

namespace hotgraph::cuda {
namespace {

/// The kernel has 32-bit indices.
constexpr int64_t kMaxResults = int64_t{1} << 30;

/// b [N, taps, depth] as pack_matmul_weight and pack_conv_weight leave it.
Operand packed_rows(DType dtype, int64_t n, int64_t taps, int64_t depth) {
  return {{dtype, {n, taps, depth}}, {packed_row_length(taps * depth), depth, 1}, kAlignment, true};
}

Operand with_one_tap(Operand matrix) {
  matrix.shape.insert(1, 1);
  matrix.strides.insert(1, 0);
  return matrix;
}

/// The result or the residual in pieces. Those of a shuffled image must each lie in one line and one run. With
/// `padded_lines`, each line starts a piece. They are stored in whole chunks, which a single row's stride does not
/// vouch for.
std::optional<TensorMap> pieces_of(Operand tensor, const ResultRows& rows, int64_t m, int64_t n, bool padded_lines) {
  const int64_t width = rows.width.value;
  const int64_t run = rows.run.value;
  const bool shuffled = run < n;
  if (run * size_of(tensor.dtype) % sizeof(uint4) != 0) return std::nullopt;
  if (shuffled && ((!padded_lines && width % kPieceRows != 0) || run % kPieceColumns != 0)) return std::nullopt;
  tensor.shape = {m / width, width, n / run, run};
  tensor.strides = {width * rows.pitch + rows.line_gap, rows.pitch, rows.run_stride, 1};
  return TensorMap::boxes(tensor, shuffled || padded_lines ? 1 : 0, kPieceRows);
}

/// Of the result and the residual. Neither has them unless both do.
std::pair<std::optional<TensorMap>, std::optional<TensorMap>> pieces_of(const Problem& problem, const ResultRows& rows,
                                                                        int64_t m, int64_t n, bool padded_lines) {
  const std::optional<TensorMap> result = pieces_of(problem.result, rows, m, n, padded_lines);
  const Operand* residual = optional_input(problem, op::kResidual);
  if (!result || residual == nullptr) return {result, std::nullopt};
  const std::optional<TensorMap> addend = pieces_of(*residual, rows, m, n, padded_lines);
  return {addend ? result : std::nullopt, addend};
}

std::optional<HopperGemm> gemm_of(const Problem& problem) {
  const Operand& b = problem.inputs[op::kWeight];
  if (!is_half(b.dtype)) return std::nullopt;
  if (const auto* conv = std::get_if<op::Conv>(&problem.op)) {
    const bool fits = b.constant && conv->groups == 1 && b.shape[1] >= kLeastChannels;
    return fits ? HopperGemm::of_convolution(problem) : std::nullopt;
  }
  return b.rank() == 2 ? HopperGemm::of_matrices(problem, rows_of_data(problem), rows_of_weight(problem))
                       : std::nullopt;
}

}  // namespace

Operand rows_of_data(const Problem& problem) {
  const GemmGeometry g = gemm_geometry(problem);
  Operand a = problem.inputs[op::kData];
  a.shape = {g.m, g.k};
  a.strides = {g.a_row, g.a_inner};
  return a;
}

Operand rows_of_weight(const Problem& problem) {
  Operand b = problem.inputs[op::kWeight];
  b.shape = b.shape.permuted({1, 0});
  b.strides = b.constant ? Strides{packed_row_length(b.shape[1]), 1} : b.strides.permuted({1, 0});
  return b;
}

std::optional<HopperGemm> HopperGemm::of(const Problem& problem, const op::Epilogue& epilogue, const ResultRows& rows,
                                         int64_t m, const std::optional<TensorMap>& a, const Operand& b) {
  const std::optional<TensorMap> weights = TensorMap::boxes(b, 0, 1);
  if (!a || !weights || problem.result.count() > kMaxResults) return std::nullopt;
  const int64_t n = b.shape[0];
  const Operand* residual = optional_input(problem, op::kResidual);
  HopperGemm gemm;
  gemm.element_ = b.dtype == DType::F16 ? Element::F16 : b.dtype == DType::BF16 ? Element::BF16 : Element::FP8;
  gemm.a_ = *a;
  gemm.b_ = *weights;
  std::tie(gemm.result_, gemm.residual_) = pieces_of(problem, rows, m, n, false);

  HopperArguments& arguments = gemm.arguments_;
  arguments.m = static_cast<int>(m);
  arguments.n = static_cast<int>(n);
  arguments.steps_per_tap = FastDivisor(ceil_div(b.shape[2] * static_cast<int64_t>(size_of(b.dtype)), kSwizzleBytes));
  arguments.steps = static_cast<int>(b.shape[1] * arguments.steps_per_tap.value);
  arguments.constant_b = problem.inputs[op::kWeight].constant;
  const Operand* bias = optional_input(problem, op::kBias);
  arguments.constant_vectors = gemm.element_ != Element::FP8 && (bias == nullptr || bias->constant);
  arguments.result_rows = rows;
  arguments.line_rows = std::numeric_limits<int>::max();
  arguments.storing = gemm.result_ ? Storing::Boxes : Storing::Singly;
  arguments.finish = {
      .result_type = problem.result.dtype,
      .activation = epilogue.activation,
      .has_residual = residual != nullptr,
      .residual_type = residual != nullptr ? residual->dtype : DType::F32,
      .residual_last = residual != nullptr && epilogue.residual_last && epilogue.activation != op::Activation::None,
      .regular = gemm.result_ && n % kPieceColumns == 0 && (bias == nullptr || aligned_for(*bias, 2))};
  const bool narrow =
      gemm.result_ && is_half(problem.result.dtype) && (residual == nullptr || is_half(residual->dtype));
  arguments.slot_bytes = narrow ? kWideSlotBytes / 2 : kWideSlotBytes;
  arguments.scale = epilogue.scale;
  arguments.low = epilogue.low;
  arguments.high = epilogue.high;
  return gemm;
}

std::optional<HopperGemm> HopperGemm::of_matrices(const Problem& problem, const Operand& a, const Operand& b) {
  return of(problem, std::get<op::MatMul>(problem.op).epilogue, ResultRows(b.shape[0]), a.shape[0],
            TensorMap::boxes(with_one_tap(a), 0, 1), with_one_tap(b));
}

std::optional<HopperGemm> HopperGemm::of_convolution(const Problem& problem) {
  const auto& conv = std::get<op::Conv>(problem.op);
  const Operand& x = problem.inputs[op::kData];
  const WindowGeometry g = window_geometry(problem, conv.window);
  const int64_t m = g.batch * g.out_pixels();
  const Operand pixels{{x.dtype, {m, 1, g.in_channels}}, {g.in_channels, 0, 1}, x.alignment, true};
  const std::optional<TensorMap> a = is_pointwise(g) ? TensorMap::boxes(pixels, 0, 1) : TensorMap::windows(x, g);
  std::optional<HopperGemm> gemm = of(problem, conv.epilogue, ResultRows(g, conv.shuffle), m, a,
                                      packed_rows(x.dtype, g.out_channels, g.taps(), g.in_channels));
  if (!gemm || is_pointwise(g)) return gemm;
  gemm->arguments_.image_rank = gemm->a_.rank();
  gemm->arguments_.window = WindowRows(g, g.in_channels);

  const Sliding sliding{static_cast<int>(g.size[2]), static_cast<int>(g.dilations[2]), static_cast<int>(g.out[2])};
  if (sliding.taps > 1 && g.strides[2] == 1 && a->takes_width(round_up(sliding.width + sliding.reach(), kPieceRows))) {
    gemm->arguments_.sliding = sliding;
    ResultRows lines = gemm->arguments_.result_rows;
    lines.width = FastDivisor(sliding.width);
    if (gemm->result_)
      std::tie(gemm->result_lines_, gemm->residual_lines_) = pieces_of(problem, lines, m, g.out_channels, true);
  }
  return gemm;
}

std::optional<HopperGemm> HopperGemm::of_runs(const Problem& problem, const Operand& runs) {
  const auto& conv = std::get<op::Conv>(problem.op);
  const WindowGeometry g = window_geometry(problem, conv.window);
  std::optional<HopperGemm> gemm =
      of(problem, conv.epilogue, ResultRows(g, conv.shuffle), g.batch * g.out_pixels(), TensorMap::pixels(runs),
         packed_rows(runs.dtype, g.out_channels, 1, runs.shape[-1]));
  if (!gemm) return std::nullopt;
  constexpr WindowGeometry::Axes kOnes{1, 1, 1};
  const WindowGeometry points{.out = {1, g.out[1], g.out[2]}, .size = kOnes, .strides = kOnes};
  gemm->arguments_.image_rank = runs.rank();
  gemm->arguments_.window = WindowRows(points, runs.shape[-1]);
  return gemm;
}

void HopperGemm::use_factors(const ColumnFactors& factors) {
  arguments_.finish.use = factors.use;
  arguments_.finish.factor_type = factors.dtype;
  arguments_.gate_rows = factors.rows_each;
  arguments_.gate_stride = factors.stride;
  arguments_.norm_epsilon = factors.epsilon;
}

void HopperGemm::slide(const HopperTile& tile) {
  HopperArguments& a = arguments_;
  const Sliding& sliding = a.sliding;
  const int padded = sliding.padded_width(tile);
  a.m = a.m / sliding.width * padded;
  a.steps /= sliding.taps;
  a.window.size[2] = FastDivisor(1);
  a.window.out[2] = a.result_rows.width = FastDivisor(padded);
  a.result_rows.line_gap -= (padded - sliding.width) * a.result_rows.pitch;
  a.line_rows = sliding.width;
  a.step_taps = sliding.taps;
  a.a_rows += sliding.reach();
  a.b_at = sliding.rows(tile) * kSwizzleBytes;
  a.stage_bytes = sliding.stage_bytes(tile);
  a.barriers_at = a.b_at - kBarrierBytes;
  a_.set_width(std::max(padded, sliding.width + sliding.reach()));
  result_ = result_lines_;
  residual_ = residual_lines_;
}

HopperGemm HopperGemm::configured(const Context& context, const HopperConfig& config) const {
  const HopperTile& tile = kHopperTiles.at(config.tile);
  const int blocks_together = config.paired ? 2 : 1;
  HopperGemm gemm = *this;
  HopperArguments& a = gemm.arguments_;
  const int staging_bytes = tile.writing_warps() * config.staging_bytes;
  a.step_taps = 1;
  a.a_rows = tile.rows;
  a.b_at = tile.rows * kSwizzleBytes;
  a.stage_bytes = tile.stage_bytes();
  a.barriers_at = config.stages * a.stage_bytes + staging_bytes;
  if (config.slides) gemm.slide(tile);
  a.row_tiles = round_up(ceil_div(a.m, tile.rows), blocks_together);
  a.column_tiles = ceil_div(a.n, tile.columns);
  const int tiles = a.row_tiles * a.column_tiles;
  a.last_rows = tile.team == Team::Single ? a.m % tile.rows : 0;
  if (a.last_rows > 0) {
    --a.row_tiles;
    gemm.last_a_.emplace(a_).set_rows(a.last_rows);
  }
  a.band_tiles = FastDivisor(int64_t{kBandHeight} * a.column_tiles);
  a.last_band_height = FastDivisor((a.row_tiles + kBandHeight - 1) % kBandHeight + 1);
  a.stages = FastDivisor(config.stages);
  a.paired = config.paired;
  a.steps_per_block = ceil_div(a.steps, config.splits);
  // TMA is slower at making up rows than at copying them, and the sums of columns beyond n are never used.
  a.b_rows = std::min(tile.columns, a.n);
  a.staging_bytes = config.staging_bytes;
  a.slots = a.staging_bytes / a.slot_bytes;
  gemm.a_.set_rows(a.a_rows);
  gemm.b_.set_rows(a.b_rows / blocks_together);

  const bool factored = a.finish.use != ColumnFactors::Use::None;
  const auto place_among = [&](const auto& usual) {
    return static_cast<int>(std::ranges::find(usual, a.finish) - usual.begin());
  };
  a.usual_finish = factored ? place_among(usual_finishes<true>(half_of(element_)))
                            : place_among(usual_finishes<false>(half_of(element_)));
  gemm.function_ = element_ == Element::F16    ? hopper_function<Element::F16>(config.tile, factored)
                   : element_ == Element::BF16 ? hopper_function<Element::BF16>(config.tile, factored)
                                               : hopper_function<Element::FP8>(config.tile, factored);
  const bool plain = a.storing == Storing::Boxes && a.result_rows.pitch == a.n && !config.slides;
  if (plain && (tile.team == Team::Single || tiles <= context.multiprocessors)) a.storing = Storing::Chunks;
  // Beside another block, a rehearsal measured slower.
  a.rehearses = a.storing == Storing::Chunks && tiles * config.splits <= context.multiprocessors;
  const int resident = context.multiprocessors / blocks_together * blocks_together;
  gemm.shape_ = {
      dim3(tile.team == Team::Single ? tiles : std::min(tiles, resident), config.splits), tile.threads(),
      static_cast<size_t>(config.stages * a.stage_bytes + staging_bytes + (config.slides ? 0 : kBarrierBytes)),
      dim3(blocks_together, config.splits)};
  gemm.shape_ = spread(context, gemm.shape_);
  const std::array elements{"f16", "bf16", "fp8"};
  const std::array uses{"", " gated", " normed"};
  gemm.name_ = cat("hopper ", a.image_rank > 0 ? "conv " : "gemm ", elements.at(static_cast<size_t>(element_)), ' ',
                   tile.rows, 'x', tile.columns, 'x', config.stages, tile.team == Team::Alternate ? " in turns" : "",
                   config.slides ? " sliding" : "", config.paired ? " paired" : "",
                   config.splits > 1 ? cat(" split ", config.splits) : "", uses.at(static_cast<size_t>(a.finish.use)));
  return gemm;
}

void HopperGemm::launch(CudaStream& stream, Matrix a, Matrix b, const Arguments& given) const {
  HopperArguments arguments = arguments_;
  arguments.a = a_.at(a.data);
  if (last_a_) arguments.last_a = last_a_->at(a.data);
  arguments.b = b_.at(b.data);
  if (result_ && arguments.storing == Storing::Boxes) arguments.result_map = result_->at(given.result.as());
  arguments.result = given.result.as();
  arguments.residual = optional_input(given, op::kResidual);
  if (residual_) arguments.residual_map = residual_->at(arguments.residual);
  arguments.row_scales = a.scales;
  arguments.column_scales = b.scales;
  arguments.bias = optional_input<float>(given, op::kBias);
  arguments.factors = optional_input(given, op::kFactors);
  std::array<void*, 1> parameters{&arguments};
  launch_untyped(stream, reinterpret_cast<const void*>(function_), shape_, parameters.data());
}

void offer_hopper_product(const Context& context, const Problem& problem, Offers& offers,
                          const ColumnFactors& factors) {
  std::optional<HopperGemm> stated = context.hopper ? gemm_of(problem) : std::nullopt;
  if (!stated) return;
  stated->use_factors(factors);
  const auto make = [&context, &problem, shared = std::make_shared<HopperGemm>(*stated)](const HopperConfig& config) {
    const HopperGemm gemm = shared->configured(context, config);
    Selection selection = accept(gemm.name(), [gemm](CudaStream& stream, const Arguments& given) {
      gemm.launch(stream, {given.inputs[op::kData].as()}, {given.inputs[op::kWeight].as()}, given);
    });
    if (const Operand& b = problem.inputs[op::kWeight]; b.constant) {
      selection.kernel->packings.push_back(holds<op::Conv>(problem.op) ? pack_conv_weight(b) : pack_matmul_weight(b));
    }
    return selection;
  };
  for (const HopperConfig& config : stated->configs(context)) {
    offers.push_back({config.nanoseconds, std::bind_front(make, config)});
  }
}

}  // namespace hotgraph::cuda
