#include <array>

#include "compose/statistics.h"
#include "formats/onnx/ops/common.h"

namespace hotgraph::onnx {
namespace {

/// Of log-probabilities [N, C, ...], for the node's targets [N, ...] and its weights.
Value loss_of(Builder& b, const Call& c, Value scores) {
  Shape samples = scores->shape;
  samples.erase(1);
  if (c[1]->shape != samples) fail<InputError>("the targets ", c[1]->type(), " do not fit ", c[0]->type());
  Value target = b.cast(c[1], DType::I64), ignored = b.scalar(0, DType::Bool), zero = b.scalar(0, scores->dtype);
  if (c.node.has("ignore_index")) {
    ignored = b.map(ScalarOp::Equal, {target, b.scalar(integer_scalar(c.node.integer("ignore_index")), DType::I64)});
    target = b.where(ignored, b.scalar(0, DType::I64), target);
  }
  if (c.optional(2) && c[2]->shape != Shape{scores->shape[1]}) {
    fail<InputError>("the weights ", c[2]->type(), " do not have one value for each class of ", c[0]->type());
  }
  Value weight = c.optional(2) ? b.gather(b.cast(c[2], scores->dtype), target, 0) : filled(b, 1, zero->dtype, samples);
  Value picked = b.reshape(b.gather(scores, b.reshape(target, with_extent(scores->shape, 1, 1)), 1, true), samples);
  Value loss = b.where(ignored, zero, b.map(ScalarOp::Neg, {b.mul(picked, weight)}));

  const auto total = [&](Value x) { return b.reshape(b.reduce(Reduction::Sum, x, Dims::axes(x->rank())), {}); };
  const std::string_view reduction = c.node.text("reduction", "mean");
  if (reduction != "none") loss = total(loss);
  if (reduction == "mean") loss = b.div(loss, total(b.where(ignored, zero, weight)));
  return b.cast(loss, c[0]->dtype);
}

Value negative_log_likelihood(Builder& b, const Call& c) {
  require_rank(c[0], 2);
  return loss_of(b, c, widened(b, c[0]));
}

Value softmax_cross_entropy(Builder& b, const Call& c) {
  require_rank(c[0], 2);
  Value scores = compose::log_softmax(b, c[0], 1);
  c.give(1, b.cast(scores, c[0]->dtype));
  return loss_of(b, c, scores);
}

std::string lacking_in_loss(const NodeProto& node) { return unless_one_of(node, "reduction", {"none", "sum", "mean"}); }

constexpr auto kOperators = std::to_array<Operator>({
    {.name = "NegativeLogLikelihoodLoss",
     .lower = negative_log_likelihood,
     .inputs = {2, 3},
     .lacking = lacking_in_loss},
    {.name = "SoftmaxCrossEntropyLoss",
     .lower = softmax_cross_entropy,
     .inputs = {2, 3},
     .most_outputs = 2,
     .lacking = lacking_in_loss},
});

}  // namespace

std::span<const Operator> loss_operators() { return kOperators; }

}  // namespace hotgraph::onnx
