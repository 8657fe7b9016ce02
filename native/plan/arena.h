#pragma once

#include <cstddef>
#include <span>
#include <vector>

namespace hotgraph {

/// Memory that is live from step `first` to step `last`, both included.
struct Lifetime {
  size_t bytes = 0;
  int first = 0;
  int last = 0;
};

struct ArenaLayout {
  std::vector<size_t> offsets;
  size_t bytes = 0;
  size_t peak_live_bytes = 0;
};

/// Gives blocks that are live at the same step separate memory. Offsets are sums of the blocks' sizes.
ArenaLayout place_in_arena(std::span<const Lifetime> blocks);

}  // namespace hotgraph
