#pragma once

#include "device/backend.h"

namespace hotgraph::cuda {

/// Turns an index into a position on an axis. One that is out of range is clamped, and noted as a Fault.
struct IndexCheck {
  int64_t extent;
  Fault* record;
  uint32_t site;

  /// Where many threads look at one index, only one of them should report it: the record is in host memory.
  __device__ __forceinline__ int64_t operator()(int64_t index, bool report = true) const {
    if (index >= -extent && index < extent) return index < 0 ? index + extent : index;
    if (report) note(index);
    return index < 0 ? 0 : extent - 1;
  }

  /// The first kernel to fault keeps the record. Its threads may race, but they differ only in the index.
  __device__ void note(int64_t index) const {
    volatile Fault& fault = *record;
    if (fault.site != 0) return;
    fault.index = index;
    fault.extent = extent;
    __threadfence_system();
    fault.site = site;
  }
};

}  // namespace hotgraph::cuda
