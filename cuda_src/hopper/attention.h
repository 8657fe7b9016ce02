#pragma once

#include "device/fast_divisor.h"
#include "hopper/tensor_map.h"

namespace hotgraph::cuda {

/// A turn of the loop takes this many keys, and a consumer has this many queries.
inline constexpr int kTurnKeys = 128;
inline constexpr int kConsumerQueries = 64;

struct AttentionArguments {
  CUtensorMap q, k, v;
  uint16_t* result;
  const float* mask;
  int64_t result_strides[3], mask_strides[3];
  int queries, keys, value_size;
  int shares;  ///< The query tiles of all heads.
  FastDivisor query_tiles, heads, heads_per_group;
  float scale;
  bool causal, zero_masked_rows;
  bool mask_in_pairs;  ///< It can be read two keys at a time.
};

struct AttentionFunction {
  void (*function)(AttentionArguments);
  int queries;
  unsigned threads;
  size_t shared_bytes;
};

/// For heads of up to 128, and no mask.
AttentionFunction wide_attention(DType dtype, int64_t head_size);
/// For heads of up to 64.
AttentionFunction narrow_attention(DType dtype, bool masked, int64_t keys);

}  // namespace hotgraph::cuda
