#pragma once

// ColumnFactors on sums in wgmma's layout: of each eight columns, a lane has two in each of two rows, and four
// neighbouring lanes have all of those rows. The factors come from L1 as they are needed, so they take no lasting
// registers.

#include "hopper/gemm.h"
#include "hopper/pipeline.cuh"
#include "kernels/numbers.cuh"
#include "kernels/warp.cuh"

namespace hotgraph::cuda {

using PieceValues = float[kPieceRows * kPieceColumns / 32];
using ByRow = float[2];

class Factors {
 public:
  __device__ __forceinline__ Factors(const HopperArguments& arguments, const Finish& finish)
      : a_(arguments), finish_(finish) {}

  __device__ __forceinline__ bool gate() const { return finish_.use == ColumnFactors::Use::Gate; }
  __device__ __forceinline__ bool norm() const { return finish_.use == ColumnFactors::Use::Norm; }

  __device__ __forceinline__ void prefetch_gate(int top, int left) const {
    const int index = gate_start(top) + min(left + lane_index() * kFactorColumns, a_.n - 1);
    prefetch_line(a_.factors, finish_.factor_type, index);
  }

  __device__ __forceinline__ void apply_gate(PieceValues& values, int top, int left) const {
    with_stored_type<float>(finish_.factor_type, [&](auto dtype) {
#pragma unroll
      for (int row = 0; row < 2; ++row) {
        const int start = gate_start(top + lane_index() / 4 + 8 * row);
#pragma unroll
        for (int group = 0; group < kGroups; ++group) {
          float pair[2];
          load_floats(a_.factors, dtype, start + own_column(left, group), pair);
          values[4 * group + 2 * row] *= pair[0];
          values[4 * group + 2 * row + 1] *= pair[1];
        }
      }
    });
  }

  /// What normalizes the lane's rows, from all their columns. With kRaw, those still lack the scale and the bias.
  template <bool kRaw, int N>
  __device__ __forceinline__ void find_scales(const float (&values)[N], ByRow& scales) const {
    scales[0] = scales[1] = 0;
#pragma unroll
    for (int group = 0; group < N / 4; ++group) {
      const int left = group / kGroups * kPieceColumns;
      float bias[2] = {};
      if (kRaw && a_.bias != nullptr) load_floats(a_.bias, DType::F32, own_column(left, group % kGroups), bias);
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const float x = kRaw ? fmaf(values[4 * group + i], a_.scale, bias[i % 2]) : values[4 * group + i];
        // The sums of columns beyond n are arbitrary bits.
        if ((finish_.regular ? left : group * kFactorColumns) < a_.n) scales[i / 2] = fmaf(x, x, scales[i / 2]);
      }
    }
    const float share = __fdividef(1.0F, static_cast<float>(a_.n));
#pragma unroll
    for (float& scale : scales) scale = rsqrtf(fmaf(warp_sum(scale, 4), share, a_.norm_epsilon));
  }

  __device__ __forceinline__ void apply_norm(PieceValues& values, int left, const ByRow& scales) const {
#pragma unroll
    for (int group = 0; group < kGroups; ++group) {
      float gain[2] = {1, 1};
      if (a_.factors != nullptr) load_floats(a_.factors, DType::F32, own_column(left, group), gain);
#pragma unroll
      for (int i = 0; i < 4; ++i) values[4 * group + i] *= scales[i / 2] * gain[i % 2];
    }
  }

 private:
  static constexpr int kGroups = kPieceColumns / kFactorColumns;

  __device__ __forceinline__ int gate_start(int row) const {
    return static_cast<int>(divide(min(row, a_.m - 1), a_.gate_rows)) * a_.gate_stride;
  }
  __device__ __forceinline__ int own_column(int left, int group) const {
    const int own = lane_index() % 4 * 2;
    if (finish_.regular) return min(left, a_.n - kPieceColumns) + own + group * kFactorColumns;
    return min(left + group * kFactorColumns, a_.n - kFactorColumns) + own;
  }

  const HopperArguments& a_;
  const Finish& finish_;
};

}  // namespace hotgraph::cuda
