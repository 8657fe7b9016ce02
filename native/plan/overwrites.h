#pragma once

#include <span>
#include <unordered_map>

#include "ir/graph.h"
#include "ir/views.h"

namespace hotgraph {

/// An input that a plan writes to, and where its elements lie.
struct Overwrite {
  int input = 0;
  Placement placement;
};

/// The nodes that lie in an input's memory, with that input.
using Tenants = std::unordered_map<Value, int>;

/// For a graph that has been through all the passes, and whose last outputs are the new values of these inputs. Takes
/// those outputs away, and has the graph leave them in the inputs' memory.
Tenants place_overwrites(Graph& graph, std::span<const Overwrite> overwrites);

}  // namespace hotgraph
