#pragma once

// GEMM and implicit-GEMM convolution for sm_80 and newer.
//
// A block makes one tile of the result. It streams 128 bytes of each row of a and b at a time through a ring of
// swizzled shared-memory stages, and its warps multiply them with mma.sync, or with FMA for true float32. Small
// problems are bound by the latency and bandwidth of one multiprocessor's path to L2, so they take small tiles, and
// divide k among a block's warps and among the blocks of a cluster. Partial sums meet in shared memory in a fixed
// order. Constant weights are fetched before the wait on the previous kernel.

#include <utility>

#include "kernels/dependent_launch.cuh"
#include "tensor_core/gemm_epilogue.cuh"
#include "tensor_core/window_rows.cuh"

namespace hotgraph::cuda {

inline constexpr int kChunksPerStep = kStepBytes / kChunkBytes;

/// Each row's chunks are permuted, so that the same chunk of eight neighbouring rows lies in eight sets of banks.
__device__ __forceinline__ uint32_t swizzled(int row, int chunk) {
  return row * kStepBytes + (chunk ^ (row % kChunksPerStep)) * kChunkBytes;
}

/// Copies one step of kRows rows. A thread always takes the same chunk of the same few rows.
template <int kRows, int kThreads>
struct CopyPlan {
  static constexpr int kRowStride = kThreads / kChunksPerStep;
  static constexpr int kCopies = kRows / kRowStride;
  static_assert(kCopies * kRowStride == kRows && kRowStride % kChunksPerStep == 0);

  static __device__ __forceinline__ int row(int copy) { return threadIdx.x / kChunksPerStep + copy * kRowStride; }
  static __device__ __forceinline__ int byte(int step) {
    return step * kStepBytes + threadIdx.x % kChunksPerStep * kChunkBytes;
  }
  static __device__ __forceinline__ uint32_t place(int copy) {
    return swizzled(row(0), threadIdx.x % kChunksPerStep) + copy * kRowStride * kStepBytes;
  }
};

/// Rows and bytes past the ends become zeros.
template <int kRows, int kThreads>
class MatrixLoader {
  using Plan = CopyPlan<kRows, kThreads>;

 public:
  __device__ __forceinline__ MatrixLoader(const std::byte* matrix, int64_t row_stride, int first_row, int rows,
                                          int row_bytes)
      : row_bytes_(row_bytes), rows_left_(rows - first_row) {
#pragma unroll
    for (int i = 0; i < Plan::kCopies; ++i) rows_[i] = matrix + min(first_row + Plan::row(i), rows - 1) * row_stride;
  }

  __device__ __forceinline__ void load(uint32_t stage, int step) const {
    const bool wanted = Plan::byte(step) < row_bytes_;
    const int byte = wanted ? Plan::byte(step) : 0;
#pragma unroll
    for (int i = 0; i < Plan::kCopies; ++i)
      copy_chunk(stage + Plan::place(i), rows_[i] + byte, wanted && Plan::row(i) < rows_left_);
  }

  __device__ __forceinline__ void prefetch(int first_step, int end_step) const {
    for (int step = first_step + threadIdx.x % kChunksPerStep; step < end_step; step += kChunksPerStep) {
#pragma unroll
      for (int i = 0; i < Plan::kCopies; ++i) prefetch_to_l2(rows_[i] + step * kStepBytes);
    }
  }

 private:
  const std::byte* rows_[Plan::kCopies];
  int row_bytes_, rows_left_;
};

template <int kRows, int kThreads, int kElementBytes>
class WindowLoader {
  using Plan = CopyPlan<kRows, kThreads>;

 public:
  __device__ __forceinline__ WindowLoader(const std::byte* image, const GemmArguments& arguments, int first_row)
      : image_(image), arguments_(arguments) {
#pragma unroll
    for (int i = 0; i < Plan::kCopies; ++i) {
      corners_[i] = window_corner(arguments.window, first_row + Plan::row(i));
      if (first_row + Plan::row(i) >= arguments.m) corners_[i].at[0] = arguments.window.in[0];  // Outside the image.
    }
  }

  __device__ __forceinline__ void load(uint32_t stage, int step) const {
    const Pixel tap = window_tap(arguments_.window, Plan::byte(step) / kElementBytes);
#pragma unroll
    for (int i = 0; i < Plan::kCopies; ++i) {
      const bool wanted = Plan::byte(step) < arguments_.row_bytes && inside_image(arguments_.window, corners_[i], tap);
      const int64_t offset = wanted ? corners_[i].offset + tap.offset : 0;
      copy_chunk(stage + Plan::place(i), image_ + offset * kElementBytes, wanted);
    }
  }

 private:
  const std::byte* image_;
  const GemmArguments& arguments_;
  Pixel corners_[Plan::kCopies];
};

template <size_t kIndex, Math kMath>
__device__ __forceinline__ void multiply_on_tensor_cores(WarpTile<kIndex>& warp, uint32_t a_stage, uint32_t b_stage) {
  using Warp = WarpTile<kIndex>;
  const int lane = threadIdx.x % 32;
#pragma unroll
  for (int pair = 0; pair < Warp::kChunks / 2; ++pair) {
    const int chunk = warp.first_chunk() + 2 * pair;
    uint32_t a[Warp::kDown][4];
    uint32_t b[Warp::kAcross / 2][4];
#pragma unroll
    for (int i = 0; i < Warp::kDown; ++i) {
      load_matrices(a[i], a_stage + swizzled(warp.first_row() + lane % 16, chunk + lane / 16) + 16 * i * kStepBytes);
      if constexpr (kMath == Math::TF32) round_to_tf32(a[i]);
    }
#pragma unroll
    for (int j = 0; j < Warp::kAcross / 2; ++j) {
      const int row = warp.first_column() + lane / 16 * 8 + lane % 8;
      load_matrices(b[j], b_stage + swizzled(row, chunk + lane / 8 % 2) + 16 * j * kStepBytes);
      if constexpr (kMath == Math::TF32) round_to_tf32(b[j]);
    }
#pragma unroll
    for (int i = 0; i < Warp::kDown; ++i) {
#pragma unroll
      for (int j = 0; j < Warp::kAcross; ++j) {
        multiply_add<kMath>(warp.sums[i][j], a[i], b[j / 2][j % 2 * 2], b[j / 2][j % 2 * 2 + 1]);
      }
    }
  }
}

/// Each lane makes the sums that mma.sync would have given it.
template <size_t kIndex>
__device__ __forceinline__ void multiply_in_float32(WarpTile<kIndex>& warp, const std::byte* a_stage,
                                                    const std::byte* b_stage) {
  using Warp = WarpTile<kIndex>;
  const int lane = threadIdx.x % 32;
#pragma unroll 1
  for (int chunk = warp.first_chunk(); chunk < warp.first_chunk() + Warp::kChunks; ++chunk) {
    const auto read = [&](const std::byte* stage, int row) {
      return *reinterpret_cast<const float4*>(stage + swizzled(row, chunk));
    };
    float4 a[2 * Warp::kDown];
#pragma unroll
    for (int i = 0; i < 2 * Warp::kDown; ++i) a[i] = read(a_stage, warp.first_row() + 8 * i + lane / 4);
#pragma unroll
    for (int j = 0; j < 2 * Warp::kAcross; ++j) {
      const float4 b = read(b_stage, warp.first_column() + j / 2 * 8 + lane % 4 * 2 + j % 2);
#pragma unroll
      for (int i = 0; i < 2 * Warp::kDown; ++i) {
        float& sum = warp.sums[i / 2][j / 2][i % 2 * 2 + j % 2];
        sum = fmaf(a[i].w, b.w, fmaf(a[i].z, b.z, fmaf(a[i].y, b.y, fmaf(a[i].x, b.x, sum))));
      }
    }
  }
}

template <size_t kIndex, Math kMath, bool kWindowed>
__global__ void __launch_bounds__(tile_at<kIndex>.threads(), 2) gemm(const __grid_constant__ GemmArguments arguments) {
  constexpr Tile kTile = tile_at<kIndex>;
  constexpr int kThreads = kTile.threads();
  constexpr int kBOffset = kTile.rows * kStepBytes;
  extern __shared__ __align__(128) std::byte stages[];
  launch_dependents();

  uint32_t batch = blockIdx.x;
  const int first_column = static_cast<int>(peel(batch, arguments.column_tiles)) * kTile.columns;
  const int first_row = static_cast<int>(peel(batch, arguments.row_tiles)) * kTile.rows;
  uint32_t outer = batch;
  const uint32_t inner = peel(outer, arguments.inner_batch);
  const auto matrix = [&](const GemmOperand& operand) {
    return operand.data + outer * operand.outer + inner * operand.inner;
  };
  const int first_step = static_cast<int>(blockIdx.y) * arguments.steps_per_block;
  const int steps = min(arguments.steps_per_block, ceil_div(arguments.row_bytes, kStepBytes) - first_step);

  const MatrixLoader<kTile.columns, kThreads> b(matrix(arguments.b), arguments.b.row, first_column, arguments.n,
                                                arguments.row_bytes);
  const auto a = [&] {
    if constexpr (kWindowed) {
      return WindowLoader<kTile.rows, kThreads, element_bytes(kMath)>(matrix(arguments.a), arguments, first_row);
    } else {
      return MatrixLoader<kTile.rows, kThreads>(matrix(arguments.a), arguments.a.row, first_row, arguments.m,
                                                arguments.row_bytes);
    }
  }();
  TileWriter<kIndex> writer(arguments, batch, first_row, first_column);
  const uint32_t ring = shared_address(stages);

  // The early copies of b join the first group, which is complete before any stage is read.
  constexpr int kAhead = kTile.stages - 1;
  if (arguments.constant_b) {
#pragma unroll 1
    for (int step = 0; step < min(kAhead, steps); ++step)
      b.load(ring + step * kTile.stage_bytes() + kBOffset, first_step + step);
    if (first_row == 0) b.prefetch(first_step + kAhead, first_step + steps);
  }
  if (arguments.constant_bias) writer.fetch_bias();
  wait_for_inputs();
#pragma unroll 1
  for (int step = 0; step < kAhead; ++step) {
    if (step < steps) {
      a.load(ring + step * kTile.stage_bytes(), first_step + step);
      if (!arguments.constant_b) b.load(ring + step * kTile.stage_bytes() + kBOffset, first_step + step);
    }
    commit_copies();
  }
  if (!arguments.constant_bias) writer.fetch_bias();
  writer.fetch_early_residual();

  WarpTile<kIndex> warp{};
  int reading = 0;
  int filling = kAhead * kTile.stage_bytes();
#pragma unroll 1
  for (int step = 0; step < steps; ++step) {
    await_copies<kAhead - 1>();
    __syncthreads();
    if (step + kAhead < steps) {
      a.load(ring + filling, first_step + step + kAhead);
      b.load(ring + filling + kBOffset, first_step + step + kAhead);
    }
    commit_copies();
    if constexpr (kMath == Math::F32) {
      multiply_in_float32(warp, stages + reading, stages + reading + kBOffset);
    } else {
      multiply_on_tensor_cores<kIndex, kMath>(warp, ring + reading, ring + reading + kBOffset);
    }
    filling = reading;
    reading = reading == kAhead * kTile.stage_bytes() ? 0 : reading + kTile.stage_bytes();
  }
  __syncthreads();
  writer.write(warp, reinterpret_cast<float*>(stages));
}

template <Math kMath>
GemmFunction gemm_function(size_t tile, bool windowed) {
  GemmFunction found = nullptr;
  const auto consider = [&]<size_t kIndex>() {
    if constexpr (has_tile(kMath, kIndex)) {
      if (tile == kIndex) found = windowed ? gemm<kIndex, kMath, true> : gemm<kIndex, kMath, false>;
    }
  };
  [&]<size_t... kIndices>(std::index_sequence<kIndices...>) {
    (consider.template operator()<kIndices>(), ...);
  }(std::make_index_sequence<kTiles.size()>());
  return found;
}

}  // namespace hotgraph::cuda
