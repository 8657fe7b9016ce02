#include <array>

#include "compose/indexing.h"
#include "formats/onnx/ops/common.h"

namespace hotgraph::onnx {
namespace {

int axis_of(const Call& c) { return normalize_axis(c.node.integer("axis", 0), c[0]->rank()); }

Value gather(Builder& b, const Call& c) { return b.gather(c[0], c[1], axis_of(c)); }

Value gather_elements(Builder& b, const Call& c) { return compose::gather_elements(b, c[0], c[1], axis_of(c)); }

op::Scatter::Kind scatter_kind(const Call& c) {
  using enum op::Scatter::Kind;
  const std::string_view name = c.node.text("reduction", "none");
  if (name == "add") return Add;
  if (name == "mul") return Mul;
  if (name == "max") return Max;
  return name == "min" ? Min : Replace;
}

/// Applies the node's reduction with `scatter`, a function of (data, updates, kind). A mean counts the data's own
/// element, and rounds integers down.
template <class Scatter>
Value scattered(Builder& b, const Call& c, Scatter scatter) {
  if (c.node.text("reduction", "none") != "mean") return scatter(c[0], c[2], scatter_kind(c));
  const DType dtype = c[0]->dtype;
  const DType wide = is_half(dtype) ? DType::F32 : is_float(dtype) || dtype == DType::U64 ? dtype : DType::I64;
  Value sum = scatter(b.cast(c[0], wide), b.cast(c[2], wide), op::Scatter::Kind::Add);
  Value count = scatter(filled(b, 1, wide, c[0]->shape), filled(b, 1, wide, c[2]->shape), op::Scatter::Kind::Add);
  if (!is_float(dtype)) sum = b.sub(sum, b.map(ScalarOp::Mod, {sum, count}));
  return b.cast(b.div(sum, count), dtype);
}

Value scatter_elements(Builder& b, const Call& c) {
  return scattered(b, c, [&](Value data, Value updates, op::Scatter::Kind kind) {
    return compose::scatter_elements(b, data, c[1], updates, axis_of(c), kind);
  });
}

Value gather_nd(Builder& b, const Call& c) {
  return compose::gather_nd(b, c[0], c[1], c.node.integer("batch_dims", 0));
}

Value scatter_nd(Builder& b, const Call& c) {
  return scattered(b, c, [&](Value data, Value updates, op::Scatter::Kind kind) {
    return compose::scatter_nd(b, data, c[1], updates, kind);
  });
}

/// An input with one integer for each sample, shaped to broadcast against x.
Value per_sample(Builder& b, Value numbers, Value x, int batch_axis) {
  if (numbers->shape != Shape{x->shape[batch_axis]}) {
    fail<InputError>(numbers->type(), " does not have one value for each sample of ", x->type());
  }
  return along_axis(b, b.cast(numbers, DType::I64), batch_axis, x->rank());
}

Value tensor_scatter(Builder& b, const Call& c) {
  Value cache = c[0], update = c[1];
  const int axis = normalize_axis(c.node.integer("axis", -2), cache->rank());
  if (axis == 0) fail<InputError>("the axis of ", cache->type(), " to write along is that of the batch");
  require_rank(update, cache->rank(), cache->rank());
  Value slots = along_axis(b, b.iota(update->shape[axis]), axis, cache->rank());
  if (c.optional(2)) slots = b.add(slots, per_sample(b, c[2], cache, 0));
  if (c.node.text("mode", "linear") == "circular") {
    slots = b.map(ScalarOp::Mod, slots, static_cast<double>(cache->shape[axis]));
  }
  return b.scatter(cache, b.broadcast(slots, update->shape), update, axis);
}

Value reverse_sequence(Builder& b, const Call& c) {
  Value x = c[0];
  require_rank(x, 2);
  const int64_t time_axis = c.node.integer("time_axis", 0), batch_axis = c.node.integer("batch_axis", 1);
  if (time_axis < 0 || time_axis > 1 || batch_axis != 1 - time_axis) {
    fail<ModelError>("time_axis and batch_axis must be 0 and 1 in some order, not ", time_axis, " and ", batch_axis);
  }
  const auto axis = static_cast<int>(time_axis);
  Value lengths = per_sample(b, c[1], x, 1 - axis), time = along_axis(b, b.iota(x->shape[axis]), axis, x->rank());
  Value source = b.where(less(b, time, lengths), b.sub(b.sub(lengths, 1), time), time);
  return b.gather(x, b.broadcast(source, x->shape), axis, true);
}

Value top_k(Builder& b, const Call& c) {
  const int axis = normalize_axis(c.node.integer("axis", -1), c[0]->rank());
  const int64_t count = c.opset < 10 ? c.node.integer("k") : c.scalar(1).integer;
  const compose::Ranked best = compose::top_k(b, c[0], axis, count, c.node.flag("largest", true));
  c.give(1, best.indices);
  return best.values;
}

Value non_zero(Builder& b, const Call& c) {
  const Shape& shape = c[0]->shape;
  const Strides strides = row_major(shape);
  const auto column = [&](const Dims& values) { return along_axis(b, b.integers(values), 0, 2); };
  return b.map(ScalarOp::Rem, {b.div(c[1], column(strides)), column(shape)});
}

Value compress(Builder& b, const Call& c) {
  require_rank(c[1], 1, 1);
  if (c.node.has("axis")) return b.gather(c[0], c[2], axis_of(c));
  return b.gather(b.reshape(c[0], {c[0]->count()}), c[2], 0);
}

std::string lacking_in_scatter(const NodeProto& node) {
  return unless_one_of(node, "reduction", {"none", "add", "mul", "max", "min", "mean"});
}
std::string lacking_in_cache(const NodeProto& node) { return unless_one_of(node, "mode", {"linear", "circular"}); }

constexpr auto kOperators = std::to_array<Operator>({
    {"Gather", gather, {2}},
    {"GatherElements", gather_elements, {2}},
    {"GatherND", gather_nd, {2}},
    {"Scatter", scatter_elements, {3}},
    {.name = "ScatterElements", .lower = scatter_elements, .inputs = {3}, .lacking = lacking_in_scatter},
    {.name = "ScatterND", .lower = scatter_nd, .inputs = {3}, .lacking = lacking_in_scatter},
    {.name = "TensorScatter", .lower = tensor_scatter, .inputs = {2, 3}, .lacking = lacking_in_cache},
    {"ReverseSequence", reverse_sequence, {2}},
    {.name = "TopK", .lower = top_k, .inputs = {1, 2}, .most_outputs = 2, .by_value = {1}},
    {.name = "NonZero", .lower = non_zero, .by_shape = {0}, .locates = 0},
    {.name = "Compress", .lower = compress, .inputs = {2}, .by_shape = {1}, .locates = 1},
});

}  // namespace

std::span<const Operator> indexing_operators() { return kOperators; }

}  // namespace hotgraph::onnx
