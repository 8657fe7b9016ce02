// CachedAttention in two launches. The first normalizes and rotates, a warp to a few heads of one token, and writes
// keys and values to the cache and queries to scratch memory, in the cache's type. Memory bounds it. The second is
// flash attention over the cache.
//
// A float32 cache is for checking accuracy, and gets a plain kernel instead: a block for each query, whose warps take
// the keys in turn. Latency bounds it.

#include "base/text.h"
#include "decoding/cached_attention.cuh"
#include "decoding/select.h"
#include "kernels/dependent_launch.cuh"
#include "tensor_core/flash_attention.h"
#include "tensor_core/flash_pieces.cuh"

namespace hotgraph::cuda {
namespace {

constexpr int kAppendWarps = 4;
/// They share one evaluation of the sines and cosines.
constexpr int kHeadsPerWarp = 4;

/// Block x has token x. Its heads are numbered through the queries, then the keys, then the values.
template <int kHeadSize>
__global__ void __launch_bounds__(kAppendWarps* kWarpSize)
    append_tokens(const __grid_constant__ CachedOperands a, void* queries) {
  begin_kernel();
  const int64_t token = blockIdx.x;
  const int first = (blockIdx.y * kAppendWarps + threadIdx.x / kWarpSize) * kHeadsPerWarp;
  const int first_value = a.heads + a.groups;
  const int end = first_value + a.groups;
  const auto source = [&](int head) -> const float* {
    if (head < a.heads) return a.q + token * a.q_stride + head * a.head_size;
    if (head < first_value) return a.k + token * a.k_stride + (head - a.heads) * a.head_size;
    return head < end ? a.v + token * a.v_stride + (head - first_value) * a.head_size : nullptr;
  };

  const int place = static_cast<int>(*a.position + token);
  HeadRotator<kHeadSize> rotator(a);
  typename HeadRotator<kHeadSize>::Head held[kHeadsPerWarp];
#pragma unroll
  for (int i = 0; i < kHeadsPerWarp; ++i) held[i] = rotator.load(source(first + i));
  rotator.turn_to(place);
#pragma unroll
  for (int i = 0; i < kHeadsPerWarp; ++i) {
    const int head = first + i;
    if (head >= end) break;
    const bool is_query = head < a.heads;
    if (head < first_value) rotator.apply(held[i], is_query);
    // The values' groups follow the keys' in the cache too.
    const int64_t offset = is_query ? (token * a.heads + head) * a.head_size : a.key_offset(head - a.heads, place);
    rotator.store(held[i], is_query ? queries : a.cache, a.cache_type, offset, a.head_size);
  }
}

void launch_append(CudaStream& stream, const CachedOperands& a, void* queries) {
  const auto kernel = a.head_size <= 64    ? append_tokens<64>
                      : a.head_size <= 128 ? append_tokens<128>
                                           : append_tokens<256>;
  const dim3 blocks(a.tokens, ceil_div(a.heads + 2 * a.groups, kAppendWarps * kHeadsPerWarp));
  launch(stream, kernel, {blocks, kAppendWarps * kWarpSize}, a, queries);
}

constexpr int kPlainWarps = 16;
constexpr int kMaxHeadSize = 256;

/// Block (x, y) has token x and head y. A lane has four columns in each run of 128.
__global__ void __launch_bounds__(kPlainWarps* kWarpSize)
    plain_attention(const __grid_constant__ CachedOperands a, const float* queries) {
  using Sums = PartialSums<kMaxHeadSize>;
  constexpr int kRuns = kMaxHeadSize / (4 * kWarpSize);
  constexpr int kPitch = merge_pitch(kMaxHeadSize);
  __shared__ __align__(16) float parts[kPlainWarps * kPitch];
  begin_kernel();
  const int warp = threadIdx.x / kWarpSize;
  const int group = blockIdx.y / a.heads_per_group;
  const int place = static_cast<int>(*a.position + blockIdx.x);
  const int64_t row = (int64_t{blockIdx.x} * a.heads + blockIdx.y) * a.head_size;
  const auto column_of = [](int run) -> int { return 4 * (run * kWarpSize + threadIdx.x % kWarpSize); };

  float query[kRuns][4] = {};
#pragma unroll
  for (int run = 0; run < kRuns; ++run) {
    if (column_of(run) < a.head_size) load_floats(queries, DType::F32, row + column_of(run), query[run]);
  }
  Sums sums[kRuns];
  for (int key = a.oldest_key(place) + warp; key <= place; key += kPlainWarps) {
    Sums values[kRuns];
    float product = 0;
#pragma unroll
    for (int run = 0; run < kRuns; ++run) {
      if (column_of(run) >= a.head_size) continue;
      float four[4];
      load_floats(a.cache, DType::F32, a.key_offset(group, key) + column_of(run), four);
      load_floats(a.cache, DType::F32, a.value_offset(group, key) + column_of(run), values[run].sums);
#pragma unroll
      for (int j = 0; j < 4; ++j) product += query[run][j] * four[j];
    }
    const float score = warp_sum(product) * a.attributes.scale;
#pragma unroll
    for (int run = 0; run < kRuns; ++run) {
      values[run].largest = score;
      values[run].total = 1;
      sums[run].absorb(values[run]);
    }
  }
#pragma unroll
  for (int run = 0; run < kRuns; ++run) sums[run].write(parts + warp * kPitch, column_of(run));
  __syncthreads();
  const int column = 4 * threadIdx.x;
  if (column < a.head_size)
    Sums::merge(parts, kPlainWarps, kPitch, column).store_mean(a.result, DType::F32, row + column);
}

FlashArguments flash_arguments(const CachedOperands& a, const uint16_t* queries) {
  const auto* cache = static_cast<const uint16_t*>(a.cache);
  const int64_t token_stride = int64_t{a.heads} * a.head_size;
  const int64_t group_stride = a.key_offset(1, 0);
  return {.q = {queries, 0, a.head_size, token_stride},
          .k = {cache, 0, group_stride, a.head_size},
          .v = {cache + a.value_offset(0, 0), 0, group_stride, a.head_size},
          .result = {a.result, 0, a.head_size, token_stride},
          .result_type = DType::F32,
          .queries = a.tokens,
          .keys = a.tokens,
          .key_size = a.head_size,
          .value_size = a.head_size,
          .earlier_keys = a.position,
          .window = a.window,
          .heads = FastDivisor(a.heads),
          .heads_per_group = FastDivisor(a.heads_per_group),
          .attributes = {.scale = a.attributes.scale, .causal = true}};
}

Selection accept_flash(const Context& context, const CachedOperands& prepared) {
  const FlashKernel flash(context, prepared.cache_type, prepared.heads, prepared.tokens, prepared.head_size);
  return accept(cat("append, ", flash.name()), [prepared, flash](CudaStream& stream, const Arguments& given) {
    const CachedOperands a = prepared.with_addresses(given);
    launch_append(stream, a, given.scratch.as());
    flash.launch(stream, flash_arguments(a, given.scratch.as<const uint16_t>()));
  });
}

Selection accept_plain(const CachedOperands& prepared) {
  return accept("append, plain attention f32", [prepared](CudaStream& stream, const Arguments& given) {
    const CachedOperands a = prepared.with_addresses(given);
    launch_append(stream, a, given.scratch.as());
    launch(stream, plain_attention, {dim3(a.tokens, a.heads), kPlainWarps * kWarpSize}, a,
           given.scratch.as<const float>());
  });
}

}  // namespace

Selection select_prefill_attention(const Context& context, const Problem& problem) {
  if (const char* reason = CachedOperands::obstacle(problem)) return refuse(reason);
  const CachedOperands prepared(problem);
  Selection selection = is_half(prepared.cache_type) ? accept_flash(context, prepared) : accept_plain(prepared);
  selection.kernel->scratch_bytes = static_cast<size_t>(problem.result.count()) * size_of(prepared.cache_type);
  return selection;
}

}  // namespace hotgraph::cuda
