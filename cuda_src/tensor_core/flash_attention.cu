// Attention on tensor cores for 16-bit floats, with the softmax computed online so that no scores reach memory.
//
// A warp owns 16 queries, keeps them and its sums in registers, and takes keys and values from two shared-memory
// stages. With many queries, a block's warps share the keys, and the tensor cores bound it. With few, latency bounds
// it, so the warps share the queries, divide the keys, and merge their sums at the end.

#include <cmath>

#include "base/text.h"
#include "host/launch.h"
#include "kernels/dependent_launch.cuh"
#include "kernels/floats.cuh"
#include "kernels/indexing.cuh"
#include "kernels/warp.cuh"
#include "tensor_core/instructions.cuh"
#include "tensor_core/select.h"

namespace hotgraph::cuda {
namespace {

/// Strides are in elements.
template <class T>
struct Heads {
  T* data;
  int64_t batch, head, row;

  __device__ T* of(uint32_t batch_index, uint32_t head_index) const {
    return data + batch_index * batch + head_index * head;
  }
};

struct FlashArguments {
  Heads<const uint16_t> q, k, v;
  Heads<uint16_t> result;
  Heads<const float> mask;
  int64_t mask_column;
  int queries, keys, key_size, value_size;
  FastDivisor query_tiles, heads, heads_per_group;
  op::Attention attributes;
};

template <int kHeadSize_, int kQueryWarps_, int kKeyWarps_, int kWarpKeys_>
struct FlashTile {
  static constexpr int kHeadSize = kHeadSize_, kQueryWarps = kQueryWarps_, kKeyWarps = kKeyWarps_,
                       kWarpKeys = kWarpKeys_;
  static constexpr int kThreads = 32 * kQueryWarps * kKeyWarps;
  static constexpr int kQueries = 16 * kQueryWarps;
  static constexpr int kKeys = kWarpKeys * kKeyWarps;
  /// One chunk of padding puts eight neighbouring rows in different banks.
  static constexpr int kRowBytes = 2 * kHeadSize + kChunkBytes;
  static constexpr int kStageBytes = 2 * kKeys * kRowBytes;
  static constexpr int kSharedBytes = 2 * kStageBytes + kQueries * kRowBytes;
  /// A row of sums in the merge is followed by its largest score and its total weight.
  static constexpr int kMergePitch = kHeadSize + 8;
  static_assert(kKeyWarps * kQueries * kMergePitch * sizeof(float) <= kSharedBytes);
};

/// Rows and columns past the ends become zeros.
template <class Tile, int kRows>
__device__ __forceinline__ void load_rows(uint32_t destination, const uint16_t* matrix, int64_t stride, int first,
                                          int rows, int columns) {
  constexpr int kChunks = Tile::kHeadSize / 8;
  const int column = threadIdx.x % kChunks * 8;
#pragma unroll
  for (int top = 0; top < kRows; top += Tile::kThreads / kChunks) {
    const int row = top + threadIdx.x / kChunks;
    const bool wanted = first + row < rows && column < columns;
    if (row < kRows)
      copy_chunk(destination + row * Tile::kRowBytes + 2 * column,
                 wanted ? matrix + (first + row) * stride + column : matrix, wanted);
  }
}

/// exp(score - largest), which is 0 and not NaN while every score so far is -inf.
__device__ __forceinline__ float weight_of(float score, float largest) {
  return __expf(score - (largest == -INFINITY ? 0.0F : largest));
}

/// One warp's running state. A lane has two rows: index h is row lane / 4 + 8 * h.
template <class Tile, Math kMath>
struct Queries {
  static constexpr DType kType = kMath == Math::F16 ? DType::F16 : DType::BF16;
  using Scores = float[Tile::kWarpKeys / 8][4];

  uint32_t q[Tile::kHeadSize / 16][4];
  float sums[Tile::kHeadSize / 8][4] = {};
  float largest[2] = {-INFINITY, -INFINITY};
  float total[2] = {};  ///< Of this lane's columns only.

  __device__ __forceinline__ void load(uint32_t rows) {
    const int lane = threadIdx.x % 32;
#pragma unroll
    for (int d = 0; d < Tile::kHeadSize / 16; ++d)
      load_matrices(q[d], rows + lane % 16 * Tile::kRowBytes + (2 * d + lane / 16) * kChunkBytes);
  }

  __device__ __forceinline__ void score(uint32_t keys, Scores& scores) const {
    const int lane = threadIdx.x % 32;
    keys += (lane / 16 * 8 + lane % 8) * Tile::kRowBytes + lane / 8 % 2 * kChunkBytes;
#pragma unroll
    for (int d = 0; d < Tile::kHeadSize / 16; ++d) {
#pragma unroll
      for (int j = 0; j < Tile::kWarpKeys / 16; ++j) {
        uint32_t k[4];
        load_matrices(k, keys + 16 * j * Tile::kRowBytes + 2 * d * kChunkBytes);
        multiply_add<kMath>(scores[2 * j], q[d], k[0], k[1]);
        multiply_add<kMath>(scores[2 * j + 1], q[d], k[2], k[3]);
      }
    }
  }

  /// Turns scores into weights, and rescales what has been summed so far to match.
  __device__ __forceinline__ void weigh(Scores& scores) {
#pragma unroll
    for (int h = 0; h < 2; ++h) {
      float most = largest[h];
#pragma unroll
      for (auto& four : scores) most = fmaxf(most, fmaxf(four[2 * h], four[2 * h + 1]));
      most = warp_max(most, 4);
      const float shrink = weight_of(largest[h], most);
      largest[h] = most;
      total[h] *= shrink;
#pragma unroll
      for (int e = 2 * h; e < 2 * h + 2; ++e) {
#pragma unroll
        for (auto& four : scores) total[h] += four[e] = weight_of(four[e], most);
#pragma unroll
        for (auto& four : sums) four[e] *= shrink;
      }
    }
  }

  __device__ __forceinline__ void accumulate(uint32_t values, const Scores& weights) {
    const int lane = threadIdx.x % 32;
    values += lane % 16 * Tile::kRowBytes + lane / 16 * kChunkBytes;
#pragma unroll
    for (int j = 0; j < Tile::kWarpKeys / 16; ++j) {
      const float (&left)[4] = weights[2 * j];
      const float (&right)[4] = weights[2 * j + 1];
      const uint32_t p[4] = {narrow_pair(left[0], left[1], kType), narrow_pair(left[2], left[3], kType),
                             narrow_pair(right[0], right[1], kType), narrow_pair(right[2], right[3], kType)};
#pragma unroll
      for (int d = 0; d < Tile::kHeadSize / 16; ++d) {
        uint32_t v[4];
        load_matrices_transposed(v, values + 16 * j * Tile::kRowBytes + 2 * d * kChunkBytes);
        multiply_add<kMath>(sums[2 * d], p, v[0], v[1]);
        multiply_add<kMath>(sums[2 * d + 1], p, v[2], v[3]);
      }
    }
  }

  __device__ __forceinline__ void publish(float* rows) const {
    const int lane = threadIdx.x % 32;
#pragma unroll
    for (int h = 0; h < 2; ++h) {
      float* row = rows + (lane / 4 + 8 * h) * Tile::kMergePitch;
#pragma unroll
      for (int d = 0; d < Tile::kHeadSize / 8; ++d)
        *reinterpret_cast<float2*>(row + 8 * d + lane % 4 * 2) = {sums[d][2 * h], sums[d][2 * h + 1]};
      const float weight = warp_sum(total[h], 4);
      if (lane % 4 == 0) *reinterpret_cast<float2*>(row + Tile::kHeadSize) = {largest[h], weight};
    }
  }
};

/// Scales a warp's scores, adds the mask, and hides the keys that its queries may not see.
template <int kFragments>
__device__ __forceinline__ void mask_scores(float (&scores)[kFragments][4], const FlashArguments& a, const float* mask,
                                            int first_query, int first_key) {
  const int lane = threadIdx.x % 32;
  const auto for_each = [&](auto change) {
#pragma unroll
    for (int j = 0; j < kFragments; ++j) {
#pragma unroll
      for (int e = 0; e < 4; ++e)
        change(scores[j][e], first_query + lane / 4 + e / 2 * 8, first_key + 8 * j + lane % 4 * 2 + e % 2);
    }
  };
  const float scale = a.attributes.scale;
  if (mask == nullptr) {
    for_each([&](float& score, int, int) { score *= scale; });
  } else {
    for_each([&](float& score, int query, int key) {
      score = fmaf(score, scale, mask[min(query, a.queries - 1) * a.mask.row + min(key, a.keys - 1) * a.mask_column]);
    });
  }
  const auto end_for = [&](int query) {
    return a.attributes.causal ? min(a.keys, query + a.keys - a.queries + 1) : a.keys;
  };
  if (first_key + 8 * kFragments > end_for(first_query)) {
    for_each([&](float& score, int query, int key) { score = key < end_for(query) ? score : -INFINITY; });
  }
}

template <class Tile>
__device__ __forceinline__ void merge_and_store(const float* merged, const FlashArguments& a, uint16_t* result,
                                                DType dtype, int first_query) {
  constexpr int kChunks = Tile::kHeadSize / 4;
  constexpr int kPart = Tile::kQueries * Tile::kMergePitch;
  const int column = threadIdx.x % kChunks * 4;
  if (column >= a.value_size) return;
  for (int row = threadIdx.x / kChunks; row < min(Tile::kQueries, a.queries - first_query);
       row += Tile::kThreads / kChunks) {
    const float* parts = merged + row * Tile::kMergePitch;
    float largest = -INFINITY;
#pragma unroll
    for (int i = 0; i < Tile::kKeyWarps; ++i) largest = fmaxf(largest, parts[i * kPart + Tile::kHeadSize]);
    float total = 0;
    float sums[4] = {};
#pragma unroll
    for (int i = 0; i < Tile::kKeyWarps; ++i) {
      const float weight = weight_of(parts[i * kPart + Tile::kHeadSize], largest);
      total += weight * parts[i * kPart + Tile::kHeadSize + 1];
      float part[4];
      load_floats(parts, DType::F32, i * kPart + column, part);
#pragma unroll
      for (int j = 0; j < 4; ++j) sums[j] += weight * part[j];
    }
    const float inverse = total == 0 && a.attributes.zero_masked_rows ? 0.0F : __fdividef(1.0F, total);
#pragma unroll
    for (float& sum : sums) sum *= inverse;
    store_floats(result, dtype, (first_query + row) * a.result.row + column, sums);
  }
}

template <class Tile, Math kMath>
__global__ void __launch_bounds__(Tile::kThreads) flash_attention(const __grid_constant__ FlashArguments a) {
  extern __shared__ __align__(128) std::byte shared[];
  launch_dependents();
  uint32_t batch = blockIdx.x;
  const int first_query = static_cast<int>(peel(batch, a.query_tiles)) * Tile::kQueries;
  const uint32_t head = peel(batch, a.heads);
  const uint32_t group = divide(head, a.heads_per_group);
  const int warp_query = threadIdx.x / 32 % Tile::kQueryWarps * 16;
  const int key_warp = threadIdx.x / 32 / Tile::kQueryWarps;
  const int end_key = a.attributes.causal ? min(a.keys, first_query + Tile::kQueries + a.keys - a.queries) : a.keys;
  const float* mask = a.mask.data != nullptr ? a.mask.of(batch, head) : nullptr;

  const uint32_t stages = shared_address(shared);
  const uint32_t query_rows = stages + 2 * Tile::kStageBytes;
  const auto stage_of = [&](int first_key) { return stages + first_key / Tile::kKeys % 2 * Tile::kStageBytes; };
  const auto load_keys = [&](int first_key) {
    if (first_key < end_key) {
      load_rows<Tile, Tile::kKeys>(stage_of(first_key), a.k.of(batch, group), a.k.row, first_key, a.keys, a.key_size);
      load_rows<Tile, Tile::kKeys>(stage_of(first_key) + Tile::kStageBytes / 2, a.v.of(batch, group), a.v.row,
                                   first_key, a.keys, a.value_size);
    }
    commit_copies();
  };
  wait_for_inputs();
  load_rows<Tile, Tile::kQueries>(query_rows, a.q.of(batch, head), a.q.row, first_query, a.queries, a.key_size);
  load_keys(0);
  load_keys(Tile::kKeys);
  await_copies<1>();
  __syncthreads();

  Queries<Tile, kMath> queries;
  queries.load(query_rows + warp_query * Tile::kRowBytes);
#pragma unroll 1
  for (int first_key = 0; first_key < end_key; first_key += Tile::kKeys) {
    const int warp_key = first_key + key_warp * Tile::kWarpKeys;
    if (warp_key < end_key) {
      const uint32_t keys = stage_of(first_key) + key_warp * Tile::kWarpKeys * Tile::kRowBytes;
      float scores[Tile::kWarpKeys / 8][4] = {};
      queries.score(keys, scores);
      mask_scores(scores, a, mask, first_query + warp_query, warp_key);
      queries.weigh(scores);
      queries.accumulate(keys + Tile::kStageBytes / 2, scores);
    }
    await_copies<0>();
    __syncthreads();
    load_keys(first_key + 2 * Tile::kKeys);
  }
  // With no key to see, the loop has not run, and other warps may still be reading their queries.
  if (end_key <= 0) __syncthreads();

  auto* merged = reinterpret_cast<float*>(shared);
  queries.publish(merged + (key_warp * Tile::kQueries + warp_query) * Tile::kMergePitch);
  __syncthreads();
  merge_and_store<Tile>(merged, a, a.result.of(batch, head), queries.kType, first_query);
}

struct Variant {
  void (*function)(FlashArguments);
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

  const auto choose = head_size <= 32 ? choose_variant<32> : head_size <= 64 ? choose_variant<64> : choose_variant<128>;
  const Variant chosen = choose(context, q.dtype, heads, q.shape[2]);
  const int64_t query_tiles = ceil_div(q.shape[2], chosen.queries);
  const Operand* mask = optional_input(problem, 3);
  const FlashArguments prepared{.q = heads_of<const uint16_t>(q),
                                .k = heads_of<const uint16_t>(k),
                                .v = heads_of<const uint16_t>(v),
                                .result = heads_of<uint16_t>(problem.result),
                                .mask = mask != nullptr ? heads_of<const float>(*mask) : Heads<const float>{},
                                .mask_column = mask != nullptr ? mask->strides[3] : 0,
                                .queries = static_cast<int>(q.shape[2]),
                                .keys = static_cast<int>(k.shape[2]),
                                .key_size = static_cast<int>(q.shape[3]),
                                .value_size = static_cast<int>(v.shape[3]),
                                .query_tiles = FastDivisor(query_tiles),
                                .heads = FastDivisor(q.shape[1]),
                                .heads_per_group = FastDivisor(q.shape[1] / k.shape[1]),
                                .attributes = std::get<op::Attention>(problem.op)};
  const LaunchShape shape{static_cast<unsigned>(heads * query_tiles), static_cast<unsigned>(chosen.threads),
                          chosen.shared_bytes};
  return accept(cat("flash ", q.dtype == DType::F16 ? "f16 " : "bf16 ", chosen.queries, " queries"),
                [prepared, shape, function = chosen.function](CudaStream& stream, const Arguments& given) {
                  FlashArguments arguments = prepared;
                  arguments.q.data = given.inputs[0].as<const uint16_t>();
                  arguments.k.data = given.inputs[1].as<const uint16_t>();
                  arguments.v.data = given.inputs[2].as<const uint16_t>();
                  arguments.mask.data = optional_input<float>(given, 3);
                  arguments.result.data = given.result.as<uint16_t>();
                  launch(stream, function, shape, arguments);
                });
}

}  // namespace hotgraph::cuda
