// LayerNorm and RMSNorm that exporters spell out, and the gain and bias that follow a norm.

#include <bit>

#include "passes/pattern.h"
#include "passes/phases.h"
#include "passes/rewrite.h"

namespace hotgraph::passes {
namespace {

/// A norm over one axis, or over all the axes from some axis on.
Value norm_over(Builder& b, Value x, uint32_t axes, const op::Norm& attributes) {
  const int first = std::countr_zero(axes);
  if (std::has_single_bit(axes)) {
    return b.move_axis(b.norm(b.move_axis(x, first, -1), nullptr, nullptr, attributes), -1, first);
  }
  if (std::popcount(axes) != x->rank() - first) return nullptr;
  const Shape rows = x->shape.sub(0, first) + Shape{element_count(x->shape.sub(first, x->rank()))};
  return b.reshape(b.norm(b.reshape(x, rows), nullptr, nullptr, attributes), x->shape);
}

Value recognise_norm(Builder& b, Value node) {
  static const Pattern kX = Pattern::symbol(0);
  static const Pattern kScaled = kX / Pattern::apply(ScalarOp::Sqrt, {mean(kX * kX) + Pattern::symbol(1)});
  static const Pattern kCentred = kX - mean(kX);

  const auto scaled = node->dtype != DType::F64 ? kScaled.match(node) : std::nullopt;
  if (!scaled || scaled->symbols[0]->shape != node->shape) return nullptr;
  const auto epsilon = uniform_value(scaled->symbols[1]);
  if (!epsilon) return nullptr;
  const auto centred = kCentred.match(scaled->symbols[0]);
  const bool centre = centred && centred->axes == scaled->axes;
  return norm_over(b, (centre ? centred : scaled)->symbols[0], scaled->axes, {centre, static_cast<float>(*epsilon)});
}

Value absorb_gain_or_bias(Builder& b, Value node) {
  constexpr size_t kGain = 1;
  constexpr size_t kBias = 2;
  if (!is(node, ScalarOp::Mul) && !is(node, ScalarOp::Add)) return nullptr;
  const size_t slot = is(node, ScalarOp::Mul) ? kGain : kBias;
  return either_order(node, [&](Value x, Value operand) -> Value {
    const auto* permute = x->as<op::Permute>();
    Value norm = permute != nullptr ? x->inputs[0] : x;
    if (!norm->is<op::Norm>() || norm->uses != 1 || x->uses != 1) return nullptr;
    if (norm->inputs[slot] != nullptr || norm->inputs[kBias] != nullptr) return nullptr;
    const Dims order = permute != nullptr ? permute->order : Dims::axes(x->rank());
    std::vector<Value> inputs = norm->inputs;
    inputs[slot] = as_vector_along(b, operand, x->shape, static_cast<int>(inverse_order(order)[-1]));
    return inputs[slot] != nullptr ? b.permute(b.emit(norm->op, std::move(inputs)), order) : nullptr;
  });
}

}  // namespace

void recognise_norms(Builder& b) { rewrite(b, {recognise_norm, absorb_gain_or_bias}); }

}  // namespace hotgraph::passes
