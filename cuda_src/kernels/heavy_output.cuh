#pragma once

#include "host/launch.h"
#include "kernels/epilogue.cuh"
#include "kernels/numbers.cuh"

namespace hotgraph::cuda {

/// Where the sums of a MatMul or Conv go, and the epilogue on the way there.
struct HeavyOutput {
  static HeavyOutput of(const Problem& problem, const op::Epilogue& epilogue) {
    const Operand* residual = optional_input(problem, op::kResidual);
    return {epilogue, problem.result.dtype, residual ? residual->dtype : problem.result.dtype};
  }

  HeavyOutput at(const Arguments& arguments) const {
    return {epilogue,
            result_type,
            residual_type,
            arguments.result.as(),
            optional_input<float>(arguments, op::kBias),
            optional_input(arguments, op::kResidual)};
  }

  /// Stores N neighbouring elements, of which the first has place `index` in the result and `channel` in the bias.
  template <class Number, int N>
  __device__ __forceinline__ void store(int64_t index, int64_t channel, Number (&sums)[N]) const {
    if constexpr (std::is_same_v<Number, float>) {
      float biases[N] = {}, residuals[N] = {};
      if (bias) load_floats(bias, DType::F32, channel, biases);
      if (residual) load_floats(residual, residual_type, index, residuals);
      apply_epilogue(sums, biases, residuals, epilogue);
    }
    store_numbers(result, result_type, index, sums);
  }

  op::Epilogue epilogue;
  DType result_type, residual_type;
  void* result = nullptr;
  const float* bias = nullptr;
  const void* residual = nullptr;
};

}  // namespace hotgraph::cuda
