#pragma once

#include "cpu/simd/bytes.h"
#include "cpu/simd/decoding.h"
#include "cpu/simd/functions.h"

// Products with block formats. 32 columns of a vector's rows are decoded into eight registers, and then meet each row
// of activations in turn, whose sums stay in the first-level cache. Memory bounds one row, and integer multiplies bound
// many. A sum takes the same steps for any number of rows.

namespace hotgraph::cpu::HOTGRAPH_ISA {

inline constexpr int64_t kWideWidth = kWideVectors * kLanes;

inline void round_block(const float* x, RoundedBlock& block) {
  using IntQuad = int32_t __attribute__((vector_size(16)));
  // Sizes are compared as integers, so that a NaN wins and reaches the scale.
  const auto larger = [](auto a, auto b) { return a < b ? b : a; };
  Ints sizes{};
  HOTGRAPH_UNROLL
  for (int i = 0; i < kBlockColumns; i += kLanes) sizes = larger(sizes, as<Ints>(magnitude(load(x + i))));
  const float peak = across_lanes(as<Vec>(sizes), [=]<class T>(T a, T b) {
    if constexpr (sizeof a == sizeof(float)) {
      return as<T>(larger(as<int32_t>(a), as<int32_t>(b)));
    } else {
      return as<T>(larger(as<IntQuad>(a), as<IntQuad>(b)));
    }
  });
  block.scale = peak / 127;
  const Vec inverse = splat(peak > 1e-35F ? 127 / peak : 0);

  int32_t codes[kBlockColumns];
  HOTGRAPH_UNROLL
  for (int i = 0; i < kBlockColumns; i += kLanes) {
    const Bits rounded = bits_of(multiply_add(load(x + i), inverse, splat(kRounder)));
    const Ints code = as<Ints>(rounded << 24) >> 24;
    std::memcpy(codes + i, &code, sizeof code);
  }
  for (int i = 0; i < kBlockColumns; ++i) block.codes[i] = static_cast<int8_t>(codes[i]);

  IntQuad sums[3] = {};
  HOTGRAPH_UNROLL
  for (int quad = 0; quad < kQuads; ++quad) sums[quad / 4] += read<IntQuad>(codes + 4 * quad);
  sums[2] = sums[0] + sums[1];
  HOTGRAPH_UNROLL
  for (int i = 0; i < 3; ++i) {
    const int32_t front = sums[i][0] + sums[i][1];
    const int32_t back = sums[i][2] + sums[i][3];
    block.negated_sums[i] = kHasQuadProducts
                                ? static_cast<uint32_t>(-front - back)
                                : (static_cast<uint32_t>(-front) & 0xFFFF) | static_cast<uint32_t>(-back) << 16;
    block.sums[i] = block.scale * static_cast<float>(front + back);
  }
}

inline void round_row(const float* x, RoundedBlock* to, int64_t stride, int64_t blocks) {
  for (int64_t block = 0; block < blocks; ++block) round_block(x + block * kBlockColumns, to[block * stride]);
}

/// In each lane, the dot product of `kCount` quads of codes with as many of x. The codes are signed if `kCentreBit` is
/// negative, and otherwise stand for their excess over 2^kCentreBit.
///
/// Without quad products, unsigned codes are summed in 16 bits. That may wrap on the way, but with the centre taken
/// out, 32 codes of 5 bits, or 16 of 6, end within the range.
template <int kCount, int kCentreBit>
HOTGRAPH_INLINE Ints dot_quads(const Bits* codes, const int8_t* x, const uint32_t& negated_sum) {
  if constexpr (kHasQuadProducts) {
    Bits sum{};
    if constexpr (kCentreBit >= 0) sum = splat_word(&negated_sum) << kCentreBit;
    HOTGRAPH_UNROLL
    for (int i = 0; i < kCount; ++i) sum = add_quad_products(sum, codes[i], splat_word(x + 4 * i));
    return as<Ints>(sum);
  } else if constexpr (kCentreBit < 0) {
    Ints sum{};
    HOTGRAPH_UNROLL
    for (int i = 0; i < kCount; ++i)
      sum = pinned(sum + add_pairs(signed_pair_products(codes[i], splat_word(x + 4 * i))));
    return sum;
  } else {
    WrappingShorts sum = as<WrappingShorts>(splat_word(&negated_sum)) << kCentreBit;
    HOTGRAPH_UNROLL
    for (int i = 0; i < kCount; ++i) sum = pinned(sum + pair_products(codes[i], splat_word(x + 4 * i)));
    return add_pairs(sum);
  }
}

/// 32 columns of one vector's rows, ready to multiply.
template <Quant kFormat>
class DecodedBlock {
 public:
  static constexpr QuantLayout kLayout = layout_of(kFormat);
  static constexpr bool kHasMinimum = kLayout.minimum != QuantLayout::kNone;
  static constexpr int64_t kScaleBytes = kLayout.small_scales == 0 ? 0 : sizeof(Halves);
  static constexpr int64_t kBytes = kScaleBytes + kLayout.bits * sizeof(Bits);

  HOTGRAPH_INLINE DecodedBlock(const std::byte* from, Vec factor, Vec minimum_factor) {
    HOTGRAPH_UNROLL
    for (int quad = 0; quad < kQuads; ++quad)
      codes_[quad] = decode_quad(from + kScaleBytes, quad) ^ (kIsMoved ? kByteSigns : 0);
    HOTGRAPH_UNROLL
    for (int group = 0; group < kGroups; ++group) {
      scales_[group] = kScaleBytes == 0 ? factor : factor * small_scale(from, group);
      if constexpr (kHasMinimum) {
        const Vec minimum = kScaleBytes == 0 ? minimum_factor : minimum_factor * small_scale(from, kGroups + group);
        offsets_[group] = multiply_add(scales_[group], splat(1 << (kLayout.bits - 1)),
                                       kLayout.minimum == QuantLayout::kAdded ? minimum : -minimum);
      }
    }
  }

  HOTGRAPH_INLINE Vec add_product(const RoundedBlock& x, Vec sum) const {
    constexpr int kCount = kQuads / kGroups;
    Vec scaled{};
    HOTGRAPH_UNROLL
    for (int group = 0; group < kGroups; ++group) {
      const int part = kGroups == 1 ? 2 : group;
      const Vec dot = to_floats(
          dot_quads<kCount, kCentreBit>(codes_ + group * kCount, x.codes + 4 * group * kCount, x.negated_sums[part]));
      scaled = group == 0 ? dot * scales_[group] : multiply_add(dot, scales_[group], scaled);
      if constexpr (kHasMinimum) sum = multiply_add(offsets_[group], splat(x.sums[part]), sum);
    }
    return multiply_add(scaled, splat(x.scale), sum);
  }

  HOTGRAPH_INLINE void write_row(int64_t lane, float* to) const {
    constexpr int kCentre = (1 << (kCentreBit + 1)) / 2;
    for (int column = 0; column < kBlockColumns; ++column) {
      const int group = column * kGroups / kBlockColumns;
      const auto code = static_cast<int8_t>((codes_[column / 4][lane] >> (column % 4 * 8)) - kCentre);
      to[column] = scales_[group][lane] * static_cast<float>(code);
      if constexpr (kHasMinimum) to[column] += offsets_[group][lane];
    }
  }

 private:
  static constexpr int kGroups = kLayout.small_scales == 2 ? 2 : 1;
  static constexpr bool kIsCentred = kLayout.codes == QuantLayout::kCentred;
  /// Signed codes are made unsigned for the instruction that needs that.
  static constexpr bool kIsMoved = !kIsCentred && kHasQuadProducts && !kQuadsAreSigned;
  static constexpr int kCentreBit = kIsCentred ? kLayout.bits - 1 : (kIsMoved ? 7 : -1);

  HOTGRAPH_INLINE static Bits decode_quad(const std::byte* planes, int quad) {
    static constexpr int8_t kLevels[16] = {-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113};
    if constexpr (kLayout.bits == 8) return read<Bits>(planes + quad * sizeof(Bits));
    Bits codes{};
    HOTGRAPH_UNROLL
    for (int step = 0; step < 3; ++step) {
      const int width = 4 >> step;
      if ((kLayout.bits & width) == 0) continue;
      const int below = kLayout.bits & -(2 * width);
      const Bits plane = read<Bits>(planes + (below + quad % width) * sizeof(Bits));
      const int shift = quad / width * width - below;
      codes |= (shift < 0 ? plane << -shift : plane >> shift) & (0x01010101U * ((1U << width) - 1) << below);
    }
    return kLayout.codes == QuantLayout::kLevels ? look_up(kLevels, codes) : codes;
  }

  HOTGRAPH_INLINE static Vec small_scale(const std::byte* from, int index) {
    constexpr int kWidth = kHasMinimum && kGroups == 2 ? 4 : 8;
    const Bits topmost = zero_extend(read<Halves>(from)) << (32 - kWidth * (index + 1));
    return to_floats(kHasMinimum ? as<Ints>(topmost >> (32 - kWidth)) : as<Ints>(topmost) >> (32 - kWidth));
  }

  Bits codes_[kQuads];
  Vec scales_[kGroups];
  Vec offsets_[kGroups];
};

/// Calls visit(decoded, block, first row) for all of a wide panel, in the order in which it lies.
template <Quant kFormat, class Visit>
HOTGRAPH_INLINE void decode_panel(const std::byte* from, int64_t blocks, Visit visit) {
  using Decoded = DecodedBlock<kFormat>;
  constexpr int64_t kBlocks = info_of(kFormat).block_elements / kBlockColumns;
  for (int64_t first = 0; first < blocks; first += kBlocks) {
    for (int64_t row = 0; row < kWideWidth; row += kLanes) {
      const Vec factor = from_f16(read<Halves>(from));
      const Vec minimum_factor = Decoded::kHasMinimum ? from_f16(read<Halves>(from + sizeof(Halves))) : Vec{};
      from += (Decoded::kHasMinimum ? 2 : 1) * sizeof(Halves);
      for (int64_t block = 0; block < kBlocks; ++block, from += Decoded::kBytes) {
        HOTGRAPH_UNROLL
        for (int64_t line = 0; line < Decoded::kBytes + int64_t{sizeof(Halves)}; line += 64) {
          __builtin_prefetch(from + kFetchAhead + line);
        }
        visit(Decoded(from, factor, minimum_factor), first + block, row);
      }
    }
  }
}

template <Quant kFormat, bool kOneRow>
[[gnu::flatten, gnu::noinline]] void multiply_blocks(const QuantProduct& product) {
  const int64_t rows = kOneRow ? 1 : product.rows;
  const RoundedBlock* x = product.x;
  float* sums = product.sums;
  for (int64_t i = 0; i < rows * kWideWidth; i += kLanes) store(sums + i, Vec{});
  decode_panel<kFormat>(product.panel, product.blocks, [=](const auto& decoded, int64_t block, int64_t output) {
    for (int64_t row = 0; row < rows; ++row) {
      float* sum = sums + row * kWideWidth + output;
      store(sum, decoded.add_product(x[block * rows + row], load(sum)));
    }
  });
}

inline void multiply_quantized(Quant format, const QuantProduct& product) {
  with_format(format, [&]<Quant kFormat>() {
    product.rows == 1 ? multiply_blocks<kFormat, true>(product) : multiply_blocks<kFormat, false>(product);
  });
}

inline void dequantize_row(Quant format, const std::byte* panel, int64_t row, int64_t blocks, float* to) {
  with_format(format, [=]<Quant kFormat>() {
    decode_panel<kFormat>(panel, blocks, [=](const auto& decoded, int64_t block, int64_t first) {
      if (first == row / kLanes * kLanes) decoded.write_row(row - first, to + block * kBlockColumns);
    });
  });
}

}  // namespace hotgraph::cpu::HOTGRAPH_ISA
