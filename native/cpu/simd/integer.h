#pragma once

#include <cstddef>
#include <cstdint>

#include "cpu/simd/routines.h"

// The inner loops of quantized graphs, which like those of routines.h are built once for each instruction set.
// A quad is four bytes that follow one another along the depth. Panels are Routines::panel_width columns wide.

namespace hotgraph::cpu {

/// How floats become uint8: they are bounded, rounded, and moved by the zero point. The bounds keep them in range.
struct Rounding {
  float low, high;
  int32_t zero;
};

/// What turns the raw sums of an IntegerProduct into its result, and where that lies. The vectors may be null.
struct IntegerOutput {
  int32_t x_zero;
  const int8_t* w_zero;
  const int32_t* offset;
  const float* scale;
  float factor;  ///< Multiplies the scale.
  const float* bias;
  bool rounds;
  Rounding rounding;
  void* data;  ///< int32 without a scale, and with one float32, or uint8 if it `rounds`.
  int64_t stride;
};

/// Where the parts of a panel of int8 start, in words. It holds each quad of each column, the sum of each column, two
/// counts, and the numbers of the quads in the order in which they are multiplied. The first count says how many of
/// those go two at a time, and the second how many in all are multiplied as bytes. The rest are widened first.
struct QuadPanel {
  int64_t quads, sums, counts, order, words;
};

/// Rows of uint8 times some panels. The first sum goes to (`row`, `column`) of the output.
struct IntegerBlock {
  const uint8_t* x;  ///< [rows, quads, 4]
  /// The even bytes of x in 16 bits each, and then the odd ones. Read only for quads that are widened.
  const uint32_t* halves;
  const int32_t* row_sums;  ///< Of x - x_zero. Read only where the weights have zero points.
  const uint32_t* panels;
  QuadPanel layout;
  int64_t row, rows, column, columns;
};

inline constexpr int kDepthwisePixels = 4;

/// A rectangle of the pixels of a depthwise convolution, for the channels of one panel. Steps count floats.
struct DepthwiseTile {
  const float* image;  ///< Less its zero point, with its padding, and wide enough for whole runs of kDepthwisePixels.
  int64_t line_step, pixel_step;
  const float* filters;  ///< [taps, panel]
  const int64_t* tap_offsets;
  int64_t taps;
  int64_t lines, pixels;
  int64_t row, rows_per_line, column, columns;  ///< In the output.
};

/// Adjacent floats, or adjacent uint8 codes that stand for (code - zero) * scale.
struct CodeTerm {
  const void* data;
  bool is_codes;
  float zero, scale;
};

/// One term, or the sum or the product of two, divided, rounded, moved by `zero` and saturated to [least, 255].
struct CodeFormula {
  CodeTerm left, right;  ///< The right one may have no data.
  bool multiplies;
  float divisor, zero, least;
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
  /// Whether one quad of a panel, or with a second both at once, can be multiplied as bytes with no loss.
  bool (*fits_bytes)(const uint32_t* quad, const uint32_t* second);
  /// Writes IntegerBlock::halves.
  void (*split)(const uint8_t* x, int64_t quads, uint32_t* halves);
  void (*multiply)(const IntegerBlock& block, const IntegerOutput& output);

  /// Writes code - zero as floats, a panel's width for each pixel. The pixels lie `stride` apart.
  void (*widen_pixels)(const uint8_t* x, int64_t stride, int64_t pixels, int64_t channels, int32_t zero, float* to);
  void (*depthwise)(const DepthwiseTile& tile, const IntegerOutput& output);

  void (*encode)(const CodeFormula& formula, uint8_t* codes, int64_t count);
  /// Replaces each byte by its entry of 256.
  void (*translate)(const uint8_t* table, const uint8_t* from, uint8_t* to, int64_t count);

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
