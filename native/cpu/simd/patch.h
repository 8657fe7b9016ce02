#pragma once

#include "cpu/simd/routines.h"
#include "cpu/simd/vector.h"

// Pooling. Vectors run along the channels, four at a time to hide the latency of the sums. Loads bound it.

namespace hotgraph::cpu::HOTGRAPH_ISA {

enum class Fold : uint8_t { Sum, Max };

template <Fold kFold, int kVectors>
HOTGRAPH_INLINE void fold_channels(const Patch<float>& patch, const float* x, int64_t channel, int64_t lanes,
                                   float* y) {
  Vec totals[kVectors];
  HOTGRAPH_UNROLL
  for (Vec& total : totals) total = splat(kFold == Fold::Max ? -kInfinity : 0);
  for (int64_t d = 0; d < patch.depth.taps; ++d) {
    for (int64_t h = 0; h < patch.height.taps; ++h) {
      int64_t tap = channel + d * patch.depth.step + h * patch.height.step;
      for (int64_t w = 0; w < patch.width.taps; ++w, tap += patch.width.step) {
        HOTGRAPH_UNROLL
        for (int v = 0; v < kVectors; ++v) {
          const Vec value = load(x + tap + v * kLanes, lanes);
          totals[v] = kFold == Fold::Sum ? totals[v] + value : maximum(totals[v], value);
        }
      }
    }
  }
  HOTGRAPH_UNROLL
  for (int v = 0; v < kVectors; ++v) store(y + channel + v * kLanes, totals[v], lanes);
}

template <Fold kFold>
void fold_patch(const Patch<float>& shared, float* y) {
  const Patch<float> patch = shared;  // A copy cannot alias y, and so stays in registers.
  const float* x = patch.x;
  for (int64_t pixel = 0; pixel < patch.pixels; ++pixel, x += patch.pixel_step, y += patch.channels) {
    int64_t c = 0;
    for (; c + 4 * kLanes <= patch.channels; c += 4 * kLanes) fold_channels<kFold, 4>(patch, x, c, kLanes, y);
    for (; c + kLanes <= patch.channels; c += kLanes) fold_channels<kFold, 1>(patch, x, c, kLanes, y);
    if (c < patch.channels) fold_channels<kFold, 1>(patch, x, c, patch.channels % kLanes, y);
  }
}

}  // namespace hotgraph::cpu::HOTGRAPH_ISA
