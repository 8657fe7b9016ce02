#pragma once

// What a consumer does in flash attention. The tensor cores bound it, provided that the softmax is hidden: it weighs
// one set of scores while the values of the set before are summed, and while other consumers multiply.

#include <cfloat>
#include <numbers>

#include "hopper/attention.h"
#include "hopper/pipeline.cuh"
#include "hopper/wgmma.cuh"
#include "kernels/epilogue.cuh"
#include "kernels/floats.cuh"
#include "kernels/warp.cuh"

namespace hotgraph::cuda {

inline constexpr int kPanelColumns = kSwizzleBytes / 2;

/// A block's queries of one head.
struct Share {
  /// The last queries come first, since they see the most keys.
  __device__ __forceinline__ Share(const AttentionArguments& a, int queries, int number) : batch(number) {
    first_query = (a.query_tiles.value - 1 - peel(batch, a.query_tiles)) * queries;
    head = peel(batch, a.heads);
    group = divide(head, a.heads_per_group);
    const int seen = a.causal ? min(a.keys, first_query + queries + a.keys - a.queries) : a.keys;
    turns = (seen + kTurnKeys - 1) / kTurnKeys;
  }

  __device__ __forceinline__ int64_t offset(const int64_t (&strides)[3]) const {
    return batch * strides[0] + head * strides[1];
  }

  uint32_t batch, head, group;
  int first_query, turns;
  /// What the block has taken before this share.
  int earlier_shares = 0, earlier_turns = 0;
};

/// Shared memory: the barriers, the queries, and two stages of keys and values. Matrices lie in panels of 64 columns.
/// A block with two consumers takes share after share, so it has two stages of queries too.
template <int kSize, int kConsumers>
struct Stages {
  using Turns = Ring<Fixed<2>>;
  static constexpr int kHeadSize = kSize;
  static constexpr int kQueries = kConsumers * kConsumerQueries;
  static constexpr int kRowBytes = 2 * kHeadSize;
  static constexpr int kMatrixBytes = kTurnKeys * kRowBytes;

  /// Up to the stage of this turn, which is 0, 1 or 2.
  static constexpr int bytes(int turn) { return 1024 + kConsumers * kQueries * kRowBytes + turn * 2 * kMatrixBytes; }

  __device__ __forceinline__ uint32_t queries(const Share& share) const {
    return start + 1024 + share.earlier_shares % 2 * kQueries * kRowBytes;
  }
  __device__ __forceinline__ uint32_t keys(uint32_t turn) const { return start + bytes(turn % 2); }
  __device__ __forceinline__ uint32_t values(uint32_t turn) const { return keys(turn) + kMatrixBytes; }

  /// By every thread.
  __device__ __forceinline__ void initialise(const AttentionArguments& a) const {
    if (threadIdx.x < 32) {
      query_ring.initialise(1, 4 * kConsumers);
      key_ring.initialise(1, 4 * kConsumers);
      value_ring.initialise(1, 4 * kConsumers);
    } else if (threadIdx.x == 32) {
      prefetch_map(a.q);
      prefetch_map(a.k);
      prefetch_map(a.v);
    }
    __syncthreads();
  }

  __device__ __forceinline__ void load_queries(const AttentionArguments& a, const Share& share) const {
    load<kQueries>(query_ring, share.earlier_shares, queries(share), a.q, share.first_query, share.head, share.batch);
  }
  __device__ __forceinline__ void load_keys(const AttentionArguments& a, const Share& share, int turn) const {
    const int nth = share.earlier_turns + turn;
    if (turn < share.turns) load(key_ring, nth, keys(nth), a.k, turn * kTurnKeys, share.group, share.batch);
  }
  __device__ __forceinline__ void load_values(const AttentionArguments& a, const Share& share, int turn) const {
    const int nth = share.earlier_turns + turn;
    load(value_ring, nth, values(nth), a.v, turn * kTurnKeys, share.group, share.batch);
  }

  uint32_t start;
  Turns query_ring{start};
  Turns key_ring{start + 2 * Turns::kBytesPerStage};
  Turns value_ring{start + 4 * Turns::kBytesPerStage};

 private:
  template <int kRows = kTurnKeys>
  static __device__ __forceinline__ void load(const Turns& ring, int turn, uint32_t matrix, const CUtensorMap& map,
                                              int row, int head, int batch) {
    const Barrier barrier = ring.begin_filling(ring.place(turn), kRows * kRowBytes);
#pragma unroll
    for (int panel = 0; panel < kHeadSize / kPanelColumns; ++panel) {
      BoxCopy{matrix + panel * kRows * kSwizzleBytes, &map, barrier}.box(panel * kPanelColumns, row, head, batch);
    }
  }
};

/// One consumer's queries. A lane has two of them, and element i of its scores and sums belongs to number i / 2 % 2.
/// The products take only the first kHeadSize columns of the panels.
template <class Memory, Element kElement, bool kMasked, int kHeadSize = Memory::kHeadSize>
class Queries {
  static constexpr DType kType = half_of(kElement);
  static constexpr int kScores = kTurnKeys / 2;
  /// In registers, which three blocks of narrow heads cannot spare.
  static constexpr bool kHoldsQueries = kHeadSize > kPanelColumns;
  static constexpr float kLog2e = std::numbers::log2e_v<float>;

 public:
  __device__ __forceinline__ Queries(const AttentionArguments& a, const Memory& stages, const Share& share,
                                     int consumer)
      : a_(a),
        stages_(stages),
        share_(share),
        rows_(stages.queries(share) + consumer * kConsumerQueries * kSwizzleBytes),
        first_query_(share.first_query + consumer * kConsumerQueries) {}

  /// In each turn but the first, calls `before` ahead of starting the products, and `after` once they have started.
  template <class Before, class After>
  __device__ __forceinline__ void attend(Before before, After after) {
    take_queries();
    start_scores(0);
    await_products<0>();
    weigh(0);
    take_weights();
#pragma unroll 1
    for (int turn = 1; turn < share_.turns; ++turn) {
      before(turn);
      start_scores(turn);
      start_sums(turn - 1);
      after(turn);
      await_products<1>();
      weigh(turn);
      await_products<0>();
      stages_.value_ring.release(place(turn - 1));
      take_weights();
    }
    start_sums(share_.turns - 1);
    await_products<0>();
    stages_.value_ring.release(place(share_.turns - 1));
    store();
  }

 private:
  __device__ __forceinline__ RingPlace place(int turn) const {
    return stages_.key_ring.place(share_.earlier_turns + turn);
  }
  /// Of a row of the warp's queries.
  __device__ __forceinline__ uint32_t chunk_at(int row, int chunk) const {
    return rows_ + chunk / 8 * Memory::kQueries * kSwizzleBytes +
           swizzled_chunk(threadIdx.x / 32 % 4 * 16 + row, chunk % 8);
  }

  __device__ __forceinline__ void take_queries() {
    stages_.query_ring.await_filled(stages_.query_ring.place(share_.earlier_shares));
#pragma unroll
    for (int i = 0; kHoldsQueries && i < kHeadSize / 16; ++i)
      load_matrices(queries_[i], chunk_at(lane_index() % 16, 2 * i + lane_index() / 16));
  }

  __device__ __forceinline__ void start_scores(int turn) {
    const uint64_t keys = describe_rows(stages_.keys(place(turn).stage));
    stages_.key_ring.await_filled(place(turn));
    begin_products();
#pragma unroll
    for (int byte = 0; byte < 2 * kHeadSize; byte += kProductBytes) {
      const int panel = byte / kSwizzleBytes * kSwizzleBytes;
      const uint64_t columns = advanced(keys, panel * kTurnKeys + byte % kSwizzleBytes);
      if constexpr (kHoldsQueries) {
        multiply_held<kElement>(scores_, queries_[byte / kProductBytes], columns, byte);
      } else {
        multiply<kElement>(scores_, advanced(describe_rows(rows_), byte), columns, byte);
      }
    }
    commit_products();
  }

  __device__ __forceinline__ void start_sums(int turn) {
    const uint64_t values = describe_rows(stages_.values(place(turn).stage), kTurnKeys * kSwizzleBytes);
    pin(sums_);
    begin_products();
#pragma unroll
    for (int i = 0; i < kTurnKeys / 16; ++i)
      multiply_held<kElement, true>(sums_, weights_[i], advanced(values, 16 * i * kSwizzleBytes));
    commit_products();
  }

  /// Turns the finished scores into unnormalized weights.
  __device__ __forceinline__ void weigh(int turn) {
    pin(scores_);
    stages_.key_ring.release(place(turn));
    if constexpr (kMasked) add_mask(turn * kTurnKeys);
    if ((turn + 1) * kTurnKeys > keys_seen(first_query_)) hide(turn * kTurnKeys);
    float largest[4] = {largest_[0], largest_[0], largest_[1], largest_[1]};
#pragma unroll
    for (int i = 0; i < kScores; ++i) largest[i % 4] = fmaxf(largest[i % 4], scores_[i]);
    const float scale = kMasked ? kLog2e : a_.scale * kLog2e;
    const float own[2] = {fmaxf(largest[0], largest[1]), fmaxf(largest[2], largest[3])};
    decays_ = __any_sync(kAllLanes, fmaxf(own[0] - largest_[0], own[1] - largest_[1]) * scale > kHeadroom);
    if (decays_) {
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        // A query's bits do not depend on the others of its warp.
        const float found = warp_max(own[i], 4);
        const float most = (found - largest_[i]) * scale > kHeadroom ? found : largest_[i];
        decay_[i] = power_of_two((largest_[i] - most) * scale);
        largest_[i] = most;
        totals_[i] *= decay_[i];
      }
    }
#pragma unroll
    for (int i = 0; i < kScores; ++i) {
      // A mask may hold the lowest float, which must cancel before it is scaled.
      const float most = largest_[i / 2 % 2];
      scores_[i] = power_of_two(kMasked ? (scores_[i] - most) * scale : fmaf(scores_[i], scale, -most * scale));
      totals_[i / 2 % 2] += scores_[i];
    }
    pin(scores_);
    // Waiting here also keeps the assembler from moving the wait for the sums ahead of this arithmetic.
    stages_.value_ring.await_filled(place(turn));
  }

  /// Needs the sums and the weights that a product was using.
  __device__ __forceinline__ void take_weights() {
    pin(sums_);
    if (decays_) {
#pragma unroll
      for (int i = 0; i < kHeadSize / 2; ++i) sums_[i] *= decay_[i / 2 % 2];
    }
#pragma unroll
    for (int i = 0; i < kScores / 2; ++i)
      weights_[i / 4][i % 4] = narrow_pair(scores_[2 * i], scores_[2 * i + 1], kType);
  }

  /// The rows pass through the places of the warp's own queries, so that a lane stores whole chunks.
  __device__ __forceinline__ void store() {
    pin(sums_);
    float factors[2];
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const float total = warp_sum(totals_[i], 4);
      factors[i] = total == 0 && a_.zero_masked_rows ? 0 : __fdividef(1, total);
    }
    const int top = threadIdx.x / 32 % 4 * 16;
#pragma unroll
    for (int i = 0; i < kHeadSize / 16; ++i) {
      uint32_t words[4];
#pragma unroll
      for (int j = 0; j < 4; ++j) {
        words[j] = narrow_pair(sums_[8 * i + 2 * j] * factors[j % 2], sums_[8 * i + 2 * j + 1] * factors[j % 2], kType);
      }
      store_matrices(chunk_at(lane_index() % 16, 2 * i + lane_index() / 16), words);
    }
    __syncwarp();
    constexpr int kChunks = Memory::kHeadSize / 8;
    const int chunk = lane_index() % kChunks;
    uint16_t* column = a_.result + share_.offset(a_.result_strides) + 8 * chunk;
#pragma unroll
    for (int i = 0; i < kChunks / 2; ++i) {
      const int row = lane_index() / kChunks + i * (32 / kChunks);
      const uint4 bits = load_chunk(chunk_at(row, chunk));
      if (const int query = first_query_ + top + row; query < a_.queries && 8 * chunk < a_.value_size) {
        *reinterpret_cast<uint4*>(column + query * a_.result_strides[2]) = bits;
      }
    }
  }

  __device__ __forceinline__ int query(int i) const {
    return first_query_ + threadIdx.x / 32 % 4 * 16 + lane_index() / 4 + 8 * i;
  }
  __device__ __forceinline__ int keys_seen(int query) const {
    return a_.causal ? min(a_.keys, query + 1 + a_.keys - a_.queries) : a_.keys;
  }

  __device__ __forceinline__ void add_mask(int first_key) {
    const int own_key = first_key + lane_index() % 4 * 2;
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const float* row = a_.mask + share_.offset(a_.mask_strides) + min(query(i), a_.queries - 1) * a_.mask_strides[2];
      const auto add = [&](auto read) {
#pragma unroll
        for (int j = 0; j < kTurnKeys / 8; ++j) {
          const float2 pair = read(own_key + 8 * j);
          scores_[4 * j + 2 * i] = fmaf(scores_[4 * j + 2 * i], a_.scale, pair.x);
          scores_[4 * j + 2 * i + 1] = fmaf(scores_[4 * j + 2 * i + 1], a_.scale, pair.y);
        }
      };
      if (a_.mask_in_pairs) {
        add([&](int key) { return key < a_.keys ? *reinterpret_cast<const float2*>(row + key) : float2{}; });
      } else {
        add([&](int key) { return float2{key < a_.keys ? row[key] : 0, key + 1 < a_.keys ? row[key + 1] : 0}; });
      }
    }
  }

  __device__ __forceinline__ void hide(int first_key) {
    const int own_key = first_key + lane_index() % 4 * 2;
    const int end[2] = {keys_seen(query(0)) - own_key, keys_seen(query(1)) - own_key};
#pragma unroll
    for (int i = 0; i < kScores; ++i) scores_[i] = i / 4 * 8 + i % 2 < end[i / 2 % 2] ? scores_[i] : -INFINITY;
  }

  /// Weights are relative to a score that may be short of the largest by this power of two, so that the sums seldom
  /// need scaling.
  static constexpr float kHeadroom = 8;
  /// Finite, so that a turn whose scores are all -inf adds nothing.
  static constexpr float kBelowScores = kMasked ? -FLT_MAX : -1e30F;

  const AttentionArguments& a_;
  const Memory& stages_;
  const Share& share_;
  uint32_t rows_;
  int first_query_;
  uint32_t queries_[kHeadSize / 16][4];
  float scores_[kScores];
  uint32_t weights_[kTurnKeys / 16][4];
  float sums_[kHeadSize / 2] = {};
  float largest_[2] = {kBelowScores, kBelowScores};
  float totals_[2] = {}, decay_[2] = {};
  bool decays_ = false;
};

}  // namespace hotgraph::cuda
