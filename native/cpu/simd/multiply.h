#pragma once

#include "cpu/simd/epilogue.h"

// The register tile of every matrix product: a strip of up to six rows of A, read where they lie, by one packed panel
// of B. Each step loads one row of the panel and broadcasts one value from each row of A, so multiply-adds bound it. A
// sum takes the same steps in a tile of any size, and so does not depend on how the work was cut.

namespace hotgraph::cpu::HOTGRAPH_ISA {

inline constexpr int64_t kPanelWidth = kTileVectors * kLanes;
/// How far ahead the output is fetched. A tile of little depth ends sooner than memory answers.
inline constexpr int64_t kLeadRows = 2 * kTileRows;

/// Neighbouring strips of one height.
struct Strips {
  int64_t first_row, count;
  const float* ahead;  ///< Where the first starts to fetch.
  int64_t pace;        ///< The floats between one fetch and the next.
};

template <int kRows, int kVectors>
struct ProductTile : RegisterTile<kRows, kVectors> {
  HOTGRAPH_INLINE void step(const float* const (&a)[kRows], int64_t k, const float* b) {
    this->each([&](Vec& sum, int row, int64_t column) { accumulate(sum, splat(a[row][k]), load(b + column)); });
  }

  HOTGRAPH_INLINE void sum_products(const ProductBlock& block, const float* const (&a)[kRows], const float* b,
                                    const float* ahead, int64_t pace, const float*& a_ahead) {
    const int64_t a_pace = block.a_pace;
    this->clear();
    for (const Run* run = block.runs; run != block.runs + block.run_count; ++run) {
      int64_t k = run->offset;
      const int64_t end = k + run->depth;
      for (; k + kStripsPerFetch <= end; k += kStripsPerFetch) {
        HOTGRAPH_UNROLL
        for (int64_t i = 0; i < kPanelWidth; i += kLine, ahead += pace) __builtin_prefetch(ahead, 0, 2);
        __builtin_prefetch(a_ahead += a_pace, 0, 2);
        HOTGRAPH_UNROLL
        for (int i = 0; i < kStripsPerFetch; ++i, b += kPanelWidth) step(a, k + i, b);
      }
      for (; k < end; ++k, b += kPanelWidth) step(a, k, b);
    }
  }
};

/// Multiplies the whole panels, or else the one after them.
template <int kRows, int kVectors, bool kWhole>
[[gnu::flatten, gnu::noinline]] void multiply_panels(const ProductBlock& block, Strips strips, int64_t strip_fetch) {
  const Output& output = block.output;
  const int64_t whole = block.columns / kPanelWidth;
  const int64_t columns = kWhole ? kPanelWidth : block.columns % kPanelWidth;
  int64_t offsets[kRows];
  HOTGRAPH_UNROLL
  for (int i = 0; i < kRows; ++i) offsets[i] = i * output.stride;
  for (int64_t row = strips.first_row; strips.count-- > 0; row += kRows, strips.ahead += strip_fetch) {
    const float* a[kRows];
    HOTGRAPH_UNROLL
    for (int i = 0; i < kRows; ++i)
      a[i] = block.a + (block.offsets ? block.offsets[row + i] : (row + i) * block.stride);
    const float* a_ahead = a[kRows - 1] + block.runs[block.run_count - 1].offset + kRows * block.stride;
    for (int64_t panel = kWhole ? 0 : whole; panel < (kWhole ? whole : whole + 1); ++panel) {
      const int64_t first = panel * kPanelWidth;
      const int64_t start = panel * block.panel_stride;
      ProductTile<kRows, kVectors> tile;
      const int64_t corner = row * output.stride + first;
      if (row < kLeadRows) tile.fetch(output, corner, offsets);
      tile.fetch(output, corner + kLeadRows * output.stride, offsets);
      tile.sum_products(block, a, block.b + start, strips.ahead + start, strips.pace, a_ahead);
      if (block.accumulate) tile.add(output.data + corner, offsets, columns);
      tile.finish(output, corner, first, offsets, columns);
    }
  }
}

/// Multiplies a last panel that is not full, with the fewest vectors that cover it.
template <int kRows, int kVectors = kTileVectors>
HOTGRAPH_INLINE void multiply_rest(const ProductBlock& block, const Strips& strips, int64_t strip_fetch) {
  if constexpr (kVectors > 1) {
    if (block.columns % kPanelWidth <= (kVectors - 1) * kLanes) {
      return multiply_rest<kRows, kVectors - 1>(block, strips, strip_fetch);
    }
  }
  multiply_panels<kRows, kVectors, false>(block, strips, strip_fetch);
}

template <int kRows = kTileRows>
void multiply_strips(const ProductBlock& block, int64_t rows, const Strips& strips, int64_t strip_fetch) {
  if constexpr (kRows > 1) {
    if (rows < kRows) return multiply_strips<kRows - 1>(block, rows, strips, strip_fetch);
  }
  if (block.columns >= kPanelWidth) multiply_panels<kRows, kTileVectors, true>(block, strips, strip_fetch);
  if (block.columns % kPanelWidth != 0) multiply_rest<kRows>(block, strips, strip_fetch);
}

/// Short strips are slow, so all are about equal. Each fetches an equal part of what lies ahead.
inline void multiply(const ProductBlock& block) {
  const int64_t count = (block.rows + kTileRows - 1) / kTileRows;
  const int64_t least = block.rows / count;
  const int64_t longer = block.rows % count;
  const int64_t pace = lesser(kLine, (kStripsPerFetch * kLine + count - 1) / count);
  int64_t depth = 0;
  for (int64_t i = 0; i < block.run_count; ++i) depth += block.runs[i].depth;
  const int64_t fetch = depth * kPanelWidth * pace / (kStripsPerFetch * kLine);
  if (longer > 0) multiply_strips(block, least + 1, {0, longer, block.ahead, pace}, fetch);
  multiply_strips(block, least, {longer * (least + 1), count - longer, block.ahead + longer * fetch, pace}, fetch);
}

}  // namespace hotgraph::cpu::HOTGRAPH_ISA
