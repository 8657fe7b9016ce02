// Moves the norm before a Linear, and the bias, gate and residual after it, into the op.

#include "passes/phases.h"
#include "passes/rewrite.h"

namespace hotgraph::passes {
namespace {

using op::Linear;

/// A Linear whose only reader can be moved into it.
bool is_open(Value node) { return node->is<Linear>() && node->uses == 1 && node->inputs[Linear::kResidual] == nullptr; }

bool is_bare(Value node) {
  return is_open(node) && node->inputs[Linear::kBias] == nullptr && node->inputs.size() == Linear::kFirstPart + 1;
}

Value absorb_addend(Builder& b, Value node) {
  if (!is(node, ScalarOp::Add)) return nullptr;
  return either_order(node, [&](Value linear, Value addend) -> Value {
    if (!is_open(linear) || linear->shape != node->shape) return nullptr;
    std::vector<Value> inputs = linear->inputs;
    if (is_bare(linear) && is_weight(addend) && addend->shape == Shape{node->shape[1]}) {
      inputs[Linear::kBias] = addend;
    } else if (addend->shape == node->shape) {
      inputs[Linear::kResidual] = addend;
    } else {
      return nullptr;
    }
    return b.emit(linear->op, std::move(inputs));
  });
}

Value absorb_gate(Builder& b, Value node) {
  if (!is(node, ScalarOp::Mul)) return nullptr;
  return either_order(node, [&](Value gating, Value up) -> Value {
    const bool silu = is(gating, ScalarOp::Silu);
    if ((!silu && !is(gating, ScalarOp::GeluTanh)) || gating->uses != 1) return nullptr;
    Value gate = gating->inputs[0];
    if (!is_bare(gate) || !is_bare(up) || gate->shape != up->shape ||
        gate->inputs[Linear::kData] != up->inputs[Linear::kData]) {
      return nullptr;
    }
    const Linear gated{.formats = {gate->as<Linear>()->formats[0], up->as<Linear>()->formats[0]},
                       .gate = silu ? op::Activation::Silu : op::Activation::GeluTanh};
    std::vector<Value> inputs = gate->inputs;
    inputs.push_back(up->inputs.back());
    return b.emit(gated, std::move(inputs));
  });
}

Value absorb_norm(Builder& b, Value node) {
  if (!node->is<Linear>() || node->inputs[Linear::kGain] != nullptr) return nullptr;
  Value x = node->inputs[Linear::kData];
  const auto* norm = x->as<op::Norm>();
  if (norm == nullptr || norm->centre || x->uses != 1 || x->inputs[1] == nullptr || x->inputs[2] != nullptr)
    return nullptr;
  if (norm->activation != op::Activation::None || norm->groups > 0 || x->inputs[1]->rank() != 1) return nullptr;
  Linear attributes = *node->as<Linear>();
  attributes.epsilon = norm->epsilon;
  std::vector<Value> inputs = node->inputs;
  inputs[Linear::kData] = x->inputs[0];
  inputs[Linear::kGain] = x->inputs[1];
  return b.emit(attributes, std::move(inputs));
}

}  // namespace

void fuse_linear_epilogues(Builder& b) { rewrite(b, {absorb_gate, absorb_addend}); }
void fuse_linear_prologues(Builder& b) { rewrite(b, {absorb_norm}); }

}  // namespace hotgraph::passes
