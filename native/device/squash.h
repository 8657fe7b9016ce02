#pragma once

#include <cmath>

#include "ir/recurrence.h"

#ifdef __CUDACC__
#define HOTGRAPH_ON_EVERY_DEVICE __host__ __device__
#else
#define HOTGRAPH_ON_EVERY_DEVICE
#endif

namespace hotgraph {

/// The definition of op::Squash. Each kind passes NaN on.
template <class T>
HOTGRAPH_ON_EVERY_DEVICE T squash(const op::Squash& function, T x) {
  using Kind = op::Squash::Kind;
  const T alpha = function.alpha;
  const T line = alpha * x + function.beta;
  switch (function.kind) {
    case Kind::Sigmoid: return 1 / (1 + std::exp(-x));
    case Kind::Tanh: return std::tanh(x);
    case Kind::Relu: return x < 0 ? 0 : x;
    case Kind::Affine: return line;
    case Kind::LeakyRelu: return x < 0 ? alpha * x : x;
    case Kind::ThresholdedRelu: return x <= alpha ? 0 : x;
    case Kind::ScaledTanh: return alpha * std::tanh(function.beta * x);
    case Kind::HardSigmoid: return line < 0 ? 0 : line > 1 ? 1 : line;
    case Kind::Elu: return x < 0 ? alpha * std::expm1(x) : x;
    case Kind::Softsign: return x / (1 + std::abs(x));
    case Kind::Softplus: break;
  }
  return (x > 0 ? x : 0) + std::log1p(std::exp(-std::abs(x)));
}

/// x within [-limit, limit], unless the limit is 0.
template <class T>
HOTGRAPH_ON_EVERY_DEVICE T clipped(T x, T limit) {
  return limit == 0 ? x : x < -limit ? -limit : x > limit ? limit : x;
}

/// How many gates multiply the hidden state itself. A Gru's last one may have to wait for the reset gate.
constexpr int early_gates(const op::Recurrence& layer) {
  return layer.kind == op::Recurrence::Kind::Gru && !layer.linear_before_reset ? 2 : layer.gates();
}

}  // namespace hotgraph
