#pragma once

// Takes a warp's sums to memory in pieces of 16 rows by 64 columns, which stay in wgmma's layout. Each piece has a slot
// in the warp's own shared memory. TMA brings the residual there during the main loop, the result replaces it, and TMA
// stores that during the next tile's. With fewer slots than pieces, this takes several rounds.

#include "hopper/gemm_factors.cuh"
#include "hopper/pipeline.cuh"
#include "hopper/wgmma.cuh"
#include "kernels/epilogue.cuh"
#include "kernels/result_rows.cuh"

namespace hotgraph::cuda {

/// A piece as TMA lays it out: one box of swizzled rows for 16-bit floats, and two for float32.
class Slot {
 public:
  static constexpr int kBoxBytes = kPieceRows * kSwizzleBytes;

  __device__ __forceinline__ explicit Slot(std::byte* data) : data_(data) {}

  /// visit(address, first column) for each box.
  template <class Visit>
  __device__ __forceinline__ void for_each_box(DType dtype, Visit visit) const {
    visit(shared_address(data_), 0);
    if (dtype == DType::F32) visit(shared_address(data_) + kBoxBytes, kPieceColumns / 2);
  }

  __device__ __forceinline__ void add_to(PieceValues& values, DType dtype) const {
    if (dtype == DType::F16) return add_halves<DType::F16>(values);
    if (dtype == DType::BF16) return add_halves<DType::BF16>(values);
#pragma unroll
    for (int i = 0; i < kPairs; ++i) {
      const float2 pair = own_pair(i);
      values[2 * i] += pair.x;
      values[2 * i + 1] += pair.y;
    }
  }

  __device__ __forceinline__ void put(const PieceValues& values, DType dtype) const {
    if (dtype == DType::F16) return put_halves<DType::F16>(values);
    if (dtype == DType::BF16) return put_halves<DType::BF16>(values);
#pragma unroll
    for (int i = 0; i < kPairs; ++i) own_pair(i) = {values[2 * i], values[2 * i + 1]};
  }

  __device__ __forceinline__ float& element(int row, int column) const {
    return *reinterpret_cast<float*>(data_ + column / 32 * kBoxBytes + swizzled_chunk(row, column % 32 / 4) +
                                     column % 4 * 4);
  }

 private:
  static constexpr int kPairs = kPieceRows * kPieceColumns / 64;

  __device__ __forceinline__ float2& own_pair(int i) const {
    const int within = swizzled_chunk(lane_index() / 4, i / 2 % 4 * 2 + lane_index() % 4 / 2) + lane_index() % 2 * 8;
    return *reinterpret_cast<float2*>(data_ + i / 8 * kBoxBytes + i % 2 * 8 * kSwizzleBytes + within);
  }
  /// Of the four matrices that hold pairs 4i to 4i + 3.
  __device__ __forceinline__ uint32_t matrix_row(int i) const {
    return shared_address(data_) + swizzled_chunk(lane_index() % 16, 2 * i + lane_index() / 16);
  }

  template <DType kType>
  __device__ __forceinline__ void add_halves(PieceValues& values) const {
#pragma unroll
    for (int i = 0; i < kPairs / 4; ++i) {
      uint32_t words[4];
      load_matrices(words, matrix_row(i));
#pragma unroll
      for (int j = 0; j < 4; ++j) {
        const float2 pair = widen_pair(words[j], kType);
        values[8 * i + 2 * j] += pair.x;
        values[8 * i + 2 * j + 1] += pair.y;
      }
    }
  }

  template <DType kType>
  __device__ __forceinline__ void put_halves(const PieceValues& values) const {
#pragma unroll
    for (int i = 0; i < kPairs / 4; ++i) {
      const auto word = [&](int j) { return narrow_pair(values[8 * i + 2 * j], values[8 * i + 2 * j + 1], kType); };
      store_matrices(matrix_row(i), {word(0), word(1), word(2), word(3)});
    }
  }

  std::byte* data_;
};

/// ColumnFactors have kernels of their own, since even skipping their code measured 2% on other products.
template <int kDown, int kColumns, Element kElement, bool kFactored>
class PieceWriter {
  static constexpr int kAcross = kColumns / kPieceColumns;
  static constexpr int kPieces = kDown * kAcross;
  static constexpr int kLaneColumns = kPieceColumns / 4;
  static constexpr bool kScaled = kElement == Element::FP8;
  static constexpr bool kNorms = kFactored && !kScaled;
  using ByColumn = float[kLaneColumns];

 public:
  using Sums = float[kDown][kColumns / 2];

  __device__ __forceinline__ PieceWriter(const HopperArguments& arguments, std::byte* staging, Barrier arrival)
      : a_(arguments), staging_(staging), arrival_(arrival) {}

  __device__ __forceinline__ void begin_tile(int first_row, int first_column) {
    first_row_ = first_row;
    first_column_ = first_column;
    fetch_vectors(a_.finish, 0);
    if (const Factors factors(a_, a_.finish); kFactored && factors.gate())
      factors.prefetch_gate(first_row, first_column);
  }

  /// With factors, the first round also brings the residual of the later ones to L2.
  __device__ __forceinline__ void begin_round() const {
    begin_round(a_.finish, 0);
    if (!kFactored || !a_.finish.has_residual || singly(a_.finish)) return;
    if (lane_index() == 0) {
#pragma unroll 1
      for (int piece = a_.slots; piece < kPieces; ++piece) {
        for_each_box(piece, slot(0), a_.finish.residual_type,
                     [&](uint32_t, auto... coordinates) { prefetch_box(a_.residual_map, coordinates...); });
      }
    }
    __syncwarp();
  }

  /// Without begin_round(), a residual is whatever the slot holds.
  template <size_t kNth = 0>
  __device__ __forceinline__ void write(const Sums& sums, bool began_round = true) {
    if constexpr (kNth < usual_finishes<kFactored>(DType::F16).size()) {
      constexpr Finish kFinish = usual_finishes<kFactored>(half_of(kElement))[kNth];
      if ((kNorms || kFinish.use != ColumnFactors::Use::Norm) && a_.usual_finish == kNth) {
        return write_pieces(kFinish, sums, began_round);
      }
      write<kNth + 1>(sums, began_round);
    } else {
      Finish any = a_.finish;
      any.regular = false;
      write_pieces(any, sums, began_round);
    }
  }

 private:
  __device__ __forceinline__ bool singly(const Finish& finish) const {
    return !finish.regular && a_.storing == Storing::Singly;
  }
  __device__ __forceinline__ int top(int piece) const { return first_row_ + piece % kDown * kProductRows; }
  __device__ __forceinline__ int left(int piece) const { return first_column_ + piece / kDown * kPieceColumns; }
  __device__ __forceinline__ Slot slot(int nth) const { return Slot(staging_ + nth * a_.slot_bytes); }

  /// Waits until the slots are free, and sends for the residual of the pieces from `first` on.
  __device__ __forceinline__ void begin_round(const Finish& finish, int first) const {
    if (lane_index() == 0) {
      await_stores();
      if (finish.has_residual && !singly(finish)) {
        const int count = min(a_.slots, kPieces - first);
        arrival_.arrive_expecting(count * Slot::kBoxBytes * (finish.residual_type == DType::F32 ? 2 : 1));
#pragma unroll 1
        for (int i = 0; i < count; ++i) {
          for_each_box(first + i, slot(i), finish.residual_type, [&](uint32_t box, auto... coordinates) {
            BoxCopy{box, &a_.residual_map, arrival_}.box(coordinates...);
          });
        }
      }
    }
    __syncwarp();
  }

  /// Has TMA store the pieces from `first` to `last`. They share a fence, which takes about as long as a piece.
  __device__ __forceinline__ void end_round(const Finish& finish, int first, int last) const {
    publish_to_tma();
    if (lane_index() == 0) {
#pragma unroll 1
      for (int piece = first; piece <= last; ++piece) {
        for_each_box(piece, slot(piece - first), finish.result_type,
                     [&](uint32_t box, auto... coordinates) { store_box(a_.result_map, box, coordinates...); });
      }
      commit_stores();
    }
    __syncwarp();
  }

  /// The loop is not unrolled, so that each finish has one copy of its code.
  __device__ __forceinline__ void write_pieces(const Finish finish, const Sums& sums, bool began_round) {
    const Factors factors(a_, finish);
    const DType held = singly(finish) ? DType::F32 : finish.residual_type;
    const op::Epilogue epilogue{.activation = finish.activation, .low = a_.low, .high = a_.high};
    ByRow norm_scales[kDown] = {};
    if (kNorms && kAcross > 1 && factors.norm()) {
#pragma unroll
      for (int i = 0; i < kDown; ++i) factors.template find_scales<true>(sums[i], norm_scales[i]);
    }
#pragma unroll 1
    for (int piece = 0, nth = 0; piece < kPieces; ++piece, nth = nth + 1 == a_.slots ? 0 : nth + 1) {
      const bool next_round = piece > 0 && nth == 0;
      if (next_round && finish.has_residual) {
        if (a_.storing != Storing::Boxes) publish_to_tma();
        begin_round(finish, piece);
      }
      PieceValues values;
#pragma unroll
      for (int i = 0; i < kPieces; ++i) {
        if (i == piece) add_bias(&sums[i % kDown][i / kDown * kPieceColumns / 2], values);
      }
      if (piece + 1 < kPieces && (kScaled || (kAcross > 1 && (piece + 1) % kDown == 0)))
        fetch_vectors(finish, piece + 1);
      if (kFactored && factors.gate()) factors.apply_gate(values, top(piece), left(piece));
      if (finish.has_residual && began_round) await_residual(finish, piece, nth);
      if (finish.has_residual && !finish.residual_last) slot(nth).add_to(values, held);
      if (kNorms && factors.norm()) normalize(factors, piece, values, norm_scales);
      if (finish.regular && is_half(finish.result_type)) {
        activate_for_halves(values, epilogue);
      } else {
        activate(values, epilogue);
      }
      if (finish.has_residual && finish.residual_last) slot(nth).add_to(values, held);
      if (next_round && !finish.has_residual) await_stores();
      __syncwarp();
      store(finish, piece, nth, values);
    }
  }

  /// visit(address, coordinates...) for each box of a piece.
  template <class Visit>
  __device__ __forceinline__ void for_each_box(int piece, Slot slot, DType dtype, Visit visit) const {
    uint32_t line = top(piece), run = left(piece);
    const int row = peel(line, a_.result_rows.width);
    const int column = peel(run, a_.result_rows.run);
    slot.for_each_box(dtype, [&](uint32_t box, int first) {
      visit(box, column + first, static_cast<int>(run), row, static_cast<int>(line));
    });
  }

  __device__ __forceinline__ void fetch_columns(const Finish& finish, const float* vector, int piece,
                                                ByColumn& own) const {
    const int first = (finish.regular ? min(left(piece), a_.n - kPieceColumns) : left(piece)) + lane_index() % 4 * 2;
    if (finish.regular ||
        (left(piece) + kPieceColumns <= a_.n && reinterpret_cast<uintptr_t>(vector) % sizeof(float2) == 0)) {
#pragma unroll
      for (int j = 0; j < kLaneColumns; j += 2) {
        const float2 pair = *reinterpret_cast<const float2*>(vector + first + 4 * j);
        own[j] = pair.x;
        own[j + 1] = pair.y;
      }
    } else {
#pragma unroll
      for (int j = 0; j < kLaneColumns; ++j) own[j] = vector[min(first + j / 2 * 8 + j % 2, a_.n - 1)];
    }
  }

  __device__ __forceinline__ void fetch_vectors(const Finish& finish, int piece) {
    if (a_.bias != nullptr) fetch_columns(finish, a_.bias, piece, bias_);
    if constexpr (kScaled) {
      fetch_columns(finish, a_.column_scales, piece, column_scales_);
#pragma unroll
      for (int i = 0; i < 2; ++i) row_scales_[i] = a_.row_scales[min(top(piece) + lane_index() / 4 + 8 * i, a_.m - 1)];
    }
  }

  __device__ __forceinline__ void add_bias(const float* sums, PieceValues& values) const {
#pragma unroll
    for (int i = 0; i < 2 * kLaneColumns; ++i) {
      const int j = i / 4 * 2 + i % 2;
      const float scale = kScaled ? a_.scale * row_scales_[i / 2 % 2] * column_scales_[j] : a_.scale;
      values[i] = fmaf(sums[i], scale, bias_[j]);
    }
  }

  /// A piece that holds whole rows finds its own scales, which may then include a residual.
  __device__ __forceinline__ void normalize(const Factors& factors, int piece, PieceValues& values,
                                            const ByRow (&found)[kDown]) const {
    ByRow scales;
    if constexpr (kAcross == 1) {
      factors.template find_scales<false>(values, scales);
    } else {
      static_assert(kDown <= 2);
#pragma unroll
      for (int i = 0; i < 2; ++i) scales[i] = piece % kDown == 0 ? found[0][i] : found[kDown - 1][i];
    }
    factors.apply_norm(values, left(piece), scales);
  }

  __device__ __forceinline__ void await_residual(const Finish& finish, int piece, int nth) {
    if (singly(finish)) {
      for_each_element(piece, slot(nth), [&](float& value, uint32_t index) {
        value = load_float(a_.residual, finish.residual_type, index);
      });
      __syncwarp();
    } else if (nth == 0) {
      arrival_.await(rounds_++);
    }
  }

  __device__ __forceinline__ void store(const Finish& finish, int piece, int nth, const PieceValues& values) const {
    slot(nth).put(values, singly(finish) ? DType::F32 : finish.result_type);
    if (a_.storing == Storing::Boxes) {
      if (nth + 1 == a_.slots || piece + 1 == kPieces) end_round(finish, piece - nth, piece);
      return;
    }
    __syncwarp();
    if (!singly(finish)) return store_chunks(piece, slot(nth), finish.result_type);
    for_each_element(piece, slot(nth),
                     [&](float value, uint32_t index) { store_float(a_.result, finish.result_type, index, value); });
  }

  __device__ __forceinline__ void store_chunks(int piece, Slot slot, DType dtype) const {
    const int size = dtype == DType::F32 ? 4 : 2;
    slot.for_each_box(dtype, [&](uint32_t box, int first) {
      const int column = left(piece) + first + lane_index() % 8 * (size == 4 ? 4 : 8);
      std::byte* start = static_cast<std::byte*>(a_.result) + column * size;
#pragma unroll
      for (int i = 0; i < kPieceRows / 4; ++i) {
        const int row = 4 * i + lane_index() / 8;
        const uint4 bits = load_chunk(box + swizzled_chunk(row, lane_index() % 8));
        if (top(piece) + row < a_.m && column < a_.n) {
          *reinterpret_cast<uint4*>(start + static_cast<uint32_t>((top(piece) + row) * a_.n) * size) = bits;
        }
      }
    });
  }

  /// visit(element of the slot, its index in the result). Neighbouring lanes take neighbouring columns, unless there
  /// are only a few.
  template <class Visit>
  __device__ __forceinline__ void for_each_element(int piece, Slot slot, Visit visit) const {
    const int columns = min(kPieceColumns, a_.n - left(piece));
    uint32_t line = top(piece);
    const int left_in_line = a_.line_rows - static_cast<int>(peel(line, a_.result_rows.width));
    const int rows = min(min(kPieceRows, left_in_line), a_.m - top(piece));
    const int shift = columns <= 4 ? 2 : 5;
#pragma unroll 1
    for (int column = lane_index() & ((1 << shift) - 1); column < columns; column += 32) {
      const auto start = column_offset<uint32_t>(a_.result_rows, left(piece) + column);
#pragma unroll 2
      for (int row = lane_index() >> shift; row < rows; row += 32 >> shift) {
        visit(slot.element(row, column), start + row_offset<uint32_t>(a_.result_rows, top(piece) + row));
      }
    }
  }

  const HopperArguments& a_;
  std::byte* staging_;
  Barrier arrival_;
  uint32_t rounds_ = 0;
  int first_row_ = 0, first_column_ = 0;
  ByColumn bias_ = {}, column_scales_;
  float row_scales_[2];
};

}  // namespace hotgraph::cuda
