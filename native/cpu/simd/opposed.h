#pragma once

#include "cpu/simd/quantized.h"

// Q8_0 times many rows, where x86 sums pairs of products in 16 bits. The unsigned code w + 128 times x cannot saturate
// a pair whose activations have opposite signs. So the second of any other pair is negated, and meets 255 less its
// code. A block's weights are written out in the four forms that a quad can ask for. That makes three instructions of
// the four that moving the signs takes, with the same sums.

namespace hotgraph::cpu::HOTGRAPH_ISA {

inline constexpr int kQuadForms = 4;

inline void oppose_row(const RoundedBlock* from, OpposedBlock* to, int64_t stride, int64_t blocks) {
  using Pairs = int16_t __attribute__((vector_size(kBlockColumns)));
  using Words = int32_t __attribute__((vector_size(kBlockColumns)));
  using Offsets = uint16_t __attribute__((vector_size(2 * kQuads)));
  for (; blocks > 0; --blocks, from += stride, to += stride) {
    Pairs both;
    std::memcpy(&both, from->codes, sizeof both);
    const Pairs first = both << 8 >> 8, second = both >> 8;
    const Pairs negates = (first ^ second) >= 0, opposed = (second ^ negates) - negates;
    both = (both & 0xFF) | opposed << 8;
    std::memcpy(to->codes, &both, sizeof both);

    // Beside w * x, a product holds 128 times the code that is multiplied, or 127 times one that was negated.
    const Pairs excess = (first + opposed) * 128 - (opposed & negates);
    Words halves, flags;
    std::memcpy(&halves, &excess, sizeof halves);
    std::memcpy(&flags, &negates, sizeof flags);
    const Words sums = (halves << 16 >> 16) + (halves >> 16);
    to->correction = 0;
    for (int quad = 0; quad < kQuads; ++quad) to->correction -= sums[quad];
    const Words forms = (flags & 1) + (flags >> 16 & 2) + Words{0, 1, 2, 3, 4, 5, 6, 7} * kQuadForms;
    const auto offsets = __builtin_convertvector(forms * int32_t{kWideVectors * sizeof(Bits)}, Offsets);
    std::memcpy(to->offsets, &offsets, sizeof offsets);
    to->scale = from->scale;
  }
}

[[gnu::noinline]] inline void multiply_opposed(const QuantProduct& product) {
  constexpr int64_t kVectorBytes = sizeof(Halves) + kQuads * sizeof(Bits);
  const int64_t rows = product.rows;
  const OpposedBlock* x = product.opposed;
  const std::byte* from = product.panel;
  float* const all_sums = product.sums;
  for (int64_t i = 0; i < rows * kWideWidth; i += kLanes) store(all_sums + i, Vec{});
  for (int64_t block = 0; block < product.blocks; ++block) {
    Bits forms[kQuads][kQuadForms][kWideVectors];
    Vec factors[kWideVectors];
    HOTGRAPH_UNROLL
    for (int v = 0; v < kWideVectors; ++v, from += kVectorBytes) {
      factors[v] = from_f16(read<Halves>(from));
      for (int quad = 0; quad < kQuads; ++quad) {
        const std::byte* codes = from + sizeof(Halves) + quad * sizeof(Bits);
        __builtin_prefetch(codes + kFetchAhead);
        HOTGRAPH_UNROLL
        for (uint32_t form = 0; form < kQuadForms; ++form) {
          forms[quad][form][v] = read<Bits>(codes) ^ (kByteSigns ^ (form & 1) * 0xFF00 ^ (form >> 1) * 0xFF000000);
        }
      }
    }
    for (float* sums = all_sums; sums != all_sums + rows * kWideWidth; sums += kWideWidth, ++x) {
      Ints dots[kWideVectors];
      HOTGRAPH_UNROLL
      for (Ints& dot : dots) dot = x->correction + Ints{};
      HOTGRAPH_UNROLL
      for (int quad = 0; quad < kQuads; ++quad) {
        const std::byte* form = reinterpret_cast<const std::byte*>(forms) + x->offsets[quad];
        const Bits codes = splat_word(x->codes + 4 * quad);
        HOTGRAPH_UNROLL
        for (int v = 0; v < kWideVectors; ++v) {
          dots[v] = pinned(dots[v] + add_pairs(pair_products(read<Bits>(form + v * sizeof(Bits)), codes)));
        }
      }
      const Vec scale = splat(x->scale);
      HOTGRAPH_UNROLL
      for (int v = 0; v < kWideVectors; ++v) {
        store(sums + v * kLanes, multiply_add(to_floats(dots[v]) * factors[v], scale, load(sums + v * kLanes)));
      }
    }
  }
}

}  // namespace hotgraph::cpu::HOTGRAPH_ISA
