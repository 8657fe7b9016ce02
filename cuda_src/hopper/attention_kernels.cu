// Two arrangements of flash attention's consumers. With wide heads a block has two, which share the keys and take turns
// at the tensor cores, and a loader, which runs ahead into the block's next share. With narrow heads a block is one
// consumer that loads for itself, and three blocks share a multiprocessor, which spreads short sequences evenly and
// hides each block's start and end.

#include "hopper/attention_queries.cuh"
#include "kernels/dependent_launch.cuh"

namespace hotgraph::cuda {
namespace {

using WideStages = Stages<128, 2>;
using NarrowStages = Stages<64, 1>;

template <class Visit>
__device__ __forceinline__ void for_each_share(const AttentionArguments& a, Visit visit) {
#pragma unroll 1
  for (int number = blockIdx.x, nth = 0, turns = 0; number < a.shares; number += gridDim.x, ++nth) {
    Share share(a, WideStages::kQueries, number);
    share.earlier_shares = nth;
    share.earlier_turns = turns;
    visit(share);
    turns += share.turns;
  }
}

template <Element kElement, int kHeadSize>
__global__ void __launch_bounds__(3 * kWarpgroupThreads, 1) attend_wide(const __grid_constant__ AttentionArguments a) {
  extern __shared__ __align__(1024) std::byte swizzled[];
  launch_dependents();
  const WideStages stages{shared_address(swizzled)};
  stages.initialise(a);
  wait_for_inputs();
  if (const int consumer = warp_index() / 4; consumer == 2) {
    give_up_registers();
    if (threadIdx.x != 2 * kWarpgroupThreads) return;
    for_each_share(a, [&](const Share& share) {
      stages.load_queries(a, share);
      stages.load_keys(a, share, 0);
      // Keys are needed one turn ahead of their values.
      for (int turn = 0; turn < share.turns; ++turn) {
        stages.load_keys(a, share, turn + 1);
        stages.load_values(a, share, turn);
      }
    });
  } else {
    take_registers();
    for_each_share(a, [&](const Share& share) {
      if (consumer == 1 && share.turns > 1) pass_turn(consumer);
      Queries<WideStages, kElement, false, kHeadSize>(a, stages, share, consumer)
          .attend([&](int) { await_turn(consumer); },
                  [&](int turn) {
                    if (consumer == 0 || turn + 1 < share.turns) pass_turn(consumer);
                  });
      publish_to_tma();
      stages.query_ring.release(stages.query_ring.place(share.earlier_shares));
    });
  }
}

template <Element kElement, bool kMasked>
__global__ void __launch_bounds__(kWarpgroupThreads, 3) attend_narrow(const __grid_constant__ AttentionArguments a) {
  extern __shared__ __align__(1024) std::byte swizzled[];
  launch_dependents();
  const NarrowStages stages{shared_address(swizzled)};
  const Share share(a, stages.kQueries, blockIdx.x);
  stages.initialise(a);
  wait_for_inputs();
  if (threadIdx.x == 0) {
    stages.load_queries(a, share);
    for (int turn = 0; turn < min(2, share.turns); ++turn) {
      stages.load_keys(a, share, turn);
      stages.load_values(a, share, turn);
    }
  }
  __syncwarp();
  const auto refill = [&](int turn) {
    if (threadIdx.x == 0) {
      if (turn > 1) stages.load_values(a, share, turn);
      stages.load_keys(a, share, turn + 1);
    }
    __syncwarp();
  };
  Queries<NarrowStages, kElement, kMasked>(a, stages, share, 0).attend([](int) {}, refill);
}

template <Element kElement>
auto wide_kernel(int64_t head_size) {
  return head_size <= 80   ? attend_wide<kElement, 80>
         : head_size <= 96 ? attend_wide<kElement, 96>
                           : attend_wide<kElement, 128>;
}

}  // namespace

AttentionFunction wide_attention(DType dtype, int64_t head_size) {
  return {dtype == DType::F16 ? wide_kernel<Element::F16>(head_size) : wide_kernel<Element::BF16>(head_size),
          WideStages::kQueries, 3 * kWarpgroupThreads, WideStages::bytes(2)};
}

AttentionFunction narrow_attention(DType dtype, bool masked, int64_t keys) {
  const auto f16 = masked ? attend_narrow<Element::F16, true> : attend_narrow<Element::F16, false>;
  const auto bf16 = masked ? attend_narrow<Element::BF16, true> : attend_narrow<Element::BF16, false>;
  return {dtype == DType::F16 ? f16 : bf16, NarrowStages::kQueries, kWarpgroupThreads,
          static_cast<size_t>(NarrowStages::bytes(keys > kTurnKeys ? 2 : 1))};
}

}  // namespace hotgraph::cuda
