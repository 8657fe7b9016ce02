#pragma once

#include "cpu/kernels.h"
#include "cpu/simd/decoding.h"

namespace hotgraph::cpu {

inline constexpr int64_t kWidestPanel = 64;

inline int64_t wide_panel_width(const Routines& simd) { return kWideVectors * simd.decoding().lanes; }

/// A matrix of Linear or Lookup, cut into wide panels of neighbouring rows. The last is filled up with zeros. Both ops
/// take the same form, so that a tied embedding is held once.
///
/// A panel of floats is [columns, width] in their stored type. One in a block format has, for each of GGUF's blocks
/// along a row, kWideVectors pieces in the form of quant_layout.h.
struct WidePanels {
  WidePanels(const Routines& simd, const TensorType& stored, Quant quant);

  Packing packing(Context context, int input) const;
  void read_row(const Routines& simd, const std::byte* packed, int64_t row, float* to) const;

  Quant format;
  DType dtype;
  int64_t rows, columns;
  int64_t width, count, panel_bytes;
};

/// DecodingRoutines::multiply_widening for any number of rows.
void multiply(const Routines& simd, DType dtype, const WideningProduct& product);

}  // namespace hotgraph::cpu
