#pragma once

#include <optional>
#include <span>
#include <vector>

#include "ir/graph.h"

namespace hotgraph {

enum class Side : uint8_t { Device, Host };

/// Where one node of a graph must run, and where its value must end up. An Input runs where its value lies.
struct Placing {
  std::optional<Side> runs, delivered;
};

/// A side for each node of Graph::order(), such that the fewest values cross between the sides, and among such choices
/// the fewest bytes. What can go either way goes to the device. A constant is on both sides.
std::vector<Side> partition(const Graph& graph, std::span<const Placing> placings);

}  // namespace hotgraph
