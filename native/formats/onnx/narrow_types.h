#pragma once

#include <cstdint>

#include "base/host_tensor.h"

// The element types of quantized files that have no DType. Their values are carried in one that holds them all.

namespace hotgraph::onnx {

struct GraphProto;

struct NarrowType {
  enum class Overflow : uint8_t { Saturates, ToInfinity, ToNan, ToNanAsMinusZero };

  int64_t code;  ///< Its TensorProto.DataType.
  int bits;
  DType carrier;
  double least, most;
  // For floats.
  int mantissa_bits = 0, bias = 0;
  Overflow overflow = Overflow::Saturates;

  /// A tensor of the carrier type from the bytes that a file packs it in.
  HostTensor unpack(const HostTensor& bytes, const Shape& shape) const;
};

/// Null if the code is not that of a narrow type which can be carried.
const NarrowType* narrow_type(int64_t code);

/// The attribute that names the narrow type of a node's first input that has one.
inline constexpr const char* kNarrowInput = "narrow input";

/// Gives a value to each narrow tensor whose readers all mean the same for the carrier, and those readers kNarrowInput.
void admit_narrow_tensors(GraphProto& graph);

}  // namespace hotgraph::onnx
