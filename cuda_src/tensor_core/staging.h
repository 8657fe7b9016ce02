#pragma once

#include "tensor_core/gemm.h"

// Copies that put an operand into the form that the GEMM reads: dense rows of `row_bytes`, filled up with zeros.

namespace hotgraph::cuda {

using Stager = std::function<void(CudaStream& stream, const std::byte* source, std::byte* destination)>;

/// A launch of its own, which writes about a terabyte a second.
inline double staging_nanoseconds(size_t bytes) { return 2000 + static_cast<double>(bytes) / 1000; }

/// For a strided tensor whose first `row_axes` axes number the rows.
Stager stage_strided(const Operand& operand, int row_axes, int row_bytes);
/// For the windows of an image whose channels do not fill whole chunks. Each row has `elements` elements.
Stager stage_windows(const WindowRows& window, int rows, int elements, size_t element_size, int row_bytes);

}  // namespace hotgraph::cuda
