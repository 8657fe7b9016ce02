#pragma once

#include <ranges>
#include <span>

#include "ir/graph.h"

// The nodes of a large graph outgrow the processor's caches, and a pass that does little with each then mostly waits.

namespace hotgraph {

/// For a walk that is at `position` and goes in `direction`, 1 or -1.
inline void prefetch_ahead(std::span<const Value> nodes, size_t position, int direction) {
  constexpr ptrdiff_t kLead = 6;
  if (const size_t far = position + 2 * kLead * direction; far < nodes.size()) {
    __builtin_prefetch(&nodes[far]->shape);
    __builtin_prefetch(&nodes[far]->op);
    __builtin_prefetch(reinterpret_cast<const char*>(&nodes[far]->inputs) - 1);  // Which op it is.
    __builtin_prefetch(&nodes[far]->uses);
  }
  if (const size_t near = position + kLead * direction; near < nodes.size()) {
    __builtin_prefetch(static_cast<const void*>(nodes[near]->inputs.data()));
  }
}

/// Graph::order(), for a loop.
inline auto walk(const Graph& graph) {
  return std::views::iota(size_t{0}, graph.order().size()) | std::views::transform([&graph](size_t position) {
           prefetch_ahead(graph.order(), position, 1);
           return graph.order()[position];
         });
}

}  // namespace hotgraph
