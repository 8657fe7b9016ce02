#include "passes/rewrite.h"

#include <array>
#include <cmath>

#include "ir/prefetch.h"

namespace hotgraph::passes {
namespace {

using op::Activation;

struct ActivationOp {
  Activation activation;
  ScalarOp op;
};
constexpr auto kActivationOps = std::to_array<ActivationOp>({{Activation::Relu, ScalarOp::Relu},
                                                             {Activation::Gelu, ScalarOp::Gelu},
                                                             {Activation::GeluTanh, ScalarOp::GeluTanh},
                                                             {Activation::Silu, ScalarOp::Silu},
                                                             {Activation::Sigmoid, ScalarOp::Sigmoid},
                                                             {Activation::Tanh, ScalarOp::Tanh}});

Value first_that_fits(Builder& b, Value node, std::initializer_list<Rule> rules) {
  for (const Rule rule : rules) {
    if (Value result = rule(b, node)) return result;
  }
  return nullptr;
}

}  // namespace

void rewrite(Builder& b, std::initializer_list<Rule> rules) {
  Graph& graph = b.graph();
  bool changed = false;
  for (Value node : walk(graph)) {
    if (changed) Graph::follow_replacements(node);
    while (Value result = first_that_fits(b, node, rules)) {
      graph.replace(node, result);
      changed = true;
      if (result->index >= 0) break;  // It has been visited already.
      node = result;
    }
  }
  if (changed) graph.sort();
}

Value shorten_view(Builder& b, Value node) {
  const bool doubled =
      node->is<op::Reshape, op::Permute, op::Broadcast>() && node->op.index() == node->inputs[0]->op.index();
  return doubled ? b.emit(node->op, node->inputs) : nullptr;
}

ScalarOp operation_of(Value node) {
  const auto* map = node->as<op::Map>();
  const bool single = map != nullptr && map->program.size() == node->inputs.size() + 1 &&
                      std::cmp_equal(info_of(map->program.back().op).arity, node->inputs.size());
  return single ? map->program.back().op : ScalarOp::Input;
}

Activation activation_of(Value node) {
  const auto* row = std::ranges::find(kActivationOps, operation_of(node), &ActivationOp::op);
  return row != kActivationOps.end() ? row->activation : Activation::None;
}

Value activated(Builder& b, Value x, Activation activation) {
  const auto* row = std::ranges::find(kActivationOps, activation, &ActivationOp::activation);
  return row != kActivationOps.end() ? b.map(row->op, {x}) : x;
}

std::optional<double> uniform_value(Value node) {
  const auto* leaf = storage_of(node)->as<op::Const>();
  if (leaf == nullptr) return std::nullopt;
  const auto& value = leaf->value->uniform();
  return value ? std::optional(value->real) : std::nullopt;
}

bool is_weight(Value node) {
  const auto* leaf = node->as<op::Const>();
  return leaf != nullptr && leaf->value->is_weight();
}

std::optional<Scaled> as_scaled(Value node) {
  const bool divides = is(node, ScalarOp::Div);
  if (!is_float(node->dtype) || !(divides || is(node, ScalarOp::Mul))) return std::nullopt;
  for (int side = 0; side < (divides ? 1 : 2); ++side) {
    const auto number = uniform_value(node->inputs[1 - side]);
    if (!number || node->inputs[side]->shape != node->shape) continue;
    const double factor = divides ? 1 / *number : *number;
    if (std::isnormal(static_cast<float>(factor))) return Scaled{node->inputs[side], factor};
  }
  return std::nullopt;
}

Value as_vector_along(Builder& b, Value operand, const Shape& shape, int axis) {
  const int from_end = axis - shape.size();
  const int64_t size = shape[axis];
  const bool fits = operand->rank() <= shape.size() && operand->count() == size &&
                    (size == 1 || (operand->rank() >= -from_end && operand->shape[from_end] == size));
  return fits ? b.reshape(operand, {size}) : nullptr;
}

}  // namespace hotgraph::passes
