// Tick: one atomic addition, since lanes run side by side. Bound by its launch.

#include "host/launch.h"
#include "kernels/dependent_launch.cuh"
#include "kernels/select.h"

namespace hotgraph::cuda {
namespace {

using Count = unsigned long long;

__global__ void tick(Count* counter, Count* result) {
  begin_kernel();
  *result = atomicAdd(counter, Count{1});
}

}  // namespace

Selection select_tick(const Context&, const Problem&) {
  return accept("tick", [](CudaStream& stream, const Arguments& arguments) {
    launch(stream, tick, {1, 1}, arguments.inputs[0].as<Count>(), arguments.result.as<Count>());
  });
}

}  // namespace hotgraph::cuda
