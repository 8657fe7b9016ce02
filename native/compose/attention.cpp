#include "compose/attention.h"

#include "compose/basics.h"

namespace hotgraph::compose {

Value split_heads(Builder& b, Value x, int64_t heads) {
  require_rank(x, 3, 3);
  if (x->shape[2] % heads != 0) fail<InputError>("the last axis of ", x->type(), " does not make ", heads, " heads");
  return b.swap_axes(b.reshape(x, {x->shape[0], x->shape[1], heads, x->shape[2] / heads}), 1, 2);
}

Value join_heads(Builder& b, Value x) {
  return b.reshape(b.swap_axes(x, 1, 2), {x->shape[0], x->shape[2], x->shape[1] * x->shape[3]});
}

Value masked_outside(Builder& b, Value bias, Value positions, int64_t keys, const Band& band) {
  if (band.before < 0 && band.after < 0) return bias;
  if (!bias) bias = b.scalar(0, DType::F32);
  Value hidden = b.scalar(-kInfinity, bias->dtype), ahead = b.sub(b.iota(keys), positions);
  const auto bound = [&](int64_t distance) { return b.scalar(integer_scalar(distance), DType::I64); };
  if (band.before >= 0) bias = b.where(less(b, ahead, bound(-band.before)), hidden, bias);
  if (band.after >= 0) bias = b.where(less(b, bound(band.after), ahead), hidden, bias);
  return bias;
}

AttentionSteps attention_steps(Builder& b, Value q, Value k, Value v, Value bias, double scale, double softcap) {
  for (Value x : {q, k, v}) require_rank(x, 4, 4);
  const int64_t batch = q->shape[0], heads = q->shape[1], queries = q->shape[2], groups = k->shape[1];
  if (groups == 0 || heads % groups != 0 || k->shape[0] != batch || v->shape.sub(0, 3) != k->shape.sub(0, 3)) {
    fail<InputError>("the queries ", q->type(), ", keys ", k->type(), " and values ", v->type(), " do not fit");
  }
  // The heads that share keys make one product, so that neither keys nor values are repeated.
  const auto product = [&](Value rows, Value matrix) {
    Value stacked = b.reshape(rows, {batch, groups, heads / groups * queries, rows->shape[3]});
    return b.reshape(b.matmul(stacked, b.cast(matrix, rows->dtype)), {batch, heads, queries, matrix->shape[3]});
  };
  Value scaled = b.mul(product(widened(b, q), b.swap_axes(k, 2, 3)), scale);
  Value capped = softcap == 0 ? scaled : b.mul(b.map(ScalarOp::Tanh, {b.div(scaled, softcap)}), softcap);
  Value biased = bias ? b.add(capped, b.broadcast(b.cast(bias, capped->dtype), capped->shape)) : capped;
  Value weights = b.softmax(biased, 3);
  if (bias) {
    Value blind = b.map(ScalarOp::Equal, b.reduce(Reduction::Max, bias, {-1}), -kInfinity);
    weights = b.where(blind, b.scalar(0, weights->dtype), weights);
  }
  return {scaled, capped, biased, weights, product(weights, v)};
}

}  // namespace hotgraph::compose
