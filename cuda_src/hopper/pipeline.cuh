#pragma once

#include <cstdint>

#include "hopper/tensor_map.h"
#include "tensor_core/instructions.cuh"

// A block is three warpgroups. One thread of the first has TMA fill a ring of shared-memory stages, and the other two
// multiply from them.

namespace hotgraph::cuda {

inline constexpr int kWarpgroupThreads = 128;
inline constexpr int kPipelineThreads = 3 * kWarpgroupThreads;

/// -1 for the loader, and 0 or 1 for a consumer. The shuffle tells the compiler that a warp's lanes agree.
__device__ __forceinline__ int consumer_index() {
  return __shfl_sync(0xffffffffU, static_cast<int>(threadIdx.x) / kWarpgroupThreads, 0) - 1;
}

__device__ __forceinline__ void give_up_registers() { asm volatile("setmaxnreg.dec.sync.aligned.u32 40;"); }
__device__ __forceinline__ void take_registers() { asm volatile("setmaxnreg.inc.sync.aligned.u32 232;"); }

/// The two consumers can take turns at the tensor cores, so that one multiplies while the other does the rest.
__device__ __forceinline__ void await_turn(int consumer) {
  asm volatile("bar.sync %0, %1;" ::"r"(1 + consumer), "n"(2 * kWarpgroupThreads) : "memory");
}
__device__ __forceinline__ void pass_turn(int consumer) {
  asm volatile("bar.arrive %0, %1;" ::"r"(2 - consumer), "n"(2 * kWarpgroupThreads) : "memory");
}

/// Two barriers for each stage: one that its bytes have arrived, and one that its readers are done. Stages are named by
/// their turn, which counts up without end.
template <int kStages>
class Ring {
 public:
  static constexpr int kBarrierBytes = 16 * kStages;

  __device__ __forceinline__ explicit Ring(uint32_t barriers) : barriers_(barriers) {}

  /// By one thread, before the block synchronizes.
  __device__ __forceinline__ void initialise(int reading_warps) const {
    for (int stage = 0; stage < kStages; ++stage) {
      asm volatile("mbarrier.init.shared::cta.b64 [%0], 1;" ::"r"(filled(stage)) : "memory");
      asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(emptied(stage)), "r"(reading_warps) : "memory");
    }
    asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
  }

  static __device__ __forceinline__ uint32_t stage(uint32_t turn) { return turn % kStages; }

  /// Waits until the stage is free, and gives the barrier for the copies that fill it.
  __device__ __forceinline__ uint32_t begin_filling(uint32_t turn, int bytes) const {
    await(emptied(turn), turn / kStages + 1);
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(filled(turn)), "r"(bytes) : "memory");
    return filled(turn);
  }

  __device__ __forceinline__ void await_filled(uint32_t turn) const { await(filled(turn), turn / kStages); }

  /// By every lane of each reading warp.
  __device__ __forceinline__ void release(uint32_t turn) const {
    if (threadIdx.x % 32 == 0) asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(emptied(turn)) : "memory");
  }

 private:
  __device__ __forceinline__ uint32_t filled(uint32_t turn) const { return barriers_ + 16 * stage(turn); }
  __device__ __forceinline__ uint32_t emptied(uint32_t turn) const { return filled(turn) + 8; }

  static __device__ __forceinline__ void await(uint32_t barrier, uint32_t phase) {
    asm volatile(
        "{ .reg .pred done;\n"
        "again: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;\n"
        "@!done bra again; }" ::"r"(barrier),
        "r"(phase & 1)
        : "memory");
  }

  uint32_t barriers_;
};

/// One TMA copy into a stage. Coordinates run innermost first.
struct BoxCopy {
  uint32_t destination;
  const CUtensorMap* map;
  uint32_t barrier;

#define HOTGRAPH_COPY(kind, coordinates, ...)                                                       \
  asm volatile("cp.async.bulk.tensor." kind ".mbarrier::complete_tx::bytes [%0], [%1, " coordinates \
               ";" ::"r"(destination),                                                              \
               "l"(map), "r"(barrier), __VA_ARGS__                                                  \
               : "memory")

  __device__ __forceinline__ void box(int a, int b, int c) const {
    HOTGRAPH_COPY("3d.shared::cluster.global", "{%3, %4, %5}], [%2]", "r"(a), "r"(b), "r"(c));
  }
  __device__ __forceinline__ void box(int a, int b, int c, int d) const {
    HOTGRAPH_COPY("4d.shared::cluster.global", "{%3, %4, %5, %6}], [%2]", "r"(a), "r"(b), "r"(c), "r"(d));
  }
  /// `origin` is that of the first window, and `tap` the offset within each. Both run depth, height, width.
  __device__ __forceinline__ void windows(bool deep, int channel, const int (&origin)[3], int image,
                                          const uint16_t (&tap)[3]) const {
    if (deep) {
      HOTGRAPH_COPY("5d.shared::cluster.global.im2col", "{%3, %4, %5, %6, %7}], [%2], {%8, %9, %10}", "r"(channel),
                    "r"(origin[2]), "r"(origin[1]), "r"(origin[0]), "r"(image), "h"(tap[2]), "h"(tap[1]), "h"(tap[0]));
    } else {
      HOTGRAPH_COPY("4d.shared::cluster.global.im2col", "{%3, %4, %5, %6}], [%2], {%7, %8}", "r"(channel),
                    "r"(origin[2]), "r"(origin[1]), "r"(image), "h"(tap[2]), "h"(tap[1]));
    }
  }
#undef HOTGRAPH_COPY
};

}  // namespace hotgraph::cuda
