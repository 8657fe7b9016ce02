#pragma once

#include "cpu/block.h"
#include "cpu/kernels.h"

namespace hotgraph::cpu {

/// Reads a block of floats of any type and layout into float32 rows that lie `stride` apart.
void read_floats(const Routines& simd, float* to, int64_t stride, Block<const void> from, DType dtype, int64_t rows,
                 int64_t columns);

/// A matrix that is not constant repays its packing from this many rows of A on. Measured on Zen 3.
inline constexpr int64_t kFewestRowsToPack = 4;

/// The floats that a packed matrix takes.
inline int64_t packed_count(const Routines& simd, int64_t depth, int64_t columns) {
  return depth * round_up(columns, simd.panel_width);
}

/// Packs a [depth, columns] matrix into panels that lie `panel_stride` apart. The last is filled up with zeros.
void pack_panels(const Routines& simd, float* to, int64_t panel_stride, Block<const void> from, DType dtype,
                 int64_t depth, int64_t columns);

/// The block that starts at this row and column of another.
inline Block<const void> corner_of(Block<const void> block, DType dtype, int64_t row, int64_t column) {
  const int64_t offset = (row * block.row + column * block.column) * static_cast<int64_t>(size_of(dtype));
  return {static_cast<const std::byte*>(block.data) + offset, block.row, block.column};
}

/// The output that starts at this row and column of another.
inline Output corner_of(Output output, int64_t row, int64_t column) {
  output.data += row * output.stride + column;
  if (output.residual) output.residual += row * output.stride + column;
  if (output.bias) output.bias += column;
  return output;
}

/// The whole result of a MatMul or Conv.
inline Output output_of(const Arguments& arguments, int64_t stride, const op::Epilogue& epilogue) {
  return {arguments.result.as<float>(), stride, input<float>(arguments, op::kBias),
          input<float>(arguments, op::kResidual), epilogue};
}

/// Calls visit(first, count) for the fewest strips that cover `rows`. Short strips are slow, so all are about equal.
template <class Visit>
void for_each_strip(int64_t rows, const Visit& visit) {
  const int64_t strips = ceil_div(rows, kTileRows);
  const int64_t least = rows / strips;
  const int64_t longer = rows % strips;
  for (int64_t strip = 0, first = 0; strip < strips; ++strip) {
    const int64_t count = least + (strip < longer ? 1 : 0);
    visit(first, count);
    first += count;
  }
}

/// A product on one thread: [rows, depth] of A, by panels that are in the cache or follow one another in memory.
struct SmallProduct {
  const float* a;
  int64_t a_stride;
  const float* b;
  int64_t panel_stride;
  int64_t rows, depth, columns;
  bool accumulate;
  Output output;
  const float* ahead = nullptr;  ///< See ProductBlock.
};
void multiply(const Routines& simd, const SmallProduct& product);

}  // namespace hotgraph::cpu
