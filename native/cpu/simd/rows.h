#pragma once

#include "cpu/simd/functions.h"
#include "cpu/simd/routines.h"

// Norms and softmax of one row, in three passes of which only the first leaves the cache.

namespace hotgraph::cpu::HOTGRAPH_ISA {

/// Sums term(start, lanes) over a row. Blocks are summed apart, so the error does not grow with the length.
template <class Term>
[[gnu::flatten]] inline float sum_over(int64_t count, Term term) {
  constexpr int64_t kBlock = 64 * kLanes;
  double total = 0;
  for (int64_t start = 0; start < count; start += kBlock) {
    Vec sum{};
    for_each_vector(lesser(kBlock, count - start), [&](int64_t i, int64_t lanes) {
      const Vec value = term(start + i, lanes);
      sum += lanes == kLanes ? value : (first_lanes(lanes) ? value : Vec{});
    });
    total += lane_sum(sum);
  }
  return static_cast<float>(total);
}

inline void norm(const op::Norm& norm, const float* x, const float* gain, const float* bias, float* y, int64_t count) {
  const auto length = static_cast<float>(count);
  const float mean =
      norm.centre ? sum_over(count, [=](int64_t i, int64_t lanes) { return load(x + i, lanes); }) / length : 0;
  const float squares = sum_over(count, [=](int64_t i, int64_t lanes) {
    const Vec deviation = load(x + i, lanes) - mean;
    return deviation * deviation;
  });
  const float factor = 1 / __builtin_sqrtf(squares / length + norm.epsilon);
  for_each_vector(count, [=](int64_t i, int64_t lanes) {
    Vec value = (load(x + i, lanes) - mean) * factor;
    if (gain) value *= load(gain + i, lanes);
    if (bias) value += load(bias + i, lanes);
    store(y + i, value, lanes);
  });
}

/// Ignores NaN, which reaches the sum of the exponentials anyway.
inline float peak_of(const float* x, int64_t count, float floor) {
  Vec peak = splat(floor);
  for_each_vector(count, [&](int64_t i, int64_t lanes) {
    const Vec value = load(x + i, lanes);
    peak = at_least(peak, lanes == kLanes ? value : (first_lanes(lanes) ? value : peak));
  });
  return lane_max(peak);
}

/// Writes exp(x - peak), and gives the sum.
inline float exponentiate(const float* x, float peak, float* y, int64_t count) {
  return sum_over(count, [=](int64_t i, int64_t lanes) {
    const Vec weight = decay(load(x + i, lanes) - peak);
    store(y + i, weight, lanes);
    return weight;
  });
}

inline void scale(float* x, float factor, int64_t count) {
  for_each_vector(count, [=](int64_t i, int64_t lanes) { store(x + i, load(x + i, lanes) * factor, lanes); });
}

inline void softmax(const float* x, float* y, int64_t count) {
  scale(y, 1 / exponentiate(x, peak_of(x, count, -kInfinity), y, count), count);
}

inline float softmax_piece(RunningSoftmax& state, float* scores, const float* mask, int64_t count) {
  if (mask) {
    for_each_vector(count, [=](int64_t i, int64_t lanes) {
      store(scores + i, load(scores + i, lanes) + load(mask + i, lanes), lanes);
    });
  }
  const float peak = peak_of(scores, count, state.peak);
  // While all scores are -inf the weights must be 0, not NaN: a later piece may hold a key that is not masked.
  const float origin = peak == -kInfinity ? 0 : peak;
  const float shrink = decay(splat(state.peak - origin))[0];
  state.peak = peak;
  state.sum = state.sum * shrink + exponentiate(scores, origin, scores, count);
  return shrink;
}

}  // namespace hotgraph::cpu::HOTGRAPH_ISA
