#pragma once

#include <cstdint>
#include <cstring>

#include "base/dtype.h"

#if defined(__AVX2__)
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

// A vector of floats as wide as the instruction set allows. Only this file and bytes.h tell the sets apart.
//
// Code in this folder calls no inline function or template from outside its namespace, std::min included: the linker
// keeps one copy of those, and might choose the one with instructions that the processor lacks.

namespace hotgraph::cpu::HOTGRAPH_ISA {

// A register tile is kTileRows by kTileVectors, which fills three quarters of the registers with sums.
#if defined(__AVX512F__)
inline constexpr int64_t kLanes = 16;
inline constexpr int kTileVectors = 4;
#elif defined(__AVX2__)
inline constexpr int64_t kLanes = 8;
inline constexpr int kTileVectors = 2;
#elif defined(__aarch64__)
inline constexpr int64_t kLanes = 4;
inline constexpr int kTileVectors = 4;
#else
inline constexpr int64_t kLanes = 4;
inline constexpr int kTileVectors = 2;
#endif

using Vec = float __attribute__((vector_size(kLanes * 4)));
using Bits = uint32_t __attribute__((vector_size(kLanes * 4)));
using Halves = uint16_t __attribute__((vector_size(kLanes * 2)));

inline constexpr float kInfinity = __builtin_inff();
inline constexpr uint32_t kSignBit = 0x80000000;

#define HOTGRAPH_INLINE [[gnu::always_inline]] inline
#define HOTGRAPH_UNROLL _Pragma("GCC unroll 16")

HOTGRAPH_INLINE int64_t lesser(int64_t a, int64_t b) { return a < b ? a : b; }

HOTGRAPH_INLINE Bits bits_of(Vec x) { return __builtin_bit_cast(Bits, x); }
HOTGRAPH_INLINE Vec from_bits(Bits x) { return __builtin_bit_cast(Vec, x); }
HOTGRAPH_INLINE Vec splat(float x) { return x - Vec{}; }

HOTGRAPH_INLINE Vec load(const float* from) {
  Vec x;
  std::memcpy(&x, from, sizeof x);
  return x;
}
HOTGRAPH_INLINE void store(float* to, Vec x) { std::memcpy(to, &x, sizeof x); }

HOTGRAPH_INLINE auto first_lanes(int64_t count) {
  Vec index{};
  HOTGRAPH_UNROLL
  for (int i = 0; i < kLanes; ++i) index[i] = static_cast<float>(i);
  return index < splat(static_cast<float>(count));
}

/// Touches only the first `count` values, and gives zeros in the other lanes.
HOTGRAPH_INLINE Vec load(const float* from, int64_t count) {
  if (count == kLanes) return load(from);
#if defined(__AVX512F__)
  return _mm512_maskz_loadu_ps(static_cast<__mmask16>((1U << count) - 1), from);
#elif defined(__AVX2__)
  return _mm256_maskload_ps(from, __builtin_bit_cast(__m256i, first_lanes(count)));
#else
  return Vec{from[0], count > 1 ? from[1] : 0, count > 2 ? from[2] : 0, 0};
#endif
}

HOTGRAPH_INLINE void store(float* to, Vec x, int64_t count) {
  if (count == kLanes) return store(to, x);
#if defined(__AVX512F__)
  _mm512_mask_storeu_ps(to, static_cast<__mmask16>((1U << count) - 1), x);
#elif defined(__AVX2__)
  _mm256_maskstore_ps(to, __builtin_bit_cast(__m256i, first_lanes(count)), x);
#else
  to[0] = x[0];
  if (count > 1) to[1] = x[1];
  if (count > 2) to[2] = x[2];
#endif
}

/// Calls visit(start, lanes) for each vector of a row. Only the last can be short.
template <class Visit>
[[gnu::flatten]] inline void for_each_vector(int64_t count, Visit visit) {
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) visit(i, kLanes);
  if (i < count) visit(i, (count - i) % kLanes);
}

/// a * b + c
HOTGRAPH_INLINE Vec multiply_add(Vec a, Vec b, Vec c) {
#if defined(__AVX512F__)
  return _mm512_fmadd_ps(a, b, c);
#elif defined(__AVX2__) && defined(__FMA__)
  return _mm256_fmadd_ps(a, b, c);
#elif defined(__aarch64__)
  return vfmaq_f32(c, a, b);
#else
  return a * b + c;
#endif
}

/// Makes the compiler hold x in a register here. Left alone, it reorders an unrolled loop until sums spill.
HOTGRAPH_INLINE void pin([[maybe_unused]] Vec& x) {
#if defined(__x86_64__)
  asm volatile("" : "+v"(x));
#elif defined(__aarch64__)
  asm volatile("" : "+w"(x));
#endif
}

/// sum += a * b, in the order written, and with the sum staying in its register.
HOTGRAPH_INLINE void accumulate(Vec& sum, Vec a, Vec b) {
  Vec copy = sum;  // As an operand itself, an element of an array would stay in memory.
#if defined(__AVX2__)
  asm volatile("vfmadd231ps %2, %1, %0" : "+v"(copy) : "v"(a), "v"(b));
#else
  copy = multiply_add(a, b, copy);
  pin(copy);
#endif
  sum = copy;
}

/// Hides where an address came from. The compiler would otherwise compute those of all steps ahead, and spill them.
template <class T>
HOTGRAPH_INLINE void pin(T*& address) {
  asm("" : "+r"(address));
}

HOTGRAPH_INLINE Vec from_f16(Halves x) {
#if defined(__AVX512F__)
  return _mm512_maskz_cvtph_ps(0xFFFF, __builtin_bit_cast(__m256i, x));
#elif defined(__AVX2__) && defined(__F16C__)
  return _mm256_cvtph_ps(__builtin_bit_cast(__m128i, x));
#elif defined(__aarch64__)
  return vcvt_f32_f16(vreinterpret_f16_u16(x));
#else
  // A subnormal half gets the smallest normal exponent, and then loses the leading 1 which that implies.
  const Bits bits = __builtin_convertvector(x, Bits);
  const Bits size = (bits & 0x7FFF) << 13;
  const Vec normal = from_bits(size + (112 << 23));
  const Vec subnormal = from_bits(size + (113 << 23)) - 0x1p-14F;
  const Vec y = normal < 0x1p-14F ? subnormal : (normal < 0x1p16F ? normal : from_bits(size | 0x7F800000));
  return from_bits(bits_of(y) | (bits & 0x8000) << 16);
#endif
}

HOTGRAPH_INLINE Halves to_f16(Vec x) {
#if defined(__AVX512F__)
  return __builtin_bit_cast(Halves, _mm512_maskz_cvtps_ph(0xFFFF, x, _MM_FROUND_TO_NEAREST_INT));
#elif defined(__AVX2__) && defined(__F16C__)
  return __builtin_bit_cast(Halves, _mm256_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT));
#elif defined(__aarch64__)
  return vreinterpret_u16_f16(vcvt_f16_f32(x));
#else
  Halves y{};
  for (int i = 0; i < kLanes; ++i) y[i] = float_to_f16(x[i]);
  return y;
#endif
}

using Doubles = double __attribute__((vector_size(kLanes * 4)));

/// Half a vector of floats.
HOTGRAPH_INLINE Doubles load_as_doubles(const float* from) {
#if defined(__AVX512F__)
  return _mm512_maskz_cvtps_pd(0xFF, _mm256_loadu_ps(from));
#elif defined(__AVX2__)
  return _mm256_cvtps_pd(_mm_loadu_ps(from));
#else
  return Doubles{from[0], from[1]};
#endif
}

HOTGRAPH_INLINE auto is_nan(Vec x) { return x != x; }  // NOLINT(misc-redundant-expression)

HOTGRAPH_INLINE Vec from_bf16(Halves x) { return from_bits(__builtin_convertvector(x, Bits) << 16); }

HOTGRAPH_INLINE Halves to_bf16(Vec x) {
  const Bits bits = bits_of(x);
  const Bits rounded = bits + 0x7FFF + ((bits >> 16) & 1);
  const Bits quiet_nan = bits | 0x400000;
  return __builtin_convertvector((is_nan(x) ? quiet_nan : rounded) >> 16, Halves);
}

HOTGRAPH_INLINE Vec magnitude(Vec x) { return from_bits(bits_of(x) & ~kSignBit); }
/// `size` must not be negative.
HOTGRAPH_INLINE Vec with_sign_of(Vec size, Vec x) { return from_bits(bits_of(size) | (bits_of(x) & kSignBit)); }

/// These two keep a NaN in x, and ignore one in the bound.
#if defined(__AVX2__) && !defined(__AVX512F__)
// With a constant bound, GCC would compare and blend.
HOTGRAPH_INLINE Vec at_least(Vec x, Vec bound) { return _mm256_max_ps(bound, x); }
HOTGRAPH_INLINE Vec at_most(Vec x, Vec bound) { return _mm256_min_ps(bound, x); }
#else
HOTGRAPH_INLINE Vec at_least(Vec x, Vec bound) { return x < bound ? bound : x; }
HOTGRAPH_INLINE Vec at_most(Vec x, Vec bound) { return bound < x ? bound : x; }
#endif
/// These two keep a NaN in either.
HOTGRAPH_INLINE Vec maximum(Vec a, Vec b) { return is_nan(b) ? b : at_least(a, b); }
HOTGRAPH_INLINE Vec minimum(Vec a, Vec b) { return is_nan(b) ? b : at_most(a, b); }

/// Combines all lanes, in halves.
template <class Combine>
HOTGRAPH_INLINE float across_lanes(Vec x, Combine combine) {
  using Quad = float __attribute__((vector_size(16)));
  Quad quads[kLanes / 4];
  std::memcpy(quads, &x, sizeof x);
  HOTGRAPH_UNROLL
  for (int i = 1; i < kLanes / 4; ++i) quads[0] = combine(quads[0], quads[i]);
  return combine(combine(quads[0][0], quads[0][1]), combine(quads[0][2], quads[0][3]));
}
HOTGRAPH_INLINE float lane_sum(Vec x) {
  return across_lanes(x, [](auto a, auto b) { return a + b; });
}
HOTGRAPH_INLINE float lane_max(Vec x) {
  return across_lanes(x, [](auto a, auto b) { return a < b ? b : a; });
}

}  // namespace hotgraph::cpu::HOTGRAPH_ISA
