#pragma once

#include "ir/ops.h"

// The activations of op::Epilogue from the hardware's exponential and reciprocal, accurate to about 1e-6 but for
// activate_for_halves(). NaN passes through all of them.

namespace hotgraph::cuda {

__device__ __forceinline__ float power_of_two(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

__device__ __forceinline__ float sigmoid(float x) {
  float result = 1.0F + power_of_two(-1.44269504F * x);
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(result));
  return result;
}

/// The polynomial is a fit to the logarithm of the normal distribution's tail, for the least error in the result.
__device__ __forceinline__ float gelu(float x) {
  const float t = fabsf(x);
  const float high = -0.0523881912F + t * (0.00730075408F - t * 0.000502885145F);
  const float tail = power_of_two(-1.0F + t * (-1.15107024F + t * (-0.45936811F + t * high)));
  return x * (x > 0 ? 1.0F - tail : tail);
}

/// (1 + tanh(u)) / 2 is sigmoid(2u).
__device__ __forceinline__ float gelu_tanh(float x) {
  return x * sigmoid(x * fmaf(0.0713548163F, x * x, 1.5957691216F));
}

template <int N, class Function>
__device__ __forceinline__ void transform(float (&values)[N], Function function) {
#pragma unroll
  for (int i = 0; i < N; ++i) values[i] = function(values[i]);
}

template <int N>
__device__ __forceinline__ void activate(float (&values)[N], const op::Epilogue& epilogue) {
  using enum op::Activation;
  switch (epilogue.activation) {
    case None: return;
    case Relu: return transform(values, [](float x) { return x < 0 ? 0.0F : x; });
    case Clamp:
      return transform(values, [low = epilogue.low, high = epilogue.high](float x) {
        const float raised = x < low ? low : x;
        return raised > high ? high : raised;
      });
    case Gelu: return transform(values, [](float x) { return gelu(x); });
    case GeluTanh: return transform(values, [](float x) { return gelu_tanh(x); });
    case Silu: return transform(values, [](float x) { return x * sigmoid(x); });
    case Sigmoid: return transform(values, [](float x) { return sigmoid(x); });
    case Tanh: return transform(values, [](float x) { return tanhf(x); });
    case HardSwish: return transform(values, [](float x) { return x * __saturatef(fmaf(x, 1.0F / 6, 0.5F)); });
    case LeakyRelu: return transform(values, [slope = epilogue.low](float x) { return x < 0 ? slope * x : x; });
  }
}

/// With the hardware's tanh, which takes half as long. Its error is absolute, so it shows only in the negative tail,
/// where an H100 adds under 1e-4 to the rounding of a 16-bit result.
template <int N>
__device__ __forceinline__ void activate_for_halves(float (&values)[N], const op::Epilogue& epilogue) {
  const auto times_sigmoid = [](float x, float half_of_argument) {
    asm("tanh.approx.f32 %0, %0;" : "+f"(half_of_argument));
    return fmaf(0.5F * x, half_of_argument, 0.5F * x);
  };
  if (epilogue.activation == op::Activation::Silu) {
    transform(values, [&](float x) { return times_sigmoid(x, 0.5F * x); });
  } else if (epilogue.activation == op::Activation::GeluTanh) {
    transform(values, [&](float x) { return times_sigmoid(x, x * fmaf(0.0356774081F, x * x, 0.7978845608F)); });
  } else {
    activate(values, epilogue);
  }
}

/// Turns sums into results. An absent bias or residual is given as zeros.
template <int N>
__device__ __forceinline__ void apply_epilogue(float (&values)[N], const float (&bias)[N], const float (&residual)[N],
                                               const op::Epilogue& epilogue) {
#pragma unroll
  for (int i = 0; i < N; ++i) {
    values[i] = fmaf(values[i], epilogue.scale, bias[i]);
    if (!epilogue.residual_last) values[i] += residual[i];
  }
  activate(values, epilogue);
#pragma unroll
  for (int i = 0; i < N; ++i) {
    if (epilogue.residual_last) values[i] += residual[i];
  }
}

}  // namespace hotgraph::cuda
