// Built once for each instruction set, with HOTGRAPH_ISA as its name.

#include "cpu/simd/integer.h"

#include "cpu/simd/codes.h"
#include "cpu/simd/integer_tile.h"

namespace hotgraph::cpu::HOTGRAPH_ISA {
namespace {

FloatRange range_of(const float* x, int64_t count) {
  constexpr int kChains = 4;
  Vec least[kChains] = {}, most[kChains] = {};
  const auto take = [&](int chain, Vec values) {
    least[chain] = at_most(least[chain], values);
    most[chain] = at_least(most[chain], values);
  };
  for (; count >= kChains * kLanes; count -= kChains * kLanes) {
    HOTGRAPH_UNROLL
    for (int chain = 0; chain < kChains; ++chain, x += kLanes) take(chain, load(x));
  }
  for_each_vector(count, [&](int64_t i, int64_t lanes) { take(0, load(x + i, lanes)); });
  HOTGRAPH_UNROLL
  for (int chain = 1; chain < kChains; ++chain) {
    take(0, least[chain]);
    take(0, most[chain]);
  }
  return {-lane_max(-least[0]), lane_max(most[0])};
}

template <class Byte>
void from_bytes(void* __restrict result, const void* source, const void*, const void*, int64_t count) {
  for (int64_t i = 0; i < count; ++i) static_cast<float*>(result)[i] = static_cast<const Byte*>(source)[i];
}

/// A float beyond int32 is a multiple of 256, and so wraps to 0, unless it saturates int64 first.
void to_bytes(void* __restrict result, const void* source, const void*, const void*, int64_t count) {
  constexpr int64_t kPiece = 256;
  alignas(Vec) int32_t whole[kPiece];
  for (int64_t done = 0; done < count; done += kPiece) {
    const int64_t piece = lesser(count - done, kPiece);
    for_each_vector(piece, [&](int64_t i, int64_t lanes) {
      const Vec x = load(static_cast<const float*>(source) + done + i, lanes);
      const Ints value = __builtin_convertvector(magnitude(x) < 0x1p31F ? x : Vec{}, Ints) | (x >= 0x1p63F);
      std::memcpy(whole + i, &value, sizeof value);
    });
    for (int64_t i = 0; i < piece; ++i) static_cast<uint8_t*>(result)[done + i] = static_cast<uint8_t>(whole[i]);
  }
}

}  // namespace

const IntegerRoutines& integer_routines() {
  static constexpr IntegerRoutines kRoutines{
      .needs_split = needs_split,
      .multiply = multiply_integers,
      .unpack = unpack_codes,
      .multiply_row = multiply_codes,
      .range = range_of,
      .from_u8 = from_bytes<uint8_t>,
      .from_i8 = from_bytes<int8_t>,
      .to_byte = to_bytes,
  };
  return kRoutines;
}

}  // namespace hotgraph::cpu::HOTGRAPH_ISA
