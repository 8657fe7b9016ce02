#pragma once

#include "cpu/simd/vector.h"

// Elementary functions of a vector, within 1e-6 of the true value: relatively, except for GELU's negative tail. NaN
// passes through all of them. The coefficients are minimax fits on the ranges stated.

namespace hotgraph::cpu::HOTGRAPH_ISA {

/// The coefficients start with the constant term.
template <class... Rest>
HOTGRAPH_INLINE Vec polynomial(Vec x, float first, Rest... rest) {
  if constexpr (sizeof...(rest) == 0) {
    return splat(first);
  } else {
    return multiply_add(polynomial(x, rest...), x, splat(first));
  }
}

/// Adding this to a small float rounds it to an integer n, which the low bits of the sum then hold.
inline constexpr float kRounder = 0x1.8p23F;
/// With this they hold the exponent field of 2^n.
inline constexpr float kFieldRounder = kRounder + 127;

HOTGRAPH_INLINE Vec power_of_two(Bits field) { return from_bits(field << 23); }

/// exp(x) as fraction * 2^n, with n + kFieldRounder in `field`.
struct SplitExp {
  Vec rest;  ///< The logarithm of the fraction.
  Vec fraction;
  Bits field;
};

HOTGRAPH_INLINE SplitExp split_exp(Vec x) {
  const Vec shifted = multiply_add(x, splat(1.44269504F), splat(kFieldRounder));
  const Vec n = shifted - kFieldRounder;
  // ln 2 in two parts, of which the first is so short that its product with n is exact. |r| <= ln 2 / 2.
  const Vec r = multiply_add(n, splat(-1.42860682e-6F), multiply_add(n, splat(-0.693145752F), x));
  return {r, polynomial(r, 1.0F, 1.0F, 0.499992311F, 0.166671157F, 0.041890271F, 0.00831250753F), bits_of(shifted)};
}

HOTGRAPH_INLINE Vec exp(Vec x) {
  const SplitExp split = split_exp(at_most(at_least(x, splat(-105)), splat(89)));
  // Two factors reach the subnormal numbers and infinity, which one cannot.
  const Bits both = split.field + 127;
  return split.fraction * power_of_two(both >> 1) * power_of_two(both - (both >> 1));
}

HOTGRAPH_INLINE Vec expm1(Vec x) {
  const SplitExp split = split_exp(at_most(at_least(x, splat(-20)), splat(89)));
  const Vec r = split.rest;
  const Vec excess =
      multiply_add(r * r, polynomial(r, 0.49999997F, 0.166665435F, 0.0416672006F, 0.00836653821F, 0.00138825178F), r);
  // Half of the power stays finite wherever the result does.
  const Vec half = power_of_two(split.field - 1);
  return magnitude(x) < 0x1p-30F ? x : 2.0F * multiply_add(half, excess, half - 0.5F);
}

HOTGRAPH_INLINE Vec log(Vec x) {
  using Signed = int32_t __attribute__((vector_size(kLanes * 4)));
  const auto subnormal = x < 0x1p-126F;
  // x = (1 + f) * 2^n, with 1 + f between the square roots of 1 / 2 and of 2.
  const Bits root = bits_of(splat(0.707106781F));
  const Bits moved = bits_of(subnormal ? x * 0x1p23F : x) - root;
  const Vec f = from_bits((moved & 0x7FFFFF) + root) - 1.0F;
  const Vec n = __builtin_convertvector(__builtin_bit_cast(Signed, moved) >> 23, Vec) - (subnormal ? splat(23) : Vec{});
  const Vec rest = multiply_add(f * f,
                                polynomial(f, -0.499999911F, 0.333339512F, -0.250017643F, 0.199620247F, -0.165702641F,
                                           0.149182633F, -0.143096194F, 0.0873671696F),
                                f);
  const Vec y = multiply_add(n, splat(0.693145752F), multiply_add(n, splat(1.42860682e-6F), rest));
  return x > 0.0F ? (x < kInfinity ? y : x) : (x == 0.0F ? splat(-kInfinity) : splat(__builtin_nanf("")));
}

/// Adds back what the rounding of 1 + x lost.
HOTGRAPH_INLINE Vec log1p(Vec x) {
  const Vec sum = 1.0F + x;
  const Vec lost = (x - (sum - 1.0F)) / sum;
  return sum == 1.0F ? x : log(sum) + (is_nan(lost) ? Vec{} : lost);
}

/// The sine, after this many quarter turns more. The angle is reduced in float64, and the C library takes large ones.
template <uint32_t kQuarters>
HOTGRAPH_INLINE Vec sine(Vec x) {
  using Wide = double __attribute__((vector_size(kLanes * 8)));
  constexpr float kLargest = 0x1p16F;
  const Vec shifted = multiply_add(x, splat(0.636619772F), splat(kRounder));
  const Wide n = __builtin_convertvector(shifted - kRounder, Wide);
  // pi / 2 in two parts, of which the first is so short that its product with n is exact.
  const Wide angle = __builtin_convertvector(x, Wide) - n * 1.57079632673412561417 - n * 6.07710050650619224932e-11;
  const Vec r = __builtin_convertvector(angle, Vec);
  const Bits quarter = bits_of(shifted) + kQuarters;
  const Vec odd = r * polynomial(r * r, 1.0F, -0.166666538F, 0.00833209045F, -0.000195052402F);
  const Vec even = polynomial(r * r, 1.0F, -0.5F, 0.0416666158F, -0.00138865097F, 2.43677023e-05F);
  Vec y = from_bits(bits_of((quarter & 1) == 0 ? odd : even) ^ (quarter & 2) << 30);
  if (lane_max(at_least(Vec{}, magnitude(x))) <= kLargest) return y;
  for (int i = 0; i < kLanes; ++i) {
    if (__builtin_fabsf(x[i]) > kLargest) y[i] = kQuarters == 0 ? __builtin_sinf(x[i]) : __builtin_cosf(x[i]);
  }
  return y;
}

/// For -87 <= x <= 0.
HOTGRAPH_INLINE Vec exp_of_negative(Vec x) {
  const SplitExp split = split_exp(x);
  return split.fraction * power_of_two(split.field);
}

/// 2^x for -126 <= x <= 0.
HOTGRAPH_INLINE Vec exp2_of_negative(Vec x) {
  const Vec shifted = x + kFieldRounder;
  return polynomial(x - (shifted - kFieldRounder), 1.0F, 0.693147004F, 0.240222424F, 0.0555073358F, 0.00967151299F,
                    0.00132647273F) *
         power_of_two(bits_of(shifted));
}

/// exp(x) for x <= 0. It gives 0 in place of a subnormal number, on which later arithmetic would be slow.
HOTGRAPH_INLINE Vec decay(Vec x) { return x < -87.0F ? Vec{} : exp_of_negative(x); }

/// 1 + exp(-x). Towards the lower bound the power of two, and so the result, becomes infinite.
HOTGRAPH_INLINE Vec over_sigmoid(Vec x) {
  const SplitExp split = split_exp(-at_most(at_least(x, splat(-89)), splat(80)));
  return multiply_add(split.fraction, power_of_two(split.field), splat(1));
}

HOTGRAPH_INLINE Vec sigmoid(Vec x) { return 1.0F / over_sigmoid(x); }
HOTGRAPH_INLINE Vec silu(Vec x) { return x / over_sigmoid(x); }

HOTGRAPH_INLINE Vec tanh(Vec x) {
  const Vec a = at_most(magnitude(x), splat(10));
  const Vec near_zero = a * polynomial(a * a, 1.0F, -0.333331496F, 0.133259878F, -0.0530529507F, 0.0172569957F);
  const Vec e = exp_of_negative(-2.0F * a);
  return with_sign_of(a < 0.5F ? near_zero : (1.0F - e) / (1.0F + e), x);
}

/// The chance that a standard normal variable exceeds a >= 0. Its logarithm is fitted up to 6, where it is 1e-9.
HOTGRAPH_INLINE Vec normal_tail(Vec a) {
  const Vec logarithm = polynomial(a, -1.0F, -1.15111458F, -0.459117413F, -0.0527805649F, 0.0074714818F,
                                   -0.00044045446F, -6.55762633e-05F, 1.51750628e-05F, -9.13909503e-07F);
  return a > 6.0F ? Vec{} : exp2_of_negative(logarithm);
}

HOTGRAPH_INLINE Vec erf(Vec x) {
  const Vec a = magnitude(x);
  const Vec near_zero = a * polynomial(a * a, 1.12837911F, -0.376119673F, 0.112740673F, -0.0263696052F, 0.00416709576F);
  return with_sign_of(a < 0.75F ? near_zero : 1.0F - 2.0F * normal_tail(a * 1.41421356F), x);
}

HOTGRAPH_INLINE Vec gelu(Vec x) {
  const Vec tail = normal_tail(magnitude(x));
  return x * (x < 0.0F ? tail : 1.0F - tail);
}

/// (1 + tanh(u)) / 2 is sigmoid(2 u), which does not cancel for negative u.
HOTGRAPH_INLINE Vec gelu_tanh(Vec x) { return x / over_sigmoid(x * polynomial(x * x, 1.59576912F, 0.0713548163F)); }

HOTGRAPH_INLINE Vec relu(Vec x) { return at_least(x, Vec{}); }

HOTGRAPH_INLINE Vec hard_swish(Vec x) {
  return x * at_most(relu(multiply_add(x, splat(1.0F / 6), splat(0.5F))), splat(1));
}

HOTGRAPH_INLINE Vec round(Vec x) {
  const Vec a = magnitude(x);
  return with_sign_of(a < 0x1p23F ? (a + 0x1p23F) - 0x1p23F : a, x);
}

HOTGRAPH_INLINE Vec floor(Vec x) {
  const Vec nearest = round(x);
  return nearest > x ? nearest - 1.0F : nearest;
}

HOTGRAPH_INLINE Vec ceil(Vec x) { return -floor(-x); }

}  // namespace hotgraph::cpu::HOTGRAPH_ISA
