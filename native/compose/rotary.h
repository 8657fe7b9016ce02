#pragma once

#include "ir/builder.h"

namespace hotgraph::compose {

/// Turns pairs of elements of the last axis of x. `cos` and `sin` have one entry for each pair and broadcast over the
/// other axes; elements beyond the pairs stay. Pair i is elements (i, i + pairs), or if `interleaved` (2i, 2i + 1).
/// With `per_element` the tables have an entry for each member of each pair, in the order of the elements.
Value rotary(Builder& b, Value x, Value cos, Value sin, bool interleaved, bool per_element = false);

}  // namespace hotgraph::compose
