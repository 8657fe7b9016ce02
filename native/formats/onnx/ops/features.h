#pragma once

#include "formats/onnx/ops/common.h"

// The ai.onnx.ml operators keep their tables in attributes, as lists or as tensors.

namespace hotgraph::onnx {

template <class T>
Value vector_of(Builder& b, std::span<const T> values) {
  const DType dtype = std::is_same_v<T, float> ? DType::F32 : std::is_same_v<T, double> ? DType::F64 : DType::I64;
  const HostTensor tensor = HostTensor::allocate({dtype, {std::ssize(values)}});
  std::ranges::copy(values, tensor.as<T>());
  return b.literal(tensor);
}

/// Throws UnsupportedError for an element type that hotgraph lacks.
inline const ConstantPtr& tensor_attribute(const NodeProto& node, std::string_view attribute) {
  const TensorProto& tensor = node.tensor(attribute);
  if (!tensor.value) fail<UnsupportedError>(attribute, " has ", tensor.lacking);
  return tensor.value;
}

/// Applies NONE, SOFTMAX, LOGISTIC or SOFTMAX_ZERO to rows of scores.
Value post_transformed(Builder& b, Value scores, std::string_view transform);
std::string lacking_in_scores(const NodeProto& node);

/// [N, F], from that or from one sample [F].
inline Value as_samples(Builder& b, Value x, DType dtype) {
  require_rank(x, 1, 2);
  return b.cast(x->rank() == 1 ? b.reshape(x, {1, x->count()}) : x, dtype);
}

}  // namespace hotgraph::onnx
