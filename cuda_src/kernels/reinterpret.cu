// Reinterpret: a copy, one element for each thread. Bound by memory.

#include <array>
#include <bit>

#include "host/launch.h"
#include "kernels/dependent_launch.cuh"
#include "kernels/indexing.cuh"
#include "kernels/select.h"

namespace hotgraph::cuda {
namespace {

template <class Bits>
__global__ void copy_bits(const void* x, void* result, int64_t count) {
  begin_kernel();
  for (int64_t i = thread_in_grid(); i < count; i += threads_in_grid()) {
    static_cast<Bits*>(result)[i] = static_cast<const Bits*>(x)[i];
  }
}

}  // namespace

Selection select_reinterpret(const Context&, const Problem& problem) {
  const std::array kernels = {copy_bits<uint8_t>, copy_bits<uint16_t>, copy_bits<uint32_t>, copy_bits<uint64_t>};
  const auto kernel = kernels[std::countr_zero(size_of(problem.result.dtype))];
  return accept("reinterpret", [=, count = problem.result.count()](CudaStream& stream, const Arguments& arguments) {
    launch(stream, kernel, flat_launch(count), arguments.inputs[0].as(), arguments.result.as(), count);
  });
}

}  // namespace hotgraph::cuda
