#pragma once

#include "cpu/simd/functions.h"

// Vectors of small integers, and their dot products within each 32-bit lane. With vector.h, this is all the code that
// tells the instruction sets apart.

namespace hotgraph::cpu::HOTGRAPH_ISA {

using Ints = int32_t __attribute__((vector_size(kLanes * 4)));
using Shorts = int16_t __attribute__((vector_size(kLanes * 4)));
using WrappingShorts = uint16_t __attribute__((vector_size(kLanes * 4)));
using Bytes = uint8_t __attribute__((vector_size(kLanes * 4)));

template <class To, class From>
HOTGRAPH_INLINE To as(From x) {
  return __builtin_bit_cast(To, x);
}

template <class T>
HOTGRAPH_INLINE T read(const void* from) {
  T x;
  std::memcpy(&x, from, sizeof x);
  return x;
}

template <class T>
HOTGRAPH_INLINE T pinned(T x) {
  Vec held = as<Vec>(x);
  pin(held);
  return as<T>(held);
}

/// The same four bytes in every lane.
HOTGRAPH_INLINE Bits splat_word(const void* from) { return read<uint32_t>(from) + Bits{}; }
HOTGRAPH_INLINE Vec to_floats(Ints x) { return __builtin_convertvector(x, Vec); }

#if defined(__AVX512F__)

HOTGRAPH_INLINE Bits zero_extend(Halves x) { return as<Bits>(_mm512_maskz_cvtepu16_epi32(0xFFFF, as<__m256i>(x))); }
HOTGRAPH_INLINE Bits look_up(const int8_t (&table)[16], Bits indices) {
  return as<Bits>(
      _mm512_shuffle_epi8(_mm512_maskz_broadcast_i32x4(0xFFFF, read<__m128i>(table)), as<__m512i>(indices)));
}
HOTGRAPH_INLINE Ints add_pairs(WrappingShorts x) {
  return as<Ints>(_mm512_madd_epi16(as<__m512i>(x), _mm512_set1_epi16(1)));
}
HOTGRAPH_INLINE WrappingShorts pair_products(Bits codes, Bits x) {
  return as<WrappingShorts>(_mm512_maddubs_epi16(as<__m512i>(codes), as<__m512i>(x)));
}
HOTGRAPH_INLINE WrappingShorts signed_pair_products(Bits codes, Bits x) {
  const auto w = as<__m512i>(codes);
  const __m512i flipped = _mm512_mask_sub_epi8(as<__m512i>(x), _mm512_movepi8_mask(w), __m512i{}, as<__m512i>(x));
  return pair_products(as<Bits>(_mm512_abs_epi8(w)), as<Bits>(flipped));
}

#elif defined(__AVX2__)

HOTGRAPH_INLINE Bits zero_extend(Halves x) { return as<Bits>(_mm256_cvtepu16_epi32(as<__m128i>(x))); }
HOTGRAPH_INLINE Bits look_up(const int8_t (&table)[16], Bits indices) {
  return as<Bits>(_mm256_shuffle_epi8(_mm256_broadcastsi128_si256(read<__m128i>(table)), as<__m256i>(indices)));
}
HOTGRAPH_INLINE Ints add_pairs(WrappingShorts x) {
  return as<Ints>(_mm256_madd_epi16(as<__m256i>(x), _mm256_set1_epi16(1)));
}
HOTGRAPH_INLINE WrappingShorts pair_products(Bits codes, Bits x) {
  return as<WrappingShorts>(_mm256_maddubs_epi16(as<__m256i>(codes), as<__m256i>(x)));
}
HOTGRAPH_INLINE WrappingShorts signed_pair_products(Bits codes, Bits x) {
  const auto w = as<__m256i>(codes);
  return pair_products(as<Bits>(_mm256_abs_epi8(w)), as<Bits>(_mm256_sign_epi8(as<__m256i>(x), w)));
}

#else

HOTGRAPH_INLINE Bits zero_extend(Halves x) { return __builtin_convertvector(x, Bits); }

/// Replaces each byte, which is below 16.
HOTGRAPH_INLINE Bits look_up(const int8_t (&table)[16], Bits indices) {
#if defined(__aarch64__)
  return as<Bits>(vqtbl1q_s8(vld1q_s8(table), as<uint8x16_t>(indices)));
#else
  auto bytes = as<Bytes>(indices);
  for (int i = 0; i < kLanes * 4; ++i) bytes[i] = static_cast<uint8_t>(table[bytes[i]]);
  return as<Bits>(bytes);
#endif
}

/// Adds the two signed halves of each lane.
HOTGRAPH_INLINE Ints add_pairs(WrappingShorts x) { return (as<Ints>(as<Bits>(x) << 16) >> 16) + (as<Ints>(x) >> 16); }

/// Multiplies signed bytes, and adds neighbouring products. x is never -128, so they fit.
HOTGRAPH_INLINE WrappingShorts signed_pair_products(Bits codes, Bits x) {
  const auto even = [](Bits bytes) { return as<Shorts>(as<WrappingShorts>(bytes) << 8) >> 8; };
  const auto odd = [](Bits bytes) { return as<Shorts>(bytes) >> 8; };
  return as<WrappingShorts>(even(codes) * even(x) + odd(codes) * odd(x));
}
/// The same for codes that are not negative.
HOTGRAPH_INLINE WrappingShorts pair_products(Bits codes, Bits x) { return signed_pair_products(codes, x); }

#endif

// With kHasUnsignedPairs, pair_products() takes any unsigned first operand, and its sums saturate. With kLookUpWraps,
// look_up() reads only the low four bits of an index, and gives 0 for a negative one.
#if defined(__AVX2__)
inline constexpr bool kHasUnsignedPairs = true, kLookUpWraps = true;
#else
inline constexpr bool kHasUnsignedPairs = false, kLookUpWraps = false;
#endif

/// Multiplies bytes that have been widened to 16 bits, and adds the two products in each lane.
HOTGRAPH_INLINE Bits short_products(Bits a, Bits b) {
#if defined(__AVX512F__)
  return as<Bits>(_mm512_madd_epi16(as<__m512i>(a), as<__m512i>(b)));
#elif defined(__AVX2__)
  return as<Bits>(_mm256_madd_epi16(as<__m256i>(a), as<__m256i>(b)));
#elif defined(__aarch64__)
  return as<Bits>(vpaddlq_s16(as<int16x8_t>(as<Shorts>(a) * as<Shorts>(b))));
#else
  return as<Bits>(add_pairs(as<WrappingShorts>(a) * as<WrappingShorts>(b)));
#endif
}

/// sum += x, in the order written and with the sum staying in its register.
HOTGRAPH_INLINE void accumulate(Bits& sum, Bits x) {
  Bits copy = sum;
#if defined(__AVX2__)
  asm volatile("vpaddd %1, %0, %0" : "+v"(copy) : "v"(x));
#else
  copy = pinned(copy + x);
#endif
  sum = copy;
}

// With kHasQuadProducts, one instruction adds to each lane the products of four bytes with four signed ones. The first
// four are signed too if kQuadsAreSigned.
#if defined(__AVX512VNNI__)
inline constexpr bool kHasQuadProducts = true, kQuadsAreSigned = false;
HOTGRAPH_INLINE Bits add_quad_products(Bits sum, Bits a, Bits b) {
  return as<Bits>(_mm512_dpbusd_epi32(as<__m512i>(sum), as<__m512i>(a), as<__m512i>(b)));
}
#elif defined(__AVXVNNI__) && !defined(__AVX512F__)
inline constexpr bool kHasQuadProducts = true, kQuadsAreSigned = false;
HOTGRAPH_INLINE Bits add_quad_products(Bits sum, Bits a, Bits b) {
  return as<Bits>(_mm256_dpbusd_avx_epi32(as<__m256i>(sum), as<__m256i>(a), as<__m256i>(b)));
}
#elif defined(__ARM_FEATURE_DOTPROD)
inline constexpr bool kHasQuadProducts = true, kQuadsAreSigned = true;
HOTGRAPH_INLINE Bits add_quad_products(Bits sum, Bits a, Bits b) {
  return as<Bits>(vdotq_s32(as<int32x4_t>(sum), as<int8x16_t>(a), as<int8x16_t>(b)));
}
#else
inline constexpr bool kHasQuadProducts = false, kQuadsAreSigned = false;
Bits add_quad_products(Bits sum, Bits a, Bits b);
#endif

inline constexpr bool kSumsPairs = kHasUnsignedPairs && !kHasQuadProducts;

/// Moves each byte between uint8 and int8.
inline constexpr uint32_t kByteSigns = 0x80808080;

/// A byte for each lane, and the other way round each lane's lowest byte.
using LaneBytes = uint8_t __attribute__((vector_size(kLanes)));
#if defined(__AVX512F__)
HOTGRAPH_INLINE Ints to_lanes(LaneBytes x) { return as<Ints>(_mm512_maskz_cvtepu8_epi32(0xFFFF, as<__m128i>(x))); }
HOTGRAPH_INLINE LaneBytes low_bytes(Bits x) {
  return as<LaneBytes>(_mm512_maskz_cvtepi32_epi8(0xFFFF, as<__m512i>(x)));
}
#elif defined(__AVX2__)
HOTGRAPH_INLINE Ints to_lanes(LaneBytes x) { return as<Ints>(_mm256_cvtepu8_epi32(_mm_cvtsi64_si128(as<int64_t>(x)))); }
HOTGRAPH_INLINE LaneBytes low_bytes(Bits x) {
  const __m256i picked = _mm256_shuffle_epi8(as<__m256i>(x), _mm256_set1_epi32(0x0C080400));
  const __m128i joined = _mm_unpacklo_epi32(_mm256_castsi256_si128(picked), _mm256_extracti128_si256(picked, 1));
  return as<LaneBytes>(static_cast<int64_t>(_mm_cvtsi128_si64(joined)));
}
#elif defined(__aarch64__)
HOTGRAPH_INLINE Ints to_lanes(LaneBytes x) {
  return as<Ints>(vmovl_u16(vget_low_u16(vmovl_u8(vcreate_u8(as<uint32_t>(x))))));
}
HOTGRAPH_INLINE LaneBytes low_bytes(Bits x) {
  return as<LaneBytes>(as<Bits>(vqtbl1q_u8(as<uint8x16_t>(x), as<uint8x16_t>(0x0C080400U + Bits{})))[0]);
}
#else
HOTGRAPH_INLINE Ints to_lanes(LaneBytes x) { return __builtin_convertvector(x, Ints); }
HOTGRAPH_INLINE LaneBytes low_bytes(Bits x) { return __builtin_convertvector(x, LaneBytes); }
#endif

/// round(), which is longer without an instruction for it.
HOTGRAPH_INLINE Vec nearest(Vec x) {
#if defined(__AVX512F__)
  return _mm512_maskz_roundscale_ps(0xFFFF, x, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC);
#elif defined(__AVX2__)
  return _mm256_round_ps(x, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC);
#elif defined(__aarch64__)
  return vrndnq_f32(x);
#else
  return round(x);
#endif
}

/// These two touch only `count` bytes.
HOTGRAPH_INLINE Ints load_bytes(const uint8_t* from, int64_t count) {
  if (count == kLanes) return to_lanes(read<LaneBytes>(from));
#if defined(__AVX512F__)
  return to_lanes(as<LaneBytes>(_mm_maskz_loadu_epi8(static_cast<__mmask16>((1U << count) - 1), from)));
#else
  LaneBytes x{};
  std::memcpy(&x, from, static_cast<size_t>(count % kLanes));
  return to_lanes(x);
#endif
}
HOTGRAPH_INLINE void store_bytes(uint8_t* to, Bits x, int64_t count) {
  if (count == kLanes) {
    const LaneBytes all = low_bytes(x);
    std::memcpy(to, &all, sizeof all);
  } else {
    const LaneBytes some = low_bytes(x);
#if defined(__AVX512F__)
    _mm_mask_storeu_epi8(to, static_cast<__mmask16>((1U << count) - 1), as<__m128i>(some));
#else
    std::memcpy(to, &some, static_cast<size_t>(count % kLanes));
#endif
  }
}

/// Rounds small values and moves them by `zero`, in the lowest byte of each lane.
HOTGRAPH_INLINE Bits to_codes(Vec x, int32_t zero) { return bits_of(x + kRounder) + static_cast<uint32_t>(zero); }

/// Writes the codes of four vectors, two to each place: the values rounded and moved by `zero`, which must leave them
/// within uint8.
HOTGRAPH_INLINE void store_codes(uint8_t* first, uint8_t* second, const Vec (&x)[4], int32_t zero) {
#if defined(__AVX2__) && !defined(__AVX512F__)
  const auto shorts = [&](Vec a, Vec b) {
    const auto whole = as<Shorts>(_mm256_packs_epi32(_mm256_cvtps_epi32(a), _mm256_cvtps_epi32(b)));
    return as<__m256i>(whole + static_cast<int16_t>(zero));
  };
  const __m256i codes = _mm256_permutevar8x32_epi32(_mm256_packus_epi16(shorts(x[0], x[1]), shorts(x[2], x[3])),
                                                    _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7));
  _mm256_storeu2_m128i(reinterpret_cast<__m128i*>(second), reinterpret_cast<__m128i*>(first), codes);
#else
  HOTGRAPH_UNROLL
  for (int i = 0; i < 4; ++i) store_bytes((i < 2 ? first : second) + i % 2 * kLanes, to_codes(x[i], zero), kLanes);
#endif
}

}  // namespace hotgraph::cpu::HOTGRAPH_ISA
