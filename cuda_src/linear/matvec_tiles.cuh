#pragma once

#include "hopper/pipeline.cuh"
#include "kernels/warp.cuh"
#include "linear/matvec.h"

// How the mat-vec's tiles are dealt to blocks and warps, and how they reach shared memory.

namespace hotgraph::cuda {

/// A block's rows of one matrix. Warp w leaves its sums for line l in slot l + w, which no other pair can have.
struct Share {
  __device__ __forceinline__ explicit Share(const MatvecPart& part) {
    const int block = blockIdx.y - part.first_block;
    first_row = (block * part.block_groups + min(block, part.extra)) * kGroupRows;
    groups = part.block_groups + (block < part.extra);
    rows = min(groups * kGroupRows, part.rows - first_row);
  }

  int first_row, groups, rows;
};

__device__ __forceinline__ float row_total(const MatvecPart& part, const float* sums, int row) {
  const int first_tile = (row >> part.line_shift) * part.tiles;
  const int last = divide(first_tile + part.tiles - 1, part.warp_tiles);
  float sum = 0;
#pragma unroll 2
  for (int warp = divide(first_tile, part.warp_tiles); warp <= last; ++warp)
    sum += sums[(warp << part.line_shift) + row];
  return sum;
}

/// The tiles that a warp has still to take.
struct Stretch {
  __device__ __forceinline__ Stretch(const MatvecPart& part, const Share& share, int warp) {
    const int each = part.warp_tiles.value;
    const int lines = ((share.rows - 1) >> part.line_shift) + 1;
    line = warp * each / part.tiles;
    tile = warp * each % part.tiles;
    left = min(each, lines * part.tiles - warp * each);
  }

  __device__ __forceinline__ const std::byte* address(const MatvecPart& part, const Share& share) const {
    return part.data + int64_t{(share.first_row >> part.line_shift) + line} * part.line_bytes + tile * part.tile_bytes;
  }

  /// Moves on by a tile, and tells whether that was the warp's last of its line.
  __device__ __forceinline__ bool advance(int tiles) {
    --left;
    if (++tile < tiles) return left == 0;
    tile = 0;
    ++line;
    return true;
  }

  int line, tile, left;
};

/// A warp's slots for tiles. On sm_90 each is filled by one bulk copy, which a barrier of its own counts.
class TileSlots {
 public:
  __device__ __forceinline__ TileSlots(std::byte* slots, uint64_t* barriers)
      : slots_(slots), barriers_(shared_address(barriers)) {}

  __device__ __forceinline__ const std::byte* at(int stage, int bytes) const { return slots_ + stage * bytes; }

#if __CUDA_ARCH__ >= 900
  __device__ __forceinline__ void initialise() const {
    if (lane_index() < kMaxStages) barrier(lane_index()).initialise(1);
    publish_to_tma();
  }
  __device__ __forceinline__ void fill(int stage, int slot_bytes, const std::byte* source, int bytes) const {
    if (!elected()) return;
    barrier(stage).arrive_expecting(bytes);
    barrier(stage).copy(shared_address(at(stage, slot_bytes)), source, bytes, evict_first());
  }
  __device__ __forceinline__ void leave_empty() const {}
  __device__ __forceinline__ void await(int stage, int lap, int) const { barrier(stage).await(lap); }
#else
  __device__ __forceinline__ void initialise() const {}
  __device__ __forceinline__ void fill(int stage, int slot_bytes, const std::byte* source, int bytes) const {
    const int own = lane_index() * kChunkBytes;
    for (int offset = 0; offset < bytes; offset += kWarpSize * kChunkBytes) {
      if (offset + own < bytes)
        copy_chunk(shared_address(at(stage, slot_bytes)) + own + offset, source + own + offset, true);
    }
    commit_copies();
  }
  /// So that the number of pending groups of copies never changes.
  __device__ __forceinline__ void leave_empty() const { commit_copies(); }
  template <int kMost = kMaxStages>
  __device__ __forceinline__ void await(int stage, int lap, int stages) const {
    if constexpr (kMost > 1) {
      if (stages < kMost) return await<kMost - 1>(stage, lap, stages);
    }
    await_copies<kMost - 1>();
    __syncwarp();
  }
#endif

 private:
  __device__ __forceinline__ Barrier barrier(int stage) const { return {barriers_ + 8 * stage}; }

  std::byte* slots_;
  uint32_t barriers_;
};

/// Copies a warp's tiles into its slots, ahead of their use. Asking L2 for more beyond them measured slower.
class TileRing {
 public:
  __device__ __forceinline__ TileRing(const MatvecPart& part, const Share& share, const Stretch& stretch,
                                      TileSlots slots)
      : slots_(slots),
        source_(stretch.address(part, share)),
        ahead_(stretch),
        tiles_(part.tiles),
        stages_(part.stages),
        last_bytes_(part.line_bytes - (part.tiles - 1) * part.tile_bytes) {
    slots_.initialise();
#pragma unroll 1
    for (int stage = 0; stage < stages_; ++stage) fill(stage, part.tile_bytes);
  }

  /// read(the next tile), and then has its slot filled again.
  template <int kBytes, class Read>
  __device__ __forceinline__ void take(Read read) {
    slots_.await(stage_, lap_, stages_);
    read(slots_.at(stage_, kBytes));
    __syncwarp();
    fill(stage_, kBytes);
    if (++stage_ < stages_) return;
    stage_ = 0;
    ++lap_;
  }

 private:
  __device__ __forceinline__ void fill(int stage, int slot_bytes) {
    if (ahead_.left <= 0) return slots_.leave_empty();
    ahead_.advance(tiles_);
    const int bytes = ahead_.tile == 0 ? last_bytes_ : slot_bytes;
    slots_.fill(stage, slot_bytes, source_, bytes);
    source_ += bytes;
  }

  TileSlots slots_;
  const std::byte* source_;
  Stretch ahead_;
  int tiles_, stages_, last_bytes_;
  int stage_ = 0, lap_ = 0;
};

}  // namespace hotgraph::cuda
