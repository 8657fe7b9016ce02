#pragma once

#include "formats/onnx/proto.h"

namespace hotgraph::onnx {

/// The newest version of the standard operators whose definitions hotgraph follows.
inline constexpr int64_t kNewestOpset = 29;

/// New opsets mostly add element types, and attributes whose defaults keep the old meaning. So a node of a later opset
/// has its newest known meaning unless it uses such an attribute, which this describes. Otherwise it is empty.
std::string lacking_in_newer_opset(const NodeProto& node);

}  // namespace hotgraph::onnx
