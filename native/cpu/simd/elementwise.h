#pragma once

#include "cpu/simd/functions.h"
#include "cpu/simd/routines.h"

// Map's loops on float32, which work on data in the first-level cache. Their result may be an operand.

namespace hotgraph::cpu::HOTGRAPH_ISA {

/// Takes two vectors at a time, so that one's long chain of steps runs in the gaps of the other's.
template <class Function>
[[gnu::flatten]] inline void transform(float* y, const float* x, int64_t count, Function function) {
  for (; count >= 2 * kLanes; count -= 2 * kLanes, x += 2 * kLanes, y += 2 * kLanes) {
    const Vec first = function(load(x));
    const Vec second = function(load(x + kLanes));
    store(y, first);
    store(y + kLanes, second);
  }
  for (; count > 0; count -= kLanes, x += kLanes, y += kLanes) {
    store(y, function(load(x, lesser(count, kLanes))), lesser(count, kLanes));
  }
}

template <Vec (*kFunction)(Vec)>
[[gnu::noinline]] void unary_loop(void* result, const void* a, const void*, const void*, int64_t count) {
  transform(static_cast<float*>(result), static_cast<const float*>(a), count, [](Vec x) { return kFunction(x); });
}

template <Vec (*kFunction)(Vec, Vec)>
void binary_loop(void* result, const void* a, const void* b, const void*, int64_t count) {
  auto* y = static_cast<float*>(result);
  const auto* left = static_cast<const float*>(a);
  const auto* right = static_cast<const float*>(b);
  for (; count >= 4 * kLanes; count -= 4 * kLanes) {
    HOTGRAPH_UNROLL
    for (int i = 0; i < 4; ++i, y += kLanes, left += kLanes, right += kLanes)
      store(y, kFunction(load(left), load(right)));
  }
  for_each_vector(count, [=](int64_t i, int64_t lanes) {
    store(y + i, kFunction(load(left + i, lanes), load(right + i, lanes)), lanes);
  });
}

template <Vec (*kWiden)(Halves)>
void widen_loop(void* result, const void* a, const void*, const void*, int64_t count) {
  for_each_vector(count, [=](int64_t i, int64_t lanes) {
    Halves x{};
    std::memcpy(&x, static_cast<const uint16_t*>(a) + i, static_cast<size_t>(lanes) * sizeof(uint16_t));
    store(static_cast<float*>(result) + i, kWiden(x), lanes);
  });
}

template <Halves (*kNarrow)(Vec)>
void narrow_loop(void* result, const void* a, const void*, const void*, int64_t count) {
  for_each_vector(count, [=](int64_t i, int64_t lanes) {
    const Halves y = kNarrow(load(static_cast<const float*>(a) + i, lanes));
    std::memcpy(static_cast<uint16_t*>(result) + i, &y, static_cast<size_t>(lanes) * sizeof(uint16_t));
  });
}

HOTGRAPH_INLINE Vec add(Vec a, Vec b) { return a + b; }
HOTGRAPH_INLINE Vec subtract(Vec a, Vec b) { return a - b; }
HOTGRAPH_INLINE Vec times(Vec a, Vec b) { return a * b; }
HOTGRAPH_INLINE Vec divide(Vec a, Vec b) { return a / b; }

inline Loop vector_loop(ScalarOp op) {
  switch (op) {
    case ScalarOp::Abs: return unary_loop<magnitude>;
    case ScalarOp::Relu: return unary_loop<relu>;
    case ScalarOp::Floor: return unary_loop<floor>;
    case ScalarOp::Ceil: return unary_loop<ceil>;
    case ScalarOp::Round: return unary_loop<round>;
    case ScalarOp::Exp: return unary_loop<exp>;
    case ScalarOp::Expm1: return unary_loop<expm1>;
    case ScalarOp::Log: return unary_loop<log>;
    case ScalarOp::Log1p: return unary_loop<log1p>;
    case ScalarOp::Sin: return unary_loop<sine<0>>;
    case ScalarOp::Cos: return unary_loop<sine<1>>;
    case ScalarOp::Tanh: return unary_loop<tanh>;
    case ScalarOp::Erf: return unary_loop<erf>;
    case ScalarOp::Sigmoid: return unary_loop<sigmoid>;
    case ScalarOp::Silu: return unary_loop<silu>;
    case ScalarOp::Gelu: return unary_loop<gelu>;
    case ScalarOp::GeluTanh: return unary_loop<gelu_tanh>;
    case ScalarOp::Add: return binary_loop<add>;
    case ScalarOp::Sub: return binary_loop<subtract>;
    case ScalarOp::Mul: return binary_loop<times>;
    case ScalarOp::Div: return binary_loop<divide>;
    case ScalarOp::Max: return binary_loop<maximum>;
    case ScalarOp::Min: return binary_loop<minimum>;
    default: return nullptr;
  }
}

}  // namespace hotgraph::cpu::HOTGRAPH_ISA
