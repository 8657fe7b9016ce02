#pragma once

#include "kernels/indexing.cuh"
#include "tensor_core/gemm.h"

namespace hotgraph::cuda {

/// A place in the input image, or a step from one place to another.
struct Pixel {
  int at[3];
  int offset;  ///< In elements.
};

__device__ __forceinline__ int pixel_offset(const WindowRows& window, int image, const int (&at)[3]) {
  return (((image * window.in[0] + at[0]) * window.in[1] + at[1]) * window.in[2] + at[2]) * window.pixel_stride;
}

/// The first corner of a row's window, which may lie in the padding.
__device__ __forceinline__ Pixel window_corner(const WindowRows& window, uint32_t row) {
  Pixel corner;
#pragma unroll
  for (int axis = 2; axis >= 0; --axis) {
    corner.at[axis] = static_cast<int>(peel(row, window.out[axis])) * window.strides[axis] - window.pad[axis];
  }
  corner.offset = pixel_offset(window, static_cast<int>(row), corner.at);
  return corner;
}

/// The step from the corner to element k of a row.
__device__ __forceinline__ Pixel window_tap(const WindowRows& window, uint32_t k) {
  Pixel tap;
  const int channel = static_cast<int>(peel(k, window.channels));
  tap.at[2] = static_cast<int>(peel(k, window.size[2])) * window.dilations[2];
  tap.at[1] = static_cast<int>(peel(k, window.size[1])) * window.dilations[1];
  tap.at[0] = static_cast<int>(k) * window.dilations[0];
  tap.offset = pixel_offset(window, 0, tap.at) + channel;
  return tap;
}

__device__ __forceinline__ bool inside_image(const WindowRows& window, const Pixel& corner, const Pixel& tap) {
  bool inside = true;
#pragma unroll
  for (int axis = 0; axis < 3; ++axis) {
    inside &= static_cast<unsigned>(corner.at[axis] + tap.at[axis]) < static_cast<unsigned>(window.in[axis]);
  }
  return inside;
}

}  // namespace hotgraph::cuda
