#include "compose/statistics.h"

#include "compose/basics.h"

namespace hotgraph::compose {

Value normalize_groups(Builder& b, Value x, int64_t groups, float epsilon) {
  require_rank(x, 2);
  if (x->count() == 0) return x;
  if (groups < 1 || x->shape[1] % groups != 0)
    fail<InputError>("the channels of ", x->type(), " do not make ", groups, " groups");
  Value rows = b.reshape(x, {x->shape[0], groups, extent_of(x, 1, x->rank()) / groups});
  return b.reshape(b.norm(rows, nullptr, nullptr, {true, epsilon}), x->shape);
}

Value variance_about(Builder& b, Value x, Value mean, const Dims& axes) {
  Value deviation = b.sub(x, mean);
  return b.reduce(Reduction::Mean, b.mul(deviation, deviation), axes);
}

Value log_sum_exp(Builder& b, Value x, const Dims& axes) {
  // Subtracting an infinite maximum would make NaN of a result that is merely infinite.
  Value largest = b.reduce(Reduction::Max, x, axes);
  Value is_finite = b.map(ScalarOp::Less, b.map(ScalarOp::Abs, {largest}), kInfinity);
  Value shift = b.where(is_finite, largest, b.scalar(0, x->dtype));
  Value sum = b.reduce(Reduction::Sum, b.map(ScalarOp::Exp, {b.sub(x, shift)}), axes);
  return b.add(b.map(ScalarOp::Log, {sum}), shift);
}

Value log_sum_exp_of_shifted(Builder& b, Value shifted, const Dims& axes) {
  // The largest term is exactly 1. Keeping it out of the sum keeps the digits of a probability that is nearly 1.
  Value is_largest = b.cast(b.map(ScalarOp::Equal, shifted, 0), shifted->dtype);
  Value smaller = b.reduce(Reduction::Sum, b.sub(b.map(ScalarOp::Exp, {shifted}), is_largest), axes);
  Value ties = b.sub(b.reduce(Reduction::Sum, is_largest, axes), 1);
  return b.map(ScalarOp::Log1p, {b.add(smaller, ties)});
}

Value log_softmax(Builder& b, Value x, int axis) {
  x = widened(b, x);
  Value shifted = b.sub(x, b.reduce(Reduction::Max, x, {axis}));
  return b.sub(shifted, log_sum_exp_of_shifted(b, shifted, {axis}));
}

}  // namespace hotgraph::compose
