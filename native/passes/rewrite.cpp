#include "passes/rewrite.h"

#include <cmath>

namespace hotgraph::passes {
namespace {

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
  for (Value node : graph.order()) {
    Graph::follow_replacements(node);
    while (Value result = first_that_fits(b, node, rules)) {
      graph.replace(node, result);
      changed = true;
      if (result->index >= 0) break;  // It has been visited already.
      node = result;
    }
  }
  if (changed) graph.sort();
}

ScalarOp operation_of(Value node) {
  const auto* map = node->as<op::Map>();
  const bool single = map != nullptr && map->program.size() == node->inputs.size() + 1 &&
                      std::cmp_equal(info_of(map->program.back().op).arity, node->inputs.size());
  return single ? map->program.back().op : ScalarOp::Input;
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
