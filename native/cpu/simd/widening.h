#pragma once

#include "cpu/simd/bytes.h"
#include "cpu/simd/decoding.h"
#include "cpu/simd/routines.h"

// The register tile of multiply.h, for a B that stays in its stored type and is widened as it is read. Up to three rows
// take a whole wide panel at once, and memory bounds them. A sum takes the same steps in a tile of any size.

namespace hotgraph::cpu::HOTGRAPH_ISA {

template <DType kType>
inline constexpr int64_t kStoredBytes = kType == DType::F32 ? 4 : 2;

template <DType kType>
HOTGRAPH_INLINE Vec load_widened(const std::byte* from, int64_t lanes) {
  if constexpr (kType == DType::F32) return load(reinterpret_cast<const float*>(from), lanes);
  Halves x{};
  std::memcpy(&x, from, static_cast<size_t>(lanes) * sizeof(uint16_t));
  return kType == DType::F16 ? from_f16(x) : from_bits(zero_extend(x) << 16);
}

/// Only a tile of one vector can have fewer `lanes` than all.
template <DType kType, int kRows, int kVectors>
HOTGRAPH_INLINE void widening_tile(const WideningProduct& product, int64_t column, int64_t lanes) {
  constexpr int64_t kVectorBytes = kLanes * kStoredBytes<kType>;
  Vec sums[kRows][kVectors] = {};
  const std::byte* b = product.panel + column * kStoredBytes<kType>;
  for (int64_t k = 0; k < product.depth; ++k, b += product.width * kStoredBytes<kType>) {
    // Whichever side has fewer vectors is held while the other passes, which just fits 16 registers.
    HOTGRAPH_UNROLL
    for (int i = 0; i < kRows * kVectors; ++i) {
      const int row = kRows < kVectors ? i % kRows : i / kVectors;
      const int v = kRows < kVectors ? i / kRows : i % kVectors;
      if (row == 0 && v * kVectorBytes % 64 == 0) __builtin_prefetch(b + kFetchAhead + v * kVectorBytes);
      const Vec widened = load_widened<kType>(b + v * kVectorBytes, lanes);
      sums[row][v] = multiply_add(splat(product.a[row * product.a_stride + k]), widened, sums[row][v]);
    }
  }
  HOTGRAPH_UNROLL
  for (int row = 0; row < kRows; ++row) {
    HOTGRAPH_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      float* to = product.sums + row * product.sums_stride + column + v * kLanes;
      store(to, product.accumulate ? load(to, lanes) + sums[row][v] : sums[row][v], lanes);
    }
  }
}

template <DType kType, int kRows = kTileRows>
[[gnu::noinline]] void multiply_rows(const WideningProduct& shared) {
  if constexpr (kRows > 1) {
    if (shared.rows < kRows) return multiply_rows<kType, kRows - 1>(shared);
  }
  constexpr int kVectors = kRows <= 3 ? kWideVectors : kTileVectors;
  const WideningProduct product = shared;  // A copy, which no store can change.
  int64_t column = 0;
  for (; column + kVectors * kLanes <= product.width; column += kVectors * kLanes) {
    widening_tile<kType, kRows, kVectors>(product, column, kLanes);
  }
  for (; column + kLanes <= product.width; column += kLanes) widening_tile<kType, kRows, 1>(product, column, kLanes);
  if (column < product.width) widening_tile<kType, kRows, 1>(product, column, (product.width - column) & (kLanes - 1));
}

inline void multiply_widening(DType dtype, const WideningProduct& product) {
  switch (dtype) {
    case DType::F16: return multiply_rows<DType::F16>(product);
    case DType::BF16: return multiply_rows<DType::BF16>(product);
    default: return multiply_rows<DType::F32>(product);
  }
}

}  // namespace hotgraph::cpu::HOTGRAPH_ISA
