#pragma once

#include "cpu/simd/elementwise.h"

// The register tile of every matrix product: up to six rows of A, read where they lie, by one packed panel of B. Each
// step loads one row of the panel and broadcasts one value from each row of A, so multiply-adds bound it. A sum takes
// the same steps in a tile of any size, and so does not depend on how the work was cut.

namespace hotgraph::cpu::HOTGRAPH_ISA {

inline constexpr int64_t kPanelWidth = kTileVectors * kLanes;
inline constexpr int64_t kLine = 64 / sizeof(float);

template <int kRows, int kVectors>
struct RegisterTile {
  static constexpr int64_t kColumns = kVectors * kLanes;
  Vec sums[kRows][kVectors];

  /// Calls visit(sum, row, column) for each register.
  template <class Visit>
  HOTGRAPH_INLINE void each(Visit visit) {
    HOTGRAPH_UNROLL
    for (int row = 0; row < kRows; ++row) {
      HOTGRAPH_UNROLL
      for (int v = 0; v < kVectors; ++v) visit(sums[row][v], row, v * kLanes);
    }
  }

  HOTGRAPH_INLINE void step(const float* const (&a)[kRows], int64_t k, const float* b) {
    each([&](Vec& sum, int row, int64_t column) {
      sum = multiply_add(splat(a[row][k]), load(b + column), sum);
      pin(sum);
    });
  }

  HOTGRAPH_INLINE void sum_products(const Strip& strip, const float* b, const float* ahead) {
    const float* a[kRows];
    HOTGRAPH_UNROLL
    for (int row = 0; row < kRows; ++row) a[row] = strip.a[row];
    each([](Vec& sum, int, int64_t) { sum = Vec{}; });
    for (const Run* run = strip.runs; run != strip.runs + strip.run_count; ++run) {
      int64_t k = run->offset;
      const int64_t end = k + run->depth;
      for (; k + kStripsPerFetch <= end; k += kStripsPerFetch, ahead += kPanelWidth) {
        HOTGRAPH_UNROLL
        for (int64_t i = 0; i < kPanelWidth; i += kLine) __builtin_prefetch(ahead + i, 0, 2);
        HOTGRAPH_UNROLL
        for (int i = 0; i < kStripsPerFetch; ++i, b += kPanelWidth) step(a, k + i, b);
      }
      for (; k < end; ++k, b += kPanelWidth) step(a, k, b);
    }
  }

  /// Asks for lines that the end of the tile needs, so that they arrive while it multiplies.
  HOTGRAPH_INLINE void fetch(const float* from, int64_t stride) {
    each([=](Vec&, int row, int64_t column) {
      if (column % kLine == 0) __builtin_prefetch(from + row * stride + column);
    });
  }

  /// Only the last vector of a row can be short.
  HOTGRAPH_INLINE void add(const float* from, int64_t stride, int64_t columns = kColumns) {
    each([=](Vec& sum, int row, int64_t column) {
      sum += load(from + row * stride + column, column + kLanes < kColumns ? kLanes : columns - column);
    });
  }

  HOTGRAPH_INLINE void write(float* to, int64_t stride) {
    each([=](Vec& sum, int row, int64_t column) { store(to + row * stride + column, sum); });
  }

  /// The common epilogues run in registers, and the others on a copy of them.
  HOTGRAPH_INLINE void finish_at(const Output& output, int64_t first, int64_t columns) {
    const op::Activation activation = output.epilogue.activation;
    const bool rectifies = activation == op::Activation::Relu && !output.epilogue.residual_last;
    if (columns == kColumns && (activation == op::Activation::None || rectifies)) {
      if (output.epilogue.scale != 1) each([&](Vec& sum, int, int64_t) { sum *= output.epilogue.scale; });
      if (output.bias) add(output.bias + first, 0);
      if (output.residual) add(output.residual + first, output.stride);
      if (rectifies) each([](Vec& sum, int, int64_t) { sum = relu(sum); });
      write(output.data + first, output.stride);
      return;
    }
    alignas(Vec) float spilled[kRows * kColumns];
    write(spilled, kColumns);
    const auto from_first = [first](const float* row) { return row ? row + first : nullptr; };
    finish({output.data + first, output.stride, from_first(output.bias), from_first(output.residual), output.epilogue},
           spilled, kColumns, kRows, columns);
  }
};

/// Multiplies the columns from `first`, where a panel starts, up to `last`.
template <int kRows, int kVectors>
[[gnu::flatten, gnu::noinline]] void multiply_panels(const Strip& strip, int64_t first, int64_t last) {
  for (int64_t panel = first / kPanelWidth * strip.panel_stride; first < last;
       first += kPanelWidth, panel += strip.panel_stride) {
    const int64_t columns = lesser(last - first, kVectors * kLanes);
    RegisterTile<kRows, kVectors> tile;
    tile.fetch(strip.output.data + first, strip.output.stride);
    if (strip.output.residual) tile.fetch(strip.output.residual + first, strip.output.stride);
    tile.sum_products(strip, strip.b + panel, strip.ahead + panel);
    if (strip.accumulate) tile.add(strip.output.data + first, strip.output.stride, columns);
    tile.finish_at(strip.output, first, columns);
  }
}

/// Multiplies a last panel that is not full, with the fewest vectors that cover it.
template <int kRows, int kVectors = kTileVectors>
HOTGRAPH_INLINE void multiply_rest(const Strip& strip, int64_t first) {
  if constexpr (kVectors > 1) {
    if (strip.columns - first <= (kVectors - 1) * kLanes) return multiply_rest<kRows, kVectors - 1>(strip, first);
  }
  multiply_panels<kRows, kVectors>(strip, first, strip.columns);
}

template <int kRows = kTileRows>
void multiply(const Strip& strip) {
  if constexpr (kRows > 1) {
    if (strip.rows < kRows) return multiply<kRows - 1>(strip);
  }
  const int64_t full = strip.columns / kPanelWidth * kPanelWidth;
  multiply_panels<kRows, kTileVectors>(strip, 0, full);
  if (full < strip.columns) multiply_rest<kRows>(strip, full);
}

}  // namespace hotgraph::cpu::HOTGRAPH_ISA
