// Attention on tensor cores for 16-bit floats, with the softmax computed online so that no scores reach memory.
//
// A warp owns 16 queries, keeps them and its sums in registers, and takes keys and values from two shared-memory
// stages. With many queries, a block's warps share the keys, and the tensor cores bound it. With few, latency bounds
// it, so the warps share the queries, divide the keys, and merge their sums at the end.

#include "base/text.h"
#include "host/spreading.h"
#include "kernels/dependent_launch.cuh"
#include "kernels/indexing.cuh"
#include "tensor_core/flash_attention.h"
#include "tensor_core/flash_pieces.cuh"
#include "tensor_core/select.h"

namespace hotgraph::cuda {
namespace {

template <class T>
__device__ __forceinline__ int64_t offset_of(const Heads<T>& heads, uint32_t batch, uint32_t head) {
  return batch * heads.batch + head * heads.head;
}

/// The keys that each query sees.
struct Visible {
  const FlashArguments& a;
  int keys;

  __device__ __forceinline__ int begin(int query) const {
    return a.window > 0 ? max(0, query + keys - a.queries + 1 - a.window) : 0;
  }
  __device__ __forceinline__ int end(int query) const {
    return a.attributes.causal ? min(keys, query + keys - a.queries + 1) : keys;
  }
};

/// Scales a warp's scores, adds the mask, and hides the keys that its queries may not see.
template <int kFragments>
__device__ __forceinline__ void mask_scores(float (&scores)[kFragments][4], const FlashArguments& a,
                                            const Visible& visible, const float* mask, int first_query, int first_key) {
  const auto for_each = [&](auto change) { for_each_score(scores, first_query, first_key, change); };
  const float scale = a.attributes.scale;
  if (mask == nullptr) {
    for_each([&](float& score, int, int) { score *= scale; });
  } else {
    for_each([&](float& score, int query, int key) {
      score =
          fmaf(score, scale, mask[min(query, a.queries - 1) * a.mask.row + min(key, visible.keys - 1) * a.mask_column]);
    });
  }
  if (first_key + 8 * kFragments > visible.end(first_query)) {
    for_each([&](float& score, int query, int key) { score = key < visible.end(query) ? score : -INFINITY; });
  }
  if (first_key < visible.begin(first_query + 15)) {
    for_each([&](float& score, int query, int key) { score = key >= visible.begin(query) ? score : -INFINITY; });
  }
}

template <class Tile>
__device__ __forceinline__ void merge_and_store(const float* parts, const FlashArguments& a, int64_t head_offset,
                                                int first_query) {
  constexpr int kChunks = Tile::kHeadSize / 4;
  const int column = threadIdx.x % kChunks * 4;
  if (column >= a.value_size) return;
  for (int row = threadIdx.x / kChunks; row < min(Tile::kQueries, a.queries - first_query);
       row += Tile::kThreads / kChunks) {
    const auto merged = PartialSums<Tile::kHeadSize>::merge(parts + row * Tile::kMergePitch, Tile::kKeyWarps,
                                                            Tile::kQueries * Tile::kMergePitch, column);
    merged.store_mean(a.result.data, a.result_type, head_offset + (first_query + row) * a.result.row + column,
                      a.attributes.zero_masked_rows);
  }
}

template <class Tile, Math kMath>
__global__ void __launch_bounds__(Tile::kThreads)
    flash_attention(const __grid_constant__ FlashArguments a, const FastDivisor query_tiles) {
  extern __shared__ __align__(128) std::byte shared[];
  launch_dependents();
  uint32_t batch = blockIdx.x;
  const int first_query = static_cast<int>(peel(batch, query_tiles)) * Tile::kQueries;
  const uint32_t head = peel(batch, a.heads);
  const uint32_t group = divide(head, a.heads_per_group);
  const int warp_query = threadIdx.x / 32 % Tile::kQueryWarps * 16;
  const int key_warp = threadIdx.x / 32 / Tile::kQueryWarps;
  const uint16_t* q = a.q.data + offset_of(a.q, batch, head);
  const uint16_t* k = a.k.data + offset_of(a.k, batch, group);
  const uint16_t* v = a.v.data + offset_of(a.v, batch, group);
  const float* mask = a.mask.data != nullptr ? a.mask.data + offset_of(a.mask, batch, head) : nullptr;
  const uint32_t stages = shared_address(shared);
  const uint32_t query_rows = stages + 2 * Tile::kStageBytes;
  const auto stage_of = [&](int first_key) { return stages + first_key / Tile::kKeys % 2 * Tile::kStageBytes; };

  if (a.earlier_keys != nullptr) wait_for_inputs();
  const Visible visible{a, a.keys + (a.earlier_keys != nullptr ? static_cast<int>(*a.earlier_keys) : 0)};
  const int begin_key = visible.begin(first_query);
  const int end_key = visible.end(first_query + Tile::kQueries - 1);
  RowLoader<Tile, Tile::kQueries> query_loader(q, a.q.row, first_query, a.queries, a.key_size);
  RowLoader<Tile, Tile::kKeys> key_loader(k, a.k.row, begin_key, visible.keys, a.key_size);
  RowLoader<Tile, Tile::kKeys> value_loader(v, a.v.row, begin_key, visible.keys, a.value_size);
  const auto load_keys = [&](int first_key) {
    if (first_key < end_key) {
      key_loader.load(stage_of(first_key));
      value_loader.load(stage_of(first_key) + Tile::kStageBytes / 2);
    }
    commit_copies();
  };
  wait_for_inputs();
  query_loader.load(query_rows);
  load_keys(begin_key);
  load_keys(begin_key + Tile::kKeys);
  await_copies<1>();
  __syncthreads();

  Queries<Tile, kMath> queries;
  queries.load(query_rows + warp_query * Tile::kRowBytes);
#pragma unroll 1
  for (int first_key = begin_key; first_key < end_key; first_key += Tile::kKeys) {
    const int warp_key = first_key + key_warp * Tile::kWarpKeys;
    if (warp_key < end_key) {
      const uint32_t keys = stage_of(first_key) + key_warp * Tile::kWarpKeys * Tile::kRowBytes;
      float scores[Tile::kWarpKeys / 8][4] = {};
      queries.score(keys, scores);
      mask_scores(scores, a, visible, mask, first_query + warp_query, warp_key);
      queries.weigh(scores);
      queries.accumulate(keys + Tile::kStageBytes / 2, scores);
    }
    await_copies<0>();
    __syncthreads();
    if (first_key + Tile::kKeys >= end_key) break;
    load_keys(first_key + 2 * Tile::kKeys);
  }
  // With no key to see, the loop has not run, and other warps may still be reading their queries.
  if (end_key <= 0) __syncthreads();

  auto* merged = reinterpret_cast<float*>(shared);
  queries.publish(merged + (key_warp * Tile::kQueries + warp_query) * Tile::kMergePitch);
  __syncthreads();
  merge_and_store<Tile>(merged, a, offset_of(a.result, batch, head), first_query);
}

struct Variant {
  void (*function)(FlashArguments, FastDivisor);
  int queries, threads;
  size_t shared_bytes;
};

template <class Tile>
Variant variant(DType dtype) {
  return {dtype == DType::F16 ? flash_attention<Tile, Math::F16> : flash_attention<Tile, Math::BF16>, Tile::kQueries,
          Tile::kThreads, Tile::kSharedBytes};
}

template <int kHeadSize>
Variant choose_variant(const Context& context, DType dtype, int64_t heads, int64_t queries) {
  const Variant wide = variant<FlashTile<kHeadSize, 4, 1, 64>>(dtype);
  const Variant split = variant<FlashTile<kHeadSize, 2, 4, 32>>(dtype);
  const Variant narrow = variant<FlashTile<kHeadSize, 1, 4, 32>>(dtype);
  const auto fits = [&](const Variant& v) {
    return heads * ceil_div(queries, v.queries) <= context.multiprocessors &&
           v.shared_bytes <= context.max_shared_bytes;
  };
  return fits(narrow) ? narrow : fits(split) ? split : wide;
}

Variant choose_variant(const Context& context, DType dtype, int64_t heads, int64_t queries, int64_t head_size) {
  if (head_size <= 32) return choose_variant<32>(context, dtype, heads, queries);
  if (head_size <= 64) return choose_variant<64>(context, dtype, heads, queries);
  if (head_size <= 128) return choose_variant<128>(context, dtype, heads, queries);
  // The sums leave registers for no more keys than these.
  return variant<FlashTile<256, 4, 1, 32>>(dtype);
}

bool has_aligned_rows(const Operand& x) {
  for (int axis = 0; axis < 3; ++axis) {
    if (x.shape[axis] > 1 && x.strides[axis] % 8 != 0) return false;
  }
  return x.shape[3] % 8 == 0 && x.alignment >= kChunkBytes;
}

template <class T>
Heads<T> heads_of(const Operand& x) {
  return {nullptr, x.strides[0], x.strides[1], x.strides[2]};
}

}  // namespace

FlashKernel::FlashKernel(const Context& context, DType dtype, int64_t heads, int64_t queries, int64_t head_size) {
  const Variant chosen = choose_variant(context, dtype, heads, queries, head_size);
  const int64_t query_tiles = ceil_div(queries, chosen.queries);
  function_ = chosen.function;
  query_tiles_ = FastDivisor(query_tiles);
  shape_ = spread(context, {static_cast<unsigned>(heads * query_tiles), static_cast<unsigned>(chosen.threads),
                            chosen.shared_bytes});
  name_ = cat("flash ", dtype == DType::F16 ? "f16 " : "bf16 ", chosen.queries, " queries");
}

void FlashKernel::launch(CudaStream& stream, const FlashArguments& arguments) const {
  cuda::launch(stream, function_, shape_, arguments, query_tiles_);
}

Selection select_flash_attention(const Context& context, const Problem& problem) {
  const Operand& q = problem.inputs[0];
  const Operand& k = problem.inputs[1];
  const Operand& v = problem.inputs[2];
  const int64_t head_size = std::max(q.shape[3], v.shape[3]);
  const int64_t heads = q.shape[0] * q.shape[1];
  if (!is_half(q.dtype)) return refuse("flash attention takes float16 and bfloat16");
  if (head_size > 128) return refuse("flash attention takes heads of up to 128");
  if (!has_aligned_rows(q) || !has_aligned_rows(k) || !has_aligned_rows(v) || !has_aligned_rows(problem.result)) {
    return refuse("flash attention needs rows that are aligned to 16 bytes");
  }
  if (std::max(heads * q.shape[2], k.shape[2]) >= int64_t{1} << 30) return refuse("too large for flash attention");

  const FlashKernel kernel(context, q.dtype, heads, q.shape[2], head_size);
  const Operand* mask = optional_input(problem, 3);
  const FlashArguments prepared{.q = heads_of<const uint16_t>(q),
                                .k = heads_of<const uint16_t>(k),
                                .v = heads_of<const uint16_t>(v),
                                .result = heads_of<void>(problem.result),
                                .result_type = q.dtype,
                                .mask = mask != nullptr ? heads_of<const float>(*mask) : Heads<const float>{},
                                .mask_column = mask != nullptr ? mask->strides[3] : 0,
                                .queries = static_cast<int>(q.shape[2]),
                                .keys = static_cast<int>(k.shape[2]),
                                .key_size = static_cast<int>(q.shape[3]),
                                .value_size = static_cast<int>(v.shape[3]),
                                .heads = FastDivisor(q.shape[1]),
                                .heads_per_group = FastDivisor(q.shape[1] / k.shape[1]),
                                .attributes = std::get<op::Attention>(problem.op)};
  return accept(kernel.name(), [prepared, kernel](CudaStream& stream, const Arguments& given) {
    FlashArguments arguments = prepared;
    arguments.q.data = given.inputs[0].as<const uint16_t>();
    arguments.k.data = given.inputs[1].as<const uint16_t>();
    arguments.v.data = given.inputs[2].as<const uint16_t>();
    arguments.mask.data = optional_input<float>(given, 3);
    arguments.result.data = given.result.as();
    kernel.launch(stream, arguments);
  });
}

}  // namespace hotgraph::cuda
