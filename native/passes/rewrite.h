#pragma once

#include <initializer_list>
#include <optional>

#include "ir/builder.h"

namespace hotgraph::passes {

/// Gives a value of the same type to stand for the node, or null. It never changes a node, so a value that has
/// another reader is always kept.
using Rule = Value (*)(Builder&, Value node);

/// Visits each node once, after its inputs, and applies the rules to it and to what replaces it until none fits.
void rewrite(Builder& b, std::initializer_list<Rule> rules);

/// The rule that lets the builder merge a view with one of its kind, which an earlier rule has put before it.
Value shorten_view(Builder& b, Value node);

// ---- Questions that rules ask

/// The operation of a Map that applies just one to its inputs, in order. Input for any other node.
ScalarOp operation_of(Value node);
inline bool is(Value node, ScalarOp op) { return operation_of(node) == op; }
/// The activation that a node applies, and the other way round. Clamp is no one operation.
op::Activation activation_of(Value node);
Value activated(Builder& b, Value x, op::Activation activation);
/// The value of a constant, or of a broadcast one, whose elements are all the same.
std::optional<double> uniform_value(Value node);
bool is_weight(Value node);

/// For a node that multiplies or divides a float tensor by a finite number: the tensor and the factor.
struct Scaled {
  Value tensor;
  double factor;
};
std::optional<Scaled> as_scaled(Value node);

/// `operand` as a vector along one axis of `shape`, if that is the only axis along which it varies once broadcast.
Value as_vector_along(Builder& b, Value operand, const Shape& shape, int axis);

/// Tries `match` on the operands of a commutative node, in both orders.
template <class Match>
Value either_order(Value node, Match match) {
  Value result = match(node->inputs[0], node->inputs[1]);
  return result != nullptr ? result : match(node->inputs[1], node->inputs[0]);
}

}  // namespace hotgraph::passes
