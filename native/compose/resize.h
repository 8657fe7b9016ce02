#pragma once

#include "compose/sampling.h"

namespace hotgraph::compose {

struct ResizeAxis {
  int number = 0;
  int64_t in = 0, out = 0;
  /// The scale, as a fraction so that one that comes from two sizes is exact.
  double numerator = 1, denominator = 1;
  double roi_start = 0, roi_end = 1;

  double scale() const { return numerator / denominator; }
  double unscaled(double position) const { return position * denominator / numerator; }
};

struct ResizeMethod {
  /// Where element i of the result lies in the input, for a scale s.
  enum class Transform : uint8_t {
    HalfPixel,           ///< (i + 0.5) / s - 0.5
    HalfPixelSymmetric,  ///< The same, with what rounding the size cut off shared between both ends.
    HalfPixelOrFirst,    ///< The same as HalfPixel, but a result of one element lies at 0.
    AlignCorners,        ///< The first and the last elements coincide.
    Asymmetric,          ///< i / s
    Centres,             ///< (i + 0.5) / s
    Crop,                ///< The first and the last elements lie at the ends of the axis's region.
  };
  enum class Rounding : uint8_t { HalfDown, HalfUp, Down, Up, UpIfShrinking };

  Interpolation interpolation = Interpolation::Nearest;
  Transform transform = Transform::HalfPixel;
  Rounding rounding = Rounding::Down;
  double cubic_a = kCubicA;
  bool antialias = false;
  bool exclude_outside = false;  ///< Taps beyond the ends count for nothing, and do not repeat the edge.
  float extrapolation = 0;       ///< The value of a crop outside the input.
};

/// A size to resize to, truncated. Throws if it is negative or too large.
int64_t resized_extent(double size);
Value resize(Builder& b, Value x, std::vector<ResizeAxis> axes, const ResizeMethod& method);

}  // namespace hotgraph::compose
