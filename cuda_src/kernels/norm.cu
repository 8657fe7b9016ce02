// LayerNorm and RMSNorm: one read and one write of each row, laid out as in rows.cuh. Bound by memory, and with few
// rows by one read and two reductions in a chain, so a constant gain and bias are fetched before the wait.

#include "base/text.h"
#include "kernels/dependent_launch.cuh"
#include "kernels/rows.cuh"
#include "kernels/select.h"

namespace hotgraph::cuda {
namespace {

struct NormTask {
  RowTensors tensors;
  const float* gain;
  const float* bias;
  op::Norm norm;
  bool constant_affine;
};

template <int N>
struct Affine {
  __device__ __forceinline__ void load(const NormTask& task, int64_t column) {
#pragma unroll
    for (int i = 0; i < N; ++i) gain[i] = 1, bias[i] = 0;
    if (task.gain) load_floats(task.gain, DType::F32, column, gain);
    if (task.bias) load_floats(task.bias, DType::F32, column, bias);
  }
  float gain[N], bias[N];
};

template <class Row>
__global__ void __launch_bounds__(Row::kMaxThreads) normalize(NormTask task) {
  launch_dependents();
  Row row(task.tensors);
  Affine<Row::kWidth> affine{};
  const bool early = Row::kOneVector && task.constant_affine;
  if (const int column = threadIdx.x * Row::kWidth; early && column < task.tensors.width) affine.load(task, column);
  wait_for_inputs();

  row.load();
  const auto width = static_cast<float>(task.tensors.width);
  float mean = 0;
  if (task.norm.centre) {
    row.for_each([&](float x) { mean += x; });
    mean = across_row<0>(mean, 0.0F, Plus{}) / width;
  }
  float squares = 0;
  row.for_each([&](float x) { squares = fmaf(x - mean, x - mean, squares); });
  const float scale = rsqrtf(fmaf(across_row<1>(squares, 0.0F, Plus{}), 1 / width, task.norm.epsilon));

  row.store([&](int64_t column, float (&values)[Row::kWidth]) {
    if (!early) affine.load(task, column);
#pragma unroll
    for (int i = 0; i < Row::kWidth; ++i) values[i] = fmaf((values[i] - mean) * scale, affine.gain[i], affine.bias[i]);
  });
}

}  // namespace

Selection select_norm(const Context& context, const Problem& problem) {
  const auto is_constant = [](const Operand& operand) { return !operand.present || operand.constant; };
  const NormTask prepared{.tensors = row_tensors(problem),
                          .norm = std::get<op::Norm>(problem.op),
                          .constant_affine = std::ranges::all_of(problem.inputs.subspan(1), is_constant)};
  return select_row_kernel(
      context, problem, [&]<class Row>(std::type_identity<Row>, LaunchShape shape, const char* name) {
        const auto kernel = normalize<Row>;
        return accept(cat("norm ", name), [prepared, kernel, shape](CudaStream& stream, const Arguments& arguments) {
          NormTask task = prepared;
          task.tensors.x = arguments.inputs[0].as();
          task.tensors.result = arguments.result.as();
          task.gain = optional_input<float>(arguments, 1);
          task.bias = optional_input<float>(arguments, 2);
          launch(stream, kernel, shape, task);
        });
      });
}

}  // namespace hotgraph::cuda
