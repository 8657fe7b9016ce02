#pragma once

#include "ir/builder.h"

// Tensors that stand for (code - zero) * scale. Whatever is made here of weights alone is a weight too.

namespace hotgraph::compose {

/// The zero point has the codes' type and broadcasts to their shape. Null stands for 0.
struct Codes {
  Value codes;
  Value zero;
};

struct Quantized : Codes {
  Value scale;
};

struct CodeRange {
  int64_t least, most;
};
/// Of an integer type of up to 32 bits.
CodeRange range_of(DType dtype);

/// Calls `make`, which may read only `x` and numbers, with weight folding on if x is a weight.
template <class Make>
Value derived_from(Builder& b, Value x, Make make) {
  const auto* leaf = x->as<op::Const>();
  return leaf != nullptr && leaf->value->is_weight() ? b.folded(make) : make();
}

/// In float32.
Value dequantize(Builder& b, const Quantized& x);
/// Rounds float32 values that are already divided by their scale, adds the zero point, if any, and saturates.
Value to_codes(Builder& b, Value scaled, Value zero, DType dtype, CodeRange range);
/// Whether the node is to_codes() over all of uint8. Its inputs are then the scaled values, and any zero point.
bool rounds_to_bytes(const Node& node);
/// As uint8, with the one scale and zero point that just cover x and 0.
Quantized quantize_dynamically(Builder& b, Value x);

/// NumPy's matmul of 8-bit codes less their zero points, plus the offset, as int32; or with a scale, times that as
/// float32. Both may be null, and otherwise broadcast to the result.
Value integer_matmul(Builder& b, const Codes& x, const Codes& w, Value offset, Value scale);
/// The same for a convolution. x has one zero point, and the other parameters one value or one for each filter.
Value integer_conv(Builder& b, const Codes& x, const Codes& w, const op::Window& window, int64_t groups, Value offset,
                   Value scale);

/// Between uint8 [..., n] and [..., n * bits / 8], where each byte is filled from its low end.
Value packed_codes(Builder& b, Value codes, int bits);
Value unpacked_codes(Builder& b, Value bytes, int bits);

}  // namespace hotgraph::compose
