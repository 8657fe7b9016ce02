#pragma once

#include <algorithm>
#include <array>

#include "device/kernel.h"
#include "device/sort_key.h"

// What the back ends' kernels for op::Suppress share.

namespace hotgraph {

struct Box {
  float low_y, low_x, high_y, high_x;

  constexpr float area() const { return (high_y - low_y) * (high_x - low_x); }
  /// Whether the intersection over union is above `most`. A box with no area overlaps nothing.
  constexpr bool overlaps(const Box& other, float most) const {
    const float height = std::min(high_y, other.high_y) - std::max(low_y, other.low_y);
    const float width = std::min(high_x, other.high_x) - std::max(low_x, other.low_x);
    const float shared = height * width;
    return height > 0 && width > 0 && shared / (area() + other.area() - shared) > most;
  }
};

/// A list is one class of one image. A candidate is one number, which is never 0 and is larger for the better box.
struct Suppression {
  static constexpr int64_t kMostBoxes = INT32_MAX;

  explicit Suppression(const Problem& problem)
      : classes(problem.result.shape[1]),
        lists(problem.result.shape[0] * classes),
        boxes(problem.inputs[0].shape[1]),
        count(problem.result.shape[2]) {
    for (size_t i = 0; i < problem.inputs.size(); ++i) types[i] = problem.inputs[i].dtype;
  }

  bool is_supported() const { return boxes <= kMostBoxes && std::ranges::find(types, DType::F64) == types.end(); }
  static constexpr const char* kRefusal = "suppression takes up to 2^31 - 1 boxes, in float32 or narrower";

  constexpr uint64_t candidate(uint32_t score_bits, int64_t box) const {
    return score_key(score_bits) << 32 | ~static_cast<uint32_t>(box);
  }
  static constexpr int64_t box_of(uint64_t candidate) { return ~static_cast<uint32_t>(candidate); }

  int64_t classes, lists, boxes, count;
  std::array<DType, 4> types{};  ///< Of the inputs.
  SortKey score_key{DType::F32, false};
};

}  // namespace hotgraph
