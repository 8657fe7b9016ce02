#pragma once

#include <cuda_fp16.h>

#include <cstring>
#include <type_traits>

#include "linear/weights.h"

// The decoder of each block format. All of them give 32 weights as bytes, four to a word, ready for dp4a.

namespace hotgraph::cuda {

/// Weight i is scale[i / 16] * (signed byte i) + offset[i / 16].
struct Run {
  uint32_t words[8];
  float scale[2], offset[2];
};

/// The byte of a Run whose weight is zero, or about zero where the format stores its own offsets.
constexpr int middle_level(Quant format) {
  switch (format) {
    case Quant::Q2_K: return 2;
    case Quant::Q3_K: return 4;
    case Quant::Q4_0:
    case Quant::Q4_1:
    case Quant::Q4_K: return 8;
    case Quant::Q5_0:
    case Quant::Q5_1:
    case Quant::Q5_K: return 16;
    case Quant::Q6_K: return 32;
    default: return 0;
  }
}

/// Where a format's parts lie in a strip. Kernels must take sizes from here: nvcc silently drops device code that calls
/// info_of() at run time, because of the string in its result.
template <Quant kFormat>
struct Layout {
  static constexpr int kChunk = 16;
  static constexpr int kColumns = info_of(kFormat).block_elements;
  static constexpr int kBytes = info_of(kFormat).block_bytes;
  static constexpr int kChunks = kBytes / kChunk;
  static constexpr int kSpare = kBytes % kChunk;
  /// Whether the spare bytes end the stored block. Otherwise they begin it.
  static constexpr bool kSpareLast = kFormat == Quant::Q2_K || kFormat == Quant::Q3_K || kFormat == Quant::Q6_K;
  static constexpr int kStripBytes = kGroupRows * kBytes;
  static constexpr int kTileBytes = tile_bytes(kFormat);

  static constexpr int chunk_at(int row, int chunk) { return (chunk * kGroupRows + row) * kChunk; }
  static constexpr int spare_at(int row) { return chunk_at(0, kChunks) + row * kSpare; }

  static void place(const std::byte* block, int row, std::byte* strip) {
    const std::byte* chunks = kSpareLast ? block : block + kSpare;
    for (int i = 0; i < kChunks; ++i) std::memcpy(strip + chunk_at(row, i), chunks + i * kChunk, kChunk);
    std::memcpy(strip + spare_at(row), kSpareLast ? block + kChunks * kChunk : block, kSpare);
  }
};

/// One row's block in a strip, and which of its runs is wanted: number 2 * pair + member. They are given apart so that
/// the compiler can share the loads of a pair.
template <Quant kFormat>
struct Block {
  const std::byte* strip;
  int row, pair, member;

  __device__ int run() const { return 2 * pair + member; }
  __device__ uint4 chunk(int index) const { return read<uint4>(Layout<kFormat>::chunk_at(row, index)); }
  __device__ uint32_t word(int chunk, int index) const {
    return read<uint32_t>(Layout<kFormat>::chunk_at(row, chunk) + 4 * index);
  }
  /// The spare bytes, in units of two.
  __device__ uint32_t spare(int index) const { return read<uint16_t>(Layout<kFormat>::spare_at(row) + 2 * index); }

  template <class T>
  __device__ T read(int offset) const {
    return *reinterpret_cast<const T*>(strip + offset);
  }
};

namespace decoders {

inline constexpr uint32_t kEachByte = 0x01010101;

__device__ __forceinline__ float half_at(uint32_t bits) {
  return __half2float(__ushort_as_half(static_cast<uint16_t>(bits)));
}

__device__ __forceinline__ float byte_at(uint32_t word, int index) {
  return static_cast<float>(word >> 8 * index & 0xff);
}

/// Takes `width` bits from bit `from` of each of 32 bytes, and adds them to the run's bytes at bit `to`.
__device__ __forceinline__ void add_bits(Run& run, uint4 first, uint4 second, int from, int width, int to = 0) {
  const uint32_t words[8] = {first.x, first.y, first.z, first.w, second.x, second.y, second.z, second.w};
  const uint32_t mask = ((1U << width) - 1) * kEachByte << to;
#pragma unroll
  for (int i = 0; i < 8; ++i) run.words[i] |= __funnelshift_r(words[i], words[i], from - to) & mask;
}

/// The low halves of 16 bytes, then their high halves.
__device__ __forceinline__ void add_nibbles(Run& run, uint4 chunk) {
  add_bits(run, chunk, {chunk.x >> 4, chunk.y >> 4, chunk.z >> 4, chunk.w >> 4}, 0, 4);
}

/// Bit i becomes bit 4 of byte i. The product makes four copies of a nibble, seven bits apart.
__device__ __forceinline__ void add_fifth_bits(Run& run, uint32_t bits) {
#pragma unroll
  for (int i = 0; i < 8; ++i) run.words[i] |= (bits >> 4 * i & 0xf) * 0x02040810 & 0x10 * kEachByte;
}

/// The IQ4 levels of the four nibbles in the low half of a word.
__device__ __forceinline__ uint32_t levels_of(uint32_t nibbles) {
  // -127, -104, -83, -65, -49, -35, -22, -10 and 1, 13, 25, 38, 53, 69, 89, 113
  const uint32_t negative = __byte_perm(0xbfad9881, 0xf6eaddcf, nibbles & 0x7777);
  const uint32_t positive = __byte_perm(0x26190d01, 0x71594535, nibbles & 0x7777);
  return __byte_perm(negative, positive, 0x3210 | (nibbles >> 1 & 0x4444));
}

/// As add_nibbles, with each replaced by its level.
__device__ __forceinline__ void set_levels(Run& run, uint4 chunk) {
  const uint32_t words[4] = {chunk.x, chunk.y, chunk.z, chunk.w};
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const uint32_t low = levels_of(words[i]), high = levels_of(words[i] >> 16);
    run.words[i] = __byte_perm(low, high, 0x6420);
    run.words[i + 4] = __byte_perm(low, high, 0x7531);
  }
}

__device__ __forceinline__ Run affine(float scale, float offset) { return {{}, {scale, scale}, {offset, offset}}; }

template <Quant kFormat>
__device__ __forceinline__ Run centred(Block<kFormat>, float first_scale, float second_scale) {
  constexpr float kZero = middle_level(kFormat);
  return {{}, {first_scale, second_scale}, {-kZero * first_scale, -kZero * second_scale}};
}

/// The first chunk of Q4_K and Q5_K: two factors, then a 6-bit scale and minimum for each run.
__device__ __forceinline__ Run from_header(uint4 header, int pair, int member) {
  constexpr uint32_t kLow4 = 0x0f * kEachByte, kLow6 = 0x3f * kEachByte, kHigh2 = 0x30 * kEachByte;
  const uint32_t scales = pair < 2 ? header.y & kLow6 : (header.w & kLow4) | (header.y >> 2 & kHigh2);
  const uint32_t minima = pair < 2 ? header.z & kLow6 : (header.w >> 4 & kLow4) | (header.z >> 2 & kHigh2);
  const int shift = 16 * (pair & 1);
  return affine(half_at(header.x) * byte_at(scales >> shift, member),
                -half_at(header.x >> 16) * byte_at(minima >> shift, member));
}

__device__ __forceinline__ Run decode(Block<Quant::Q4_0> block) {
  const float scale = half_at(block.spare(0));
  Run run = centred(block, scale, scale);
  add_nibbles(run, block.chunk(0));
  return run;
}

__device__ __forceinline__ Run decode(Block<Quant::Q4_1> block) {
  Run run = affine(half_at(block.spare(0)), half_at(block.spare(1)));
  add_nibbles(run, block.chunk(0));
  return run;
}

__device__ __forceinline__ Run decode(Block<Quant::Q5_0> block) {
  const float scale = half_at(block.spare(0));
  Run run = centred(block, scale, scale);
  add_nibbles(run, block.chunk(0));
  add_fifth_bits(run, block.spare(1) | block.spare(2) << 16);
  return run;
}

__device__ __forceinline__ Run decode(Block<Quant::Q5_1> block) {
  Run run = affine(half_at(block.spare(0)), half_at(block.spare(1)));
  add_nibbles(run, block.chunk(0));
  add_fifth_bits(run, block.spare(2) | block.spare(3) << 16);
  return run;
}

__device__ __forceinline__ Run decode(Block<Quant::Q8_0> block) {
  Run run = affine(half_at(block.spare(0)), 0);
  add_bits(run, block.chunk(0), block.chunk(1), 0, 8);
  return run;
}

__device__ __forceinline__ Run decode(Block<Quant::Q2_K> block) {
  const uint32_t both = block.word(0, block.pair) >> 16 * block.member;
  const uint32_t scales = both & 0x0f0f, minima = both >> 4 & 0x0f0f;
  const float scale = half_at(block.spare(0)), offset = -half_at(block.spare(1));
  Run run{{},
          {scale * byte_at(scales, 0), scale * byte_at(scales, 1)},
          {offset * byte_at(minima, 0), offset * byte_at(minima, 1)}};
  const int first = 1 + (block.pair & 2);
  add_bits(run, block.chunk(first), block.chunk(first + 1), 2 * (block.run() & 3), 2);
  return run;
}

__device__ __forceinline__ Run decode(Block<Quant::Q3_K> block) {
  const uint32_t scales = (block.spare(block.run() & 3) >> 2 * (block.pair & 2) & 0x0f0f) |
                          (block.spare(4 + block.member) >> 2 * block.pair & 0x0303) << 4;
  const float scale = half_at(block.spare(6));
  Run run = centred(block, scale * (byte_at(scales, 0) - 32), scale * (byte_at(scales, 1) - 32));
  const int first = 2 + (block.pair & 2);
  add_bits(run, block.chunk(first), block.chunk(first + 1), 2 * (block.run() & 3), 2);
  add_bits(run, block.chunk(0), block.chunk(1), block.run(), 1, 2);
  return run;
}

__device__ __forceinline__ Run decode(Block<Quant::Q4_K> block) {
  Run run = from_header(block.chunk(0), block.pair, block.member);
  add_bits(run, block.chunk(1 + 2 * block.pair), block.chunk(2 + 2 * block.pair), 4 * block.member, 4);
  return run;
}

__device__ __forceinline__ Run decode(Block<Quant::Q5_K> block) {
  Run run = from_header(block.chunk(0), block.pair, block.member);
  add_bits(run, block.chunk(3 + 2 * block.pair), block.chunk(4 + 2 * block.pair), 4 * block.member, 4);
  add_bits(run, block.chunk(1), block.chunk(2), block.run(), 1, 4);
  return run;
}

__device__ __forceinline__ Run decode(Block<Quant::Q6_K> block) {
  const uint32_t scales = block.word(12, block.pair) >> 16 * block.member;
  const float scale = half_at(block.spare(0));
  Run run = centred(block, scale * static_cast<int8_t>(scales), scale * static_cast<int8_t>(scales >> 8));
  const int low = 2 * (block.pair & 2) + 2 * block.member, high = 8 + (block.pair & 2);
  add_bits(run, block.chunk(low), block.chunk(low + 1), 4 * (block.pair & 1), 4);
  add_bits(run, block.chunk(high), block.chunk(high + 1), 2 * (block.run() & 3), 2, 4);
  return run;
}

__device__ __forceinline__ Run decode(Block<Quant::IQ4_NL> block) {
  Run run = affine(half_at(block.spare(0)), 0);
  set_levels(run, block.chunk(0));
  return run;
}

__device__ __forceinline__ Run decode(Block<Quant::IQ4_XS> block) {
  const uint32_t low = block.spare(2 + block.pair / 2) >> 4 * (block.run() & 3) & 0xf;
  const uint32_t high = block.spare(1) >> 2 * block.run() & 3;
  Run run = affine(half_at(block.spare(0)) * (static_cast<float>(low | high << 4) - 32), 0);
  set_levels(run, block.chunk(block.run()));
  return run;
}

}  // namespace decoders

/// Run 2 * pair + member of one row of a tile.
template <Quant kFormat>
__device__ __forceinline__ Run decode_run(const std::byte* tile, int row, int pair, int member) {
  using L = Layout<kFormat>;
  static_assert(L::kColumns == kRunColumns || L::kColumns == kTileColumns);
  if constexpr (L::kColumns == kRunColumns) tile += (2 * pair + member) * L::kStripBytes;
  return decoders::decode(Block<kFormat>{tile, row, pair, member});
}

/// Weights 8 * index to 8 * index + 7. A byte becomes a float inside the fraction of 2^23, which is quicker than a
/// conversion.
__device__ __forceinline__ void expand(const Run& run, int index, float (&values)[8]) {
#pragma unroll
  for (int i = 0; i < 8; ++i) {
    const uint32_t bits = __byte_perm(run.words[2 * index + i / 4] ^ 0x80808080, 0x4b000000, 0x7440 + i % 4);
    values[i] = fmaf(__uint_as_float(bits) - (0x1p23F + 128), run.scale[index / 2], run.offset[index / 2]);
  }
}

/// Calls visit(std::integral_constant<Quant, format>), unless the format is None.
#pragma nv_exec_check_disable
template <class Visit>
__host__ __device__ __forceinline__ void with_format(Quant format, Visit visit) {
  switch (format) {
#define X(name, number, elements, bytes) \
  case Quant::name: return visit(std::integral_constant<Quant, Quant::name>{});
    HOTGRAPH_QUANT_FORMATS(X)
#undef X
    case Quant::None: return;
  }
}

/// Fills ceil(rows / 8) groups.
template <Quant kFormat>
void pack_groups(const std::byte* source, int64_t rows, int64_t row_stride, std::byte* destination) {
  using L = Layout<kFormat>;
  for (int64_t first = 0; first < rows; first += kGroupRows) {
    const int present = rows - first < kGroupRows ? static_cast<int>(rows - first) : kGroupRows;
    if (present < kGroupRows) std::memset(destination, 0, static_cast<size_t>(kGroupRows * row_stride));
    for (int64_t at = 0; at < row_stride; at += L::kBytes, destination += L::kStripBytes) {
      for (int row = 0; row < present; ++row) L::place(source + (first + row) * row_stride + at, row, destination);
    }
  }
}

}  // namespace hotgraph::cuda
