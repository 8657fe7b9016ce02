#pragma once

#include <map>

#include "formats/onnx/proto.h"

namespace hotgraph::onnx {

/// How many nodes the calls of a model's functions may come to in all.
inline constexpr size_t kMaxExpandedNodes = size_t{1} << 20;

/// Throws ModelError past kMaxNesting.
void check_depth(int depth);

/// A model's own functions.
class Functions {
 public:
  /// Throws ModelError if a function that the model calls is recursive, or if the calls come to too many nodes.
  explicit Functions(const ModelProto& model);

  bool defines(const NodeProto& node) const { return find(node) != nullptr; }
  /// The function's body for one call, which must outlive it. The call's attributes are filled in, and the inputs that
  /// the call leaves out are left out of the nodes too.
  GraphProto expand(const NodeProto& call);

 private:
  const FunctionProto* find(const NodeProto& node) const;
  size_t measure(const GraphProto& graph, int depth, bool in_function);

  const ModelProto& model_;
  /// The nodes that a call comes to. Empty while the function is being measured.
  std::map<const FunctionProto*, std::optional<size_t>> sizes_;
  size_t expanded_ = 0;
};

}  // namespace hotgraph::onnx
