// cuBLASLt as a candidate for large products. It is column-major, so it computes the transposed result from the
// transposed operands in the other order: its a is our b.

#include "libraries/cublaslt_matmul.h"

#include <algorithm>
#include <limits>

#include "base/text.h"
#include "device/geometry.h"
#include "device/packing.h"
#include "host/launch.h"
#include "kernels/epilogue_pass.h"
#include "libraries/cublaslt.h"

namespace hotgraph::cuda {
namespace {

/// Below this, latency counts for more than throughput, and a small model never pays for opening the library.
constexpr double kMinFlops = 2.5e9;
/// With shorter sums, a second pass over the result costs more than the library gains.
constexpr int64_t kMinDepthForSecondPass = 512;
/// Its fast kernels need this of every address and stride.
constexpr size_t kVectorBytes = 16;
constexpr int64_t kMaxSize = std::numeric_limits<int32_t>::max();

cudaDataType library_type(DType dtype) {
  if (dtype == DType::F32) return CUDA_R_32F;
  return dtype == DType::F16 ? CUDA_R_16F : CUDA_R_16BF;
}

struct Axis {
  int64_t size, stride;
};

std::optional<CublasLt::Matrix> as_matrix(DType dtype, size_t alignment, Axis rows, Axis columns,
                                          int64_t batch_stride) {
  const bool transposed = rows.stride != 1;
  if (transposed) std::swap(rows, columns);
  const auto vector = static_cast<int64_t>(kVectorBytes / size_of(dtype));
  if (rows.stride != 1 || columns.stride < rows.size || columns.stride > kMaxSize || columns.size > kMaxSize ||
      batch_stride < 0 || columns.stride % vector != 0 || batch_stride % vector != 0 || alignment < kVectorBytes) {
    return std::nullopt;
  }
  return CublasLt::Matrix{library_type(dtype), rows.size,  columns.size, columns.stride,
                          batch_stride,        transposed, kVectorBytes};
}

std::optional<CublasLt::Product> as_product(const Problem& problem, const GemmGeometry& gemm) {
  Shape batch = gemm.batch;
  std::array<Strides, 3> batch_strides = {row_major(batch), gemm.a_batch, gemm.b_batch};
  simplify_loop(batch, batch_strides);
  if (batch.size() > 1 || batch[0] > kMaxSize) return std::nullopt;
  const bool batched = batch[0] > 1;

  const Operand& a = problem.inputs[op::kData];
  const Operand& b = problem.inputs[op::kWeight];
  const auto left = has_packed_weight(problem)
                        ? as_matrix(b.dtype, kAlignment, {gemm.n, packed_row_length(gemm.k)}, {gemm.k, 1}, 0)
                        : as_matrix(b.dtype, b.alignment, {gemm.n, gemm.b_column}, {gemm.k, gemm.b_inner},
                                    batched ? batch_strides[2][0] : 0);
  const auto right =
      as_matrix(a.dtype, a.alignment, {gemm.k, gemm.a_inner}, {gemm.m, gemm.a_row}, batched ? batch_strides[1][0] : 0);
  const auto result =
      as_matrix(problem.result.dtype, problem.result.alignment, {gemm.n, 1}, {gemm.m, gemm.n}, gemm.m * gemm.n);
  if (!left || !right || !result) return std::nullopt;
  return CublasLt::Product{.a = *left, .b = *right, .d = *result, .batch = static_cast<int32_t>(batch[0])};
}

std::optional<CublasLt::Activation> library_activation(op::Activation activation) {
  switch (activation) {
    case op::Activation::None: return CublasLt::Activation::None;
    case op::Activation::Relu: return CublasLt::Activation::Relu;
    case op::Activation::GeluTanh: return CublasLt::Activation::GeluTanh;
    default: return std::nullopt;
  }
}

/// How an epilogue is shared between the library and a second pass of ours.
struct EpilogueSplit {
  CublasLt::Activation activation = CublasLt::Activation::None;
  bool adds_residual = false;
  std::optional<EpiloguePass> pass;
};

EpilogueSplit split_epilogue(const op::Epilogue& epilogue, const Operand* residual, const Operand& result) {
  const bool residual_first = !epilogue.residual_last || epilogue.activation == op::Activation::None;
  EpilogueSplit split;
  split.adds_residual = residual && residual_first && residual->dtype == result.dtype;
  const bool residual_left = residual && !split.adds_residual;

  op::Epilogue rest = epilogue;
  rest.scale = 1;
  if (const auto activation = library_activation(epilogue.activation);
      activation && !(residual_left && residual_first)) {
    split.activation = *activation;
    rest.activation = op::Activation::None;
  }
  if (residual_left || rest.activation != op::Activation::None) {
    split.pass = EpiloguePass{rest, result.count(), result.dtype, residual ? residual->dtype : result.dtype};
  }
  return split;
}

Selection select_cublaslt_matmul(const Context& context, const Problem& problem) {
  const Operand& a = problem.inputs[op::kData];
  const Operand& result = problem.result;
  const GemmGeometry gemm = gemm_geometry(problem);
  const Operand* bias = optional_input(problem, op::kBias);
  const Operand* residual = optional_input(problem, op::kResidual);
  const bool converts_bias = bias && bias->dtype != result.dtype;
  std::optional<CublasLt::Product> product = as_product(problem, gemm);
  if (!product || gemm.n % EpiloguePass::kWidth != 0 || (residual && residual->alignment < kVectorBytes) ||
      (bias && !converts_bias && bias->alignment < CublasLt::kBiasAlignment)) {
    return refuse("cuBLASLt needs matrices that are aligned to 16 bytes");
  }
  if (converts_bias && !bias->constant) return refuse("cuBLASLt needs the bias in the result's type");

  const op::Epilogue& epilogue = std::get<op::MatMul>(problem.op).epilogue;
  const EpilogueSplit split = split_epilogue(epilogue, residual, result);
  if (split.pass && gemm.k < kMinDepthForSecondPass) return refuse("cuBLASLt lacks this epilogue");
  product->scale = epilogue.scale;
  product->has_bias = bias != nullptr;
  product->activation = split.activation;
  product->allow_tf32 = a.dtype == DType::F32 && problem.precision == Precision::TF32;

  const CublasLt* library = context.cublaslt();
  if (!library) return refuse("cuBLASLt is turned off or not installed");
  const std::optional<CublasLt::Algorithm> algorithm = library->choose(*product);
  if (!algorithm) return refuse("cuBLASLt has no algorithm for this product");

  const std::string name =
      cat("cublaslt ", product->allow_tf32 ? "tf32" : name_of(a.dtype), split.pass ? " + epilogue" : "");
  Selection selection = accept(name, [library, split, product = *product, algorithm = *algorithm](
                                         CudaStream& stream, const Arguments& arguments) {
    const void* addend = optional_input(arguments, op::kResidual);
    const CublasLt::Addresses addresses{.a = arguments.inputs[op::kWeight].as(),
                                        .b = arguments.inputs[op::kData].as(),
                                        .c = split.adds_residual ? addend : nullptr,
                                        .bias = optional_input(arguments, op::kBias),
                                        .d = arguments.result.as(),
                                        .workspace = algorithm.workspace_bytes ? arguments.scratch.as() : nullptr};
    library->multiply(product, algorithm, addresses, stream.native());
    if (split.pass) split.pass->launch(stream, addresses.d, split.adds_residual ? nullptr : addend);
  });
  selection.kernel->scratch_bytes = algorithm->workspace_bytes;
  if (has_packed_weight(problem)) selection.kernel->packings.push_back(pack_matmul_weight(problem.inputs[op::kWeight]));
  if (converts_bias) selection.kernel->packings.push_back(pack_bias(*bias, result.dtype));
  return selection;
}

}  // namespace

void offer_cublaslt_matmul(const Context& context, const Problem& problem, Offers& offers) {
  const Operand& a = problem.inputs[op::kData];
  const double flops = 2.0 * static_cast<double>(problem.result.count()) * static_cast<double>(a.shape[-1]);
  if (!holds<op::MatMul>(problem.op) || (!is_half(a.dtype) && a.dtype != DType::F32) || flops < kMinFlops) return;
  const op::Epilogue& epilogue = std::get<op::MatMul>(problem.op).epilogue;
  const bool second_pass =
      split_epilogue(epilogue, optional_input(problem, op::kResidual), problem.result).pass.has_value();
  // From its times for float16 in long runs, where it draws less power than our kernels. With other types and on older
  // GPUs, it is further ahead of our kernels than this says.
  const double storing = static_cast<double>(problem.result.bytes()) / (second_pass ? 1200 : 6000);
  offers.push_back({5000 + flops / 850e3 + storing, [&] { return select_cublaslt_matmul(context, problem); }});
}

}  // namespace hotgraph::cuda
