#pragma once

#include <cuda_runtime_api.h>

#include "base/text.h"
#include "host/check.h"

namespace hotgraph::cuda {

/// A function of the driver's own API, which the module does not link.
template <class Function>
Function* driver_function(const char* name) {
  void* address = nullptr;
  cudaDriverEntryPointQueryResult found{};
  check(cudaGetDriverEntryPointByVersion(name, &address, 12000, cudaEnableDefault, &found), "opening the driver");
  if (!address) fail<DeviceError>("the NVIDIA driver lacks ", name);
  return reinterpret_cast<Function*>(address);
}

}  // namespace hotgraph::cuda
