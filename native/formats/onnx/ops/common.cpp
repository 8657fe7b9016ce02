#include "formats/onnx/ops/common.h"

namespace hotgraph::onnx {

std::string unless_one_of(const NodeProto& node, std::string_view attribute,
                          std::initializer_list<std::string_view> known) {
  if (!node.has(attribute) || std::ranges::find(known, node.text(attribute)) != known.end()) return {};
  return cat(attribute, '=', quote(node.text(attribute)));
}

std::string unless_known_type(const NodeProto& node, std::string_view attribute) {
  if (!node.has(attribute) || element_type(node.integer(attribute))) return {};
  return describe_element_type(node.integer(attribute));
}

DType type_attribute(const NodeProto& node, std::string_view attribute) {
  const std::optional<DType> dtype = element_type(node.integer(attribute));
  if (!dtype) fail<UnsupportedError>(unless_known_type(node, attribute), " is not supported");
  return *dtype;
}

int64_t bounded(int64_t value, int64_t least, std::string_view what) {
  constexpr int64_t kMost = std::numeric_limits<int32_t>::max();
  if (value < least || value > kMost) fail<ModelError>(what, " must be from ", least, " to ", kMost, ", not ", value);
  return value;
}

}  // namespace hotgraph::onnx
