#pragma once

#include "cpu/simd/integer_sums.h"

// The register tile of a depthwise IntegerProduct: a few pixels of a line by one panel of channels, a tap at each step.
// The sums are short, and so exact in float32. Loads bound it.

namespace hotgraph::cpu::HOTGRAPH_ISA {

inline void widen_pixels(const uint8_t* x, int64_t stride, int64_t pixels, int64_t channels, int32_t zero, float* to) {
  const auto widen = [&](int64_t count) __attribute__((always_inline)) {
    for (int64_t pixel = 0; pixel < pixels; ++pixel, x += stride, to += kPanelColumns) {
      HOTGRAPH_UNROLL
      for (int64_t i = 0; i < kPanelColumns; i += kLanes) {
        store(to + i, i < count ? to_floats(load_bytes(x + i, lesser(count - i, kLanes)) - zero) : Vec{});
      }
    }
  };
  channels == kPanelColumns ? widen(kPanelColumns) : widen(channels);
}

template <int kVectors>
HOTGRAPH_INLINE void convolve_pixels(const DepthwiseTile& tile, const float* x, const OutputColumns<kVectors>& columns,
                                     Bits (&sums)[kDepthwisePixels][kVectors]) {
  Vec totals[kDepthwisePixels][kVectors] = {};
  for (int64_t tap = 0; tap < tile.taps; ++tap) {
    const float* under = x + tile.tap_offsets[tap];
    HOTGRAPH_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      const Vec w = load(tile.filters + tap * kPanelColumns + v * kLanes);
      HOTGRAPH_UNROLL
      for (int pixel = 0; pixel < kDepthwisePixels; ++pixel) {
        totals[pixel][v] = multiply_add(load(under + pixel * tile.pixel_step + v * kLanes), w, totals[pixel][v]);
      }
    }
  }
  HOTGRAPH_UNROLL
  for (int pixel = 0; pixel < kDepthwisePixels; ++pixel) {
    HOTGRAPH_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      sums[pixel][v] = as<Bits>(__builtin_convertvector(totals[pixel][v], Ints)) + columns.offset[v];
    }
  }
}

inline void convolve_depthwise(const DepthwiseTile& shared, const IntegerOutput& output) {
  with_vectors_for(shared.columns, [&]<int kVectors>() {
    const DepthwiseTile tile = shared;  // A copy, which no store can change.
    const OutputColumns<kVectors> columns(output, tile.column, tile.columns);
    for (int64_t line = 0; line < tile.lines; ++line) {
      for (int64_t pixel = 0; pixel < tile.pixels; pixel += kDepthwisePixels) {
        Bits sums[kDepthwisePixels][kVectors];
        convolve_pixels(tile, tile.image + line * tile.line_step + pixel * tile.pixel_step, columns, sums);
        columns.store_tile(sums, tile.row + line * tile.rows_per_line + pixel,
                           lesser(tile.pixels - pixel, kDepthwisePixels));
      }
    }
  });
}

}  // namespace hotgraph::cpu::HOTGRAPH_ISA
