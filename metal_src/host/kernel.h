#pragma once

#include <utility>

#include "host/launch.h"

namespace hotgraph::metal {

/// What accept() makes.
class MetalKernel final : public Kernel {
 public:
  explicit MetalKernel(LaunchFunction function) : encode(std::move(function)) {}
  void launch(Stream& stream, const Arguments& arguments) const override;

  LaunchFunction encode;
  /// How many times longer its arithmetic takes than that of a tiled product.
  double slowness = 1;
  /// A cautious guess, by which long schedules are cut into command buffers.
  double estimated_seconds = 0;
};

}  // namespace hotgraph::metal
