#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <numeric>
#include <vector>

#include "hotgraph/types.h"

namespace hotgraph::python {

/// Memory on the host or a device, together with whatever keeps it alive.
struct View {
  TensorView tensor;
  std::shared_ptr<void> owner;
  bool read_only = false;
};

inline size_t element_count(const std::vector<int64_t>& shape) {
  return static_cast<size_t>(std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies<>()));
}

}  // namespace hotgraph::python
