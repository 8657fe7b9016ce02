#pragma once

#include <cmath>

#include "kernels/floats.cuh"
#include "kernels/warp.cuh"
#include "tensor_core/instructions.cuh"

// What attention with an online softmax is made of: tiles of keys and values in shared memory, a warp's 16 queries on
// the tensor cores, and the merge of sums that were taken over different keys.

namespace hotgraph::cuda {

/// A row of sums in a merge is followed by its largest score and its total weight.
constexpr int merge_pitch(int head_size) { return head_size + 8; }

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
  static constexpr int kMergePitch = merge_pitch(kHeadSize);
  static_assert(kKeys * kHeadSize / 8 % kThreads == 0, "a RowLoader moves on by whole passes of the threads");
  static_assert(kKeyWarps * kQueries * kMergePitch * sizeof(float) <= kSharedBytes);
};

/// A thread's part in copying tiles of kRows rows from a matrix. Rows and columns past the ends become zeros.
template <class Tile, int kRows>
class RowLoader {
  static constexpr int kChunks = Tile::kHeadSize / 8;
  static constexpr int kStep = Tile::kThreads / kChunks;

 public:
  __device__ __forceinline__ RowLoader(const uint16_t* matrix, int64_t stride, int first, int rows, int columns)
      : matrix_(matrix), step_(kStep * stride) {
    const int column = threadIdx.x % kChunks * 8;
    left_ = column < columns ? rows - first - own_row() : 0;
    source_ = matrix + (first + own_row()) * stride + column;
    // Keeps this arithmetic ahead of a wait that follows.
    asm volatile("" : "+r"(left_), "+l"(source_), "+l"(step_));
  }

  /// Each call takes the next tile.
  __device__ __forceinline__ void load(uint32_t destination) {
    destination += own_row() * Tile::kRowBytes + threadIdx.x % kChunks * kChunkBytes;
#pragma unroll
    for (int top = 0; top < kRows; top += kStep, source_ += step_) {
      if (top + kStep <= kRows || top + own_row() < kRows)
        copy_chunk(destination + top * Tile::kRowBytes, top < left_ ? source_ : matrix_, top < left_);
    }
    left_ -= kRows;
  }

 private:
  static __device__ __forceinline__ int own_row() { return threadIdx.x / kChunks; }

  const uint16_t *matrix_, *source_;
  int64_t step_;
  int left_;
};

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

/// Calls change(score, query, key) for this lane's share of a warp's scores.
template <int kFragments, class Change>
__device__ __forceinline__ void for_each_score(float (&scores)[kFragments][4], int first_query, int first_key,
                                               Change change) {
  const int lane = threadIdx.x % 32;
#pragma unroll
  for (int j = 0; j < kFragments; ++j) {
#pragma unroll
    for (int e = 0; e < 4; ++e)
      change(scores[j][e], first_query + lane / 4 + e / 2 * 8, first_key + 8 * j + lane % 4 * 2 + e % 2);
  }
}

/// Four columns of one query's weighted sum over some of the keys. Weights are relative to the largest score.
template <int kHeadSize>
struct PartialSums {
  float sums[4] = {};
  float largest = -INFINITY;
  float total = 0;

  static __device__ __forceinline__ PartialSums read(const float* row, int column) {
    PartialSums part;
    load_floats(row, DType::F32, column, part.sums);
    const float2 statistics = *reinterpret_cast<const float2*>(row + kHeadSize);
    part.largest = statistics.x;
    part.total = statistics.y;
    return part;
  }

  /// Of `parts` rows that lie `stride` apart.
  static __device__ __forceinline__ PartialSums merge(const float* row, int parts, int stride, int column) {
    PartialSums merged;
#pragma unroll 8
    for (int i = 0; i < parts; ++i) merged.largest = fmaxf(merged.largest, row[i * stride + kHeadSize]);
#pragma unroll 8
    for (int i = 0; i < parts; ++i) merged.add(read(row + i * stride, column));
    return merged;
  }

  /// Makes the weights relative to a score that is no smaller than the largest so far.
  __device__ __forceinline__ void raise_to(float score) {
    const float shrink = weight_of(largest, score);
    largest = score;
    total *= shrink;
#pragma unroll
    for (float& sum : sums) sum *= shrink;
  }

  /// The part's largest score must be no larger than this one's.
  __device__ __forceinline__ void add(const PartialSums& part) {
    const float weight = weight_of(part.largest, largest);
    total += weight * part.total;
#pragma unroll
    for (int j = 0; j < 4; ++j) sums[j] += weight * part.sums[j];
  }

  __device__ __forceinline__ void absorb(const PartialSums& part) {
    raise_to(fmaxf(largest, part.largest));
    add(part);
  }

  __device__ __forceinline__ void write(float* row, int column) const {
    store_floats(row, DType::F32, column, sums);
    if (column == 0) *reinterpret_cast<float2*>(row + kHeadSize) = {largest, total};
  }

  __device__ __forceinline__ void store_mean(void* result, DType dtype, int64_t index,
                                             bool zero_if_empty = false) const {
    const float inverse = total == 0 && zero_if_empty ? 0.0F : __fdividef(1.0F, total);
    const float means[4] = {sums[0] * inverse, sums[1] * inverse, sums[2] * inverse, sums[3] * inverse};
    store_floats(result, dtype, index, means);
  }
};

}  // namespace hotgraph::cuda
