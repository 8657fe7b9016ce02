#pragma once

#include <cstdint>
#include <optional>

#include "ir/heavy.h"

// The ops of quantized graphs, under the conventions of ir/ops.h. Quantizing and dequantizing themselves are Maps.

namespace hotgraph::op {

/// (x) gives float32 [2]: the scale and the zero point with which uint8 just covers x and 0. NaN is passed over, and
/// the scale is 1 if x is all zeros. Kernels see a dense float32 x.
struct Calibrate {};

/// (uint8 x, int8 w [G, N, K], bias?, residual?, uint8 x_zero [], int8 w_zero?, int32 offset?, float32 scale?) sums
/// (x - x_zero) * (w - w_zero) along K, exactly in int32, and adds the offset. With a scale the sums are multiplied by
/// it as float32 and pass through the epilogue; without one they are the result. The bias and the last three inputs
/// have one value for each column or channel. x_zero may instead be a Calibrate, whose scale then multiplies the scale.
///
/// Without a window, x is [..., K] and the result [..., N], and each of G equal runs of rows has its own matrix.
/// With one it is a Conv in G groups: x is [B, C, spatial...], the result [B, G * N, spatial...], K runs over the taps
/// and within each over a group's channels, and the padding holds x_zero.
///
/// A device may accept one more input, uint8 y_zero [], beside a scale, no residual, and no activation but Relu or
/// Clamp. The floats are then rounded, moved by y_zero and saturated, and the result is uint8.
///
/// Kernels see float32 floats, and dense tensors, except that under a window x and the result are channels-last.
struct IntegerProduct {
  enum Input : uint8_t { kDataZero = kResidual + 1, kWeightZero, kOffset, kScale, kResultZero };

  std::optional<Window> window{};
  Epilogue epilogue{};
};

/// (x [..., K], uint8 codes [N, L * bits / 8], bias? [N], residual?, scales [N, L / block], zeros? [N, L / block])
/// is a MatMul by the transpose of (code - zero) * scale. Its rows have K <= L values, and x is not rounded.
///
/// Codes are unsigned, have 2, 4 or 8 bits, and fill each byte from its low end. A zero that is absent is the middle
/// code. A block is a multiple of 16. Kernels see dense tensors, float32 scales and zeros, and x, the bias, the
/// residual and the result in the types that a MatMul's have.
struct BlockProduct {
  enum Input : uint8_t { kScales = kResidual + 1, kZeros };

  int bits = 4;
  int64_t block = 32;
  Epilogue epilogue{};
};

}  // namespace hotgraph::op
