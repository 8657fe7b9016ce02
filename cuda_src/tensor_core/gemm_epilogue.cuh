#pragma once

// Takes a tile from the warps' registers to memory. The partial sums pass through shared memory, which adds those of
// the warps and blocks that shared k, and gives each thread four neighbouring columns so that stores are coalesced.

#include "kernels/epilogue.cuh"
#include "kernels/result_rows.cuh"
#include "tensor_core/gemm.h"
#include "tensor_core/instructions.cuh"

namespace hotgraph::cuda {

template <size_t kIndex>
inline constexpr Tile tile_at = kTiles[kIndex];

/// A warp's part of a tile, in fragments of 16 rows by 8 columns.
template <size_t kIndex>
struct WarpTile {
  static constexpr int kRowWarps = tile_at<kIndex>.row_warps;
  static constexpr int kColumnWarps = tile_at<kIndex>.column_warps;
  static constexpr int kDown = tile_at<kIndex>.rows / kRowWarps / 16;
  static constexpr int kAcross = tile_at<kIndex>.columns / kColumnWarps / 8;
  static constexpr int kChunks = kStepBytes / kChunkBytes / tile_at<kIndex>.depth_warps;

  static __device__ __forceinline__ int first_row() { return threadIdx.x / 32 % kRowWarps * kDown * 16; }
  static __device__ __forceinline__ int first_column() {
    return threadIdx.x / 32 / kRowWarps % kColumnWarps * kAcross * 8;
  }
  static __device__ __forceinline__ int depth() { return threadIdx.x / 32 / (kRowWarps * kColumnWarps); }
  static __device__ __forceinline__ int first_chunk() { return depth() * kChunks; }

  float sums[kDown][kAcross][4];
};

template <size_t kIndex>
class TileWriter {
  static constexpr int kRows = tile_at<kIndex>.rows;
  static constexpr int kDepthWarps = tile_at<kIndex>.depth_warps;
  /// The padding spreads a fragment's rows over the banks.
  static constexpr int kPitch = tile_at<kIndex>.columns + 8;
  static constexpr int kThreadsPerRow = tile_at<kIndex>.columns / 4;
  static constexpr int kRowStride = tile_at<kIndex>.threads() / kThreadsPerRow;
  /// Rows whose residuals a thread has in flight at once. A small tile has no more, and reads them before the main
  /// loop.
  static constexpr int kGroup = kRows / kRowStride < 4 ? kRows / kRowStride : 4;
  static constexpr bool kEarlyResidual = kGroup * kRowStride == kRows;
  static_assert(kDepthWarps * kRows * kPitch * sizeof(float) <= tile_at<kIndex>.stages * tile_at<kIndex>.stage_bytes());

 public:
  __device__ __forceinline__ TileWriter(const GemmArguments& arguments, uint32_t batch, int first_row, int first_column)
      : arguments_(arguments),
        batch_(batch),
        tile_row_(first_row),
        column_(first_column + threadIdx.x % kThreadsPerRow * 4),
        start_(start_of(column_)) {}

  __device__ __forceinline__ void fetch_bias() {
    if (arguments_.bias == nullptr) return;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if (column_ + i < arguments_.n) bias_[i] = arguments_.bias[batch_ * arguments_.bias_batch + column_ + i];
    }
  }

  __device__ __forceinline__ void fetch_early_residual() {
    if constexpr (kEarlyResidual) fetch_residual(own_first_row());
  }

  /// `exchange` is the block's shared memory, which no warp reads any longer.
  __device__ __forceinline__ void write(const WarpTile<kIndex>& warp, float* exchange) {
    publish(warp, exchange);
    const bool shared_tile = gridDim.y > 1;
    if (shared_tile) {
      cluster_arrive();
      cluster_wait();
    } else {
      __syncthreads();
    }
#pragma unroll 1
    for (int first = own_first_row(); first < end_row(); first += kGroup * kRowStride) {
      if constexpr (!kEarlyResidual) fetch_residual(first);
      if (arguments_.vector_epilogue) {
        write_vectors(exchange, first);
      } else {
        write_singly(exchange, first);
      }
    }
    // A block's shared memory must outlast the others' reads of it.
    if (shared_tile) {
      __syncwarp();
      cluster_arrive_relaxed();
      cluster_wait();
    }
  }

 private:
  /// The blocks of a cluster each finish an equal run of the tile's rows. Their number is a power of two.
  __device__ __forceinline__ int rows_per_block() const { return kRows >> (__ffs(gridDim.y) - 1); }
  __device__ __forceinline__ int own_first_row() const {
    return blockIdx.y * rows_per_block() + threadIdx.x / kThreadsPerRow;
  }
  __device__ __forceinline__ int end_row() const {
    return column_ < arguments_.n ? min(static_cast<int>(blockIdx.y + 1) * rows_per_block(), arguments_.m - tile_row_)
                                  : 0;
  }
  __device__ __forceinline__ int64_t start_of(int column) const {
    return batch_ * arguments_.result_batch + column_offset(arguments_.result_rows, column);
  }
  __device__ __forceinline__ int64_t index_of(int row, int next = 0) const {
    return (next == 0 ? start_ : start_of(column_ + next)) + row_offset(arguments_.result_rows, tile_row_ + row);
  }

  static __device__ __forceinline__ void publish(const WarpTile<kIndex>& warp, float* exchange) {
    const int lane = threadIdx.x % 32;
    float* corner =
        exchange + (warp.depth() * kRows + warp.first_row() + lane / 4) * kPitch + warp.first_column() + lane % 4 * 2;
#pragma unroll
    for (int i = 0; i < warp.kDown; ++i) {
#pragma unroll
      for (int j = 0; j < warp.kAcross; ++j) {
        const float (&sums)[4] = warp.sums[i][j];
        *reinterpret_cast<float2*>(corner + 16 * i * kPitch + 8 * j) = {sums[0], sums[1]};
        *reinterpret_cast<float2*>(corner + (16 * i + 8) * kPitch + 8 * j) = {sums[2], sums[3]};
      }
    }
  }

  __device__ __forceinline__ void fetch_residual(int first) {
    if (arguments_.residual == nullptr || !arguments_.vector_epilogue) return;
#pragma unroll
    for (int i = 0; i < kGroup; ++i) {
      const int row = first + i * kRowStride;
      if (row < end_row()) residual_[i].load(arguments_.residual, arguments_.residual_type, index_of(row));
    }
  }

  static __device__ __forceinline__ void add_partials(const float* partials, float (&sums)[4]) {
#pragma unroll
    for (int depth = 0; depth < kDepthWarps; ++depth) {
      const float4 part = *reinterpret_cast<const float4*>(partials + depth * kRows * kPitch);
      sums[0] += part.x;
      sums[1] += part.y;
      sums[2] += part.z;
      sums[3] += part.w;
    }
  }

  static __device__ __forceinline__ void collect(const float* exchange, int row, float (&sums)[4]) {
    const float* partials = exchange + row * kPitch + threadIdx.x % kThreadsPerRow * 4;
    if (gridDim.y == 1) return add_partials(partials, sums);
#pragma unroll 1
    for (unsigned block = 0; block < gridDim.y; block += 2) {
      add_partials(in_block(partials, block), sums);
      add_partials(in_block(partials, block + 1), sums);
    }
  }

  __device__ __forceinline__ void write_vectors(const float* exchange, int first) const {
    float values[kGroup][4] = {};
#pragma unroll
    for (int i = 0; i < kGroup; ++i) {
      if (first + i * kRowStride < end_row()) collect(exchange, first + i * kRowStride, values[i]);
    }
    // As one array, so that the choice of activation is made once and its arithmetic overlaps.
    float sums[kGroup * 4], bias[kGroup * 4], residual[kGroup * 4];
#pragma unroll
    for (int i = 0; i < kGroup; ++i) {
      residual_[i].widen(arguments_.residual_type, &residual[4 * i]);
#pragma unroll
      for (int j = 0; j < 4; ++j) {
        sums[4 * i + j] = values[i][j];
        bias[4 * i + j] = bias_[j];
      }
    }
    apply_epilogue(sums, bias, residual, arguments_.epilogue);
#pragma unroll
    for (int i = 0; i < kGroup; ++i) {
      const int row = first + i * kRowStride;
      const float four[4] = {sums[4 * i], sums[4 * i + 1], sums[4 * i + 2], sums[4 * i + 3]};
      if (row < end_row()) store_floats(arguments_.result, arguments_.result_type, index_of(row), four);
    }
  }

  __device__ __forceinline__ void write_singly(const float* exchange, int first) const {
#pragma unroll 1
    for (int row = first; row < min(first + kGroup * kRowStride, end_row()); row += kRowStride) {
      float sums[4] = {};
      float residual[4] = {};
      collect(exchange, row, sums);
#pragma unroll
      for (int j = 0; j < 4; ++j) {
        if (arguments_.residual == nullptr || column_ + j >= arguments_.n) continue;
        residual[j] = load_float(arguments_.residual, arguments_.residual_type, index_of(row, j));
      }
      apply_epilogue(sums, bias_, residual, arguments_.epilogue);
#pragma unroll
      for (int j = 0; j < 4; ++j) {
        if (column_ + j < arguments_.n)
          store_float(arguments_.result, arguments_.result_type, index_of(row, j), sums[j]);
      }
    }
  }

  const GemmArguments& arguments_;
  uint32_t batch_;
  int tile_row_;
  int column_;
  int64_t start_;
  float bias_[4] = {};
  FourFloats residual_[kGroup];
};

}  // namespace hotgraph::cuda
