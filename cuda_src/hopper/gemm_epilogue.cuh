#pragma once

// Takes a warp's sums to memory in pieces of 16 rows by 64 columns. Each piece passes through the warp's own shared
// memory, after which a lane has four neighbouring columns of every other row, and stores are coalesced. Few warps are
// there to hide latency, so each piece's operands are fetched a piece ahead.

#include "hopper/wgmma.cuh"
#include "kernels/epilogue.cuh"
#include "kernels/numbers.cuh"
#include "kernels/result_rows.cuh"
#include "tensor_core/instructions.cuh"

namespace hotgraph::cuda {

inline constexpr int kPieceRows = 16;
inline constexpr int kPieceColumns = 64;
inline constexpr int kPieceBytes = kPieceRows * kPieceColumns * sizeof(float);

template <int kDown, int kColumns, bool kScaled>
class PieceWriter {
  static constexpr int kAcross = kColumns / kPieceColumns;
  static constexpr int kPieces = kDown * kAcross;
  static constexpr int kLaneRows = kPieceRows / 2;
  using Values = float[4 * kLaneRows];

 public:
  using Sums = float[kDown][kColumns / 2];

  __device__ __forceinline__ PieceWriter(const HopperArguments& arguments, float* exchange, int first_row,
                                         int first_column)
      : a_(arguments), exchange_(exchange), first_row_(first_row), first_column_(first_column) {
    fetch(0);
    if (a_.residual == nullptr) return;
#pragma unroll 1
    for (int piece = 1; piece < kPieces; ++piece) {
      const uint32_t index = index_of(top(piece) + lane() / 2, left(piece) + lane() % 2 * 32);
      prefetch_to_l2(static_cast<const std::byte*>(a_.residual) + index * (a_.residual_type == DType::F32 ? 4L : 2L));
    }
  }

  /// The loop is not unrolled, so that there is one copy of the epilogue's code.
  __device__ __forceinline__ void write(const Sums& sums) {
#pragma unroll 1
    for (int piece = 0; piece < kPieces; ++piece) {
      __syncwarp();
#pragma unroll
      for (int i = 0; i < kPieces; ++i) {
        if (i == piece) publish(&sums[i / kAcross][i % kAcross * kPieceColumns / 2]);
      }
      __syncwarp();
      Values values;
      finish(values);
      if (piece + 1 < kPieces) fetch(piece + 1);
      store(piece, values);
    }
  }

 private:
  static __device__ __forceinline__ int lane() { return threadIdx.x % 32; }
  __device__ __forceinline__ int top(int piece) const { return first_row_ + piece / kAcross * kProductRows; }
  __device__ __forceinline__ int left(int piece) const { return first_column_ + piece % kAcross * kPieceColumns; }
  __device__ __forceinline__ int row_of(int piece, int i) const { return top(piece) + lane() / 16 + 2 * i; }
  __device__ __forceinline__ int column_of(int piece) const { return left(piece) + lane() % 16 * 4; }
  /// A place beyond the result stands for one within it, which can be read.
  __device__ __forceinline__ uint32_t index_of(int row, int column) const {
    return row_offset<uint32_t>(a_.result_rows, min(row, a_.m - 1)) +
           column_offset<uint32_t>(a_.result_rows, column < a_.n ? column : 0);
  }
  /// The swizzle spreads a fragment's rows over the banks.
  __device__ __forceinline__ float* eight(uint32_t row, uint32_t nth) const {
    return exchange_ + (nth % 4 ^ row % 4) * 8 + nth / 4 * 32 + row * kPieceColumns;
  }
  __device__ __forceinline__ Vector<float, 4>& own_four(int i) const {
    float* four = eight(lane() / 16 + i % 2 * 2, lane() % 16 / 2) + lane() % 2 * 4 + i / 2 * 4 * kPieceColumns;
    return *reinterpret_cast<Vector<float, 4>*>(four);
  }

  __device__ __forceinline__ void fetch(int piece) {
#pragma unroll
    for (int j = 0; j < 4; ++j) {
      const int column = min(column_of(piece) + j, a_.n - 1);
      bias_[j] = a_.bias != nullptr ? a_.bias[column] : 0;
      if constexpr (kScaled) column_scales_[j] = a_.column_scales[column];
    }
    if constexpr (kScaled) {
#pragma unroll
      for (int i = 0; i < 2; ++i) row_scales_[i] = a_.row_scales[min(top(piece) + lane() / 4 + 8 * i, a_.m - 1)];
    }
    if (a_.residual == nullptr) return;
    with_stored_type<float>(a_.residual_type, [&](auto dtype) {
#pragma unroll
      for (int i = 0; i < kLaneRows; ++i)
        residual_[i].load(a_.residual, dtype, index_of(row_of(piece, i), column_of(piece)));
    });
  }

  __device__ __forceinline__ void publish(const float* sums) const {
#pragma unroll
    for (int i = 0; i < kPieceColumns / 4; ++i) {
      const float scale = kScaled ? row_scales_[i % 2] : 1;
      float* pair = eight(lane() / 4, i / 2 % 4) + lane() % 4 * 2 + i / 8 * 32 + i % 2 * 8 * kPieceColumns;
      *reinterpret_cast<float2*>(pair) = {sums[2 * i] * scale, sums[2 * i + 1] * scale};
    }
  }

  __device__ __forceinline__ void finish(Values& values) const {
    const op::Epilogue& epilogue = a_.epilogue;
#pragma unroll
    for (int i = 0; i < kLaneRows; ++i) {
      const auto four = own_four(i);
#pragma unroll
      for (int j = 0; j < 4; ++j) {
        values[4 * i + j] =
            fmaf(four.values[j], kScaled ? epilogue.scale * column_scales_[j] : epilogue.scale, bias_[j]);
      }
    }
    if (a_.residual != nullptr && !epilogue.residual_last) add_residual(values);
    activate(values, epilogue);
    if (a_.residual != nullptr && epilogue.residual_last) add_residual(values);
  }

  __device__ __forceinline__ void add_residual(Values& values) const {
    with_stored_type<float>(a_.residual_type, [&](auto dtype) {
#pragma unroll
      for (int i = 0; i < kLaneRows; ++i) {
        float four[4];
        residual_[i].widen(dtype, four);
#pragma unroll
        for (int j = 0; j < 4; ++j) values[4 * i + j] += four[j];
      }
    });
  }

  __device__ __forceinline__ void store(int piece, const Values& values) const {
    if (!a_.vector_epilogue) return store_singly(piece, values);
    if (column_of(piece) >= a_.n) return;
    uint32_t places[kLaneRows];
#pragma unroll
    for (int i = 0; i < kLaneRows; ++i) places[i] = index_of(row_of(piece, i), column_of(piece));
    with_stored_type<float>(a_.result_type, [&](auto dtype) {
#pragma unroll
      for (int i = 0; i < kLaneRows; ++i) {
        const float four[4] = {values[4 * i], values[4 * i + 1], values[4 * i + 2], values[4 * i + 3]};
        if (row_of(piece, i) < a_.m) store_floats(a_.result, dtype, places[i], four);
      }
    });
  }

  __device__ __forceinline__ void store_singly(int piece, const Values& values) const {
#pragma unroll
    for (int i = 0; i < kLaneRows; ++i)
      own_four(i) = {{values[4 * i], values[4 * i + 1], values[4 * i + 2], values[4 * i + 3]}};
    __syncwarp();
    const int row = lane() / 2;
    const int columns = top(piece) + row < a_.m ? min(kPieceColumns, a_.n - left(piece)) : 0;
#pragma unroll 1
    for (int column = lane() % 2; column < columns; column += 2) {
      store_float(a_.result, a_.result_type, index_of(top(piece) + row, left(piece) + column),
                  eight(row, column / 8)[column % 8]);
    }
  }

  const HopperArguments& a_;
  float* exchange_;
  int first_row_, first_column_;
  float bias_[4], column_scales_[4], row_scales_[2];
  FourFloats residual_[kLaneRows];
};

}  // namespace hotgraph::cuda
