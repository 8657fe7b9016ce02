#pragma once

#include "cpu/simd/elementwise.h"

// The register tile of every matrix product: up to six rows of A, read where they lie, by one packed panel of B. Each
// step loads one row of the panel and broadcasts one value from each row of A, so multiply-adds bound it. A sum takes
// the same steps in a tile of any size, and so does not depend on how the work was cut.

namespace hotgraph::cpu::HOTGRAPH_ISA {

inline constexpr int64_t kPanelWidth = kTileVectors * kLanes;

template <int kRows, int kVectors>
struct RegisterTile {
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
    each([&](Vec& sum, int row, int64_t column) { sum = multiply_add(splat(a[row][k]), load(b + column), sum); });
  }

  HOTGRAPH_INLINE void add_products(const Strip& strip, const float* b, const float* ahead) {
    constexpr int64_t kLine = 64 / sizeof(float);
    const float* a[kRows];
    HOTGRAPH_UNROLL
    for (int row = 0; row < kRows; ++row) a[row] = strip.a[row];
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

  /// The common epilogues, in registers. False if this is none of them.
  HOTGRAPH_INLINE bool finish_simply(const Output& output) {
    const op::Activation activation = output.epilogue.activation;
    const bool rectifies = activation == op::Activation::Relu && !output.epilogue.residual_last;
    if (activation != op::Activation::None && !rectifies) return false;
    const int64_t stride = output.stride;
    if (output.epilogue.scale != 1) each([&](Vec& sum, int, int64_t) { sum *= output.epilogue.scale; });
    if (output.bias) each([&](Vec& sum, int, int64_t column) { sum += load(output.bias + column); });
    if (output.residual) {
      each([&](Vec& sum, int row, int64_t column) { sum += load(output.residual + row * stride + column); });
    }
    if (rectifies) each([](Vec& sum, int, int64_t) { sum = relu(sum); });
    each([=, y = output.data](Vec& sum, int row, int64_t column) { store(y + row * stride + column, sum); });
    return true;
  }
};

template <int kRows, int kVectors>
[[gnu::flatten, gnu::noinline]] void multiply_panel(const Strip& strip, int64_t panel) {
  const int64_t first = panel * kPanelWidth;
  const int64_t columns = lesser(strip.columns - first, kVectors * kLanes);
  RegisterTile<kRows, kVectors> tile;
  tile.each([](Vec& sum, int, int64_t) { sum = Vec{}; });
  tile.add_products(strip, strip.b + panel * strip.panel_stride, strip.ahead + panel * strip.panel_stride);

  Output output = strip.output;
  output.data += first;
  if (output.bias) output.bias += first;
  if (output.residual) output.residual += first;
  if (strip.accumulate) {
    tile.each([&](Vec& sum, int row, int64_t column) {
      sum += load(output.data + row * output.stride + column,
                  column + kLanes < kVectors * kLanes ? kLanes : columns - column);
    });
  }
  if (columns == kVectors * kLanes && tile.finish_simply(output)) return;
  alignas(Vec) float spilled[kRows * kPanelWidth];
  tile.each([&](Vec& sum, int row, int64_t column) { store(spilled + row * kPanelWidth + column, sum); });
  finish(output, spilled, kPanelWidth, kRows, columns);
}

/// Finds the smallest tile that covers the rows of the strip and what is left of its columns.
template <int kRows = kTileRows, int kVectors = kTileVectors>
HOTGRAPH_INLINE void fit_tile(const Strip& strip, int64_t panel) {
  if constexpr (kRows > 1 && kVectors == kTileVectors) {
    if (strip.rows < kRows) return fit_tile<kRows - 1, kVectors>(strip, panel);
  }
  if constexpr (kVectors > 1) {
    if (strip.columns - panel * kPanelWidth <= (kVectors - 1) * kLanes)
      return fit_tile<kRows, kVectors - 1>(strip, panel);
  }
  multiply_panel<kRows, kVectors>(strip, panel);
}

inline void multiply(const Strip& strip) {
  for (int64_t panel = 0; panel * kPanelWidth < strip.columns; ++panel) fit_tile(strip, panel);
}

}  // namespace hotgraph::cpu::HOTGRAPH_ISA
