#pragma once

#include "cpu/simd/functions.h"
#include "cpu/simd/routines.h"

// Map's loops on float32, and the epilogue of the heavy ops. They work on data in the first-level cache.

namespace hotgraph::cpu::HOTGRAPH_ISA {

template <Vec (*kFunction)(Vec)>
void unary_loop(void* result, const void* a, const void*, const void*, int64_t count) {
  auto* y = static_cast<float*>(result);
  const auto* x = static_cast<const float*>(a);
  for_each_vector(count, [=](int64_t i, int64_t lanes) { store(y + i, kFunction(load(x + i, lanes)), lanes); });
}

template <Vec (*kFunction)(Vec, Vec)>
void binary_loop(void* result, const void* a, const void* b, const void*, int64_t count) {
  auto* y = static_cast<float*>(result);
  const auto* left = static_cast<const float*>(a);
  const auto* right = static_cast<const float*>(b);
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

template <class Activate>
void finish_with(Activate activate, const Output& output, const float* sums, int64_t stride, int64_t rows,
                 int64_t columns) {
  const Vec scale = splat(output.epilogue.scale);
  const float* bias = output.bias;
  for (int64_t row = 0; row < rows; ++row, sums += stride) {
    float* y = output.data + row * output.stride;
    const float* residual = output.residual ? output.residual + row * output.stride : nullptr;
    const float* before = output.epilogue.residual_last ? nullptr : residual;
    const float* after = output.epilogue.residual_last ? residual : nullptr;
    for_each_vector(columns, [=](int64_t i, int64_t lanes) {
      Vec x = load(sums + i, lanes) * scale;
      if (bias) x += load(bias + i, lanes);
      if (before) x += load(before + i, lanes);
      x = activate(x);
      if (after) x += load(after + i, lanes);
      store(y + i, x, lanes);
    });
  }
}

[[gnu::noinline]] inline void finish(const Output& output, const float* sums, int64_t stride, int64_t rows,
                                     int64_t columns) {
  const auto with = [&](auto activate) { finish_with(activate, output, sums, stride, rows, columns); };
  const Vec low = splat(output.epilogue.low);
  const Vec high = splat(output.epilogue.high);
  switch (output.epilogue.activation) {
    case op::Activation::None: return with([](Vec x) { return x; });
    case op::Activation::Relu: return with([](Vec x) { return relu(x); });
    case op::Activation::Clamp: return with([=](Vec x) { return at_most(at_least(x, low), high); });
    case op::Activation::Gelu: return with([](Vec x) { return gelu(x); });
    case op::Activation::GeluTanh: return with([](Vec x) { return gelu_tanh(x); });
    case op::Activation::Silu: return with([](Vec x) { return silu(x); });
    case op::Activation::Sigmoid: return with([](Vec x) { return sigmoid(x); });
    case op::Activation::Tanh: return with([](Vec x) { return tanh(x); });
    case op::Activation::HardSwish: return with([](Vec x) { return x * at_most(relu(x / 6.0F + 0.5F), splat(1)); });
    case op::Activation::LeakyRelu: return with([=](Vec x) { return x < 0.0F ? low * x : x; });
  }
}

}  // namespace hotgraph::cpu::HOTGRAPH_ISA
