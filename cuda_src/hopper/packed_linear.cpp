// States a Linear of block formats as two launches: one scales x, and the other does the rest.

#include "hopper/packed_linear.h"

#include <algorithm>
#include <ranges>

#include "base/text.h"
#include "hopper/select.h"
#include "host/launch.h"
#include "linear/passes.h"

namespace hotgraph::cuda {
namespace {

/// Nanoseconds for kTileColumns of each size of tile, from the times of an 8B model's products.
constexpr std::array<double, kPackedTokens.size()> kCosts{1350, 1900, 3100};
/// The kernel has 32-bit indices.
constexpr int64_t kMaxElements = int64_t{1} << 30;

/// Gives the tiles down all the matrices, which come in pairs.
int describe_parts(const std::vector<Weight>& weights, PackedLinearArguments& a) {
  const bool gated = a.gate != op::Activation::None;
  a.part_count = gated ? 1 : static_cast<int>(weights.size());
  int tiles = 0, columns = 0;
  for (const Weight& weight : weights) {
    const auto rows = static_cast<int>(weight.rows);
    const int bytes = tile_bytes(weight.format);
    std::span<PackedPart>(a.parts)[weight.input - op::Linear::kFirstPart] = {
        nullptr, weight.format, rows, static_cast<int>(weight.offset_of(kGroupRows)), bytes, tiles, columns};
    a.slot_bytes = std::max(a.slot_bytes, bytes);
    tiles += ceil_div(rows, kPackedGroups * kGroupRows);
    columns += rows;
  }
  return round_up(gated ? ceil_div(a.width, kPackedGroups / 2 * kGroupRows) : tiles, 2);
}

}  // namespace

Selection select_packed_linear(const Context& context, const Problem& problem) {
  const auto& linear = std::get<op::Linear>(problem.op);
  const std::vector<Weight> weights = linear_weights(problem);
  const int64_t tokens = problem.result.shape[0];
  const int64_t pitch = round_up(weights[0].columns, kTileColumns);
  if (!context.hopper) return refuse("Hopper's kernels need sm_90");
  if (!has_float32_vectors(problem)) return refuse("the gain and the bias must be float32");
  if (!std::ranges::all_of(weights, &Weight::packed) ||
      (linear.gate != op::Activation::None && weights[0].format != weights[1].format)) {
    return refuse("Hopper's Linear takes block formats, and under a gate only one");
  }
  if (std::max(tokens + kPackedTokens.back(), int64_t{kGroupRows}) * std::max(pitch, problem.result.shape[1]) >
      kMaxElements) {
    return refuse("too large for Hopper's Linear");
  }

  PackedLinearArguments prepared{};
  prepared.tokens = static_cast<int>(tokens);
  prepared.width = static_cast<int>(problem.result.shape[1]);
  prepared.depth = static_cast<int>(pitch / kTileColumns);
  prepared.gate = linear.gate;
  const int down = describe_parts(weights, prepared);
  const int resident = context.multiprocessors / 2 * 2;
  const auto across = [&](size_t tile) { return ceil_div(prepared.tokens, kPackedTokens.at(tile)); };
  const auto time = [&](size_t tile) { return ceil_div(down * across(tile), resident) * kCosts.at(tile); };
  const size_t tile = std::ranges::min(std::views::iota(size_t{0}, kPackedTokens.size()), {}, time);
  prepared.token_tiles = FastDivisor(across(tile));
  prepared.tiles = down * across(tile);

  const int stage_bytes = kPackedTokens.at(tile) * kSwizzleBytes;
  const int weight_stages = tile + 1 < kPackedTokens.size() ? 3 : 2;
  const int fixed_bytes = weight_stages * kPackedGroups * prepared.slot_bytes + kPackedBarrierBytes;
  const int stages =
      std::min((static_cast<int>(context.max_shared_bytes) - fixed_bytes) / stage_bytes, kMostTokenStages);
  prepared.weight_stages = FastDivisor(weight_stages);
  prepared.token_stages = FastDivisor(stages);
  const LaunchShape shape{dim3(std::min(prepared.tiles, resident)), kPackedThreads,
                          static_cast<size_t>(stages * stage_bytes + fixed_bytes), 2};

  const Operand scaled{{DType::F16, {tokens, 1, pitch}}, {pitch, 0, 1}, kAlignment, true};
  const std::optional<TensorMap> map = TensorMap::boxes(scaled, 0, kPackedTokens.at(tile) / 2);
  if (!map) return refuse("TMA cannot read the tokens");
  Selection selection = accept(
      cat("linear ", format_names(weights), " hopper 128x", kPackedTokens.at(tile)),
      [=, map = *map, factors_at = scaled.bytes(), epsilon = linear.epsilon](CudaStream& stream,
                                                                             const Arguments& given) {
        const ScaleRows pass{.x = given.inputs[op::Linear::kData].as<float>(),
                             .gain = optional_input<float>(given, op::Linear::kGain),
                             .scaled = given.scratch.as(),
                             .factors = Address{given.scratch.buffer, given.scratch.offset + factors_at}.as<float>(),
                             .dtype = DType::F16,
                             .tokens = tokens,
                             .columns = weights[0].columns,
                             .epsilon = epsilon,
                             .for_fragments = true};
        pass.launch(stream);

        PackedLinearArguments arguments = prepared;
        arguments.x = map.at(pass.scaled);
        arguments.factors = pass.factors;
        arguments.bias = optional_input<float>(given, op::Linear::kBias);
        arguments.residual = optional_input<float>(given, op::Linear::kResidual);
        arguments.result = given.result.as<float>();
        for (size_t i = 0; i < weights.size(); ++i) {
          std::span<PackedPart>(arguments.parts)[i].data = given.inputs[op::Linear::kFirstPart + i].as<std::byte>();
        }
        std::array<void*, 1> parameters{&arguments};
        launch_untyped(stream, reinterpret_cast<const void*>(packed_linear_function(tile)), shape, parameters.data());
      });
  selection.kernel->scratch_bytes = scaled.bytes() + static_cast<size_t>(tokens) * sizeof(float);
  for (const Weight& weight : weights) weight.request_packing(*selection.kernel);
  return selection;
}

}  // namespace hotgraph::cuda
