#pragma once

#include "cpu/simd/epilogue.h"

// Depthwise convolution. A tile is one vector of channels for a few neighbouring pixels. It holds a row of the window's
// weights in registers and loads each input pixel of that row once, so multiply-adds bound it unless kWidth is 1.

namespace hotgraph::cpu::HOTGRAPH_ISA {

using PixelTile = RegisterTile<kTilePixels, 1>;

template <int kWidth, int kStride>
HOTGRAPH_INLINE void slide_tile(const WindowLine& line, int64_t first, const PixelTile::Offsets& offsets,
                                int64_t channel) {
  PixelTile tile;
  tile.clear();
  for (const WindowRow* row = line.rows; row != line.rows + line.row_count; ++row) {
    Vec weights[kWidth];
    HOTGRAPH_UNROLL
    for (int tap = 0; tap < kWidth; ++tap) weights[tap] = load(row->weights + tap * line.channels + channel);
    const float* const* pixels = row->pixels + first * kStride;
    pin(pixels);
    _Pragma("GCC unroll 32") for (int i = 0; i < (kTilePixels - 1) * kStride + kWidth; ++i) {
      const Vec x = load(pixels[i] + channel);
      tile.each([&](Vec& sum, int pixel, int64_t) {
        const int tap = i - pixel * kStride;
        if (tap >= 0 && tap < kWidth) accumulate(sum, x, weights[tap]);
      });
    }
  }
  tile.finish(line.output, first * line.output.stride + channel, channel, offsets, lesser(line.channels, kLanes));
}

/// Fetches as much as a tile uses up, after what the tiles before it have fetched.
template <int kStride>
HOTGRAPH_INLINE void fetch_ahead(const WindowLine& line, int64_t done) {
  if (!line.output_ahead) return;
  HOTGRAPH_UNROLL
  for (int64_t i = 0; i < kTilePixels * kLanes; i += kLine) {
    __builtin_prefetch(line.output_ahead + done + i, 1, 2);
    HOTGRAPH_UNROLL
    for (int j = 0; j < kStride * kStride; ++j) {
      __builtin_prefetch(line.inputs_ahead[j / kStride] + (done + i) * kStride + j % kStride * kLine, 0, 2);
    }
  }
}

template <int kWidth, int kStride>
[[gnu::flatten]] void slide(const WindowLine& line) {
  for (int64_t first = 0; first < line.pixels; first += kTilePixels) {
    PixelTile::Offsets offsets;
    HOTGRAPH_UNROLL
    for (int i = 0; i < kTilePixels; ++i) offsets[i] = lesser(i, line.pixels - first - 1) * line.output.stride;
    for_each_whole_vector(line.channels < kLanes ? kLanes : line.channels, [&](int64_t i) {
      fetch_ahead<kStride>(line, first * line.channels + i * kTilePixels);
      slide_tile<kWidth, kStride>(line, first, offsets, i);
    });
  }
}

inline Slide depthwise(int64_t width, int64_t stride) {
  if (stride > 2) return nullptr;
  switch (width) {
    case 1: return stride == 1 ? slide<1, 1> : nullptr;
    case 3: return stride == 1 ? slide<3, 1> : slide<3, 2>;
    case 5: return stride == 1 ? slide<5, 1> : slide<5, 2>;
    case 7: return stride == 1 ? slide<7, 1> : nullptr;
    default: return nullptr;
  }
}

}  // namespace hotgraph::cpu::HOTGRAPH_ISA
