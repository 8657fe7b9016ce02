#include <array>
#include <cmath>

#include "formats/onnx/ops/common.h"

// Operators that make a tensor from positions.

namespace hotgraph::onnx {
namespace {

Value constant_of_shape(Builder& b, const Call& c) {
  const Shape shape(c.integers(0));
  if (!c.node.has("value")) return filled(b, 0, DType::F32, shape);
  return b.broadcast(b.reshape(b.constant(c.node.tensor("value").value), {}), shape);
}

/// Unsigned arithmetic holds the distance between any two int64 values.
uint64_t steps_between(int64_t start, int64_t limit, int64_t delta) {
  if (delta > 0 ? limit <= start : limit >= start) return 0;
  const auto from = static_cast<uint64_t>(start), to = static_cast<uint64_t>(limit), by = static_cast<uint64_t>(delta);
  return (delta > 0 ? (to - from - 1) / by : (from - to - 1) / -by) + 1;
}

Value range(Builder& b, const Call& c) {
  const DType dtype = c[0]->dtype;
  const Scalar start = c.scalar(0), limit = c.scalar(1), delta = c.scalar(2);
  if (delta.real == 0) fail<InputError>("delta cannot be 0");
  const double count = is_float(dtype)
                           ? std::ceil((limit.real - start.real) / delta.real)
                           : static_cast<double>(steps_between(start.integer, limit.integer, delta.integer));
  if (std::isnan(count) || count > static_cast<double>(kMaxElements)) {
    fail<InputError>("there are too many steps of ", delta.real, " from ", start.real, " to ", limit.real);
  }
  const DType wide = is_half(dtype) ? DType::F32 : dtype;
  Value values = b.cast(b.iota(static_cast<int64_t>(std::max(count, 0.0))), wide);
  if (delta.real != 1) values = b.mul(values, b.scalar(delta, wide));
  if (start.real != 0) values = b.add(values, b.scalar(start, wide));
  return b.cast(values, dtype);
}

/// For each element of x's last two axes, its column less its row.
Value diagonal_numbers(Builder& b, Value x) {
  return b.sub(b.iota(x->shape[-1]), along_axis(b, b.iota(x->shape[-2]), 0, 2));
}

Value triangle(Builder& b, const Call& c) {
  Value x = c[0];
  require_rank(x, 2);
  Value edge = c.optional(1) ? b.reshape(c[1], {}) : b.scalar(0, DType::I64);
  Value diagonal = diagonal_numbers(b, x);
  Value outside = c.node.flag("upper", true) ? less(b, diagonal, edge) : less(b, edge, diagonal);
  return b.where(outside, b.scalar(0, x->dtype), x);
}

Value eye_like(Builder& b, const Call& c) {
  require_rank(c[0], 2, 2);
  Value chosen = b.scalar(integer_scalar(c.node.integer("k", 0)), DType::I64);
  Value on_diagonal = b.map(ScalarOp::Equal, {diagonal_numbers(b, c[0]), chosen});
  return b.cast(on_diagonal, c.node.has("dtype") ? type_attribute(c.node, "dtype") : c[0]->dtype);
}

Value one_hot(Builder& b, const Call& c) {
  const int rank = c[0]->rank() + 1, axis = normalize_axis(c.node.integer("axis", -1), rank);
  const int64_t depth = c.scalar(1).integer;
  Value classes = along_axis(b, b.iota(depth), axis, rank);
  Shape shape = c[0]->shape;
  shape.insert(axis, 1);
  Value index = b.reshape(b.cast(c[0], DType::I64), shape);
  if (c.opset >= 11) index = b.where(b.map(ScalarOp::Less, index, 0), b.add(index, static_cast<double>(depth)), index);
  Value values = b.reshape(c[2], {2});
  return b.where(b.map(ScalarOp::Equal, {index, classes}), b.slice(values, 0, 1, 1), b.slice(values, 0, 0, 1));
}

std::string lacking_in_fill(const NodeProto& node) { return node.has("value") ? node.tensor("value").lacking : ""; }
std::string lacking_in_eye(const NodeProto& node) { return unless_known_type(node, "dtype"); }

constexpr auto kOperators = std::to_array<Operator>({
    {.name = "ConstantOfShape", .lower = constant_of_shape, .by_value = {0}, .lacking = lacking_in_fill},
    {.name = "Range", .lower = range, .inputs = {3}, .by_value = {0, 1, 2}},
    {"Trilu", triangle, {1, 2}},
    {.name = "EyeLike", .lower = eye_like, .by_shape = {0}, .lacking = lacking_in_eye},
    {.name = "OneHot", .lower = one_hot, .inputs = {3}, .by_value = {1}},
});

}  // namespace

std::span<const Operator> generator_operators() { return kOperators; }

}  // namespace hotgraph::onnx
