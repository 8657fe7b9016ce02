// An epilogue on its own: one vector for each thread. Bound by memory, of which the last part is still in the cache.

#include "kernels/dependent_launch.cuh"
#include "kernels/epilogue_pass.h"
#include "kernels/heavy_output.cuh"
#include "kernels/indexing.cuh"

namespace hotgraph::cuda {
namespace {

__global__ void finish_in_place(HeavyOutput output, int64_t vectors) {
  begin_kernel();
  for (int64_t i = thread_in_grid(); i < vectors; i += threads_in_grid()) {
    // From the end, which was written last.
    const int64_t index = (vectors - 1 - i) * EpiloguePass::kWidth;
    float values[EpiloguePass::kWidth];
    load_floats(output.result, output.result_type, index, values);
    output.store(index, 0, values);
  }
}

}  // namespace

void EpiloguePass::launch(CudaStream& stream, void* result, const void* residual) const {
  const HeavyOutput output{epilogue, result_type, residual_type, result, nullptr, residual};
  cuda::launch(stream, finish_in_place, flat_launch(count / kWidth), output, count / kWidth);
}

}  // namespace hotgraph::cuda
