// The logarithm in a LogSoftmax that an exporter spells out. As written, it loses all of a log-probability near 0.

#include "compose/basics.h"
#include "compose/statistics.h"
#include "passes/phases.h"
#include "passes/rewrite.h"

namespace hotgraph::passes {
namespace {

using Kind = op::Reduce::Kind;

/// The axes of a reduction of this kind, or 0 for any other node.
uint32_t axes_of(Value node, Kind kind) {
  const auto* reduction = node->as<op::Reduce>();
  return reduction != nullptr && reduction->kind == kind ? reduction->axes : 0;
}

/// log(sum(exp(x - max(x))))
Value recognise_log_sum(Builder& b, Value node) {
  const uint32_t reduced = is(node, ScalarOp::Log) ? axes_of(node->inputs[0], Kind::Sum) : 0;
  if (reduced == 0 || !is(node->inputs[0]->inputs[0], ScalarOp::Exp)) return nullptr;
  Value shifted = node->inputs[0]->inputs[0]->inputs[0];
  if (!is(shifted, ScalarOp::Sub)) return nullptr;
  Value largest = shifted->inputs[1];
  if (axes_of(largest, Kind::Max) != reduced || largest->inputs[0] != shifted->inputs[0]) return nullptr;
  Dims axes;
  for (int axis = 0; axis < node->rank(); ++axis) {
    if ((reduced >> axis & 1) != 0) axes.push_back(axis);
  }
  return b.cast(compose::log_sum_exp_of_shifted(b, compose::widened(b, shifted), axes), node->dtype);
}

}  // namespace

void recognise_log_softmax(Builder& b) { rewrite(b, {recognise_log_sum}); }

}  // namespace hotgraph::passes
