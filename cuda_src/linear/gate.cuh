#pragma once

#include "kernels/epilogue.cuh"

namespace hotgraph::cuda {

/// The gate of op::Linear, which is Silu or GeluTanh.
__device__ __forceinline__ float gated(op::Activation gate, float first, float second) {
  return (gate == op::Activation::Silu ? first * sigmoid(first) : gelu_tanh(first)) * second;
}

}  // namespace hotgraph::cuda
