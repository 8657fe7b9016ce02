#pragma once

#include <optional>

#include "base/strides.h"
#include "ir/ops.h"

namespace hotgraph {

/// Where a tensor's elements lie in the memory that it is a view of, in elements.
struct Placement {
  Strides strides;
  int64_t offset = 0;
};

/// The placement of a view of a tensor. There is none for a Reshape that needs a copy.
std::optional<Placement> place_view(const Op& view, const Shape& shape, const Placement& placement);

}  // namespace hotgraph
