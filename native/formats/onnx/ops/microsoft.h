#pragma once

#include "formats/onnx/ops/common.h"

// What the families of the domain com.microsoft share.

namespace hotgraph::onnx {

std::span<const Operator> microsoft_quantized_operators();
std::span<const Operator> microsoft_attention_operators();

/// What the standard operator of this name gives for these inputs and the node's attributes.
Value as_standard(Builder& b, const Call& c, std::string_view name, std::initializer_list<Value> inputs);

/// These operators gain attributes and inputs without gaining a version. For an Operator's `lacking`, this names the
/// first attribute that is not `known` and asks for something.
std::string unless_only(const NodeProto& node, std::initializer_list<std::string_view> known);
/// The name of the first of these inputs that the node has.
std::string unless_absent(const NodeProto& node, std::initializer_list<std::pair<size_t, std::string_view>> inputs);

}  // namespace hotgraph::onnx
