#pragma once

#include "cpu/simd/epilogue.h"

// The three transforms of Winograd's F(4 x 4, 3 x 3), with vectors along the channels. They interpolate at 0, +-5/8,
// +-3/2 and infinity, which rounds less than the usual 0, +-1, +-2 and costs little more. The second-level cache bounds
// them.

namespace hotgraph::cpu::HOTGRAPH_ISA {

inline constexpr float kNear = 0.625F, kFar = 1.5F;
inline constexpr float kNear2 = kNear * kNear, kFar2 = kFar * kFar;
/// How far ahead along its lines the image is fetched: two tiles.
inline constexpr int64_t kLeadPixels = 8;

template <int kCount>
struct Line {
  Vec at[kCount];
};

/// factor * a + b
HOTGRAPH_INLINE Vec scaled_sum(float factor, Vec a, Vec b) { return multiply_add(splat(factor), a, b); }

/// Evaluates the filter at each point.
HOTGRAPH_INLINE Line<6> spread_filter(const Line<3>& line) {
  const auto& g = line.at;
  const Vec near_even = scaled_sum(kNear2, g[2], g[0]), far_even = scaled_sum(kFar2, g[2], g[0]);
  return {{g[0], scaled_sum(kNear, g[1], near_even), scaled_sum(-kNear, g[1], near_even),
           scaled_sum(kFar, g[1], far_even), scaled_sum(-kFar, g[1], far_even), g[2]}};
}

/// Weighs the pixels, for each point, by the coefficients of the polynomial whose roots are the other points.
HOTGRAPH_INLINE Line<6> spread_pixels(const Line<6>& line) {
  const auto& d = line.at;
  const auto outer = [&](int i) {
    return scaled_sum(kNear2 * kFar2, d[i], scaled_sum(-kNear2 - kFar2, d[i + 2], d[i + 4]));
  };
  const Vec near_even = scaled_sum(-kFar2, d[2], d[4]), near_odd = scaled_sum(-kFar2, d[1], d[3]);
  const Vec far_even = scaled_sum(-kNear2, d[2], d[4]), far_odd = scaled_sum(-kNear2, d[1], d[3]);
  return {{outer(0), scaled_sum(kNear, near_odd, near_even), scaled_sum(-kNear, near_odd, near_even),
           scaled_sum(kFar, far_odd, far_even), scaled_sum(-kFar, far_odd, far_even), outer(1)}};
}

/// Output i sums the products, each times its point to the power i, over that point's distances from the others.
HOTGRAPH_INLINE Line<4> collect_products(const Line<6>& line) {
  constexpr float kOverZero = 1 / (kNear2 * kFar2);
  constexpr float kOverNear = 1 / (2 * kNear2 * (kNear2 - kFar2)), kOverFar = 1 / (2 * kFar2 * (kFar2 - kNear2));
  const auto& m = line.at;
  const Vec near_even = kOverNear * (m[1] + m[2]), near_odd = kOverNear * (m[1] - m[2]);
  const Vec far_even = kOverFar * (m[3] + m[4]), far_odd = kOverFar * (m[3] - m[4]);
  return {{scaled_sum(kOverZero, m[0], near_even) + far_even, scaled_sum(kNear, near_odd, kFar * far_odd),
           scaled_sum(kNear2, near_even, kFar2 * far_even),
           scaled_sum(kNear2 * kNear, near_odd, scaled_sum(kFar2 * kFar, far_odd, m[5]))}};
}

/// Transforms the columns and then the rows of a square that get(row, column) reads and put(row, column, x) writes.
template <int kIn, int kOut, Line<kOut> (*kTransform)(const Line<kIn>&), class Get, class Put>
HOTGRAPH_INLINE void transform_square(Get get, Put put) {
  Line<kIn> rows[kOut];
  HOTGRAPH_UNROLL
  for (int column = 0; column < kIn; ++column) {
    Line<kIn> line;
    HOTGRAPH_UNROLL
    for (int row = 0; row < kIn; ++row) line.at[row] = get(row, column);
    const Line<kOut> result = kTransform(line);
    HOTGRAPH_UNROLL
    for (int row = 0; row < kOut; ++row) rows[row].at[column] = result.at[row];
  }
  HOTGRAPH_UNROLL
  for (int row = 0; row < kOut; ++row) {
    const Line<kOut> result = kTransform(rows[row]);
    HOTGRAPH_UNROLL
    for (int column = 0; column < kOut; ++column) put(row, column, result.at[column]);
  }
}

/// Gives put() for planes that come in their order.
HOTGRAPH_INLINE auto into_planes(float* planes, int64_t plane_stride) {
  return [=](int, int, Vec x) mutable {
    __builtin_prefetch(planes + kLine, 1);  // A store alone asks for its line too late.
    store(planes, x);
    planes += plane_stride;
    pin(planes);
  };
}

[[gnu::flatten]] inline void winograd_filters(const float* taps, int64_t tap_stride, float* planes,
                                              int64_t plane_stride, int64_t count) {
  for_each_whole_vector(count, [=](int64_t i) {
    transform_square<3, 6, spread_filter>(
        [=](int row, int column) { return load(taps + (row * 3 + column) * tap_stride + i); },
        into_planes(planes + i, plane_stride));
  });
}

[[gnu::flatten]] inline void winograd_input(const float* const* pixels, float* planes, int64_t plane_stride,
                                            int64_t channels) {
  for_each_whole_vector(channels, [=](int64_t i) {
    const auto get = [=](int row, int column) {
      const float* pixel = pixels[row * 6 + column] + i;
      if (column < 4) __builtin_prefetch(pixel + kLeadPixels * channels, 0, 2);
      return load(pixel);
    };
    transform_square<6, 6, spread_pixels>(get, into_planes(planes + i, plane_stride));
  });
}

[[gnu::flatten]] inline void winograd_output(const float* planes, int64_t plane_stride, const TileOutput& target,
                                             int64_t channels) {
  int64_t offsets[16];
  HOTGRAPH_UNROLL
  for (int i = 0; i < 16; ++i) {
    offsets[i] =
        lesser(i / 4, target.lines - 1) * target.line_stride + lesser(i % 4, target.pixels - 1) * target.output.stride;
  }
  for_each_whole_vector(channels, [&](int64_t i) {
    RegisterTile<16, 1> tile;
    transform_square<6, 4, collect_products>(
        [=](int row, int column) { return load(planes + (row * 6 + column) * plane_stride + i); },
        [&](int row, int column, Vec x) { tile.sums[row * 4 + column][0] = x; });
    tile.fetch(target.output, i + kLeadPixels * target.output.stride, offsets);
    tile.finish(target.output, i, i, offsets);
  });
}

}  // namespace hotgraph::cpu::HOTGRAPH_ISA
