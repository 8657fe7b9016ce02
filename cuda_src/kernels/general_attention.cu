// Attention in true float32, from any float type and alignment, with the softmax kept running so that no scores reach
// memory. A block takes 32 queries and walks over the keys 64 at a time. Keys and values pass through one shared tile,
// 64 columns at a time, so the head size is limited only by the queries and the sums. A thread has 2 queries by 4 keys
// of the scores, and 2 queries by 4 columns of each 64 of the result. Bound by shared memory.

#include <array>
#include <bit>

#include "base/text.h"
#include "host/launch.h"
#include "kernels/dependent_launch.cuh"
#include "kernels/indexing.cuh"
#include "kernels/numbers.cuh"
#include "kernels/select.h"
#include "kernels/warp.cuh"

namespace hotgraph::cuda {
namespace {

constexpr int kThreads = 256;
constexpr int kLanes = 16;  ///< Threads that share a query.
constexpr int kRows = 2;    ///< Queries for each thread.
constexpr int kQueries = kThreads / kLanes * kRows;
constexpr int kChunk = 4 * kLanes;  ///< Keys in a step, and columns in a tile.
constexpr int kPitch = kChunk + 4;  ///< Puts neighbouring rows in different banks.
constexpr int kMaxHeadSize = 512;

/// The strides of [B, H, rows, columns].
struct HeadStrides {
  int64_t batch, head, row, column;
  __device__ int64_t at(int64_t b, int64_t h, int64_t r) const { return b * batch + h * head + r * row; }
};

struct AttentionTask {
  const void *q, *k, *v;
  const float* mask;
  void* result;
  DType dtype;
  op::Attention attention;
  HeadStrides q_strides, k_strides, v_strides, mask_strides, result_strides;
  Extent query_tiles, heads, heads_per_group;
  int64_t queries, keys;
  int key_size, value_size;
};

/// Fills a tile from `offset` on, with zeros beyond the rows and columns that are left.
template <int kTileRows>
__device__ __forceinline__ void load_tile(float* tile, const void* data, DType dtype, int64_t offset,
                                          int64_t row_stride, int64_t rows_left, int columns_left) {
  constexpr int kStep = kThreads / kChunk;
  const int column = threadIdx.x % kChunk;
  const int first_row = threadIdx.x / kChunk;
  const auto inside = [&](int row) { return row < rows_left && column < columns_left; };
  float values[kTileRows / kStep] = {};
  with_stored_type<float>(dtype, [&](auto stored) {
#pragma unroll
    for (int i = 0; i < kTileRows / kStep; ++i) {
      const int row = first_row + i * kStep;
      values[i] = load_float(data, stored, inside(row) ? offset + row * row_stride + column : offset);
    }
  });
#pragma unroll
  for (int i = 0; i < kTileRows / kStep; ++i) {
    const int row = first_row + i * kStep;
    tile[row * kPitch + column] = inside(row) ? values[i] : 0.0F;
  }
}

using Four = Vector<float, 4>;

__device__ __forceinline__ Four four_at(const float* tile, int row, int column) {
  return *reinterpret_cast<const Four*>(tile + row * kPitch + column);
}

/// A lane's keys are lane, lane + 16, ...
__device__ __forceinline__ void add_scores(float (&scores)[kRows][4], const float* q_tile, const float* k_tile,
                                           int columns, int first_row, int lane) {
  for (int column = 0; column < columns; column += 4) {
#pragma unroll
    for (int j = 0; j < 4; ++j) {
      const Four key = four_at(k_tile, lane + j * kLanes, column);
#pragma unroll
      for (int i = 0; i < kRows; ++i) {
        const Four query = four_at(q_tile, first_row + i, column);
#pragma unroll
        for (int c = 0; c < 4; ++c) scores[i][j] = fmaf(query.values[c], key.values[c], scores[i][j]);
      }
    }
  }
}

/// A lane's columns are 4 * lane to 4 * lane + 3.
__device__ __forceinline__ void add_values(float (&sums)[kRows][4], const float* weight_tile, const float* v_tile,
                                           int first_row, int lane) {
#pragma unroll 2
  for (int key = 0; key < kChunk; key += 4) {
#pragma unroll
    for (int j = 0; j < 4; ++j) {
      const Four value = four_at(v_tile, key + j, 4 * lane);
#pragma unroll
      for (int i = 0; i < kRows; ++i) {
        const float weight = four_at(weight_tile, first_row + i, key).values[j];
#pragma unroll
        for (int c = 0; c < 4; ++c) sums[i][c] = fmaf(weight, value.values[c], sums[i][c]);
      }
    }
  }
}

/// The softmax of one query so far. `total` counts only this lane's keys.
struct RunningSoftmax {
  /// Turns scores into weights, and gives the factor by which earlier sums shrink.
  __device__ __forceinline__ float add(float (&scores)[4]) {
    const float before = largest;
    largest = fmaxf(largest, warp_max(fmaxf(fmaxf(scores[0], scores[1]), fmaxf(scores[2], scores[3])), kLanes));
    const float shift = largest == -INFINITY ? 0.0F : largest;
    const float shrink = __expf(before - shift);
    total *= shrink;
#pragma unroll
    for (int j = 0; j < 4; ++j) {
      scores[j] = __expf(scores[j] - shift);
      total += scores[j];
    }
    return shrink;
  }

  float largest = -INFINITY;
  float total = 0;
};

__device__ __forceinline__ int64_t keys_seen_by(const AttentionTask& task, int64_t query) {
  return task.attention.causal ? query + 1 + task.keys - task.queries : task.keys;
}

template <int kValueChunks>
__global__ void __launch_bounds__(kThreads, kValueChunks == 1 ? 2 : 1) general_attention(AttentionTask task) {
  extern __shared__ __align__(16) float attention_tiles[];
  float* const tile = attention_tiles;
  float* const weight_tile = tile + kChunk * kPitch;
  const auto q_tile = [&](int column) { return weight_tile + (1 + column / kChunk) * kQueries * kPitch; };

  const int lane = threadIdx.x % kLanes;
  const int first_row = threadIdx.x / kLanes * kRows;
  int64_t batch = blockIdx.x;
  const int64_t first_query = peel(batch, task.query_tiles) * kQueries;
  const int64_t head = peel(batch, task.heads);
  int64_t group = head;
  peel(group, task.heads_per_group);
  // Rows past the end repeat the last query's mask, and are not stored.
  const auto query_of = [&](int row) {
    return first_query + row < task.queries ? first_query + row : task.queries - 1;
  };
  begin_kernel();

  for (int column = 0; column < task.key_size; column += kChunk) {
    load_tile<kQueries>(q_tile(column), task.q, task.dtype, task.q_strides.at(batch, head, first_query) + column,
                        task.q_strides.row, task.queries - first_query, task.key_size - column);
  }

  RunningSoftmax softmax[kRows];
  float sums[kValueChunks][kRows][4] = {};
  for (int64_t first_key = 0, end = keys_seen_by(task, query_of(kQueries - 1)); first_key < end; first_key += kChunk) {
    float scores[kRows][4] = {};
    for (int column = 0; column < task.key_size; column += kChunk) {
      __syncthreads();
      load_tile<kChunk>(tile, task.k, task.dtype, task.k_strides.at(batch, group, first_key) + column,
                        task.k_strides.row, task.keys - first_key, task.key_size - column);
      __syncthreads();
      add_scores(scores, q_tile(column), tile, min(kChunk, task.key_size - column), first_row, lane);
    }

#pragma unroll
    for (int i = 0; i < kRows; ++i) {
      const int64_t query = query_of(first_row + i);
#pragma unroll
      for (int j = 0; j < 4; ++j) {
        const int64_t key = first_key + lane + j * kLanes;
        const bool seen = key < keys_seen_by(task, query);
        const float mask = seen && task.mask
                               ? task.mask[task.mask_strides.at(batch, head, query) + key * task.mask_strides.column]
                               : 0.0F;
        scores[i][j] = seen ? fmaf(scores[i][j], task.attention.scale, mask) : -INFINITY;
      }
      const float shrink = softmax[i].add(scores[i]);
#pragma unroll
      for (int j = 0; j < 4; ++j) {
        weight_tile[(first_row + i) * kPitch + lane + j * kLanes] = scores[i][j];
#pragma unroll
        for (int chunk = 0; chunk < kValueChunks; ++chunk) sums[chunk][i][j] *= shrink;
      }
    }

#pragma unroll
    for (int chunk = 0; chunk < kValueChunks; ++chunk) {
      if (chunk * kChunk >= task.value_size) continue;
      __syncthreads();
      load_tile<kChunk>(tile, task.v, task.dtype, task.v_strides.at(batch, group, first_key) + chunk * kChunk,
                        task.v_strides.row, task.keys - first_key, task.value_size - chunk * kChunk);
      __syncthreads();
      add_values(sums[chunk], weight_tile, tile, first_row, lane);
    }
  }

#pragma unroll
  for (int i = 0; i < kRows; ++i) {
    const float total = warp_sum(softmax[i].total, kLanes);
    const float scale = total == 0 && task.attention.zero_masked_rows ? 0.0F : 1 / total;
    const int64_t query = first_query + first_row + i;
    if (query >= task.queries) continue;
#pragma unroll
    for (int c = 0; c < 4 * kValueChunks; ++c) {
      const int column = c / 4 * kChunk + 4 * lane + c % 4;
      if (column >= task.value_size) continue;
      store_float(task.result, task.dtype, task.result_strides.at(batch, head, query) + column,
                  sums[c / 4][i][c % 4] * scale);
    }
  }
}

HeadStrides strides_of(const Operand* operand) {
  if (!operand) return {};
  return {operand->strides[0], operand->strides[1], operand->strides[2], operand->strides[3]};
}

}  // namespace

Selection select_general_attention(const Context&, const Problem& problem) {
  constexpr size_t kMaskInput = 3;
  const Operand& q = problem.inputs[0];
  const Operand& k = problem.inputs[1];
  const Operand& v = problem.inputs[2];
  if (q.dtype == DType::F64) return refuse("no float64 kernel");
  if (q.shape[3] > kMaxHeadSize || v.shape[3] > kMaxHeadSize)
    return refuse(cat("a head is larger than ", kMaxHeadSize));
  // Heads this wide do enough work for each score that writing the scores to memory costs little.
  constexpr int64_t kWideHead = 128;
  constexpr int64_t kManyTokens = 256;
  if (is_half(q.dtype) && std::max(q.shape[3], v.shape[3]) > kWideHead &&
      std::min(q.shape[2], k.shape[2]) >= kManyTokens)
    return refuse("wide heads are quicker as products on tensor cores");

  const AttentionTask prepared{.dtype = q.dtype,
                               .attention = std::get<op::Attention>(problem.op),
                               .q_strides = strides_of(&q),
                               .k_strides = strides_of(&k),
                               .v_strides = strides_of(&v),
                               .mask_strides = strides_of(optional_input(problem, kMaskInput)),
                               .result_strides = strides_of(&problem.result),
                               .query_tiles = Extent(ceil_div(q.shape[2], kQueries)),
                               .heads = Extent(q.shape[1]),
                               .heads_per_group = Extent(q.shape[1] / k.shape[1]),
                               .queries = q.shape[2],
                               .keys = k.shape[2],
                               .key_size = static_cast<int>(q.shape[3]),
                               .value_size = static_cast<int>(v.shape[3])};
  const std::array kernels = {general_attention<1>, general_attention<2>, general_attention<4>, general_attention<8>};
  const auto kernel = kernels[std::bit_width(static_cast<unsigned>((prepared.value_size - 1) / kChunk))];
  const int tile_rows = kChunk + kQueries * (1 + ceil_div(prepared.key_size, kChunk));
  const LaunchShape shape{dim3(q.shape[0] * q.shape[1] * prepared.query_tiles.size), kThreads,
                          tile_rows * kPitch * sizeof(float)};

  return accept(cat("general attention ", q.dtype), [=](CudaStream& stream, const Arguments& arguments) {
    AttentionTask task = prepared;
    task.q = arguments.inputs[0].as();
    task.k = arguments.inputs[1].as();
    task.v = arguments.inputs[2].as();
    task.mask = optional_input<float>(arguments, kMaskInput);
    task.result = arguments.result.as();
    launch(stream, kernel, shape, task);
  });
}

}  // namespace hotgraph::cuda
