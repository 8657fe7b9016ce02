#include "base/quant.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>

#include "base/dtype.h"
#include "base/text.h"

// Each struct is one block as GGUF stores it, and `at(i)` is its element i. Decoding is written to be read: the back
// ends have their own, which are fast.

namespace hotgraph {
namespace {

static_assert(std::endian::native == std::endian::little);

template <size_t kCount>
using Bytes = std::array<uint8_t, kCount>;

struct Half {
  uint16_t bits;
  float operator*(int factor) const { return f16_to_float(bits) * static_cast<float>(factor); }
  friend float operator+(float a, Half b) { return a + f16_to_float(b.bits); }
};

/// Element i of an array of `width`-bit fields. Each run of `run` bytes holds `run` elements in its lowest fields, the
/// next `run` in the fields above those, and so on.
template <size_t kCount>
int field(const Bytes<kCount>& bytes, int width, int run, int i) {
  const int per_run = run * 8 / width;
  return bytes[i / per_run * run + i % run] >> (i % per_run / run * width) & ((1 << width) - 1);
}

constexpr std::array<int8_t, 16> kNonLinearLevels = {-127, -104, -83, -65, -49, -35, -22, -10,
                                                     1,    13,   25,  38,  53,  69,  89,  113};

struct Q4_0 {
  Half scale;
  Bytes<16> low;
  float at(int i) const { return scale * (field(low, 4, 16, i) - 8); }
};

struct Q4_1 {
  Half scale, least;
  Bytes<16> low;
  float at(int i) const { return scale * field(low, 4, 16, i) + least; }
};

struct Q5_0 {
  Half scale;
  Bytes<4> high;
  Bytes<16> low;
  float at(int i) const { return scale * (field(low, 4, 16, i) + 16 * field(high, 1, 1, i) - 16); }
};

struct Q5_1 {
  Half scale, least;
  Bytes<4> high;
  Bytes<16> low;
  float at(int i) const { return scale * (field(low, 4, 16, i) + 16 * field(high, 1, 1, i)) + least; }
};

struct Q8_0 {
  Half scale;
  std::array<int8_t, 32> levels;
  float at(int i) const { return scale * levels[i]; }
};

struct Q2_K {
  Bytes<16> groups;
  Bytes<64> low;
  Half scale, offset;
  float at(int i) const {
    return scale * ((groups[i / 16] & 15) * field(low, 2, 32, i)) - offset * (groups[i / 16] >> 4);
  }
};

struct Q3_K {
  Bytes<32> high;
  Bytes<64> low;
  Bytes<8> groups_low;
  Bytes<4> groups_high;
  Half scale;
  float at(int i) const {
    const int group = field(groups_low, 4, 8, i / 16) + 16 * field(groups_high, 2, 4, i / 16) - 32;
    return scale * (group * (field(low, 2, 32, i) + 4 * field(high, 1, 32, i) - 4));
  }
};

/// How Q4_K and Q5_K open: a 6-bit scale and offset for each of eight groups. Those of the first four fill the low bits
/// of `first`. The others have four bits in `rest`, and two at the top of `first`.
struct GroupScales {
  Half scale, offset;
  std::array<Bytes<4>, 2> first;
  Bytes<4> rest;

  int six_bits(int which, int group) const {
    const int byte = first[which][group % 4];
    return group < 4 ? byte & 63 : (rest[group % 4] >> 4 * which & 15) + 16 * (byte >> 6);
  }
  float apply(int i, int level) const { return scale * (six_bits(0, i / 32) * level) - offset * six_bits(1, i / 32); }
};

struct Q4_K {
  GroupScales scales;
  Bytes<128> low;
  float at(int i) const { return scales.apply(i, field(low, 4, 32, i)); }
};

struct Q5_K {
  GroupScales scales;
  Bytes<32> high;
  Bytes<128> low;
  float at(int i) const { return scales.apply(i, field(low, 4, 32, i) + 16 * field(high, 1, 32, i)); }
};

struct Q6_K {
  Bytes<128> low;
  Bytes<64> high;
  std::array<int8_t, 16> groups;
  Half scale;
  float at(int i) const { return scale * (groups[i / 16] * (field(low, 4, 64, i) + 16 * field(high, 2, 32, i) - 32)); }
};

struct IQ4_NL {
  Half scale;
  Bytes<16> low;
  float at(int i) const { return scale * kNonLinearLevels[field(low, 4, 16, i)]; }
};

struct IQ4_XS {
  Half scale;
  Bytes<2> groups_high;
  Bytes<4> groups_low;
  Bytes<128> low;
  float at(int i) const {
    const int group = field(groups_low, 4, 1, i / 32) + 16 * field(groups_high, 2, 1, i / 32) - 32;
    return scale * (group * kNonLinearLevels[field(low, 4, 16, i)]);
  }
};

template <class Block, int kElements, size_t kBytes>
void decode(const std::byte* blocks, float* values, int64_t count) {
  static_assert(sizeof(Block) == kBytes);
  for (int64_t done = 0; done < count; done += kElements, blocks += kBytes) {
    Block block;
    std::memcpy(&block, blocks, kBytes);
    for (int i = 0; i < kElements; ++i) values[done + i] = block.at(i);
  }
}

// The encoders choose the levels that llama.cpp does. Their loops compare integers, which lets them vectorize.

using Values = std::array<float, 32>;

/// A NaN beats every number, so it reaches the scale and is not lost.
float largest_magnitude(const Values& values) {
  int32_t largest = 0;
  for (const float value : values) largest = std::max(largest, std::bit_cast<int32_t>(value) & 0x7fffffff);
  return std::bit_cast<float>(largest);
}

/// False where dividing by the scale would overflow or give NaN. The scale alone then decides what the block holds.
bool can_divide_by(float scale) { return std::isnormal(scale); }

Q8_0 encode_q8_0(const Values& values) {
  const float scale = largest_magnitude(values) / 127;
  Q8_0 block{{float_to_f16(scale)}, {}};
  if (!can_divide_by(scale)) return block;
  const float inverse = 1 / scale;
  for (size_t i = 0; i < values.size(); ++i) {
    // Rounds halves away from zero.
    const float level = values[i] * inverse;
    block.levels[i] = static_cast<int8_t>(static_cast<int32_t>(2 * level) - static_cast<int32_t>(level));
  }
  return block;
}

Q4_0 encode_q4_0(const Values& values) {
  // The first value of the largest magnitude becomes -8, the one level that has no opposite.
  const float largest = largest_magnitude(values);
  const auto extreme = std::ranges::find_if(values, [&](float value) { return std::abs(value) == largest; });
  const float scale = (extreme == values.end() ? largest : *extreme) / -8;
  const float inverse = can_divide_by(scale) ? 1 / scale : 0;
  Q4_0 block{{float_to_f16(scale)}, {}};
  block.low.fill(0x88);
  if (inverse == 0) return block;
  const auto level = [&](size_t i) { return std::min(static_cast<int32_t>(values[i] * inverse + 8.5F), 15); };
  for (size_t i = 0; i < 16; ++i) block.low[i] = static_cast<uint8_t>(level(i) | level(i + 16) << 4);
  return block;
}

template <auto kEncode>
void encode(const float* values, std::byte* blocks, int64_t count) {
  Values run;
  for (int64_t done = 0; done < count; done += std::ssize(run)) {
    std::memcpy(run.data(), values + done, sizeof run);
    const auto block = kEncode(run);
    std::memcpy(blocks, &block, sizeof block);
    blocks += sizeof block;
  }
}

}  // namespace

void dequantize(Quant format, const std::byte* blocks, float* values, int64_t count) {
  switch (format) {
#define X(name, number, elements, bytes) \
  case Quant::name: return decode<name, elements, bytes>(blocks, values, count);
    HOTGRAPH_QUANT_FORMATS(X)
#undef X
    case Quant::None: break;
  }
  fail<UnsupportedError>("only a block format can be dequantized");
}

void quantize(Quant format, const float* values, std::byte* blocks, int64_t count) {
  if (format == Quant::Q8_0) return encode<encode_q8_0>(values, blocks, count);
  if (format == Quant::Q4_0) return encode<encode_q4_0>(values, blocks, count);
  fail<UnsupportedError>("quantizing to ", info_of(format).name, " is not supported");
}

}  // namespace hotgraph
