#pragma once

#include "cpu/simd/vector.h"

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

/// Whether pair_products() takes any unsigned first operand. Its sums then saturate.
#if defined(__AVX2__)
inline constexpr bool kHasUnsignedPairs = true;
#else
inline constexpr bool kHasUnsignedPairs = false;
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

// add_quad_products() adds to each lane the products of four unsigned bytes, less kQuadBias, with four signed ones. It
// may be called only if has_quad_products().
#if defined(__AVX512F__)

inline constexpr bool kMayHaveQuadProducts = true;
inline constexpr int kQuadBias = 0;
HOTGRAPH_INLINE bool has_quad_products() { return __builtin_cpu_supports("avx512vnni"); }
/// Assembly keeps the compiler from using VNNI anywhere else.
HOTGRAPH_INLINE Bits add_quad_products(Bits sum, Bits x, Bits w) {
  asm("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(x), "v"(w));
  return sum;
}

#elif defined(__ARM_FEATURE_DOTPROD)

inline constexpr bool kMayHaveQuadProducts = true;
inline constexpr int kQuadBias = 128;
HOTGRAPH_INLINE bool has_quad_products() { return true; }
HOTGRAPH_INLINE Bits add_quad_products(Bits sum, Bits x, Bits w) {
  return as<Bits>(vdotq_s32(as<int32x4_t>(sum), as<int8x16_t>(x ^ 0x80808080), as<int8x16_t>(w)));
}

#else

inline constexpr bool kMayHaveQuadProducts = false;
inline constexpr int kQuadBias = 0;
HOTGRAPH_INLINE bool has_quad_products() { return false; }
Bits add_quad_products(Bits sum, Bits x, Bits w);

#endif

/// In each lane, the dot product of `kCount` quads of codes with as many of x, plus both halves of `start`.
///
/// Unsigned codes are summed in 16 bits. That may wrap on the way, but the caller's `start` takes the codes' centre
/// out, and then 32 codes of 5 bits, or 16 of 6, end within the range.
template <int kCount, bool kSigned>
HOTGRAPH_INLINE Ints dot_quads(const Bits* codes, const int8_t* x, WrappingShorts start) {
#if defined(__ARM_FEATURE_DOTPROD)
  auto sum = vpaddlq_s16(as<int16x8_t>(start));
  HOTGRAPH_UNROLL
  for (int i = 0; i < kCount; ++i) sum = vdotq_s32(sum, as<int8x16_t>(codes[i]), as<int8x16_t>(splat_word(x + 4 * i)));
  return as<Ints>(sum);
#else
  if constexpr (kSigned) {
    Ints sum{};
    HOTGRAPH_UNROLL
    for (int i = 0; i < kCount; ++i)
      sum = pinned(sum + add_pairs(signed_pair_products(codes[i], splat_word(x + 4 * i))));
    return sum;
  } else {
    HOTGRAPH_UNROLL
    for (int i = 0; i < kCount; ++i) start = pinned(start + pair_products(codes[i], splat_word(x + 4 * i)));
    return add_pairs(start);
  }
#endif
}

}  // namespace hotgraph::cpu::HOTGRAPH_ISA
