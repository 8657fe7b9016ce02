#pragma once

#include "host/launch.h"
#include "linear/weights.h"

namespace hotgraph::cuda {

/// With 64 registers for each thread, two blocks fit a multiprocessor: one of this kernel, and one of the next.
inline constexpr int kMatvecWarps = 16;
inline constexpr int kMinStages = 2, kMaxStages = 5;

struct MatvecPart {
  const std::byte* data;
  Quant format;
  DType dtype;
  int vector;  ///< How many floats a lane reads at once: 16 bytes, or one.
  int rows, row_stride, groups;
  int tiles;                ///< Of one group.
  int tile_bytes, stages;   ///< Of a warp's ring. 0 for floats.
  int first_block, blocks;  ///< Those that share its groups.
  int first_column;         ///< Of the result.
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
