#include "host/check.h"

#include "base/text.h"

namespace hotgraph::cuda {

void throw_error(cudaError_t status, std::string_view doing) {
  // The runtime remembers an error until it is asked for it.
  cudaGetLastError();
  if (status == cudaErrorMemoryAllocation) fail<OutOfMemoryError>("CUDA ran out of memory while ", doing);
  fail<DeviceError>("CUDA failed while ", doing, ": ", cudaGetErrorString(status), " (", cudaGetErrorName(status), ")");
}

}  // namespace hotgraph::cuda
