// Flash attention for long sequences without a mask. A block takes 128 queries of one head, 64 for each consumer, and
// TMA brings keys and values 128 at a time. The tensor cores bound it, provided that the softmax is hidden: a consumer
// weighs one set of scores while the values of the set before are summed, and while the other consumer multiplies.

#include <numbers>

#include "base/text.h"
#include "hopper/pipeline.cuh"
#include "hopper/select.h"
#include "hopper/wgmma.cuh"
#include "kernels/dependent_launch.cuh"
#include "kernels/floats.cuh"
#include "kernels/indexing.cuh"
#include "kernels/warp.cuh"

namespace hotgraph::cuda {
namespace {

/// Of queries, and of keys.
constexpr int kRows = 128;
constexpr int kPanelColumns = kSwizzleBytes / 2;
constexpr int kPanelBytes = kRows * kSwizzleBytes;
constexpr int kStages = 2;

struct AttentionArguments {
  CUtensorMap q, k, v;
  uint16_t* result;
  int64_t result_strides[3];
  int queries, keys, value_size;
  FastDivisor query_tiles, heads, heads_per_group;
  float scale;  ///< For powers of two.
  bool causal, zero_masked_rows;
};

/// Shared memory, as matrices of kRows rows in panels of 64 columns.
template <int kHeadSize>
struct Stages {
  static constexpr int kMatrixBytes = kHeadSize / kPanelColumns * kPanelBytes;
  static constexpr int kBarriers = (1 + 2 * kStages) * kMatrixBytes;
  static constexpr int kBytes = kBarriers + 3 * Ring<kStages>::kBarrierBytes;

  __device__ __forceinline__ uint32_t keys(int turn) const { return queries + (1 + turn % kStages) * kMatrixBytes; }
  __device__ __forceinline__ uint32_t values(int turn) const { return keys(turn) + kStages * kMatrixBytes; }

  uint32_t queries;
  Ring<kStages> query_ring{queries + kBarriers};
  Ring<kStages> key_ring{queries + kBarriers + Ring<kStages>::kBarrierBytes};
  Ring<kStages> value_ring{queries + kBarriers + 2 * Ring<kStages>::kBarrierBytes};
};

struct Share {
  /// The last queries come first, since they see the most keys.
  __device__ __forceinline__ explicit Share(const AttentionArguments& a) : batch(blockIdx.x) {
    first_query = (a.query_tiles.value - 1 - peel(batch, a.query_tiles)) * kRows;
    head = peel(batch, a.heads);
    const int seen = a.causal ? min(a.keys, first_query + kRows + a.keys - a.queries) : a.keys;
    turns = (seen + kRows - 1) / kRows;
  }

  uint32_t batch, head;
  int first_query, turns;
};

template <int kHeadSize>
__device__ __forceinline__ void load_head(const AttentionArguments& a, const Stages<kHeadSize>& stages,
                                          const Share& share) {
  const auto load = [&](const Ring<kStages>& ring, int turn, uint32_t matrix, const CUtensorMap& map, int row,
                        int head) {
    const uint32_t barrier = ring.begin_filling(turn, stages.kMatrixBytes);
#pragma unroll
    for (int panel = 0; panel < kHeadSize / kPanelColumns; ++panel) {
      BoxCopy{matrix + panel * kPanelBytes, &map, barrier}.box(panel * kPanelColumns, row, head, share.batch);
    }
  };
  const int group = divide(share.head, a.heads_per_group);
  load(stages.query_ring, 0, stages.queries, a.q, share.first_query, share.head);
  // Keys are needed one turn ahead of their values.
  for (int turn = 0; turn <= share.turns; ++turn) {
    if (turn < share.turns) load(stages.key_ring, turn, stages.keys(turn), a.k, turn * kRows, group);
    if (turn > 0) load(stages.value_ring, turn - 1, stages.values(turn - 1), a.v, (turn - 1) * kRows, group);
  }
}

__device__ __forceinline__ float power_of_two(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

/// One consumer's queries. A lane has two of them, and element i of its scores and sums belongs to number i / 2 % 2.
template <int kHeadSize, Element kElement>
class Queries {
  static constexpr DType kType = kElement == Element::F16 ? DType::F16 : DType::BF16;

 public:
  __device__ __forceinline__ Queries(const AttentionArguments& a, const Stages<kHeadSize>& stages, int first_query,
                                     int consumer)
      : a_(a),
        stages_(stages),
        rows_(describe_rows(stages.queries + consumer * kProductRows * kSwizzleBytes)),
        first_query_(first_query + consumer * kProductRows) {}

  __device__ __forceinline__ void start_scores(int turn) {
    const uint64_t keys = describe_rows(stages_.keys(turn));
    stages_.key_ring.await_filled(turn);
    begin_products();
#pragma unroll
    for (int byte = 0; byte < 2 * kHeadSize; byte += kProductBytes) {
      const int offset = byte / kSwizzleBytes * kPanelBytes + byte % kSwizzleBytes;
      multiply<kElement>(scores_, advanced(rows_, offset), advanced(keys, offset), byte);
    }
    commit_products();
  }

  __device__ __forceinline__ void start_sums(int turn) {
    const uint64_t values = describe_rows(stages_.values(turn), kPanelBytes);
    pin(sums_);
    begin_products();
#pragma unroll
    for (int i = 0; i < kRows / 16; ++i)
      multiply_across<kElement>(sums_, weights_[i], advanced(values, 16 * i * kSwizzleBytes));
    commit_products();
  }

  /// Turns the finished scores into unnormalized weights.
  __device__ __forceinline__ void weigh(int turn) {
    pin(scores_);
    stages_.key_ring.release(turn);
    if ((turn + 1) * kRows > keys_seen(first_query_)) hide(turn * kRows);
    float largest[2] = {largest_[0], largest_[1]};
#pragma unroll
    for (int i = 0; i < kRows / 2; ++i) largest[i / 2 % 2] = fmaxf(largest[i / 2 % 2], scores_[i]);
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      largest[i] = warp_max(largest[i], 4);
      decay_[i] = power_of_two((largest_[i] - largest[i]) * a_.scale);
      largest_[i] = largest[i];
      totals_[i] *= decay_[i];
    }
#pragma unroll
    for (int i = 0; i < kRows / 2; ++i) {
      scores_[i] = power_of_two(fmaf(scores_[i], a_.scale, -largest[i / 2 % 2] * a_.scale));
      totals_[i / 2 % 2] += scores_[i];
    }
    pin(scores_);
    // Waiting here also keeps the assembler from moving the wait for the sums ahead of this arithmetic.
    stages_.value_ring.await_filled(turn);
  }

  /// Needs the sums and the weights that a product was using.
  __device__ __forceinline__ void take_weights() {
    pin(sums_);
#pragma unroll
    for (int i = 0; i < kHeadSize / 2; ++i) sums_[i] *= decay_[i / 2 % 2];
#pragma unroll
    for (int i = 0; i < kRows / 4; ++i) weights_[i / 4][i % 4] = narrow_pair(scores_[2 * i], scores_[2 * i + 1], kType);
  }

  __device__ __forceinline__ void store(uint16_t* head) {
    pin(sums_);
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const float total = warp_sum(totals_[i], 4);
      const float factor = total == 0 && a_.zero_masked_rows ? 0 : 1 / total;
#pragma unroll
      for (int j = 0; j < kHeadSize / 8; ++j) {
        if (query(i) >= a_.queries || 8 * j >= a_.value_size) continue;
        *reinterpret_cast<uint32_t*>(head + query(i) * a_.result_strides[2] + 8 * j + threadIdx.x % 4 * 2) =
            narrow_pair(sums_[4 * j + 2 * i] * factor, sums_[4 * j + 2 * i + 1] * factor, kType);
      }
    }
  }

 private:
  __device__ __forceinline__ int query(int i) const {
    return first_query_ + threadIdx.x / 32 % 4 * 16 + threadIdx.x % 32 / 4 + 8 * i;
  }
  __device__ __forceinline__ int keys_seen(int query) const {
    return a_.causal ? min(a_.keys, query + 1 + a_.keys - a_.queries) : a_.keys;
  }

  __device__ __forceinline__ void hide(int first_key) {
    const int own_key = first_key + threadIdx.x % 4 * 2;
    const int end[2] = {keys_seen(query(0)) - own_key, keys_seen(query(1)) - own_key};
#pragma unroll
    for (int i = 0; i < kRows / 2; ++i) scores_[i] = i / 4 * 8 + i % 2 < end[i / 2 % 2] ? scores_[i] : -INFINITY;
  }

  const AttentionArguments& a_;
  const Stages<kHeadSize>& stages_;
  uint64_t rows_;
  int first_query_;
  float scores_[kRows / 2];
  uint32_t weights_[kRows / 16][4];
  float sums_[kHeadSize / 2] = {};
  /// Far below any score, but finite, so that a turn whose scores are all -inf adds nothing.
  float largest_[2] = {-1e30F, -1e30F};
  float totals_[2] = {}, decay_[2];
};

template <int kHeadSize, Element kElement>
__device__ __forceinline__ void attend(const AttentionArguments& a, const Stages<kHeadSize>& stages, const Share& share,
                                       int consumer) {
  Queries<kHeadSize, kElement> queries(a, stages, share.first_query, consumer);
  stages.query_ring.await_filled(0);
  queries.start_scores(0);
  await_products<0>();
  queries.weigh(0);
  queries.take_weights();
  if (consumer == 1 && share.turns > 1) pass_turn(consumer);
#pragma unroll 1
  for (int turn = 1; turn < share.turns; ++turn) {
    await_turn(consumer);
    queries.start_scores(turn);
    queries.start_sums(turn - 1);
    if (consumer == 0 || turn + 1 < share.turns) pass_turn(consumer);
    await_products<1>();
    queries.weigh(turn);
    await_products<0>();
    stages.value_ring.release(turn - 1);
    queries.take_weights();
  }
  queries.start_sums(share.turns - 1);
  await_products<0>();
  queries.store(a.result + share.batch * a.result_strides[0] + share.head * a.result_strides[1]);
}

template <int kHeadSize, Element kElement>
__global__ void __launch_bounds__(kPipelineThreads, 1) hopper_attention(const __grid_constant__ AttentionArguments a) {
  extern __shared__ __align__(1024) std::byte swizzled[];
  launch_dependents();
  const Stages<kHeadSize> stages{shared_address(swizzled)};
  const Share share(a);
  if (threadIdx.x == 0) {
    stages.query_ring.initialise(8);
    stages.key_ring.initialise(8);
    stages.value_ring.initialise(8);
  }
  __syncthreads();
  wait_for_inputs();
  if (const int consumer = consumer_index(); consumer < 0) {
    give_up_registers();
    if (threadIdx.x == 0) load_head(a, stages, share);
  } else {
    take_registers();
    attend<kHeadSize, kElement>(a, stages, share, consumer);
  }
}

template <int kHeadSize>
std::pair<void (*)(AttentionArguments), size_t> variant(DType dtype) {
  return {dtype == DType::F16 ? hopper_attention<kHeadSize, Element::F16> : hopper_attention<kHeadSize, Element::BF16>,
          Stages<kHeadSize>::kBytes};
}

}  // namespace

Selection select_hopper_attention(const Context& context, const Problem& problem) {
  const auto& attributes = std::get<op::Attention>(problem.op);
  const Operand& q = problem.inputs[0];
  const Operand& k = problem.inputs[1];
  const Operand& v = problem.inputs[2];
  const Operand& result = problem.result;
  const int64_t head_size = std::max(q.shape[3], v.shape[3]);
  const int64_t query_tiles = ceil_div(q.shape[2], kRows);
  const int64_t blocks = q.shape[0] * q.shape[1] * query_tiles;
  if (!context.hopper) return refuse(kNeedsHopper);
  if (!is_half(q.dtype) || head_size > 128) return refuse("Hopper's attention takes heads of up to 128 16-bit floats");
  if (optional_input(problem, 3) != nullptr || !(attributes.scale > 0 && attributes.scale < 1e6F)) {
    return refuse("Hopper's attention takes no mask, and a positive scale");
  }
  if (std::min(q.shape[2], k.shape[2]) < 2 * kRows || 2 * blocks < context.multiprocessors ||
      blocks >= FastDivisor::kLimit) {
    return refuse("Hopper's attention is for long sequences");
  }
  const auto queries = TensorMap::boxes(q, 2, kRows);
  const auto keys = TensorMap::boxes(k, 2, kRows);
  const auto values = TensorMap::boxes(v, 2, kRows);
  if (!queries || !keys || !values || v.shape[3] % 8 != 0 || !TensorMap::boxes(result, 2, kRows)) {
    return refuse("Hopper's attention needs rows that are aligned to 16 bytes");
  }

  const AttentionArguments prepared{.result_strides = {result.strides[0], result.strides[1], result.strides[2]},
                                    .queries = static_cast<int>(q.shape[2]),
                                    .keys = static_cast<int>(k.shape[2]),
                                    .value_size = static_cast<int>(v.shape[3]),
                                    .query_tiles = FastDivisor(query_tiles),
                                    .heads = FastDivisor(q.shape[1]),
                                    .heads_per_group = FastDivisor(q.shape[1] / k.shape[1]),
                                    .scale = attributes.scale * std::numbers::log2e_v<float>,
                                    .causal = attributes.causal,
                                    .zero_masked_rows = attributes.zero_masked_rows};
  if (prepared.causal && prepared.keys < prepared.queries) return refuse("some queries see no key");
  const auto [function, shared_bytes] = head_size <= 64 ? variant<64>(q.dtype) : variant<128>(q.dtype);
  const LaunchShape shape{static_cast<unsigned>(blocks), kPipelineThreads, shared_bytes};
  return accept(cat("hopper attention ", q.dtype == DType::F16 ? "f16" : "bf16"),
                [=, function = function](CudaStream& stream, const Arguments& given) {
                  AttentionArguments arguments = prepared;
                  arguments.q = queries->at(given.inputs[0].as());
                  arguments.k = keys->at(given.inputs[1].as());
                  arguments.v = values->at(given.inputs[2].as());
                  arguments.result = given.result.as<uint16_t>();
                  launch(stream, function, shape, arguments);
                });
}

}  // namespace hotgraph::cuda
