#pragma once

#include "cpu/simd/routines.h"
#include "cpu/simd/vector.h"

// A vector times a matrix that is read where it lies, since packing it would take longer than the product. Reading the
// matrix bounds both.

namespace hotgraph::cpu::HOTGRAPH_ISA {

template <int kRows>
HOTGRAPH_INLINE void dot_some_rows(const MatVec& product, int64_t first) {
  const float* rows = product.matrix + first * product.stride;
  Vec sums[kRows] = {};
  for_each_vector(product.depth, [&](int64_t k, int64_t lanes) {
    const Vec x = load(product.x + k, lanes);
    HOTGRAPH_UNROLL
    for (int i = 0; i < kRows; ++i) sums[i] = multiply_add(x, load(rows + i * product.stride + k, lanes), sums[i]);
  });
  HOTGRAPH_UNROLL
  for (int i = 0; i < kRows; ++i) {
    product.y[first + i] = lane_sum(sums[i]) + (product.accumulate ? product.y[first + i] : 0);
  }
}

[[gnu::flatten]] inline void dot_rows(const MatVec& product) {
  int64_t i = 0;
  for (; i + 4 <= product.count; i += 4) dot_some_rows<4>(product, i);
  for (; i < product.count; ++i) dot_some_rows<1>(product, i);
}

template <int kVectors>
HOTGRAPH_INLINE void blend_some_columns(const MatVec& product, int64_t first, int64_t lanes) {
  Vec sums[kVectors] = {};
  const float* row = product.matrix + first;
  for (int64_t k = 0; k < product.depth; ++k, row += product.stride) {
    HOTGRAPH_UNROLL
    for (int v = 0; v < kVectors; ++v)
      sums[v] = multiply_add(splat(product.x[k]), load(row + v * kLanes, lanes), sums[v]);
  }
  HOTGRAPH_UNROLL
  for (int v = 0; v < kVectors; ++v) {
    float* y = product.y + first + v * kLanes;
    store(y, product.accumulate ? sums[v] + load(y, lanes) : sums[v], lanes);
  }
}

inline void blend_rows(const MatVec& product) {
  int64_t i = 0;
  for (; i + 8 * kLanes <= product.count; i += 8 * kLanes) blend_some_columns<8>(product, i, kLanes);
  for (; i + 2 * kLanes <= product.count; i += 2 * kLanes) blend_some_columns<2>(product, i, kLanes);
  for (; i < product.count; i += kLanes) blend_some_columns<1>(product, i, lesser(kLanes, product.count - i));
}

}  // namespace hotgraph::cpu::HOTGRAPH_ISA
