// Softmax: one read and one write of each row, laid out as in rows.cuh. Bound by memory.

#include "base/text.h"
#include "kernels/dependent_launch.cuh"
#include "kernels/rows.cuh"
#include "kernels/select.h"

namespace hotgraph::cuda {
namespace {

template <class Row>
__global__ void __launch_bounds__(Row::kMaxThreads) softmax(RowTensors tensors) {
  launch_dependents();
  Row row(tensors, blockIdx.x);
  wait_for_inputs();

  with_stored_type<float>(tensors.x_type, [&](auto dtype) { row.load(dtype, row.number() * tensors.width); });
  float largest = -INFINITY;
  row.for_each([&](float x) { largest = fmaxf(largest, x); });
  largest = across_row<0>(largest, -INFINITY, Larger{});
  float sum = 0;
  row.for_each([&](float x) { sum += __expf(x - largest); });
  const float scale = 1 / across_row<1>(sum, 0.0F, Plus{});

  row.store([&](int64_t, float (&values)[Row::kWidth]) {
#pragma unroll
    for (int i = 0; i < Row::kWidth; ++i) values[i] = __expf(values[i] - largest) * scale;
  });
}

}  // namespace

Selection select_softmax(const Context& context, const Problem& problem) {
  const RowTensors prepared = row_tensors(problem);
  return select_row_kernel(
      context, problem, [&]<class Row>(std::type_identity<Row>, LaunchShape shape, const char* name) {
        const auto kernel = softmax<Row>;
        return accept(cat("softmax ", name), [prepared, kernel, shape](CudaStream& stream, const Arguments& arguments) {
          RowTensors tensors = prepared;
          tensors.x = arguments.inputs[0].as();
          tensors.result = arguments.result.as();
          launch(stream, kernel, shape, tensors);
        });
      });
}

}  // namespace hotgraph::cuda
