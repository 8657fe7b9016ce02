#include "products/window.h"

namespace hotgraph::metal {

WindowProduct::WindowProduct(const WindowGeometry& window, int64_t groups)
    : geometry(window),
      sizes{groups, window.batch * window.out_pixels(), window.out_channels / groups,
            window.taps() * (window.in_channels / groups)} {}

bool WindowProduct::fits() const {
  const WindowGeometry& g = geometry;
  for (size_t axis = 0; axis < 3; ++axis) {
    if (!fit_counts({g.in.at(axis) + g.pad_before.at(axis) + g.pad_after.at(axis)})) return false;
  }
  return sizes.fit() && fit_counts({g.batch * g.in_pixels(), g.in_channels});
}

bool WindowProduct::is_narrow() const {
  constexpr int64_t kFewestColumns = 4, kFewestProducts = 512;
  return sizes.columns < kFewestColumns || (sizes.matrices > 1 && sizes.columns * sizes.depth < kFewestProducts);
}

WindowArgs WindowProduct::window_args() const {
  const WindowGeometry& g = geometry;
  WindowArgs args{};
  for (size_t axis = 0; axis < 3; ++axis) {
    args.in[axis] = static_cast<int32_t>(g.in.at(axis));
    args.strides[axis] = static_cast<int32_t>(g.strides.at(axis));
    args.dilations[axis] = static_cast<int32_t>(g.dilations.at(axis));
    args.pad[axis] = static_cast<int32_t>(g.pad_before.at(axis));
    args.out[axis] = FastDivisor(g.out.at(axis));
    args.size[axis] = FastDivisor(g.size.at(axis));
  }
  args.channels = FastDivisor(g.in_channels / sizes.matrices);
  args.pixel_stride = narrow(g.in_channels);
  args.taps = narrow(g.taps());
  args.depth = narrow(sizes.depth);
  return args;
}

OutputArgs WindowProduct::output(const Problem& problem, const op::Epilogue& epilogue, int64_t shuffle) const {
  OutputArgs args = heavy_output(problem, epilogue, sizes);
  args.matrix_stride = args.bias_stride = sizes.columns;
  args.row_stride = narrow(geometry.out_channels / shuffle);
  if (shuffle > 1) {
    args.run = FastDivisor(args.row_stride);
    args.width = FastDivisor(geometry.out[2]);
    args.run_stride = geometry.out[2] * args.row_stride;
    args.line_gap = (shuffle - 1) * args.run_stride;
  }
  return args;
}

DirectArgs WindowProduct::direct_args(int64_t width) const {
  const int64_t columns = ceil_div(sizes.columns, width);
  return {0, sizes.rows * sizes.matrices * columns, extent_of(columns), extent_of(sizes.matrices)};
}

}  // namespace hotgraph::metal
