// LayerNorm and RMSNorm: one read and one write of each row, laid out as in rows.cuh. Bound by memory, and with few
// rows by one read and two reductions in a chain, so a constant gain and bias are fetched before the wait.

#include "base/text.h"
#include "device/row_geometry.h"
#include "kernels/dependent_launch.cuh"
#include "kernels/epilogue.cuh"
#include "kernels/group_norm.h"
#include "kernels/indexing.cuh"
#include "kernels/rows.cuh"
#include "kernels/select.h"
#include "kernels/short_norm.h"

namespace hotgraph::cuda {
namespace {

struct NormTask {
  RowTensors tensors;
  const float* gain;
  const float* bias;
  op::Norm norm;
  bool shared_affine;  ///< All rows have the same gain and bias.
  bool constant_affine;
  float width, share;  ///< The width, and its reciprocal.
  StridedLoop x_rows, gain_rows, bias_rows;
};

template <int N>
struct Affine {
  __device__ __forceinline__ void load(const NormTask& task, int64_t gain_index, int64_t bias_index) {
#pragma unroll
    for (int i = 0; i < N; ++i) gain[i] = 1, bias[i] = 0;
    if (task.gain) load_floats(task.gain, DType::F32, gain_index, gain);
    if (task.bias) load_floats(task.bias, DType::F32, bias_index, bias);
  }
  float gain[N], bias[N];
};

template <bool kPlain, class Row>
__device__ __forceinline__ void normalize_row(const NormTask& task, Row& row, Affine<Row::kWidth>& affine) {
  float mean = 0;
  if (task.norm.centre) {
    row.for_each([&](float x) { mean += x; });
    const float sum = across_row<0>(mean, 0.0F, Plus{});
    mean = sum * task.share;
    // The correction makes the mean of equal numbers exact, at less cost than a division.
    mean = fmaf(fmaf(-mean, task.width, sum), task.share, mean);
  }
  float squares = 0;
  row.for_each([&](float x) { squares = fmaf(x - mean, x - mean, squares); });
  const float scale = rsqrtf(fmaf(across_row<1>(squares, 0.0F, Plus{}), task.share, task.norm.epsilon));

  const bool shared_affine = kPlain || task.shared_affine;
  const int64_t gain_start = shared_affine ? 0 : task.gain_rows.offset(row.number());
  const int64_t bias_start = shared_affine ? 0 : task.bias_rows.offset(row.number());
  row.store([&](int64_t column, float (&values)[Row::kWidth]) {
    if (!Row::kOneVector || !shared_affine) affine.load(task, gain_start + column, bias_start + column);
#pragma unroll
    for (int i = 0; i < Row::kWidth; ++i) values[i] = fmaf((values[i] - mean) * scale, affine.gain[i], affine.bias[i]);
    if constexpr (!kPlain) activate(values, op::Epilogue{.activation = task.norm.activation});
  });
}

/// kPlain leaves out the activation, and gains and biases that differ by row: jumping over their code measurably delays
/// a short kernel.
template <class Row, bool kPlain = false>
__global__ void __launch_bounds__(Row::kMaxThreads) normalize(const __grid_constant__ NormTask task) {
  launch_dependents();
  // The last rows are those that the kernel before has most likely left in L2.
  Row row(task.tensors, gridDim.x - 1 - blockIdx.x);
  const int64_t start = task.x_rows.offset(row.number());
  Affine<Row::kWidth> affine{};
  const int column = threadIdx.x * Row::kWidth;
  const bool holds_affine = Row::kOneVector && task.shared_affine && column < task.tensors.width;
  if (holds_affine && task.constant_affine) affine.load(task, column, column);
  wait_for_inputs();

  if (holds_affine && !task.constant_affine) affine.load(task, column, column);
  with_stored_type<float>(task.tensors.x_type, [&](auto dtype) { row.load(dtype, start); });
  normalize_row<kPlain>(task, row, affine);
}

NormTask norm_task(const Problem& problem) {
  const RowGeometry rows = row_geometry(problem);
  const auto& [x, gain, bias] = rows.strides;
  const Strides zeros = Strides::filled(rows.shape.size(), 0);
  const auto is_constant = [](const Operand& operand) { return !operand.present || operand.constant; };
  const auto width = static_cast<float>(problem.result.shape[-1]);
  return {.tensors = row_tensors(problem),
          .norm = std::get<op::Norm>(problem.op),
          .shared_affine = gain == zeros && bias == zeros,
          .constant_affine = std::ranges::all_of(problem.inputs.subspan(1), is_constant),
          .width = width,
          .share = 1 / width,
          .x_rows = StridedLoop(rows.shape, x),
          .gain_rows = StridedLoop(rows.shape, gain),
          .bias_rows = StridedLoop(rows.shape, bias)};
}

}  // namespace

Selection select_norm(const Context& context, const Problem& problem) {
  if (problem.inputs[0].dtype == DType::F64 || problem.result.dtype == DType::F64) return refuse("no float64 kernel");
  if (std::get<op::Norm>(problem.op).groups > 0) return select_group_norm(context, problem);
  if (Selection selection = select_short_norm(context, problem); selection.kernel) return selection;

  const NormTask prepared = norm_task(problem);
  const auto with = [&](void (*kernel)(NormTask), const LaunchShape& shape, const char* name) {
    return accept(cat("norm ", name), [prepared, kernel, shape](CudaStream& stream, const Arguments& arguments) {
      NormTask task = prepared;
      task.tensors.x = arguments.inputs[0].as();
      task.tensors.result = arguments.result.as();
      task.gain = optional_input<float>(arguments, 1);
      task.bias = optional_input<float>(arguments, 2);
      launch(stream, kernel, shape, task);
    });
  };
  return select_row_kernel(
      context, problem, [&]<class Row>(std::type_identity<Row>, LaunchShape shape, const char* name) {
        const bool plain = prepared.shared_affine && prepared.norm.activation == op::Activation::None;
        return with(plain ? normalize<Row, Row::kOneVector> : normalize<Row>, shape, name);
      });
}

}  // namespace hotgraph::cuda
