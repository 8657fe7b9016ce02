// States a MatMul or a Conv as Hopper's GEMM, and chooses its tile.

#include "hopper/gemm.h"

#include "base/text.h"
#include "hopper/select.h"
#include "host/packing.h"

namespace hotgraph::cuda {
namespace {

/// Below this the tiled GEMM, which starts sooner and can split the inner dimension, measured faster.
constexpr double kLeastFlops = 4e9;
/// The kernel has 32-bit indices.
constexpr int64_t kMaxResults = int64_t{1} << 30;
constexpr int kEpilogueCycles = 4000;

/// b [N, taps, depth] as pack_matmul_weight and pack_conv_weight leave it.
Operand packed_rows(DType dtype, int64_t n, int64_t taps, int64_t depth) {
  return {{dtype, {n, taps, depth}}, {packed_row_length(taps * depth), depth, 1}, kAlignment, true};
}

Operand with_one_tap(Operand matrix) {
  matrix.shape.insert(1, 1);
  matrix.strides.insert(1, 0);
  return matrix;
}

size_t quickest_tile(const Context& context, int64_t m, int64_t n, int64_t steps) {
  const auto cycles = [&](const HopperTile& tile) {
    const int64_t waves = ceil_div(ceil_div(m, tile.rows) * ceil_div(n, tile.columns), context.multiprocessors);
    const int64_t loop = steps * tile.step_cycles;
    return tile.joint ? waves * (loop + kEpilogueCycles)
                      : std::max(waves * loop, (waves + 1) / 2 * (loop + kEpilogueCycles)) + kEpilogueCycles;
  };
  return std::ranges::min_element(kHopperTiles, {}, cycles) - kHopperTiles.begin();
}

/// Whether there is the work, in enough tiles, to keep the whole GPU busy.
bool is_large(const Context& context, const Problem& problem, int64_t depth) {
  const int64_t columns = problem.inputs[op::kWeight].count() / depth;
  const int64_t tiles = ceil_div(problem.result.count() / columns, 128) * ceil_div(columns, 128);
  return 2.0 * static_cast<double>(problem.result.count()) * static_cast<double>(depth) >=
             kLeastFlops * std::min(1.0, static_cast<double>(columns) / 64) &&
         2 * tiles >= context.multiprocessors;
}

Selection accept_in_place(const HopperGemm& gemm) {
  return accept(gemm.name(), [gemm](CudaStream& stream, const Arguments& given) {
    gemm.launch(stream, {given.inputs[op::kData].as()}, {given.inputs[op::kWeight].as()}, given);
  });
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

HopperGemm::HopperGemm(const Context& context, const Problem& problem, const op::Epilogue& epilogue,
                       const ResultRows& rows, int64_t m, const Operand& b) {
  const int64_t n = b.shape[0];
  const int64_t steps_per_tap = ceil_div(b.shape[2] * static_cast<int64_t>(size_of(b.dtype)), kSwizzleBytes);
  const size_t tile = quickest_tile(context, m, n, b.shape[1] * steps_per_tap);
  tile_ = kHopperTiles.at(tile);
  // TMA is slower at making up rows than at copying them, and the sums of columns beyond n are never used.
  b_ = TensorMap::boxes(b, 0, static_cast<int>(std::min<int64_t>(tile_.columns, n)));

  const Operand* residual = optional_input(problem, op::kResidual);
  arguments_.m = static_cast<int>(m);
  arguments_.n = static_cast<int>(n);
  arguments_.taps = static_cast<int>(b.shape[1]);
  arguments_.steps_per_tap = static_cast<int>(steps_per_tap);
  arguments_.row_tiles = static_cast<int>(ceil_div(m, tile_.rows));
  arguments_.column_tiles = static_cast<int>(ceil_div(n, tile_.columns));
  arguments_.result_rows = rows;
  arguments_.result_type = problem.result.dtype;
  arguments_.residual_type = residual != nullptr ? residual->dtype : DType::F32;
  arguments_.vector_epilogue = takes_fours(problem, rows);
  arguments_.epilogue = epilogue;

  const HopperFunction chosen = b.dtype == DType::F16    ? hopper_function<Element::F16>(tile)
                                : b.dtype == DType::BF16 ? hopper_function<Element::BF16>(tile)
                                                         : hopper_function<Element::FP8>(tile);
  const int64_t tiles = int64_t{arguments_.row_tiles} * arguments_.column_tiles;
  function_ = chosen.function;
  shape_ = {static_cast<unsigned>(std::min<int64_t>(tiles, context.multiprocessors)), chosen.threads,
            chosen.shared_bytes};
  name_ = cat("hopper ", holds<op::Conv>(problem.op) ? "conv " : "gemm ",
              b.dtype == DType::F16    ? "f16 "
              : b.dtype == DType::BF16 ? "bf16 "
                                       : "fp8 ",
              tile_.rows, 'x', tile_.columns);
}

std::optional<HopperGemm> HopperGemm::of_matrices(const Context& context, const Problem& problem, const Operand& a,
                                                  const Operand& b) {
  HopperGemm gemm(context, problem, std::get<op::MatMul>(problem.op).epilogue, ResultRows(b.shape[0]), a.shape[0],
                  with_one_tap(b));
  gemm.a_ = TensorMap::boxes(with_one_tap(a), 0, gemm.tile_.rows);
  return gemm.can_run(problem) ? std::optional(std::move(gemm)) : std::nullopt;
}

std::optional<HopperGemm> HopperGemm::of_convolution(const Context& context, const Problem& problem) {
  const auto& conv = std::get<op::Conv>(problem.op);
  const Operand& x = problem.inputs[op::kData];
  const WindowGeometry g = window_geometry(problem, conv.window);
  const int64_t m = g.batch * g.out_pixels();
  HopperGemm gemm(context, problem, conv.epilogue, ResultRows(g, conv.shuffle), m,
                  packed_rows(x.dtype, g.out_channels, g.taps(), g.in_channels));
  gemm.a_ = TensorMap::windows(x, g, gemm.tile_.rows);
  if (!gemm.can_run(problem)) return std::nullopt;
  gemm.arguments_.image_rank = gemm.a_->rank();
  gemm.arguments_.window = WindowRows(g, g.in_channels);
  return gemm;
}

bool HopperGemm::can_run(const Problem& problem) const {
  return a_ && b_ && problem.result.count() <= kMaxResults &&
         (arguments_.vector_epilogue || optional_input(problem, op::kResidual) == nullptr);
}

void HopperGemm::launch(CudaStream& stream, Matrix a, Matrix b, const Arguments& given) const {
  HopperArguments arguments = arguments_;
  arguments.a = a_->at(a.data);  // NOLINT(bugprone-unchecked-optional-access): the makers give no other.
  arguments.b = b_->at(b.data);  // NOLINT(bugprone-unchecked-optional-access)
  arguments.row_scales = a.scales;
  arguments.column_scales = b.scales;
  arguments.bias = optional_input<float>(given, op::kBias);
  arguments.residual = optional_input(given, op::kResidual);
  arguments.result = given.result.as();
  std::array<void*, 1> parameters{&arguments};
  launch_untyped(stream, reinterpret_cast<const void*>(function_), shape_, parameters.data());
}

Selection select_hopper_matmul(const Context& context, const Problem& problem) {
  const Operand& b = problem.inputs[op::kWeight];
  if (!context.hopper) return refuse(kNeedsHopper);
  if (!is_half(b.dtype) || b.rank() != 2) return refuse("Hopper's GEMM takes one matrix of 16-bit floats");
  if (!is_large(context, problem, b.shape[0])) return refuse("too small for Hopper's GEMM");
  const auto gemm = HopperGemm::of_matrices(context, problem, rows_of_data(problem), rows_of_weight(problem));
  if (!gemm) return refuse("Hopper's GEMM needs rows that are aligned to 16 bytes");
  Selection selection = accept_in_place(*gemm);
  if (b.constant) selection.kernel->packings.push_back(pack_matmul_weight(b));
  return selection;
}

Selection select_hopper_conv(const Context& context, const Problem& problem) {
  const Operand& w = problem.inputs[op::kWeight];
  if (!context.hopper) return refuse(kNeedsHopper);
  if (!is_half(w.dtype) || !w.constant || std::get<op::Conv>(problem.op).groups != 1) {
    return refuse("Hopper's convolution takes one group of constant 16-bit floats");
  }
  // Each step takes 64 channels, whether or not they are there.
  if (w.shape[1] < 32 || !is_large(context, problem, w.count() / w.shape[0])) {
    return refuse("too small for Hopper's convolution");
  }
  const auto gemm = HopperGemm::of_convolution(context, problem);
  if (!gemm) return refuse("TMA cannot read these windows");
  Selection selection = accept_in_place(*gemm);
  selection.kernel->packings.push_back(pack_conv_weight(w));
  return selection;
}

}  // namespace hotgraph::cuda
