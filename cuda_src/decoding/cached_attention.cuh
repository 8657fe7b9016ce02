#pragma once

#include <algorithm>
#include <cstdint>

#include "host/launch.h"
#include "kernels/floats.cuh"
#include "kernels/warp.cuh"

// What the kernels of CachedAttention share. The cache is row-major, as its shape says.

namespace hotgraph::cuda {

struct CachedOperands {
  using Op = op::CachedAttention;

  explicit CachedOperands(const Problem& problem)
      : q_stride(problem.inputs[Op::kQueries].strides[0]),
        k_stride(problem.inputs[Op::kKeys].strides[0]),
        v_stride(problem.inputs[Op::kValues].strides[0]),
        tokens(static_cast<int>(problem.result.shape[0])),
        heads(static_cast<int>(problem.result.shape[1])),
        head_size(static_cast<int>(problem.result.shape[2])),
        groups(static_cast<int>(problem.inputs[Op::kCache].shape[1])),
        heads_per_group(heads / groups),
        capacity(static_cast<int>(problem.inputs[Op::kCache].shape[2])),
        rotated_pairs(static_cast<int>(problem.inputs[Op::kFrequencies].count())),
        cache_type(problem.inputs[Op::kCache].dtype),
        attributes(std::get<Op>(problem.op)),
        window(attributes.window > 0 && attributes.window < capacity ? static_cast<int>(attributes.window) : capacity),
        constant_rotation(std::ranges::all_of(problem.inputs.subspan(Op::kFrequencies),
                                              [](const Operand& x) { return !x.present || x.constant; })) {}

  /// Why no kernel takes this problem, or null.
  static const char* obstacle(const Problem& problem) {
    constexpr int64_t kMaxGridSide = 65535;
    const Operand& cache = problem.inputs[Op::kCache];
    if (!aligned_for(cache, 8) || !aligned_for(problem.result, 4))
      return "cached attention needs a cache and a result that are aligned to 16 bytes";
    for (const size_t index : {Op::kKeys, Op::kValues, Op::kFrequencies, Op::kQueryGain, Op::kKeyGain}) {
      const Operand* input = optional_input(problem, index);
      if (input != nullptr && input->dtype != DType::F32) return "cached attention takes float32, but for the cache";
    }
    if (cache.shape[2] >= int64_t{1} << 30 || problem.result.shape[1] > kMaxGridSide)
      return "too large for cached attention";
    return nullptr;
  }

  CachedOperands with_addresses(const Arguments& given) const {
    CachedOperands bound = *this;
    bound.q = given.inputs[Op::kQueries].as<const float>();
    bound.k = given.inputs[Op::kKeys].as<const float>();
    bound.v = given.inputs[Op::kValues].as<const float>();
    bound.cache = given.inputs[Op::kCache].as();
    bound.position = given.inputs[Op::kPosition].as<const int64_t>();
    bound.frequencies = given.inputs[Op::kFrequencies].as<const float>();
    bound.query_gain = optional_input<float>(given, Op::kQueryGain);
    bound.key_gain = optional_input<float>(given, Op::kKeyGain);
    bound.result = given.result.as<float>();
    return bound;
  }

  /// Offsets into the cache, in elements.
  constexpr int64_t key_offset(int group, int place) const { return (int64_t{group} * capacity + place) * head_size; }
  constexpr int64_t value_offset(int group, int place) const { return key_offset(groups + group, place); }
  /// The oldest key that the token at `place` sees.
  constexpr int oldest_key(int place) const { return std::max(0, place + 1 - window); }

  const float *q = nullptr, *k = nullptr, *v = nullptr;
  const float *frequencies = nullptr, *query_gain = nullptr, *key_gain = nullptr;
  const int64_t* position = nullptr;
  void* cache = nullptr;
  float* result = nullptr;
  int64_t q_stride, k_stride, v_stride;
  int tokens, heads, head_size, groups, heads_per_group, capacity, rotated_pairs;
  DType cache_type;
  Op attributes;
  int window;              ///< The capacity if the op has none.
  bool constant_rotation;  ///< The frequencies and the gains are constants.
};

/// Normalizes and rotates the heads of one token, a warp to a head. Lane l holds pairs l, l + 32 and so on, so a
/// rotation needs no exchange. The elements that are not rotated pair up with their neighbours.
template <int kHeadSize>
class HeadRotator {
 public:
  static constexpr int kPairs = kHeadSize / 2 / kWarpSize;
  /// Zero past the true head size.
  struct Head {
    float2 pairs[kPairs];
  };

  __device__ __forceinline__ explicit HeadRotator(const CachedOperands& a) : a_(a) {
#pragma unroll
    for (int j = 0; j < kPairs; ++j) frequencies_[j] = is_rotated(j) ? a.frequencies[pair(j)] : 0.0F;
    query_gain_ = load(a.query_gain);
    key_gain_ = load(a.key_gain);
  }

  /// A null row gives zeros.
  __device__ __forceinline__ Head load(const float* row) const {
    Head head{};
#pragma unroll
    for (int j = 0; j < kPairs; ++j) {
      if (row != nullptr && 2 * pair(j) < a_.head_size) head.pairs[j] = {row[columns(j).x], row[columns(j).y]};
    }
    return head;
  }

  __device__ __forceinline__ void turn_to(int place) {
#pragma unroll
    for (int j = 0; j < kPairs; ++j) sincosf(static_cast<float>(place) * frequencies_[j], &sines_[j], &cosines_[j]);
  }

  /// The whole warp must call it, after turn_to().
  __device__ __forceinline__ void apply(Head& head, bool is_query) const {
    if ((is_query ? a_.query_gain : a_.key_gain) != nullptr) normalize(head, is_query);
    const float magnitude = a_.attributes.magnitude;
#pragma unroll
    for (int j = 0; j < kPairs; ++j) {
      const auto [x, y] = head.pairs[j];
      if (is_rotated(j))
        head.pairs[j] = {(x * cosines_[j] - y * sines_[j]) * magnitude, (y * cosines_[j] + x * sines_[j]) * magnitude};
    }
  }

  /// `size` is the true head size, or kHeadSize to pad the row with zeros.
  __device__ __forceinline__ void store(const Head& head, void* base, DType dtype, int64_t offset, int size) const {
#pragma unroll
    for (int j = 0; j < kPairs; ++j) {
      if (2 * pair(j) >= size) continue;
      store_float(base, dtype, offset + columns(j).x, head.pairs[j].x);
      store_float(base, dtype, offset + columns(j).y, head.pairs[j].y);
    }
  }

 private:
  static __device__ __forceinline__ int pair(int j) { return threadIdx.x % kWarpSize + j * kWarpSize; }
  __device__ __forceinline__ bool is_rotated(int j) const { return pair(j) < a_.rotated_pairs; }
  __device__ __forceinline__ int2 columns(int j) const {
    const int i = pair(j);
    return is_rotated(j) && !a_.attributes.interleaved ? int2{i, i + a_.rotated_pairs} : int2{2 * i, 2 * i + 1};
  }

  __device__ __forceinline__ void normalize(Head& head, bool is_query) const {
    float squares = 0;
#pragma unroll
    for (const float2& two : head.pairs) squares += two.x * two.x + two.y * two.y;
    const float scale = rsqrtf(__fdividef(warp_sum(squares), static_cast<float>(a_.head_size)) + a_.attributes.epsilon);
#pragma unroll
    for (int j = 0; j < kPairs; ++j) {
      head.pairs[j].x *= scale * (is_query ? query_gain_.pairs[j].x : key_gain_.pairs[j].x);
      head.pairs[j].y *= scale * (is_query ? query_gain_.pairs[j].y : key_gain_.pairs[j].y);
    }
  }

  const CachedOperands& a_;
  float frequencies_[kPairs], sines_[kPairs], cosines_[kPairs];
  Head query_gain_, key_gain_;
};

}  // namespace hotgraph::cuda
