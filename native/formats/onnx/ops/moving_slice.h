#pragma once

#include "formats/onnx/operator.h"

// A Slice whose start moves from turn to turn of a loop, as in x[i : i + 1], becomes two steps. Where it starts is data
// and only its size keys a plan, so one plan serves every turn.

namespace hotgraph::onnx {

/// Takes Slice's inputs, and gives (firsts, counts), with an entry for each axis.
extern const Operator kSliceBounds;
/// Takes Slice's inputs with those two in place of its starts and ends.
extern const Operator kMovingSlice;

}  // namespace hotgraph::onnx
