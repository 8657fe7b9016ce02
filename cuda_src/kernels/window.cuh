#pragma once

#include "device/geometry.h"
#include "kernels/indexing.cuh"

// Sliding windows over channels-last tensors, for kernels in which a thread makes a few channels of one result pixel.

namespace hotgraph::cuda {

struct WindowAxis {
  Extent out;
  int64_t in, size, stride, dilation, pad_before, pad_after;
};

struct WindowLoop {
  /// A thread takes `channels_per_item` channels, which must divide the result's.
  WindowLoop(const WindowGeometry& geometry, int channels_per_item)
      : items_per_pixel(geometry.out_channels / channels_per_item),
        items(geometry.batch * geometry.out_pixels() * items_per_pixel.size),
        in_channels(geometry.in_channels) {
    for (int i = 0; i < 3; ++i) {
      axes[i] = {Extent(geometry.out[i]), geometry.in[i],         geometry.size[i],     geometry.strides[i],
                 geometry.dilations[i],   geometry.pad_before[i], geometry.pad_after[i]};
    }
  }

  Extent items_per_pixel;
  int64_t items, in_channels;
  WindowAxis axes[3];
};

/// One thread's window. Its result lies at item * channels_per_item.
struct WindowPlace {
  __device__ __forceinline__ WindowPlace(const WindowLoop& loop, int64_t item) {
    channel_item = peel(item, loop.items_per_pixel);
#pragma unroll
    for (int i = 2; i >= 0; --i)
      origin[i] = peel(item, loop.axes[i].out) * loop.axes[i].stride - loop.axes[i].pad_before;
    image = item;
  }

  int64_t image, channel_item;
  int64_t origin[3];  ///< Of the first tap, which may lie in the padding.
};

/// A few neighbouring taps of a window's innermost axis, so that their loads can be in flight together.
struct TapGroup {
  static constexpr int kSize = 3;
  int64_t z, y;
  /// A tap that is not `inside` the window and the image names one that can be read all the same.
  int64_t x[kSize], offset[kSize];
  bool inside[kSize];
};

/// Offsets are those of channel 0 of the input.
template <class Visit>
__device__ __forceinline__ void for_each_tap_group(const WindowLoop& loop, const WindowPlace& place, Visit visit) {
  const WindowAxis &depth = loop.axes[0], &height = loop.axes[1], &width = loop.axes[2];
  TapGroup taps;
  for (taps.z = 0; taps.z < depth.size; ++taps.z) {
    const int64_t plane = place.origin[0] + taps.z * depth.dilation;
    if (plane < 0 || plane >= depth.in) continue;
    for (taps.y = 0; taps.y < height.size; ++taps.y) {
      const int64_t row = place.origin[1] + taps.y * height.dilation;
      if (row < 0 || row >= height.in) continue;
      const int64_t row_start = ((place.image * depth.in + plane) * height.in + row) * width.in;
      for (int64_t first = 0; first < width.size; first += TapGroup::kSize) {
#pragma unroll
        for (int i = 0; i < TapGroup::kSize; ++i) {
          const int64_t column = place.origin[2] + (first + i) * width.dilation;
          taps.inside[i] = first + i < width.size && column >= 0 && column < width.in;
          taps.x[i] = taps.inside[i] ? first + i : 0;
          taps.offset[i] = (row_start + (taps.inside[i] ? column : 0)) * loop.in_channels;
        }
        visit(taps);
      }
    }
  }
}

}  // namespace hotgraph::cuda
