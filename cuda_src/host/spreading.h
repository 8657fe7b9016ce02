#pragma once

#include <algorithm>

#include "host/launch.h"

namespace hotgraph::cuda {

/// Gives each block of a small grid a multiprocessor to itself, by asking for over half of its shared memory. A kernel
/// that starts early otherwise piles onto the few that the kernel before has left empty. A larger grid is evened out
/// likewise, if that gives each multiprocessor at most `most_each` blocks.
inline LaunchShape spread(const Context& context, LaunchShape shape, uint64_t most_each = 1) {
  const uint64_t blocks = uint64_t{shape.blocks.x} * shape.blocks.y * shape.blocks.z;
  // Clusters cannot reach every multiprocessor.
  const bool clustered = shape.cluster.x * shape.cluster.y * shape.cluster.z > 2;
  const auto room = static_cast<uint64_t>(context.multiprocessors * (clustered ? 0.8 : 1));
  if (const uint64_t each = ceil_div(blocks, room); context.dependent_launch && each <= most_each) {
    shape.shared_bytes = std::max(shape.shared_bytes, context.max_shared_bytes / (each + 1) + 1024);
  }
  return shape;
}

}  // namespace hotgraph::cuda
