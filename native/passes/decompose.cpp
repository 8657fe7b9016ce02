// The definition of each composite in simpler ops, used where a device has no kernel for it.

#include <limits>

#include "passes/phases.h"

namespace hotgraph::passes {
namespace {

using Kind = op::Reduce::Kind;

DType at_least_f32(DType dtype) { return is_half(dtype) ? DType::F32 : dtype; }

Value norm(Builder& b, const Node& node, const op::Norm& attributes) {
  const DType wide = at_least_f32(node.dtype);
  Value x = b.cast(node.inputs[0], wide);
  if (attributes.centre) x = b.sub(x, b.reduce(Kind::Mean, x, {-1}));
  x = b.div(x, b.map(ScalarOp::Sqrt, {b.add(b.reduce(Kind::Mean, b.mul(x, x), {-1}), attributes.epsilon)}));
  if (Value gain = node.inputs[1]) x = b.mul(x, b.cast(gain, wide));
  if (Value bias = node.inputs[2]) x = b.add(x, b.cast(bias, wide));
  return x;
}

Value softmax(Builder& b, Value x) {
  x = b.cast(x, at_least_f32(x->dtype));
  Value powers = b.map(ScalarOp::Exp, {b.sub(x, b.reduce(Kind::Max, x, {-1}))});
  return b.div(powers, b.reduce(Kind::Sum, powers, {-1}));
}

Value attention(Builder& b, const Node& node, const op::Attention& attributes) {
  const DType wide = at_least_f32(node.dtype);
  const int64_t heads = node.shape[1];
  const auto for_each_head = [&](Value x) {
    const Shape& s = x->shape;
    Value repeated = b.broadcast(b.reshape(x, {s[0], s[1], 1, s[2], s[3]}), {s[0], s[1], heads / s[1], s[2], s[3]});
    return b.cast(b.reshape(repeated, {s[0], heads, s[2], s[3]}), wide);
  };
  Value keys = b.swap_axes(for_each_head(node.inputs[1]), -1, -2);
  Value scores = b.mul(b.matmul(b.cast(node.inputs[0], wide), keys), attributes.scale);
  if (Value mask = node.inputs[3]) scores = b.add(scores, b.cast(mask, wide));
  if (attributes.causal) {
    const int64_t rows = scores->shape[2];
    const int64_t columns = scores->shape[3];
    Value last_seen = b.add(b.reshape(b.iota(rows), {rows, 1}), static_cast<double>(columns - rows));
    scores = b.where(b.map(ScalarOp::LessEqual, {b.iota(columns), last_seen}), scores,
                     b.scalar(-std::numeric_limits<double>::infinity(), wide));
  }
  Value weights = softmax(b, scores);
  if (attributes.zero_masked_rows) weights = b.where(b.map(ScalarOp::IsNaN, {weights}), b.scalar(0.0, wide), weights);
  return b.matmul(weights, for_each_head(node.inputs[2]));
}

Value definition(Builder& b, const Node& node) {
  if (const auto* attributes = node.as<op::Norm>()) return norm(b, node, *attributes);
  if (const auto* attributes = node.as<op::Attention>()) return attention(b, node, *attributes);
  return softmax(b, node.inputs[0]);
}

}  // namespace

void decompose(Builder& b, const Target& target) {
  Graph& graph = b.graph();
  for (Value node : graph.order()) {
    Graph::follow_replacements(node);
    if (!node->is<op::Norm, op::Softmax, op::Attention>() || target.accepts(*node)) continue;
    b.set_source(node->sources.empty() ? std::nullopt : std::optional(node->sources[0]));
    graph.replace(node, b.cast(definition(b, *node), node->dtype));
  }
  b.set_source(std::nullopt);
  graph.sort();
}

}  // namespace hotgraph::passes
