#pragma once

#include <array>

#include "device/kernel.h"

namespace hotgraph {

/// The rows of a Norm or a Softmax as a loop with the fewest axes, in the order in which the result holds them.
struct RowGeometry {
  enum Input : uint8_t { kX, kGain, kBias, kInputs };
  Shape shape;
  std::array<Strides, kInputs> strides;  ///< Zeros for an input that is absent.
};
RowGeometry row_geometry(const Problem& problem);

}  // namespace hotgraph
