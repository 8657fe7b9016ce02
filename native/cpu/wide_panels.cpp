#include "cpu/wide_panels.h"

#include <cstring>

#include "base/text.h"
#include "cpu/panels.h"
#include "cpu/repack.h"

namespace hotgraph::cpu {

WidePanels::WidePanels(const Routines& simd, const TensorType& stored, Quant quant)
    : format(quant),
      dtype(stored.dtype),
      rows(stored.shape[0]),
      columns(columns_of(quant, stored.shape[1])),
      width(wide_panel_width(simd)),
      count(ceil_div(rows, width)),
      panel_bytes(width * (quant == Quant::None ? columns * static_cast<int64_t>(size_of(dtype))
                                                : repacked_row_bytes(quant, columns))) {}

Packing WidePanels::packing(Context context, int input) const {
  const auto write = [*this, context](const HostTensor& source, std::byte* destination) {
    const HostTensor matrix = format == Quant::None ? source.converted(dtype) : source.dense();
    const int64_t length = matrix.shape[1];
    const int64_t stride = length * static_cast<int64_t>(size_of(dtype));
    context.pool.run(count, context.pool.workers_for(rows * columns), [&](int64_t panel, int) {
      const std::byte* from = matrix.data + panel * width * stride;
      std::byte* to = destination + panel * panel_bytes;
      const int64_t present = std::min(width, rows - panel * width);
      if (present < width) std::memset(to, 0, static_cast<size_t>(panel_bytes));
      if (format == Quant::None) {
        copy_block({to, width, 1}, {from, 1, length}, columns, present, size_of(dtype));
      } else {
        repack_panel(format, from, present, columns, width / kWideVectors, to);
      }
    });
  };
  return {input, cat("wide panels of ", width, ' ', info_of(format).name), static_cast<size_t>(count * panel_bytes),
          write};
}

void WidePanels::read_row(const Routines& simd, const std::byte* packed, int64_t row, float* to) const {
  const std::byte* panel = packed + row / width * panel_bytes;
  if (format == Quant::None) {
    read_floats(simd, to, columns, corner_of({panel, 1, width}, dtype, row % width, 0), dtype, 1, columns);
  } else {
    simd.decoding().dequantize_row(format, panel, row % width, columns / kBlockColumns, to);
  }
}

void multiply(const Routines& simd, DType dtype, const WideningProduct& product) {
  const auto multiply_strip = simd.decoding().multiply_widening;
  WideningProduct strip = product;
  for_each_strip(product.rows, [&](int64_t first, int64_t count) {
    strip.a = product.a + first * product.a_stride;
    strip.sums = product.sums + first * product.sums_stride;
    strip.rows = count;
    multiply_strip(dtype, strip);
  });
}

}  // namespace hotgraph::cpu
