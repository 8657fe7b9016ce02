#pragma once

#include <array>
#include <cstdint>

// The op of recurrent layers, under the conventions of ir/ops.h.

namespace hotgraph::op {

/// A function that a recurrent cell applies. The kinds and their parameters are ONNX's.
struct Squash {
  enum class Kind : uint8_t {
    Sigmoid,
    Tanh,
    Relu,
    Affine,
    LeakyRelu,
    ThresholdedRelu,
    ScaledTanh,
    HardSigmoid,
    Elu,
    Softsign,
    Softplus
  };
  Kind kind = Kind::Sigmoid;
  float alpha = 0, beta = 0;
};

/// (x [T, B, G * H], weights [G * H, H], hidden? [B, H], cell? [B, H], bias? [H], peepholes? [3 * H], int64 lengths?
/// [B]) runs one direction of a recurrent layer, by ONNX's equations and with its order of the G gates. x is the
/// projected input with the biases, but for the one that a Gru with `linear_before_reset` adds to its last product. An
/// absent state is zeros.
///
/// The result [T + S, B, H] holds the hidden state of each step, then the last hidden state, and for an Lstm the last
/// cell state. Sequence b has lengths[b] steps, from 0 to T. Its later steps give zeros, and with no steps so do its
/// last states. Kernels see dense tensors, with the floats all float32 or all float64.
struct Recurrence {
  enum class Kind : uint8_t { Plain, Gru, Lstm };
  enum Input : uint8_t { kProjected, kWeights, kHidden, kCell, kBias, kPeepholes, kLengths };

  Kind kind = Kind::Plain;
  bool reverse = false;
  bool linear_before_reset = false;
  bool input_forget = false;
  float clip = 0;  ///< Bounds the argument of each gate's function, unless it is 0.
  std::array<Squash, 3> functions{};

  constexpr int gates() const { return kind == Kind::Lstm ? 4 : kind == Kind::Gru ? 3 : 1; }
  constexpr int states() const { return kind == Kind::Lstm ? 2 : 1; }
};

}  // namespace hotgraph::op
