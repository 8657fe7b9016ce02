#pragma once

#include <cstddef>
#include <cstdint>

#include "cpu/simd/routines.h"

// The inner loops of quantized graphs, which like those of routines.h are built once for each instruction set.
// A quad is four bytes that follow one another along the depth. Panels are Routines::panel_width columns wide.

namespace hotgraph::cpu {

inline constexpr int kIntegerTileRows = 4;

/// What turns the raw sums of some columns into results. The vectors may be null.
struct IntegerColumns {
  int32_t x_zero;
  float x_scale;
  const int8_t* w_zero;
  const int32_t* offset;
  const float* scale;
};

/// A few rows of uint8 times panels of int8. A panel has the sum of each column, and then each quad of each column.
struct IntegerStrip {
  /// Rows of `quads` words. If `split`, they hold only the even bytes, and as many words with the odd ones follow.
  const uint32_t* a;
  int64_t a_stride;
  bool split;
  int64_t rows, quads;
  const int32_t* row_sums;  ///< Of x - x_zero. Read only where the weights have zero points.
  const uint32_t* panels;
  int64_t columns;
  IntegerColumns terms;
  void* result;  ///< float32 with a scale, and otherwise int32.
  int64_t result_stride;
};

/// Some rows of one panel of a BlockProduct: words of codes, and the scales and zeros of the blocks that they span.
struct CodePanel {
  int bits;
  int64_t block, blocks;
  const uint32_t* words;
  const float *scales, *zeros;
};

struct FloatRange {
  float least, most;
};

struct IntegerRoutines {
  /// Whether rows must be split, given whether any two neighbouring products always sum within 16 bits.
  bool (*needs_split)(bool pairs_fit);
  void (*multiply)(const IntegerStrip& strip);

  /// Writes the panel as floats, for Routines::multiply.
  void (*unpack)(const CodePanel& panel, float* to);
  /// One row times the panel. `block_sums` has the sum of each block of x.
  void (*multiply_row)(const CodePanel& panel, const float* x, const float* block_sums, float* sums);

  /// Covers 0 too, and passes over NaN.
  FloatRange (*range)(const float* x, int64_t count);
  /// Casts from and to float32.
  Loop from_u8, from_i8, to_byte;
};

}  // namespace hotgraph::cpu
