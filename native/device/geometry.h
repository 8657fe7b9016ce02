#pragma once

#include <array>
#include <cstdint>

#include "device/kernel.h"

// Problems restated in the terms that kernels loop over, the same for every back end.

namespace hotgraph {

/// A MatMul as `batch` products of [m, k] by [k, n]. With a b of rank 2, the batch is empty and m counts all rows.
struct GemmGeometry {
  int64_t m = 0, n = 0, k = 0;
  int64_t a_row = 0, a_inner = 0;  ///< Strides.
  int64_t b_inner = 0, b_column = 0;
  Shape batch;
  Strides a_batch, b_batch;
};
GemmGeometry gemm_geometry(const Problem& problem);

/// A Conv or Pool with three spatial axes, of which the leading ones have size 1 if the op has fewer. Its
/// output is as it is before any shuffle.
struct WindowGeometry {
  using Axes = std::array<int64_t, 3>;
  int64_t batch = 0, in_channels = 0, out_channels = 0;
  Axes in{}, out{}, size{}, strides{}, dilations{}, pad_before{}, pad_after{};

  int64_t taps() const { return size[0] * size[1] * size[2]; }
  int64_t in_pixels() const { return in[0] * in[1] * in[2]; }
  int64_t out_pixels() const { return out[0] * out[1] * out[2]; }
};
WindowGeometry window_geometry(const Problem& problem, const op::Window& window);

/// A dense tensor as [outer, extent, inner] around one axis.
struct AxisGeometry {
  int64_t outer = 1, extent = 1, inner = 1;
};
AxisGeometry axis_geometry(const Shape& shape, int axis);

/// A Map as a loop with the fewest axes, ordered by the result's memory. strides[0] is the result's, then come the
/// inputs'.
struct MapGeometry {
  Shape shape;
  std::vector<Strides> strides;
};
MapGeometry map_geometry(const Problem& problem);

/// A Reduce as two loops over its input, each with the fewest axes and one at least. `kept` follows the dense result.
struct ReduceGeometry {
  Shape kept, reduced;
  Strides kept_strides, reduced_strides;
};
ReduceGeometry reduce_geometry(const Problem& problem);

}  // namespace hotgraph
