// Shares a Linear of a few rows among the blocks of the mat-vec kernel, and lays out their shared memory.

#include "linear/matvec.h"

#include <algorithm>
#include <bit>
#include <span>
#include <utility>

#include "base/text.h"
#include "host/spreading.h"
#include "linear/select.h"
#include "tensor_core/math.h"

namespace hotgraph::cuda {
namespace {

/// Each token reads the weights anew. Past this many, unpacking them once for the tensor cores costs less.
constexpr int64_t kMaxPackedTokens = 4;
/// Under half of a Hopper multiprocessor's, so that the next kernel can fill its rings while this one works.
constexpr int kSharedBudget = 110 << 10;
/// Bounds a block's partial sums.
constexpr int kMaxBlockGroups = 256;
constexpr int64_t kMaxColumns = 1 << 16, kMaxRows = 1 << 26;
constexpr int kLanes = 32;

MatvecPart describe(const Weight& weight) {
  MatvecPart part{};
  part.format = weight.format;
  part.dtype = weight.dtype;
  part.rows = static_cast<int>(weight.rows);
  part.groups = ceil_div(part.rows, kGroupRows);
  part.line_shift = weight.packed() ? std::countr_zero(unsigned{kGroupRows}) : 0;
  part.line_bytes = static_cast<int>(weight.row_stride) << part.line_shift;
  part.tile_bytes = weight.packed() ? tile_bytes(weight.format) : kFloatTileBytes;
  part.tiles = ceil_div(part.line_bytes, part.tile_bytes);
  part.stages = part.line_bytes % kChunkBytes == 0 && weight.alignment >= kChunkBytes ? kMaxStages : 0;
  return part;
}

/// Gives each part blocks in proportion to its bytes, or both parts of a gate the same ones. Returns their number.
int share_blocks(std::span<MatvecPart> parts, bool gated, int available) {
  const auto bytes = [](const MatvecPart& part) { return int64_t{part.rows} * (part.line_bytes >> part.line_shift); };
  const std::span owners = gated ? parts.first(1) : parts;
  int64_t bytes_left = 0;
  for (const MatvecPart& part : owners) bytes_left += bytes(part);

  int blocks = 0;
  int column = 0;
  for (MatvecPart& part : owners) {
    const int share = std::max(1, static_cast<int>(available * bytes(part) / bytes_left));
    part.first_block = blocks;
    part.blocks = std::min(part.groups, round_up(ceil_div(part.groups, kMaxBlockGroups), share));
    part.first_column = column;
    blocks += part.blocks;
    column += part.rows;
    available -= std::min(share, part.blocks);
    bytes_left -= bytes(part);
  }
  if (gated) parts[1].blocks = blocks;
  return blocks;
}

/// The rings get what x and the sums leave of the budget. Floats can do with less than a ring, to stay within the
/// limit. Returns the total.
int lay_out_shared_memory(MatvecArguments& arguments, std::span<MatvecPart> parts, int limit) {
  const int sides = arguments.gate == op::Activation::None ? 1 : 2;
  const int columns = round_up(arguments.columns, kTileColumns);
  const auto packed = [](const MatvecPart& part) { return part.format != Quant::None; };
  const auto block_groups = [](const MatvecPart& part) { return ceil_div(part.groups, part.blocks); };
  int groups = 0;
  for (const MatvecPart& part : parts) groups = std::max(groups, block_groups(part));

  int used = 0;
  const auto reserve = [&](bool wanted, int bytes) { return wanted ? std::exchange(used, used + bytes) : -1; };
  arguments.bytes_at = reserve(std::ranges::any_of(parts, packed), columns);
  arguments.scales_at = reserve(std::ranges::any_of(parts, packed), columns / kRunColumns * int{sizeof(float4)});
  arguments.floats_at = reserve(!std::ranges::all_of(parts, packed), columns * int{sizeof(float)});
  arguments.sums_at = reserve(true, (sides * groups + kMatvecWarps) * kGroupRows * int{sizeof(float)});

  for (MatvecPart& part : parts) {
    const int lines = block_groups(part) * kGroupRows >> part.line_shift;
    const int warp_tiles = ceil_div(lines * part.tiles, kMatvecWarps / sides);
    part.block_groups = part.groups / part.blocks;
    part.extra = part.groups % part.blocks;
    part.warp_tiles = FastDivisor(warp_tiles);
    const auto fitting = [&](int bytes) { return std::max(bytes - used, 0) / (kMatvecWarps * part.tile_bytes); };
    const int least = packed(part) ? kMinStages : std::min(fitting(limit), kMinStages);
    part.stages = std::min({part.stages, std::max(fitting(std::min(kSharedBudget, limit)), least), warp_tiles});
    arguments.ring_bytes = std::max(arguments.ring_bytes, part.stages * part.tile_bytes);
  }
  return used + kMatvecWarps * arguments.ring_bytes;
}

}  // namespace

Selection select_matvec(const Context& context, const Problem& problem) {
  if (!has_float32_vectors(problem)) return refuse("the gain and the bias must be float32");
  const auto& linear = std::get<op::Linear>(problem.op);
  const std::vector<Weight> weights = linear_weights(problem);
  const Operand& x = problem.inputs[op::Linear::kData];
  const Operand* gain = optional_input(problem, op::Linear::kGain);
  const int64_t tokens = x.shape[0];
  if (tokens > (std::ranges::all_of(weights, &Weight::packed) ? kMaxPackedTokens : 1)) {
    return refuse("too many rows for the mat-vec");
  }
  if (x.shape[1] > kMaxColumns || problem.result.shape[1] > kMaxRows) return refuse("too large for the mat-vec");

  MatvecArguments prepared{};
  prepared.part_count = static_cast<int>(weights.size());
  prepared.columns = static_cast<int>(x.shape[1]);
  prepared.width = static_cast<int>(problem.result.shape[1]);
  prepared.epsilon = linear.epsilon;
  prepared.gate = linear.gate;
  prepared.vector_x = prepared.columns % 8 == 0 && aligned_for(x, 8) && (gain == nullptr || aligned_for(*gain, 8));
  prepared.constant_gain = gain != nullptr && gain->constant;
  const std::span parts = std::span<MatvecPart>(prepared.parts).first(weights.size());
  std::ranges::transform(weights, parts.begin(), describe);

  const bool gated = linear.gate != op::Activation::None;
  const int blocks = share_blocks(parts, gated, context.multiprocessors);
  // The kernel has a little static shared memory too.
  const int limit = static_cast<int>(context.max_shared_bytes) - 1024;
  const int shared_bytes = lay_out_shared_memory(prepared, parts, limit);
  if (shared_bytes > limit) return refuse("the mat-vec's row does not fit shared memory");

  LaunchShape shape{dim3(static_cast<unsigned>(tokens), static_cast<unsigned>(blocks)), kMatvecWarps * kLanes,
                    static_cast<size_t>(shared_bytes)};
  // Two blocks of one launch on a multiprocessor take twice as long, and leave room for two of the next on another. In
  // a decoder every other product has no norm. Spreading those leaves room for just one of the rest beside each.
  if (gain == nullptr) shape = spread(context, shape);
  Selection selection = accept(cat("matvec ", format_names(weights)), [=](CudaStream& stream, const Arguments& given) {
    MatvecArguments arguments = prepared;
    arguments.x = given.inputs[op::Linear::kData].as<float>();
    arguments.gain = optional_input<float>(given, op::Linear::kGain);
    arguments.bias = optional_input<float>(given, op::Linear::kBias);
    arguments.residual = optional_input<float>(given, op::Linear::kResidual);
    arguments.result = given.result.as<float>();
    for (size_t i = 0; i < weights.size(); ++i)
      arguments.parts[i].data = given.inputs[weights[i].input].as<std::byte>();
    launch_matvec(stream, shape, arguments);
  });
  for (const Weight& weight : weights) weight.request_packing(*selection.kernel);
  return selection;
}

}  // namespace hotgraph::cuda
