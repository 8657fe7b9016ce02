#pragma once

#include "ir/builder.h"

namespace hotgraph::compose {

enum class Interpolation : uint8_t { Nearest, Linear, Cubic };

/// The usual slope of the cubic kernel at a distance of 1.
inline constexpr double kCubicA = -0.75;

/// What lies outside an image.
enum class Border : uint8_t { Zeros, Edge, Reflection };
/// By the names that ONNX and PyTorch share.
Border border_named(std::string_view name);

struct Sampling {
  Interpolation interpolation = Interpolation::Linear;
  Border border = Border::Zeros;
  bool align_corners = false;  ///< An image ends at the centres of its outer pixels, and not at their edges.
};

struct Points {
  /// For each spatial axis, in pixels, with pixel i at i. They have one shape, and are float32 or float64.
  std::vector<Value> coordinates;
  Value image = nullptr;  ///< int64: which image of the batch each point reads. It broadcasts to that shape.
  Value gain = nullptr;   ///< Null, or a factor for each point.
};

/// Reads x [N, C, spatial...] between its pixels. The result has the points' shape, and then C.
Value sample(Builder& b, Value x, const Points& points, const Sampling& how);

/// Reads x [N, C, spatial...] at grid [N, out..., spatial rank], which spans it from -1 to 1 and lists the last axis
/// first. The result is [N, C, out...].
Value grid_sample(Builder& b, Value x, Value grid, const Sampling& how);

}  // namespace hotgraph::compose
