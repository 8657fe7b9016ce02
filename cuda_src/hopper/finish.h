#pragma once

#include <array>

#include "hopper/column_factors.h"
#include "ir/ops.h"

namespace hotgraph::cuda {

/// What the epilogue of Hopper's GEMM branches on. A warp has little to hide a branch behind, and they measured a third
/// of its time, so the usual finishes have code without them.
struct Finish {
  DType result_type;
  op::Activation activation = op::Activation::None;
  bool has_residual = false;
  DType residual_type = DType::F32;
  bool residual_last = false;
  ColumnFactors::Use use = ColumnFactors::Use::None;
  DType factor_type = DType::F32;
  /// The columns come in whole pieces, which TMA can take, and their vectors are aligned for pairs.
  bool regular = true;

  bool operator==(const Finish&) const = default;
};

/// For kernels whose operands, unless they are FP8, have the type `half`.
template <bool kFactored>
constexpr auto usual_finishes(DType half) {
  using enum op::Activation;
  const auto plain = [](DType type, op::Activation activation) { return Finish{type, activation}; };
  const auto adding = [](DType type, op::Activation activation) { return Finish{type, activation, true, type}; };
  const auto with = [](Finish finish, ColumnFactors::Use use, DType type) {
    finish.use = use;
    finish.factor_type = type;
    return finish;
  };
  if constexpr (kFactored) {
    constexpr auto kGate = ColumnFactors::Use::Gate, kNorm = ColumnFactors::Use::Norm;
    return std::array{with(adding(DType::F32, None), kGate, DType::F32), with(adding(half, None), kGate, half),
                      with(plain(half, Silu), kNorm, DType::F32), with(adding(half, Silu), kNorm, DType::F32)};
  } else {
    return std::array{plain(half, None),     adding(half, None), adding(DType::F32, None),
                      plain(half, Gelu),     plain(half, Relu),  adding(half, Relu),
                      plain(half, GeluTanh), plain(half, Silu),  plain(DType::F32, None)};
  }
}

}  // namespace hotgraph::cuda
