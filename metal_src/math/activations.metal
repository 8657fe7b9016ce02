#pragma once

#include "common/functions.metal"
#include "math/ir_args.h"

// NaN passes through every activation.

inline float logistic(float x) { return 1.0f / (1.0f + precise::exp(-x)); }

inline float activated(float x, op::Activation activation, float low, float high) {
  switch (activation) {
    case op::Activation::None: break;
    case op::Activation::Relu: return x < 0.0f ? 0.0f : x;
    case op::Activation::Clamp: x = x < low ? low : x; return x > high ? high : x;
    case op::Activation::Gelu: return 0.5f * x * (1.0f + erf(0.70710678f * x));
    // (1 + tanh(u)) / 2 is the logistic function of 2u.
    case op::Activation::GeluTanh: return x * logistic(x * (1.59576912f + 0.0713548163f * x * x));
    case op::Activation::Silu: return x * logistic(x);
    case op::Activation::Sigmoid: return logistic(x);
    case op::Activation::Tanh: return precise::tanh(x);
    case op::Activation::HardSwish: return x * (x < -3.0f ? 0.0f : (x > 3.0f ? 1.0f : x * (1.0f / 6.0f) + 0.5f));
    case op::Activation::LeakyRelu: return x < 0.0f ? low * x : x;
  }
  return x;
}

inline float4 activated(float4 x, op::Activation activation, float low = 0.0f, float high = 0.0f) {
  if (activation == op::Activation::None) return x;
  UNROLL for (uint i = 0; i < 4; ++i) x[i] = activated(x[i], activation, low, high);
  return x;
}
