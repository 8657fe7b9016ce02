#pragma once

#include "cpu/kernels.h"

// Walks a window over a channels-last image, for the kernels that handle its borders themselves.

namespace hotgraph::cpu {

/// The taps of a window along one axis that fall in a range of the input.
struct TapRange {
  int64_t first = 0, count = 0;
  int64_t position = 0;  ///< Of the first one in the input.
};

inline TapRange taps_within(const WindowGeometry& window, size_t axis, int64_t out, int64_t low, int64_t high) {
  const int64_t origin = out * window.strides[axis] - window.pad_before[axis];
  const int64_t dilation = window.dilations[axis];
  const auto taps_before = [&](int64_t bound) {
    return std::min(window.size[axis], ceil_div(std::max<int64_t>(bound - origin, 0), dilation));
  };
  const int64_t first = taps_before(low);
  const int64_t count = taps_before(high) - first;
  return count > 0 ? TapRange{first, count, origin + first * dilation} : TapRange{};
}

/// The number of lines of output pixels along the last axis, in all images.
inline int64_t line_count(const WindowGeometry& window) { return window.batch * window.out[0] * window.out[1]; }

/// Calls visit(patch, out) for the pixels of one line, where `out` is the position of the patch's first pixel. Those
/// whose windows lie wholly inside the line come as one patch.
template <class T, class Visit>
void for_each_patch(const WindowGeometry& window, const T* x, int64_t line, const Visit& visit) {
  const int64_t channels = window.in_channels;
  const WindowGeometry::Axes steps{window.in[1] * window.in[2] * channels, window.in[2] * channels, channels};
  const WindowGeometry::Axes tap_steps{window.size[1] * window.size[2], window.size[2], 1};
  const auto narrow = [&](Patch<T>& patch, size_t axis, int64_t out) -> typename Patch<T>::Axis {
    const TapRange taps = taps_within(window, axis, out, 0, window.in[axis]);
    patch.x += taps.position * steps[axis];
    return {taps.count, window.dilations[axis] * steps[axis], tap_steps[axis]};
  };

  WindowGeometry::Axes out{line / window.out[1] % window.out[0], line % window.out[1], 0};
  const int64_t image = line / (window.out[0] * window.out[1]);
  Patch<T> whole{x + image * window.in_pixels() * channels, {}, {}, {}, channels, 1, window.strides[2] * channels};
  whole.depth = narrow(whole, 0, out[0]);
  whole.height = narrow(whole, 1, out[1]);
  const int64_t last_origin = window.in[2] - 1 - (window.size[2] - 1) * window.dilations[2] + window.pad_before[2];
  while (out[2] < window.out[2]) {
    Patch<T> patch = whole;
    patch.width = narrow(patch, 2, out[2]);
    if (patch.width.taps == window.size[2]) {
      patch.pixels = std::min(window.out[2], last_origin / window.strides[2] + 1) - out[2];
    }
    visit(patch, out);
    out[2] += patch.pixels;
  }
}

/// Calls visit(offset, number) for each tap of a patch. Numbers count the window's taps from the patch's first.
template <class T, class Visit>
void for_each_tap(const Patch<T>& patch, const Visit& visit) {
  for (int64_t d = 0; d < patch.depth.taps; ++d) {
    for (int64_t h = 0; h < patch.height.taps; ++h) {
      for (int64_t w = 0; w < patch.width.taps; ++w) {
        visit(d * patch.depth.step + h * patch.height.step + w * patch.width.step,
              d * patch.depth.tap_step + h * patch.height.tap_step + w * patch.width.tap_step);
      }
    }
  }
}

}  // namespace hotgraph::cpu
