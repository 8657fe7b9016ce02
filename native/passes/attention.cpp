// softmax(scale * q k' + mask) v, read backwards from the second product.

#include "passes/phases.h"
#include "passes/rewrite.h"

namespace hotgraph::passes {
namespace {

/// Adding a number this low gives the number itself in float32, so to fill with it and to add it are the same.
constexpr double kAbsorbingFill = -1e30;
/// Bounds the search back from the softmax, which may branch at every addition.
constexpr int kMaxScoreSteps = 6;

bool regroups_batch(Value node) {
  if (!node->is<op::Reshape>()) return false;
  const Shape& from = node->inputs[0]->shape;
  return from.size() >= 2 && node->rank() >= 2 && from[-1] == node->shape[-1] && from[-2] == node->shape[-2];
}

/// Steps back over conversions between floats, and over reshapes that touch only the batch axes.
Value skip_plumbing(Value node) {
  while (node->uses == 1 && (regroups_batch(node) || (is(node, ScalarOp::Cast) && is_float(node->inputs[0]->dtype)))) {
    node = node->inputs[0];
  }
  return node;
}

struct Scores {
  Value product = nullptr;
  double scale = 1;
  /// Each adds a mask or fills through one, with the scores as its input `side`. The first to apply comes first.
  struct Masking {
    Value node;
    int side;
  };
  std::vector<Masking> maskings;
};

std::optional<Scores> read_scores(Value node, int steps_left) {
  node = skip_plumbing(node);
  if (node->uses != 1 || steps_left == 0) return std::nullopt;
  if (node->is<op::MatMul>()) return Scores{node, 1, {}};
  if (const auto scaled = as_scaled(node)) {
    auto scores = read_scores(scaled->tensor, steps_left - 1);
    if (!scores || !scores->maskings.empty()) return std::nullopt;
    scores->scale *= scaled->factor;
    return scores;
  }
  const bool fills = is(node, ScalarOp::Where);
  if (!fills && !is(node, ScalarOp::Add)) return std::nullopt;
  for (const int side : {fills ? 1 : 0, fills ? 2 : 1}) {
    if (node->inputs[side]->shape != node->shape) continue;
    if (fills && !(uniform_value(node->inputs[3 - side]).value_or(0) <= kAbsorbingFill)) continue;
    auto scores = read_scores(node->inputs[side], steps_left - 1);
    if (!scores || (!scores->maskings.empty() && scores->maskings[0].node->shape != node->shape)) continue;
    scores->maskings.push_back({node, side});
    return scores;
  }
  return std::nullopt;
}

/// What the maskings do to scores that are all zero.
Value additive_mask(Builder& b, const Scores& scores) {
  Value mask = nullptr;
  for (const auto& [node, side] : scores.maskings) {
    if (mask == nullptr && is(node, ScalarOp::Add)) {
      mask = node->inputs[1 - side];
      continue;
    }
    std::vector<Value> inputs = node->inputs;
    inputs[side] = mask != nullptr ? b.cast(mask, node->dtype) : b.scalar(0.0, node->dtype);
    mask = b.emit(node->op, std::move(inputs));
  }
  return mask;
}

/// Moves a factor that was applied to the queries or the keys, before or after their views, into `scale`.
Value without_factor(Builder& b, Value node, double& scale, int steps_left = 4) {
  if (node->uses != 1 || steps_left == 0) return node;
  if (const auto scaled = as_scaled(node)) {
    scale *= scaled->factor;
    return scaled->tensor;
  }
  if (!is_view(node->op)) return node;
  Value input = without_factor(b, node->inputs[0], scale, steps_left - 1);
  return input == node->inputs[0] ? node : b.emit(node->op, {input});
}

/// The softmax in where(isnan(softmax), 0, softmax).
Value guarded_softmax(Value node) {
  if (!is(node, ScalarOp::Where) || node->uses != 1) return nullptr;
  Value test = node->inputs[0];
  Value softmax = node->inputs[2];
  const bool fits = is(test, ScalarOp::IsNaN) && test->inputs[0] == softmax && test->uses == 1 && softmax->uses == 2 &&
                    uniform_value(node->inputs[1]) == 0.0 && softmax->shape == node->shape;
  return fits ? softmax : nullptr;
}

Value recognise(Builder& b, Value node) {
  if (!node->is<op::MatMul>() || !is_float(node->dtype) || node->dtype == DType::F64) return nullptr;
  Value weights = skip_plumbing(node->inputs[op::kData]);
  Value guarded = guarded_softmax(weights);
  Value softmax = guarded != nullptr ? guarded : weights;
  if (!softmax->is<op::Softmax>() || weights->uses != 1) return nullptr;
  auto scores = read_scores(softmax->inputs[0], kMaxScoreSteps);
  if (!scores || scores->product->dtype != node->dtype) return nullptr;

  // The batch axes are taken as the masks see them, and folded into two.
  const Shape full = scores->maskings.empty() ? softmax->shape : scores->maskings[0].node->shape;
  const int64_t heads = full.size() > 2 ? full[-3] : 1;
  const Shape batch{element_count(full) / (heads * full[-2] * full[-1]), heads};
  const auto by_head = [&](Value x) {
    const Shape shape = batch + Shape{x->shape[-2], x->shape[-1]};
    return x->count() == element_count(shape) ? b.reshape(x, shape) : b.broadcast(x, shape);
  };
  Value q = by_head(without_factor(b, scores->product->inputs[op::kData], scores->scale));
  Value k = by_head(b.swap_axes(without_factor(b, scores->product->inputs[op::kWeight], scores->scale), -1, -2));
  Value mask = additive_mask(b, *scores);
  if (mask != nullptr && full.size() > 4) mask = by_head(b.broadcast(mask, full));
  const op::Attention attributes{.scale = static_cast<float>(scores->scale), .zero_masked_rows = guarded != nullptr};
  return b.reshape(b.attention(q, k, by_head(node->inputs[op::kWeight]), mask, attributes), node->shape);
}

}  // namespace

void recognise_attention(Builder& b) { rewrite(b, {recognise}); }

}  // namespace hotgraph::passes
