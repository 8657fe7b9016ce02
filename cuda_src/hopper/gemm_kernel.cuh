#pragma once

// GEMM and implicit-GEMM convolution. A step takes 128 bytes of each row; for a convolution TMA gathers them from one
// tap of each window, padding included. One thread loads a and another b, so constant weights fill the ring before the
// wait on the previous kernel.
//
// For large problems one block stays on each multiprocessor and takes tile after tile. The tensor cores bound the wide
// tiles, and L2 the narrow ones. Small problems are bound by latency, so a block takes one small tile, or a part of its
// steps; the parts meet in the cluster's shared memory in a fixed order. Each instruction that one warp runs after the
// wait then counts, so coordinates are worked out before it.

#include "hopper/gemm_epilogue.cuh"
#include "kernels/dependent_launch.cuh"

namespace hotgraph::cuda {

/// One block: the stages, each warp's staging memory, and the barriers, in that order.
template <size_t kIndex, Element kElement, bool kFactored>
class GemmBlock {
  static constexpr HopperTile kTile = kHopperTiles[kIndex];
  static constexpr int kRows = kTile.rows;
  static constexpr int kColumns = kTile.columns;
  static constexpr int kDown = kTile.consumer_rows() / kProductRows;
  static constexpr int kStepElements = kElement == Element::FP8 ? kSwizzleBytes : kSwizzleBytes / 2;
  static constexpr bool kJoint = kTile.team == Team::Joint;
  static constexpr bool kAlternate = kTile.team == Team::Alternate;
  using Writer = PieceWriter<kDown, kColumns, kElement, kFactored>;

 public:
  static constexpr bool kSingle = kTile.team == Team::Single;
  static constexpr int kWarps = 4 * kTile.consumers();
  static constexpr int kWritingWarps = kTile.writing_warps();
  static_assert(kWritingWarps == kWarps || kColumns == kPieceColumns, "a rehearsal has no barrier for a second round");
  static constexpr int kBlocksEach = kSingle ? 4 - kTile.consumers() : 1;
  static constexpr unsigned kThreads = kTile.threads();

  __device__ __forceinline__ GemmBlock(const HopperArguments& a, std::byte* shared)
      : a_(a),
        shared_(shared),
        ring_(barriers() + 8 * kWarps, a.stages),
        first_step_(kSingle ? blockIdx.y * a.steps_per_block : 0),
        steps_(kSingle ? min(a.steps_per_block, a.steps - first_step_) : a.steps) {}

  /// By every thread.
  __device__ __forceinline__ void initialise(int warp) const {
    if (warp == 0) ring_.initialise(2, (kAlternate ? 4 : kWarps) * (paired() ? 2 : 1));
    if (warp == 1 && lane_index() < kWarps) arrival(lane_index()).initialise(1);
    if (warp == 2 && lane_index() == 0) {
      prefetch_map(map_of_a());
      if (a_.storing == Storing::Boxes) prefetch_map(a_.result_map);
      if (a_.finish.has_residual && a_.storing != Storing::Singly) prefetch_map(a_.residual_map);
    }
    __syncthreads();
    if (paired() || gridDim.y > 1) {
      cluster_arrive_relaxed();
      cluster_wait();
    }
  }

  __device__ __forceinline__ void load_a() const {
    const CUtensorMap* map = &map_of_a();
    const int rows = kAlternate ? a_.a_rows : has_last_rows() ? a_.last_rows : kRows;
    RingPlace at;
    for (int tile = blockIdx.x; tile < tiles(); tile += gridDim.x) {
      // The tile that only completes a pair repeats a real one.
      uint32_t image = min(corner(tile).x, (a_.m - 1) / kRows * kRows);
      const int row = image;
      const auto fill = [&](auto copy_step, int depth, int end) {
#pragma unroll 1
        for (; depth < end; depth += kStepElements, at = ring_.after(at)) {
          const BoxCopy copy{stage(at), map, ring_.begin_filling(at, rows * kSwizzleBytes)};
          wait_for_inputs();
          copy_step(copy, depth);
        }
      };
      if (a_.image_rank == 0) {
        fill([&](const BoxCopy& copy, int depth) { copy.box(depth, 0, row); }, first_step_ * kStepElements,
             (first_step_ + steps_) * kStepElements);
        continue;
      }
      int origin[3];
#pragma unroll
      for (int axis = 2; axis >= 0; --axis) {
        origin[axis] =
            static_cast<int>(peel(image, a_.window.out[axis])) * a_.window.strides[axis] - a_.window.pad[axis];
      }
      for_each_tap(0, [&](uint32_t tap, int first, int end) {
        uint16_t offsets[3];
#pragma unroll
        for (int axis = 2; axis >= 0; --axis)
          offsets[axis] = peel(tap, a_.window.size[axis]) * a_.window.dilations[axis];
        fill([&](const BoxCopy& copy, int depth) { copy.windows(a_.image_rank == 5, depth, origin, image, offsets); },
             first, end);
      });
    }
  }

  __device__ __forceinline__ void load_b() const {
    if (!a_.constant_b) wait_for_inputs();
    const int own = paired() ? blockIdx.x % 2 * (kColumns / 2) : 0;
    RingPlace at;
    for (int tile = blockIdx.x; tile < tiles(); tile += gridDim.x) {
      const int2 first = corner(tile);
      const int column = first.y + own;
      for_each_tap(0, [&](int tap, int depth, int end) {
#pragma unroll 1
        for (; depth < end; depth += kStepElements, at = ring_.after(at)) {
          if (kSingle && at.lap == 1 && at.stage == 0 && first.x == 0 && a_.constant_b) prefetch_b(column);
          BoxCopy copy{stage(at) + b_at() + own * kSwizzleBytes, &a_.b,
                       ring_.begin_filling(at, step_taps() * a_.b_rows * kSwizzleBytes)};
#pragma unroll 1
          for (int i = 0; i < step_taps(); ++i, copy.destination += kColumns * kSwizzleBytes) {
            if (paired()) {
              copy.box_for_pair(depth, tap * step_taps() + i, column);
            } else {
              copy.box(depth, tap * step_taps() + i, column);
            }
          }
        }
      });
    }
    if (paired()) ring_.await_all_free(at);
  }

  __device__ __forceinline__ void take_tiles(int warp) const {
    const int consumer = warp / 4;
    const int own_row = kAlternate ? 0 : consumer * (kRows / 2);
    Writer writer(a_, staging(warp), arrival(warp));
    wait_for_inputs();
    for (int nth = kAlternate ? consumer : 0;; nth += kAlternate ? 2 : 1) {
      const int tile = blockIdx.x + nth * gridDim.x;
      if (tile >= tiles()) break;
      const int2 first = corner(tile);
      writer.begin_tile(first.x + own_row + warp % 4 * kPieceRows, first.y);
      if (kAlternate) writer.begin_round();

      typename Writer::Sums sums;
      if (kAlternate && nth > 0) await_turn(consumer);
      const RingPlace last = start_steps(sums, writer, ring_.place(static_cast<uint32_t>(nth) * steps_), own_row);
      if (kAlternate && tile + gridDim.x < tiles()) pass_turn(consumer);
      await_sums(sums);
      ring_.release(last, paired());
      writer.write(sums);
    }
    if (lane_index() == 0) await_stores();
  }

  /// The warp after the consumers rehearses: it runs the epilogue for rows that do not exist, which brings that code
  /// into the instruction cache before they need it.
  __device__ __forceinline__ void take_only_tile(int warp) const {
    const bool rehearses = kWritingWarps > kWarps && warp == kWarps;
    if (rehearses && !a_.rehearses) return;
    const bool writes = (warp & (gridDim.y - 1)) == blockIdx.y;
    const int2 first = corner(blockIdx.x);
    Writer writer(a_, staging(warp), arrival(warp));
    if (!a_.constant_vectors) wait_for_inputs();
    writer.begin_tile(rehearses ? a_.m : first.x + warp * kPieceRows, first.y);
    typename Writer::Sums sums = {};
    if (!rehearses) {
      if (writes && a_.finish.has_residual) {
        wait_for_inputs();
        writer.begin_round();
      }
      const int own_row = warp / 4 * kProductRows;
      if (steps_ > a_.stages.value) {
        start_steps(sums, writer, {}, own_row);
      } else {
#pragma unroll 1
        for (int step = 0; step < steps_; ++step) start_step(sums, {static_cast<uint32_t>(step)}, own_row, step);
      }
      await_sums(sums);
      if (!writes) return send(sums[0], warp);
      if (gridDim.y > 1) receive(sums[0], warp);
    }
    writer.write(sums, !rehearses);
    if (a_.storing == Storing::Boxes && lane_index() == 0) await_stores();
  }

 private:
  __device__ __forceinline__ bool paired() const { return !kSingle && a_.paired; }
  __device__ __forceinline__ int step_taps() const { return kAlternate ? a_.step_taps : 1; }
  __device__ __forceinline__ int stage_bytes() const { return kAlternate ? a_.stage_bytes : kTile.stage_bytes(); }
  __device__ __forceinline__ int b_at() const { return kAlternate ? a_.b_at : kRows * kSwizzleBytes; }
  __device__ __forceinline__ int tiles() const { return kSingle ? gridDim.x : a_.row_tiles * a_.column_tiles; }
  __device__ __forceinline__ bool has_last_rows() const {
    return kSingle && blockIdx.x >= a_.row_tiles * a_.column_tiles;
  }
  __device__ __forceinline__ const CUtensorMap& map_of_a() const { return has_last_rows() ? a_.last_a : a_.a; }
  __device__ __forceinline__ uint32_t stage(RingPlace at) const {
    return shared_address(shared_) + at.stage * stage_bytes();
  }
  __device__ __forceinline__ std::byte* staging(int warp) const {
    return shared_ + a_.stages.value * stage_bytes() + warp * a_.staging_bytes;
  }
  __device__ __forceinline__ uint32_t barriers() const {
    return shared_address(kAlternate ? shared_ + a_.barriers_at : staging(kWritingWarps));
  }
  /// Counts what arrives in a warp's staging memory.
  __device__ __forceinline__ Barrier arrival(int warp) const { return {barriers() + 8 * warp}; }

  __device__ __forceinline__ int2 corner(uint32_t tile) const {
    if (has_last_rows())
      return {a_.row_tiles * kRows, (static_cast<int>(tile) - a_.row_tiles * a_.column_tiles) * kColumns};
    const uint32_t within = peel(tile, a_.band_tiles);
    const int first = tile * kBandHeight;
    const bool whole = first + kBandHeight <= a_.row_tiles;
    const int column = whole ? within / kBandHeight : divide(within, a_.last_band_height);
    const int row = first + within - column * (whole ? kBandHeight : a_.last_band_height.value);
    return {row * kRows, column * kColumns};
  }

  /// visit(tap, first depth, end depth) for this block's steps, but for the first `skipped`.
  template <class Visit>
  __device__ __forceinline__ void for_each_tap(int skipped, Visit visit) const {
    uint32_t tap = first_step_ + skipped;
    int first = peel(tap, a_.steps_per_tap);
#pragma unroll 1
    for (int left = steps_ - skipped; left > 0; ++tap, first = 0) {
      const int count = min(left, static_cast<int>(a_.steps_per_tap.value) - first);
      visit(tap, first * kStepElements, (first + count) * kStepElements);
      left -= count;
    }
  }

  /// Brings to L2 the weights for which the ring has no room yet.
  __device__ __forceinline__ void prefetch_b(int column) const {
    for_each_tap(a_.stages.value, [&](int tap, int depth, int end) {
#pragma unroll 1
      for (; depth < end; depth += kStepElements) prefetch_box(a_.b, depth, tap, column);
    });
  }

  __device__ __forceinline__ void start_step(typename Writer::Sums& sums, RingPlace at, int own_row, int step,
                                             int tap = 0) const {
    const uint64_t first = describe_rows(shared_address(shared_));
    // The swizzle goes by the address, so a product may start at any row.
    const uint64_t rows =
        advanced(first, at.stage * stage_bytes() + (own_row + tap * a_.sliding.dilation) * kSwizzleBytes);
    const uint64_t columns = advanced(first, at.stage * stage_bytes() + b_at() + tap * kColumns * kSwizzleBytes);
    ring_.await_filled(at);
    begin_products();
#pragma unroll
    for (int byte = 0; byte < kSwizzleBytes; byte += kProductBytes) {
#pragma unroll
      for (int i = 0; i < kDown; ++i) {
        multiply<kElement>(sums[i], advanced(rows, i * kProductRows * kSwizzleBytes + byte), advanced(columns, byte),
                           byte > 0 ? 1 : step + tap);
      }
    }
    commit_products();
  }

  /// Gives the last one's place, which is still to be released.
  __device__ __forceinline__ RingPlace start_steps(typename Writer::Sums& sums, const Writer& writer, RingPlace at,
                                                   int own_row) const {
    // A joint tile has just left its slots to TMA, which should not be waited for so soon.
    const int round_step = a_.finish.has_residual ? steps_ / 2 : steps_ - 1;
    RingPlace before;
#pragma unroll 1
    for (int step = 0, tap = 0; step < steps_;) {
      start_step(sums, at, own_row, step, tap);
      await_products<1>();
      ring_.release(before, paired(), step > 0 && tap == 0);
      if (kJoint && step == round_step) writer.begin_round();
      const bool last = !kAlternate || tap + 1 == step_taps();
      const RingPlace next = ring_.after(at);
      before = at;
      at = {last ? next.stage : at.stage, last ? next.lap : at.lap};
      tap = last ? 0 : tap + 1;
      step += last;
    }
    return before;
  }

  static __device__ __forceinline__ void await_sums(typename Writer::Sums& sums) {
    await_products<0>();
#pragma unroll
    for (int i = 0; i < kDown; ++i) pin(sums[i]);
  }

  // Where blocks share a tile, warp w's rows are finished by block w % splits. There, the sums of block b go to the
  // staging memory of warp w - w % splits + b, which has no other use for it.

  __device__ __forceinline__ void send(const float (&sums)[kColumns / 2], int warp) const {
    const uint32_t finisher = warp & (gridDim.y - 1);
    const int box = warp - finisher + blockIdx.y;
    const uint32_t place = shared_address(staging(box)) + lane_index() * sizeof(float4);
#pragma unroll
    for (int i = 0; i < kColumns / 2; i += 4)
      arrival(box).send(finisher, place + i * 32 * 4, {sums[i], sums[i + 1], sums[i + 2], sums[i + 3]});
  }

  __device__ __forceinline__ void receive(float (&sums)[kColumns / 2], int warp) const {
#pragma unroll 1
    for (int box = warp - blockIdx.y; box < warp - blockIdx.y + gridDim.y; ++box) {
      if (box == warp) continue;
      if (lane_index() == 0) arrival(box).arrive_expecting(32 * sizeof(sums));
      arrival(box).await(0);
#pragma unroll
      for (int i = 0; i < kColumns / 2; i += 4) {
        const float4 part = reinterpret_cast<const float4*>(staging(box))[8 * i + lane_index()];
        sums[i] += part.x;
        sums[i + 1] += part.y;
        sums[i + 2] += part.z;
        sums[i + 3] += part.w;
      }
    }
  }

  const HopperArguments& a_;
  std::byte* shared_;
  Ring<FastDivisor> ring_;
  int first_step_, steps_;
};

template <class Block>
__global__ void __launch_bounds__(Block::kThreads, Block::kBlocksEach)
    hopper_gemm(const __grid_constant__ HopperArguments a) {
  extern __shared__ __align__(1024) std::byte swizzled[];
  launch_dependents();
  const Block block(a, swizzled);
  const int warp = warp_index();
  block.initialise(warp);
  // No role rejoins another, which lets the compiler keep each one's addresses in uniform registers.
  if (warp >= Block::kWritingWarps) {
    if constexpr (!Block::kSingle) give_up_registers();
    if (warp == Block::kWritingWarps && elected()) block.load_a();
    if (warp == Block::kWritingWarps + 1 && elected()) block.load_b();
  } else if constexpr (Block::kSingle) {
    block.take_only_tile(warp);
  } else {
    take_registers();
    block.take_tiles(warp);
  }
}

template <Element kElement>
HopperFunction hopper_function(size_t tile, bool factored) {
  return [=]<size_t... kIndices>(std::index_sequence<kIndices...>) {
    using Functions = std::array<HopperFunction, sizeof...(kIndices)>;
    const Functions plain{hopper_gemm<GemmBlock<kIndices, kElement, false>>...};
    const Functions with_factors{
        hopper_gemm<GemmBlock<kIndices, kElement, kHopperTiles[kIndices].team != Team::Single>>...};
    return (factored ? with_factors : plain).at(tile);
  }(std::make_index_sequence<kHopperTiles.size()>());
}

}  // namespace hotgraph::cuda
