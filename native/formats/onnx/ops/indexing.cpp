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

Value scatter_elements(Builder& b, const Call& c) {
  return compose::scatter_elements(b, c[0], c[1], c[2], axis_of(c), scatter_kind(c));
}

Value gather_nd(Builder& b, const Call& c) {
  return compose::gather_nd(b, c[0], c[1], c.node.integer("batch_dims", 0));
}

Value scatter_nd(Builder& b, const Call& c) { return compose::scatter_nd(b, c[0], c[1], c[2], scatter_kind(c)); }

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
  return unless_one_of(node, "reduction", {"none", "add", "mul", "max", "min"});
}

constexpr auto kOperators = std::to_array<Operator>({
    {"Gather", gather, {2}},
    {"GatherElements", gather_elements, {2}},
    {"GatherND", gather_nd, {2}},
    {"Scatter", scatter_elements, {3}},
    {.name = "ScatterElements", .lower = scatter_elements, .inputs = {3}, .lacking = lacking_in_scatter},
    {.name = "ScatterND", .lower = scatter_nd, .inputs = {3}, .lacking = lacking_in_scatter},
    {.name = "TopK", .lower = top_k, .inputs = {1, 2}, .most_outputs = 2, .by_value = {1}},
    {.name = "NonZero", .lower = non_zero, .by_shape = {0}, .locates = 0},
    {.name = "Compress", .lower = compress, .inputs = {2}, .by_shape = {1}, .locates = 1},
});

}  // namespace

std::span<const Operator> indexing_operators() { return kOperators; }

}  // namespace hotgraph::onnx
