#pragma once

#include "compose/quantized.h"
#include "formats/onnx/ops/common.h"

// What the standard quantized operators share with those of com.microsoft.

namespace hotgraph::onnx {

using compose::Codes;
using compose::Quantized;

Value quantize_linear(Builder& b, const Call& c);
Value dequantize_linear(Builder& b, const Call& c);
std::string lacking_in_quantize_linear(const NodeProto& node);
/// The result of QLinearConv, with `x` for its first input.
Value linear_conv(Builder& b, const Call& c, Value x);

/// An input that is a scale, as float32, and of rank 0 if it has one element.
Value scale_at(Builder& b, const Call& c, size_t index);
/// Quantizes values that are already divided by their scale to the zero point's type, or without one to `dtype`.
Value requantized(Builder& b, Value scaled, Value zero, DType dtype);
/// A parameter of a product's left side, shaped to broadcast to it: a vector has one value for each row.
Value per_row(Builder& b, Value parameter);

}  // namespace hotgraph::onnx
