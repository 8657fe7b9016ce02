#include <array>
#include <bit>
#include <cmath>
#include <numbers>
#include <random>

#include "formats/onnx/ops/common.h"

// Operators that draw random numbers. Each node has a counter on the device, which starts at its seed and ticks with
// every draw. Element i is output i of SplitMix64 (Steele, Lea and Flood, 2014) from a state that the count decides, so
// it is plain elementwise work, and the same on every device.

namespace hotgraph::onnx {
namespace {

Value word(Builder& b, uint64_t value) { return b.scalar(integer_scalar(static_cast<int64_t>(value)), DType::U64); }
Value shifted(Builder& b, Value x, uint64_t places) { return b.map(ScalarOp::ShiftRight, {x, word(b, places)}); }

Value scrambled(Builder& b, Value x) {
  const auto folded = [&](Value bits, uint64_t places) {
    return b.map(ScalarOp::Xor, {bits, shifted(b, bits, places)});
  };
  x = b.mul(folded(x, 30), word(b, 0xbf58476d1ce4e5b9));
  x = b.mul(folded(x, 27), word(b, 0x94d049bb133111eb));
  return folded(x, 31);
}

/// The seed fills the counter's high half, so that neighbouring seeds do not give each other's later draws.
uint64_t first_count(const NodeProto& node) {
  if (!node.has("seed")) {
    std::random_device entropy;
    return uint64_t{entropy()} << 32 | entropy();
  }
  if (node.op_type == "Dropout") return std::rotl(static_cast<uint64_t>(node.integer("seed")), 32);
  return uint64_t{std::bit_cast<uint32_t>(node.real("seed"))} << 32;
}

Value random_bits(Builder& b, const Call& c, const Shape& shape) {
  constexpr uint64_t kStride = 0x9e3779b97f4a7c15;
  Value count = b.emit(op::Tick{}, {b.counter(&c.node, first_count(c.node))});
  Value state = scrambled(b, b.add(count, word(b, kStride)));
  Value positions = b.cast(b.reshape(b.iota(element_count(shape)), shape), DType::U64);
  return scrambled(b, b.add(state, b.mul(positions, word(b, kStride))));
}

/// The highest `digits` bits, as a number in [0, 1).
Value fraction(Builder& b, Value bits, int digits, DType dtype) {
  Value whole = b.cast(shifted(b, bits, 64 - digits), digits < 32 ? DType::I32 : DType::I64);
  return b.mul(b.cast(whole, dtype), std::ldexp(1.0, -digits));
}

DType computed_for(DType dtype) {
  if (!is_float(dtype)) fail<InputError>("random numbers are floats, not ", dtype);
  return dtype == DType::F64 ? DType::F64 : DType::F32;
}

/// In [0, 1), with no more digits than `type` holds, so that none rounds up to 1.
Value unit_uniform(Builder& b, const Call& c, const TensorType& type) {
  const int digits = type.dtype == DType::F64 ? 53 : type.dtype == DType::F16 ? 11 : type.dtype == DType::BF16 ? 8 : 24;
  return fraction(b, random_bits(b, c, type.shape), digits, computed_for(type.dtype));
}

DType result_type(const Call& c, DType fallback) {
  return c.node.has("dtype") ? type_attribute(c.node, "dtype") : fallback;
}

/// From the attributes, or for the operators whose names end in Like, from the input.
TensorType drawn_type(const Call& c) {
  if (c.input_count() > 0) return {result_type(c, c[0]->dtype), c[0]->shape};
  return {result_type(c, DType::F32), Shape(c.node.integers("shape"))};
}

Value uniform(Builder& b, const Call& c) {
  const TensorType type = drawn_type(c);
  const double low = c.node.real("low", 0), high = c.node.real("high", 1);
  return b.cast(b.add(b.mul(unit_uniform(b, c, type), high - low), low), type.dtype);
}

/// Box and Muller's transform, with the radius from the high half of the bits and the angle from the low half.
Value normal(Builder& b, const Call& c) {
  const TensorType type = drawn_type(c);
  const DType computed = computed_for(type.dtype);
  Value bits = random_bits(b, c, type.shape);
  Value above_zero = b.add(fraction(b, bits, 31, computed), std::ldexp(1.0, -32));
  Value radius = b.map(ScalarOp::Sqrt, {b.mul(b.map(ScalarOp::Log, {above_zero}), -2.0)});
  Value turns = fraction(b, b.map(ScalarOp::ShiftLeft, {bits, word(b, 32)}), 31, computed);
  Value unit = b.mul(radius, b.map(ScalarOp::Cos, {b.mul(turns, 2 * std::numbers::pi)}));
  return b.cast(b.add(b.mul(unit, c.node.real("scale", 1)), c.node.real("mean", 0)), type.dtype);
}

Value bernoulli(Builder& b, const Call& c) {
  Value chance = widened(b, c[0]);
  return b.cast(less(b, unit_uniform(b, c, chance->type()), chance), result_type(c, c[0]->dtype));
}

/// Bisects the running sum of each row's probabilities.
Value multinomial(Builder& b, const Call& c) {
  require_rank(c[0], 2, 2);
  const int64_t last = bounded(c[0]->shape[1], 1, "the number of classes") - 1;
  const Shape shape{c[0]->shape[0], bounded(c.node.integer("sample_size", 1), 0, "sample_size")};
  Value sums = b.running_sum(b.softmax(widened(b, c[0]), 1), 1);
  Value target = b.mul(unit_uniform(b, c, {sums->dtype, shape}), b.slice(sums, 1, last, 1));
  Value passed = filled(b, 0, DType::I64, shape);
  for (uint64_t step = std::bit_floor(static_cast<uint64_t>(last)); step > 0; step /= 2) {
    Value further = b.map(ScalarOp::Min, b.add(passed, static_cast<double>(step)), static_cast<double>(last));
    passed = b.where(less(b, target, b.gather(sums, b.sub(further, 1), 1, true)), passed, further);
  }
  return b.cast(passed, result_type(c, DType::I32));
}

Value dropout(Builder& b, const Call& c) {
  Value x = c[0];
  if (!c.optional(2) || c.scalar(2).integer == 0) {
    if (c.node.has_output(1)) c.give(1, filled(b, 1, c.opset < 10 ? x->dtype : DType::Bool, x->shape));
    return x;
  }
  const double ratio = c.optional(1) ? c.scalar(1).real : 0.5;
  if (std::isnan(ratio) || ratio < 0 || ratio >= 1) fail<InputError>("the ratio must be in [0, 1), not ", ratio);
  Value wide = widened(b, x);
  Value kept = b.map(ScalarOp::LessEqual, ratio, unit_uniform(b, c, wide->type()));
  c.give(1, kept);
  return b.cast(b.where(kept, b.div(wide, 1 - ratio), b.scalar(0, wide->dtype)), x->dtype);
}

std::string lacking_in_draw(const NodeProto& node) { return unless_known_type(node, "dtype"); }

constexpr Operator drawing(std::string_view name, Value (*lower)(Builder&, const Call&), size_t inputs,
                           InputSet by_shape = {}) {
  return {.name = name,
          .lower = lower,
          .inputs = {inputs},
          .by_shape = by_shape,
          .lacking = lacking_in_draw,
          .draws = true};
}

constexpr auto kOperators = std::to_array<Operator>({
    drawing("RandomUniform", uniform, 0),
    drawing("RandomUniformLike", uniform, 1, {0}),
    drawing("RandomNormal", normal, 0),
    drawing("RandomNormalLike", normal, 1, {0}),
    drawing("Bernoulli", bernoulli, 1),
    drawing("Multinomial", multinomial, 1),
    {.name = "Dropout", .lower = dropout, .inputs = {1, 3}, .most_outputs = 2, .by_value = {1, 2}, .draws = true},
});

}  // namespace

std::span<const Operator> random_operators() { return kOperators; }

}  // namespace hotgraph::onnx
