#pragma once

#include "host/stream.h"
#include "ir/ops.h"

namespace hotgraph::cuda {

/// Applies an epilogue to a dense result in place, after a library that could not.
struct EpiloguePass {
  /// This must divide `count`, and both tensors must be aligned to 16 bytes.
  static constexpr int kWidth = 8;

  /// The residual may be null.
  void launch(CudaStream& stream, void* result, const void* residual) const;

  op::Epilogue epilogue;
  int64_t count = 0;
  DType result_type = DType::F32, residual_type = DType::F32;
};

}  // namespace hotgraph::cuda
