#pragma once

#include "math/ir_args.h"

namespace hotgraph {

/// The result is [outer, picks, inner] units, and the data [outer, extent, inner].
struct GatherArgs {
  Extent picks, inner;
  int64_t units;
  bool elementwise;
};

/// A line runs along the axis.
struct ScatterArgs {
  Extent inner;
  int64_t lines, updates_per_line;
  DType update_type, result_type;
  ScatterKind kind;
};

}  // namespace hotgraph
