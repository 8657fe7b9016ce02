// Iota: one element for each thread. Bound by its launch.

#include "host/launch.h"
#include "kernels/dependent_launch.cuh"
#include "kernels/indexing.cuh"
#include "kernels/select.h"

namespace hotgraph::cuda {
namespace {

__global__ void iota(int64_t* result, int64_t count) {
  begin_kernel();
  for (int64_t i = thread_in_grid(); i < count; i += threads_in_grid()) result[i] = i;
}

}  // namespace

Selection select_iota(const Context&, const Problem& problem) {
  return accept("iota", [count = problem.result.count()](CudaStream& stream, const Arguments& arguments) {
    launch(stream, iota, flat_launch(count), arguments.result.as<int64_t>(), count);
  });
}

const void* probe_kernel() { return reinterpret_cast<const void*>(iota); }

}  // namespace hotgraph::cuda
