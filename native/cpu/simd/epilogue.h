#pragma once

#include "cpu/simd/elementwise.h"

// The epilogue of the heavy ops, for sums in registers and for sums in the first-level cache.

namespace hotgraph::cpu::HOTGRAPH_ISA {

inline constexpr int64_t kLine = 64 / sizeof(float);

[[gnu::noinline]] inline void activate(const op::Epilogue& epilogue, float* values, int64_t count) {
  const auto with = [=](Loop loop) { loop(values, values, nullptr, nullptr, count); };
  const Vec low = splat(epilogue.low);
  const Vec high = splat(epilogue.high);
  switch (epilogue.activation) {
    case op::Activation::None: return;
    case op::Activation::Relu: return with(unary_loop<relu>);
    case op::Activation::Clamp:
      return transform(values, values, count, [=](Vec x) { return at_most(at_least(x, low), high); });
    case op::Activation::Gelu: return with(unary_loop<gelu>);
    case op::Activation::GeluTanh: return with(unary_loop<gelu_tanh>);
    case op::Activation::Silu: return with(unary_loop<silu>);
    case op::Activation::Sigmoid: return with(unary_loop<sigmoid>);
    case op::Activation::Tanh: return with(unary_loop<tanh>);
    case op::Activation::HardSwish: return with(unary_loop<hard_swish>);
    case op::Activation::LeakyRelu:
      return transform(values, values, count, [=](Vec x) { return x < 0.0F ? low * x : x; });
  }
}

/// Sums for kRows rows of the output, with kVectors neighbouring vectors in each.
template <int kRows, int kVectors>
struct RegisterTile {
  static constexpr int64_t kColumns = kVectors * kLanes;
  Vec sums[kRows][kVectors];

  /// Calls visit(sum, row, column) for each register.
  template <class Visit>
  HOTGRAPH_INLINE void each(Visit visit) {
    HOTGRAPH_UNROLL
    for (int row = 0; row < kRows; ++row) {
      HOTGRAPH_UNROLL
      for (int v = 0; v < kVectors; ++v) visit(sums[row][v], row, v * kLanes);
    }
  }

  HOTGRAPH_INLINE void clear() {
    each([](Vec& sum, int, int64_t) { sum = Vec{}; });
  }

  /// Only the last vector of a row can be short.
  HOTGRAPH_INLINE static int64_t lanes_at(int64_t column, int64_t columns) {
    return column + kLanes < kColumns ? kLanes : columns - column;
  }

  /// Where each row lies.
  using Offsets = int64_t[kRows];

  HOTGRAPH_INLINE void add(const float* from, const Offsets& offsets, int64_t columns) {
    each([&](Vec& sum, int row, int64_t column) {
      sum += load(from + offsets[row] + column, lanes_at(column, columns));
    });
  }

  /// Asks for the lines that the end of a tile needs.
  HOTGRAPH_INLINE void fetch(const Output& output, int64_t corner, const Offsets& offsets) {
    const auto from = [&](const float* data) {
      each([&](Vec&, int row, int64_t column) {
        if (column % kLine == 0) __builtin_prefetch(data + corner + offsets[row] + column);
      });
    };
    from(output.data);
    if (output.residual) from(output.residual);
  }

  /// Stores the last row first. A spare row can therefore be given the place of an earlier one.
  HOTGRAPH_INLINE void finish(const Output& output, int64_t corner, int64_t first_column, const Offsets& offsets,
                              int64_t columns = kColumns) {
    const op::Epilogue& epilogue = output.epilogue;
    if (epilogue.scale != 1) each([&](Vec& sum, int, int64_t) { sum *= epilogue.scale; });
    if (output.bias) add(output.bias + first_column, {}, columns);
    if (output.residual && !epilogue.residual_last) add(output.residual + corner, offsets, columns);
    if (epilogue.activation != op::Activation::None) apply_activation(epilogue);
    if (output.residual && epilogue.residual_last) add(output.residual + corner, offsets, columns);
    float* const to = output.data + corner;
    each([&](Vec&, int row, int64_t column) {
      const int last = kRows - 1 - row;
      store(to + offsets[last] + column, sums[last][column / kLanes], lanes_at(column, columns));
    });
  }

 private:
  /// The cheapest run in the registers, and the others on a copy of them.
  HOTGRAPH_INLINE void apply_activation(const op::Epilogue& epilogue) {
    if (epilogue.activation == op::Activation::Relu) return each([](Vec& sum, int, int64_t) { sum = relu(sum); });
    if (epilogue.activation == op::Activation::Clamp) {
      return each(
          [&](Vec& sum, int, int64_t) { sum = at_most(at_least(sum, splat(epilogue.low)), splat(epilogue.high)); });
    }
    alignas(Vec) float copy[kRows * kColumns];
    each([&](Vec& sum, int row, int64_t column) { store(copy + row * kColumns + column, sum); });
    activate(epilogue, copy, kRows * kColumns);
    each([&](Vec& sum, int row, int64_t column) { sum = load(copy + row * kColumns + column); });
  }
};

/// Calls visit(start) for whole vectors that cover a row of at least one. The last may overlap the one before.
template <class Visit>
HOTGRAPH_INLINE void for_each_whole_vector(int64_t count, Visit visit) {
  for (int64_t i = 0; i < count; i += kLanes) visit(lesser(i, count - kLanes));
}

inline void finish(const Output& output, const float* sums, int64_t stride, int64_t rows, int64_t columns) {
  const op::Epilogue epilogue = output.epilogue;
  const Vec scale = splat(epilogue.scale);
  const float* bias = output.bias;
  for (int64_t row = 0; row < rows; ++row, sums += stride) {
    float* y = output.data + row * output.stride;
    const float* before = output.residual && !epilogue.residual_last ? output.residual + row * output.stride : nullptr;
    if (y == sums && epilogue.scale == 1 && !bias && !before) break;
    for_each_vector(columns, [=](int64_t i, int64_t lanes) {
      Vec x = load(sums + i, lanes) * scale;
      if (bias) x += load(bias + i, lanes);
      if (before) x += load(before + i, lanes);
      store(y + i, x, lanes);
    });
  }
  if (output.stride == columns) {
    columns *= rows;
    rows = 1;
  }
  const bool adds = output.residual && epilogue.residual_last;
  for (int64_t row = 0; row < rows && (adds || epilogue.activation != op::Activation::None); ++row) {
    float* y = output.data + row * output.stride;
    activate(epilogue, y, columns);
    if (adds) binary_loop<add>(y, y, output.residual + row * output.stride, nullptr, columns);
  }
}

}  // namespace hotgraph::cpu::HOTGRAPH_ISA
