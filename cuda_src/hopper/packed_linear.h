#pragma once

#include <array>

#include "device/fast_divisor.h"
#include "hopper/tensor_map.h"
#include "linear/weights.h"

namespace hotgraph::cuda {

/// A tile has this many groups of weights, two for each consuming warp, and one of these numbers of tokens.
inline constexpr int kPackedGroups = 16;
inline constexpr std::array kPackedTokens{64, 128, 256};
inline constexpr unsigned kPackedThreads = 384;
inline constexpr int kPackedBarrierBytes = 256;
inline constexpr int kMostTokenStages = 12;

struct PackedPart {
  const std::byte* data;
  Quant format;
  int rows, group_bytes, tile_bytes;
  int first_tile, first_column;
};

struct PackedLinearArguments {
  CUtensorMap x;  ///< As ScaleRows leaves it for fragments.
  const float *factors, *bias, *residual;
  float* result;
  PackedPart parts[op::Linear::kMaxParts];
  int part_count, tokens, width;
  int depth;  ///< In runs of kTileColumns.
  int tiles;
  FastDivisor token_tiles, token_stages, weight_stages;
  int slot_bytes;  ///< For one group in a stage of weights.
  op::Activation gate;
};

using PackedLinearFunction = void (*)(PackedLinearArguments);
/// By its place in kPackedTokens.
PackedLinearFunction packed_linear_function(size_t tile);

}  // namespace hotgraph::cuda
