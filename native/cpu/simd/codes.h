#pragma once

#include "cpu/simd/integer_sums.h"

// The codes of a BlockProduct as floats. Each lane has a word of one column, and gives up a code with a shift, a mask
// and a conversion. Those bound both routines.

namespace hotgraph::cpu::HOTGRAPH_ISA {

template <int kBits>
struct Codes {
  static constexpr int kPerWord = 32 / kBits;

  HOTGRAPH_INLINE static Vec code(Bits words, int index) {
    return to_floats(as<Ints>(words >> (index * kBits) & ((1U << kBits) - 1)));
  }
  HOTGRAPH_INLINE static Vec scale(const CodePanel& panel, int64_t block, int v) {
    return load(panel.scales + block * kPanelColumns + v * kLanes);
  }
  HOTGRAPH_INLINE static Vec zero(const CodePanel& panel, int64_t block, int v) {
    return panel.zeros ? load(panel.zeros + block * kPanelColumns + v * kLanes) : splat(1 << (kBits - 1));
  }

  static void unpack(const CodePanel& panel, float* to) {
    const int64_t block_words = panel.block / kPerWord;
    for (int64_t block = 0; block < panel.blocks; ++block) {
      for (int v = 0; v < kTileVectors; ++v) {
        const Vec factor = scale(panel, block, v), centre = zero(panel, block, v);
        for (int64_t word = block * block_words; word < (block + 1) * block_words; ++word) {
          const auto codes = read<Bits>(panel.words + word * kPanelColumns + v * kLanes);
          HOTGRAPH_UNROLL
          for (int i = 0; i < kPerWord; ++i) {
            store(to + (word * kPerWord + i) * kPanelColumns + v * kLanes, (code(codes, i) - centre) * factor);
          }
        }
      }
    }
  }

  static void multiply_row(const CodePanel& panel, const float* x, const float* block_sums, float* sums) {
    constexpr int64_t kAhead = 512;
    Vec totals[kTileVectors] = {};
    const uint32_t* words = panel.words;
    for (int64_t block = 0; block < panel.blocks; ++block) {
      Vec chains[2][kTileVectors] = {};  // Two hide the latency of a multiply-add.
      for (const float* end = x + panel.block; x != end; x += kPerWord, words += kPanelColumns) {
        __builtin_prefetch(words + kAhead);
        HOTGRAPH_UNROLL
        for (int i = 0; i < kPerWord; ++i) {
          HOTGRAPH_UNROLL
          for (int v = 0; v < kTileVectors; ++v)
            chains[i % 2][v] = multiply_add(splat(x[i]), code(read<Bits>(words + v * kLanes), i), chains[i % 2][v]);
        }
      }
      HOTGRAPH_UNROLL
      for (int v = 0; v < kTileVectors; ++v) {
        const Vec sum = multiply_add(zero(panel, block, v), splat(-block_sums[block]), chains[0][v] + chains[1][v]);
        totals[v] = multiply_add(sum, scale(panel, block, v), totals[v]);
      }
    }
    for (int v = 0; v < kTileVectors; ++v) store(sums + v * kLanes, totals[v]);
  }
};

template <class Use>
void with_codes(int bits, Use use) {
  if (bits == 2) return use(Codes<2>{});
  return bits == 4 ? use(Codes<4>{}) : use(Codes<8>{});
}

inline void unpack_codes(const CodePanel& panel, float* to) {
  with_codes(panel.bits, [&](auto codes) { codes.unpack(panel, to); });
}

inline void multiply_codes(const CodePanel& panel, const float* x, const float* block_sums, float* sums) {
  with_codes(panel.bits, [&](auto codes) { codes.multiply_row(panel, x, block_sums, sums); });
}

}  // namespace hotgraph::cpu::HOTGRAPH_ISA
