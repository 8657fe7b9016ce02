#pragma once

#include <array>
#include <cstdint>

#include "device/fast_divisor.h"
#include "device/geometry.h"
#include "host/launch.h"
#include "kernels/result_rows.h"
#include "tensor_core/math.h"

namespace hotgraph::cuda {

/// How much of each row one step of the main loop takes.
inline constexpr int kStepBytes = 128;

/// A block's share of the result, and how its warps divide that and each step.
struct Tile {
  int rows, columns;
  int row_warps, column_warps, depth_warps;
  int stages;

  constexpr int threads() const { return 32 * row_warps * column_warps * depth_warps; }
  constexpr int stage_bytes() const { return (rows + columns) * kStepBytes; }
};

/// None needs more than the 99 KiB of shared memory that sm_86 gives a block.
inline constexpr std::array<Tile, 6> kTiles{{{128, 128, 2, 4, 1, 3},
                                             {128, 64, 4, 2, 1, 4},
                                             {64, 64, 2, 2, 2, 5},
                                             {32, 64, 1, 2, 4, 6},
                                             {32, 32, 1, 1, 4, 8},
                                             {64, 32, 2, 1, 4, 6}}};

/// Float32 operands get every other tile, which keeps the build short.
constexpr bool has_tile(Math math, size_t tile) { return element_bytes(math) == 2 || tile % 2 == 0; }

/// Makes each row of a from the window of one output pixel over a channels-last image. Axes run depth, height, width.
struct WindowRows {
  WindowRows() = default;
  WindowRows(const WindowGeometry& geometry, int64_t group_channels);

  int in[3], strides[3], dilations[3], pad[3];
  FastDivisor out[3], size[3], channels;
  int pixel_stride;  ///< In elements.
};

/// A matrix for each entry of a batch with two axes. Strides are in bytes.
struct GemmOperand {
  const std::byte* data;
  int64_t row, outer, inner;
};

/// result = epilogue(a b'), for a [m, k] and b [n, k].
struct GemmArguments {
  GemmOperand a, b;
  int m, n, row_bytes;
  FastDivisor column_tiles, row_tiles, inner_batch;
  int steps_per_block;

  void* result;
  const void* residual;
  const float* bias;
  ResultRows result_rows;
  int64_t result_batch, bias_batch;  ///< Strides in elements.
  DType result_type, residual_type;
  bool constant_b, constant_bias;
  bool vector_epilogue;  ///< The result and the residual can be taken four columns at a time.
  op::Epilogue epilogue;

  WindowRows window;
};

/// Whether the convolution is the product of its pixels, as they lie, with a matrix.
inline bool is_pointwise(const WindowGeometry& g) {
  return g.taps() == 1 && g.in == g.out && g.strides == WindowGeometry::Axes{1, 1, 1};
}

/// Whether every offset that the window makes, in the padding too, fits the 32 bits of WindowRows.
bool fits_offsets(const WindowGeometry& geometry);

/// How the work is spread over the GPU.
struct GemmConfig {
  size_t tile = 0;  ///< In kTiles.
  int splits = 1;   ///< The blocks of a cluster that share one tile, each taking a part of k.
  double nanoseconds = 0;
};

using GemmFunction = void (*)(GemmArguments);

/// Each is compiled in a file of its own. Null for a tile that this Math does not have.
template <Math kMath>
GemmFunction gemm_function(size_t tile, bool windowed);

GemmFunction gemm_function(Math math, size_t tile, bool windowed);
/// Those that suit the problem, with their estimates.
std::vector<GemmConfig> gemm_configs(const Context& context, Math math, bool windowed, const GemmArguments& arguments,
                                     int64_t batch);
/// Sets the arguments that follow from the configuration.
LaunchShape configure(GemmArguments& arguments, const GemmConfig& config, int64_t batch);

}  // namespace hotgraph::cuda
