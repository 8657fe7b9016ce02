// The definition of each composite in simpler ops, used where a device has no kernel for it.

#include <limits>

#include "ir/prefetch.h"
#include "passes/phases.h"
#include "passes/rewrite.h"

namespace hotgraph::passes {
namespace {

using Kind = op::Reduce::Kind;

DType at_least_f32(DType dtype) { return is_half(dtype) ? DType::F32 : dtype; }

Value norm(Builder& b, const Node& node, const op::Norm& attributes) {
  const DType wide = at_least_f32(node.dtype);
  Value x = b.cast(node.inputs[0], wide);
  Dims axes{-1};
  if (const int64_t groups = attributes.groups; groups > 0) {
    const int64_t samples = node.shape[0];
    const int64_t channels = node.shape[-1];
    x = b.reshape(x, {samples, node.count() / (samples * channels), groups, channels / groups});
    axes = {1, 3};
  }
  if (attributes.centre) x = b.sub(x, b.reduce(Kind::Mean, x, axes));
  x = b.div(x, b.map(ScalarOp::Sqrt, {b.add(b.reduce(Kind::Mean, b.mul(x, x), axes), attributes.epsilon)}));
  x = b.reshape(x, node.shape);
  if (Value gain = node.inputs[1]) x = b.mul(x, b.cast(gain, wide));
  if (Value bias = node.inputs[2]) x = b.add(x, b.cast(bias, wide));
  return activated(b, x, attributes.activation);
}

Value softmax(Builder& b, Value x) {
  x = b.cast(x, at_least_f32(x->dtype));
  Value powers = b.map(ScalarOp::Exp, {b.sub(x, b.reduce(Kind::Max, x, {-1}))});
  return b.div(powers, b.reduce(Kind::Sum, powers, {-1}));
}

/// An Attention as products, for a few queries at a time so that their scores stay small.
class AttentionByProducts {
 public:
  AttentionByProducts(Builder& b, const Node& node, const op::Attention& attributes)
      : b_(b),
        node_(node),
        attributes_(attributes),
        keys_(b.swap_axes(for_each_head(node.inputs[1]), -1, -2)),
        values_(for_each_head(node.inputs[2])) {}

  Value result() {
    constexpr int64_t kMostScores = int64_t{1} << 26;
    constexpr int64_t kQueryMultiple = 256;
    const int64_t queries = node_.shape[2];
    const int64_t scores_per_query = node_.shape[0] * node_.shape[1] * keys_->shape[-1];
    const int64_t step = round_up(ceil_div(kMostScores, scores_per_query), kQueryMultiple);
    std::vector<Value> parts;
    for (int64_t first = 0; first < queries; first += step)
      parts.push_back(rows(first, std::min(step, queries - first)));
    return b_.concat(std::move(parts), 2);
  }

 private:
  Value for_each_head(Value x) {
    const int64_t heads = node_.shape[1];
    const Shape& s = x->shape;
    Value repeated = b_.broadcast(b_.reshape(x, {s[0], s[1], 1, s[2], s[3]}), {s[0], s[1], heads / s[1], s[2], s[3]});
    return b_.reshape(repeated, {s[0], heads, s[2], s[3]});
  }

  /// The precision phase stores these in float32, also where their operands are 16-bit floats.
  Value scaled_scores(Value q) {
    if (q->dtype == DType::F64) return b_.mul(b_.matmul(q, keys_), attributes_.scale);
    return b_.emit(op::MatMul{{.scale = attributes_.scale}}, {q, keys_, nullptr, nullptr});
  }

  Value rows(int64_t first, int64_t count) {
    const DType wide = at_least_f32(node_.dtype);
    Value scores = scaled_scores(b_.slice(node_.inputs[0], 2, first, count));
    if (Value mask = node_.inputs[3])
      scores = b_.add(b_.cast(scores, wide), b_.cast(b_.slice(mask, 2, first, count), wide));
    if (attributes_.causal) {
      const int64_t columns = scores->shape[3];
      Value last_seen =
          b_.add(b_.reshape(b_.iota(count), {count, 1}), static_cast<double>(first + columns - node_.shape[2]));
      scores = b_.where(b_.map(ScalarOp::LessEqual, {b_.iota(columns), last_seen}), b_.cast(scores, wide),
                        b_.scalar(-std::numeric_limits<double>::infinity(), wide));
    }
    Value weights = b_.softmax(scores, -1);
    if (attributes_.zero_masked_rows)
      weights = b_.where(b_.map(ScalarOp::IsNaN, {weights}), b_.scalar(0.0, weights->dtype), weights);
    return b_.matmul(b_.cast(weights, node_.dtype), values_);
  }

  Builder& b_;
  const Node& node_;
  op::Attention attributes_;
  Value keys_, values_;
};

Value definition(Builder& b, const Node& node) {
  if (const auto* attributes = node.as<op::Norm>()) return norm(b, node, *attributes);
  if (const auto* attributes = node.as<op::Attention>()) return AttentionByProducts(b, node, *attributes).result();
  return softmax(b, node.inputs[0]);
}

bool replace_refused(Builder& b, const Target& target) {
  Graph& graph = b.graph();
  bool changed = false;
  for (Value node : walk(graph)) {
    Graph::follow_replacements(node);
    if (!node->is<op::Norm, op::Softmax, op::Attention>() || target.accepts(*node)) continue;
    b.set_source(node->sources.empty() ? std::nullopt : std::optional(node->sources[0]));
    graph.replace(node, b.cast(definition(b, *node), node->dtype));
    changed = true;
  }
  b.set_source(std::nullopt);
  return changed;
}

}  // namespace

void decompose(Builder& b, const Target& target) {
  // One definition may hold another composite.
  while (replace_refused(b, target)) b.graph().sort();
}

}  // namespace hotgraph::passes
