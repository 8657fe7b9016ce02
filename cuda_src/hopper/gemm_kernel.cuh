#pragma once

// GEMM and implicit-GEMM convolution for large problems. One block stays on each multiprocessor and takes tile after
// tile, so the next tile's operands arrive during the epilogue. A step takes 128 bytes of each row; for a convolution
// TMA gathers them from one tap of each window, padding included. The tensor cores bound the wide tiles, and L2 the
// narrow ones.

#include "hopper/gemm_epilogue.cuh"
#include "hopper/pipeline.cuh"
#include "kernels/dependent_launch.cuh"

namespace hotgraph::cuda {

template <size_t kIndex>
struct HopperLayout {
  static constexpr int kRows = kHopperTiles[kIndex].rows;
  static constexpr int kColumns = kHopperTiles[kIndex].columns;
  static constexpr bool kJoint = kHopperTiles[kIndex].joint;
  static constexpr int kConsumerRows = kJoint ? kRows / 2 : kRows;

  static constexpr int kStageBytes = (kRows + kColumns) * kSwizzleBytes;
  static constexpr int kStages = (192 << 10) / kStageBytes;
  static constexpr int kExchange = kStages * kStageBytes;
  static constexpr int kBarriers = kExchange + 8 * kPieceBytes;
  static constexpr int kSharedBytes = kBarriers + Ring<kStages>::kBarrierBytes;

  /// Tiles run down a band of rows and then across it, so that those in flight share their operands in L2.
  static __device__ __forceinline__ int2 corner(const HopperArguments& a, int tile) {
    constexpr int kBand = 16;
    const int first = tile / (kBand * a.column_tiles) * kBand;
    const int height = min(kBand, a.row_tiles - first);
    const int within = tile - first * a.column_tiles;
    return {(first + within % height) * kRows, within / height * kColumns};
  }
};

template <class Layout, Element kElement>
__device__ __forceinline__ void load_tiles(const HopperArguments& a, uint32_t stages, Ring<Layout::kStages> ring) {
  constexpr int kStepElements = kElement == Element::FP8 ? kSwizzleBytes : kSwizzleBytes / 2;
  const int step_bytes = (Layout::kRows + min(Layout::kColumns, a.n)) * kSwizzleBytes;
  uint32_t turn = 0;
  for (int tile = blockIdx.x; tile < a.row_tiles * a.column_tiles; tile += gridDim.x) {
    const auto [row, column] = Layout::corner(a, tile);
    uint32_t image = row;
    int origin[3];
#pragma unroll
    for (int axis = 2; axis >= 0; --axis) {
      origin[axis] = static_cast<int>(peel(image, a.window.out[axis])) * a.window.strides[axis] - a.window.pad[axis];
    }
    for (int tap = 0; tap < a.taps; ++tap) {
      uint32_t rest = tap;
      uint16_t offsets[3];
#pragma unroll
      for (int axis = 2; axis >= 0; --axis) offsets[axis] = peel(rest, a.window.size[axis]) * a.window.dilations[axis];
      for (int depth = 0; depth < a.steps_per_tap * kStepElements; depth += kStepElements, ++turn) {
        const uint32_t stage = stages + ring.stage(turn) * Layout::kStageBytes;
        const BoxCopy rows{stage, &a.a, ring.begin_filling(turn, step_bytes)};
        if (a.image_rank == 0) {
          rows.box(depth, 0, row);
        } else {
          rows.windows(a.image_rank == 5, depth, origin, image, offsets);
        }
        BoxCopy{stage + Layout::kRows * kSwizzleBytes, &a.b, rows.barrier}.box(depth, tap, column);
      }
    }
  }
}

template <class Layout, Element kElement>
__device__ __forceinline__ void multiply_tiles(const HopperArguments& a, std::byte* shared, Ring<Layout::kStages> ring,
                                               int consumer) {
  constexpr int kDown = Layout::kConsumerRows / kProductRows;
  using Writer = PieceWriter<kDown, Layout::kColumns, kElement == Element::FP8>;
  const int warp = threadIdx.x / 32 % 4;
  const int own_row = Layout::kJoint ? consumer * Layout::kConsumerRows : 0;
  auto* exchange = reinterpret_cast<float*>(shared + Layout::kExchange + (4 * consumer + warp) * kPieceBytes);
  const int tiles = a.row_tiles * a.column_tiles;
  const int steps = a.taps * a.steps_per_tap;

  for (int nth = Layout::kJoint ? 0 : consumer;; nth += Layout::kJoint ? 1 : 2) {
    const int tile = blockIdx.x + nth * gridDim.x;
    if (tile >= tiles) return;
    const auto [row, column] = Layout::corner(a, tile);
    Writer writer(a, exchange, row + own_row + warp * kPieceRows, column);

    typename Writer::Sums sums;
    const uint32_t first = static_cast<uint32_t>(nth) * steps;
    if (!Layout::kJoint && nth > 0) await_turn(consumer);
#pragma unroll 1
    for (int step = 0; step < steps; ++step) {
      const uint32_t stage = shared_address(shared) + ring.stage(first + step) * Layout::kStageBytes;
      const uint64_t rows = describe_rows(stage + own_row * kSwizzleBytes);
      const uint64_t columns = describe_rows(stage + Layout::kRows * kSwizzleBytes);
      ring.await_filled(first + step);
      begin_products();
#pragma unroll
      for (int byte = 0; byte < kSwizzleBytes; byte += kProductBytes) {
#pragma unroll
        for (int i = 0; i < kDown; ++i) {
          multiply<kElement>(sums[i], advanced(rows, i * kProductRows * kSwizzleBytes + byte), advanced(columns, byte),
                             step + byte);
        }
      }
      commit_products();
      await_products<1>();
      if (step > 0) ring.release(first + step - 1);
    }
    if (!Layout::kJoint && tile + gridDim.x < tiles) pass_turn(consumer);
    await_products<0>();
#pragma unroll
    for (int i = 0; i < kDown; ++i) pin(sums[i]);
    ring.release(first + steps - 1);
    writer.write(sums);
  }
}

template <class Layout, Element kElement>
__global__ void __launch_bounds__(kPipelineThreads, 1) hopper_gemm(const __grid_constant__ HopperArguments a) {
  extern __shared__ __align__(1024) std::byte swizzled[];
  launch_dependents();
  const Ring<Layout::kStages> ring(shared_address(swizzled) + Layout::kBarriers);
  if (threadIdx.x == 0) ring.initialise(Layout::kJoint ? 8 : 4);
  __syncthreads();
  wait_for_inputs();
  if (const int consumer = consumer_index(); consumer < 0) {
    give_up_registers();
    if (threadIdx.x == 0) load_tiles<Layout, kElement>(a, shared_address(swizzled), ring);
  } else {
    take_registers();
    multiply_tiles<Layout, kElement>(a, swizzled, ring, consumer);
  }
}

template <Element kElement>
HopperFunction hopper_function(size_t tile) {
  return [tile]<size_t... kIndices>(std::index_sequence<kIndices...>) {
    return std::array{HopperFunction{hopper_gemm<HopperLayout<kIndices>, kElement>, kPipelineThreads,
                                     HopperLayout<kIndices>::kSharedBytes}...}
        .at(tile);
  }(std::make_index_sequence<kHopperTiles.size()>{});
}

}  // namespace hotgraph::cuda
