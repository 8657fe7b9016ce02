#include "cpu/panels.h"

#include "cpu/loops.h"

namespace hotgraph::cpu {

void read_floats(const Routines& simd, float* to, int64_t stride, Block<const void> from, DType dtype, int64_t rows,
                 int64_t columns) {
  if (dtype == DType::F32) return copy_block({to, stride, 1}, from, rows, columns, sizeof(float));

  // Elements are widened in the order in which they lie, and then moved as floats.
  constexpr int64_t kSide = 32;
  std::array<uint64_t, kSide * kSide> stored;
  std::array<float, kSide * kSide> widened;
  for (int64_t row = 0; row < rows; row += kSide) {
    for (int64_t column = 0; column < columns; column += kSide) {
      const int64_t height = std::min(kSide, rows - row);
      const int64_t width = std::min(kSide, columns - column);
      const Block<const void> part = corner_of(from, dtype, row, column);
      const bool by_columns = from.row == 1;
      if (by_columns) {
        copy_block({stored.data(), height, 1}, {part.data, part.column, part.row}, width, height, size_of(dtype));
      } else {
        copy_block({stored.data(), width, 1}, part, height, width, size_of(dtype));
      }
      convert(simd, widened.data(), DType::F32, stored.data(), dtype, height * width);
      copy_block({to + row * stride + column, stride, 1},
                 {widened.data(), by_columns ? 1 : width, by_columns ? height : 1}, height, width, sizeof(float));
    }
  }
}

void pack_panels(const Routines& simd, float* to, int64_t panel_stride, Block<const void> from, DType dtype,
                 int64_t depth, int64_t columns) {
  const int64_t width = simd.panel_width;
  // A source with dense rows is read a few rows at a time across all panels, and any other one panel at a time.
  const int64_t band = from.column == 1 ? 32 : depth;
  for (int64_t row = 0; row < depth; row += band) {
    const int64_t rows = std::min(band, depth - row);
    for (int64_t column = 0; column < columns; column += width) {
      float* part = to + column / width * panel_stride + row * width;
      if (columns - column < width) std::fill_n(part, rows * width, 0.0F);
      read_floats(simd, part, width, corner_of(from, dtype, row, column), dtype, rows,
                  std::min(width, columns - column));
    }
  }
}

void multiply(const Routines& simd, const SmallProduct& product) {
  const Run run{0, product.depth};
  simd.multiply({product.a, product.a_stride, nullptr, product.rows, &run, 1, product.b, product.panel_stride,
                 product.columns, product.ahead ? product.ahead : product.b, product.accumulate, product.output, 0});
}

}  // namespace hotgraph::cpu
