#include <array>

#include "compose/einsum.h"
#include "formats/onnx/ops/common.h"

namespace hotgraph::onnx {
namespace {

Value matmul(Builder& b, const Call& c) { return b.matmul(c[0], c[1]); }

Value scaled(Builder& b, Value x, float factor) {
  if (factor == 1) return x;
  return is_float(x->dtype) ? b.mul(x, factor) : b.cast(b.mul(b.cast(x, DType::F64), factor), x->dtype);
}

Value gemm(Builder& b, const Call& c) {
  require_rank(c[1], 2, 2);
  Value left = c.node.flag("transA") && c[0]->rank() > 1 ? b.swap_axes(c[0], -1, -2) : c[0];
  Value right = c.node.flag("transB") ? b.swap_axes(c[1], 0, 1) : c[1];
  Value product = scaled(b, b.matmul(left, right), c.node.real("alpha", 1));
  const float beta = c.node.real("beta", 1);
  if (!c.optional(2) || beta == 0) return product;
  Value sum = b.add(product, c.derived_from({2}, [&] { return scaled(b, c[2], beta); }));
  if (sum->shape != product->shape) fail<InputError>(c[2]->type(), " does not broadcast to ", product->type());
  return sum;
}

Value einsum(Builder& b, const Call& c) {
  std::vector<Value> operands;
  operands.reserve(c.input_count());
  for (size_t i = 0; i < c.input_count(); ++i) operands.push_back(c[i]);
  return compose::einsum(b, c.node.text("equation"), operands);
}

constexpr auto kOperators = std::to_array<Operator>({
    {"MatMul", matmul, {2}},
    {"Gemm", gemm, {2, 3}},
    {"Einsum", einsum, {1, kAnyNumber}},
});

}  // namespace

std::span<const Operator> product_operators() { return kOperators; }

}  // namespace hotgraph::onnx
