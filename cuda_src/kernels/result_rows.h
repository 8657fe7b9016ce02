#pragma once

#include "device/fast_divisor.h"
#include "device/geometry.h"

namespace hotgraph::cuda {

/// Where the rows of a product go. A convolution's rows are its pixels, and one that shuffles cuts each row into runs,
/// which go to successive lines of the larger image.
struct ResultRows {
  ResultRows() = default;
  explicit ResultRows(int64_t columns) : pitch(columns), run(columns) {}
  ResultRows(const WindowGeometry& geometry, int64_t shuffle) : ResultRows(geometry.out_channels / shuffle) {
    if (shuffle == 1) return;
    width = FastDivisor(geometry.out[2]);
    run_stride = geometry.out[2] * pitch;
    line_gap = (shuffle - 1) * run_stride;
  }

  int64_t pitch = 0, run_stride = 0, line_gap = 0;
  FastDivisor run, width;
};

}  // namespace hotgraph::cuda
