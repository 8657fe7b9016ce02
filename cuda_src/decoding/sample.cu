// Sample in one launch of one cluster, or of one block where there are no clusters. Each warp has a run of the logits.
//
// Greedy sampling is one pass. Otherwise the thresholds of top-k and top-p are found a byte at a time, from histograms
// of counts or of weights, and one more pass draws. Weights are fixed-point, so their sums are exact in any order.
// Latency bounds it: each pass reads the logits from L2 and ends at a barrier of the cluster.

#include <cmath>

#include "base/text.h"
#include "decoding/select.h"
#include "host/launch.h"
#include "kernels/dependent_launch.cuh"
#include "kernels/warp.cuh"
#include "tensor_core/instructions.cuh"

namespace hotgraph::cuda {
namespace {

constexpr int kWarps = kWarpSize;  // One warp combines the warps' values, a lane for each.
constexpr int kThreads = kWarps * kWarpSize;
constexpr int kMaxBlocks = 8;
/// The loads that a thread has in flight.
constexpr int kBatch = 16;

constexpr int kDigitBits = 8;
constexpr int kBins = 1 << kDigitBits;
/// Lanes add to different copies of a bin, because most logits fall in a few of them.
constexpr int kCopies = 16;

/// The weight of the likeliest token. A vocabulary's sum stays within 64 bits.
constexpr float kUnitWeight = 0x1p40F;
constexpr int64_t kMaxVocabulary = int64_t{1} << 23;

struct SampleArguments {
  const float* logits;
  const op::SampleSettings* settings;
  int64_t* tokens;
  int64_t* position;
  int64_t* result;
  float* penalized;
  int64_t advance;
  int vocabulary;
  int warp_run;  ///< A multiple of the warp size.
};

__device__ __forceinline__ int lane() { return threadIdx.x % kWarpSize; }
__device__ __forceinline__ int warp() { return threadIdx.x / kWarpSize; }

__device__ __forceinline__ void sync_blocks() {
  if (gridDim.x == 1) {
    __syncthreads();
  } else {
    __syncwarp();
    cluster_arrive();
    cluster_wait();
  }
}

/// A shared variable as another block has it, or 0 if there is no such block.
__device__ __forceinline__ uint64_t read_block(const uint64_t& variable, unsigned block) {
  if (block >= gridDim.x) return 0;
  return *reinterpret_cast<const uint64_t*>(in_block(reinterpret_cast<const float*>(&variable), block));
}

/// Combines one value from every thread, and keeps the steps on the way. Each serves once, in shared memory.
struct Tally {
  uint64_t warps[kWarps];
  uint64_t block;

  /// Gives lane l of every warp the value of block l. Combining with 0 must change nothing.
  template <class Combine>
  __device__ __forceinline__ uint64_t by_block(uint64_t value, Combine combine) {
    value = warp_reduce(value, combine);
    if (lane() == 0) warps[warp()] = value;
    __syncthreads();
    if (warp() == 0) {
      value = warp_reduce(warps[lane()], combine);
      if (lane() == 0) block = value;
    }
    sync_blocks();
    return read_block(block, lane());
  }
};

/// The first lane at which the running sum of `amount` reaches the goal, or kWarpSize if there is none. What the lanes
/// before it hold is taken off the goal, which must be positive and so stays positive.
__device__ __forceinline__ int locate(uint64_t amount, uint64_t& goal) {
  uint64_t sum = amount;
#pragma unroll
  for (int distance = 1; distance < kWarpSize; distance *= 2) {
    const uint64_t earlier = __shfl_up_sync(kAllLanes, sum, distance);
    if (lane() >= distance) sum += earlier;
  }
  const int found = __popc(__ballot_sync(kAllLanes, sum < goal));
  if (found > 0) goal -= __shfl_sync(kAllLanes, sum, found - 1);
  return found;
}

/// Integers in the order of the floats.
__device__ __forceinline__ uint32_t key_of(float x) {
  const uint32_t bits = __float_as_uint(x);
  return bits ^ (static_cast<int32_t>(bits) < 0 ? ~0U : 1U << 31);
}
__device__ __forceinline__ float float_of(uint32_t key) {
  return __uint_as_float(key ^ (static_cast<int32_t>(key) < 0 ? 1U << 31 : ~0U));
}

/// This warp's logits.
struct Run {
  const float* logits;
  int begin, end;

  /// Makes NaN -inf and -0 +0, so that keys compare as the logits should.
  static __device__ __forceinline__ float canonical(float x) { return isnan(x) ? -INFINITY : x + 0.0F; }

  /// Calls visit(index, logit) for this lane's, in order.
  template <class Visit>
  __device__ __forceinline__ void for_each(Visit visit) const {
#pragma unroll 1
    for (int first = begin + lane(); first < end; first += kBatch * kWarpSize) {
      float held[kBatch];
#pragma unroll
      for (int i = 0; i < kBatch; ++i) held[i] = first + i * kWarpSize < end ? logits[first + i * kWarpSize] : 0.0F;
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        if (first + i * kWarpSize < end) visit(first + i * kWarpSize, canonical(held[i]));
      }
    }
  }
};

/// Copies this block's logits with the penalty. A token that repeats gets the same value written again.
__device__ __forceinline__ void penalize(const SampleArguments& a, const Run& run, int64_t history, float penalty) {
  run.for_each([&](int index, float logit) { a.penalized[index] = logit; });
  __syncthreads();
  const int begin = blockIdx.x * kWarps * a.warp_run;
  const int end = min(a.vocabulary, begin + kWarps * a.warp_run);
  for (int64_t i = threadIdx.x; i < history; i += kThreads) {
    const int64_t token = a.tokens[i];
    if (token < begin || token >= end) continue;
    const float logit = a.logits[token];
    a.penalized[token] = logit > 0 ? logit / penalty : logit * penalty;
  }
  __syncthreads();
}

struct Best {
  int index;
  float logit;
};

__device__ __forceinline__ Best first_largest(const Run& run) {
  __shared__ Tally tally;
  const auto larger = [](uint64_t a, uint64_t b) { return a > b ? a : b; };
  Best best{run.begin + lane(), -INFINITY};
  run.for_each([&](int index, float logit) {
    if (logit > best.logit) best = {index, logit};
  });
  // A lane with no logits loses to index 0, whatever that holds.
  const uint64_t ranked = uint64_t{key_of(best.logit)} << 32 | ~static_cast<uint32_t>(best.index);
  const uint64_t winner = warp_reduce(tally.by_block(ranked, larger), larger);
  return {static_cast<int>(~static_cast<uint32_t>(winner)), float_of(static_cast<uint32_t>(winner >> 32))};
}

/// The weights of the tokens that the filters so far have kept. The best token always has kUnitWeight.
struct Weights {
  float best;
  float inverse_temperature;
  uint32_t least_key = 0;
  float least_ratio = 0;

  __device__ __forceinline__ uint64_t operator()(float logit) const {
    const float ratio = logit == best ? 1.0F : __saturatef(__expf((logit - best) * inverse_temperature));
    return key_of(logit) >= least_key && ratio >= least_ratio ? __float2ull_rn(ratio * kUnitWeight) : 0;
  }
};

/// 64-bit sums by bin, in shared memory.
class Histogram {
 public:
  __device__ __forceinline__ void clear() {
    for (int i = threadIdx.x; i < kBins * kCopies; i += kThreads)
      low_[i / kCopies][i % kCopies] = high_[i / kCopies][i % kCopies] = 0;
    __syncthreads();
  }

  /// Shared memory has only 32-bit atomic adders, so the carry is passed by hand.
  __device__ __forceinline__ void add(int bin, uint64_t amount) {
    if (amount == 0) return;
    const auto low = static_cast<uint32_t>(amount);
    const uint32_t before = atomicAdd(&low_[bin][lane() % kCopies], low);
    const uint32_t high = static_cast<uint32_t>(amount >> 32) + (before + low < before ? 1 : 0);
    if (high != 0) atomicAdd(&high_[bin][lane() % kCopies], high);
  }

  /// Sums what all the blocks have added, and empties the bins. Successive calls must alternate `parity`, since other
  /// blocks may still be reading the last call's sums.
  __device__ __forceinline__ void collect(int parity) {
    const int bin = threadIdx.x;
    __syncthreads();
    if (bin < kBins) {
      uint64_t sum = 0;
#pragma unroll
      for (int i = 0; i < kCopies; ++i) {
        const int copy = (i + bin * kCopies / kWarpSize) % kCopies;  // Each lane in its own bank.
        sum += uint64_t{high_[bin][copy]} << 32 | low_[bin][copy];
        low_[bin][copy] = high_[bin][copy] = 0;
      }
      block_sums_[parity][bin] = sum;
    }
    sync_blocks();
    if (bin < kBins) {
      uint64_t sum = 0;
#pragma unroll
      for (int block = 0; block < kMaxBlocks; ++block) sum += read_block(block_sums_[parity][bin], block);
      sums_[bin] = sum;
      sum = warp_reduce(sum, Plus{});
      if (lane() == 0) warp_sums_[warp()] = sum;
    }
    __syncthreads();
  }

  // These two are for a whole warp, after collect().
  __device__ __forceinline__ uint64_t total() const { return warp_reduce(warp_sum(), Plus{}); }
  __device__ __forceinline__ int locate_bin(uint64_t& goal) const {
    const int first = locate(warp_sum(), goal) * kWarpSize;
    return first + locate(sums_[first + lane()], goal);
  }

 private:
  __device__ __forceinline__ uint64_t warp_sum() const { return lane() < kBins / kWarpSize ? warp_sums_[lane()] : 0; }

  uint32_t low_[kBins][kCopies], high_[kBins][kCopies];
  uint64_t block_sums_[2][kBins];
  uint64_t sums_[kBins];
  uint64_t warp_sums_[kBins / kWarpSize];
};

/// The largest key such that the logits from it up have a measure of goal_for(the total measure), or more. That goal
/// must be from 1 to the total.
template <class Measure, class GoalFor>
__device__ __forceinline__ uint32_t find_threshold(const Run& run, Histogram& histogram, Measure measure,
                                                   GoalFor goal_for) {
  __shared__ uint32_t found_bin;
  histogram.clear();
  // Inverted, the largest keys come first.
  uint32_t inverted = 0;
  uint32_t known = 0;
  uint64_t goal = 0;  // Only the first warp keeps it.
#pragma unroll 1
  for (int shift = 32 - kDigitBits; shift >= 0; shift -= kDigitBits) {
    run.for_each([&](int, float logit) {
      const uint32_t bits = ~key_of(logit);
      if ((bits & known) == inverted) histogram.add((bits >> shift) % kBins, measure(logit));
    });
    histogram.collect(shift / kDigitBits % 2);
    if (warp() == 0) {
      if (known == 0) goal = goal_for(histogram.total());
      const int bin = histogram.locate_bin(goal);
      if (lane() == 0) found_bin = bin;
    }
    __syncthreads();
    inverted |= found_bin << shift;
    known |= (kBins - 1U) << shift;
  }
  return ~inverted;
}

__device__ __forceinline__ Weights filter(const Run& run, const op::SampleSettings& settings, int vocabulary,
                                          float best) {
  __shared__ Histogram histogram;
  Weights weights{best, 1 / settings.temperature};
  if (settings.top_k > 0 && settings.top_k < vocabulary) {
    weights.least_key = find_threshold(
        run, histogram, [](float) { return uint64_t{1}; },
        [&](uint64_t) { return static_cast<uint64_t>(settings.top_k); });
  }
  if (settings.top_p < 1) {
    weights.least_key = find_threshold(run, histogram, weights, [&](uint64_t total) {
      const uint64_t goal = __double2ull_ru(static_cast<double>(total) * __saturatef(settings.top_p));
      return goal > 0 ? goal : 1;
    });
  }
  weights.least_ratio = __saturatef(settings.min_p);
  return weights;
}

/// Two rounds of SplitMix64's mixing, as on the CPU.
__device__ __forceinline__ uint64_t random_bits(uint64_t seed, int64_t position) {
  const auto mixed = [](uint64_t x) {
    x += 0x9E3779B97F4A7C15;
    x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9;
    x = (x ^ x >> 27) * 0x94D049BB133111EB;
    return x ^ x >> 31;
  };
  return mixed(mixed(seed) + static_cast<uint64_t>(position));
}

/// The token at which the running sum of the weights passes `random` / 2^64 of their total. The one thread that has it
/// gets its index, and the others -1.
__device__ __forceinline__ int draw(const Run& run, const Weights& weights, uint64_t random) {
  __shared__ Tally tally;
  uint64_t sum = 0;
  run.for_each([&](int, float logit) { sum += weights(logit); });
  const uint64_t block_sum = tally.by_block(sum, Plus{});
  uint64_t goal = __umul64hi(random, warp_reduce(block_sum, Plus{})) + 1;
  if (locate(block_sum, goal) != blockIdx.x || locate(tally.warps[lane()], goal) != warp()) return -1;

  // Each lane now takes neighbouring logits, so that one search finds the lane, and that lane the token.
  const int lane_run = ceil_div(run.end - run.begin, kWarpSize);
  const int begin = run.begin + lane() * lane_run;
  const int end = min(run.end, begin + lane_run);
  const auto weight_at = [&](int index) { return weights(Run::canonical(run.logits[index])); };
  sum = 0;
#pragma unroll 8
  for (int index = begin; index < end; ++index) sum += weight_at(index);
  if (locate(sum, goal) != lane()) return -1;
  int token = begin;
  sum = 0;
#pragma unroll 8
  for (int index = begin; index < end - 1; ++index) {
    sum += weight_at(index);
    if (sum < goal) token = index + 1;
  }
  return token;
}

__global__ void __launch_bounds__(kThreads) sample(const __grid_constant__ SampleArguments a) {
  begin_kernel();
  const op::SampleSettings settings = *a.settings;
  // Every thread reads this before the first barrier, and one writes it after.
  const int64_t place = *a.position + a.advance;
  const int begin = (blockIdx.x * kWarps + warp()) * a.warp_run;
  Run run{a.logits, begin, min(a.vocabulary, begin + a.warp_run)};
  if (settings.repetition_penalty != 1) {
    penalize(a, run, place, settings.repetition_penalty);
    run.logits = a.penalized;
  }

  const Best best = first_largest(run);
  int token = blockIdx.x == 0 && threadIdx.x == 0 ? best.index : -1;
  if (settings.temperature > 0 && best.logit > -INFINITY)
    token = draw(run, filter(run, settings, a.vocabulary, best.logit), random_bits(settings.seed, place));
  // A block's shared memory must outlast the others' reads of it.
  sync_blocks();
  if (token >= 0) {
    *a.result = token;
    a.tokens[place] = token;
    *a.position = place;
  }
}

}  // namespace

Selection select_sample(const Context& context, const Problem& problem) {
  using op::Sample;
  const int64_t vocabulary = problem.inputs[Sample::kLogits].count();
  if (vocabulary < 1 || vocabulary > kMaxVocabulary) return refuse(cat("cannot sample from ", vocabulary, " logits"));
  if (problem.inputs[Sample::kSettings].alignment < alignof(op::SampleSettings))
    return refuse("the sampling settings are not aligned");

  const unsigned blocks = context.code_capability >= 90 && vocabulary > kThreads * kBatch ? kMaxBlocks : 1;
  const LaunchShape shape{blocks, kThreads, 0, blocks};
  const int warp_run = static_cast<int>(round_up(ceil_div(vocabulary, blocks * kWarps), kWarpSize));
  const int64_t advance = std::get<Sample>(problem.op).advance;
  Selection selection =
      accept(blocks == 1 ? "sample block" : "sample cluster", [=](CudaStream& stream, const Arguments& given) {
        launch(stream, sample, shape,
               {.logits = given.inputs[Sample::kLogits].as<const float>(),
                .settings = given.inputs[Sample::kSettings].as<const op::SampleSettings>(),
                .tokens = given.inputs[Sample::kTokens].as<int64_t>(),
                .position = given.inputs[Sample::kPosition].as<int64_t>(),
                .result = given.result.as<int64_t>(),
                .penalized = given.scratch.as<float>(),
                .advance = advance,
                .vocabulary = static_cast<int>(vocabulary),
                .warp_run = warp_run});
      });
  selection.kernel->scratch_bytes = static_cast<size_t>(vocabulary) * sizeof(float);
  return selection;
}

}  // namespace hotgraph::cuda
