#pragma once

#include <cstdint>

#include "base/host_tensor.h"

namespace hotgraph {

/// A view of the indices from `first` to `end` of the outermost axis, from which a part of a packed form is made.
inline HostTensor rows_of(HostTensor tensor, int64_t first, int64_t end) {
  tensor.data += first * tensor.strides[0] * static_cast<int64_t>(size_of(tensor.dtype));
  tensor.shape[0] = end - first;
  return tensor;
}

}  // namespace hotgraph
