#pragma once

#include "ir/builder.h"

// Rules that fold pixel shuffles into convolutions.

namespace hotgraph::passes {

/// A pixel shuffle of a convolution's result becomes its `shuffle`.
Value absorb_shuffle(Builder& b, Value node);
/// A convolution of unshuffled pixels becomes one of the image itself, with a larger window and stride.
Value absorb_unshuffle(Builder& b, Value node);

}  // namespace hotgraph::passes
