#pragma once

#include <cstdint>
#include <type_traits>

#include "hopper/tensor_map.h"
#include "kernels/indexing.cuh"
#include "tensor_core/instructions.cuh"

// A block's first warpgroups are its consumers. They multiply from a ring of shared-memory stages, which single threads
// of the last one have TMA fill.

namespace hotgraph::cuda {

inline constexpr int kWarpgroupThreads = 128;

/// The shuffle tells the compiler that a warp's lanes agree.
__device__ __forceinline__ int warp_index() { return __shfl_sync(0xffffffffU, static_cast<int>(threadIdx.x) / 32, 0); }
__device__ __forceinline__ int lane_index() { return threadIdx.x % 32; }

/// True in one lane. The whole warp must call it.
__device__ __forceinline__ bool elected() {
  uint32_t chosen;
  asm volatile("{ .reg .pred p; elect.sync _|p, 0xffffffff; selp.u32 %0, 1, 0, p; }" : "=r"(chosen));
  return chosen != 0;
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

/// The same place in the shared memory of the cluster's block number `rank`.
__device__ __forceinline__ uint32_t in_block(uint32_t address, uint32_t rank) {
  asm("mapa.shared::cluster.u32 %0, %0, %1;" : "+r"(address) : "r"(rank));
  return address;
}

/// For bytes that are read once. L2 drops them first, so code and activations outlast a stream of weights.
__device__ __forceinline__ uint64_t evict_first() {
  uint64_t policy;
  asm("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;" : "=l"(policy));
  return policy;
}

/// Eight bytes of shared memory. A phase ends when all have arrived, and the bytes that they expect have too.
struct Barrier {
  uint32_t address;

  /// Before the block, or the cluster, synchronizes.
  __device__ __forceinline__ void initialise(int arrivals) const {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(address), "r"(arrivals) : "memory");
    asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
  }
  /// It may lie in another block of the cluster.
  __device__ __forceinline__ void arrive_if(bool wanted) const {
    asm volatile(
        "{ .reg .pred p; setp.ne.b32 p, %1, 0; @p mbarrier.arrive.shared::cluster.b64 _, [%0]; }" ::"r"(address),
        "r"(int{wanted})
        : "memory");
  }
  __device__ __forceinline__ void arrive_expecting(int bytes) const {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(address), "r"(bytes) : "memory");
  }
  /// Starts a copy to this block's shared memory. All three must be multiples of 16.
  __device__ __forceinline__ void copy(uint32_t destination, const void* source, int bytes) const {
    asm volatile(
        "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::"r"(destination),
        "l"(source), "r"(bytes), "r"(address)
        : "memory");
  }
  /// Under an L2 policy.
  __device__ __forceinline__ void copy(uint32_t destination, const void* source, int bytes, uint64_t policy) const {
    asm volatile(
        "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint [%0], [%1], %2, [%3], %4;" ::
            "r"(destination),
        "l"(source), "r"(bytes), "r"(address), "l"(policy)
        : "memory");
  }
  /// Stores into the cluster's block number `rank`, whose barrier at this place counts the bytes.
  __device__ __forceinline__ void send(uint32_t rank, uint32_t destination, const float (&four)[4]) const {
    asm volatile(
        "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.f32 [%0], {%2, %3, %4, %5}, [%1];" ::"r"(
            in_block(destination, rank)),
        "r"(in_block(address, rank)), "f"(four[0]), "f"(four[1]), "f"(four[2]), "f"(four[3])
        : "memory");
  }
  /// Phases count from 0, and only the current one and the one before can be told apart.
  __device__ __forceinline__ void await(uint32_t phase) const {
    asm volatile(
        "{ .reg .pred done;\n"
        "again: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;\n"
        "@!done bra again; }" ::"r"(address),
        "r"(phase & 1)
        : "memory");
  }
};

template <uint32_t kValue>
using Fixed = std::integral_constant<uint32_t, kValue>;
template <uint32_t kValue>
__device__ __forceinline__ uint32_t divide(uint32_t n, Fixed<kValue>) {
  return n / kValue;
}

struct RingPlace {
  uint32_t stage = 0, lap = 0;
};

/// Two barriers for each stage: one that its bytes have arrived, and one that its readers are done. Turns count up
/// without end. The stages' Count is Fixed, or a FastDivisor.
template <class Count>
class Ring {
 public:
  static constexpr int kBytesPerStage = 16;

  __device__ __forceinline__ explicit Ring(uint32_t barriers, Count stages = {})
      : barriers_(barriers), stages_(stages) {}

  /// By every lane of one warp.
  __device__ __forceinline__ void initialise(int loaders, int reading_warps) const {
    if (lane_index() < 2 * stages_.value) {
      Barrier{barriers_ + 8 * lane_index()}.initialise(lane_index() % 2 == 0 ? loaders : reading_warps);
    }
  }

  __device__ __forceinline__ RingPlace place(uint32_t turn) const {
    const uint32_t lap = divide(turn, stages_);
    return {turn - lap * stages_.value, lap};
  }
  /// A lone warp takes several times as long to divide.
  __device__ __forceinline__ RingPlace after(RingPlace at) const {
    const bool wraps = at.stage + 1 == stages_.value;
    return {wraps ? 0 : at.stage + 1, at.lap + wraps};
  }

  /// Waits until the stage is free, and gives the barrier for the copies that fill it.
  __device__ __forceinline__ Barrier begin_filling(RingPlace at, int bytes) const {
    await_free(at);
    filled(at).arrive_expecting(bytes);
    return filled(at);
  }

  __device__ __forceinline__ void await_free(RingPlace at) const { emptied(at).await(at.lap + 1); }
  __device__ __forceinline__ void await_filled(RingPlace at) const { filled(at).await(at.lap); }
  /// Given the next place to fill. A block's barriers must outlast the arrivals of the other block of its pair.
  __device__ __forceinline__ void await_all_free(RingPlace at) const {
    for (uint32_t i = 0; i < stages_.value; ++i, at = after(at)) await_free(at);
  }

  /// By every lane of each reading warp. Where both blocks of a pair fill the stage, both are told. It has no
  /// branch, since a warp that is slow to start its next products leaves the tensor cores idle.
  __device__ __forceinline__ void release(RingPlace at, bool paired = false, bool wanted = true) const {
    const uint32_t first = paired ? in_block(barriers_, lane_index() % 2) : barriers_;
    Ring(first, stages_).emptied(at).arrive_if(wanted && lane_index() <= int{paired});
  }
  /// Where the ring counts lanes. racecheck does not see that one lane's arrival covers its warp's ordinary loads.
  __device__ __forceinline__ void release_by_lanes(RingPlace at) const { emptied(at).arrive_if(true); }

 private:
  __device__ __forceinline__ Barrier filled(RingPlace at) const { return {barriers_ + kBytesPerStage * at.stage}; }
  __device__ __forceinline__ Barrier emptied(RingPlace at) const { return {filled(at).address + 8}; }

  uint32_t barriers_;
  Count stages_;
};

/// One TMA copy into shared memory. Coordinates run innermost first.
struct BoxCopy {
  uint32_t destination;
  const CUtensorMap* map;
  Barrier barrier;

#define HOTGRAPH_COPY(kind, options, coordinates, ...)                                                         \
  asm volatile("cp.async.bulk.tensor." kind ".mbarrier::complete_tx::bytes" options " [%0], [%1, " coordinates \
               ";" ::"r"(destination),                                                                         \
               "l"(map), "r"(barrier.address), __VA_ARGS__                                                     \
               : "memory")

  __device__ __forceinline__ void box(int a, int b, int c) const {
    HOTGRAPH_COPY("3d.shared::cluster.global", "", "{%3, %4, %5}], [%2]", "r"(a), "r"(b), "r"(c));
  }
  __device__ __forceinline__ void box(int a, int b, int c, int d) const {
    HOTGRAPH_COPY("4d.shared::cluster.global", "", "{%3, %4, %5, %6}], [%2]", "r"(a), "r"(b), "r"(c), "r"(d));
  }
  /// To the same place in both blocks of a pair, whose barriers both count it.
  __device__ __forceinline__ void box_for_pair(int a, int b, int c) const {
    HOTGRAPH_COPY("3d.shared::cluster.global", ".multicast::cluster", "{%3, %4, %5}], [%2], %6", "r"(a), "r"(b), "r"(c),
                  "h"(uint16_t{3}));
  }
  /// `origin` is that of the first window, and `tap` the offset within each. Both run depth, height, width.
  __device__ __forceinline__ void windows(bool deep, int channel, const int (&origin)[3], int image,
                                          const uint16_t (&tap)[3]) const {
    if (deep) {
      HOTGRAPH_COPY("5d.shared::cluster.global.im2col", "", "{%3, %4, %5, %6, %7}], [%2], {%8, %9, %10}", "r"(channel),
                    "r"(origin[2]), "r"(origin[1]), "r"(origin[0]), "r"(image), "h"(tap[2]), "h"(tap[1]), "h"(tap[0]));
    } else {
      HOTGRAPH_COPY("4d.shared::cluster.global.im2col", "", "{%3, %4, %5, %6}], [%2], {%7, %8}", "r"(channel),
                    "r"(origin[2]), "r"(origin[1]), "r"(image), "h"(tap[2]), "h"(tap[1]));
    }
  }
#undef HOTGRAPH_COPY
};

__device__ __forceinline__ void prefetch_map(const CUtensorMap& map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
}

__device__ __forceinline__ void prefetch_box(const CUtensorMap& map, int a, int b, int c) {
  asm volatile("cp.async.bulk.prefetch.tensor.3d.L2.global [%0, {%1, %2, %3}];" ::"l"(&map), "r"(a), "r"(b), "r"(c)
               : "memory");
}

__device__ __forceinline__ void prefetch_box(const CUtensorMap& map, int a, int b, int c, int d) {
  asm volatile("cp.async.bulk.prefetch.tensor.4d.L2.global [%0, {%1, %2, %3, %4}];" ::"l"(&map), "r"(a), "r"(b), "r"(c),
               "r"(d)
               : "memory");
}

/// Lets TMA see what this warp has written to shared memory.
__device__ __forceinline__ void publish_to_tma() {
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
  __syncwarp();
}

/// What lies outside the tensor is dropped.
__device__ __forceinline__ void store_box(const CUtensorMap& map, uint32_t source, int a, int b, int c, int d) {
  asm volatile("cp.async.bulk.tensor.4d.global.shared::cta.bulk_group [%0, {%2, %3, %4, %5}], [%1];" ::"l"(&map),
               "r"(source), "r"(a), "r"(b), "r"(c), "r"(d)
               : "memory");
}
__device__ __forceinline__ void commit_stores() { asm volatile("cp.async.bulk.commit_group;" ::: "memory"); }

/// Waits until this thread's committed stores have read their shared memory.
__device__ __forceinline__ void await_stores() { asm volatile("cp.async.bulk.wait_group.read 0;" ::: "memory"); }

}  // namespace hotgraph::cuda
