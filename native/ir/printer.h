#pragma once

#include <string>

#include "ir/graph.h"

namespace hotgraph {

/// The node's op with its attributes and the optional inputs that it has: "MatMul gelu +bias".
std::string describe(const Node& node);

/// A sorted graph, one node to a line.
std::string print(const Graph& graph);

}  // namespace hotgraph
