#pragma once

#include "cpu/simd/bytes.h"
#include "cpu/simd/integer.h"

// The register tile of an IntegerProduct: up to four rows by one panel, a quad at each step. The multipliers bound it.
// Every method gives the exact sum.

namespace hotgraph::cpu::HOTGRAPH_ISA {

inline constexpr int64_t kPanelColumns = kTileVectors * kLanes;

enum class Method : uint8_t {
  Quads,  ///< One instruction multiplies and sums a quad.
  Pairs,  ///< Pairs of products are summed in 16 bits first, which the weights must allow.
  Split,  ///< Both sides are widened to 16 bits.
};

template <Method kMethod, int kRows>
struct IntegerTile {
  Bits sums[kRows][kTileVectors] = {};

  /// One pass along the depth, with `accumulate(sum, x, w)`, where `widen` makes w of the panel's words.
  template <class Widen, class Accumulate>
  HOTGRAPH_INLINE void sweep(const IntegerStrip& strip, const uint32_t* a, const uint32_t* b, Widen widen,
                             Accumulate accumulate) {
    // In words. Far enough that the first strip finds a panel that comes from memory on its way.
    constexpr int64_t kAhead = 1024;
    for (const uint32_t* end = a + strip.quads; a != end; ++a, b += kPanelColumns) {
      __builtin_prefetch(b + kAhead);
      Bits w[kTileVectors];
      HOTGRAPH_UNROLL
      for (int v = 0; v < kTileVectors; ++v) w[v] = pinned(widen(read<Bits>(b + v * kLanes)));
      HOTGRAPH_UNROLL
      for (int row = 0; row < kRows; ++row) {
        const Bits x = splat_word(a + row * strip.a_stride);
        HOTGRAPH_UNROLL
        for (int v = 0; v < kTileVectors; ++v) sums[row][v] = pinned(accumulate(sums[row][v], x, w[v]));
      }
    }
  }

  HOTGRAPH_INLINE void sum_products(const IntegerStrip& strip, const uint32_t* b) {
    const auto whole = [](Bits w) { return w; };
    if constexpr (kMethod == Method::Quads) {
      sweep(strip, strip.a, b, whole, [](Bits sum, Bits x, Bits w) { return add_quad_products(sum, x, w); });
    } else if constexpr (kMethod == Method::Pairs) {
      sweep(strip, strip.a, b, whole,
            [](Bits sum, Bits x, Bits w) { return sum + as<Bits>(add_pairs(pair_products(x, w))); });
    } else {
      const auto even = [](Bits w) { return as<Bits>(as<Shorts>(as<WrappingShorts>(w) << 8) >> 8); };
      const auto odd = [](Bits w) { return as<Bits>(as<Shorts>(w) >> 8); };
      const auto by_shorts = [](Bits sum, Bits x, Bits w) { return sum + short_products(x, w); };
      sweep(strip, strip.a, b, even, by_shorts);
      sweep(strip, strip.a + strip.quads, b, odd, by_shorts);
    }
  }

  /// Takes the zero points out of vector v, which has `lanes` columns from `column` on, and stores it.
  HOTGRAPH_INLINE void finish(const IntegerStrip& strip, const uint32_t* panel, int v, int64_t column, int64_t lanes) {
    const IntegerColumns& terms = strip.terms;
    const int32_t x_zero = terms.x_zero - (kMethod == Method::Quads ? kQuadBias : 0);
    Bits start = read<Bits>(panel + v * kLanes) * static_cast<uint32_t>(-x_zero);
    if (terms.offset) start += bits_of(load(reinterpret_cast<const float*>(terms.offset) + column, lanes));
    Ints w_zero{};
    for (int64_t i = 0; terms.w_zero && i < lanes; ++i) w_zero[i] = int32_t{terms.w_zero[column + i]};
    const Vec scale = terms.scale ? load(terms.scale + column, lanes) * terms.x_scale : Vec{};
    HOTGRAPH_UNROLL
    for (int row = 0; row < kRows; ++row) {
      Bits sum = sums[row][v] + start;
      if (terms.w_zero) sum -= as<Bits>(w_zero) * static_cast<uint32_t>(strip.row_sums[row]);
      store(static_cast<float*>(strip.result) + row * strip.result_stride + column,
            terms.scale ? to_floats(as<Ints>(sum)) * scale : from_bits(sum), lanes);
    }
  }
};

template <Method kMethod, int kRows = kIntegerTileRows>
[[gnu::noinline]] void multiply_integer_rows(const IntegerStrip& shared) {
  if constexpr (kRows > 1) {
    if (shared.rows < kRows) return multiply_integer_rows<kMethod, kRows - 1>(shared);
  }
  const IntegerStrip strip = shared;  // A copy, which no store can change.
  const uint32_t* panel = strip.panels;
  for (int64_t first = 0; first < strip.columns; first += kPanelColumns, panel += (strip.quads + 1) * kPanelColumns) {
    IntegerTile<kMethod, kRows> tile;
    tile.sum_products(strip, panel + kPanelColumns);
    HOTGRAPH_UNROLL
    for (int v = 0; v < kTileVectors; ++v) {
      const int64_t column = first + v * kLanes;
      if (column < strip.columns) tile.finish(strip, panel, v, column, lesser(strip.columns - column, kLanes));
    }
  }
}

inline bool needs_split(bool pairs_fit) { return !has_quad_products() && !(kHasUnsignedPairs && pairs_fit); }

inline void multiply_integers(const IntegerStrip& strip) {
  if (strip.split) return multiply_integer_rows<Method::Split>(strip);
  if constexpr (kMayHaveQuadProducts) {
    if (has_quad_products()) return multiply_integer_rows<Method::Quads>(strip);
  }
  if constexpr (kHasUnsignedPairs) multiply_integer_rows<Method::Pairs>(strip);
}

}  // namespace hotgraph::cpu::HOTGRAPH_ISA
