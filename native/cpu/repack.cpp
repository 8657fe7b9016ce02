#include "cpu/repack.h"

#include <array>
#include <cstring>

#include "cpu/simd/decoding.h"

namespace hotgraph::cpu {
namespace {

using Stored = const uint8_t* __restrict;

/// One of GGUF's blocks, taken apart. Codes are in the order of their columns.
struct Fields {
  const uint8_t* factors;  ///< One float16, or two.
  std::array<uint8_t, 256> codes;
  std::array<uint8_t, 16> scales, minima;
};

/// GGUF spreads `kCount` values of `kBits` over runs of `kRun` bytes: a run's lowest bits come first, then its next
/// ones. This puts them at bit `kPlace` of each element, above what is there.
template <int kCount, int kBits, int kRun, int kPlace = 0>
void spread(Stored from, uint8_t* __restrict to) {
  for (int start = 0; start < kCount; start += kRun * 8 / kBits, from += kRun) {
#pragma GCC unroll 8
    for (int shift = 0; shift < 8; shift += kBits, to += kRun) {
      for (int i = 0; i < kRun; ++i) {
        to[i] = static_cast<uint8_t>((kPlace == 0 ? 0 : to[i]) | (from[i] >> shift & ((1 << kBits) - 1)) << kPlace);
      }
    }
  }
}

void split_four_bits(Stored codes, Fields& fields) { spread<32, 4, 16>(codes, fields.codes.data()); }

void split_five_bits(Stored high, Fields& fields) {
  split_four_bits(high + 4, fields);
  for (size_t i = 0; i < 4; ++i) {
    // Each byte keeps its own bit of eight copies, and the addition carries that to a known place.
    const uint64_t bits = ((high[i] * 0x0101010101010101U & 0x8040201008040201U) + 0x7F7F7F7F7F7F7F7FU) >> 3;
    uint64_t codes = 0;
    std::memcpy(&codes, &fields.codes[8 * i], sizeof codes);
    codes |= bits & 0x1010101010101010U;
    std::memcpy(&fields.codes[8 * i], &codes, sizeof codes);
  }
}

/// The eight scales and eight minima of 6 bits that Q4_K and Q5_K keep in 12 bytes.
void split_six_bit_pairs(Stored from, Fields& fields) {
  for (size_t i = 0; i < 4; ++i) {
    fields.scales[i] = from[i] & 63;
    fields.minima[i] = from[4 + i] & 63;
    fields.scales[4 + i] = static_cast<uint8_t>((from[8 + i] & 15) | from[i] >> 6 << 4);
    fields.minima[4 + i] = static_cast<uint8_t>(from[8 + i] >> 4 | from[4 + i] >> 6 << 4);
  }
}

void centre_scales(Fields& fields, size_t count) {
  for (size_t i = 0; i < count; ++i) fields.scales[i] -= 32;
}

[[gnu::always_inline]] inline void split(Quant format, Stored block, Fields& fields) {
  uint8_t* codes = fields.codes.data();
  fields.factors = block;
  switch (format) {
    case Quant::Q4_0:
    case Quant::IQ4_NL: return split_four_bits(block + 2, fields);
    case Quant::Q4_1: return split_four_bits(block + 4, fields);
    case Quant::Q5_0: return split_five_bits(block + 2, fields);
    case Quant::Q5_1: return split_five_bits(block + 4, fields);
    case Quant::Q8_0: return spread<32, 8, 32>(block + 2, codes);
    case Quant::Q2_K:
      fields.factors = block + 80;
      for (size_t i = 0; i < 16; ++i) {
        fields.scales[i] = block[i] & 15;
        fields.minima[i] = block[i] >> 4;
      }
      return spread<256, 2, 32>(block + 16, codes);
    case Quant::Q3_K:
      fields.factors = block + 108;
      spread<16, 4, 8>(block + 96, fields.scales.data());
      spread<16, 2, 4, 4>(block + 104, fields.scales.data());
      centre_scales(fields, 16);
      spread<256, 2, 32>(block + 32, codes);
      return spread<256, 1, 32, 2>(block, codes);
    case Quant::Q4_K: split_six_bit_pairs(block + 4, fields); return spread<256, 4, 32>(block + 16, codes);
    case Quant::Q5_K:
      split_six_bit_pairs(block + 4, fields);
      spread<256, 4, 32>(block + 48, codes);
      return spread<256, 1, 32, 4>(block + 16, codes);
    case Quant::Q6_K:
      fields.factors = block + 208;
      spread<16, 8, 16>(block + 192, fields.scales.data());
      spread<256, 4, 64>(block, codes);
      return spread<256, 2, 32, 4>(block + 128, codes);
    case Quant::IQ4_XS:
      spread<8, 4, 1>(block + 4, fields.scales.data());
      spread<8, 2, 1, 4>(block + 2, fields.scales.data());
      centre_scales(fields, 8);
      return spread<256, 4, 16>(block + 8, codes);
    case Quant::None: break;
  }
}

template <Quant kFormat>
struct Repacker {
  static constexpr QuantLayout kLayout = layout_of(kFormat);
  static constexpr QuantInfo kInfo = info_of(kFormat);
  static constexpr int64_t kFactors = kLayout.minimum == QuantLayout::kNone ? 1 : 2;
  static constexpr size_t kBlocks = kInfo.block_elements / kBlockColumns;
  static constexpr int64_t kBytes = 2 * kFactors + kBlocks * ((kLayout.small_scales == 0 ? 0 : 2) + 4 * kLayout.bits);

  static uint16_t small_scales(const Fields& fields, size_t block) {
    const uint8_t* scales = &fields.scales[block * kLayout.small_scales];
    const uint8_t* minima = &fields.minima[block * kLayout.small_scales];
    if (kLayout.small_scales == 1) return static_cast<uint16_t>(scales[0] | (kFactors == 2 ? minima[0] << 8 : 0));
    if (kFactors == 1) return static_cast<uint16_t>(scales[0] | scales[1] << 8);
    return static_cast<uint16_t>(scales[0] | scales[1] << 4 | minima[0] << 8 | minima[1] << 12);
  }

  static std::array<uint32_t, kLayout.bits> planes_of(const uint8_t* codes) {
    std::array<uint32_t, kLayout.bits> planes{};
#pragma GCC unroll 4
    for (int step = 0; step < 4; ++step) {
      const int width = 8 >> step;
      if ((kLayout.bits & width) == 0) continue;
      const int below = kLayout.bits & -(2 * width);
#pragma GCC unroll 8
      for (int quad = 0; quad < kQuads; ++quad) {
        uint32_t word = 0;
        std::memcpy(&word, codes + 4 * quad, sizeof word);
        planes[below + quad % width] |= (word >> below & 0x01010101U * ((1U << width) - 1)) << (quad / width * width);
      }
    }
    return planes;
  }

  static void repack(const std::byte* from, int64_t rows, int64_t columns, int64_t lanes, std::byte* panel) {
    Fields fields{};
    for (int64_t row = 0; row < rows; ++row) {
      const int64_t lane = row % lanes;
      std::byte* piece = panel + (row - lane) * kBytes;
      for (int64_t column = 0; column < columns; column += kInfo.block_elements) {
        std::byte* to = piece;
        const auto put = [&](const void* value, int64_t bytes) {
          std::memcpy(to + lane * bytes, value, static_cast<size_t>(bytes));
          to += lanes * bytes;
        };
        split(kFormat, reinterpret_cast<const uint8_t*>(from), fields);
        for (int64_t i = 0; i < kFactors; ++i) put(fields.factors + 2 * i, 2);
        for (size_t block = 0; block < kBlocks; ++block) {
          if constexpr (kLayout.small_scales != 0) {
            const uint16_t scales = small_scales(fields, block);
            put(&scales, sizeof scales);
          }
          const auto planes = planes_of(&fields.codes[block * kBlockColumns]);
#pragma GCC unroll 8
          for (const uint32_t word : planes) put(&word, sizeof word);
        }
        from += kInfo.block_bytes;
        piece += kWideVectors * lanes * kBytes;
      }
    }
  }
};

}  // namespace

int64_t repacked_row_bytes(Quant format, int64_t columns) {
  int64_t block_bytes = 0;
  with_format(format, [&]<Quant kFormat>() { block_bytes = Repacker<kFormat>::kBytes; });
  return columns / info_of(format).block_elements * block_bytes;
}

void repack_panel(Quant format, const std::byte* from, int64_t rows, int64_t columns, int64_t lanes, std::byte* to) {
  with_format(format, [=]<Quant kFormat>() { Repacker<kFormat>::repack(from, rows, columns, lanes, to); });
}

}  // namespace hotgraph::cpu
