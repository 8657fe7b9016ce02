#pragma once

#include <cuda_runtime_api.h>

#include <string_view>

namespace hotgraph::cuda {

/// Throws OutOfMemoryError or DeviceError. `doing` completes the sentence "CUDA failed while ...".
[[noreturn]] void throw_error(cudaError_t status, std::string_view doing);

inline void check(cudaError_t status, std::string_view doing) {
  if (status != cudaSuccess) throw_error(status, doing);
}

}  // namespace hotgraph::cuda
