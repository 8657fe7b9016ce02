#pragma once

#include "base/dtype.h"
#include "device/fast_divisor.h"

namespace hotgraph::cuda {

/// What the epilogue of a large tile does with the input op::kFactors. The columns come in multiples of kFactorColumns,
/// and the factors and the bias are aligned for pairs.
struct ColumnFactors {
  enum class Use : uint8_t {
    None,
    Gate,  ///< They multiply the sums and the bias, before the residual.
    Norm,  ///< They are the float32 gain, if any, of each row's RMSNorm, between the residual and the activation.
  };
  Use use = Use::None;
  DType dtype = DType::F32;
  /// Each `rows_each` rows have a gate of their own, `stride` elements after the last.
  FastDivisor rows_each{};
  int stride = 0;
  float epsilon = 0;
};

inline constexpr int kFactorColumns = 8;

}  // namespace hotgraph::cuda
