#pragma once

#include <cstdint>

#include "base/shape.h"

// What the heavy ops of ir/ops.h and ir/quantized.h share.

namespace hotgraph::op {

enum class Activation : uint8_t { None, Relu, Clamp, Gelu, GeluTanh, Silu, Sigmoid, Tanh, HardSwish, LeakyRelu };

/// y = activation(scale * sum + bias + residual), or with `residual_last`, activation(scale * sum + bias) + residual.
/// The bias has one value for each column or channel. The residual has the result's shape and strides.
/// Only floats up to float32 have an epilogue.
struct Epilogue {
  float scale = 1;
  Activation activation = Activation::None;
  float low = 0, high = 0;  ///< Clamp's bounds. LeakyRelu's slope is `low`.
  bool residual_last = false;
};

/// Where MatMul and Conv have their inputs, and where a combined op has its gate or its gain.
enum HeavyInput : uint8_t { kData, kWeight, kBias, kResidual, kFactors };

/// A window that slides over one to three spatial axes.
struct Window {
  Dims size, strides, dilations, pad_before, pad_after;
};

}  // namespace hotgraph::op
