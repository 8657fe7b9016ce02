#pragma once

#include "device/fast_divisor.h"
#include "host/launch.h"
#include "linear/weights.h"

namespace hotgraph::cuda {

/// With 64 registers for each thread, two blocks fit a multiprocessor: one of this kernel, and one of the next.
inline constexpr int kMatvecWarps = 16;
inline constexpr int kMinStages = 2, kMaxStages = 5;

inline constexpr int kFloatTileBytes = 2048;

/// A matrix is a sequence of lines, each cut into tiles. A line is a group if it is packed, and otherwise a row.
struct MatvecPart {
  const std::byte* data;
  Quant format;
  DType dtype;
  int rows, groups;
  int line_shift;  ///< A line has two to this power rows.
  int line_bytes, tiles, tile_bytes;
  int stages;               ///< Of a warp's ring. 0 for floats that are read where they lie.
  int first_block, blocks;  ///< Those that share its groups.
  int block_groups, extra;  ///< The first `extra` blocks have one group more.
  FastDivisor warp_tiles;
  int first_column;  ///< Of the result.
};

struct MatvecArguments {
  const float *x, *gain, *bias, *residual;
  float* result;
  MatvecPart parts[op::Linear::kMaxParts];
  int part_count, columns, width;
  float epsilon;
  op::Activation gate;
  bool vector_x;  ///< x and the gain can be read eight at a time.
  bool constant_gain;

  /// Shared memory starts with a ring for each warp. Offsets count bytes from their end, and are -1 for what is absent.
  int ring_bytes;
  int bytes_at, scales_at, floats_at, sums_at;
};

/// The grid is [tokens, blocks].
void launch_matvec(CudaStream& stream, const LaunchShape& shape, const MatvecArguments& arguments);

}  // namespace hotgraph::cuda
