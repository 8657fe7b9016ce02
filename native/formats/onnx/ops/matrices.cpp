#include <array>

#include "formats/onnx/ops/common.h"

namespace hotgraph::onnx {
namespace {

/// Each column adds its own steps to the graph.
constexpr int64_t kLargestDeterminant = 1024;

/// Gaussian elimination with partial pivoting, in float64 so that the product of the pivots keeps its range.
Value determinant(Builder& b, const Call& c) {
  require_rank(c[0], 2);
  const Shape batch = c[0]->shape.sub(0, c[0]->rank() - 2);
  const int64_t count = element_count(batch), order = c[0]->shape[-1];
  if (c[0]->shape[-2] != order) fail<InputError>("expected square matrices, found ", c[0]->type());
  if (order > kLargestDeterminant) {
    fail<UnsupportedError>("the matrices of ", c[0]->type(), " have more than ", kLargestDeterminant, " rows");
  }
  Value rest = b.reshape(b.cast(c[0], DType::F64), {count, order, order}), one = b.scalar(1, DType::F64);
  Value product = b.broadcast(one, {count, 1, 1});
  for (int64_t size = order; size > 0; --size) {
    Value best = b.reduce(Reduction::ArgMax, b.map(ScalarOp::Abs, {b.slice(rest, 2, 0, 1)}), {1});
    Value row = b.gather(rest, b.broadcast(best, {count, 1, size}), 1, true), pivot = b.slice(row, 2, 0, 1);
    product = b.mul(product, b.where(b.map(ScalarOp::Equal, best, 0), pivot, b.map(ScalarOp::Neg, {pivot})));

    Value is_best = b.map(ScalarOp::Equal, {along_axis(b, b.add(b.iota(size - 1), 1), 1, 3), best});
    Value others = b.where(is_best, b.slice(rest, 1, 0, 1), b.slice(rest, 1, 1, size - 1));
    Value factors = b.div(b.slice(others, 2, 0, 1), b.where(b.map(ScalarOp::Equal, pivot, 0), one, pivot));
    rest = b.sub(b.slice(others, 2, 1, size - 1), b.mul(factors, b.slice(row, 2, 1, size - 1)));
  }
  return b.cast(b.reshape(product, batch), c[0]->dtype);
}

Value grouped_matmul(Builder& b, const Call& c) {
  Value x = c[0], w = c[1], chosen = b.cast(c[2], DType::I64);
  require_rank(x, 2, 2);
  require_rank(w, 3, 3);
  require_rank(chosen, 2, 2);
  const int64_t rows = x->shape[0], groups = w->shape[0];
  if (chosen->shape[0] != rows) fail<InputError>("the indices ", c[2]->type(), " do not fit ", x->type());
  const auto oriented = [&](Value matrices) {
    return c.node.flag("transB") ? b.swap_axes(matrices, -1, -2) : matrices;
  };
  const int64_t columns = oriented(w)->shape[2];

  // A few rows read only their own matrices. Many rows need most of the matrices, and multiply them all.
  Value y = nullptr;
  if (chosen->count() < groups) {
    Value products = b.matmul(b.reshape(x, {rows, 1, 1, x->shape[1]}), oriented(b.gather(w, chosen, 0)));
    y = b.reshape(products, chosen->shape + Shape{columns});
  } else {
    Value group = b.gather(b.iota(groups), chosen, 0);
    Value position = b.add(b.mul(group, static_cast<double>(rows)), along_axis(b, b.iota(rows), 0, 2));
    y = b.gather(b.reshape(b.matmul(x, oriented(w)), {groups * rows, columns}), position, 0);
  }
  if (!c.optional(3)) return y;
  if (c[3]->shape != Shape{groups, columns}) fail<InputError>("the bias ", c[3]->type(), " does not fit ", w->type());
  return b.add(y, b.gather(c[3], chosen, 0));
}

constexpr auto kOperators = std::to_array<Operator>({
    {"Det", determinant},
    {"GroupedMatMul", grouped_matmul, {3, 4}},
});

}  // namespace

std::span<const Operator> matrix_operators() { return kOperators; }

}  // namespace hotgraph::onnx
