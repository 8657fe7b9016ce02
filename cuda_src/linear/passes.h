#pragma once

#include "host/stream.h"
#include "ir/ops.h"

// The passes before and after the products of a Linear with many rows.

namespace hotgraph::cuda {

/// Writes x * gain in `dtype`, each row times the power of two that brings its largest element near the top of
/// float16's range. A row's factor undoes that, and holds its norm.
struct ScaleRows {
  void launch(CudaStream& stream) const;

  const float *x, *gain;
  void* scaled;
  float* factors;
  DType dtype;
  int64_t tokens, columns;
  float epsilon;
  /// Rows are filled up with zeros to whole tiles of packed weights. Each tile is in the order of wgmma's fragments, if
  /// lane l has decoded pair l % 4 and puts four weights into each.
  bool for_fragments = false;
};

/// Turns dense products [tokens, columns] into the columns from `first_column` on of a result [tokens, width].
struct FinishColumns {
  void launch(CudaStream& stream) const;

  const float *products, *second_products, *factors, *bias, *residual;
  float* result;
  int64_t tokens, columns, first_column, width;
  op::Activation gate;
};

}  // namespace hotgraph::cuda
