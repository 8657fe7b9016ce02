#pragma once

#include "ir/builder.h"

namespace hotgraph::compose {

// One index for each element. On the other axes the indices may be shorter than the data.
Value gather_elements(Builder& b, Value data, Value indices, int along);
Value scatter_elements(Builder& b, Value data, Value indices, Value updates, int along, op::Scatter::Kind kind);

// Each tuple along the last axis of the indices addresses the leading axes of the data, after those of the batch.
Value gather_nd(Builder& b, Value data, Value indices, int64_t batch_rank);
Value scatter_nd(Builder& b, Value data, Value indices, Value updates, op::Scatter::Kind kind);

struct Ranked {
  Value values, indices;
};

/// The `count` largest or least elements along an axis, the best first, in the order of op::Sort.
Ranked top_k(Builder& b, Value x, int axis, int64_t count, bool largest);

}  // namespace hotgraph::compose
