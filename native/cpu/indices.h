#pragma once

#include <algorithm>
#include <span>

#include "cpu/stream.h"

namespace hotgraph::cpu {

inline int64_t clamped_index(int64_t index, int64_t extent) {
  return std::clamp<int64_t>(index < 0 ? index + extent : index, 0, extent - 1);
}

/// Reports the first index that is out of range.
inline void check_indices(Stream& stream, const Arguments& arguments, std::span<const int64_t> indices,
                          int64_t extent) {
  const auto bad =
      std::ranges::find_if(indices, [extent](int64_t index) { return index < -extent || index >= extent; });
  if (bad != indices.end()) static_cast<HostStream&>(stream).report({*bad, extent, arguments.site});
}

}  // namespace hotgraph::cpu
