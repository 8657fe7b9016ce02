#pragma once

#include "cpu/simd/bytes.h"
#include "cpu/simd/functions.h"
#include "cpu/simd/integer.h"

// The way from a register tile of exact sums to the result of an IntegerProduct.

namespace hotgraph::cpu::HOTGRAPH_ISA {

inline constexpr int64_t kPanelColumns = kTileVectors * kLanes;

/// NaN gives the lower bound.
HOTGRAPH_INLINE Vec bounded(Vec x, const Rounding& rounding) {
  return at_most(at_least(splat(rounding.low), x), splat(rounding.high));
}

/// Calls visit.operator()<vectors>() with as few as cover the columns, which are at most a panel's.
template <int kVectors = kTileVectors, class Visit>
HOTGRAPH_INLINE void with_vectors_for(int64_t columns, Visit visit) {
  if constexpr (kVectors > 1) {
    if (columns <= kVectors / 2 * kLanes) return with_vectors_for<kVectors / 2>(columns, visit);
  }
  visit.template operator()<kVectors>();
}

/// All that a few vectors of columns need of an IntegerOutput.
template <int kVectors>
struct OutputColumns {
  HOTGRAPH_INLINE OutputColumns(const IntegerOutput& whole, int64_t first, int64_t count)
      : output(whole), column(first), columns(lesser(count, kVectors * kLanes)) {
    for (int v = 0; v < kVectors; ++v) {
      offset[v] = bits_of(part_of(reinterpret_cast<const float*>(output.offset), v));
      scale[v] = part_of(output.scale, v) * output.factor;
      bias[v] = part_of(output.bias, v);
    }
  }

  /// Stores the first `rows` rows of sums, which include the offset.
  template <int kRows>
  HOTGRAPH_INLINE void store_tile(const Bits (&sums)[kRows][kVectors], int64_t first_row, int64_t rows) const {
    const int64_t stride = output.stride, corner = first_row * stride + column;
    if (output.rounds && columns == kVectors * kLanes) {
      const Rounding rounding = output.rounding;
      uint8_t* to = static_cast<uint8_t*>(output.data) + corner;
      const auto value = [&](Bits sum, int v) { return bounded(real(sum, v), rounding); };
      if constexpr (kRows % 2 == 0 && kVectors == 2) {
        if (rows == kRows) {
          HOTGRAPH_UNROLL
          for (int row = 0; row < kRows; row += 2, to += 2 * stride) {
            const Bits *upper = sums[row], *lower = sums[row + 1];
            store_codes(to, to + stride,
                        {value(upper[0], 0), value(upper[1], 1), value(lower[0], 0), value(lower[1], 1)},
                        rounding.zero);
          }
          return;
        }
      }
      for_each_sum(sums, rows, [&](Bits sum, int row, int v) {
        store_bytes(to + row * stride + v * kLanes, to_codes(value(sum, v), rounding.zero), kLanes);
      });
    } else if (output.scale && columns == kVectors * kLanes) {
      float* to = static_cast<float*>(output.data) + corner;
      for_each_sum(sums, rows, [&](Bits sum, int row, int v) { store(to + row * stride + v * kLanes, real(sum, v)); });
    } else if (columns == kVectors * kLanes) {
      float* to = static_cast<float*>(output.data) + corner;
      for_each_sum(sums, rows,
                   [&](Bits sum, int row, int v) { store(to + row * stride + v * kLanes, from_bits(sum)); });
    } else {
      Bits spilled[kRows * kVectors];
      for_each_sum(sums, kRows, [&](Bits sum, int row, int v) { spilled[row * kVectors + v] = sum; });
      store_any(spilled, corner, rows);
    }
  }

  IntegerOutput output;
  int64_t column, columns;
  Bits offset[kVectors];
  Vec scale[kVectors], bias[kVectors];

 private:
  HOTGRAPH_INLINE Vec part_of(const float* vector, int v) const {
    const int64_t lanes = lesser(columns - v * kLanes, kLanes);
    return vector && lanes > 0 ? load(vector + column + v * kLanes, lanes) : Vec{};
  }

  HOTGRAPH_INLINE Vec real(Bits sum, int v) const { return multiply_add(to_floats(as<Ints>(sum)), scale[v], bias[v]); }

  template <int kRows, class Visit>
  HOTGRAPH_INLINE static void for_each_sum(const Bits (&sums)[kRows][kVectors], int64_t rows, Visit visit) {
    HOTGRAPH_UNROLL
    for (int row = 0; row < kRows; ++row) {
      HOTGRAPH_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        if (row < rows) visit(sums[row][v], row, v);
      }
    }
  }

  [[gnu::noinline]] void store_any(const Bits* sums, int64_t start, int64_t rows) const {
    for (int64_t row = 0; row < rows; ++row, sums += kVectors, start += output.stride) {
      for (int v = 0; v < kVectors && v * kLanes < columns; ++v) {
        const int64_t at = start + v * kLanes, lanes = lesser(columns - v * kLanes, kLanes);
        const Vec value = output.scale ? real(sums[v], v) : from_bits(sums[v]);
        if (output.rounds) {
          const Bits codes = to_codes(bounded(value, output.rounding), output.rounding.zero);
          store_bytes(static_cast<uint8_t*>(output.data) + at, codes, lanes);
        } else {
          store(static_cast<float*>(output.data) + at, value, lanes);
        }
      }
    }
  }
};

}  // namespace hotgraph::cpu::HOTGRAPH_ISA
