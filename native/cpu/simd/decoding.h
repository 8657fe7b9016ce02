#pragma once

#include <cstddef>
#include <cstdint>

#include "base/dtype.h"
#include "cpu/quant_layout.h"

// The inner loops of language models, which like those of routines.h are built once for each instruction set.

namespace hotgraph::cpu {

/// The vectors in a wide panel, which is how many outputs one pass over the inputs makes.
inline constexpr int kWideVectors = 4;

/// How many bytes ahead of their reads the products ask for a panel.
inline constexpr int64_t kFetchAhead = 2048;

/// 32 activations in 8 bits. Each array of three has the first 16, the last 16, and all of them.
struct alignas(64) RoundedBlock {
  int8_t codes[kBlockColumns];
  float scale;
  float sums[3];
  /// Minus the sum of the codes. Where products are summed in 16 bits, each half has that of two places in each quad.
  uint32_t negated_sums[3];
};

/// A RoundedBlock in which the two codes of each pair have opposite signs, as opposed.h describes.
struct alignas(64) OpposedBlock {
  int8_t codes[kBlockColumns];
  float scale;
  int32_t correction;
  uint16_t offsets[kQuads];  ///< Of the form of the weights that each quad meets, in bytes.
};

/// Rows of activations, as [blocks, rows], times one wide panel in the form of quant_layout.h.
struct QuantProduct {
  const RoundedBlock* x;
  int64_t rows, blocks;
  const std::byte* panel;
  float* sums;                  ///< [rows, the panel's width]
  const OpposedBlock* opposed;  ///< The same activations, for multiply_opposed.
};

/// Float32 [rows, depth] times a dense panel [depth, width] of floats in their stored type. Strides count elements.
struct WideningProduct {
  const float* a;
  int64_t a_stride;
  const std::byte* panel;
  int64_t width;
  int64_t rows, depth;
  float* sums;
  int64_t sums_stride;
  bool accumulate;
};

struct DecodingRoutines {
  int64_t lanes;

  /// Writes `blocks` blocks that lie `stride` apart.
  void (*round_row)(const float* x, RoundedBlock* to, int64_t stride, int64_t blocks);
  void (*multiply_quantized)(Quant format, const QuantProduct& product);
  /// A quicker way for Q8_0 and many rows. Both are null where the instruction set has no need of it.
  void (*oppose_row)(const RoundedBlock* from, OpposedBlock* to, int64_t stride, int64_t blocks);
  void (*multiply_opposed)(const QuantProduct& product);
  void (*dequantize_row)(Quant format, const std::byte* panel, int64_t row, int64_t blocks, float* to);
  /// At most kTileRows rows.
  void (*multiply_widening)(DType dtype, const WideningProduct& product);
  /// The largest value that is not NaN, or `floor`.
  float (*peak)(const float* x, int64_t count, float floor);
};

}  // namespace hotgraph::cpu
