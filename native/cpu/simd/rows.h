#pragma once

#include "cpu/simd/functions.h"
#include "cpu/simd/routines.h"

// Norms and softmax of one row, in three passes of which only the first leaves the cache.

namespace hotgraph::cpu::HOTGRAPH_ISA {

/// Sums term(start, lanes) over a row. Blocks are summed apart, so the error does not grow with the length.
template <class Term>
[[gnu::flatten]] inline float sum_over(int64_t count, Term term) {
  constexpr int kChains = 4;
  constexpr int64_t kBlock = 64 * kChains * kLanes;
  double total = 0;
  for (int64_t start = 0; start < count; start += kBlock) {
    const int64_t end = lesser(start + kBlock, count);
    Vec sums[kChains] = {};
    int64_t whole = start;
    for (; whole + kChains * kLanes <= end; whole += kChains * kLanes) {
      HOTGRAPH_UNROLL
      for (int chain = 0; chain < kChains; ++chain) sums[chain] += term(whole + chain * kLanes, kLanes);
    }
    for_each_vector(end - whole, [&](int64_t i, int64_t lanes) {
      const Vec value = term(whole + i, lanes);
      sums[0] += lanes == kLanes ? value : (first_lanes(lanes) ? value : Vec{});
    });
    total += lane_sum((sums[0] + sums[1]) + (sums[2] + sums[3]));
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

/// While all scores are -inf the weights must be 0, not NaN: a later piece may hold a key that is not masked.
HOTGRAPH_INLINE float origin_of(const RunningSoftmax& state) { return state.peak == -kInfinity ? 0 : state.peak; }

/// Gives the factor by which the earlier weights shrink.
HOTGRAPH_INLINE float raise_peak(RunningSoftmax& state, float peak) {
  const float before = state.peak;
  state.peak = peak;
  return decay(splat(before - origin_of(state)))[0];
}

inline float softmax_piece(RunningSoftmax& state, float* scores, const float* mask, int64_t count) {
  if (mask) {
    for_each_vector(count, [=](int64_t i, int64_t lanes) {
      store(scores + i, load(scores + i, lanes) + load(mask + i, lanes), lanes);
    });
  }
  const float shrink = raise_peak(state, peak_of(scores, count, state.peak));
  state.sum = state.sum * shrink + exponentiate(scores, origin_of(state), scores, count);
  return shrink;
}

/// Each pass goes through all rows, so that no row waits for its own peak.
inline void softmax_pieces(RunningSoftmax* states, float* shrinks, float* scores, int64_t rows, int64_t count) {
  constexpr int kVectors = 16 / kLanes;
  for (int64_t row = 0; row < rows; ++row) {
    Vec peaks[kVectors];
    for (Vec& peak : peaks) peak = splat(states[row].peak);
    for (const float* x = scores + row * count; x != scores + (row + 1) * count; x += kVectors * kLanes) {
      HOTGRAPH_UNROLL
      for (int v = 0; v < kVectors; ++v) peaks[v] = at_least(peaks[v], load(x + v * kLanes));
    }
    HOTGRAPH_UNROLL
    for (int v = 1; v < kVectors; ++v) peaks[0] = at_least(peaks[0], peaks[v]);
    shrinks[row] = lane_max(peaks[0]);
  }
  for (int64_t row = 0; row < rows; ++row) shrinks[row] = raise_peak(states[row], shrinks[row]);
  for (int64_t row = 0; row < rows; ++row) {
    const float origin = origin_of(states[row]);
    Vec sum{};
    for (float* x = scores + row * count; x != scores + (row + 1) * count; x += kLanes) {
      const Vec weight = decay(load(x) - origin);
      store(x, weight);
      sum += weight;
    }
    states[row].sum = states[row].sum * shrinks[row] + lane_sum(sum);
  }
}

template <int kVectors>
HOTGRAPH_INLINE void add_some_columns(double* sums, const float* x, int64_t stride, int64_t rows) {
  constexpr int64_t kHalf = kLanes / 2;
  Doubles totals[kVectors] = {};
  for (int64_t row = 0; row < rows; ++row, x += stride) {
    HOTGRAPH_UNROLL
    for (int v = 0; v < kVectors; ++v) totals[v] += load_as_doubles(x + v * kHalf);
  }
  HOTGRAPH_UNROLL
  for (int v = 0; v < kVectors; ++v) {
    Doubles before;
    std::memcpy(&before, sums + v * kHalf, sizeof before);
    before += totals[v];
    std::memcpy(sums + v * kHalf, &before, sizeof before);
  }
}

inline void add_columns(double* sums, const float* x, int64_t stride, int64_t rows, int64_t columns) {
  constexpr int64_t kBand = 32;  // Rows whose lines stay in the cache from one stretch of columns to the next.
  for (; rows > 0; rows -= kBand, x += kBand * stride) {
    const int64_t band = lesser(kBand, rows);
    int64_t i = 0;
    for (; i + 2 * kLanes <= columns; i += 2 * kLanes) add_some_columns<4>(sums + i, x + i, stride, band);
    for (; i + kLanes / 2 <= columns; i += kLanes / 2) add_some_columns<1>(sums + i, x + i, stride, band);
    for (; i < columns; ++i) {
      double total = 0;
      for (int64_t row = 0; row < band; ++row) total += x[row * stride + i];
      sums[i] += total;
    }
  }
}

}  // namespace hotgraph::cpu::HOTGRAPH_ISA
